"""Things that a worker can be made to do before a step or a layer. Times are microseconds."""

from functools import wraps


def fault(action):
    """Adds `ranks` and `steps`, which say where it strikes; by default everywhere."""

    @wraps(action)
    def planted(*arguments, ranks=None, steps=None, **options):
        def strike(worker, step):
            if (ranks is None or worker.rank in ranks) and (steps is None or step in steps):
                action(worker, *arguments, **options)

        return strike

    return planted


@fault
def host_work(worker, name, time, category="python_function"):
    with worker.inside(name, category):
        worker.run_host(time)


@fault
def api_call(worker, name, time):
    worker.trace.call(name, *worker.run_host(time))


@fault
def kernel(worker, name, time):
    queued = worker.enqueue()
    worker.finish(name, queued, queued[1] + worker.vary(time))


@fault
def copy(worker, direction, size, time, *, pageable=False, blocking=False, within=None, then=0):
    """`then` is host time after it."""
    memory = "Pageable" if pageable else "Pinned"
    ends = {"HtoD": f"{memory} -> Device", "DtoH": f"Device -> {memory}"}.get(
        direction, "Device -> Device"
    )
    with worker.inside(within):
        with worker.inside(worker.dialect.operator and "aten::to", "cpu_op"):
            queued = worker.enqueue("cudaMemcpyAsync")
            name = f"Memcpy {direction} ({ends})"
            worker.finish(name, queued, queued[1] + worker.vary(time), {"bytes": size})
            if blocking:
                worker.wait_for_gpu(worker.gpu_free, "cudaStreamSynchronize")
        worker.run_host(then)


@fault
def synchronise(worker):
    worker.wait_for_gpu(worker.gpu_free)


@fault
def set_pace(worker, times_slower):
    worker.host_pace = times_slower

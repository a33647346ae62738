"""The parts of a simulated training step, and the allocator's peak."""

import pytest

from tests.builder import ALL_REDUCE, MAIN_THREAD, Trace
from tests.work.programs import BACKWARD_THREAD, FLASH, GEMM, Program, times_us

NODE = "autograd::engine::evaluate_function: MmBackward0"
ADAM = "void at::native::multi_tensor_apply_kernel<TensorListMetadata<4>, FusedAdamMathFunctor>()"


def training(recomputes=False):
    program = Program()
    for step in program.steps(5):
        number = {"Sequence number": step}
        with program.within("nn.Module: Linear_0", "python_function"):
            program.run(GEMM, 300, "aten::mm", **number)
        with program.within(NODE, "cpu_op", BACKWARD_THREAD, **number):
            if recomputes:
                program.run(GEMM, 300, "aten::mm", **{"Sequence number": 50 + step})
            program.run(GEMM, 600, "aten::mm").run(ALL_REDUCE, 70)
        program.run("clip_gradients", 20)
        with program.within("Optimizer.step#AdamW.step"):
            program.run(ADAM, 100)
    return program.trace


def gpu_us(step):
    parts = step.forward, step.backward, step.optimizer, step.communication
    return [one.gpu_ns / 1000 for one in parts]


@pytest.mark.parametrize("recomputed_us", [0, 300])
def test_a_step_is_split_into_its_parts(analyse, recomputed_us):
    result = analyse(training(bool(recomputed_us)))
    assert gpu_us(result.training) == [300, 600 + recomputed_us, 120, 70]
    assert result.training.recomputation_ns == 1000 * recomputed_us
    assert times_us(result.work.modules)["nn.Module: Linear"] == 5 * (900 + recomputed_us)


def test_without_spans_the_backward_thread_shows_the_parts(analyse):
    program = Program()
    for _ in program.steps(5):
        program.run(FLASH, 100).run(GEMM, 200)
        program.thread = BACKWARD_THREAD
        program.run(GEMM, 300).run("flash_bwd_kernel", 200).run("layer_norm_grad_input", 100)
        program.thread = MAIN_THREAD
        program.run(ADAM, 100)
    step = analyse(program.trace).training
    assert (gpu_us(step), step.recomputation_ns) == ([300, 600, 100, 0], None)


def test_inference_has_no_training_step(analyse):
    assert analyse(Program().layer().trace).training is None


def test_communication_behind_a_kernel_is_hidden(analyse):
    trace = Trace()
    trace.kernel(100, 400, GEMM)
    trace.kernel(300, 450, ALL_REDUCE, stream=9)
    (group,) = analyse(trace).process_groups
    assert (group.exposed_ns, group.hidden_ns) == (50_000, 100_000)


@pytest.mark.parametrize("is_old", [False, True])
def test_the_peak_is_held_by_the_blocks_that_were_not_freed(analyse, is_old):
    trace, total = Program().run(GEMM, 500).trace, 1000
    blocks = [("mm", 1, 400), ("add", 2, 50), ("add", 2, -50), ("relu", 2, 200), ("mm", 1, -400)]
    for number, (operator, address, size) in enumerate(blocks):
        time, total = 1100 + 20 * number, total + size
        trace.span(f"aten::{operator}", time, time + 10)
        trace.span("aten::empty", time + 1, time + 5)
        stated = {} if is_old else {"Addr": address, "Total Allocated": total}
        arguments = {"Device Id": 0, "Device Type": 1, "Bytes": size} | stated
        trace.span("[memory]", time + 2, time + 2, "cpu_instant_event", args=arguments)["ph"] = "i"
    memory = analyse(trace).memory
    assert (memory.peak_bytes, memory.earlier_bytes) == ((600, None) if is_old else (1600, 1000))
    assert {one.name: one.bytes for one in memory.holders} == {"aten::mm": 400, "aten::relu": 200}
    assert max(memory.curve_bytes) == memory.peak_bytes

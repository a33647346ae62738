"""From the analysed run to the result."""

from collections.abc import Iterator

import numpy as np

from tracelyzer import _result
from tracelyzer._conclusions import traffic
from tracelyzer._conclusions.notices import notices, remarks
from tracelyzer._conclusions.run import RankedJob, Run, by_category, by_cause, rank_jobs
from tracelyzer._conclusions.stall import worst_stall
from tracelyzer._conclusions.stragglers import stragglers
from tracelyzer._conclusions.verdict import Evidence, decide
from tracelyzer._ranks.attendance import Attendance
from tracelyzer._ranks.pipeline import count_stages
from tracelyzer._version import __version__

__all__ = ["Run", "conclude", "rank_jobs"]


def conclude(name: str, run: Run) -> _result.Result:
    causes = by_cause(sum(job.analysis.ledgers.sum(axis=0) for job in run.jobs))
    basis = sum(causes.values()) - by_category(causes)["no_demand"]
    evidence = Evidence(run, causes, basis, stragglers(run, basis), traffic.peer_copies(run))
    verdict = decide(evidence)
    if not run.has_gpus:  # the ledgers were those of host threads
        causes, basis = {}, 0
    return _result.Result(
        schema_version=_result.SCHEMA_VERSION,
        tracelyzer_version=__version__,
        name=name,
        verdict=verdict,
        warnings=notices(run, verdict),
        profilers=[profiler.name for profiler in run.profilers],
        profiler_notes=[one.text for one in remarks(run) if not one.warning],
        basis_ns=basis,
        totals_ns=by_category(causes),
        causes_ns=causes,
        stragglers=evidence.stragglers,
        jobs=[_job(job) for job in run.jobs],
        gpus=sorted((gpu for job in run.jobs for gpu in _gpus(job)), key=lambda gpu: gpu.rank),
        host_processes=[one.host_time for one in run.without_gpu if one.host_time],
        collectives=traffic.collectives(run),
        peer_copies=evidence.peer_copies,
        worst_stall=worst_stall(run, verdict.culprit_ranks) if run.has_gpus else None,
    )


def _job(ranked: RankedJob) -> _result.Job:
    job, window = ranked.analysis.job, ranked.analysis.window
    return _result.Job(
        job=ranked.number,
        world_size=job.world_size,
        ranks=sorted(ranked.ranks),
        missing_job_ranks=job.missing_ranks,
        pipeline_stages=count_stages(job),
        window_ns=window.end - window.start,
        clipped_start_ns=window.clipped_start_ns,
        clipped_end_ns=window.clipped_end_ns,
    )


def _gpus(ranked: RankedJob) -> Iterator[_result.Gpu]:
    analysis, ledgers = ranked.analysis, ranked.analysis.ledgers
    on_gpu = ~(analysis.waits.table["on_host"] | analysis.waits.table["opaque"]).to_numpy()
    matched = on_gpu & (analysis.waits.attendance <= Attendance.PRESUMED)
    counts = [
        np.bincount(analysis.matches.worker[rows], minlength=len(ledgers)).tolist()
        for rows in (on_gpu, matched)
    ]
    for index, worker in enumerate(ranked.workers):
        if not (gpu := worker.lane.gpu):
            continue
        origin, (start, end) = worker.origin, analysis.window.by_worker[index]
        ledger = by_cause(ledgers[index])
        yield _result.Gpu(
            rank=ranked.ranks[index],
            job=ranked.number,
            job_rank=worker.job_rank,
            host=origin.host,
            pid=origin.pid,
            device=gpu.device,
            model=origin.gpu_models.get(gpu.device),
            pci_address=origin.gpu_addresses.get(gpu.device),
            file=origin.file,
            window_ns=end - start,
            ledger_ns=ledger,
            totals_ns=by_category(ledger),
            waited_ns=by_category(by_cause(analysis.blame.waited[index])),
            collectives=counts[0][index],
            matched_collectives=counts[1][index],
            clock=_result.Clock(
                offset_ns=analysis.job.offset(index),
                uncertainty_ns=analysis.job.clocks[index].uncertainty_ns,
                gpu_correction_ns=gpu.clock_correction_ns,
            ),
            activity=gpu.activity,
            figures=gpu.figures,
        )

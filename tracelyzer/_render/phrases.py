"""Sentences about the run that the terminal and the report share."""

from tracelyzer import _text
from tracelyzer._knowledge import ENGINE_NAMES
from tracelyzer._result import Job, Phase, Result


def workload(result: Result) -> str:
    """For example "vLLM, TP 8, PP 2"."""
    parts = [ENGINE_NAMES.get(result.workload.engine or ""), *map(layout, result.jobs[:4])]
    return ", ".join(filter(None, parts))


def layout(job: Job) -> str:
    sizes = {"TP": job.tensor_parallel, "PP": job.pipeline_stages, "DP": job.data_parallel}
    split = " ".join(f"{name} {size}" for name, size in sizes.items() if size and size > 1)
    return f"{job.pool} pool {split}".strip() if job.pool else split


def phase_name(phase: Phase) -> str:
    return "Steps" if phase.phase == "unknown" else _text.capitalised(phase.phase)


def thin_coverage(result: Result) -> str | None:
    in_steps = sum(step.duration_ns for step in result.steps)
    if not in_steps or 2 * in_steps >= result.basis_ns:
        return None
    return f"Steps cover only {_text.percent(in_steps, result.basis_ns)} of the GPU time analysed."


def timing(phase: Phase) -> str:
    """For example "4.29 ms a step (p99 4.51 ms), 229 tokens/s, over 4 steps"."""
    parts = [f"{_text.duration(phase.median_ns)} a step"]
    if phase.steps > 1:
        parts[0] += f" (p99 {_text.duration(phase.p99_ns)})"
    if phase.batch_size:
        parts.append(f"batch {phase.batch_size:,}")
    if phase.tokens_per_s:
        parts.append(f"{phase.tokens_per_s:,.0f} tokens/s")
    parts.append(
        f"over {_text.count(phase.steps, 'step' if phase.steady else 'warm-up or cut step')}"
    )
    return ", ".join(parts)

"""Works out how a job is split among its GPUs, as far as its collectives and groups show."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracelyzer._alignment.aligned_job import AlignedJob
from tracelyzer._alignment.jobs import Job
from tracelyzer._alignment.matching import InferredGroup
from tracelyzer._alignment.workers import Worker
from tracelyzer._knowledge.kernel_names import families
from tracelyzer._knowledge.thresholds.alignment import (
    MIN_INDEPENDENCE_PAIRS,
    MIN_TENSOR_REDUCTIONS_PER_STEP,
)
from tracelyzer._model.components import components
from tracelyzer._model.schema.ledger import IS_MATCHED, SHARDING


class Layout(NamedTuple):
    """The degree of each kind of parallelism, or None where the traces do not show it."""

    tensor: int | None = None
    pipeline: int | None = None
    data: int | None = None
    expert: int | None = None


def find_layout(aligned: AlignedJob, collectives: pl.DataFrame, has_absent_ranks: bool) -> Layout:
    layout = _tensor_pipeline_and_data(aligned, collectives, has_absent_ranks)
    return layout._replace(expert=_expert_group_size(aligned.job, collectives))


def _expert_group_size(job: Job, collectives: pl.DataFrame) -> int | None:
    """Return the usual size of the all-to-alls, in a job that runs the kernels of experts."""
    exchanges = collectives.filter(IS_MATCHED, operation="all_to_all", on_host=False)
    if not len(exchanges) or not (gpu := job.workers[0].summary.gpu):
        return None
    names = pl.concat([gpu.kernels["name"], exchanges["name"].unique()])
    if not families(names).is_in(["experts", "routing"]).any():
        return None
    size: int = exchanges.select(pl.coalesce("stated_members", "members").mode().max()).item()
    return size if size > 1 else None


def _tensor_pipeline_and_data(
    aligned: AlignedJob, collectives: pl.DataFrame, has_absent_ranks: bool
) -> Layout:
    job, on_gpu = aligned.job, collectives.filter(~pl.col("on_host"))
    workers = [worker for worker in job.workers if not worker.unused]
    size = max(job.world_size or 0, len(workers))
    if not workers or (size == 1 and has_absent_ranks) or (size > 1 and not len(on_gpu)):
        return Layout()
    operations, sends = set(on_gpu["operation"].unique()), on_gpu["point_to_point"].any()
    reduces, stages = not operations.isdisjoint(SHARDING), _count_stages(job) if sends else 1
    if any("training" in worker.process.signs for worker in workers):
        # Gradients are reduced as activations are, so only a job without subgroups is plain.
        no_subgroups = all(len(group) in (1, size) for group in workers[0].origin.groups.values())
        is_plain = no_subgroups and stages == 1 and "all_to_all" not in operations
        tensor = 1 if is_plain and (reduces or size == 1) else None
    elif not operations.isdisjoint(["all_reduce", "reduce_scatter"]):
        # Gathers alone show no tensor parallelism, which must also add up partial results.
        tensor = _tensor_group_size(aligned, workers[0], has_absent_ranks)
    else:
        tensor = 1 if size == 1 or (sends and stages and not reduces) else None
    if tensor and stages and not size % (tensor * stages):
        return Layout(tensor, stages, size // (tensor * stages))
    return Layout(tensor, stages)


def _count_stages(job: Job) -> int | None:
    """Return the size of the largest group, or chain of ranks, that is stated to pass sends on."""
    sizes, edges = [], []
    for worker in job.workers:
        sends = worker.summary.collectives.select("group", "peer").drop_nulls("peer").unique()
        for group, peer in sends.iter_rows():
            # Sends may also be made on the group of all ranks, whose size says nothing.
            if (size := len(worker.origin.groups.get(group, ()))) != job.world_size:
                sizes.append(size)
            if worker.origin.rank is not None:
                edges.append((worker.origin.rank, peer))
    if edges:
        ranks, numbered = np.unique(edges, return_inverse=True)
        sizes.append(int(np.bincount(components(len(ranks), *numbered.reshape(-1, 2).T)).max()))
    return max(sizes, default=0) or None


def _is_one_group(group: InferredGroup, job: Job) -> bool:
    """Replicas in lockstep can pass for one group, but no trace lists such a group."""
    members = [job.workers[index] for index in group.members]
    if listed := [set(ranks) for ranks in members[0].origin.groups.values()]:
        return {one.origin.rank for one in members} in listed
    return len(members) == 2 or group.instances >= MIN_INDEPENDENCE_PAIRS


def _tensor_group_size(aligned: AlignedJob, worker: Worker, has_absent_ranks: bool) -> int | None:
    """A TP group's ranks reduce together most often. Engines number them consecutively."""
    groups = [one for one in aligned.matches.inferred_groups if not one.kind.whole_graph]
    if groups and not has_absent_ranks:
        steps = max(len(one.summary.steps.table) for one in aligned.job.workers)
        most = max(one.instances for one in groups)
        if most < MIN_TENSOR_REDUCTIONS_PER_STEP * steps:
            return None
        busiest = (one for one in groups if one.instances == most)
        sure = (one for one in busiest if _is_one_group(one, aligned.job))
        return max((len(one.members) for one in sure), default=None)
    consecutive = [
        len(group)
        for group in worker.origin.groups.values()
        if worker.job_rank in group and 1 < len(group) == group[-1] - group[0] + 1
    ]
    is_serving = worker.process.engine not in (None, "pytorch")
    return min(consecutive, default=None) if is_serving else None

"""The sums over all ranks that findings and the result are made from."""

from collections.abc import Iterator
from functools import cached_property

import polars as pl

from tracelyzer import _result
from tracelyzer._knowledge.causes import CAUSE_NAMES
from tracelyzer._knowledge.kernel_names import OTHER, families
from tracelyzer._knowledge.patterns import KERNEL_CLASSES, name_suggests
from tracelyzer._metrics.figures import figures_by_rank
from tracelyzer._metrics.selection import select_events
from tracelyzer._metrics.steps import step_table
from tracelyzer._metrics.traffic import peer_copy_records, sized_collectives
from tracelyzer._metrics.work.sums import WorkSums, sum_work
from tracelyzer._model.names import short_frames
from tracelyzer._model.run import NO_STEP, Run

CODE_COLUMNS = ["function", "stage", "operator"]
"""The columns that name the host's code."""

_GAP_COLUMNS = ["cause", "pattern", *CODE_COLUMNS, "sync_function", "sync_operator"]
_START, _END = pl.col("start_ns"), pl.col("end_ns")
_LENGTH = _END - _START
_COUNT_AND_TIME = {"count": pl.len(), "ns": _LENGTH.sum()}
_GAP_BITS = 40


class RunMetrics:
    """Sums of a run's selected time. Each is computed on first use, and no event is kept.

    In these tables `source` is the rank on which something happened, `ns` is its total time, and
    `step` is NO_STEP outside steps, so that they can be joined on it.
    """

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def ledger(self) -> pl.DataFrame:
        """The `ns` that each `rank` spent, by `job`, `step`, `cause`, `source` and `waited`."""
        ledger = self.run.table("step_ledger").rename({"source_rank": "source", "total_ns": "ns"})
        return ledger.with_columns(pl.col("step").fill_null(NO_STEP))

    @cached_property
    def steps(self) -> pl.DataFrame:
        """The selected steps, with the columns that `step_table` adds."""
        return step_table(self.run)

    @cached_property
    def collectives(self) -> pl.DataFrame:
        """Every rank's part in every collective, with the columns that `sized_collectives` adds."""
        return sized_collectives(self.run)

    @cached_property
    def figures(self) -> dict[int, _result.Figures]:
        """Each GPU's figures for the whole run, whatever is selected."""
        return figures_by_rank(self.run, only_selected=False)

    @cached_property
    def selected_figures(self) -> dict[int, _result.Figures]:
        if not self.run.is_narrowed:
            return self.figures
        return figures_by_rank(self.run, only_selected=True)

    @cached_property
    def gap_code(self) -> pl.DataFrame:
        """The code in launch gaps: its `ns`, its number of `gaps` and its `longest` piece.

        `tag` is the gap's pattern of copies.
        """
        sums = pl.concat(
            pieces.group_by("rank", "step", *_GAP_COLUMNS, maintain_order=True).agg(
                ns=_LENGTH.sum(), gaps=pl.col("opens_gap").sum(), longest=_LENGTH.max()
            )
            for pieces in self._gap_pieces()
        )
        sums = sums.with_columns(
            short_frames(sums[one]) for one in [*CODE_COLUMNS, "sync_function"]
        )
        return self._by_source(sums).rename({"pattern": "tag"}).cast({"tag": pl.String})

    @cached_property
    def server_work(self) -> pl.DataFrame:
        """The code in processes without a GPU that a worker may wait for, by `cause`."""
        keys = ["cause", *CODE_COLUMNS]
        work = pl.concat(
            batch.group_by(keys, maintain_order=True).agg(ns=_LENGTH.sum())
            for batch in self.run.batches("server_work", [*keys, "start_ns", "end_ns"])
        )
        sums = work.group_by(keys, maintain_order=True).sum()
        return sums.with_columns(short_frames(sums[name]) for name in CODE_COLUMNS)

    @cached_property
    def kernels(self) -> pl.DataFrame:
        """The compute kernels' `count` and `ns`, by `source` and `name`."""
        keys = ["job", "source", "name"]
        return self._op_sums["kernels"].drop("step").group_by(keys, maintain_order=True).sum()

    @cached_property
    def work(self) -> WorkSums:
        return sum_work(self.run)

    @cached_property
    def suspected_collectives(self) -> pl.DataFrame:
        """The `name` and `ns` of kernels that count as work, but may be collectives.

        They are named for communication, or else are of no known family in a job that states
        several ranks and yet shows no collective.
        """
        shared = [job.job for job in self.run.jobs if job.world_size != 1]
        kernels = self.kernels.filter(pl.col("job").is_in(shared))
        communicating = set(self.run.table("collectives")["job"].unique())
        silent = {job.job for job in self.run.jobs if job.world_size} - communicating
        name, in_silent_job = pl.col("name"), pl.col("job").is_in(silent).any()
        totals = kernels.group_by("name").agg(pl.sum("ns"), in_silent_job=in_silent_job)
        is_unknown = pl.col("in_silent_job") & (families(totals["name"]) == OTHER)
        suspects = (
            totals.filter(
                name_suggests("communicates", name) | is_unknown, ~name_suggests("generated", name)
            )
            .select("name", "ns")
            .sort("ns", "name", descending=True)
        )
        return suspects.filter(KERNEL_CLASSES.label(suspects["name"]).is_null())

    @cached_property
    def step_kernels(self) -> pl.DataFrame:
        """The compute kernels' `ns` by `source`, `step` and `name`."""
        groups = self._op_sums["kernels"].group_by("source", "step", "name", maintain_order=True)
        return groups.agg(pl.col("ns").sum())

    @cached_property
    def copies(self) -> pl.DataFrame:
        """The `count` and `ns` of copies between host and GPU, by step, route and size."""
        keys = pl.exclude("count", "ns")
        return self._op_sums["copies"].group_by(keys, maintain_order=True).sum()

    @cached_property
    def peer_copies(self) -> list[_result.PeerCopies]:
        """The copies between each pair of GPUs in the whole run, costliest first."""
        return peer_copy_records(self._op_sums["peer_copies"])

    @cached_property
    def _op_sums(self) -> dict[str, pl.DataFrame]:
        """The sums of each batch of `gpu_ops`, which is read once for all of them."""
        pair = ["from_device", "to_device"]
        copy_kind = ["route", "pageable", "bytes"]
        columns = ["rank", "start_ns", "end_ns", "name", "op_class"]
        kernels, copies, peer_copies = [], [], []
        for ops in self.run.batches("gpu_ops", [*columns, *copy_kind, *pair]):
            selected = select_events(self.run, ops)
            kernels.append(
                selected.filter(op_class="compute")
                .group_by("rank", "step", "name", maintain_order=True)
                .agg(**_COUNT_AND_TIME)
            )
            copies.append(
                selected.filter(pl.col("route").is_in(["host_to_device", "device_to_host"]))
                .group_by("rank", "step", *copy_kind, maintain_order=True)
                .agg(**_COUNT_AND_TIME)
            )
            peer_copies.append(
                ops.filter(route="peer")
                .group_by("rank", *pair, maintain_order=True)
                .agg(pl.col("bytes").sum(), **_COUNT_AND_TIME)
            )
        return {
            "kernels": self._by_source(pl.concat(kernels)),
            "copies": self._by_source(pl.concat(copies)),
            "peer_copies": pl.concat(peer_copies),
        }

    def _gap_pieces(self) -> Iterator[pl.DataFrame]:
        """Yield the selected pieces of launch gaps, cut to each rank's window.

        `opens_gap` marks the first piece of each cause in a gap, which may span several batches.
        """
        low, high = self._of_rank("start_ns"), self._of_rank("end_ns")
        gap = pl.col("rank") * (1 << _GAP_BITS) + pl.col("gap")
        key, seen = pl.col("key"), pl.Series(dtype=pl.Int64)
        columns = ["rank", "start_ns", "end_ns", "gap", *_GAP_COLUMNS]
        for batch in self.run.batches("launch_gaps", columns):
            pieces = batch.filter(low <= _END, high >= _START).with_columns(
                pl.col("start_ns", "end_ns").clip(low, high),
                key=gap * len(CAUSE_NAMES) + pl.col("cause").to_physical(),
            )
            if len(pieces := select_events(self.run, pieces)):
                seen = seen.filter(seen >= pieces["key"].min())
            pieces = pieces.with_columns(
                opens_gap=key.is_first_distinct() & ~key.is_in(seen.implode())
            )
            seen = pl.concat([seen, pieces["key"].filter(pieces["opens_gap"])])
            yield pieces

    def _of_rank(self, column: str) -> pl.Expr:
        """Return a column of `ranks` for each row's `rank`."""
        ranks = self.run.table("ranks")
        return pl.col("rank").replace_strict(ranks["rank"], ranks[column], return_dtype=pl.Int64)

    def _by_source(self, sums: pl.DataFrame) -> pl.DataFrame:
        return sums.with_columns(job=self._of_rank("job")).rename({"rank": "source"})


class ReplayedMetrics(RunMetrics):
    """The metrics of a run that has other ledgers than its recording, but the same events."""

    def __init__(self, run: Run, recorded: RunMetrics) -> None:
        super().__init__(run)
        self.steps, self.gap_code = recorded.steps, recorded.gap_code
        self.figures, self.server_work = recorded.figures, recorded.server_work
        self._op_sums = recorded._op_sums

"""Pairs the like steps of two results, and measures them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from operator import add

import numpy as np
import polars as pl
from msgspec import Struct

from tracelyzer._compare.name_lists import SPREADS, Subject, merge_names, profiled_names
from tracelyzer._compare.statistics import Moments, Pair, paired_moments
from tracelyzer._knowledge.causes import CATEGORIES, category_of
from tracelyzer._knowledge.thresholds import comparison as limits
from tracelyzer._metrics.comparable_steps import comparable_steps
from tracelyzer._model.arrays import Floats, Ints
from tracelyzer._model.step_buckets import LIKE, SAMPLE
from tracelyzer._options import PHASES
from tracelyzer._result import Result, Step

Key = tuple[str, int | None, int | None]
"""A group of like steps is known by its phase, batch size and number of tokens."""
Groups = dict[Key, Pair]

SIDES = ("before", "after")


class RunSteps(Struct, frozen=True):
    """One run's steps, and a table of the comparable ones. A run without any is one long step."""

    result: Result
    steps: list[Step]
    table: pl.DataFrame
    units: float | None = None
    """Into how many parts the run was divided, if its own steps are not used."""

    @classmethod
    def of_steps(cls, result: Result, phase: str | None) -> "RunSteps":
        table = comparable_steps(result.steps, result.jobs)
        steps_ns = sum(step.duration_ns for step in result.steps)
        covered = steps_ns >= limits.MIN_STEP_COVERAGE_SHARE * result.basis_ns
        guessed = result.workload.steps_from == "repetition" and "steps" not in result.cut_lists
        if guessed and not covered:
            table = table.clear()
        if phase and set(table["phase"]) != {"unknown"}:
            table = table.filter(phase=phase)
        return cls(result, result.steps, table)

    @classmethod
    def of_run(cls, result: Result, units: float = 1) -> "RunSteps":
        """Return the mean of this many equal parts of a run, as its one step."""
        steps = []
        for gpu in result.gpus:
            with_demand = (
                one for one in gpu.ledger_ns.items() if category_of(one[0]) != "no_demand"
            )
            ledger = {cause: round(ns / units) for cause, ns in with_demand}
            if ns := sum(ledger.values()):
                steps.append(Step(gpu.rank, 0, "unknown", None, ns, 0, ledger, False, False))
        return cls(result, steps, comparable_steps(steps, []), units)

    @property
    def is_uniform(self) -> bool:
        """Whether it has steps, and all of one phase."""
        return self.table["phase"].n_unique() == 1


class StepPairing:
    """Groups two runs' steps by all that both runs state: phase, batch size and tokens."""

    def __init__(self, before: RunSteps, after: RunSteps) -> None:
        self.sides = before, after
        phases = [set(side.table["phase"]) for side in self.sides]
        named = set.union(*phases) - {"unknown"}
        self.phase_assumed = {"unknown"} in phases and len(named) == 1 == max(map(len, phases))
        self._renamed = {"unknown": min(named)} if self.phase_assumed else {}
        self._stated_by_both = {
            (phase, column)
            for phase in set.intersection(*phases)
            for column in LIKE[1:]
            if all(side.table.filter(phase=phase)[column].count() for side in self.sides)
        }
        self.sizes_ignored = any(
            side.table.filter(phase=phase)["batch_size"].count()
            for side in self.sides
            for phase in set.intersection(*phases)
            if (phase, "batch_size") not in self._stated_by_both
        )
        self._tables = [self._with_shared_keys(side.table) for side in self.sides]
        self.cause_names = sorted(
            {cause for side in self.sides for step in side.steps for cause in step.ledger_ns}
            - {"no_demand.waiting_for_requests", "no_demand.unused_gpu"}
        )
        self.category_names = [name for name in CATEGORIES if name != "no_demand"]
        self._ledgers = [self._ledger(side) for side in self.sides]

    def ledgers(self) -> Groups:
        """Return the groups, measured by step time, then each category's, then each cause's."""
        return self._pair_groups(self._tables, self._ledger_rows)

    def without_lone_stalls(self, phase: str) -> list[Pair]:
        """Return the phase's ledgers without its stalls, if neither run has more than one.

        A stall that is seen once does not show how often it comes. Where there is no stall, or one
        that recurs, the list is empty.
        """
        time = pl.col("duration_ns")
        is_stall = (time > limits.MIN_STALL_RATIO * time.median().over(LIKE)).alias("is_stall")
        tables = [
            table.filter(phase=phase)
            .with_columns(is_stall)
            .with_columns(pl.col("is_stall").any().over(SAMPLE))
            for table in self._tables
        ]
        if max(table.filter("is_stall")["step"].n_unique() for table in tables) != 1:
            return []
        usual = [table.filter(is_stall=False) for table in tables]
        return list(self._pair_groups(usual, self._ledger_rows).values())

    def by_rank(self) -> dict[int, Groups]:
        """Return the groups of each rank in both runs, measured by step, host and kernel time."""

        def measures(side: int, rows: pl.DataFrame) -> Floats:
            ledger = self._ledger_rows(side, rows)
            return np.stack([ledger[:, 0], rows["host_ns"].to_numpy(), ledger[:, 1]], axis=1)

        before, after = (table.partition_by("rank", as_dict=True) for table in self._tables)
        ranks = sorted(before.keys() & after.keys())
        return {rank[0]: self._pair_groups([before[rank], after[rank]], measures) for rank in ranks}

    def profile_groups(self, what: Subject) -> tuple[list[str], Groups] | None:
        """Return the names, and the groups measured by each. None means a result lacks them."""
        both = [one for side in self.sides if (one := side.result.step_profiles)]
        lists = [profiled_names(one, what) for one in both]
        if len(both) < len(self.sides) or (what in ("families", "operators") and not all(lists)):
            return None
        names, indices = merge_names(lists)
        sides: list[dict[Key, list[Moments]]] = [defaultdict(list), defaultdict(list)]
        for side, profile, index in zip(sides, both, indices, strict=True):
            for group in profile.groups:
                times = getattr(group, SPREADS[what])
                mean = np.bincount(index, times.means_ns, len(names)).astype(float)
                deviation = np.bincount(index, times.deviations_ns, len(names)).astype(float)
                side[self._key(group.phase, group.batch_size, group.tokens)].append(
                    Moments(group.steps, mean, deviation * deviation * (group.steps - 1))
                )
        keys = _sort_keys(sides[0].keys() & sides[1].keys())
        return names, {
            key: (reduce(add, sides[0][key]), reduce(add, sides[1][key])) for key in keys
        }

    @cached_property
    def coverage(self) -> pl.DataFrame:
        """Each `phase` and `side`, with its `share` of step time and the part that is `alike`."""
        ns = pl.col("duration_ns")
        parts = []
        for side, (own, other) in enumerate((self._tables, self._tables[::-1])):
            kinds = other.select(LIKE).unique().with_columns(alike=True)
            parts.append(
                own.join(kinds, LIKE, "left", nulls_equal=True)
                .group_by("phase")
                .agg(share=ns.sum(), alike=ns.filter("alike").sum() / ns.sum())
                .with_columns(pl.col("share") / pl.col("share").sum(), side=side)
            )
        return pl.concat(parts).sort("phase", "side")

    def _ledger_rows(self, side: int, rows: pl.DataFrame) -> Floats:
        return self._ledgers[side].take(rows["row"].to_numpy(), axis=0)

    def _key(self, phase: str, batch_size: int | None, tokens: int | None) -> Key:
        """Return a group's key, without whatever only one of the runs states."""
        return (
            self._renamed.get(phase, phase),
            batch_size if (phase, "batch_size") in self._stated_by_both else None,
            tokens if (phase, "tokens") in self._stated_by_both else None,
        )

    def _with_shared_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        kinds = table.select(LIKE).unique()
        keys = pl.DataFrame([self._key(*kind) for kind in kinds.rows()], kinds.schema, orient="row")
        lookup = kinds.hstack(keys.select(pl.all().name.prefix("like_")))
        keyed = table.join(lookup, LIKE, nulls_equal=True, maintain_order="left")
        return keyed.with_columns(pl.col(f"like_{name}").alias(name) for name in LIKE)

    def _ledger(self, side: RunSteps) -> Floats:
        """Return a row for each step, with its time, each category's and each cause's."""
        rows = [[step.ledger_ns.get(one, 0) for one in self.cause_names] for step in side.steps]
        causes = np.array(rows, float).reshape(len(rows), len(self.cause_names))
        if (causes < 0).any() or causes.sum(axis=1).tolist() != [s.duration_ns for s in side.steps]:
            raise ValueError("a step's causes do not sum to its time")
        cause_to_category = np.eye(len(self.category_names))[
            [self.category_names.index(category_of(one)) for one in self.cause_names]
        ]
        return np.hstack([causes.sum(axis=1, keepdims=True), causes @ cause_to_category, causes])

    def _pair_groups(
        self, tables: Sequence[pl.DataFrame], measures: Callable[[int, pl.DataFrame], Floats]
    ) -> Groups:
        """Summarise each group that both runs have. A step's mean over ranks is one sample."""
        parts = [table.partition_by(LIKE, as_dict=True) for table in tables]

        def samples(side: int, key: Key) -> tuple[Floats, Ints]:
            rows = parts[side][key]
            sample = rows.select(pl.struct("job", "step").rank("dense") - 1).to_series().to_numpy()
            values = measures(side, rows)
            sums = np.zeros((sample.max() + 1, values.shape[1]))
            np.add.at(sums, sample, values)
            steps = rows.select("job", "step").unique().sort("job", "step")["step"].to_numpy()
            return sums / np.bincount(sample)[:, None], steps

        keys = _sort_keys((one[0], one[1], one[2]) for one in parts[0].keys() & parts[1].keys())
        return {key: paired_moments([samples(0, key), samples(1, key)]) for key in keys}


def pairs_in_phase(groups: Groups, phase: str | None) -> list[Pair]:
    return [pair for key, pair in groups.items() if key[0] == phase]


def _sort_keys(keys: Iterable[Key]) -> list[Key]:
    order = {phase: number for number, phase in enumerate(PHASES)}
    return sorted(keys, key=lambda key: (order.get(key[0], 0), key[1] or 0, key[2] or 0))

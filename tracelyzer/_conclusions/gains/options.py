"""The changes that are tried on every run, and the one that stands for each finding's fix."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import polars as pl

from tracelyzer import _result, _text
from tracelyzer._conclusions.findings.case import Case, Claim
from tracelyzer._conclusions.findings.cores import HELD_UP
from tracelyzer._conclusions.verdict import Evidence
from tracelyzer._knowledge import BATCH_WAITS, CODE
from tracelyzer._replay.changes import (
    Change,
    causes_in,
    graphed,
    levelled,
    overlapping,
    paced,
    scaled,
    scaled_in,
    without_time,
    without_waits,
)
from tracelyzer._replay.parts import Role

NO_HOST = scaled(causes_in("cpu"), 0)

_NEARLY_ALL = 0.9
_HOST_COPIES = [
    CODE[f"memory.{detail}"]
    for detail in ("host_to_device", "device_to_host", "kv_swap", "page_migration")
]
_OWN_HOST = sorted({*causes_in("cpu")} - {*BATCH_WAITS, CODE["cpu.host_collective"]})
_EVEN = without_time(Role.EXCESS)
_NO_LARGE_COPIES = without_waits(Role.UPLOAD_SYNC) + without_time(Role.COPY_LAUNCH)
_NO_SYNCS = without_waits(Role.SYNC, Role.UPLOAD_SYNC, Role.OTHER_THREAD_SYNC)
_FULL_PIPELINE = without_waits(
    Role.BATCH_WAIT, Role.LATER_STAGE_WAIT, Role.OTHER_GPU_WAIT
) + scaled(causes_in("imbalance"), 0)


@dataclass(frozen=True)
class Option:
    words: str
    """They complete "the run would be faster with ..."."""
    change: Change
    absent: float = 1
    """How short the waits for absent ranks could get, if the change helped those ranks too."""
    at_best: Change | None = None
    """What the fix may also bring."""


def standard(case: Case, evidence: Evidence) -> dict[str, Option]:
    def removed(category: str) -> Change:
        return scaled(causes_in(category), 0)

    balanced = _EVEN + (
        _FULL_PIPELINE if "imbalance.pipeline_bubble" in evidence.causes else Change()
    )
    has_graphs = any(
        one.lane.gpu and one.lane.gpu.figures.graph_share for one in case.workers.values()
    )
    options = {
        "cpu": Option("no CPU time on any host", NO_HOST, 0),
        "memory": Option("no copies or allocation", removed("memory") + _NO_LARGE_COPIES, 0),
        "interconnect": Option("no time on the interconnect", removed("interconnect"), 0),
        "imbalance": Option("no imbalance between ranks", balanced, 0),
        "overhead": Option("no overhead", removed("overhead")),
        "unknown": Option("no unexplained time", removed("unknown")),
        "cuda_graphs": Option("whole steps in " * has_graphs + "CUDA graphs", graphed()),
        "host_2x": Option("hosts twice as fast", scaled(causes_in("cpu"), 0.5), 0.5),
    }
    for late in evidence.stragglers[:1]:
        own = [*_OWN_HOST, *causes_in("work", "memory")]
        words = f"rank {late.rank} as fast as its peers"
        options["straggler"] = Option(words, levelled([late.rank], own, case.slower_hosts))
    return options | {
        "link_2x": Option("links twice as fast", scaled(causes_in("interconnect"), 0.5), 0.5),
        "copies_hidden": Option("copies hidden behind kernels", overlapping(_HOST_COPIES)),
        "kernels_2x": Option("kernels twice as fast", scaled(causes_in("work"), 0.5), 0.5),
    }


def remedy(finding: _result.Finding, claim: Claim, case: Case) -> Option | None:
    """None where the cause is unknown, since no fix can then be named."""
    if finding.category == "unknown":
        return None
    return _particular(finding, claim, case) or Option(
        "this loss removed", _removed(claim.rows, case)
    )


def all_remedies(case: Case) -> Option:
    changes, claimed = [], []
    at_best: list[Change] = []
    for finding, claim in case.explained:
        if option := _particular(finding, claim, case):
            changes.append(option.change)
            at_best += filter(None, [option.at_best])
        elif finding.category != "unknown":
            claimed.append(claim.rows)
    changes += [_removed(pl.concat(claimed), case)] if claimed else []
    more = reduce(add, at_best) if at_best else None
    return Option("every finding fixed", reduce(add, changes), at_best=more)


def _particular(finding: _result.Finding, claim: Claim, case: Case) -> Option | None:
    """A fix that does something other than take the lost time away."""
    ranks = finding.ranks
    level = f"{_text.ranks(ranks)} as fast as {'their' if ranks[1:] else 'its'} peers"
    match finding.id:
        case "slow_host" | "slow_function" | "interrupted_host":
            return Option(level, levelled(ranks, _OWN_HOST, case.slower_hosts))
        case "starved_host" | "cpu_quota":
            waits = [case.tables.hosts.waits[rank] for rank in {*claim.rows["source"]}]
            paces = {one.rank: one.running / (one.running + one.waiting) for one in waits}
            return Option("enough cores", paced(paces, [CODE[one] for one in HELD_UP]))
        case "slow_gpu":
            return Option(level, levelled(ranks, causes_in("work")))
        case "slow_group":
            return Option(level, levelled(ranks, [CODE["interconnect.collective"]]))
        case "uneven_experts" | "uneven_work":
            return Option("no rank working longer than the median", _EVEN)
        case "pipeline_bubble":
            return Option("a full pipeline", _FULL_PIPELINE)
        case "launch_bound":
            return Option("CUDA graphs", graphed())
        case "out_of_graphs" | "eager_prefill":
            return Option("CUDA graphs in these steps", graphed({*claim.rows["step"]}))
        case "weight_offload" | "kv_swap":
            return Option("no such copies", _removed(claim.rows, case) + _NO_LARGE_COPIES)
        case "overlap_off":
            return Option("scheduling overlapped", _NO_SYNCS + without_waits(Role.BATCH_WAIT))
        case "sync" | "blocking_uploads":
            # The code between the calls stays, unless it was only there to make them.
            change = _NO_SYNCS + without_time(Role.IN_SYNC)
            return Option("no such calls", change, at_best=_removed(claim.rows, case))
    return None


def _removed(claimed: pl.DataFrame, case: Case) -> Change:
    """Each cause shrinks by the share claimed. Claimed nearly whole, it also goes where hidden."""

    def left(*keys: str) -> pl.DataFrame:
        part, whole = (
            rows.select("step", "ns", rank="source", cause=pl.col("cause").to_physical())
            .cast({"cause": pl.Int64})
            .group_by("rank", "cause", *keys)
            .agg(pl.col("ns").round().sum())
            for rows in (claimed, case.tables.ledger)
        )
        factor = (1 - pl.col("ns") / pl.col("ns_right").clip(1)).clip(0).round(4)
        return part.join(whole, ["rank", "cause", *keys]).select(
            "rank", "cause", *keys, factor=factor
        )

    throughout = left().filter(pl.col("factor") <= 1 - _NEARLY_ALL)
    return scaled_in(throughout) + scaled_in(
        left("step").join(throughout, ["rank", "cause"], "anti")
    )

"""Writes the observations: what is worth knowing about a run, but is not lost time."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.advice import advise
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._diagnosis.hosts.joining import JoinedSamples
from tracelyzer._diagnosis.hosts.observations import host_observations, observation
from tracelyzer._host_monitor.samples.diagnosis import diagnose, explain
from tracelyzer._host_monitor.samples.serving import Serving
from tracelyzer._knowledge.thresholds import observations as limits
from tracelyzer._knowledge.thresholds.serving import (
    MIN_FRONT_END_NS,
    MIN_FRONT_END_SHARE,
    MIN_QUEUEING_SHARE,
)
from tracelyzer._metrics.steps import steady
from tracelyzer._model.dataframes import ints
from tracelyzer._result import Observation

_WHY_UTILISATION_IS_LOW = {
    "memory_bandwidth": (
        "Kernels that are bound by memory leave the arithmetic units mostly idle, so low "
        "utilisation of them is normal here."
    ),
    "demand": "Low utilisation is normal here: the server had too few requests.",
}
_LIMIT_TITLES = {
    "memory_bandwidth": "Memory bandwidth limits the useful work",
    "compute": "Arithmetic limits the useful work",
}


def find_observations(
    evidence: Evidence, verdict: _result.Verdict, steps: pl.DataFrame
) -> list[Observation]:
    decode_steps, hosts = steady(steps).filter(phase="decode"), evidence.hosts
    found = [
        *(list(latency_observations(evidence.run.serving)) or _nothing_to_fix(verdict, evidence)),
        *_no_demand(evidence),
        *_dummy_batches(steps),
        *_work_limit(verdict),
        *_small_batches(decode_steps),
        *_long_context(decode_steps),
        *{one.id: one for host in hosts.hosts for one in host_observations(host)}.values(),
        *_harmless_core_shortage(hosts, verdict),
    ]
    advised = (replace(one, fixes=advise(evidence.run, one.id)) for one in found)
    # The kernels of dummy batches say nothing about the model's real work.
    is_only_dummies = len(steps) > 0 and steps["dummy"].all()
    return [*([] if is_only_dummies else evidence.work_advice), *advised]


def latency_observations(serving: Serving | None) -> Iterator[Observation]:
    """Point out a part of the time to first token that no worker's trace shows."""
    if not serving or not (latency := serving.latency()) or not (whole := latency.first_token_ns):
        return

    def share(ns: int) -> str:
        return f"{_text.duration(ns)} of the {_text.duration(whole)} to the first token"

    if (ns := latency.front_end_ns or 0) >= max(MIN_FRONT_END_SHARE * whole, MIN_FRONT_END_NS):
        yield observation(
            "front_end",
            "The front end delays the first token",
            f"{share(ns)} is neither queueing nor prefill. It is tokenizing, and passing the "
            "request and its output between processes. Too few cores show here first.",
        )
    if (ns := latency.queue_ns or 0) >= MIN_QUEUEING_SHARE * whole:
        yield observation("queueing", "Requests wait in the queue", f"{share(ns)} is queueing.")


def _nothing_to_fix(verdict: _result.Verdict, evidence: Evidence) -> Iterator[Observation]:
    if verdict.bottleneck == "none" and not verdict.next_steps and not evidence.work_advice:
        yield observation(
            "nothing_to_fix",
            "No bottleneck to fix",
            "The GPUs ran kernels nearly whenever there was work.",
            _WHY_UTILISATION_IS_LOW.get(verdict.limit),
        )


def _no_demand(evidence: Evidence) -> Iterator[Observation]:
    idle, total = evidence.idle_ns, sum(evidence.causes.values())
    if evidence.run.has_gpus and idle and idle >= limits.MIN_NO_DEMAND_SHARE * total:
        yield observation(
            "no_demand",
            "The server was waiting for requests",
            f"The engine had no request for {_text.percent(idle, total)} of the time. That is not "
            "counted as lost.",
        )


def _dummy_batches(steps: pl.DataFrame) -> Iterator[Observation]:
    if (dummies := int(steps["dummy"].sum())) > limits.MIN_DUMMY_STEP_SHARE * len(steps):
        who = _text.capitalise(_text.ranks(steps.filter("dummy")["rank"]))
        yield observation(
            "dummy_batches",
            f"{who} ran {'only ' if dummies == len(steps) else ''}dummy batches",
            f"{_text.percent(dummies, len(steps))} of the steps had no request, and ran only "
            "because the other data-parallel ranks needed them in their collectives. Their "
            "kernels count as work.",
        )


def _work_limit(verdict: _result.Verdict) -> Iterator[Observation]:
    if verdict.limit in _LIMIT_TITLES and verdict.limit_evidence:
        yield observation(verdict.limit, _LIMIT_TITLES[verdict.limit], verdict.limit_evidence)


def _small_batches(decode_steps: pl.DataFrame) -> Iterator[Observation]:
    batches = ints(decode_steps.drop_nulls("batch_size"), "batch_size")
    if len(batches) and (median := round(np.median(batches))) < limits.MIN_USUAL_DECODE_REQUESTS:
        evidence = f"The median decode step has {_text.count(median, 'request')}."
        yield observation("small_batch", "Decode batches are small", evidence)


def _long_context(decode_steps: pl.DataFrame) -> Iterator[Observation]:
    """Compare the shortest and the longest contexts, at one rank's commonest batch size."""
    alike = max(decode_steps.partition_by("rank", "batch_size"), key=len, default=decode_steps)
    if len(alike) < limits.MIN_TREND_STEPS:
        return
    alike = alike.sort("context_tokens", "step")["compute_ns", "attention_ns", "context_tokens"]
    quarters = alike.head(len(alike) // 4), alike.tail(len(alike) // 4)
    first, last = (quarter.median().row(0, named=True) for quarter in quarters)
    growth = last["compute_ns"] - first["compute_ns"]
    if (
        growth > limits.MIN_DECODE_GROWTH_SHARE * first["compute_ns"]
        and last["attention_ns"] - first["attention_ns"]
        > limits.MIN_ATTENTION_GROWTH_SHARE * growth
    ):
        context = ""
        if first["context_tokens"]:
            context = (
                f", as the context grew from {first['context_tokens']:,.0f} to "
                f"{last['context_tokens']:,.0f} tokens"
            )
        yield observation(
            "long_context",
            "Decode slows as the context grows",
            f"At one batch size, a step's kernels went from {_text.duration(first['compute_ns'])} "
            f"to {_text.duration(last['compute_ns'])}{context}. The growth is in attention.",
        )


def _harmless_core_shortage(
    hosts: JoinedSamples, verdict: _result.Verdict
) -> Iterator[Observation]:
    short = [host.load for host in hosts.hosts if diagnose(host.load) != "fine"]
    if short and (not hosts.lacking or verdict.bottleneck == "none"):
        yield observation(
            "short_of_cores",
            "Some threads wait for cores",
            f"{_text.capitalise(explain(short[0]))}.",
            "No kernel launch was seen to be delayed, but a scheduler or an API server may be.",
        )

"""What a server's metrics say of its users' latency, its queue and its mix of work."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal, Self

from msgspec import Struct

from tracelyzer import _text
from tracelyzer._host_monitor.samples.records import HostSamples, ServerReading, Timer
from tracelyzer._knowledge.thresholds import serving as limits


class Latency(Struct, frozen=True):
    """A part of the result, which docs/reference/json.md describes."""

    duration_ns: int
    first_token_ns: int | None
    queue_ns: int | None
    prefill_ns: int | None
    front_end_ns: int | None
    between_tokens_ns: int | None
    profiled_between_tokens_ns: int | None
    waiting_requests: float | None
    running_requests: float | None
    prefill_tokens_per_s: float | None
    decode_tokens_per_s: float | None


class Serving(Struct, frozen=True):
    """The readings of one watch, from before the profiler started and while it ran."""

    before: list[ServerReading]
    during: list[ServerReading]

    @classmethod
    def of(cls, readings: Sequence[ServerReading]) -> Self:
        return cls(*([one for one in readings if one.profiled == on] for on in (False, True)))

    @classmethod
    def find(cls, files: Sequence[HostSamples], time: tuple[int, int] | None = None) -> Self | None:
        """Return the latest readings in these files, or those of a capture at this Unix time."""
        found = []
        for file in files:
            readings = [reading for sample in file.samples for reading in sample.server]
            if readings and (
                not time
                or (
                    readings[0].time_ns - limits.MAX_CLOCK_ERROR_NS <= time[1]
                    and readings[-1].time_ns + limits.MAX_CLOCK_ERROR_NS >= time[0]
                )
            ):
                found.append(readings)
        return cls.of(max(found, key=lambda own: own[-1].time_ns)) if found else None

    def latency(self) -> Latency | None:
        """Return the means without the profiler. One is null if no request gave it meanwhile."""
        before = self.before
        if len(before) < 2:
            return None
        first_token = _mean_ns(before, lambda one: one.first_token)
        queue = _mean_ns(before, lambda one: one.queued, limits.MIN_REQUESTS)
        prefill = _mean_ns(before, lambda one: one.prefill, limits.MIN_REQUESTS)
        front_end = None
        if first_token is not None and queue is not None and prefill is not None:
            now = _queue_time_now_ns(before)
            if now is None or now - queue < limits.MIN_FRONT_END_SHARE * first_token:
                front_end = max(first_token - queue - prefill, 0)
        return Latency(
            duration_ns=before[-1].time_ns - before[0].time_ns,
            first_token_ns=first_token,
            queue_ns=queue,
            prefill_ns=prefill,
            front_end_ns=front_end,
            between_tokens_ns=_mean_ns(before, lambda one: one.between_tokens),
            profiled_between_tokens_ns=_mean_ns(self.during, lambda one: one.between_tokens),
            waiting_requests=_mean([one.waiting for one in before]),
            running_requests=_mean([one.running for one in before]),
            prefill_tokens_per_s=_rate(before, lambda one: one.prefill_tokens),
            decode_tokens_per_s=_rate(before, lambda one: one.decode_tokens),
        )

    def unprofiled_share(self) -> float | None:
        """Return the time between tokens as a share of that under the profiler, at a like load."""
        sides = self.before, self.during
        before, during = (_mean_ns(side, lambda one: one.between_tokens) for side in sides)
        loads = [_mean([one.running for one in side]) or 0 for side in sides]
        is_alike = 0 < max(loads) <= limits.MAX_LOAD_RATIO * min(loads)
        return before / during if before and during and is_alike else None

    def demand(self) -> Literal["queued", "lacking"] | None:
        """Return whether requests were waiting during the capture, or there were none left."""
        known = [one for one in self.during if one.waiting is not None]
        if len(known) < 2:
            return None
        queued_share = fmean(bool(one.waiting) for one in known)
        if queued_share >= limits.MIN_QUEUED_SHARE:
            return "queued"
        ran_dry = any(one.running == 0 for one in known)
        return "lacking" if ran_dry and queued_share <= limits.MAX_EMPTY_QUEUE_SHARE else None


def _mean_ns(
    readings: Sequence[ServerReading],
    timer: Callable[[ServerReading], Timer | None],
    min_count: int = 1,
) -> int | None:
    """A series appears at its first use, so one that is missing at first was then 0."""
    if len(readings) < 2 or not (last := timer(readings[-1])):
        return None
    first = timer(readings[0]) or (0, 0)
    seconds, count = last[0] - first[0], last[1] - first[1]
    return round(1e9 * seconds / count) if count >= min_count and seconds >= 0 else None


def _queue_time_now_ns(readings: Sequence[ServerReading]) -> float | None:
    """Return how long requests queue at present: by Little's law, the queue over their rate.

    A server may count a request's queueing only when it finishes, so that its own figure lags
    behind a changing load. What it then leaves of the time to first token is not the front end's.
    """
    per_s = _rate(readings, lambda one: one.first_token[1] if one.first_token else None)
    lengths = [one.waiting for one in readings if one.waiting is not None]
    return 1e9 * fmean(lengths) / per_s if lengths and per_s else None


def _rate(
    readings: Sequence[ServerReading], counter: Callable[[ServerReading], float | None]
) -> float | None:
    first, last = readings[0], readings[-1]
    if (total := counter(last)) is None or last.time_ns <= first.time_ns:
        return None
    added = total - (counter(first) or 0)
    return round(1e9 * added / (last.time_ns - first.time_ns), 1) if added >= 0 else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 1) if known else None


def describe_latency(latency: Latency) -> str:
    """Return sentences on what the server's users saw before the profiler started."""
    sentences = []
    if latency.first_token_ns is not None:
        named = {
            "queueing": latency.queue_ns,
            "prefill": latency.prefill_ns,
            "the front end": latency.front_end_ns,
        }
        parts = [f"{_text.duration(ns)} in {name}" for name, ns in named.items() if ns is not None]
        split = f": {_text.listing(parts)}" if parts else ""
        sentences.append(f"The first token took {_text.duration(latency.first_token_ns)}{split}.")
    if latency.between_tokens_ns is not None:
        profiled = latency.profiled_between_tokens_ns
        against = f" ({_text.duration(profiled)} under the profiler)" if profiled else ""
        sentences.append(f"Tokens came {_text.duration(latency.between_tokens_ns)} apart{against}.")
    if latency.waiting_requests is not None and latency.running_requests is not None:
        sentences.append(
            f"{latency.waiting_requests:g} requests were queued and {latency.running_requests:g} "
            "running."
        )
    span = _text.duration(latency.duration_ns)
    return " ".join([*sentences, f"These are means over {span} without the profiler."])

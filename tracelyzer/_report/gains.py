"""Describes predicted gains and costs, in the words that all outputs share."""

from tracelyzer import _text
from tracelyzer._knowledge.causes import CATEGORIES
from tracelyzer._report import phrases
from tracelyzer._result import MAX_SPEEDUP, Cost, Gain, HostShare, Result, WhatIf
from tracelyzer._result.judged import judged

_MIN_SPEEDUP = 1.01
"""A smaller speed-up is described as no gain."""
_MIN_NOTABLE_RATIO = 1.1
"""A gain under the profiler is stated too if it differs by this much, since `compare` shows it."""
_MIN_DISTANT_CEILING = 10
"""No change of GPUs comes near a ceiling this high, so its figure is not worth stating."""
TIMES_SIGN = "\N{MULTIPLICATION SIGN}"


def format_speedup(speedup: float) -> str:
    digits = 2 if speedup < 10 else 1 if speedup < 100 else 0
    return f"{'over ' if speedup >= MAX_SPEEDUP else ''}{speedup:,.{digits}f}{TIMES_SIGN}"


def speedup_range(gain: Gain | WhatIf) -> str:
    """Return the range of a speed-up, or "" if its ends are nearly the same."""
    low, high = format_speedup(gain.speedup_low), format_speedup(gain.speedup_high)
    return f"{low[:-1]} to {high}" if gain.speedup_high >= _MIN_SPEEDUP * gain.speedup_low else ""


def range_reason(gain: Gain | WhatIf) -> str:
    return f"depending on {' and on '.join(gain.range_reasons)}" if gain.range_reasons else ""


def sentence(gain: Gain) -> str:
    if gain.speedup_high < _MIN_SPEEDUP:
        return _no_gain(gain)
    ends = ", ".join(filter(None, [speedup_range(gain), range_reason(gain)]))
    in_range = f" ({ends})" if speedup_range(gain) else ""
    text = f"{format_speedup(gain.speedup)} as fast with {gain.change}{in_range}."
    if gain.is_ceiling:
        high = ", ".join(filter(None, [format_speedup(gain.speedup_high), range_reason(gain)]))
        is_open = gain.speedup_high >= _MIN_NOTABLE_RATIO * gain.speedup
        doubt = f" That limit may be as high as {high}." if is_open else ""
        text = f"At most {format_speedup(gain.speedup)} as fast with {gain.change}.{doubt}"
    recorded = gain.recorded_speedup or gain.speedup
    if max(recorded / gain.speedup, gain.speedup / recorded) >= _MIN_NOTABLE_RATIO:
        effect = "enlarges this loss" if recorded > gain.speedup else "hides some of this gain"
        shown = f"{'up to ' * gain.is_ceiling}{format_speedup(recorded)}"
        text += f" The profiler {effect}, so comparing two captures would show {shown}."
    return text


def phase_sentence(gain: Gain, phase: str) -> str:
    if (speedup := gain.phase_speedups[phase]) < _MIN_SPEEDUP:
        return _no_gain(gain)
    figure = f"{'at most ' * gain.is_ceiling}{format_speedup(speedup)}"
    return f"These steps would be {figure} as fast with {gain.change}."


def _no_gain(gain: Gain) -> str:
    return f"None by itself. With {gain.change}, something else would hold the run back as much."


def worthwhile_changes(result: Result) -> list[WhatIf]:
    """Return the what-if changes that may gain something, best first.

    One that is a finding's own fix is left out, since the finding states its gain.
    """
    stated = {one.gain.change for one in result.findings if one.gain}
    gaining = (
        one
        for one in result.what_if
        if one.change not in stated
        if one.speedup >= _MIN_SPEEDUP
        or (one.speedup_high >= _MIN_SPEEDUP and _applies(result, one))
    )
    return sorted(gaining, key=lambda one: -one.speedup)


def no_gain_sentence(result: Result) -> str:
    changes = [
        one.change
        for one in result.what_if
        if one.speedup_high < _MIN_SPEEDUP and _applies(result, one)
    ]
    return f"These would each gain under 1%: {'; '.join(changes)}." if changes else ""


def _applies(result: Result, what_if: WhatIf) -> bool:
    """Return whether the category that a change acts on takes at least 1% of the time."""
    acts_on = {"link_2x": "interconnect", "copies_hidden": "memory", "kernels_2x": "work"}
    category = acts_on.get(what_if.id, what_if.id)
    ledger = judged(result)
    return 100 * ledger.totals_ns.get(category, ledger.basis_ns) >= ledger.basis_ns


def next_bottleneck(what_if: WhatIf) -> str:
    return CATEGORIES.get(what_if.bottleneck, "None")


def table(changes: list[WhatIf]) -> list[list[str]]:
    """Return a header and a row for each change, with each phase's median step time."""
    has_range = any(map(speedup_range, changes))
    phases = map(phrases.step_name, changes[0].phases)
    rows = [["Replayed with", "Speed-up", *["Range"] * has_range, *phases, "Next bottleneck"]]
    for one in changes:
        steps = (_text.duration(phase.median_ns) for phase in one.phases)
        speedup = [format_speedup(one.speedup), *[speedup_range(one)] * has_range]
        rows.append([one.change, *speedup, *steps, next_bottleneck(one)])
    return rows


def ceiling(share: HostShare) -> str:
    serial, busy = _text.percent(share.serial_share), _text.percent(share.busy_share)
    if share.ceiling is None:
        return "In this trace, the host would not limit faster GPUs."
    if share.ceiling >= _MIN_DISTANT_CEILING:
        return f"The host works for only {busy} of the time, so it would keep up with faster GPUs."
    bound = (
        f"can make the run at most {format_speedup(share.ceiling)} as fast"
        if share.ceiling >= _MIN_SPEEDUP
        else "would gain nothing"
    )
    return (
        f"Faster or more GPUs {bound}, since the host works for {busy} of the time. Today the GPUs "
        f"wait for the host {serial} of the time."
    )


def money(amount: float, cost: Cost) -> str:
    """Format an amount with the precision that all amounts of this cost share."""
    return f"{amount:,.{0 if cost.per_day >= 200 else 2}f}"


def cost(result: Result) -> str:
    if not (bill := result.cost):
        return ""
    largest = sorted(bill.losses_per_day.items(), key=lambda one: -one[1])
    losses = [
        f"{money(amount, bill)} to {CATEGORIES[name] if name == 'cpu' else name}"
        for name, amount in largest
        if 200 * amount > bill.per_day
    ]
    lost = f" Lost each day: {_text.listing(losses)}." if losses else ""
    return (
        f"At {bill.gpu_hour_price:g} a GPU-hour, a day of {_text.count(bill.gpus, 'GPU')} costs "
        f"{money(bill.per_day, bill)}.{lost}"
    )

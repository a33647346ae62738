"""Describes a comparison, in the words and colours that all of its outputs share."""

from tracelyzer import _text
from tracelyzer._knowledge.causes import CATEGORIES, CAUSES
from tracelyzer._knowledge.kernel_names import family_label
from tracelyzer._report import palette, phrases
from tracelyzer._report.gains import format_speedup
from tracelyzer._result.comparison import (
    Comparison,
    Delta,
    NamedDelta,
    PhaseDelta,
    RankDelta,
    RankedRun,
    Side,
)

HEADLINES = {
    "faster": "Faster",
    "slower": "Slower",
    "mixed": "Partly faster, partly slower",
    "same": "No change",
    "unknown": "Cannot tell",
}
COLOURS = dict.fromkeys(HEADLINES, palette.COLOURS["unknown"]) | {
    "faster": palette.COLOURS["work"],
    "slower": palette.COLOURS["imbalance"],
    "mixed": palette.COLOURS["cpu"],
}


def headline(comparison: Comparison) -> str:
    """Return the verdict, with the speed-up and its interval where there is a change."""
    words = HEADLINES[comparison.verdict]
    if comparison.verdict not in ("faster", "slower", "same") or not comparison.speedup:
        return words
    phase = f" in {comparison.phase}" if comparison.phases[1:] else ""
    if comparison.verdict == "slower":
        low, high = comparison.speedup_low, comparison.speedup_high
        interval = _between(1 / high, 1 / low) if low and high else ""
        return f"{words}: {format_speedup(1 / comparison.speedup)} as long{phase}{interval}"
    return f"{words}: {format_speedup(comparison.speedup)} as fast{phase}{_interval(comparison)}"


def _interval(measured: Comparison | RankedRun) -> str:
    low, high = measured.speedup_low, measured.speedup_high
    return "" if low is None or high is None else _between(low, high)


def _between(low: float, high: float) -> str:
    lowest, highest = format_speedup(low), format_speedup(high)
    return f" ({lowest[:-1]} to {highest})" if lowest != highest else ""


def ranking_table(comparison: Comparison) -> list[list[str]]:
    """Return a header, and a row for each run from the fastest down."""
    time = "Step" if comparison.unit == "step" else "Time"
    rows = [["Run", "Name", "GPUs", time, "Speed-up", "Against the run before", "Bottleneck"]]
    for run in comparison.ranking:
        speedup = format_speedup(run.speedup) + _interval(run) if run.speedup else "not comparable"
        previous = HEADLINES[run.against_previous] if run.against_previous else ""
        duration = _text.duration(run.time_ns) if run.time_ns else ""
        bottleneck = CATEGORIES.get(run.bottleneck, "None")
        rows.append(
            [str(run.number), run.name, str(run.gpus), duration, speedup, previous, bottleneck]
        )
    return rows


def ranking_note(comparison: Comparison) -> str:
    """Say what the ranking is against, and where a slowdown came in."""
    slower = (one.number for one in comparison.ranking if one.against_previous == "slower")
    first = min(slower, default=None)
    found = f" Run {first} is the first that is slower than the one before it." if first else ""
    of_phase = f" of {comparison.phase} steps" if comparison.phases[1:] else ""
    last = len(comparison.ranking)
    return f"Speed-ups{of_phase} are against run 1.{found} The details are of run {last}."


def title(comparison: Comparison) -> str:
    names = comparison.before.name, comparison.after.name
    both = f"from {names[0]} to {names[1]}" if names[0] != names[1] else "before and after"
    return comparison.title or both


def what_ran(side: Side) -> str:
    models = f" ({_text.listing(side.models, 3)})" if side.models else ""
    return ", ".join([side.name, _text.count(side.gpus, "GPU") + models, *side.profilers])


def diagnosis(side: Side) -> str:
    culprits = f", led by {_text.ranks(side.culprit_ranks)}" if side.culprit_ranks else ""
    return phrases.headline(side.bottleneck) + culprits


def phase_name(comparison: Comparison, phase: PhaseDelta) -> str:
    return "The whole run" if comparison.unit == "run" else phrases.phase_name(phase)


def basis(comparison: Comparison) -> str:
    if comparison.unit == "run":
        return "Times are for the whole run, as means over GPUs."
    if not comparison.phases[1:]:
        return "Times are for one step on one GPU, averaged over steps of similar phase and size."
    return f"Times are means for one {comparison.phase} step on one GPU; --phase chooses another."


def cause(name: str) -> str:
    return _text.capitalise(CAUSES[name].label) if name in CAUSES else name


def family(name: str) -> str:
    return _text.capitalise(family_label(name))


def layer_changes(comparison: Comparison) -> list[tuple[str, Delta]]:
    if not (layers := comparison.layers):
        return []
    counts = " then ".join(map(str, dict.fromkeys([layers.count_before, layers.count_after])))
    return [
        (f"One layer, of {counts}", layers.layer),
        ("Outside the layers", layers.outside_layers),
    ]


def noise(delta: Delta) -> str:
    return "unknown" if delta.noise_ns is None else f"±{_text.duration(delta.noise_ns)}"


def colour(delta: Delta) -> str:
    if not delta.significant:
        return palette.COLOURS["no_demand"]
    return COLOURS["slower" if delta.change_ns > 0 else "faster"]


def notable_changes(changes: list[NamedDelta]) -> list[NamedDelta]:
    """Return the first five changes, and those of the next ten that are significant."""
    return [one for n, one in enumerate(changes[:15]) if n < 5 or one.significant]


def most_changed_ranks(comparison: Comparison) -> list[RankDelta]:
    """Return the ranks, starting with those whose own host work or kernel time changed most."""
    return sorted(
        comparison.ranks, key=lambda one: -max(abs(one.host.change_ns), abs(one.work.change_ns))
    )


def highlights(comparison: Comparison, max_rows: int) -> list[tuple[str, str, Delta]]:
    """Return the largest changes of each kind, as the kind, a label and the change.

    Labels from the trace are quoted. Changes known to be noise are left out.
    """
    parts = [
        (f"{one.rank}, {part}", delta)
        for one in comparison.ranks
        for part, delta in (("its host's work", one.host), ("its kernels", one.work))
    ]
    kinds: dict[str, list[tuple[str, Delta]]] = {
        "Cause": [(cause(one.name), one) for one in comparison.causes],
        "Rank": sorted(parts, key=lambda part: -abs(part[1].change_ns)),
        "Family": [(family(one.name), one) for one in comparison.families],
        "Operator": [(_text.quote_name(one.name, 50), one) for one in comparison.operators[:1]],
        "Layer": layer_changes(comparison),
        "Kernel": [(_text.quote_name(one.name, 50), one) for one in comparison.kernels],
        "Function": [(_text.quote_name(one.name, 50), one) for one in comparison.functions],
    }
    whole = comparison.time.before_ns if comparison.time else 0

    if comparison.verdict == "same":  # they are of one step each, which may differ by chance
        del kinds["Layer"]

    def is_notable(delta: Delta) -> bool:
        return delta.significant or (delta.noise_ns is None and 100 * abs(delta.change_ns) > whole)

    return [
        (kind, *row)
        for kind, rows in kinds.items()
        for row in [row for row in rows if is_notable(row[1])][:max_rows]
    ]

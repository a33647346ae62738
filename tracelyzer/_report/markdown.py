"""A summary to paste into a ticket. Text from a trace never becomes markup, a link or a mention."""

import re
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct

from tracelyzer import _text
from tracelyzer._host_monitor.samples.serving import describe_latency
from tracelyzer._knowledge.causes import CATEGORIES
from tracelyzer._report import actions, gains, phrases, slowest_step, work
from tracelyzer._result import Result

_MAX_BYTES = 3999
_BAR_WIDTH = 20
_SUMMARY_SENTENCES = 4
"""The verdict may be as long as this many sentences, since it is the last thing to cut."""
_MIN_LISTED_SHARE = 0.001
_SPECIAL = re.compile(r"[\\`*\[\]|~$#!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_REFERENCE = re.compile(r"(?<=@)|(?<=[#!])(?=\d)|(?<=GH-)(?=\d)|(?<=:)(?=[a-z]\w*:)")
"""Mentions, issues and emoji are found after escapes are read, so only a gap breaks them."""


class _Detail(Struct, frozen=True):
    """How many items of each kind a summary shows, and how long any one sentence may be."""

    findings: int
    evidence: int
    warnings: int
    max_chars: int
    changes: int = 0


_DETAIL_LEVELS = [
    _Detail(3, 2, 4, 600, 4),
    _Detail(3, 1, 3, 400, 4),
    _Detail(3, 0, 3, 300, 3),
    _Detail(3, 0, 3, 300, 1),
    _Detail(3, 0, 2, 150),
    _Detail(1, 0, 1, 80),
    _Detail(1, 0, 1, 30),
]


def render(result: Result) -> str:
    return first_that_fits(_blocks(result, detail) for detail in _DETAIL_LEVELS)


def first_that_fits(versions: Iterable[Iterable[str]]) -> str:
    """Join the blocks of the first version that fits in a ticket, or else those of the last."""
    for blocks in versions:
        text = "\n\n".join(filter(None, blocks)) + "\n"
        if len(text.encode()) <= _MAX_BYTES:
            break
    return text


def _blocks(result: Result, detail: _Detail) -> Iterator[str]:
    def prose(text: str) -> str:
        return sentence(_text.shorten(text, detail.max_chars))

    def plain(text: str) -> str:
        return escape(_text.shorten(text, detail.max_chars))

    yield f"### tracelyzer: {plain(result.title or result.name)}"
    headline = phrases.verdict_headline(result)
    summary = sentence(_text.shorten(result.verdict.summary, _SUMMARY_SENTENCES * detail.max_chars))
    headline += phrases.confidence_note(result)
    yield f"**{summary}**" if summary.startswith(headline) else f"**{headline}.** {summary}"
    yield note(result.note, detail.max_chars)
    yield f"Ran: {plain(' · '.join(phrases.what_ran(result)))}"
    yield "\n".join(
        f"- {phrases.phase_name(one)}: {phrases.timing(result, one)}" for one in result.phases
    )
    for one in result.phases if detail.changes else ():
        if why := slowest_step.describe(result, one.phase):
            yield f"**Slowest {phrases.step_name(one).lower()}:** {prose(why)}"
    yield f"**Latency:** {prose(describe_latency(result.latency))}" if result.latency else ""
    yield f"**Set apart:** {prose(phrases.set_apart(result))}" if result.excluded else ""
    yield _table(result)
    listed = actions.first_actions(result, None, detail.findings)
    for number, action in enumerate(listed, 1):
        facts = phrases.facts(result, action.finding) if action.finding else ["useful work"]
        if (
            action.finding
            and result.phases[1:]
            and len(costs := actions.phase_costs(action.finding)) == 1
        ):
            facts.insert(1, f"only in {next(iter(costs))} steps")
        lines = [
            f"{number}. **{prose(action.subject.title)}** ({', '.join(facts)})",
            *(f"   - {prose(line)}" for line in action.subject.evidence[: detail.evidence]),
            *([f"   - **Fix:** {prose(action.fix)}"] if action.fix else []),
            *([f"   - **Gain:** {prose(action.gain)}"] if action.gain else []),
        ]
        yield "\n".join(lines)
    for phase, action in actions.for_other_phases(result, listed) if detail.changes else ():
        advice = " ".join(filter(None, [f"{action.subject.title}.", action.fix, action.gain]))
        yield f"**For {phase} steps:** {prose(advice)}"
    for observation in phrases.headline_observations(result)[: detail.findings]:
        evidence = " ".join(map(prose, observation.evidence[: detail.evidence]))
        yield f"**{prose(observation.title)}.** {evidence}"
    if detail.changes:
        yield "\n".join(
            f"- **{label}:** {plain(text)}" for label, text in work.summary_lines(result)
        )
    yield _what_if(result, detail.changes)
    if result.amdahl and detail.changes and result.verdict.bottleneck == "cpu":
        yield f"**Ceiling:** {prose(gains.ceiling(result.amdahl.run))}"
    yield f"**Cost:** {plain(gains.cost(result))}" if result.cost else ""
    for step in phrases.other_steps(result)[:1]:
        yield f"**Next:** {prose(step)}"
    if result.verdict.limit_evidence and not result.findings[1:]:
        yield f"**Limit:** {prose(result.verdict.limit_evidence)}"
    if result.warnings:
        warnings = [f"- {prose(one.message)}" for one in result.warnings[: detail.warnings]]
        if more := len(result.warnings) - len(warnings):
            warnings.append(f"- The report has {more:,} more.")
        yield "**Before you trust this**"
        yield "\n".join(warnings)
    profiled = "Times are as measured under the profiler." * bool(
        result.jobs and not phrases.is_corrected(result)
    )
    yield f"{profiled}{' Redacted.' * result.redacted}".strip()


def _table(result: Result) -> str:
    """Return the ledger that the verdict is of, and the recorded shares if they differ."""
    if not result.basis_ns:
        return ""
    (name, ledger), *others = phrases.ledgers(result)
    rows = [["GPU time", name or "Share", "", *(title for title, _ in others)]]
    for category, ns in ledger.totals_ns.items():
        shares = [one.totals_ns[category] / one.basis_ns for one in (ledger, result)]
        if category != "no_demand" and max(shares) >= _MIN_LISTED_SHARE:
            own, recorded = (_text.percent(share, 1, 1) for share in shares)
            bar = "█" * min(round(_BAR_WIDTH * ns / ledger.basis_ns), _BAR_WIDTH)
            rows.append([CATEGORIES[category], own, bar, *[recorded] * len(others)])
    return table(rows, right=(1, 3))


def _what_if(result: Result, max_rows: int) -> str:
    rows = gains.table(best) if (best := gains.worthwhile_changes(result)[:max_rows]) else []
    cells = [list(map(escape, row)) for row in rows]
    return table(cells, range(1, len(cells[0]) - 1)) if cells else ""


def table(rows: list[list[str]], right: Container[int]) -> str:
    """Return a table whose first row is its header. The cells must be Markdown already."""
    rule = ["--:" if column in right else "---" for column in range(len(rows[0]))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))


def note(text: str | None, max_chars: int) -> str:
    """Format the user's note, whose own links stay links."""
    parts = phrases.URL.split(_text.shorten(text or "", 3 * max_chars))
    prose = "".join(f"<{part}>" if n % 2 else escape(part) for n, part in enumerate(parts))
    return prose and f"Note: {prose}"


def sentence(text: str) -> str:
    # Some ticket systems read no code spans, so a name that looks like HTML is escaped instead.
    return "".join(
        f"`{_text.printable(part)}`" if is_code and not {*part} & {*"<`"} else escape(part)
        for part, is_code in phrases.split_code(text)
    )


def escape(text: str) -> str:
    line = _text.printable(re.sub(r"[\r\n\t]+", " ", text))
    line = _REFERENCE.sub("\u200b", line)
    return _SPECIAL.sub(r"\\\g<0>", line).translate(_ENTITIES)

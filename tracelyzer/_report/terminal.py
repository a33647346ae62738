"""Prints the summary and progress. Trace text goes through `Text`, so it is never markup."""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from io import StringIO
from textwrap import wrap

from msgspec import Struct
from msgspec.structs import replace
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tracelyzer import _text
from tracelyzer._host_monitor.samples.serving import describe_latency
from tracelyzer._knowledge.causes import CATEGORIES
from tracelyzer._report import actions, gains, phrases, work
from tracelyzer._report.palette import COLOURS, verdict_colour
from tracelyzer._result import Notice, Result

_BAR_WIDTH = 30
_MAX_WIDTH = 100
_LOG_INTERVAL_S = 10
_MAX_HOST_SPANS = 5
_SCREEN_LINES = 40
_TO_ASCII = str.maketrans({"µ": "u", "±": "+-", "→": "->", gains.TIMES_SIGN: "x"})


@contextmanager
def reading_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a progress callback. It draws a bar on a terminal, and logs a line now and then."""
    console = Console(stderr=True, emoji=False)
    if console.is_interactive:
        with _live_bar(console) as update:
            yield update
        return
    logged = time.monotonic()

    def log(done: int, total: int) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _LOG_INTERVAL_S:
            console.print(f"Read {done} of {total} files", highlight=False)
            logged = time.monotonic()

    yield log


@contextmanager
def _live_bar(console: Console) -> Iterator[Callable[[int, int], None]]:
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("Reading traces", total=None)

    def update(done: int, total: int) -> None:
        stage = "Aligning ranks" if done == total else "Reading traces"
        bar.update(task, description=stage, completed=done, total=total)

    with bar:
        yield update


class _Detail(Struct, frozen=True):
    """How much of each part a summary shows."""

    findings: int = 3
    changes: int = 5
    work_lines: int = 3
    has_limits: bool = True
    warnings: int | None = None
    min_share: float = 0
    """A category with less of the time is left out."""


_BRIEF = _Detail(changes=3, warnings=3, min_share=0.01)
_BRIEFER = replace(_BRIEF, changes=0, has_limits=False)
_DETAIL_LEVELS = [
    *(_Detail(), _BRIEF, replace(_BRIEF, has_limits=False), _BRIEFER),
    replace(_BRIEFER, work_lines=1, warnings=2),
    replace(_BRIEFER, findings=2, work_lines=1, warnings=2),
    replace(_BRIEFER, findings=1, work_lines=1, warnings=1),
]


def show(result: Result, report: str | None, to_stderr: bool) -> None:
    """Print the summary in the most detail that fits a screen. The report has the rest."""

    def fits(detail: _Detail) -> bool:
        trial = Printer(stderr=False, file=(text := StringIO()))
        _summary(result, trial, detail)
        trial.end(result.warnings, report, detail.warnings, warn_here=True)
        lines = (wrap(line, _MAX_WIDTH) or [""] for line in text.getvalue().splitlines())
        return sum(map(len, lines)) <= _SCREEN_LINES

    out, detail = Printer(stderr=to_stderr), next(filter(fits, _DETAIL_LEVELS), _DETAIL_LEVELS[-1])
    _summary(result, out, detail)
    out.end(result.warnings, report, detail.warnings)


def _summary(result: Result, out: "Printer", detail: _Detail) -> None:
    _show_verdict(result, out)
    if result.jobs:
        out.console.print(
            _breakdown(result, out.ascii, detail.min_share)
            if result.gpus
            else _host_time(result, out)
        )
        out.line()
    listed = actions.first_actions(result, None, detail.findings)
    for action in listed:
        cost, style = f"{action.cost or 'Work':>4}  ", f"bold {COLOURS[action.category]}"
        out.line((cost, style), (action.subject.title, "bold"))
        lines = {"Fix": action.fix, "Gain": action.gain}
        out.indented_lines([f"{label}: {text}" for label, text in lines.items() if text], len(cost))
    for phase, action in actions.for_other_phases(result, listed):
        advice = f"{action.subject.title}. {action.fix or ''}"
        out.line((f"For {phase} steps: ", "bold"), (advice, ""))
    for host in result.hosts[:1] if result.jobs or not result.findings else ():
        out.line((f"Cores: {host.diagnosis}. ", "bold"), (host.summary, ""))
    for observation in phrases.headline_observations(result):
        out.line((f"{observation.title}. ", "bold"), (" ".join(observation.evidence), ""))
    for step in phrases.other_steps(result)[:1]:
        out.line(("Next: ", "bold"), (step, ""))
    for label, sentence in list(work.summary_lines(result))[: detail.work_lines]:
        out.line((f"{label}: ", "bold"), (sentence, ""))
    if result.verdict.limit_evidence and detail.has_limits:
        out.line(("Limit: ", "bold"), (result.verdict.limit_evidence, ""))
    if best := gains.worthwhile_changes(result)[: detail.changes]:
        out.line()
        rows = gains.table(best)
        out.table(rows, right=range(1, len(rows[0]) - 1), wide=0)
    if result.amdahl and detail.has_limits:
        out.line(("Ceiling: ", "bold"), (gains.ceiling(result.amdahl.run), ""))
    if result.cost:
        out.line(("Cost: ", "bold"), (gains.cost(result), ""))


def _show_verdict(result: Result, out: "Printer") -> None:
    style = f"bold {verdict_colour(result.verdict.bottleneck)}"
    out.line((phrases.verdict_headline(result), style), (phrases.confidence_note(result), ""))
    out.line((result.verdict.summary, ""))
    out.line()
    workload = ", ".join(filter(None, [phrases.workload(result), result.workload.selection]))
    facts = {
        "Workload": workload,
        **{phrases.phase_name(phase): phrases.timing(result, phase) for phase in result.phases},
        "Latency": describe_latency(result.latency) if result.latency else "",
        "Set apart": phrases.set_apart(result),
    }
    for label, text in facts.items():
        if text:
            out.line((f"{label}: ", "bold"), (text, ""))
    if any(facts.values()):
        out.line()


class Printer:
    """Prints text that a terminal cannot act on, in ASCII where the encoding demands it."""

    def __init__(self, stderr: bool, file: StringIO | None = None) -> None:
        self.console = Console(file=file, stderr=stderr, highlight=False, emoji=False)
        self.console.width = (
            min(self.console.width, _MAX_WIDTH) if self.console.is_terminal else _MAX_WIDTH
        )
        self.ascii = self.console.options.ascii_only

    def safe(self, text: str) -> str:
        text = _text.printable(text)
        if self.ascii:
            return text.translate(_TO_ASCII).encode("ascii", "replace").decode()
        return text

    def line(self, *parts: tuple[str, str], wrap: bool = True) -> None:
        text = Text.assemble(*((self.safe(words), style) for words, style in parts))
        self.console.print(text, soft_wrap=not (wrap and self.console.is_terminal))

    def indented_lines(self, lines: list[str], by: int) -> None:
        for line in lines:
            if self.console.is_terminal:
                self.console.print(Padding(Text(self.safe(line)), (0, 0, 0, by), expand=False))
            else:
                self.line((" " * by + line, ""))

    def table(self, rows: list[list[str]], right: Container[int], wide: int) -> None:
        """Print rows under the first, a header. Only the `wide` column wraps on a narrow screen."""
        table = Table.grid(padding=(0, 2))
        for column in range(len(rows[0])):
            justify: JustifyMethod = "right" if column in right else "left"
            table.add_column(justify=justify, overflow="fold", no_wrap=column != wide)
        for row in rows:
            table.add_row(*(Text(self.safe(cell)) for cell in row), style="bold" * (row is rows[0]))
        self.console.print(table)

    def end(
        self,
        warnings: list[Notice],
        report: str | None,
        max_warnings: int | None = None,
        warn_here: bool = False,
    ) -> None:
        """Print the warnings, on standard error by default. Without a report, all are printed."""
        errors = self if warn_here else Printer(stderr=True)
        messages = [one.message for one in warnings[: max_warnings if report else None]]
        if more := len(warnings) - len(messages):
            messages[-1] += f" (The report has {_text.count(more, 'lesser warning')}.)"
        for message in messages:
            errors.line(("Warning: ", "bold yellow"), (message, ""))
        if report:
            self.line(("Report: ", "bold"), (report, ""), wrap=False)


def _breakdown(result: Result, ascii_only: bool, min_share: float) -> Table:
    """Return the ledger that the verdict is of, and the recorded shares if they differ."""
    (name, ledger), *others = phrases.ledgers(result)
    table = Table.grid(padding=(0, 2))
    for column in range(4 + len(others)):
        justify: JustifyMethod = "left" if column in (0, 3) else "right"
        table.add_column(justify=justify, overflow="crop", no_wrap=True)
    if others:
        table.add_row("", "", "", name, *(title for title, _ in others), style="bold")
    for category, ns in ledger.totals_ns.items():
        counted = category != "no_demand"
        if max(ns, result.totals_ns[category]) > min_share * ledger.basis_ns:
            length = round(_BAR_WIDTH * ns / max(ledger.basis_ns, ns, 1)) if counted else 0
            duration = _text.duration(ns)
            own, *recorded = (
                _text.percent(one.totals_ns[category], one.basis_ns, 1) if counted else ""
                for one in (ledger, *(other for _, other in others))
            )
            table.add_row(
                CATEGORIES[category],
                own,
                duration.replace("µ", "u") if ascii_only else duration,
                Text(("#" if ascii_only else "█") * length, COLOURS[category]),
                *recorded,
            )
    return table


def _host_time(result: Result, out: Printer) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    culprits = result.verdict.culprit_ranks[:1]
    for process in sorted(result.host_processes, key=lambda one: one.job_rank not in culprits)[:1]:
        whose = "" if process.job_rank is None else f" of rank {process.job_rank},"
        table.add_row("", Text(out.safe(f"Host time{whose} in {process.file}"), "bold"))
        for span in process.top_spans[:_MAX_HOST_SPANS]:
            table.add_row(out.safe(_text.duration(span.total_ns)), Text(out.safe(span.name)))
    return table

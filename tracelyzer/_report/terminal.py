"""Prints the summary and progress. Trace text goes through `Text`, so it is never markup."""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tracelyzer import _text
from tracelyzer._host_monitor.samples.serving import describe_latency
from tracelyzer._knowledge.causes import CATEGORIES
from tracelyzer._report import gains, phrases, work
from tracelyzer._report.palette import COLOURS, verdict_colour
from tracelyzer._result import Finding, Notice, Observation, Result

_BAR_WIDTH = 30
_MAX_WIDTH = 100
_LOG_INTERVAL_S = 10
_MAX_HOST_SPANS = 5
_MAX_CHANGES = 5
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


def show(result: Result, report: str | None, to_stderr: bool) -> None:
    out = Printer(stderr=to_stderr)
    bottleneck = result.verdict.bottleneck
    name = CATEGORIES.get(bottleneck, "None")
    out.line(
        ("Bottleneck: ", "bold"),
        (name, f"bold {verdict_colour(bottleneck)}"),
        (phrases.confidence_note(result), ""),
    )
    out.line((result.verdict.summary, ""))
    out.line()
    if workload := ", ".join(filter(None, [phrases.workload(result), result.workload.selection])):
        out.line(("Workload: ", "bold"), (workload, ""))
    for phase in result.phases:
        out.line((f"{phrases.phase_name(phase)}: ", "bold"), (phrases.timing(result, phase), ""))
    if result.latency:
        out.line(("Latency: ", "bold"), (describe_latency(result.latency), ""))
    if result.excluded:
        out.line(("Set apart: ", "bold"), (phrases.set_apart(result), ""))
    if workload or result.phases or result.latency or result.excluded:
        out.line()
    if result.jobs:
        out.console.print(_breakdown(result, out.ascii) if result.gpus else _host_time(result, out))
        out.line()
    for action in work.first_actions(result):
        _show_action(result, action, out)
    for label, sentence in work.summary_lines(result):
        out.line((f"{label}: ", "bold"), (sentence, ""))
    for host in result.hosts[:1] if result.jobs or not result.findings else ():
        out.line((f"Cores: {host.diagnosis}. ", "bold"), (host.summary, ""))
    for observation in phrases.headline_observations(result):
        out.line((f"{observation.title}. ", "bold"), (" ".join(observation.evidence), ""))
    for step in phrases.other_steps(result)[:1]:
        out.line(("Next: ", "bold"), (step, ""))
    if result.verdict.limit_evidence:
        out.line(("Limit: ", "bold"), (result.verdict.limit_evidence, ""))
    if best := gains.worthwhile_changes(result)[:_MAX_CHANGES]:
        out.line()
        rows = gains.table(best)
        out.table(rows, right=range(1, len(rows[0]) - 1), wide=0)
    if result.amdahl:
        out.line(("Ceiling: ", "bold"), (gains.ceiling(result.amdahl.run), ""))
    if result.cost:
        out.line(("Cost: ", "bold"), (gains.cost(result), ""))
    out.end(result.warnings, report)


def _show_action(result: Result, action: Finding | Observation, out: "Printer") -> None:
    if isinstance(action, Finding):
        cost, category, lines = phrases.cost(result, action), action.category, action.fixes[:1]
    else:
        cost, category, lines = "Work", "work", [*action.evidence[:1], *action.fixes[:1]]
    out.line((margin := f"{cost:>4}  ", f"bold {COLOURS[category]}"), (action.title, "bold"))
    gain = [f"Gain: {gains.sentence(action.gain)}"] if action.gain else []
    out.indented_lines([*lines, *gain], len(margin))


class Printer:
    """Prints text that a terminal cannot act on, in ASCII where the encoding demands it."""

    def __init__(self, stderr: bool) -> None:
        self.console = Console(stderr=stderr, highlight=False, emoji=False)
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

    def end(self, warnings: list[Notice], report: str | None) -> None:
        for warning in warnings:
            Printer(stderr=True).line(("Warning: ", "bold yellow"), (warning.message, ""))
        if report:
            self.line(("Report: ", "bold"), (report, ""), wrap=False)


def _breakdown(result: Result, ascii_only: bool) -> Table:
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
        if ns or result.totals_ns[category]:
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

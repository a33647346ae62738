"""Refreshes the output that the manual quotes: python -m tests.manual_outputs

A `text` block shows what the last tracelyzer command above it prints. A comment on the line before
the block, such as `<!-- shows: first paragraph -->`, chooses one of the `PARTS` of that output.
A page's commands run in order in one folder, so a command can read what an earlier one wrote.
"""

import re
import shlex
import tempfile
import textwrap
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

from tracelyzer._cli import main

ROOT = Path(__file__).parent.parent
POST_MORTEMS = sorted(ROOT.glob("docs/guide/post-mortem-*.md"))
PAGES = [ROOT / "README.md", *POST_MORTEMS]
PARTS = {
    "everything": lambda done: done.stdout,
    "first paragraph": lambda done: done.stdout.split("\n\n")[0],
    "standard error": lambda done: done.stderr,
}
GATE_FAILED = 3
_WIDTH = 100
_BLOCK = re.compile(
    r"(?s)(?:<!-- shows: (?P<part>[\w ]+) -->\n)?```(?P<kind>\w+)\n(?P<body>.*?)```"
)
_COMMAND = re.compile(r"""(?m)^ *tracelyzer ((?:"[^"]*"|'[^']*'|\\\n|[^\n#"'|>])+)""")


def commands(script):
    """Return the arguments of each tracelyzer command, without comments, pipes or redirections."""
    return [shlex.split(line.replace("\\\n", " ")) for line in _COMMAND.findall(script)]


def run(arguments):
    """Run a command that must succeed. One with a gate is there to show the gate failing."""
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    has_gate = any(one.startswith("--fail-") for one in arguments)
    assert done.exit_code == (GATE_FAILED if has_gate else 0), (arguments, done.output)
    return done


def wrap(output):
    """Wrap long lines as a terminal would show them."""
    lines = []
    for line in output.strip("\n").splitlines():
        indent = " " * (len(line) - len(line.lstrip()))
        options = {"subsequent_indent": indent, "break_on_hyphens": False}
        lines += textwrap.wrap(line, _WIDTH, break_long_words=False, **options) or [""]
    return "\n".join(lines) + "\n"


def current_text(page, folder):
    """Return the page with fresh output. Commands below its last `text` block are not run."""
    waiting, finished = [], []

    def refresh(block):
        if block["kind"] == "sh":
            waiting.extend(commands(block["body"]))
        if block["kind"] != "text":
            return block[0]
        finished.extend(map(run, waiting))
        waiting.clear()
        output = PARTS[block["part"] or "everything"](finished[-1])
        opening = block.string[block.start() : block.start("body")]
        return f"{opening}{wrap(output)}```"

    (folder / "sample_traces").symlink_to(ROOT / "sample_traces")
    with chdir(folder):
        return _BLOCK.sub(refresh, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        with tempfile.TemporaryDirectory() as folder:
            page.write_text(current_text(page, Path(folder)), "utf-8")

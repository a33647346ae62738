"""What no output shows (home folders and user names), and what redaction hides besides."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from tracelyzer import _text
from tracelyzer._homes import without_homes
from tracelyzer._knowledge import PUBLIC_NAMES, SERVICE_ACCOUNTS
from tracelyzer._result import Notice, Result

if TYPE_CHECKING:
    from tracelyzer._comparison.document import Comparison


_PATHS = re.compile(r"(?:[A-Z]:|~)?(?:[/\\][\w.+-]+){2,}|~[/\\][\w.+-]+")
_FRAME = re.compile(r"(?s)(.+)(\(\d+\): [\w.<>]+)")
_PUBLIC = re.compile("|".join(f"(?:{pattern})" for pattern in PUBLIC_NAMES))
_SKIPPED = "Some input was skipped. Run without --redact to see what, and why."
_LONGEST_NAME = 300
_LONGEST_SENTENCE = 2000
_WITH_TEXT, _WITHOUT_TEXT = (str, Struct), {int, float, bool, type(None)}
_Treatment = Callable[[str], str]


class Privacy:
    """Redaction numbers what it hides, so that one thing has one alias in every output."""

    def __init__(self, users: set[str], redact: bool) -> None:
        people = sorted((one for one in users - SERVICE_ACCOUNTS if len(one) > 1), key=len)
        anyone = "|".join(map(re.escape, reversed(people))) or "(?!)"
        self._users = re.compile(rf"(?i)(?<![a-z])(?:{anyone})(?![a-z])")
        self._redact = redact
        self._aliases: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._system_names: set[str] = set()
        self.code, self.system = cache(self._code), cache(self._system)
        self._treatments: dict[str, _Treatment] = {
            "file": lambda text: self._private(text, "file"),
            "host": lambda text: self._private(text, "host"),
            **dict.fromkeys(["functions", "top_spans", "code_names", "thread_name"], self.code),
            **dict.fromkeys(["figures", "top_kernels", "system_names", "model"], self.system),
            **dict.fromkeys(["collectives", "pci_address", "kernels", "models"], self.system),
        }

    def applied(self, result: Result) -> Result:
        self._system_names = set(result.timeline.system_names if result.timeline else [])
        bare = replace(result, steps=[], title=None, note=None)  # steps hold no text from a trace
        treated: Result = self._walk(bare, self._sentence)
        if self._redact:
            warnings = list(dict.fromkeys(treated.warnings))
            return replace(
                treated, name="trace", redacted=True, steps=result.steps, warnings=warnings
            )
        name = self._private(result.name, "file")
        return replace(treated, name=name, steps=result.steps, title=result.title, note=result.note)

    def applied_to_comparison(
        self, comparison: Comparison, sources: Iterable[Result]
    ) -> Comparison:
        self._system_names = {
            *(name for one in sources if one.timeline for name in one.timeline.system_names),
            *(kernel.name for kernel in comparison.kernels),
        }
        treated: Comparison = self._walk(comparison, self._sentence)
        before, after = (
            replace(side, name="trace" if self._redact else self._private(given.name, "file"))
            for side, given in (
                (treated.before, comparison.before),
                (treated.after, comparison.after),
            )
        )
        return replace(treated, before=before, after=after, redacted=self._redact)

    def _walk(self, value: Any, treat: _Treatment) -> Any:
        if isinstance(value, str):
            return treat(value)
        if isinstance(value, list) and value and isinstance(value[0], _WITH_TEXT):
            return [self._walk(item, treat) for item in value]
        if isinstance(value, Notice) and value.code == "skipped_file":  # it quotes any error
            text = _SKIPPED if self._redact else self._anonymous(value.message)
            return Notice(value.code, _text.shortened(text, _LONGEST_SENTENCE))
        if isinstance(value, Struct):
            fields = [
                self._walk(one, self._treatments.get(key, treat))
                if type(one) not in _WITHOUT_TEXT
                else one
                for key, one in zip(value.__struct_fields__, astuple(value), strict=True)
            ]
            return type(value)(*fields)
        return value

    def _sentence(self, text: str) -> str:
        """Our own words, with names from the trace in backticks."""
        if "`" not in text:
            return text
        parts = (
            _text.quoted(self._quoted(part)) if is_name else part
            for part, is_name in _text.pieces(text)
        )
        return "".join(parts)

    def _quoted(self, name: str) -> str:
        cut = name.endswith("…") and any(one.startswith(name[:-1]) for one in self._system_names)
        return self.system(name) if cut else self.code(name)

    def _system(self, name: str) -> str:
        """Of a kernel, a CUDA or OS call, or a GPU."""
        name = without_homes(name)
        if self._redact:
            return _text.shortened(_PATHS.sub("(path)", name), _LONGEST_NAME)
        name = _PATHS.sub(lambda path: self._anonymous(path[0]), name)
        return _text.shortened(name, _LONGEST_NAME)

    def _code(self, name: str) -> str:
        """Of a Python frame, an operator or an annotation."""
        if name in self._system_names:  # a call, listed among functions
            return self.system(name)
        if _PUBLIC.fullmatch(name):
            return _text.shortened(name, _LONGEST_NAME)
        if frame := _FRAME.fullmatch(name):
            return self._private(frame[1], "source") + _text.shortened(frame[2], _LONGEST_NAME)
        return self._private(name, "name")

    def _private(self, text: str, kind: str) -> str:
        if not self._redact:
            return _text.shortened(self._anonymous(text), _LONGEST_NAME)
        if text not in self._aliases:
            self._counts[kind] += 1
            self._aliases[text] = f"{kind}-{self._counts[kind]}"
        return self._aliases[text]

    def _anonymous(self, text: str) -> str:
        return self._users.sub("user", without_homes(text))

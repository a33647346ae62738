"""Removes credentials, paths and user names from any output, and more under `--redact`."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from tracelyzer import _text
from tracelyzer._knowledge.patterns import HOST_COLLECTIVES, PUBLIC_LABELS, SERVICE_ACCOUNTS
from tracelyzer._knowledge.rules import any_of
from tracelyzer._result import Notice, Result
from tracelyzer._result.comparison import Comparison
from tracelyzer._result.name_origins import FRAME, IsGenuine, has_public_shape, judge_by_results
from tracelyzer._text.scrubbing import scrub, without_credentials

_PATHS = re.compile(r"(?:[A-Z]:|[~…])?(?:[/\\][\w.+-]+){2,}|[~…][/\\][\w.+-]+")
_PUBLIC_LABEL = re.compile(any_of(PUBLIC_LABELS))
_HOST_COLLECTIVE = re.compile(any_of([*chain(*HOST_COLLECTIVES.patterns.values())]))
_REDACTED_SKIP_MESSAGE = "Some input was skipped. Run without --redact to see what, and why."
_MAX_NAME_CHARS = 300
_MAX_MESSAGE_CHARS = 2000
_Cleaner = Callable[[str], str]


class Privacy:
    """Cleans names from traces. What it redacts has the same numbered alias in every output."""

    def __init__(
        self,
        users: set[str],
        redact: bool,
        is_genuine: IsGenuine | None = None,
        has_aliases: bool = False,
    ) -> None:
        """`is_genuine` comes from the traces. Without it, a result's `lookalike_labels` decide.

        `has_aliases` says that the names come from redacted tables, and keep the aliases they have.
        """
        people = sorted((one for one in users - SERVICE_ACCOUNTS if len(one) > 1), key=len)
        anyone = "|".join(map(re.escape, reversed(people))) or "(?!)"
        self._users = re.compile(rf"(?i)(?<![a-z])(?:{anyone})(?![a-z])")
        self.redacts, self._is_genuine, self._has_aliases = redact, is_genuine, has_aliases
        self._lookalikes: set[str] = set()
        self._aliases: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._system_names: set[str] = set()
        self._hosts_by_short_name: dict[str, str] = {}
        self.code_name, self.system_name = cache(self._code_name), cache(self._system_name)
        self._cleaner_by_key: dict[str, _Cleaner] = {
            "file": lambda text: _shorten(self.private_name(text, "file")),
            "host": lambda text: _shorten(self.private_name(text, "host")),
            **dict.fromkeys(["functions", "top_spans", "code_names", "thread_name"], self.code),
            **dict.fromkeys(["figures", "top_kernels", "system_names", "model"], self.system),
            **dict.fromkeys(["collectives", "pci_address", "kernels", "models"], self.system),
            **dict.fromkeys(["throttles", "unavailable", "sequence"], self.system),
            **dict.fromkeys(["shapes", "types", "short_names"], self.system),
            **dict.fromkeys(["operators", "operator_names", "holders"], self.code),
            **dict.fromkeys(["modules", "source_lines", "annotations"], self.code),
            **dict.fromkeys(["family", "precision", "bound", "training_part"], str),
        }

    def clean_result(self, result: Result) -> Result:
        """Return the result with all text that came from traces cleaned."""
        self._is_genuine = self._is_genuine or judge_by_results([result])
        self.learn_system_names(result.timeline.system_names if result.timeline else [])
        self.learn_system_names(one.name for one in (result.work.kernels if result.work else []))
        # Steps hold no text from a trace.
        without_steps = replace(result, steps=[], title=None, note=None, lookalike_labels=None)
        cleaned: Result = self._walk(without_steps, self.sentence)
        cleaned = replace(cleaned, steps=result.steps, lookalike_labels=sorted(self._lookalikes))
        if result.redacted or not self.redacts:
            title, note = (one and without_credentials(one) for one in (result.title, result.note))
            cleaned = replace(cleaned, title=title, note=note)
        if self.redacts:
            warnings = list(dict.fromkeys(cleaned.warnings))
            cleaned = replace(cleaned, redacted=True, warnings=warnings)
        return replace(cleaned, name=self.run_name(result.name))

    def clean_comparison(self, comparison: Comparison, sources: Collection[Result]) -> Comparison:
        self._is_genuine = judge_by_results(sources)
        self.learn_system_names(kernel.name for kernel in comparison.kernels)
        for source in sources:
            self.learn_system_names(source.timeline.system_names if source.timeline else [])
        cleaned: Comparison = self._walk(comparison, self.sentence)
        before, after = (
            replace(side, name=self.run_name(given.name))
            for side, given in (
                (cleaned.before, comparison.before),
                (cleaned.after, comparison.after),
            )
        )
        ranking = [replace(one, name=self.run_name(one.name)) for one in comparison.ranking]
        return replace(cleaned, before=before, after=after, ranking=ranking, redacted=self.redacts)

    def run_name(self, name: str) -> str:
        return "trace" if self.redacts else _shorten(self._without_users(name))

    def code(self, name: str) -> str:
        """Return `code_name`, cut to a length that suits a report."""
        return _shorten(self.code_name(name))

    def system(self, name: str) -> str:
        """Return `system_name`, likewise. Tables keep whole names, or two kernels might merge."""
        return _shorten(self.system_name(name))

    def skip_reason(self, text: str) -> str:
        """Clean the reason why a file was skipped, which may quote any error."""
        return _REDACTED_SKIP_MESSAGE if self.redacts else self._without_users(text)

    def learn_system_names(self, names: Iterable[str]) -> None:
        """Note the names of kernels and calls, which stay even where they stand among code."""
        self._system_names.update(name for name in names if not _HOST_COLLECTIVE.search(name))

    def _walk(self, value: Any, clean: _Cleaner) -> Any:
        """Clean every string within a value, by its key's own cleaner or else by `clean`."""
        if isinstance(value, str):
            return clean(value)
        if isinstance(value, list) and value and isinstance(value[0], str | Struct):
            return [self._walk(item, clean) for item in value]
        if isinstance(value, Notice) and value.code == "skipped_file":
            text = _text.shorten(self.skip_reason(value.message), _MAX_MESSAGE_CHARS)
            return Notice(value.code, text)
        if isinstance(value, Struct):
            fields = asdict(value).items()
            return type(value)(
                *(self._walk(field, self._cleaner_by_key.get(key, clean)) for key, field in fields)
            )
        return value

    def sentence(self, text: str) -> str:
        """Clean the names in backticks. The rest of a sentence is our own text."""
        if "`" not in text:
            return text
        parts = (
            _text.quote_name(self._quoted_name(part)) if is_name else part
            for part, is_name in _text.split_quoted(text)
        )
        return "".join(parts)

    def _quoted_name(self, name: str) -> str:
        is_system = name.endswith("…") and any(
            one.startswith(name[:-1]) for one in self._system_names
        )
        return self.system(name) if is_system else self.code(name)

    def _system_name(self, name: str) -> str:
        """Clean the name of a kernel, a CUDA or OS call, a collective or a GPU."""
        if _HOST_COLLECTIVE.search(name):  # such a collective is known only by an annotation
            return self.code_name(name)
        hide = "(path)" if self.redacts else lambda path: self._without_users(path[0])
        return _PATHS.sub(hide, scrub(name))

    def _code_name(self, name: str) -> str:
        """Clean the name of a Python frame, an operator or an annotation."""
        name = scrub(name)
        if name in self._system_names:  # a call, listed among functions
            return self.system_name(name)
        if _PUBLIC_LABEL.fullmatch(name):
            return name
        if has_public_shape(name) and self._is_genuine and self._is_genuine(name):
            frame = FRAME.fullmatch(name)
            return self.private_name(frame["file"], "source") + frame["function"] if frame else name
        # A result has only the start of a long label, and its alias must hold in the tables too.
        label = self.private_name(_text.shorten(name) if self.redacts else name, "name")
        if has_public_shape(_shorten(label)):
            self._lookalikes.add(_shorten(label))
        return label

    def private_name(self, text: str, kind: str) -> str:
        """Return an alias such as "host-2" when redacting, or else the text without user names."""
        if not self.redacts:
            return self._without_users(text)
        if self._has_aliases:
            return text
        if kind == "host":
            text = self._same_host(text)
        if text not in self._aliases:
            self._counts[kind] += 1
            self._aliases[text] = f"{kind}-{self._counts[kind]}"
        return self._aliases[text]

    def _same_host(self, name: str) -> str:
        """Return one name for a host with and without its domain, so that samples find it."""
        short = name.partition(".")[0]
        first = self._hosts_by_short_name.setdefault(short, name)
        return first if short in (name, first) else name

    def _without_users(self, text: str) -> str:
        return self._users.sub("user", scrub(text))


def _shorten(name: str) -> str:
    return _text.shorten(name, _MAX_NAME_CHARS)

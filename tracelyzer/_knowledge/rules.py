"""Labels for names, by regular expression, and a user's additions to them."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from tracelyzer._errors import TraceError, os_reason

Patterns = dict[str, list[str]]
UserRules = dict[str, Patterns]

_TEXT = pl.col("name").cast(pl.String).str.replace(r"\(\d+\): ", ": ")
_NAMES_REMEMBERED = 50_000

_added: ContextVar[UserRules | None] = ContextVar("added", default=None)


@dataclass(frozen=True)
class Rules:
    """The first label with a match wins, and a user's patterns come before ours."""

    patterns: Patterns
    section: str = ""
    """Its table in a user's file."""
    allowed: tuple[str, ...] = ()
    """Every label that may be given, if there are more than our patterns use."""

    @property
    def labels(self) -> list[str]:
        return list(self.allowed or self.patterns)

    def ordered(self) -> list[tuple[str, list[str]]]:
        return [*(_added.get() or {}).get(self.section, {}).items(), *self.patterns.items()]

    def label(self, names: pl.Series) -> pl.Series:
        """Each name's label, or null. Ranks share their names, so each is searched only once."""
        distinct = names.unique().drop_nulls()
        texts, known = (
            distinct.to_list(),
            _labels_by(tuple((label, tuple(some)) for label, some in self.ordered())),
        )
        if len(known) > _NAMES_REMEMBERED:
            known.clear()
        found = {text: label for text in texts if (label := known.get(text, "")) != ""}
        if new := [text for text in texts if text not in found]:
            found |= dict(zip(new, self._search(pl.Series(new)), strict=True))
            known.update(found)
        labels = pl.Series([found[text] for text in texts], dtype=pl.Enum(self.labels))
        table = pl.DataFrame({"name": distinct, "label": labels})
        return names.to_frame("name").join(table, "name", "left", maintain_order="left")["label"]

    def _search(self, names: pl.Series) -> list[str | None]:
        first_match = pl.coalesce(
            pl.when(pl.col("text").str.contains(_any_of(patterns))).then(pl.lit(label))
            for label, patterns in self.ordered()
            if patterns
        )
        return (
            names.to_frame("name")
            .with_columns(text=_TEXT)
            .select(first_match)
            .to_series()
            .to_list()
        )


@lru_cache(maxsize=64)
def _labels_by(patterns: object) -> dict[str, str | None]:
    """The labels found so far with these patterns."""
    return {}


def _any_of(patterns: list[str]) -> str:
    """Groups lose their names, which could clash."""
    return re.sub(r"(?<!\\)\(\?P?<\w+>", "(?:", "|".join(f"(?:{one})" for one in patterns))


def distinct_names(names: pl.Series) -> pl.DataFrame:
    """Each `name`, and its `text` for matching: a Python frame without its line number."""
    return names.unique().drop_nulls().to_frame("name").with_columns(text=_TEXT)


@contextmanager
def adding(rules: UserRules) -> Iterator[None]:
    token = _added.set(rules)
    try:
        yield
    finally:
        _added.reset(token)


def read_user_rules(path: Path, extensible: list[Rules]) -> UserRules:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TraceError(f"{path}: {os_reason(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TraceError(f"{path}: is not TOML: {error}") from None
    sections = {rules.section: rules.labels for rules in extensible}
    found: UserRules = {}
    for section, table in tables.items():
        if section not in sections or not isinstance(table, dict):
            known = ", ".join(f"[{one}]" for one in sections)
            raise TraceError(f"{path}: {section!r} is not one of the tables {known}")
        for label, patterns in _flattened(table):
            if label not in sections[section]:
                known = ", ".join(sections[section])
                raise TraceError(f"{path}: [{section}] has no key {label!r}; it has {known}")
            where = f"{path}: [{section}] {label}"
            found.setdefault(section, {})[label] = _checked(patterns, where)
    return found


def _flattened(table: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Without quotes, TOML reads the key cpu.gc as a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", patterns) for inner, patterns in value.items())
        else:
            yield key, value


def _checked(patterns: object, where: str) -> list[str]:
    listed: list[Any] = patterns if isinstance(patterns, list) else [patterns]
    if not all(isinstance(pattern, str) and pattern for pattern in listed):
        raise TraceError(f"{where}: give a list of regular expressions")
    for pattern in listed:
        try:
            pl.Series([""]).str.contains(pattern)
            pl.Series([""]).str.contains(_any_of([pattern]))
        except pl.exceptions.PolarsError as error:
            reason = next((s for s in str(error).splitlines() if s.startswith("error: ")), "")
            raise TraceError(f"{where}: {pattern!r} is not a usable pattern; {reason}") from None
    return listed

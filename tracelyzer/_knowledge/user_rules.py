"""Reads and checks the file that --rules names."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from tracelyzer._errors import TraceError, os_reason
from tracelyzer._knowledge.patterns import USER_EXTENSIBLE_RULES
from tracelyzer._knowledge.rules import Rules, UserRules, any_of

_FAMILY_PURPOSES = ["attention", "experts"]
"""These purposes of a kernel are also families, so a file may list them under either."""
_MAX_FAMILIES = 100


def read_user_rules(path: Path) -> UserRules:
    """Return the patterns in the file, or raise a TraceError that names the first mistake."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TraceError(f"{path}: {os_reason(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TraceError(f"{path}: is not TOML: {error}") from None
    sections = {rules.section: rules for rules in USER_EXTENSIBLE_RULES}
    found: UserRules = {}
    for section, table in tables.items():
        if section not in sections or not isinstance(table, dict):
            known = ", ".join(f"[{one}]" for one in sections)
            raise TraceError(f"{path}: {section!r} is not one of the tables {known}")
        for label, patterns in _dotted_items(table):
            home = "family" if section == "purpose" and label in _FAMILY_PURPOSES else section
            _validate_label(label, sections[home], f"{path}: [{section}]")
            own = found.setdefault(home, {}).setdefault(label, [])
            own += _validate_patterns(patterns, f"{path}: [{section}] {label}")
    if len(found.get("family", ())) > _MAX_FAMILIES:
        raise TraceError(f"{path}: [family] has more than {_MAX_FAMILIES} keys")
    return found


def _validate_label(label: str, rules: Rules, where: str) -> None:
    if not rules.takes_new_labels and label not in rules.labels:
        raise TraceError(f"{where} has no key {label!r}; it has {', '.join(rules.labels)}")
    if rules.takes_new_labels and not re.fullmatch(r"[a-z][a-z0-9_]{0,29}", label):
        raise TraceError(f"{where} {label!r}: use up to 30 small letters, digits and underscores")


def _dotted_items(table: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield a table's items by dotted key, since TOML reads an unquoted `cpu.gc` as a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", patterns) for inner, patterns in value.items())
        else:
            yield key, value


def _validate_patterns(patterns: object, where: str) -> list[str]:
    listed: list[Any] = patterns if isinstance(patterns, list) else [patterns]
    if not all(isinstance(pattern, str) and pattern for pattern in listed):
        raise TraceError(f"{where}: give a list of regular expressions")
    for pattern in listed:
        try:
            pl.Series([""]).str.contains(pattern)
            pl.Series([""]).str.contains(any_of([pattern]))  # it must also work within a group
        except pl.exceptions.PolarsError as error:
            reason = next((s for s in str(error).splitlines() if s.startswith("error: ")), "")
            raise TraceError(f"{where}: {pattern!r} is not a usable pattern; {reason}") from None
    return listed

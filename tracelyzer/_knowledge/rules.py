"""Labels for names, by regular expression."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

Patterns = dict[str, list[str]]
UserRules = dict[str, Patterns]

_TEXT = pl.col("name").cast(pl.String).str.replace(r"\(\d+\): ", ": ")
_NAMES_REMEMBERED = 50_000
_UNSEEN = -2

_added: ContextVar[UserRules | None] = ContextVar("added", default=None)


@dataclass(frozen=True, eq=False)
class Rules:
    """The first label with a match wins, and a user's patterns come before ours."""

    patterns: Patterns
    section: str = ""
    """Its table in our files, and in a user's."""
    allowed: tuple[str, ...] = ()
    """Every label that may be given, if there are more than our patterns use."""

    @property
    def labels(self) -> list[str]:
        return list(self.allowed or self.patterns)

    def ordered(self) -> list[tuple[str, list[str]]]:
        return [*(_added.get() or {}).get(self.section, {}).items(), *self.patterns.items()]

    def label(self, names: pl.Series) -> pl.Series:
        """Each name's label, or null."""
        return self._choices.gather(self.numbers(names).astype(np.int64))

    def numbers(self, names: pl.Series) -> NDArray[np.int8]:
        """Each name's place in `labels`, or -1. Ranks share names, so each is searched once."""
        if not isinstance(names.dtype, pl.Categorical):
            names = names.cast(pl.String).cast(pl.Categorical)
        key = self, str((_added.get() or {}).get(self.section))
        known, physical = _by_code(key), names.to_physical()
        codes = physical.to_numpy()
        if physical.has_nulls():
            codes = np.nan_to_num(codes, nan=-1).astype(np.int64)
        numbers = known.table(int(codes.max(initial=0)))
        found: NDArray[np.int8] = numbers[codes]
        if len(unseen := np.flatnonzero(found == _UNSEEN)):
            new = names.gather(unseen).unique()
            numbers[new.to_physical().to_numpy()] = self._of_texts(new.to_list(), _by_text(key))
            found = numbers[codes]
        return found

    @cached_property
    def _choices(self) -> pl.Series:
        return pl.Series("label", [*self.labels, None], pl.Enum(self.labels))

    def _of_texts(self, texts: list[str], known: dict[str, int]) -> list[int]:
        found = {text: number for text in texts if (number := known.get(text)) is not None}
        if new := [text for text in texts if text not in found]:
            place = {label: number for number, label in enumerate(self.labels)}
            labels = self._search(pl.Series(new))
            found |= {text: place.get(one or "", -1) for text, one in zip(new, labels, strict=True)}
            if len(known) > _NAMES_REMEMBERED:
                known.clear()
            known.update(found)
        return [found[text] for text in texts]

    def _search(self, names: pl.Series) -> list[str | None]:
        first_match = pl.coalesce(
            pl.when(pl.col("text").str.contains(any_of(patterns))).then(pl.lit(label))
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


class _ByCode:
    """Labels by the codes that polars gives to categories."""

    def __init__(self) -> None:
        # Polars gives the codes to other names once no categorical column is left.
        self._keeps_the_codes = pl.Series([""], dtype=pl.Categorical)
        self._numbers = np.array([-1], np.int8)

    def table(self, largest_code: int) -> NDArray[np.int8]:
        """Its last entry is for null."""
        if largest_code + 1 >= len(numbers := self._numbers):
            more = np.full(largest_code + 1024, _UNSEEN, np.int8)
            numbers = self._numbers = np.concatenate([numbers[:-1], more, numbers[-1:]])
        return numbers


@lru_cache(maxsize=64)
def _by_code(rules: object) -> _ByCode:
    return _ByCode()


@lru_cache(maxsize=64)
def _by_text(rules: object) -> dict[str, int]:
    return {}


def any_of(patterns: list[str]) -> str:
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
        if _added.get() is None:
            _by_code.cache_clear()  # so that a long-lived program does not keep every name

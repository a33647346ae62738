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

from tracelyzer._arrays import NONE, Bools, Ints
from tracelyzer._frames import Coded, codes, holds, positions

Patterns = dict[str, list[str]]
UserRules = dict[str, Patterns]

_TEXT = pl.col("name").cast(pl.String).str.replace(r"\([0-9]+\): ", ": ")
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
        return self.labelled(self.numbers(names))

    def labelled(self, numbers: NDArray[np.int8]) -> pl.Series:
        return self._choices[positions(numbers % len(self._choices))]

    def numbers(self, names: pl.Series) -> NDArray[np.int8]:
        """Each name's place in `labels`, or NONE."""
        if names.null_count() == len(names):
            return np.full(len(names), NONE, np.int8)
        if not isinstance(names.dtype, pl.Categorical):
            names = names.cast(pl.String).cast(pl.Categorical)
        return self._numbers(names, codes(names.to_frame("name"), "name"))

    def of_distinct(self, names: Coded) -> NDArray[np.int8]:
        """Likewise for each of the distinct names."""
        return self._numbers(names.names, names.codes)

    def matches(self, names: Coded) -> Bools:
        """Whether each row has a label."""
        found: Bools = (self.of_distinct(names) != NONE)[names.index]
        return found

    def _numbers(self, names: pl.Series, coded: Ints) -> NDArray[np.int8]:
        """Ranks share names, so each is searched once."""
        key = self, str((_added.get() or {}).get(self.section))
        numbers = _by_code(key).table(int(coded.max(initial=0)))
        found: NDArray[np.int8] = numbers[coded]
        if len(unseen := (found == _UNSEEN).nonzero()[0]):
            rows = np.full(len(numbers), NONE)
            rows[coded[unseen]] = unseen
            new = (rows != NONE).nonzero()[0]
            texts = names[positions(rows[new])].cast(pl.String).to_list()
            numbers[new] = self._of_texts(texts, _by_text(key))
            found = numbers[coded]
        return found

    @cached_property
    def _choices(self) -> pl.Series:
        return pl.Series("label", [*self.labels, None], pl.Enum(self.labels))

    def _of_texts(self, texts: list[str], known: dict[str, int]) -> list[int]:
        if len(known) > _NAMES_REMEMBERED:
            known.clear()
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, self._search(new, seldom=bool(known)), strict=True))
        return list(map(known.__getitem__, texts))

    def _search(self, names: list[str], seldom: bool) -> list[int]:
        """Compiling is the cost, and polars keeps few patterns. Later names `seldom` match any."""
        own = [(label, _for_ascii(any_of(some))) for label, some in self.patterns.items() if some]
        users = (_added.get() or {}).get(self.section, {}).items()
        rules = [*((label, any_of(some)) for label, some in users if some), *own]
        texts = matching_texts(pl.Series(names))
        name, labels = pl.col("name"), self.labels
        anything = "|".join(one for _, one in own)
        if seldom and not users and not holds(texts, name.str.contains(anything)).any():
            return [NONE] * len(names)
        found = texts.select(
            name.str.contains(one).alias(str(n)) for n, (_, one) in enumerate(rules)
        )
        numbers = np.full(len(names), NONE)
        for (label, _), matched in zip(rules[::-1], found.get_columns()[::-1], strict=True):
            numbers[matched.to_numpy()] = labels.index(label)
        return list(numbers.tolist())


def _for_ascii(pattern: str) -> str:
    """Unicode's letters and digits make a pattern many times slower to compile."""
    return pattern.replace(r"\w", "[[:word:]]").replace(r"\d", "[0-9]")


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


def matching_texts(names: pl.Series) -> pl.DataFrame:
    """Each `name` as patterns see it: a Python frame without its line number."""
    return names.to_frame("name").select(_TEXT)


@contextmanager
def adding(rules: UserRules) -> Iterator[None]:
    token = _added.set(rules)
    try:
        yield
    finally:
        _added.reset(token)
        if _added.get() is None:
            _by_code.cache_clear()  # so that a long-lived program does not keep every name

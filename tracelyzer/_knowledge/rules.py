"""Labels the names of kernels, calls and spans by regular expression."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import chain
from typing import Protocol

import numpy as np
import polars as pl
from msgspec import Struct
from numpy.typing import NDArray

Patterns = dict[str, list[str]]
"""Regular expressions by the label that they give."""
UserRules = dict[str, Patterns]
"""The patterns of a user's rules file, by section."""

_NO_LABEL = -1
_LINE_NUMBER = r"\([0-9]+\): "
_MAX_CACHED_NAMES = 50_000

_user_rules: ContextVar[UserRules | None] = ContextVar("user_rules", default=None)


class IndexedNames(Protocol):
    """A column of names, held as its distinct names and each row's index into them."""

    @property
    def names(self) -> pl.Series: ...

    @property
    def index(self) -> NDArray[np.int64]: ...


class Rules(Struct, frozen=True, eq=False):
    """Ordered patterns. The first label with a match wins, and a user's patterns precede ours."""

    patterns: Patterns
    section: str = ""
    """The name of the TOML table that holds the patterns, in our files and in a user's."""
    allowed: tuple[str, ...] = ()
    """Every label that may be given, if there are more than our patterns use."""
    takes_new_labels: bool = False
    """Whether a user may add labels of their own."""

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([*(self.allowed or self.patterns), *self._user_patterns()]))

    def ordered(self) -> list[tuple[str, list[str]]]:
        """Return each label with its patterns, in the order in which they are tried."""
        return [*self._user_patterns().items(), *self.patterns.items()]

    def label(self, names: pl.Series) -> pl.Series:
        """Return each name's label, or null where no pattern matches."""
        return self.labelled(self.numbers(names))

    def labelled(self, numbers: NDArray[np.int8]) -> pl.Series:
        """Return the labels that `numbers` stand for, with null for -1."""
        return pl.Series("label", [*self.labels, None], pl.Enum(self.labels)).gather(numbers)

    def numbers(self, names: pl.Series) -> NDArray[np.int8]:
        """Return the index in `labels` of each name's label, or -1 where no pattern matches."""
        names = names.cast(pl.Categorical)
        # Grouping by category code is several times faster than Series.unique.
        codes = names.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        a_row_by_code = np.full(codes.max(initial=0) + 2, -1)  # the last entry is for null
        a_row_by_code[codes] = np.arange(len(codes))
        occurs = a_row_by_code >= 0
        number_by_code = np.empty(len(occurs), np.int8)
        number_by_code[occurs] = self._look_up(names.gather(a_row_by_code[occurs]))
        return number_by_code.take(codes)

    def of_distinct(self, names: IndexedNames) -> NDArray[np.int8]:
        """Return `numbers` for the distinct names alone."""
        return self._look_up(names.names)

    def matches(self, names: IndexedNames) -> NDArray[np.bool_]:
        """Return whether each row has a label."""
        found: NDArray[np.bool_] = (self.of_distinct(names) != _NO_LABEL)[names.index]
        return found

    def _user_patterns(self) -> Patterns:
        return (_user_rules.get() or {}).get(self.section, {})

    def _look_up(self, distinct: pl.Series) -> NDArray[np.int8]:
        """Search only for the names not seen before, since the ranks of a run share most names."""
        names = distinct.cast(pl.String).to_list()
        cache = _label_cache(self, repr(self._user_patterns()))
        if len(cache) > _MAX_CACHED_NAMES:
            _label_cache.cache_clear()
        if unseen := list(set(names).difference(cache)):
            cache.update(zip(unseen, self._search(unseen), strict=True))
        return np.fromiter(map(cache.__getitem__, names), np.int8)

    def _search(self, names: list[str]) -> pl.Series:
        """Compiling a pattern costs far more than using it, and polars keeps only a few compiled.

        So our labels are tried one by one only if a name matches the union of their patterns.
        """
        texts, ours = matching_texts(names), any_of([*chain(*self.patterns.values())])
        has_ours = ours and texts["name"].str.contains(ours).any()
        choices = [
            pl.when(pl.col("name").str.contains(any_of(patterns))).then(self.labels.index(label))
            for label, patterns in (self.ordered() if has_ours else self._user_patterns().items())
            if patterns
        ]
        return texts.with_columns(number=pl.coalesce(*choices, _NO_LABEL))["number"]


@lru_cache(maxsize=64)
def _label_cache(rules: Rules, user_patterns: str) -> dict[str | None, int]:
    """Return the label numbers found so far under these patterns, by name."""
    return {}


def any_of(patterns: list[str]) -> str:
    """Join patterns into one. Their groups lose their names, which could clash."""
    return re.sub(r"(?<!\\)\(\?P?<\w+>", "(?:", "|".join(f"(?:{one})" for one in patterns))


def matching_texts(names: Iterable[str]) -> pl.DataFrame:
    """Return a column `name` of what patterns are matched against.

    A Python frame loses its line number, so that a pattern outlasts changes to the file.
    """
    return pl.Series("name", list(names), pl.String).str.replace(_LINE_NUMBER, ": ").to_frame()


@contextmanager
def using_user_rules(rules: UserRules) -> Iterator[None]:
    """Apply a user's rules inside the block."""
    token = _user_rules.set(rules)
    try:
        yield
    finally:
        _user_rules.reset(token)

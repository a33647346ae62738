"""What we know about kernels, host functions, causes and GPUs. The facts are in the TOML files."""

import re
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import polars as pl


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(name).read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Cause:
    label: str
    advice: str | None = None
    graphed_advice: str | None = None
    capture: str | None = None
    needs_core: bool = False


@dataclass(frozen=True)
class Rules:
    """Labels for names, by regular expression. The first label with a match wins."""

    patterns: dict[str, list[str]]

    def label(self, names: pl.Series) -> pl.Series:
        """Each name's label, or null. Only distinct names are searched."""
        distinct = names.unique().drop_nulls().to_frame("name")
        text = pl.col("name").cast(pl.String).str.replace(r"\(\d+\): ", ": ")
        labels = pl.Enum(list(self.patterns))
        first_match = pl.coalesce(
            pl.when(pl.col("text").str.contains("|".join(f"(?:{one})" for one in patterns))).then(
                pl.lit(label, labels)
            )
            for label, patterns in self.patterns.items()
        )
        known = distinct.with_columns(text=text).select("name", label=first_match)
        return names.to_frame("name").join(known, "name", "left", maintain_order="left")["label"]


_causes, _kernels, _host = _load("causes.toml"), _load("kernels.toml"), _load("host.toml")
_LINKS: dict[str, int] = _load("links.toml")

CATEGORIES: dict[str, str] = _causes["categories"]
LOST_CATEGORIES = [name for name in CATEGORIES if name not in ("work", "no_demand")]
CAUSES = {name: Cause(**facts) for name, facts in _causes["causes"].items()}
CAUSE_NAMES = list(CAUSES)
CODE = {name: code for code, name in enumerate(CAUSES)}
"""A cause's value in a track."""
WORK = [code for name, code in CODE.items() if name.startswith("work.")]
FIRST_COLLECTIVE = len(CAUSES)
"""In a track, a worker's collective number n has the value FIRST_COLLECTIVE + n."""

KERNEL_CLASSES = Rules(_kernels["kernel"])
COLLECTIVE_OPERATIONS = Rules(_kernels["operation"])
CALL_KINDS = Rules(_kernels["call"])
HOST_ACTIVITIES = Rules(_host["activity"])
HOST_COLLECTIVES = Rules(_host["collective"])
OS_CALLS = Rules(_host["os_call"])
PROCESS_ROLES = Rules(_host["role"])


def category_of(cause: str) -> str:
    return cause.partition(".")[0]


def link_ceiling(gpu_model: str | None) -> int | None:
    """The most GB/s that this model can send to its peers, if we know the model."""
    words = re.split(r"[\s-]+", gpu_model or "")
    return next((_LINKS[word] for word in words if word in _LINKS), None)

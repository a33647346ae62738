"""Reads the names of kernels, families, operators and functions from results, and matches them."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tracelyzer._knowledge.kernel_names import OTHER, short_name
from tracelyzer._result import Result, StepProfiles
from tracelyzer._result.work import OTHERS

Subject = Literal["kernels", "families", "operators", "functions"]
SPREADS = {
    "kernels": "kernel_times",
    "families": "family_times",
    "operators": "operator_times",
    "functions": "function_times",
}
"""The key that holds each subject's times in a group of like steps."""

_LINE_NUMBER = re.compile(r"\(\d+\)(?=: )")


class Name(NamedTuple):
    text: str
    family: str = OTHER


def profiled_names(profiles: StepProfiles, what: Subject) -> list[Name]:
    if what == "kernels" and profiles.kernel_families:
        return list(map(Name, profiles.system_names, profiles.kernel_families))
    lists = {
        "kernels": map(short_name, profiles.system_names),  # format 1 allows whole names too
        "families": profiles.family_names,
        "operators": profiles.operator_names,
        "functions": profiles.code_names,
    }
    return list(map(Name, lists[what]))


def whole_run_times(result: Result, what: Subject) -> list[tuple[Name, int]]:
    if what == "functions":
        functions = result.host_functions.functions if result.host_functions else []
        return [(Name(one.name), one.lost_ns) for one in functions]
    if not (work := result.work):
        kernels = result.top_kernels if what == "kernels" else []
        return [(Name(short_name(one.name)), one.total_ns) for one in kernels]
    if what == "families":
        return [(Name(one.family), one.total_ns) for one in work.families]
    if what == "kernels":
        kernels_of_work = (one for one in work.kernels if one.name != OTHERS)
        return [(Name(one.name, one.family), one.total_ns) for one in kernels_of_work]
    return [(Name(one.name), one.total_ns) for one in work.operators if one.name[:1] != "("]


def merge_names(lists: Sequence[Sequence[Name]]) -> tuple[list[str], list[list[int]]]:
    """Merge two runs' lists, and give each name's index in the merged one.

    Line numbers are ignored. Kernels that only the first run has, and those of their family that
    only the second has, do the same job under other names, and so become one.
    """
    keys = [[_LINE_NUMBER.sub("", one.text) for one in names] for names in lists]
    latest = {
        key: one.text
        for own, names in zip(keys, lists, strict=True)
        for key, one in zip(own, names, strict=True)
    }
    gone, new = _unmatched_by_family(*lists), _unmatched_by_family(*reversed(lists))
    for family in sorted(gone.keys() & new.keys()):
        label = " → ".join(
            own[0] + " and others" * bool(own[1:]) for own in (gone[family], new[family])
        )
        latest |= dict.fromkeys([*gone[family], *new[family]], label)
    index = {label: number for number, label in enumerate(dict.fromkeys(latest.values()))}
    return list(index), [[index[latest[key]] for key in own] for own in keys]


def _unmatched_by_family(names: Sequence[Name], others: Sequence[Name]) -> dict[str, list[str]]:
    matched, found = {one.text for one in others}, dict[str, list[str]]()
    for one in names:
        if one.family != OTHER and one.text not in matched:
            found.setdefault(one.family, []).append(one.text)
    return found

"""The patterns by which we recognise kernels, CUDA calls, host spans and engines."""

import polars as pl

from tracelyzer._knowledge.causes import CAUSES, CODE, WORK
from tracelyzer._knowledge.files import ENGINE_FILES, read_toml
from tracelyzer._knowledge.rules import Rules, any_of

_PATTERNS = {
    section: patterns
    for name in ("kernels", "families", "host", "steps")
    for section, patterns in read_toml(f"{name}.toml").items()
}
_PLAIN_NAME_START = r"_?|(?:[^_]|_[^Z])(?:[^<(]|\(anonymous namespace\))*"
_MANGLED_NAME_START = r"_Z[NL]?(?:_GLOBAL__N_1|[a-z0-9_])*"
"""A capital letter opens the template arguments or the parameters of a mangled name."""


def _rules(section: str, allowed: tuple[str, ...] = ()) -> Rules:
    """Return the rules of one TOML table, with the patterns that each engine adds to it."""
    patterns = {label: list(own) for label, own in _PATTERNS[section].items()}
    for engine in ENGINE_FILES.values():
        for label, own in engine.get(section, {}).items():
            patterns.setdefault(label, []).extend(own)
    return Rules(patterns, section, allowed)


def name_suggests(hint: str, name: pl.Expr) -> pl.Expr:
    """Return whether each kernel's name has one of the hints in kernels.toml."""
    text = name.cast(pl.String).str.replace_all("(anonymous namespace)", "", literal=True)
    return text.str.replace(r"(?s)[<(].*", "").str.contains(any_of(_PATTERNS["hint"][hint]))


def _function_rules(section: str) -> Rules:
    """Return rules whose matches begin in a function's own name, and not among its arguments."""
    start = f"^(?:{_PLAIN_NAME_START}|{_MANGLED_NAME_START})"
    patterns = {
        label: [f"{start}(?:{any_of(own)})"] if own else []
        for label, own in _rules(section).patterns.items()
    }
    return Rules(patterns, section)


KERNEL_CLASSES = _function_rules("kernel")
KERNEL_PURPOSES = _rules("purpose")
KERNEL_FAMILIES = Rules(_PATTERNS["family"])
LOOSE_FAMILIES = Rules(_PATTERNS["last_resort"])
USER_FAMILIES = Rules({}, "family", tuple(KERNEL_FAMILIES.labels), takes_new_labels=True)
LIGHT_KERNELS = _rules("light_kernel")
OPERATOR_FAMILIES = _rules("operator_family")
KERNEL_PRECISIONS = _rules("precision")
KERNEL_SIGNS = _rules("kernel_sign")
COLLECTIVE_OPERATIONS = _function_rules("operation")
CALL_KINDS = _rules("call")
GAP_CODE = _rules("gap_code")
HOST_ACTIVITIES = _rules("activity", tuple(name for name in CAUSES if CODE[name] not in WORK))
HOST_COLLECTIVES = _rules("collective")
HOST_SIGNS = _rules("sign")
LIBRARY_FRAMES = _rules("frame")
MODEL_PASSES = _rules("pass")
OS_CALLS = _rules("os_call")
PROCESS_ROLES = _rules("role")
PYTHON_CALLS = _rules("python_call")
SPAN_ROLES = _rules("span_role")
STEP_MARKERS = _rules("step")
ENGINES = Rules({key: engine["known_by"] for key, engine in ENGINE_FILES.items()}, "engine")
USER_EXTENSIBLE_RULES = [
    *(KERNEL_CLASSES, KERNEL_PURPOSES, USER_FAMILIES, COLLECTIVE_OPERATIONS),
    *(HOST_ACTIVITIES, LIBRARY_FRAMES, ENGINES, STEP_MARKERS),
]
"""The rules to which a user's rules file may add patterns."""

_privacy = read_toml("privacy.toml")
SERVICE_ACCOUNTS: set[str] = set(_privacy["service_accounts"])
"""Account names that identify no person."""
PUBLIC_OPERATORS, PUBLIC_LABELS = (
    [pattern for source in (_privacy, *ENGINE_FILES.values()) for pattern in source.get(key, [])]
    for key in ("public_operators", "public_labels")
)
SIDE_FILES = [one for engine in ENGINE_FILES.values() for one in engine.get("side_files", [])]
"""The names of the files that engines write beside their traces."""

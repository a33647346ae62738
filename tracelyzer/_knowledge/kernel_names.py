"""Gives each kernel a short name that its template variants share, and a family."""

import re
from collections.abc import Iterator
from functools import lru_cache

import polars as pl

from tracelyzer._knowledge.files import read_toml
from tracelyzer._knowledge.patterns import KERNEL_FAMILIES, LOOSE_FAMILIES, USER_FAMILIES
from tracelyzer._text import shorten, trace_name

OTHER = "other"
"""The family of a kernel that no rule knows."""
WHOLE_GRAPHS = "whole_graphs"
"""The family of a graph that was recorded without its kernels."""
MULTIPLYING = ["matmul", "convolution", "attention", "experts"]
"""The families that can use the tensor cores."""

_LABELS: dict[str, str] = read_toml("families.toml")["label"]
_MAX_CHARS, _MAX_READ_CHARS = 80, 2000
_NOISE = re.compile(r"\(anonymous namespace\)::|<unnamed>::|^void |^std::enable_if<.*?>::type ")
_QUALIFIED_NAME = re.compile(r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*")
_GENERIC_NAMESPACES = re.compile(
    r"\b(?:at|native|at_cuda_detail|c10|cuda|detail|dev|impl|internal|kernels?|ops|device|"
    r"threadblock|binary_internal|engines_precompiled|_GLOBAL__N_1)::"
)
_WRAPPERS = {
    r"(unrolled_|vectorized_)?(templated_)?elementwise_kernel\w*": "elementwise",
    r"reduce_kernel": "reduce",
    r"multi_tensor_apply_kernel": "foreach",
    r"cutlass\w*::(Kernel2?|device_kernel)|ck_tile::kentry|xmma\w*(::\w+)*::kernel": "",
}
"""These templates run the code that an argument names. Each has the word that stands for it."""
_PLUMBING = re.compile(
    r"(\w+::)*(void|int|bool|long|unsigned|float|double|char|const|T\d+|gpu_kernel_impl\w*|"
    r"(A|B)?(Unary|Binary)Functor|ReduceOp|func_wrapper_t|TensorList\w*Metadata|Op\w*List\w*|"
    r"enable_sm\w+|BFloat16|Half|Float8\w+|TensorIterator\w*|complex)"
)
_VARIANTS = [
    (r"^(nvjet|Cijk)_.*", r"\1"),
    (r"^(bmm_[A-Za-z0-9]+_[A-Za-z0-9]+)_.*", r"\1"),
    (r"^batched_transpose_\d.*", "miopen::batched_transpose"),
    (r"^(fmhaSm\w+?Kernel)_.*", r"\1"),
    (r"^(triton_\w+?)_\d+$", r"\1"),
    (r"_(tilesize|knob_|gtcx|aligned_)\w*$", ""),
    (r"_\d+x\d+\w*$", ""),
]
"""Generated kernels spell their tile sizes and the like in their names."""
_GROUPED_MULTIPLY = re.compile(r"GemmType\)[123]|GemmType::[MK]?Grouped|GroupProblemShape")


@lru_cache(maxsize=20_000)
def short_name(name: str) -> str:
    """Return the kernel's function without its arguments, such as `elementwise<MulFunctor>`."""
    text = _NOISE.sub("", trace_name(name, _MAX_READ_CHARS))
    if not text.startswith("_Z") and not re.fullmatch(r"(?s)[\w:]+ ?([<(].*)?", text):
        return shorten(text, _MAX_CHARS)  # no compiler wrote it
    found = _mangled_names(text) if text.startswith("_Z") else _QUALIFIED_NAME.findall(text)
    names = (_GENERIC_NAMESPACES.sub("", one) for one in found)
    short = next(names, text)
    for wrapper, word in _WRAPPERS.items():
        if re.fullmatch(wrapper, short):
            inner = next((one for one in names if not _PLUMBING.fullmatch(one)), short)
            inner = re.sub(r"(_(cuda|kernel|impl))+$", "", inner) if word else inner
            short = f"{word}<{inner}>" if word else inner
            break
    for pattern, replacement in _VARIANTS:
        short = re.sub(pattern, replacement, short)
    return shorten(short, _MAX_CHARS) + "<grouped>" * bool(_GROUPED_MULTIPLY.search(text))


def _mangled_names(text: str) -> Iterator[str]:
    """Yield the qualified names in a mangled one. Each part of a name follows its length."""
    parts: list[str] = []
    position, length = 0, re.compile(r"L[a-z]n?\d+E|S[0-9A-Z]?_|(\d{1,4})")
    while found := length.search(text, position):
        if parts and found.start() > position:
            yield "::".join(parts)
            parts = []
        position = found.end() + int(found[1] or 0)
        if found[1]:
            parts.append(text[found.end() : position])
    if parts:
        yield "::".join(parts)


def short_names(names: pl.Series) -> pl.Series:
    """Apply `short_name` to a column, once for each distinct name."""
    distinct = names.unique().drop_nulls()
    short = pl.Series(list(map(short_name, distinct)), dtype=pl.Categorical)
    return names.replace_strict(distinct, short, default=None, return_dtype=pl.Categorical)


def family_label(family: str) -> str:
    return _LABELS.get(family) or family.replace("_", " ")


def families(distinct_names: pl.Series) -> pl.Series:
    """Return each kernel's family. A user's patterns see its whole name, and ours the short one."""
    short = short_names(distinct_names).cast(pl.String).str.to_lowercase()
    found = (
        USER_FAMILIES.label(distinct_names),
        *(rules.label(short) for rules in (KERNEL_FAMILIES, LOOSE_FAMILIES)),
    )
    choices = (pl.lit(one.cast(pl.String)) for one in found)
    return pl.select(family=pl.coalesce(*choices, pl.lit(OTHER))).to_series()

"""Lists the thresholds, each with the docstring that follows it in the source."""

import ast
import importlib
import inspect
import pkgutil
import re
from itertools import groupby, pairwise

from tests.manual.markdown import as_code, table
from tracelyzer._knowledge import thresholds as package

_SECTION_COMMENT = re.compile(r"(?m)^# (.+)$")
_TIME_UNITS = {"s": 10**9, "ms": 10**6, "µs": 10**3, "ns": 1}
_SIZE_UNITS = {"MiB": 1 << 20, "KiB": 1 << 10, "bytes": 1}


def thresholds():
    names = sorted(one.name for one in pkgutil.iter_modules(package.__path__))
    titles = {name: name.replace("_", " ").capitalize().replace("Gpu", "GPU") for name in names}
    links = (f"[{title}](#{name.replace('_', '-')})" for name, title in titles.items())
    blocks = [" · ".join(links)]
    for name, title in titles.items():
        module = importlib.import_module(f"{package.__name__}.{name}")
        blocks += [f"## {title}", inspect.getdoc(module)]
        for section, rows in groupby(_constants(module), key=lambda row: row[0]):
            blocks += [f"### {section}"] if section else []
            blocks.append(table(["Name", "Value", "Reason"], [row[1:] for row in rows]))
    return "\n\n".join(blocks)


def _constants(module):
    """Yield the section, the names, the values and the docstring of each assignment."""
    source = inspect.getsource(module)
    for statement, following in pairwise([*ast.parse(source).body, None]):
        if not isinstance(statement, ast.Assign):
            continue
        names = [one.id for one in ast.walk(statement.targets[0]) if isinstance(one, ast.Name)]
        if not isinstance(following, ast.Expr):
            raise TypeError(f"{module.__name__}.{names[0]} needs a docstring with its reason")
        above = "\n".join(source.splitlines()[: statement.lineno])
        section = ["", *_SECTION_COMMENT.findall(above)][-1]
        values = ", ".join(_with_unit(name, getattr(module, name)) for name in names)
        yield section, as_code(names), values, following.value.value


def _with_unit(name, value):
    """Return the value as a reader would write it, in the unit that ends its name."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_with_unit(name, one)}" for key, one in value.items())
    if isinstance(value, tuple):
        return ", ".join(_with_unit(name, one) for one in value)
    if name.endswith("_GB_PER_S"):
        return f"{value:,} GB/s"
    if name.endswith(("_NS", "_S")):
        return _in_largest_unit(value * (10**9 if name.endswith("_S") else 1), _TIME_UNITS)
    if name.endswith("_BYTES"):
        return _in_largest_unit(value, _SIZE_UNITS)
    if name.endswith(("_SHARE", "_PERCENT")):
        return f"{value * (100 if name.endswith('_SHARE') else 1):.3g}%"
    number = f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    return f"{number} times" if name.endswith(("_RATIO", "_SPEEDUP")) else number


def _in_largest_unit(value, units):
    unit = next((name for name, size in units.items() if value >= size), list(units)[-1])
    return f"{value / units[unit]:g} {unit}"

"""Gives each category one colour in every output, from Okabe and Ito's colour-blind-safe set."""

from tracelyzer._knowledge.causes import category_of, causes_with

COLOURS = {
    "work": "#009E73",
    "cpu": "#E69F00",
    "memory": "#CC79A7",
    "interconnect": "#0072B2",
    "imbalance": "#D55E00",
    "no_demand": "#C8C8C8",
    "overhead": "#56B4E9",
    "unknown": "#808080",
}
HOST_FILLS = {
    "Running host code": "#D5CCEE",
    "Launch or CUDA call": "#6B56B0",
    "Blocked or waiting": "#80808033",
}
RUNNING, LAUNCHING, BLOCKED = HOST_FILLS.values()
THREAD_FILLS = {
    "Running": RUNNING,
    "Blocked": "#A6A6A6",
    "Waiting for the GIL": LAUNCHING,
    "Off the core": "#D55E00",
}
_FAMILY_FILLS = {
    "matmul": "#009E73",
    "convolution": "#3DBFB0",
    "experts": "#7FD1A0",
    "attention": "#A6C93A",
    "routing": "#C9E6C0",
    "norm": "#A99BE0",
    "elementwise": "#E8D26A",
    "reduction": "#D9A58A",
    "softmax": "#C79A5B",
    "copy": "#9DB7D5",
    "layout": "#E3A8C8",
    "kv_cache": "#C5D8EE",
    "quantization": "#D5CCEE",
}


def verdict_colour(bottleneck: str) -> str:
    return COLOURS.get(bottleneck, COLOURS["work"])


def category_fill(category: str, waiting: bool = False) -> str:
    """Return an SVG fill. Waiting is striped, by a pattern that the page defines."""
    return f"url(#wait-{category})" if waiting else COLOURS[category]


def host_fill(cause: str) -> str:
    if cause == "cpu.launch_call":
        return LAUNCHING
    if cause in causes_with("thread_waits"):
        return BLOCKED
    return RUNNING if category_of(cause) == "cpu" else COLOURS[category_of(cause)]


def text_colour(fill: str) -> str:
    if fill == BLOCKED:
        return "currentColor"
    return "#fff" if fill in (COLOURS["interconnect"], LAUNCHING) else "#111"


def family_fill(family: str | None) -> str:
    """Families are all useful work, so those that multiply are greens, and the rest are muted."""
    return _FAMILY_FILLS.get(family or "", "#B8BEC6")

"""One colour for each category, in every output. Okabe and Ito's set, safe for colour blindness."""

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


def verdict_colour(bottleneck: str) -> str:
    return COLOURS.get(bottleneck, COLOURS["work"])

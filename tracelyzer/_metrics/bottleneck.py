"""The rule that turns GPU time by category into a bottleneck."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, cast

from tracelyzer._knowledge.causes import LOST_CATEGORIES
from tracelyzer._knowledge.thresholds.verdict import HEALTHY_LOSS_SHARE
from tracelyzer._result import Bottleneck


class Judgement(NamedTuple):
    bottleneck: Bottleneck
    doubt: Literal["hidden", "link_or_rank", "link_or_compute"] | None = None
    """What made the bottleneck `unknown`, unless that is simply the largest category."""


def find_bottleneck(
    totals_ns: Mapping[str, float],
    basis_ns: float,
    hidden_ns: float = 0,
    unproven_ns: float = 0,
    computing_ns: float = 0,
) -> Judgement:
    """Return the category that lost most time, or `none` if little of `basis_ns` is lost.

    `hidden_ns` is work that may conceal losses, such as graphs recorded whole. `unproven_ns` is the
    part of the interconnect's time that may be a wait for a rank that the trace does not show,
    and `computing_ns` the part that may be compute. If any of them could change the answer, the
    bottleneck is `unknown`.
    """
    lost = {category: totals_ns.get(category, 0) for category in LOST_CATEGORIES}
    healthy_ns = HEALTHY_LOSS_SHARE * max(basis_ns, 1)
    if sum(lost.values()) + hidden_ns < healthy_ns:
        return Judgement("none")
    if sum(lost.values()) < healthy_ns:
        return Judgement("unknown", "hidden")
    largest = max(lost, key=lost.__getitem__)
    if largest == "interconnect":
        least = lost | {"interconnect": lost["interconnect"] - computing_ns}
        if sum(least.values()) < healthy_ns or max(least, key=least.__getitem__) != largest:
            return Judgement("unknown", "link_or_compute")
        lost["interconnect"] -= unproven_ns
        lost["unknown"] += unproven_ns
        if max(lost, key=lost.__getitem__) != largest:
            return Judgement("unknown", "link_or_rank")
    return Judgement(cast(Bottleneck, largest))

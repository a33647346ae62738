"""Describes the inside of useful work, in the words that all outputs share."""

from collections.abc import Iterator

from tracelyzer import _text
from tracelyzer._knowledge.kernel_names import family_label
from tracelyzer._report.actions import first_actions
from tracelyzer._report.gains import TIMES_SIGN
from tracelyzer._result import Result
from tracelyzer._result.work import Breakdown, GroupCommunication, Layers, Operator, Training

_MAX_FAMILIES = 4
_MIN_FAMILY_SHARE = 0.03
_PRECISIONS = {"half": "16-bit", "fp8": "8-bit", "fp4": "4-bit"}


def summary_lines(result: Result) -> Iterator[tuple[str, str]]:
    """Yield a label and a sentence for each line of a short summary."""
    if work := result.work:
        yield "Useful work", f"{_text.capitalise(families(work))}."
    if result.training:
        yield "A training step", training(result.training)
    elif work and work.layers:
        yield "Layers", layers(work.layers)
    first = [action.subject for action in first_actions(result)]
    if lesser := [one.title for one in result.observations if one.gain and one not in first]:
        yield "For later", f"{'. '.join(lesser)}. Make the fixes above first, since they gain more."


def families(work: Breakdown) -> str:
    """Return a phrase such as "attention 45% and matrix multiplies 14%"."""
    shares = [(one.family, one.total_ns / max(work.total_ns, 1)) for one in work.families]
    large = [one for one in shares[:_MAX_FAMILIES] if one[1] >= _MIN_FAMILY_SHARE]
    return _text.listing([f"{family_label(name)} {_text.percent(share)}" for name, share in large])


def layers(found: Layers) -> str:
    step = "step" if found.phase in ("unknown", "train") else f"{found.phase} step"
    is_tiny = 1000 * found.outside_layers_ns < found.count * found.layer_ns
    outside = "next to nothing" if is_tiny else _text.duration(found.outside_layers_ns)
    return (
        f"A recorded {step} is {found.count:,} layers of {_text.duration(found.layer_ns)}, and "
        f"{outside} outside them."
    )


def training(step: Training) -> str:
    passes = {"forward": step.forward, "backward": step.backward, "optimizer": step.optimizer}
    seen = {name: part for name, part in passes.items() if part.gpu_ns or part.host_ns}
    on_gpu = [f"{name} {_text.duration(part.gpu_ns)}" for name, part in seen.items()]
    on_host = [f"{name} {_text.duration(part.host_ns)}" for name, part in seen.items()]
    again = step.recomputation_ns
    recomputed = f" Backward recomputes for {_text.duration(again)}." if again else ""
    return (
        f"On the GPU, {_text.listing(on_gpu)}. On the host, as recorded, "
        f"{_text.listing(on_host)}.{recomputed}"
    )


def precision(name: str) -> str:
    return _PRECISIONS.get(name, name.upper())


def shapes(operator: Operator) -> str:
    """Return the shapes of its tensors, each as a product of its sizes."""
    tensors = (operator.shapes or "").replace("[", "").split("]")
    return ", ".join(filter(None, (one.strip(",").replace(",", TIMES_SIGN) for one in tensors)))


def rate(operator: Operator) -> str:
    if operator.exceeds_peak:
        return "withheld"
    if operator.tflops and operator.bound in ("compute", None):
        return f"{operator.tflops:,.{0 if operator.tflops >= 10 else 2}f} TFLOPS"
    return "" if operator.gb_per_s is None else f"{operator.gb_per_s:,.0f} GB/s"


def group(one: GroupCommunication) -> str:
    if one.group_id is None:
        return f"No known group: {_text.ranks(one.ranks)}"
    return f"{one.kind or 'A'} group of {one.size}: {_text.ranks(one.ranks)}"

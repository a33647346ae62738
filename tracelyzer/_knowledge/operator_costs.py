"""The arithmetic and the memory traffic of one call of an operator, from its arguments.

Traffic is the least possible: each operand is read once, and each result is written once.
"""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple

from msgspec import Struct

Shape = Sequence[int]


class Cost(NamedTuple):
    flops: float | None
    """This is None where the arithmetic is unknown, and too little to matter."""
    bytes: float


class Contexts(NamedTuple):
    """Sums over a step's requests of the query length q and the context length k."""

    q: int
    k: int
    attended: float
    """The pairs of a query and a key: the sum of q·k, less half the sum of q² over prefills."""


class Call(Struct, frozen=True):
    """What a trace states about one call. Anything may be missing or of the wrong form."""

    name: str
    shapes: list[Any]
    widths: list[int]
    """The bytes in an element of each input. It is 0 for one that is no tensor."""
    values: list[str]
    """The inputs that are no tensors, as text."""
    next_shape: Shape
    """The first input of the next operator, which is likely to be this one's result."""
    is_packed: bool
    """Whether each element holds two numbers."""
    contexts: Contexts | None
    kv_width: int | None

    def size(self, *inputs: int) -> float:
        return sum(prod(self.shapes[one]) * self.widths[one] for one in inputs)

    def numbers(self, place: int) -> list[int]:
        return [int(one) for one in re.findall(r"-?\d+", self.values[place])]

    @property
    def tensors(self) -> list[int]:
        return [n for n, (shape, width) in enumerate(self.inputs) if shape and width]

    @property
    def inputs(self) -> list[tuple[Any, int]]:
        return list(zip(self.shapes, self.widths, strict=False))


def operator_cost(call: Call) -> Cost | None:
    """Return None for an operator that we do not model, or whose arguments make no sense."""
    model = next((one for name, one in _MODELS if name.fullmatch(call.name)), None)
    try:
        cost = model(call) if model else None
        is_sound = cost and 0 < cost.bytes < 1e18 and 0 <= (cost.flops or 0) < 1e24
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return None
    return cost if is_sound else None


def _multiply(call: Call, first: int = 0) -> Cost:
    """The inputs before `first` are a bias."""
    *batch, rows, inner = call.shapes[first]
    results = prod(batch) * rows * call.shapes[first + 1][-1]
    flops = 2 * results * inner * (1 + call.is_packed) + results * bool(first)
    result_width = max(call.widths[first], 2)  # narrower multiplies write 16 bits at least
    return Cost(flops, call.size(first, first + 1, *range(first)) + results * result_width)


def _grouped_multiply(call: Call) -> Cost:
    """With two matrices, the groups lie along the inner axis, and their number is not stated."""
    left, right = call.shapes[:2]
    if len(left) < len(right) or len(left) == len(right) == 3:
        return _multiply(call)
    return Cost(2 * prod(left) * right[-1], call.size(0, 1))


def _attention(
    first: int, sequence_axis: int, causal_place: int, is_backward: bool = False
) -> Callable[[Call], Cost]:
    """Return the model of an operator whose query, key and value are inputs from `first` on."""

    def model(call: Call) -> Cost:
        query, key, value = call.shapes[first : first + 3]
        _, _, _, width = query
        queries, keys = query[sequence_axis], key[sequence_axis]
        pairs = queries * keys
        if queries > 1 and call.values[causal_place] not in ("False", "0"):
            if call.values[causal_place] not in ("True", "1", "2") or queries != keys:
                raise ValueError("the mask is unknown")
            pairs /= 2
        heads = prod(query) / queries / width
        output_bytes = heads * queries * value[-1] * call.widths[first]
        moved = call.size(first, first + 1, first + 2) + output_bytes
        if is_backward:  # it computes the scores again, and then four gradients
            return Cost(2 * heads * pairs * (3 * width + 2 * value[-1]), 2 * moved)
        return Cost(2 * heads * pairs * (width + value[-1]), moved)

    return model


def _paged_attention(call: Call) -> Cost | None:
    if not (contexts := call.contexts):
        return None
    query, (_, kv_heads, width), value = call.shapes[:3]
    heads, both_widths = prod(query[1:]) / width, width + value[-1]
    cache_bytes = kv_heads * contexts.k * (call.kv_width or call.widths[1])
    moved = both_widths * (heads * contexts.q * call.widths[0] + cache_bytes)
    return Cost(2 * heads * both_widths * contexts.attended, moved)


def _experts(call: Call) -> Cost:
    """The experts that are hit are estimated as if tokens were routed evenly."""
    (tokens, hidden), (experts, up_width, _), _, (_, chosen) = call.shapes[:4]
    hit_share = 1 - (1 - min(chosen / experts, 1)) ** tokens
    flops = 2 * tokens * chosen * hidden * (up_width + up_width / 2)
    return Cost(flops, 2 * call.size(0) + hit_share * call.size(1, 2))


def _convolution(padding_place: int) -> Callable[[Call], Cost]:
    """Return the model of an operator that has its padding, stride and dilation from there on."""

    def model(call: Call) -> Cost:
        (batch, _, *sizes), (channels, _, *kernel) = call.shapes[:2]
        if any(call.values):
            settings = (call.numbers(padding_place + n) for n in range(3))
            axes = zip(sizes, kernel, *settings, strict=True)
            sizes = [(n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, pad, step, gap in axes]
        elif list(call.next_shape[:2]) == [batch, channels] and len(call.next_shape[2:]) == len(
            sizes
        ):
            sizes = list(call.next_shape[2:])
        else:
            raise ValueError("the stride is unknown")
        results = batch * channels * prod(sizes)
        flops = 2 * results * prod(call.shapes[1][1:])
        return Cost(flops, call.size(0, 1) + results * call.widths[0])

    return model


def _convolution_backward(call: Call) -> Cost:
    """Its inputs are the result's gradient, the input and the weights."""
    wanted = [one == "True" for one in re.findall("True|False", call.values[10])]
    of_input, of_weights, _ = wanted
    narrow_side = call.shapes[1] if call.values[7] == "True" else call.shapes[0]
    flops = 2 * prod(narrow_side) * prod(call.shapes[2][1:])
    return Cost(
        flops * (of_input + of_weights),
        call.size(0, 1, 2) + call.size(1) * (of_input and of_weights),
    )


def _elementwise(call: Call) -> Cost:
    """The result has the shape to which the inputs broadcast, and the widest of their types."""
    tensors = call.tensors
    if len(tensors) > 1 and call.name.removeprefix("aten::") in _UNARY_WITH_RESULT:
        tensors = tensors[:1]
    axes = zip_longest(*(reversed(call.shapes[one]) for one in tensors), fillvalue=1)
    results = prod(map(max, axes))
    is_test = call.name.removeprefix("aten::") in _COMPARISONS
    width = 1 if is_test else max(call.widths[one] for one in tensors)
    return Cost(results, call.size(*tensors) + results * width)


def _concatenation(call: Call) -> Cost:
    return Cost(None, 2 * sum(map(prod, call.shapes[0])) * call.widths[0])


def _streaming(passes: int, flops_per_element: int | None = None) -> Callable[[Call], Cost]:
    """Return the model of an operator that reads or writes its first input's size this often."""

    def model(call: Call) -> Cost:
        flops = flops_per_element and flops_per_element * prod(call.shapes[0])
        return Cost(flops, passes * call.size(0))

    return model


def _every_tensor(call: Call) -> Cost:
    """Its results are among its inputs."""
    return Cost(None, call.size(*call.tensors))


def _generated(call: Call) -> Cost | None:
    """Inductor passes a kernel its results too. One that indexes reads only some of a tensor."""
    if re.search("_tem_|embedding|index|gather|scatter|slice|select|split", call.name):
        return None
    return _every_tensor(call)


_COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge", "isnan"]
_UNARY_WITH_RESULT = ["clamp_min", "neg", "exp", "abs", "sqrt"]
"""Some versions record the result of these as a second tensor."""
_ELEMENTWISE = (
    "add|sub|rsub|mul|div|pow|neg|abs|exp|log|sqrt|rsqrt|reciprocal|sin|cos|tanh|erf|sigmoid|"
    "relu|leaky_relu|gelu|silu|hardtanh|hardswish|clamp|clamp_min|clamp_max|threshold|where|"
    f"masked_fill|addcmul|addcdiv|lerp|maximum|minimum|{'|'.join(_COMPARISONS)}"
)
_MODELS: list[tuple[re.Pattern[str], Callable[[Call], Cost | None]]] = [
    (re.compile(name), model)
    for name, model in {
        "aten::(mm|bmm|_scaled_mm|_int_mm)": _multiply,
        "aten::(addmm|baddbmm|_addmm_activation)": lambda call: _multiply(call, first=1),
        "aten::_(scaled_)?grouped_mm": _grouped_multiply,
        "aten::_flash_attention_forward": _attention(0, 1, 8),
        "aten::_efficient_attention_forward": _attention(0, 1, 9),
        "aten::_scaled_dot_product_cudnn_attention": _attention(0, 2, 6),
        "aten::_cudnn_attention_forward": _attention(0, 2, 10),
        "flash_attn::_flash_attn_forward": _attention(0, 1, 5),
        "aten::_flash_attention_backward": _attention(1, 1, 11, is_backward=True),
        "aten::_efficient_attention_backward": _attention(1, 1, 14, is_backward=True),
        "flash_attn::_flash_attn_backward": _attention(1, 1, 11, is_backward=True),
        "(vllm|sglang)::unified_attention(_with_output)?": _paged_attention,
        "(vllm|sglang)::(in|out)place_fused_experts": _experts,
        "aten::cudnn_convolution": _convolution(2),
        "aten::miopen_(depthwise_)?convolution": _convolution(3),
        "aten::convolution_backward": _convolution_backward,
        f"aten::({_ELEMENTWISE})(_|_backward)?": _elementwise,
        "aten::cat": _concatenation,
        "aten::(fill_|zero_)": _streaming(1),
        "aten::(sum|mean|amax|amin|argmax|argmin|linalg_vector_norm|var_mean)": _streaming(1, 1),
        "aten::_(log_)?softmax": _streaming(2, 5),
        "aten::_(log_)?softmax_backward_data": _streaming(3, 4),
        "aten::((native|cudnn|miopen)_(layer|batch|group)|_fused_rms)_norm": _streaming(2, 5),
        "aten::((native|cudnn|miopen)_(layer|batch|group)|_fused_rms)_norm_backward": _streaming(
            3, 8
        ),
        "(_C::rms_norm|sgl_kernel::rmsnorm|aiter::rms_norm)": _streaming(2, 4),
        "(_C|sgl_kernel|aiter)::(fused_add_rms_?norm|rmsnorm2d_fwd_with_add\\w*)": _streaming(4, 5),
        "aten::copy_|(_C|sgl_kernel)::(\\w+_and_mul|\\w+_fp8_quant)": _every_tensor,
        "triton_\\w+": _generated,
    }.items()
]

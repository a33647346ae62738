"""How useful work is broken down, and when advice on it is worth giving."""

MAX_NUMBERED_LABELS = 8
"""More annotations than this that differ only in a number are counted, and not named, by it."""
MIN_FULL_CONTEXT_TIME_RATIO = 0.7
"""In one step, paged attention that takes less than this of the slow calls' time has read less than
they did. Layers that read the same contexts differ by a few percent."""
MAX_GRAPH_PADDING_RATIO = 2
"""An engine captures sizes at most this far apart. A larger capture is not the one that ran."""
MIN_PADDED_TOKENS = 8
"""But the smallest graph may be for this many tokens."""

MIN_RIDGE_FLOPS_PER_BYTE = 30
"""On any known GPU, a 16-bit kernel that does less arithmetic than this is bound by memory."""
MAX_RIDGE_FLOPS_PER_BYTE = 600
"""On any known GPU, a 16-bit kernel that does more than this is bound by arithmetic."""
MIN_32_BIT_SPEED_RATIO = 1 / 16
"""The least speed of 32-bit arithmetic against 16-bit. It may not use the tensor cores, and the
trace does not say, so only kernels that are bound by memory even at this speed count as such."""
MIN_64_BIT_SPEED_RATIO = 1 / 64
"""The same for wider types, for which GPUs have fewer units still."""
MIN_KERNEL_NS = 2000
"""A kernel takes about this long however little it does. Under this floor, neither memory nor
arithmetic is what bounds an operator."""
USUAL_MEMORY_GB_PER_S = 1000
"""This stands for the bandwidth of an unknown GPU, when we ask whether a floor is that low."""
MAX_MEMORY_GB_PER_S = 10_000
"""No known GPU's memory is this fast, so it serves as the peak of a GPU that we do not know."""
MAX_HALF_TFLOPS = 3000
"""The same for 16-bit arithmetic."""

MIN_LAYERS = 4
"""Fewer repeats in a step are too often only those layers that happen to be of one kind."""
MIN_LAYER_KERNELS = 3
"""A layer has at least this many distinct kernels, unlike a loop over parameters."""
MIN_LAYER_SIMILARITY = 0.7
"""Neighbouring layers share this much of their kernels on average. The two halves of one layer
share up to about 0.6, and a hybrid model's layers about 0.75."""
MIN_LAYER_COVERAGE_SHARE = 0.3
"""Layers hold at least this much of a pass's kernel time. In a small model's decode step, the
vocabulary's multiply and the sampling can take half."""
MIN_SAME_COUNT_RATIO = 0.75
"""Kernels whose counts are this close recur in the same layers, but for a few of another kind."""
MAX_LAYER_SPREAD_SHARE = 0.25
"""Three layers in four do within this share of the median one's work. Repeats of all sizes, as in a
convolutional network, have no typical one."""
MAX_USUAL_LAYER_RATIO = 2
"""A layer that lasts this many times the median holds a stall, which more layers would not add."""

MIN_WIDE_KERNEL_SHARE = 0.3
"""Lower precision is advised if 32-bit multiplies take this share of compute time. A model in 16
bits keeps a few, as for its router or its logits."""
HALF_PRECISION_RATIOS = {"tf32": 2, "fp32": 16}
"""16-bit tensor cores are at most this many times as fast, by the GPUs' published peaks."""
MIN_SAVED_WORK_SHARE = 0.1
"""Advice that takes a change to the model must be able to save this share of compute time."""
MIN_LAYOUT_SHARE = 0.05
"""A change of layout is one line, so it is advised from this share."""
MIN_CHAIN_KERNELS = 3
"""This many light kernels in a row are a chain. Two also occur between hand-fused kernels."""
MAX_ALIGNED_SPEEDUP = 4
"""Aligned operands make a 16-bit multiply at most about this many times as fast."""
TENSOR_CORE_MULTIPLE = 8
"""Tensor cores load 16 bytes at once, so the rows of a 16-bit matrix must be a multiple of this."""
MAX_SMALL_BLOCKS_PER_SM = 0.5
"""A kernel with fewer blocks than this for each SM leaves most of the GPU idle."""
MAX_SMALL_KERNEL_NS = 4000
"""Where the grid is not stated, a kernel this short is mostly its own start and end."""
MIN_SMALL_KERNEL_SHARE = 0.3
"""Every model has some small kernels. They are pointed out from this share of compute time."""
MIN_GROWING_STEPS = 5
"""The multiplies must grow over this many steps, which batches of random sizes seldom do."""
MIN_GROWING_STEP_SHARE = 0.8
"""This share of the steps must do a little more than the one before. The others begin anew."""
MAX_GROWTH_SPREAD_SHARE = 0.05
"""Steps that each add one token grow by the same amount, to within this share."""
MIN_TIMED_GROWTH_RATIO = 1.3
"""Without shapes, the multiplies' time must grow by this much, which clocks do not explain."""
MIN_TIMED_GROWTH_CORRELATION = 0.9
"""And it must grow this steadily, as a rank correlation with the step."""
MIN_ADVISED_SPEEDUP = 1.05
"""Advice that gains less, because the host or the link holds the run back, is only for later."""

"""The thresholds that decide whether a finding is reported, and how confident it is."""

# Any finding

MAJORITY_SHARE = 0.5
"""A finding may describe its time by a property only if more than this share of it has that."""
MIN_LOSS_SHARE = 0.02
"""A smaller share of GPU time is not worth a fix, beside the larger losses of an unhealthy run."""
MIN_HEALTHY_LOSS_SHARE = 0.05
"""In a healthy run the bar is half of a healthy loss, and inherent causes do not count."""
MIN_PHASE_LOSS_SHARE = 0.1
"""A loss with this share of one serving phase is reported, even if little of it is captured."""
MIN_OUTLIER_LOSS_SHARE = 0.003
"""The bar is lowest for what explains outlier steps, since tail latency matters by itself."""
MIN_OUTLIER_EXCESS_SHARE = 0.25
"""A finding explains the outlier steps if it has this share of their time beyond the usual."""
MIN_NAMED_RANK_SHARE = 0.1
"""A rank with less than this share of the costliest rank's loss is not where to look."""
MIN_NAMED_STEP_SHARE = 0.01
"""A step with less than this share of the costliest step's loss is not where to look."""
MIN_IN_STEPS_SHARE = 0.1
"""If less of a loss lies within steps, a list of steps would point away from it."""
MIN_NAMED_PHASE_SHARE = 0.1
"""A phase with less of a finding's loss does not decide its advice."""
MIN_DISPUTED_SHARE = 0.5
"""A rival with as good evidence for this share of a finding's time makes it less sure."""
MIN_SUMMARY_FUNCTION_SHARE = 0.5
"""The summary names the function that has this share of the first finding's loss."""

# What is in force

MAX_WHOLE_STEP_GRAPHS = 4
"""A step of more graphs is cut into pieces. A few more than one may be a draft model's."""
MIN_BATCH_LIMIT, MIN_PREFILL_LIMIT = 16, 2048
"""No engine's default limit on a step's requests or tokens is lower. A smaller step lacks load."""

# Interrupted and slow hosts

MIN_PAUSE_NS = 10_000_000
"""A shorter stop is within the reach of ordinary code, or of one time slice of the OS."""
MIN_PAUSE_RATIO = 2
"""A pause lasts this many median steps, which the work of one step cannot account for."""
MAX_PAUSED_STEP_SHARE = 0.25
"""What happens in more of the steps is part of the work, and no interruption."""
MIN_PAUSE_IN_TURN_SHARE = 0.15
"""Pauses that take turns are in most steps, so each need be only this share of a median step."""
MAX_TURN_SHARE = 0.5
"""Each rank has them in at most this share of its steps, which is every other one for two ranks."""
MIN_WAITED_PAUSE_SHARE = 0.25
"""Their turns matter if this share of the loss is other ranks' waiting. With two it is half."""
MIN_OTHER_THREAD_SHARE = 0.2
"""A thread that runs Python for this share of a step takes the GIL often enough to be felt."""
MAX_QUIET_THREAD_SHARE = 0.05
"""Steps in which it runs for less show the host's speed without it."""
MAX_RUNNING_FRAME_NS = 20_000_000
"""A Python function that makes no call for longer is blocked in one that was not recorded."""
MIN_COMPARED_CALLS = 3
"""The median of fewer calls of a function says little about its speed."""
MIN_SLOW_CALL_RATIO = 1.1
"""A function whose median is closer to its peers' is taken to differ only by noise."""
MIN_SLOW_HOST_RATIO = 1.15
"""A host is slow if its median function takes this many times as long, clear of that noise."""
MIN_SLOW_CALL_SHARE = 0.7
"""A slow core slows nearly every function. Where fewer are slower, the code may differ."""
MIN_EXTRA_HOST_WORK_RATIO = 1.3
"""A host's total is compared with this wider margin, since one rank often has a few more duties."""
MIN_ONE_FUNCTION_SHARE = 0.6
"""A function with this share of a host's extra time is to blame. Less suggests interruptions."""
MIN_SLOW_STEP_RATIO = 1.5
"""A step's calls must be this much slower than in fast steps, as one step has few to go by."""
MIN_SLOW_STEPS = 3
"""Fewer slow steps on a rank are outliers rather than a slow period."""

# Launching

MIN_ROUND_TRIPS = 4
"""Fewer downloads that are each followed by an upload may be chance, and not layers on the CPU."""
MIN_CPU_LAYERS_GAP_NS = 3_000_000
"""This is longer than llama.cpp takes between tokens with every layer on the GPU."""
MIN_SLOW_FUNCTION_NS = 1_000_000
"""A function that fills a launch gap for this long is slow itself, and not a cost of launching."""
MAX_SYNCS_PER_STEP = 2.5
"""An engine waits once or twice a step for its tokens. More is a fault of its own."""
MIN_DRAINED_STEP_SHARE = 0.6
"""With overlapped scheduling, the host seldom waits for a step to end before it begins the next."""
MAX_BATCH_WAIT_SHARE = 0.6
"""If more of the loss is waiting for a batch, a lack of requests explains it as well as overlap."""
MIN_RANKS_FOR_ODD_ONE = 3
"""It takes two ranks that agree to show that a third is at fault."""

# Memory

MAX_CONTROL_COPY_BYTES = 64 << 10
"""A smaller copy costs the link's latency rather than its bandwidth."""
MIN_LAYER_COPY_BYTES = 1 << 20
"""A smaller copy is unlikely to hold a layer's weights or blocks of KV cache."""
MIN_RECURRING_COPIES = 4
"""Weights and cache blocks have fixed sizes, so copies of one size recur at least this often."""
MIN_OFFLOAD_UPLOADS_PER_STEP = 4
"""A training step's inputs come in fewer large uploads, so more suggest the model itself."""
ASSUMED_STEPS = 4
"""A capture without step markers is taken to hold this many, as a short one does."""
MIN_ONE_WAY_RATIO = 4
"""Swapped data comes back. If this many times more goes up than down, it is offloaded instead."""
MIN_FULL_MEMORY_SHARE = 0.9
"""With this share reserved, an allocator has to free cached blocks to serve new requests."""

# The interconnect

MAX_SMALL_COLLECTIVE_BYTES = 256 << 10
"""Up to this size, a collective is bound by latency rather than by bandwidth."""
MAX_SMALL_COLLECTIVE_TOKENS = 32
"""Where no size is recorded, the activations of this many tokens are about that small."""
MAX_SMALL_COLLECTIVE_NS = 20_000
"""Where no tokens are recorded either, a collective this brief cannot have moved much."""
MIN_BANDWIDTH_BOUND_TOKENS = 512
"""Where no size is recorded, the activations of this many tokens take megabytes."""
MIN_SLOW_GROUP_RATIO = 1.5
"""Groups with the same links differ by less than this in the same collectives."""
MIN_COMPARED_COLLECTIVES = 5
"""The median of fewer like collectives says little about a group's links."""
MIN_SATURATING_BYTES = 4 << 20
"""A collective this large is long enough to show the link's bandwidth."""
MAX_PCIE_GB_PER_S = 30
"""This is about what PCIe 4.0 x16 carries. Direct links between GPUs carry several times more."""
QUICKEST_QUANTILE = 0.1
"""A group's quickest collectives show its latency. The very quickest may be a fluke."""
MAX_SOUND_LATENCY_NS = 200_000
"""No working direct link or RDMA network takes this long for a group's quickest collectives."""

FORWARD_PASS_SHARE = 0.2
"""This first share of a step's compute is surely its forward pass, which has about a third."""
BACKWARD_PASS_SHARE = 2 / 3
"""The backward pass has this share of a step's compute, behind which gradients can move."""
MAX_EARLY_REDUCTION_SHARE = 0.05
"""A group that does less of its reducing in the forward pass reduces gradients."""
MIN_SERIAL_EXPOSED_SHARE = 0.8
"""Collectives do not overlap if no kernel runs for this share of their time."""
MAX_OVERLAPPED_EXPOSED_SHARE = 0.5
"""They do overlap if less than this share is exposed. A step's first or last always is."""
MIN_BUCKETS = 8
"""Gradients can be reduced in at least this many pieces, of which only the last is exposed."""
MIN_SOUND_LINK_SHARE, MIN_SOUND_NETWORK_SHARE = 0.25, 0.02
"""Below these shares of the GPU's own link, within a host and between hosts, the link is the first
thing to mend, and not the overlap."""

# Balance

MIN_UNEVEN_LOAD_RATIO = 1.05
"""Steps whose tokens or arithmetic differ by less are taken to be equal."""
MIN_EXPLAINED_BY_LOAD_SHARE = 0.4
"""A larger load explains a longer step if it is this share of the excess. Attention grows faster
than the tokens do."""
MIN_SLOW_KERNEL_RATIO = 1.05
"""A kernel that is closer to its peers' is taken to differ only by noise."""
MIN_SLOW_KERNEL_SHARE = 0.8
"""A slow GPU slows nearly all of its compute time. Less suggests more work in some kernels."""
MIN_EXPERT_EXCESS_SHARE = 0.6
"""With this share of a rank's extra compute time in expert kernels, routing is the cause."""

MIN_SLOW_REPLICA_RATIO = 1.5
"""A replica is slow if like steps take this many times as long as on the median replica. Requests
that differ in ways the trace does not state account for less."""
MIN_UNEXPLAINED_REPLICA_SHARE = 0.75
"""It gets a finding if no other explains more of its excess. One on a slow GPU among two ranks
claims only the half that is waiting."""
MAX_LIKE_LOAD_RATIO = 1.25
"""Ranks are compared only if their tokens in a step are within about this ratio."""

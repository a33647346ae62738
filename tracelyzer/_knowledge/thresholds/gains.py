"""The thresholds that decide how a predicted gain is reported."""

MIN_SPEEDUP = 1.005
"""A smaller gain prints as 1.00 times, and leaves the bottleneck what it was."""
MIN_GUESS_EFFECT_RATIO = 1.03
"""Guessed waits between streams get a caveat if a gain is this many times larger without them."""
MAX_REPLAY_ERROR_SHARE = 0.03
"""A replay with no change that is further from the recording has missed some dependency."""
MIN_WIDESPREAD_STEP_SHARE = 0.25
"""A finding in fewer of the steps gets no gain from a sampled replay, which may miss them."""
MAX_REMAINDER_SHARE = 0.1
"""If a finding leaves less of a cause on a rank, its fix is taken to remove the cause itself, and
so also the part that kernels hid."""

GRAPH_NODE_NS = 1000
"""What a graph's launch costs the host for each node, under a profiler."""
GRAPH_GAP_NS = 500
"""What remains of the pause between two kernels within a graph."""

MODEL_ERROR_SHARE = 0.1
"""A range is widened by this share of its gain, since no fix does just what is replayed."""
MIN_WORTHWHILE_SPEEDUP = 1.03
"""If no fix gains this much alone, sets of them are tried."""
MIN_SET_SPEEDUP = 1.05
"""A set of fixes is given if it gains this much."""
MAX_COMBINED_FINDINGS = 5
"""Sets are made of this many of the costliest findings."""
MAX_QUEUED_SHARE = 0.15
"""If launched work waited unexplained for more of the time, no fix is sure to gain anything."""

MIN_CAPTURED_SHARE = 0.8
"""At worst, graphs hold this share of what could be captured. Breaks leave the rest eager."""
MIN_BALANCED_SHARE = 0.5
"""At worst, a balancer moves this share of the excess."""
MIN_OVERLAPPED_SHARE = 0.5
"""At worst, overlap hides this share of what it could."""

ADVISED_WORKERS = 8
"""This many loader workers are advised, as fixes.toml says."""
LEAST_WORKERS_RATE = 2
"""At worst they deliver as fast as two, for want of cores."""
DOUBLED_WORKERS_RATE = 2**0.5
"""Twice the workers deliver between one and two times as fast. This is the geometric middle."""
HAND_OVER_SHARE, MAX_HAND_OVER_SHARE = 0.05, 0.25
"""Taking a batch from a worker still costs this share of making it: usually, and at worst."""

PINNED_RATE_SHARE = 0.78
"""Pinned copies reach this share of the link's peak: 24 GB/s on PCIe 4.0 x16."""
ASSUMED_HOST_LINK_GB_PER_S = 31
"""A GPU that we do not know is taken to have that link."""
MIN_HIDDEN_COPY_SHARE = 0.2
"""If this share of a rank's copying is hidden, it uses streams for that already."""
MIN_EXPLAINED_RATIO = 1.005
"""A doubt is named as a reason for a gain's range if it moves the gain by this much."""

"""When a trace shows whether memory bandwidth or arithmetic limits the useful work."""

MIN_SATURATED_PERCENT = 60
"""A unit that averages this much of its peak is the limit, since real kernels never reach 100."""
MIN_COMPUTE_COVERAGE_SHARE = 0.25
"""Samples or shapes must cover this share of compute time, or they cannot speak for the rest."""
MIN_ROOFLINE_LEAD_RATIO = 2
"""Kernels with one limit must take this many times as long as the others, or the work is mixed."""
MIN_LEADING_PHASE_SHARE = 0.6
"""Steps of one size suggest the limit only if they have this clear majority of compute time."""
MAX_MEMORY_BOUND_STEP_TOKENS = 128
"""A decode step this small reads all the weights for too few tokens to keep the arithmetic busy."""
MIN_COMPUTE_BOUND_STEP_TOKENS = 1024
"""A step this large does more arithmetic for each byte of weights than any known GPU's ridge."""

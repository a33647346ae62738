"""When something that is not lost time is worth an observation."""

MIN_USUAL_DECODE_REQUESTS = 8
"""A smaller median batch is pointed out, since more requests would cost little more time."""
MIN_NO_DEMAND_SHARE = 0.1
"""Waiting for requests is pointed out at this share of the time, where it would be a bottleneck if
it were counted as lost."""
MIN_DUMMY_STEP_SHARE = 0.1
"""Dummy batches are pointed out above this share of the steps, since they pass for useful work."""
MIN_TREND_STEPS = 8
"""A trend compares the first and the last quarter of like steps, and each needs two of them."""
MIN_DECODE_GROWTH_SHARE = 0.1
"""Decode slows with the context if its kernels grow by more than this, which jitter does not."""
MIN_ATTENTION_GROWTH_SHARE = 0.5
"""Attention must have most of that growth, since a longer context slows nothing else."""

"""When the traffic between GPUs shows a link to be slow or fully used."""

MIN_SLOW_PAIR_RATIO = 1.5
"""A link is slow if another pair of GPUs copies this many times as fast, as like links do not."""
MIN_SATURATED_LINK_SHARE = 0.6
"""A collective that moves its bytes at this share of the link's speed has no room for a wait."""
MAX_FUSED_NORM_SHARE = 0.5
"""A norm takes at most this share of an all-reduce that it is fused with. It moves the tensor about
four times, but in the GPU's own memory, which is more than four times as fast as any link."""

"""The thresholds that decide the verdict."""

HEALTHY_LOSS_SHARE = 0.10
"""A run that loses less of its GPU time has no bottleneck: even well-tuned runs lose some."""
MIN_CULPRIT_SHARE = 0.05
"""A rank is a culprit if waits for it take this share of all GPU time, half of a healthy loss."""
MIN_STEPS = 3
"""With fewer steps, a capture is too short to tell a usual step from an odd one."""
MIN_STEP_COVERAGE_SHARE = 0.75
"""If the steps cover less of the analysed time, their times do not describe the run."""
MIN_CLEAR_LEAD_RATIO = 1.15
"""A verdict is sure only if no category could change it by being off by this factor."""
MAX_NEXT_STEPS = 3
"""A verdict gives this many things to do next. More would not be read."""
MIN_COMPLETE_SHARE = 0.25
"""A truncated trace with less of its time complete may show only start-up, and gets no verdict."""
MIN_COMPLETE_STEPS = 10
"""With this many complete steps, a truncated trace shows the steady state however much is lost."""
MAX_LOST_LAUNCH_SHARE = 0.2
"""If more launches have no GPU work recorded, a GPU that looks idle may well have been busy."""
MAX_UNREADABLE_SHARE = 0.05
"""If more of a process's GPU events are unreadable, their holes alone could pass for half of a
bottleneck."""
MAX_OPS_WITHOUT_LAUNCH_SHARE = 0.5
"""If most operations have no launch recorded, no check on launching can see enough to pass."""
MIN_HEALTHY_COMPLETE_SHARE = 0.9
"""A truncated trace is called healthy only if this share of it is complete. Any more that is
missing could hold a bottleneck by itself."""
MIN_RUNNER_UP_SHARE = 0.05
"""The summary names the second largest loss if it is this share of GPU time, half of a healthy
loss."""
MIN_DEMAND_LIMIT_SHARE = 0.5
"""A server that waits for requests for most of its time is limited by demand, not by kernels."""
MIN_SUSPECTED_SHARE = 0.01
"""Kernels that may be collectives put the checks in doubt from this share of GPU time. Less could
not hide a loss that is worth reporting."""

MIN_CULPRITS_WAIT_SHARE = 0.7
"""Ranks are named only if at most half of a team causes this share of its waiting. Otherwise they
take turns, and mending some would leave the others."""
MIN_STEP_WAIT_SHARE = 0.25
"""A rank is late in a step if it came last, or nearly, in this share of that step's waiting."""
MIN_STEPS_LATE_SHARE = 0.4
"""A culprit is late in this share of the steps. Among a few ranks, less can be chance."""
MIN_OCCASIONAL_CULPRIT_SHARE = 0.5
"""A rank that is late less often is still a culprit if it causes this share of all the waiting."""
MAX_EQUAL_HOST_RATIO = 1.05
"""A host within this of the fastest is as fast. Two cores of one machine differ by as much."""

MIN_HANG_NS = 1_000_000_000
"""A collective that is still waiting after this long hangs. Profilers stop within less."""
MIN_HANG_STEPS = 5
"""It must also have waited for this many usual steps, since ranks stop recording a step apart."""
MIN_HANG_RECORDED_SHARE = 0.8
"""A rank never arrived if it was recorded for this share of the wait without arriving."""
MIN_LEADING_CAUSE_SHARE = 0.5
"""A summary names a category's largest cause only if it has this share of it. A smaller one is
seldom what the best fix is for."""

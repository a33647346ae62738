"""A seeded simulator of tensor- and pipeline-parallel inference, with planted faults."""

from tests.simulator.capture import drop_collective, record_graphs_whole, start_profiler_late
from tests.simulator.engine import simulate
from tests.simulator.scenario import Scenario

__all__ = ["Scenario", "drop_collective", "record_graphs_whole", "simulate", "start_profiler_late"]

"""Writes the simulated samples: python -m tests.simulator sample_traces"""

import sys
from pathlib import Path

from tests.simulator import Scenario, simulate

SAMPLES = {
    "simulated-healthy": Scenario(graphs=True),
    "simulated-starved-rank": Scenario(slow_hosts={2: 14}, seed=1),
    "simulated-launch-bound": Scenario(kernel=6, transfer=5, dispatch=24, seed=2),
    "simulated-offloaded-weights": Scenario(tp=2, weight_upload=1500, seed=3),
    "simulated-slow-link": Scenario(transfer=400, ranks_per_host=2, graphs=True, seed=4),
}


def write_samples(folder):
    for name, scenario in SAMPLES.items():
        for rank, trace in enumerate(simulate(scenario).traces):
            trace.write(folder / name / f"rank{rank}.json.gz")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))

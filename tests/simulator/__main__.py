"""Writes the simulated samples: python -m tests.simulator sample_traces"""

import sys
from pathlib import Path

from tests.simulator import Scenario, simulate
from tests.simulator.training import Training, train

SAMPLES = {
    "simulated-healthy": Scenario(graphs=True),
    "simulated-starved-rank": Scenario(slow_hosts={2: 14}, seed=1),
    "simulated-launch-bound": Scenario(kernel=6, transfer=5, dispatch=24, seed=2),
    "simulated-offloaded-weights": Scenario(tp=2, weight_upload=1500, seed=3),
    "simulated-slow-link": Scenario(transfer=400, ranks_per_host=2, graphs=True, seed=4),
}
TRAINING_SAMPLES = {
    "simulated-uneven-batches": Training(
        layers=6, shapes=True, tokens=(3000, 3000, 7384, 3000), tokens_rotate=True
    ),
    "simulated-even-batches": Training(layers=6, shapes=True, seed=1),
}


def write_samples(folder):
    runs = {name: simulate(scenario).traces for name, scenario in SAMPLES.items()}
    runs |= {name: train(training)[0] for name, training in TRAINING_SAMPLES.items()}
    for name, traces in runs.items():
        for rank, trace in enumerate(traces):
            trace.write(folder / name / f"rank{rank}.json.gz")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))

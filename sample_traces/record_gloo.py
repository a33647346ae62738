"""Records real-gloo-straggler: three CPU ranks, of which rank 1 loads its data slowly.

Needs torch, and no GPU: python record_gloo.py FOLDER
"""

import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing

RANKS = 3
SLOW_RANK = 1


class Samples(torch.utils.data.Dataset):
    def __init__(self, delay):
        self.delay = delay

    def __len__(self):
        return 12

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.ones(64)


def record(rank, folder, scratch):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{scratch}/store", world_size=RANKS, rank=rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    loader = torch.utils.data.DataLoader(Samples(0.03 if rank == SLOW_RANK else 0.002))
    with torch.profiler.profile() as profiler:
        for batch in loader:
            model(batch).sum().backward()
    raw = Path(scratch, f"{rank}.json")
    profiler.export_chrome_trace(str(raw))
    trace = json.loads(raw.read_text()) | {"host_name": "sample", "traceName": "sample"}
    Path(folder, f"rank{rank}.json.gz").write_bytes(gzip.compress(json.dumps(trace).encode()))
    dist.destroy_process_group()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(record, (sys.argv[1], scratch), RANKS)

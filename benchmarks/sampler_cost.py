"""Measures the CPU that `tracelyzer watch` takes, for 200 threads, of which 20 or all are busy.

python -m benchmarks.sampler_cost
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

THREADS, SECONDS = 200, 30
# hashlib lets go of the GIL, so the threads really compete for cores.
PROGRAM = f"""import hashlib, sys, threading, time
data = bytes(1 << 22)
def work(busy):
    while True:
        hashlib.md5(data) if busy else time.sleep(0.05)
go = threading.Barrier({THREADS})
for number in range({THREADS}):
    busy = number < int(sys.argv[1])
    threading.Thread(target=lambda busy=busy: (go.wait(), work(busy))).start()"""


def measure(busy):
    program = subprocess.Popen([sys.executable, "-c", PROGRAM, str(busy)])
    try:
        with TemporaryDirectory() as folder:
            path = Path(folder, "samples.jsonl")
            words = ["watch", f"--pid={program.pid}", f"--duration={SECONDS + 6}", "-o", path]
            watch = psutil.Popen(
                [sys.executable, "-m", "tracelyzer", *words], stdout=subprocess.DEVNULL
            )
            time.sleep(4)
            before = sum(watch.cpu_times()[:2])
            time.sleep(SECONDS)
            share = (sum(watch.cpu_times()[:2]) - before) / SECONDS
            watch.wait()
            lines = path.read_bytes().splitlines()
    finally:
        program.kill()
    kept = len(json.loads(lines[len(lines) // 2]).get("threads", []))
    rate = sum(map(len, lines)) / len(lines) / 1000
    print(
        f"{busy} busy: {share:.2%} of one core; {kept} threads in a sample; {rate:.0f} kB a second"
    )


if __name__ == "__main__":
    measure(20)
    measure(THREADS)

"""Measures the CPU that `tracelyzer watch` takes, for 200 threads that each wake every 20 ms.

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
# hashlib lets go of the GIL, so the threads' work is real.
PROGRAM = f"""import hashlib, threading, time
def work():
    while True:
        hashlib.md5(bytes(60_000)).digest()
        time.sleep(0.02)
for _ in range({THREADS}): threading.Thread(target=work).start()"""


def main():
    program = subprocess.Popen([sys.executable, "-c", PROGRAM])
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
    print(f"{share:.2%} of one core; {kept} threads in a sample; {rate:.0f} kB a second")


if __name__ == "__main__":
    main()

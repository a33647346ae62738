"""Cuts real traces short at many places, and compares each result with the whole trace's.

The truth is the whole trace over the stretch that the cut one's analysis covers, start-up included.
"""

import argparse
import gzip
from pathlib import Path
from tempfile import TemporaryDirectory

import tracelyzer
from tracelyzer._options import Options, Selection
from tracelyzer._pipeline import run_analysis

CUTS = 8
BASE_PERIOD_NS = 7_889_238 * 10**9  # a cut can lose the base time, which is a multiple of it


def analyse(path: Path) -> tuple[tracelyzer.Result, int]:
    """Return the result for the whole window, and the time at which that starts."""
    runs, options = [], Options(selection=Selection(include_startup=True))
    result = run_analysis([path], options, lambda *_: None, lambda run, _: runs.append(run))
    return result, runs[0].processes[0].clock_zero_ns % BASE_PERIOD_NS


def shares(result: tracelyzer.Result) -> dict[str, float]:
    whole = sum(result.totals_ns.values())
    return {name: 100 * ns / whole for name, ns in result.totals_ns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path, help="gzipped PyTorch traces")
    errors, withheld, changed = [], 0, 0
    for path in parser.parse_args().traces:
        text = gzip.decompress(path.read_bytes())
        first = text.lower().find(b'"cat": "kernel"')
        if first < 0:
            continue
        _, zero = analyse(path)
        for number in range(1, CUTS + 1):
            with TemporaryDirectory() as folder:
                size = first + (len(text) - first) * number // (CUTS + 1)
                Path(folder, "cut.json").write_bytes(text[:size])
                cut, start = analyse(Path(folder))
            if cut.verdict.bottleneck == "unknown":
                withheld += 1
                continue
            start = max(start - zero, 0)
            truth = tracelyzer.analyze(path, time=f"{start}ns-{start + cut.jobs[0].window_ns}ns")
            errors.append(max(abs(shares(cut)[k] - share) for k, share in shares(truth).items()))
            verdicts = cut.verdict.bottleneck, truth.verdict.bottleneck
            changed += verdicts[0] != verdicts[1]
            print(f"{path.name:32} {number}/{CUTS + 1} {errors[-1]:5.1f} points", *verdicts)
    print(f"{withheld} verdicts withheld. Of {len(errors)} given, {changed} differ, and the")
    print(f"largest error in a category's share is {max(errors):.1f} points.")


if __name__ == "__main__":
    main()

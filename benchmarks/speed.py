"""Times the whole of `analyze` beside its peers, and says which targets hold.

python -m benchmarks.speed TRACES FOLDER [CASE...]

TRACES is the collection of real traces. FOLDER keeps the large inputs, which take 7 GB.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import large_inputs
from benchmarks.measuring import Cost, measure


class Bench:
    def __init__(self, traces: Path, folder: Path, repeats: int) -> None:
        self.traces, self.folder, self._repeats = traces, folder, repeats
        self.missed = 0
        # Everyone runs from compiled bytecode, as an installed package does.
        self._environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        for command in (
            self.ours(traces / "torch" / "sglang-tp4"),
            self.peer("hta_import", folder),
        ):
            measure(command, self._environment)

    def ours(self, path: Path, *options: object) -> list:
        report = self.folder / "report.html"
        return [sys.executable, "-m", "tracelyzer", "analyze", path, "-o", report, *options]

    def peer(self, name: str, path: Path) -> list:
        return [sys.executable, "-m", "benchmarks.peers", name, path]

    def race(self, commands: dict[str, list]) -> list[Cost]:
        """In turns, so that a slow spell of the machine hits them alike."""
        rounds = [
            [measure(command, self._environment) for command in commands.values()]
            for _ in range(self._repeats)
        ]
        costs = [Cost.typical(list(own)) for own in zip(*rounds, strict=True)]
        for name, cost in zip(commands, costs, strict=True):
            print(f"  {name:22}{cost}", flush=True)
        return costs

    def target(self, what: str, value: float, most: float) -> None:
        self.missed += value > most
        outcome = "Met" if value <= most else "MISSED"
        print(f"  {outcome}: {what} is {value:.4g}, of at most {most:.4g}")

    def made(self, name: str, make: Callable[[Path], None]) -> Path:
        if not (path := self.folder / name).exists():
            make(draft := self.folder / f"draft-{os.getpid()}")
            draft.rename(path)
        return path


def _against_hta(bench: Bench, name: str, times: int) -> Cost:
    path = bench.traces / "torch" / name
    peers = {"HTA": bench.peer("hta", path), "inflate and parse": bench.peer("floor", path)}
    ours, theirs, _ = bench.race({"tracelyzer": bench.ours(path)} | peers)
    bench.target(
        f"CPU time (HTA's is {theirs.cpu_s / ours.cpu_s:.1f} times ours)",
        ours.cpu_s,
        theirs.cpu_s / times,
    )
    return ours


def vllm(bench: Bench) -> None:
    bench.target("memory", _against_hta(bench, "vllm-tp16", 12).peak_mb, 600)


def sglang(bench: Bench) -> None:
    _against_hta(bench, "sglang-tp4", 8)


def small(bench: Bench) -> None:
    path = bench.traces / "torch" / "mlp-eager.json.gz"
    ours, theirs = bench.race(
        {"tracelyzer": bench.ours(path), "importing HTA": bench.peer("hta_import", path)}
    )
    bench.target("wall time", ours.wall_s, theirs.wall_s)


def huge(bench: Bench) -> None:
    source = bench.traces / "torch" / "vllm-one-gpu.json.gz"

    def tiled(size: int) -> list:
        path = bench.made(f"{size}.json", lambda path: large_inputs.tile_trace(source, path, size))
        return bench.ours(path)

    whole, tenth = bench.race({"5 GB": tiled(5 * 10**9), "a tenth": tiled(5 * 10**8)})
    bench.target("memory", whole.peak_mb, 1500)
    bench.target("the ratio of wall times", whole.wall_s / tenth.wall_s, 12)


def nsight(bench: Bench) -> None:
    path = bench.made("export.sqlite", lambda path: large_inputs.tile_export(path, 5_000_000))
    ours, fetch = bench.race(
        {"tracelyzer": bench.ours(path), "sqlite3 fetch": bench.peer("sqlite_fetch", path)}
    )
    bench.target("memory", ours.peak_mb, 2000)
    bench.target("the ratio of wall times", ours.wall_s / fetch.wall_s, 3)


def ranks(bench: Bench) -> None:
    def simulated(count: int) -> list:
        path = bench.made(f"{count}-ranks", lambda path: large_inputs.simulate_ranks(path, count))
        return bench.ours(path, "--json", bench.folder / f"{count}-ranks.json")

    many, few = bench.race({f"{count:,} ranks": simulated(count) for count in (1024, 128)})
    bench.target("memory", many.peak_mb, 2000)
    bench.target("the ratio of wall times", many.wall_s / few.wall_s, 10)
    verdict = json.loads((bench.folder / "1024-ranks.json").read_text())["verdict"]
    wrong = set(verdict["culprit_ranks"]) ^ {large_inputs.STRAGGLER}
    bench.target("the number of wrong or missed culprits", len(wrong), 0)


CASES = {case.__name__: case for case in (vllm, sglang, small, huge, nsight, ranks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(given.traces.resolve(), given.folder.resolve(), given.repeats)
    for name in given.cases or CASES:
        print(name)
        CASES[name](bench)
    sys.exit(bool(bench.missed))


if __name__ == "__main__":
    main()

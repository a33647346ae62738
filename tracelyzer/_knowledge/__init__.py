"""What we know about kernels, host functions, causes and GPUs. The facts are in the TOML files."""

import re
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from tracelyzer._knowledge.rules import Rules


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(name).read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Cause:
    label: str
    capture: str | None = None
    needs_core: bool = False


@dataclass(frozen=True)
class GpuModel:
    memory: int | None = None
    tflops: int | None = None
    host: int | None = None
    link: int | None = None
    direct: bool = True
    rack: bool = False


_causes, _kernels, _host = _load("causes.toml"), _load("kernels.toml"), _load("host.toml")
_GPUS = _load("gpus.toml")

CATEGORIES: dict[str, str] = _causes["categories"]
LOST_CATEGORIES = [name for name in CATEGORIES if name not in ("work", "no_demand")]
CAUSES = {name: Cause(**facts) for name, facts in _causes["causes"].items()}
CAUSE_NAMES = list(CAUSES)
CODE = {name: code for code, name in enumerate(CAUSES)}
"""A cause's value in a track."""
WORK = [code for name, code in CODE.items() if name.startswith("work.")]
WARMING = ["cpu.compile", "cpu.setup"]
BATCH_WAITS = [CODE["cpu.worker_broadcast"], CODE["unknown.scheduler_or_no_requests"]]
NEEDS_CORE = [CODE[name] for name, cause in CAUSES.items() if cause.needs_core]
FIRST_COLLECTIVE = len(CAUSES)
"""In a track, a worker's collective number n has the value FIRST_COLLECTIVE + n."""

KERNEL_CLASSES = Rules(_kernels["kernel"], "kernel")
KERNEL_PURPOSES = Rules(_kernels["purpose"], "purpose")
COLLECTIVE_OPERATIONS = Rules(_kernels["operation"], "operation")
CALL_KINDS = Rules(_kernels["call"])
HOST_ACTIVITIES = Rules(
    _host["activity"], "activity", tuple(name for name in CAUSES if CODE[name] not in WORK)
)
HOST_COLLECTIVES = Rules(_host["collective"])
HOST_SIGNS = Rules(_host["sign"])
LIBRARY_FRAMES = Rules(_host["frame"], "frame")
OS_CALLS = Rules(_host["os_call"])
PROCESS_ROLES = Rules(_host["role"])
ENGINES = Rules(_host["engine"], "engine")
STEP_MARKERS = Rules(_load("steps.toml")["step"], "step")
EXTENSIBLE = [
    *(KERNEL_CLASSES, KERNEL_PURPOSES, COLLECTIVE_OPERATIONS),
    *(HOST_ACTIVITIES, LIBRARY_FRAMES, ENGINES, STEP_MARKERS),
]

_fixes = _load("fixes.toml")
ENGINE_NAMES: dict[str, str] = _fixes.pop("engines")
FIXES: dict[str, dict[str, list[str]]] = _fixes
CHECKS: dict[str, dict[str, Any]] = _load("checks.toml")

_privacy = _load("privacy.toml")
SERVICE_ACCOUNTS: set[str] = set(_privacy["service_accounts"])
PUBLIC_NAMES: list[str] = _privacy["public_names"]


def category_of(cause: str) -> str:
    return cause.partition(".")[0]


def fixes_for(name: str, engine: str | None = None) -> list[str]:
    """The engine's own advice first."""
    known = FIXES.get(name, {})
    return [*known.get(engine or "", []), *known.get("any", [])]


def gpu_model(name: str | None) -> GpuModel:
    words = set(re.split(r"[\s-]+", name or ""))
    return GpuModel(**next((one for key, one in _GPUS.items() if words >= set(key.split())), {}))

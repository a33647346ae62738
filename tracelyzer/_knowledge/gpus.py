"""The published peak rates of GPU models, from gpus.toml."""

import re

from msgspec import Struct

from tracelyzer._knowledge.files import read_toml

_GPUS = read_toml("gpus.toml")
_NEUTRAL_WORD = re.compile(_GPUS["neutral"], re.IGNORECASE)
TENSOR_CORE_RATIOS = {"tf32": 0.5, "half": 1, "fp8": 2, "fp4": 4}


class GpuModel(Struct, frozen=True):
    """A GPU model's peak rates, with None for one that we do not know."""

    memory: int | None = None
    """The bandwidth of its memory, in GB/s."""
    tflops: int | None = None
    """The rate of dense 16-bit arithmetic."""
    fp32_tflops: float | None = None
    """The rate of 32-bit arithmetic without the tensor cores."""
    host: int | None = None
    """The bandwidth to the host, in GB/s each way."""
    link: int | None = None
    """The bandwidth to another GPU, in GB/s each way."""
    direct: bool | None = None
    """Whether GPUs can reach each other by something other than PCIe."""
    rack: bool = False
    """Whether NVLink spans hosts."""
    bf16: bool = True
    """Whether its tensor cores take BF16."""

    def peak_tflops(self, precision: str | None) -> float | None:
        """Return the dense rate for a type. Tensor cores double theirs as its width halves."""
        if precision == "fp32":
            return self.fp32_tflops
        ratio = TENSOR_CORE_RATIOS.get(precision or "")
        return self.tflops * ratio if self.tflops and ratio else None


def gpu_model(name: str | None) -> GpuModel:
    """Return the model that the name stands for, or one of which nothing is known."""
    words = _words(name or "")
    telling = {word for word in words if not _NEUTRAL_WORD.fullmatch(word)}
    rates = (one for key, one in _GPUS["models"].items() if telling <= _words(key) <= words)
    return GpuModel(**next(rates, {}))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\s-]+", name.upper()))

"""How each engine names its steps, its host functions and its kernels."""

from collections.abc import Callable
from dataclasses import dataclass

PROMPT_TOKENS = 1500


@dataclass(frozen=True)
class Dialect:
    marker: Callable[[int, bool, int], str | None]
    """From the step's number, whether it is a prefill, and its batch."""
    prepare: str | None = None
    wait: str | None = None
    replay: str | None = "torch/cuda/graphs.py(141): replay"
    operator: str | None = "aten::linear"
    idle: str | None = None
    kernel: Callable[[str, bool], str] = lambda name, prefill: f"simulated_{name}"


def _vllm(step, prefill, batch):
    new, old = (batch, 0) if prefill else (0, batch)
    return f"execute_context_{new}({new * PROMPT_TOKENS})_generation_{old}({old})"


def _sglang(step, prefill, batch):
    return (
        f"step[EXTEND bs={batch} toks={batch * PROMPT_TOKENS}]"
        if prefill
        else f"step[DECODE bs={batch}]"
    )


def _tensorrt(step, prefill, batch):
    return (
        f"[Executor] _forward_step {step}: {batch * prefill} ctx reqs, {batch * (not prefill)} "
        "gen reqs"
    )


def _ggml(name, prefill):
    return f"void {'mul_mat_q' if prefill else 'mul_mat_vec_q'}<{name}>" if "gemm" in name else name


DIALECTS = {
    "vllm": Dialect(
        _vllm,
        prepare="vllm/v1/worker/gpu/model_runner.py(900): prepare_inputs",
        wait="vllm/distributed/device_communicators/shm_broadcast.py(700): dequeue",
        idle="vllm/v1/engine/core.py(1183): _process_input_queue",
    ),
    "sglang": Dialect(
        _sglang,
        prepare="sglang/srt/model_executor/forward_batch_info.py(555): init_new",
        wait="sglang/srt/managers/scheduler.py(900): recv_requests",
        idle="sglang/srt/managers/scheduler.py(2000): on_idle",
    ),
    "tensorrt_llm": Dialect(_tensorrt, prepare="_prepare_inputs", wait="_fetch_new_requests"),
    "llama_cpp": Dialect(lambda *_: None, replay=None, operator=None, kernel=_ggml),
    "pytorch": Dialect(lambda step, *_: f"ProfilerStep#{step}"),
}

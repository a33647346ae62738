"""Writes simulated programs one kernel after another, with the GPU always busy."""

from contextlib import contextmanager

from tests.builder import MAIN_THREAD, Trace

H100 = "NVIDIA H100 80GB HBM3"
BF16 = "c10::BFloat16"
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64"
FLASH = "void flash::flash_fwd_kernel<Traits<64, cutlass::bfloat16_t>>(Params)"
NORM = "void vllm::rms_norm_kernel<c10::BFloat16>(float*)"
SOFTMAX = "void (anonymous namespace)::softmax_warp_forward<float, 9>(float*)"
BACKWARD_THREAD = 200


def pointwise(functor):
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}<float>>(int)"


class Program:
    """The host takes 10 µs for each kernel, and so stays ahead of any that take longer."""

    def __init__(self, model=H100):
        self.trace, self.host, self.gpu = Trace(model=model), 1000, 1000
        self.thread = MAIN_THREAD

    def run(self, kernel, us, operator=None, shapes=None, *, dtype=BF16, grid=8, **arguments):
        if operator:
            if shapes:
                types = [dtype if shape else "Scalar" for shape in shapes]
                arguments = {"Input Dims": shapes, "Input type": types} | arguments
            self.trace.span(operator, self.host, self.host + 9, thread=self.thread, args=arguments)
        start = max(self.gpu, self.host + 7)
        place = {"launched": self.host + 2, "thread": self.thread, "args": {"blocks per SM": grid}}
        self.trace.kernel(start, start + us, kernel, **place)
        self.host, self.gpu = self.host + 10, start + us
        return self

    @contextmanager
    def within(self, name, category="user_annotation", thread=None, **arguments):
        start, outer = self.host, self.thread
        self.host, self.thread = self.host + 1, thread or outer
        yield
        self.host += 1
        self.trace.span(name, start, self.host, category, self.thread, arguments)
        self.thread = outer

    def steps(self, count):
        for step in range(count):
            with self.within(f"ProfilerStep#{step}"):
                yield step

    def layer(self, gemm=GEMM, attention=FLASH):
        """Run a transformer's layer, which takes 1,000 µs."""
        self.run(NORM, 50).run(gemm, 200).run(attention, 250).run(gemm, 100)
        return self.run(NORM, 50).run(gemm, 200).run("act_and_mul_kernel", 50).run(gemm, 100)


def model(layers=6, steps=6, **kernels):
    program = Program()
    for _ in program.steps(steps):
        program.run("embedding_kernel_0", 100)
        for _ in range(layers):
            program.layer(**kernels)
        program.run(NORM, 50).run("nvjet_tst_256x128_64x4_TNT", 650)
    return program.trace


def advice(result):
    return [one.id for one in result.observations if one.gain]


def times_us(rows, key="name"):
    return {getattr(one, key): one.total_ns / 1000 for one in rows}


def assert_views_sum(result):
    assert result.work.total_ns == result.totals_ns["work"]
    for own in (result.work, *result.work.phases):
        optional = filter(None, (own.modules, own.source_lines, own.annotations))
        for view in (own.families, own.kernels, own.operators, *optional):
            assert sum(one.total_ns for one in view) == own.total_ns
            assert min(one.total_ns for one in view) >= 0

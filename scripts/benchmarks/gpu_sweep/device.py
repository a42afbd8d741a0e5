"""The device under test: what it is, and how long a call takes on it."""

import importlib
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gpu_sweep.request import Case, Refusal, Request

MIN_SAMPLES = 5
MAX_QUEUED_SAMPLES = 50
BURST_MS, REST_MS = 10, 200
FLUSH_BYTES = 256 * 2**20
DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp64": torch.float64,
    "int8": torch.int8,
}


class Device:
    def __init__(self, request: Request) -> None:
        self._warmup_ms, self._rep_ms = request.warmup_ms, request.rep_ms
        if not re.fullmatch(r"cpu|cuda(:\d+)?", request.device):
            raise Refusal(f"unknown device '{request.device}': use cuda, cuda:N or cpu")
        self.torch = torch.device(request.device)
        self.is_gpu = self.torch.type == "cuda"
        if self.is_gpu:
            if (self.torch.index or 0) >= torch.cuda.device_count():
                raise Refusal(
                    f"torch {torch.__version__} finds no GPU '{request.device}' on "
                    f"{platform.node()}: run on a GPU node, or choose the device cpu"
                )
            # Without this import every case would fail, and be stored as failed.
            import triton.testing  # noqa: F401

            torch.cuda.set_device(self.torch.index or 0)

    def describe(self) -> dict[str, Any]:
        """What a time depends on besides its case."""
        if not self.is_gpu:
            return {"device": _processor(), "is_gpu": False, "torch": str(torch.__version__)}
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        return {
            "device": properties.name,
            "is_gpu": True,
            # Whole GiB, because drivers reserve different amounts of the same card.
            "memory_gib": round(properties.total_memory / 2**30),
            "torch": str(torch.__version__),
            "triton": importlib.import_module("triton").__version__,
        }

    def synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()

    def recover(self) -> bool:
        """Free what a failed case left behind. False if it has broken the context."""
        try:
            self.synchronize()
            torch.cuda.empty_cache()
        except RuntimeError:
            return False
        return True

    def time(self, call: Callable[[], Any]) -> dict[str, Any]:
        """The median and quartiles of a call's time, after a warm-up."""
        samples_ms = self._sample(call, self._warmup_ms, self._rep_ms)
        while len(samples_ms) < MIN_SAMPLES:
            samples_ms += self._sample(call, 0, self._rep_ms)
        if not self.is_gpu:
            return _summary(samples_ms)
        if _host_keeps_up(call):
            return _summary(samples_ms) | {"host_bound": False}
        # The events have timed Python, whose pace varies enough to misrank kernels.
        wanted = int(self._rep_ms / statistics.median(samples_ms))
        count = min(MAX_QUEUED_SAMPLES, max(2 * MIN_SAMPLES, wanted))
        for flushes in (32, 256):
            if len(queued_ms := _sample_queued(call, flushes, count)) >= count / 2:
                return _summary(queued_ms) | {"host_bound": False}
        return _summary(samples_ms) | {"host_bound": True}

    def time_in_bursts(self, call: Callable[[], Any]) -> dict[str, Any]:
        """As `time`, with rests that keep the GPU from lowering its clock to save power."""
        samples_ms = []
        for _ in range(max(MIN_SAMPLES, int(self._rep_ms / REST_MS))):
            time.sleep(REST_MS / 1e3)
            samples_ms += self._sample(call, 0, BURST_MS)
        return _summary(samples_ms)

    def _sample(self, call: Callable[[], Any], warmup_ms: float, rep_ms: float) -> list[float]:
        if self.is_gpu:
            from triton.testing import do_bench

            # It flushes L2 before each call, and times with events on the GPU.
            return list(do_bench(call, warmup=warmup_ms, rep=rep_ms, return_mode="all"))
        _sample_on_host(call, warmup_ms)
        return _sample_on_host(call, rep_ms)


class OnDevice:
    """What the kinds of benchmark share."""

    runs_user_code = False

    def __init__(self, request: Request, folder: Path | None) -> None:
        self.request, self.settings, self.folder = request, request.settings, folder
        self.device = Device(request)
        self.setup = self.device.describe()

    def cases(self) -> list[Case]:
        raise NotImplementedError

    def measure(self, case: Case) -> dict[str, Any]:
        raise NotImplementedError

    def sources(self) -> dict[str, str | None]:
        """The digests of the user's files on which the rows so far depend."""
        return {}


def random_tensor(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Random values, because a GPU multiplies zeros faster than real data."""
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device=device)
    return torch.randint(-128, 128, shape, dtype=dtype, device=device)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def flush_buffer(device: torch.device | str) -> torch.Tensor:
    """Zeroing it drives everything else out of L2."""
    return torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=device)


def _summary(samples_ms: list[float]) -> dict[str, Any]:
    low, median, high = statistics.quantiles(samples_ms, n=4, method="inclusive")
    return {"time_ms": median, "p25_ms": low, "p75_ms": high, "samples": len(samples_ms)}


def _host_keeps_up(call: Callable[[], Any]) -> bool:
    """Whether the host launches calls much faster than the GPU runs them."""
    cache = flush_buffer("cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(10):
        cache.zero_()
        call()
    launched_s = time.perf_counter() - start
    torch.cuda.synchronize()
    return launched_s < 0.4 * (time.perf_counter() - start)


def _sample_queued(call: Callable[[], Any], flushes: int, count: int) -> list[float]:
    """Keep the GPU flushing while the host launches. Only wholly queued calls count."""
    cache, queued = flush_buffer("cuda"), []
    for _ in range(count):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(flushes):
            cache.zero_()
        start.record()
        call()
        end.record()
        if not start.query():
            queued.append((start, end))
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in queued]


def _sample_on_host(call: Callable[[], Any], duration_ms: float) -> list[float]:
    samples_ms: list[float] = []
    end = time.perf_counter() + duration_ms / 1e3
    while not samples_ms or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        samples_ms.append((time.perf_counter() - start) * 1e3)
    return samples_ms


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    model = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return f"CPU ({model[1] if model else platform.machine()})"

"""Mark a PyTorch model's problems, runs and modules for tracefold. Needs only torch.

    with Benchmark(model, graphs=True) as benchmark:
        for batch_size in (1, 8, 64):
            x = torch.randn(batch_size, 1, 4096, device="cuda")
            benchmark.run(lambda: model(x), batch_size=batch_size)

In a capture this file is on PYTHONPATH. Elsewhere, copy it and tracefold_counts.py beside the
program.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from tracefold_counts import count_step

MARKER = "layer_wise_benchmarks"

# A build of torch without CUDA has no NVTX, and the program should still run there.
nvtx: Any = (
    torch.cuda.nvtx
    if torch.backends.cuda.is_built()
    else SimpleNamespace(range_push=lambda name: None, range_pop=lambda: None)
)


@contextmanager
def mark(name: str) -> Iterator[None]:
    """A range around the block. It becomes a level of the table."""
    nvtx.range_push(name)
    try:
        yield
    finally:
        nvtx.range_pop()


def ignore() -> Any:
    """Leave the block's GPU work out of the table."""
    return mark(f"{MARKER} ignore")


def named_ranges(
    model: torch.nn.Module, depth: int | None = None
) -> Iterator[tuple[str, torch.nn.Module]]:
    """Each module down to `depth` levels below the model, with the name of its range.

    That is its class, so that like layers fold. `Linear` says little, so torch's own modules go
    by their attribute, such as `q_proj`.
    """
    for path, module in model.named_modules():
        steps = [step for step in path.split(".") if step]
        level = sum(not step.isdigit() for step in steps)
        if (depth is not None and level > depth) or isinstance(module, torch.jit.ScriptModule):
            continue
        generic = type(module).__module__.startswith("torch.nn") and steps
        yield (steps[-1] if generic and not steps[-1].isdigit() else type(module).__name__), module


@contextmanager
def module_ranges(model: torch.nn.Module, depth: int | None = None) -> Iterator[None]:
    """Put a range around each module's forward pass, except inside compiled code."""

    def push(name: str) -> Callable[..., None]:
        def hook(*_: Any) -> None:
            if not torch.compiler.is_compiling():
                nvtx.range_push(name)

        return hook

    def pop(*_: Any) -> None:
        if not torch.compiler.is_compiling():
            nvtx.range_pop()

    with ExitStack() as hooks:
        for name, module in named_ranges(model, depth):
            hooks.enter_context(module.register_forward_pre_hook(push(name), prepend=True))
            hooks.enter_context(module.register_forward_hook(pop, always_call=True))
        yield


class Benchmark:
    """Writes the markers around problems and their runs. Use it in a `with` statement.

    `settings` are shown in the report. Entering starts CUDA's profiler, so that
    `capture_range: cudaProfilerApi` leaves out the loading of the model. With `counts`, each
    problem runs once more, untimed, to count its FLOPs and bytes for the roofline.
    """

    def __init__(
        self,
        model: torch.nn.Module | None = None,
        *,
        warmup_times: int = 3,
        run_times: int = 10,
        graphs: bool = False,
        depth: int | None = None,
        counts: bool = True,
        **settings: Any,
    ) -> None:
        if warmup_times < 0 or run_times < 1:
            raise ValueError("run_times must be at least 1, and warmup_times at least 0")
        if graphs and not torch.cuda.is_available():
            raise ValueError("CUDA graphs need a GPU, and torch sees none")
        self.model, self.depth, self.graphs, self.counts = model, depth, graphs, counts
        self.warmup_times, self.run_times, self.settings = warmup_times, run_times, settings
        self._open: ExitStack | None = None

    def __enter__(self) -> Benchmark:
        self._open = ExitStack()
        if torch.cuda.is_available():
            self._open.enter_context(torch.cuda.profiler.profile())
        if self.model is not None:
            self._open.enter_context(module_ranges(self.model, self.depth))
        counts = {"warmup_times": self.warmup_times, "run_times": self.run_times}
        _write_marker("args", {**self.settings, **counts, "use_cuda_graph": self.graphs})
        return self

    def __exit__(self, *_: object) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def run(
        self,
        step: Callable[[], object],
        *,
        batch_size: int = 1,
        seq_len_q: int = 1,
        seq_len_kv_cache: int = 0,
        **parameters: Any,
    ) -> list[float]:
        """Measure one problem, and return the kept runs' times in µs, by CUDA events.

        `step` does the same work at each call. The other arguments only title the problem.
        """
        if self._open is None:
            raise RuntimeError("call run() inside `with Benchmark(...) as benchmark:`")
        sizes = {"batch_size": batch_size, "seq_len_q": seq_len_q}
        _write_marker("problem_spec", {**sizes, "seq_len_kv_cache": seq_len_kv_cache, **parameters})
        words = [f"b={batch_size} s={seq_len_q} past={seq_len_kv_cache}"]
        words += [f"{name}={value}" for name, value in parameters.items()]
        title = " ".join([*words, f"NP{_world_size()}"])
        with ignore():
            _prime(step, self.graphs)
        timed = step
        if self.graphs:
            graph = torch.cuda.CUDAGraph()
            # Other threads, such as NCCL's watchdog, go on calling CUDA meanwhile.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                step()
            timed = graph.replay
        times_us = _timed_runs(timed, title, self.warmup_times + self.run_times)
        if self.counts:
            with ignore():
                count_step(step, mark)
        return times_us[self.warmup_times :]


def _prime(step: Callable[[], object], graphs: bool) -> None:
    """Get compiling, tuning and connecting done, none of which a graph can record."""
    if not graphs:
        step()
        return
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()


def _timed_runs(step: Callable[[], object], title: str, count: int) -> list[float]:
    """Nothing waits between runs, so that the CPU can run ahead as it does in production."""
    on_gpu = torch.cuda.is_available()
    stamps = [_now(on_gpu)]
    for _ in range(count):
        with mark(title):
            step()
        stamps.append(_now(on_gpu))
    spans = zip(stamps[:-1], stamps[1:])  # noqa: B905, RUF007 (for Python 3.9)
    if not on_gpu:
        return [(end - start) * 1e6 for start, end in spans]
    torch.cuda.synchronize()
    return [start.elapsed_time(end) * 1e3 for start, end in spans]


def _now(on_gpu: bool) -> Any:
    if not on_gpu:
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _write_marker(kind: str, content: dict[str, Any]) -> None:
    with mark(f"{MARKER} {kind} {json.dumps(content, default=str)}"):
        pass


def _world_size() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size()
    return int(os.environ.get("WORLD_SIZE", "1"))

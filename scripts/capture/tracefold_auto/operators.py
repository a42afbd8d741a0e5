"""Records the operators that PyTorch runs, with their arguments, and writes them into the trace.

    tracefold observed           a range around it all
    tracefold clock              marks, by which the profiler's clock is set against nsys's
    tracefold operators {json}   marks with the operators. traces/nsys/observed.py reads them

PyTorch's profiler, on the CPU alone, only watches. A dispatch mode would not do: under one, torch
takes other paths, and a gradient such as that of `prod` changes in its last bits.
"""

from __future__ import annotations

import ctypes
import json
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch._C import _autograd, _profiler

from tracefold_auto.nvtx import Nvtx

OBSERVED, CLOCK, OPERATORS = "tracefold observed", "tracefold clock", "tracefold operators "
VERSION = 1
CLOCK_MARKS = 8
LOG_LEVEL = "KINETO_LOG_LEVEL"
BYTES_PER_MARK = 30_000
MOST_OPERATORS = 400_000
# These launch nothing, tell nothing, and are half of all.
SILENT = {"aten::as_strided", "aten::resolve_conj", "aten::resolve_neg", "aten::result_type"}


class Observation:
    """Must end on the thread that began it."""

    def __init__(self, nvtx: Nvtx) -> None:
        self.nvtx, self.thread = nvtx, threading.current_thread()
        _keep_off_the_gpu()
        config = _profiler.ProfilerConfig(
            _profiler.ProfilerState.KINETO,
            *(True, False, False, False, False),  # shapes, and nothing else
            _profiler._ExperimentalConfig(),
        )
        cpu, scope = {_profiler.ProfilerActivity.CPU}, _profiler.RecordScope
        self.timed = _profiler._RecordFunctionFast
        _autograd._prepare_profiler(config, cpu)
        # Not the program's own `record_function`s, which may outlast this.
        _autograd._enable_profiler(config, cpu, {scope.FUNCTION, scope.BACKWARD_FUNCTION})  # type: ignore[call-arg]
        self.handle = nvtx.start(OBSERVED)
        _tell_inductor(True)
        self._mark_clock()

    def end(self, publish: bool) -> bool:
        """Whether the operators were written."""
        try:
            self._mark_clock()
            _tell_inductor(False)
            result = _autograd._disable_profiler()
            events = result.events() if publish else []
            publish &= len(events) <= MOST_OPERATORS
            for text in _texts(result, events) if publish else ():
                self.nvtx.mark(text)
            return publish
        finally:
            self.nvtx.end(self.handle)

    def _mark_clock(self) -> None:
        mark = self.nvtx.mark
        for _ in range(CLOCK_MARKS):
            with self.timed(CLOCK):
                mark(CLOCK)


def _tell_inductor(is_profiled: bool) -> None:
    """It reports its Triton kernels as operators only then."""
    torch.autograd.profiler._set_is_profiler_enabled(is_profiled)


_is_set_up = False


def _keep_off_the_gpu() -> None:
    """Left to itself, the profiler would ask for CUPTI, which nsys holds, and complain."""
    global _is_set_up
    if not _is_set_up:
        _is_set_up = True
        with suppress(OSError, AttributeError):
            library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
            library.suppressLibkinetoLogMessages()
            # From torch 2.13 it logs each start and stop, at a level above that of errors.
            is_own = LOG_LEVEL not in os.environ
            os.environ.setdefault(LOG_LEVEL, "9")
            library.libkineto_init(ctypes.c_bool(True), ctypes.c_bool(False))
            if is_own:
                del os.environ[LOG_LEVEL]


def _texts(result: Any, events: list[Any]) -> Iterator[str]:
    """Each holds distinct operators, and then calls as (operator, thread, start, end, seq)."""
    # Only the tree has all of a list's tensors, and only the events have lists of numbers.
    inputs, nodes = {}, list(result.experimental_event_tree())
    for node in nodes:
        nodes += node.children
        if node.tag == _profiler._EventType.TorchOp:
            inputs[node.correlation_id] = node.extra_fields.inputs
    events = [event for event in events if event.correlation_id() in inputs]
    origin_ns = min((event.start_ns() for event in events), default=0)
    operators: dict[str, int] = {}
    calls, size = [], 0
    for event in events:
        if event.name() in SILENT:
            continue
        operator = _compact([event.name(), _arguments(event, inputs[event.correlation_id()])])
        size += 50 + len(operator) * (operator not in operators)
        start_ns = event.start_ns() - origin_ns
        when = event.device_resource_id(), start_ns, start_ns + event.duration_ns()
        calls.append((operators.setdefault(operator, len(operators)), *when, event.sequence_nr()))
        if size > BYTES_PER_MARK:
            yield _text(operators, calls)
            operators, calls, size = {}, [], 0
    yield _text(operators, calls)


def _text(operators: dict[str, int], calls: list[Any]) -> str:
    listed = f'"operators":[{",".join(operators)}],"calls":{_compact(calls)}'
    return f'{OPERATORS}{{"version":{VERSION},{listed}}}'


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _arguments(event: Any, inputs: list[Any]) -> dict[str, Any]:
    """As in the profiler's own traces, but that a list of tensors has its first one's dtype."""
    sizes: list[Any] = []
    types, strides, seen = [], [], set()
    for given in inputs:
        tensors = [t for t in (given if isinstance(given, list) else [given]) if _is_tensor(t)]
        types.append(str(tensors[0].dtype).rpartition(".")[2] if tensors else "")
        if _is_tensor(given):
            sizes.append(given.sizes)
            # A tensor that is given twice is read once.
            strides.append([0] * len(given.sizes) if given.impl_ptr in seen else given.strides)
            seen.add(given.impl_ptr)
        else:
            sizes.append([tensor.sizes for tensor in tensors])
            strides.append([])
    values = [_number(value) for value in event.concrete_inputs()]
    keys = "Input Dims", "Input type", "Input Strides", "Concrete Inputs"
    return dict(zip(keys, (sizes, types, strides, values)))  # noqa: B905


def _is_tensor(value: Any) -> bool:
    return isinstance(value, _profiler._TensorMetadata)


def _number(value: Any) -> str:
    """Sizes, flags and 0. Other values, such as a learning rate, are no trace's business."""
    each = value if isinstance(value, list) else [value]
    is_shown = all(isinstance(item, int) or (isinstance(item, float) and not item) for item in each)
    return str(value) if is_shown else ""

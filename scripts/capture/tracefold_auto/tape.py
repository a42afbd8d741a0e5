"""Keeps the ranges of a CUDA graph that is recorded before nsys starts, and writes them later.

    tracefold tape {json}    marks with the ranges. traces/nsys/tapes.py reads them

nsys keeps the time at which each node of any graph was made, even from before it started. So the
nodes of two graphs of our own, which never run, set the tape's clock against nsys's.
"""

from __future__ import annotations

import ctypes
import json
import threading
from collections.abc import Iterable
from itertools import count
from time import perf_counter_ns
from typing import Any

from tracefold_auto.nvtx import Nvtx

TAPE = "tracefold tape "
VERSION = 1
CLOCK_NODES = 11
CHARACTERS_PER_MARK = 30_000

_clock_graphs = count()


class Tape:
    def __init__(self, nvtx: Nvtx, open_texts: Iterable[str]) -> None:
        self.nvtx, self.start, self.mark = nvtx, nvtx.start, nvtx.mark
        self.events: list[list[Any]] = []  # text, thread, start, end. A mark has no end.
        self.clocks = [_read_clock()]
        self.around = [self._start(text) for text in open_texts]
        if not isinstance(nvtx.end, _End):
            nvtx.end = _End(nvtx.end)  # for good, as a range may outlast the recording
        nvtx.start, nvtx.mark = self._start, self._mark

    def close(self) -> None:
        self.nvtx.start, self.nvtx.mark = self.start, self.mark
        for handle in reversed(self.around):
            self.nvtx.end(handle)
        self.clocks.append(_read_clock())

    def write(self) -> None:
        text = json.dumps({"version": VERSION, "clocks": self.clocks, "events": self.events})
        for at in range(0, len(text), CHARACTERS_PER_MARK):
            self.nvtx.mark(f"{TAPE}{self.clocks[0][0]} {text[at : at + CHARACTERS_PER_MARK]}|")

    def _start(self, text: str) -> list[Any]:
        self.events.append(event := [text, threading.get_native_id(), perf_counter_ns(), None])
        return event

    def _mark(self, text: str) -> None:
        self._start(text)


class _End:
    def __init__(self, end: Any) -> None:
        self.end = end

    def __call__(self, handle: Any) -> None:
        if type(handle) is list:
            handle[3] = perf_counter_ns()
        else:
            self.end(handle)


def _read_clock() -> tuple[int, list[tuple[int, int]]]:
    """The number of a new graph among ours, and the times around the making of each node."""
    driver, graph, node = ctypes.PyDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    if error := driver.cuGraphCreate(ctypes.byref(graph), 0):
        raise OSError(f"cuGraphCreate returned {error}")
    add, arguments = driver.cuGraphAddEmptyNode, (ctypes.byref(node), graph, None, ctypes.c_size_t())
    times_ns = []
    for _ in range(CLOCK_NODES):
        before_ns = perf_counter_ns()
        add(*arguments)
        times_ns.append((before_ns, perf_counter_ns()))
    driver.cuGraphDestroy(graph)
    return next(_clock_graphs), times_ns

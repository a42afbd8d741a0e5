"""Keeps the ranges of a CUDA graph that is recorded before nsys starts, and writes them later.

    tracefold tape {json}    marks with the ranges. traces/nsys/tapes.py reads them

nsys keeps the time at which each node of any graph was made, even from before it started. So the
nodes of two graphs of our own, which never run, set the tape's clock against nsys's.
"""

from __future__ import annotations

import ctypes
import json
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from time import perf_counter_ns
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tracefold_auto.nvtx import Nvtx

TAPE = "tracefold tape "
VERSION = 1
CLOCK_NODES = 11
CHARACTERS_PER_MARK = 30_000

_clock_graphs = count()


class Tape(NamedTuple):
    clocks: list[Any]
    events: list[list[Any]]  # text, thread, start, end. A mark has no end.


class Tapes:
    def __init__(self, nvtx: Nvtx) -> None:
        # These are turned to Python code and back, so that a timed step runs none.
        self.plain, self.nvtx = nvtx, Nvtx(*map(partial, nvtx[:3]), nvtx.prepare)  # type: ignore[call-arg, arg-type]
        self.of: WeakKeyDictionary[Any, Tape] = WeakKeyDictionary()
        self.running: Tape | None = None
        self.needed: list[Tape] = []
        self.around: list[Any] = []
        self.open_ranges = 0

    def begin(self, graph: object, open_texts: Iterable[str]) -> None:
        with suppress(OSError):  # There is no CUDA driver.
            self.running = self.of[graph] = self.running or Tape([_read_clock()], [])
            self.around += [self._start(text) for text in open_texts]
            self._turn(self._start, self._end, self._add)

    def end(self) -> None:
        if tape := self.running:
            while self.around:
                self._end(self.around.pop())
            self.running = None
            # A range may outlast the recording.
            self._turn(
                self.plain.start, self._end if self.open_ranges else self.plain.end, self.plain.mark
            )
            tape.clocks.append(_read_clock())

    def is_needed(self, graph: object) -> None:
        if self.of and graph in self.of:
            self.needed.append(self.of.pop(graph))

    def write(self) -> None:
        while self.needed:
            tape = self.needed.pop()
            text = json.dumps({"version": VERSION, **tape._asdict()})
            for at in range(0, len(text), CHARACTERS_PER_MARK):
                self.plain.mark(f"{TAPE}{tape.clocks[0][0]} {text[at : at + CHARACTERS_PER_MARK]}|")

    def _turn(self, *functions: Callable[[Any], Any]) -> None:
        for turned, function in zip(self.nvtx, functions):  # noqa: B905
            turned.__setstate__((function, (), {}, None))  # type: ignore[union-attr]

    def _add(self, text: str) -> list[Any]:
        event = [text, threading.get_native_id(), perf_counter_ns(), None]
        if tape := self.running:
            tape.events.append(event)
        return event

    def _start(self, text: str) -> list[Any]:
        self.open_ranges += 1
        return self._add(text)

    def _end(self, handle: Any) -> None:
        if type(handle) is list:
            handle[3] = perf_counter_ns()
            self.open_ranges -= 1
        else:
            self.plain.end(handle)


def _read_clock() -> tuple[int, list[tuple[int, int]]]:
    """The number of a new graph among ours, and the times around the making of each node."""
    driver, graph, node = ctypes.PyDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    if error := driver.cuGraphCreate(ctypes.byref(graph), 0):
        raise OSError(f"cuGraphCreate returned {error}")
    add, arguments = (
        driver.cuGraphAddEmptyNode,
        (ctypes.byref(node), graph, None, ctypes.c_size_t()),
    )
    times_ns = []
    for _ in range(CLOCK_NODES):
        before_ns = perf_counter_ns()
        add(*arguments)
        times_ns.append((before_ns, perf_counter_ns()))
    driver.cuGraphDestroy(graph)
    return next(_clock_graphs), times_ns

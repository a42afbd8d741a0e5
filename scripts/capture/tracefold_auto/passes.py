"""Bounds what counting a step costs: a pass that repeats an earlier one is not watched again.

A pass is a model's call, with the loss after it, or a backward pass. Marks divide the step:

    tracefold pass <n>      this is watched. The last with each number stands for its repeats
    tracefold repeat <n>    this is not
    tracefold pass          what follows is watched, and is no pass
"""

from __future__ import annotations

import _thread
import resource
import threading
import time
from bisect import bisect_right
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import torch

from tracefold_auto.interrupts import on_main_thread
from tracefold_auto.nvtx import Nvtx

PASS, REPEAT = "tracefold pass", "tracefold repeat"

# In module calls and autograd nodes. Each brings about ten operators, of 4.6 kB and 50 µs apiece.
MOST_WATCHED = 25_000
# Only a second micro-batch adds to gradients as the later ones do. It is watched if that is cheap.
SECOND_BELOW = 5_000

# Code that calls no module is seen only by the profiler's memory, of 0.5 kB an operator. Other
# things grow too, so more is allowed until the step is overdue. To end, the profiler takes ten
# times as much.
MOST_GROWTH_BYTES, MOST_OVERDUE_GROWTH_BYTES = 500 << 20, 100 << 20
OVERDUE_S, OVERDUE_STEPS = 1, 3
LOOK_EVERY_S = 0.2

watch = torch.autograd._enable_record_function  # for this thread, and for its backward passes
next_node_number = torch._C._autograd._get_sequence_nr


class Passes:
    """Of one observation, and for its thread alone."""

    def __init__(self, nvtx: Nvtx, last_step_s: float, skips_repeats: bool) -> None:
        self.nvtx, self.skips_repeats = nvtx, skips_repeats
        self.numbers: dict[Hashable, int] = {}
        self.twice: set[int] = set()
        self.first_nodes, self.forwards = [0], [-1]  # the pass that made the nodes from each on
        self.watched = 0
        self.is_watching = self.is_open = self.is_whole = True
        self.has_grown = False
        on_main = threading.current_thread() is threading.main_thread()
        overdue_s = time.monotonic() + OVERDUE_S + OVERDUE_STEPS * last_step_s
        _thread.start_new_thread(self._guard, (on_main, overdue_s, _private_bytes()))

    def forward(self, signature: Hashable) -> None:
        self.first_nodes.append(next_node_number())
        self.forwards.append(self._begin(signature, 0))

    def backward(self, last_node: int, nodes: int) -> None:
        forward = self.forwards[bisect_right(self.first_nodes, last_node) - 1]
        self._begin(("backward", forward, nodes) if forward >= 0 else object(), nodes)

    def between(self) -> None:
        """As for the optimizer, or the next batch."""
        if self._can_go_on(0):
            self.first_nodes.append(next_node_number())
            self.forwards.append(-1)
            self._switch(True, PASS)

    def module(self) -> None:
        self._can_go_on(self.is_watching)

    def close(self) -> bool:
        """Whether all of the step's passes are accounted for."""
        self.is_open = False
        watch(True)
        return self.is_whole

    def _begin(self, signature: Hashable, size: int) -> int:
        if not self._can_go_on(1):
            del self.first_nodes[1:], self.forwards[1:]
            return -1
        is_new = signature not in self.numbers
        number = self.numbers.setdefault(signature, len(self.numbers))
        if (
            self.skips_repeats
            and not is_new
            and (number in self.twice or self.watched > SECOND_BELOW)
        ):
            self._switch(False, f"{REPEAT} {number}")
        elif self._can_go_on(size):
            self.twice |= set() if is_new else {number}
            self._switch(True, f"{PASS} {number}")
        return number

    def _can_go_on(self, more: int) -> bool:
        self.watched += more
        if self.has_grown or self.watched > MOST_WATCHED:
            self.is_whole = self.is_watching = False
            watch(False)
        return self.is_whole

    def _switch(self, is_watching: bool, mark: str) -> None:
        self.is_watching = is_watching
        watch(is_watching)
        self.nvtx.mark(mark)

    def _guard(self, on_main: bool, overdue_s: float, before_bytes: int) -> None:
        """The step is whole all the same if no pass follows, as when it ends with a checkpoint."""
        while self.is_open and self.is_whole:
            time.sleep(LOOK_EVERY_S)
            most = MOST_OVERDUE_GROWTH_BYTES if time.monotonic() > overdue_s else MOST_GROWTH_BYTES
            if _private_bytes() > before_bytes + most and self._is_recording():
                self.has_grown = True
                if not on_main or on_main_thread(lambda: self.is_open and watch(False), 1):
                    return

    def _is_recording(self) -> bool:
        return self.is_open and self.is_watching


def signature_of(given: Any, depth: int = 5) -> Any:
    """What decides a call's work. Numbers are left out, as they mostly count steps."""
    if isinstance(given, torch.Tensor):
        return object() if given.is_nested else (tuple(given.shape), given.dtype)
    if given is None or isinstance(given, bool):
        return given
    if not depth:
        return type(given)
    if isinstance(given, (list, tuple)):
        return tuple(signature_of(each, depth - 1) for each in given)
    # Batches come as dictionaries, and as objects that hold tensors.
    fields = given if isinstance(given, dict) else attributes(given)
    return type(given), tuple(signature_of(each, depth - 1) for each in fields.values())


def attributes(given: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(given, "__dict__"))  # which wakes no proxy
    except (AttributeError, TypeError):
        return {}


def _private_bytes() -> int:
    """Without mapped files and shared memory, such as the batches of a loader's workers."""
    _, resident, shared, *_ = Path("/proc/self/statm").read_text().split()
    return (int(resident) - int(shared)) * resource.getpagesize()

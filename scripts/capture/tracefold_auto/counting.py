"""Chooses the steps whose operators are recorded, for the roofline. The report times none of them.

That is the third traced step of each kind or, in training with `steps`, one more after those.
The recording of a CUDA graph stands for its replays. The annotator calls this under its lock.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from tracefold_auto.faults import reraise_programs, short_cause
from tracefold_auto.interrupts import on_main_thread
from tracefold_auto.lines import Lines
from tracefold_auto.nvtx import Nvtx
from tracefold_auto.passes import Passes

STEPS_BEFORE = 2
MOST_KINDS, MOST_GRAPHS = 16, 256
MAIN_THREAD_S = 1
OWN_PROFILER = "The program runs PyTorch's profiler itself, so its work was not counted."
TOO_LARGE = (
    "The work was not counted: a step runs too many operators that repeat no earlier micro-batch. "
    "For an MFU, give `model_flops`."
)
THREAD_LEFT = "The work was not counted: the thread that ran the counted step ran no other."


class Counting:
    def __init__(self, nvtx: Nvtx, note: Callable[[str], None], is_on: bool, here: Any) -> None:
        """`here` is thread-local. Its `passes` is set on the thread that is observed."""
        self.nvtx, self.note, self.is_on, self.here = nvtx, note, is_on, here
        self.observation: Any = None
        self.lines = Lines(nvtx)
        self.label: str | None = None  # of the step that is observed
        self.seen: Counter[str] = Counter()
        self.counted: set[str] = set()
        self.graphs = 0
        self.follows_counted = self.ends_with_call = False
        self.threads: list[threading.Thread] = []  # of the last steps
        self.began_s = self.step_s = 0.0

    def step_begins(self, label: str, is_extra: bool, may_count: bool, trains: bool) -> None:
        """`is_extra`: it comes after the steps to be timed."""
        is_due = label not in self.counted and self.seen[label] >= STEPS_BEFORE
        is_due &= may_count and len(self.counted) < MOST_KINDS and "mode=graph" not in label
        self._end()
        self.threads = [*self.threads[-STEPS_BEFORE:], threading.current_thread()]
        # An operator that outlasts one observation must not end in the next: torch would crash.
        if (is_extra or is_due) and not self.follows_counted:
            # Only its own thread can end an observation, and one of a pool may never come back.
            self._begin(label, ends_with_call=len(set(self.threads)) > 1 and not trains)
        self.began_s = time.monotonic()

    def step_ends(self, label: str, is_empty: bool) -> None:
        if not is_empty:
            self.seen[label] += 1
            self.step_s = time.monotonic() - self.began_s
            self.follows_counted = self.label is not None
            if self.label is not None:
                self.counted.add(label)
        if self.label is not None:
            self._end(publish=not is_empty)
            self.label = None

    def call_ends(self) -> None:
        if self.here.passes and self.ends_with_call:
            self._end()

    def graph_begins(self) -> None:
        if self.observation is None and self.graphs < MOST_GRAPHS:
            self.graphs += 1
            self._begin(None)

    def graph_ends(self) -> None:
        if self.label is None:
            self._end()

    def tracing_starts(self, *_: Any) -> None:
        """The program has called cudaProfilerStart, and what came before may be in no trace."""
        self.seen.clear()
        self.counted.clear()

    def tracing_stops(self, *_: Any) -> None:
        self._end()

    def yield_to_profiler(self, *_: Any, **__: Any) -> None:
        """There is one profiler, and the program's own use of it must not fail."""
        if self.is_on and not self.counted:
            self.note(OWN_PROFILER)
        self.stop()

    def forked(self) -> None:
        """The profiler is the parent's to end. Here it must only not grow for ever."""
        if self.observation is not None:
            self.observation, self.label, self.is_on, self.here.passes = None, None, False, None
            torch.autograd._enable_record_function(False)
            self.lines.end()

    def stop(self) -> None:
        was_on, self.is_on = self.is_on, False
        self._end()
        if was_on and self.observation is not None and not self.ends_with_call:
            self.note(THREAD_LEFT)

    def _begin(self, label: str | None, ends_with_call: bool = False) -> None:
        if not self.is_on or self.observation is not None:
            return
        if torch.autograd._profiler_enabled():
            self.yield_to_profiler()
            return
        try:
            from tracefold_auto.operators import Observation

            self.observation, self.label = Observation(self.nvtx), label
            self.ends_with_call = ends_with_call
            # A graph's kernels have only the operators that were recorded with them.
            self.here.passes = Passes(self.nvtx, self.step_s, skips_repeats=label is not None)
            self.lines.begin()
        except Exception as error:
            self._give_up(error)

    def _end(self, publish: bool = True) -> None:
        """If its thread cannot be reached, the observation lasts until that one comes."""
        if self.observation is None:
            return
        if self.observation.thread is not threading.current_thread():
            if self.observation.thread is threading.main_thread() and not self.ends_with_call:
                on_main_thread(lambda: self._end(publish), MAIN_THREAD_S)
            return
        observation, self.observation = self.observation, None
        passes, self.here.passes = self.here.passes, None
        try:
            self.lines.end()
            is_whole = passes is not None and passes.close()
            if not observation.end(publish and is_whole) and publish:
                self.is_on = False
                self.note(TOO_LARGE)
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.is_on = False
        reraise_programs(error)
        self.note(
            f"Counting the work failed with {short_cause(error)}. `count_work: false` turns it off."
        )

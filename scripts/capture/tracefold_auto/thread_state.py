"""What one thread is in the middle of."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from tracefold_auto.backward import OUTSIDE, BackwardPass, Log, Place
from tracefold_auto.nvtx import RANGE, Nvtx
from tracefold_auto.passes import Passes


class ThreadState(threading.local):
    def __init__(self, nvtx: Nvtx) -> None:
        self.nvtx = nvtx
        self.place: Place | None = None  # None: in no module
        self.log: Log | None = None  # None: this call tracks no gradients
        self.own_log = Log()
        self.compiled = 0
        self.compiled_run: Any = None  # of the generated code that it is in
        self.backward: BackwardPass | None = None
        self.in_optimizer = self.in_loader = False
        self.optimizer_range: Any = None
        self.recording: list[Callable[[], None]] | None = None  # for a CUDA graph's replays
        self.passes: Passes | None = None  # None: its operators are not being counted

    def open_texts(self) -> tuple[str, ...]:
        texts = self.place.texts if self.place else ()
        if torch._C._current_graph_task_id() != -1:
            shown = self.backward.place.texts if self.backward and not self.place else ()
            return (RANGE + "backward", *shown, *texts)
        return (RANGE + "optimizer",) * (self.optimizer_range is not None) + texts

    def pause_optimizer(self) -> None:
        """step(closure), as Lightning calls it, runs the forward and backward passes inside."""
        if self.optimizer_range is not None:
            self.nvtx.end(self.optimizer_range)
            self.optimizer_range = None

    def resume_optimizer(self) -> None:
        if self.in_optimizer:
            self.optimizer_range = self.nvtx.start(RANGE + "optimizer")

    def restore(
        self,
        place: Place | None,
        in_optimizer: bool,
        in_loader: bool,
        backward: BackwardPass | None,
    ) -> None:
        if self.backward and self.backward is not backward:
            self.backward.close()
        if not in_optimizer:
            self.pause_optimizer()
        self.place, self.backward = place, backward
        self.in_optimizer, self.in_loader = in_optimizer, in_loader
        log = self.own_log
        log.places += [place or OUTSIDE] * (len(log.numbers) - len(log.places))

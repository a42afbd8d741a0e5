"""Cuts a program into steps, as its calls come. Knows nothing of torch.

A step lasts until the next begins, so that it holds the logging or sampling that follows its model.
NVTX wants a range's text at its start. A step that begins with data loading therefore takes the
kind that the loader's last batch had, and is begun again if the model's call shows another.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tracefold_auto.counting import Counting
    from tracefold_auto.memory.recorder import Memory
    from tracefold_auto.nvtx import Nvtx
    from tracefold_auto.window import Window

TRAIN, PREFILL, DECODE, FORWARD = "train", "prefill", "decode", "forward"
STEP = "tracefold step "
# Their memory is kept. One more passes before any is timed, so that the ranks are in step again.
FIRST_STEPS = 2


class Call(NamedTuple):
    """A call of a model, or of a part of one, from outside any other."""

    callee: Hashable
    model: Hashable
    model_name: str
    is_layer: bool  # It has no modules inside, so it hardly is a program's second model.
    tracks_gradients: bool
    in_training_mode: bool
    inference: str  # What its step is called if it does not train.
    parameters: str = ""


@dataclass
class Step:
    label: str
    handle: Any
    is_counted: bool
    calls: dict[Hashable, Call] = field(default_factory=dict)
    backward_passes: int = 0
    optimizers: dict[int, int] = field(default_factory=dict)  # the backward passes before each
    is_finished: bool = False

    @property
    def trains(self) -> bool:
        return self.label.startswith(TRAIN)

    @property
    def awaits_update(self) -> bool:
        has_graph = any(call.tracks_gradients for call in self.calls.values())
        return self.trains and not self.is_finished and (has_graph or self.backward_passes > 0)

    @property
    def is_empty(self) -> bool:
        return not (self.calls or self.backward_passes or self.is_finished)


class Steps:
    def __init__(
        self, nvtx: Nvtx, window: Window | None, counting: Counting, memory: Memory
    ) -> None:
        self.nvtx, self.window, self.counting, self.memory = nvtx, window, counting, memory
        self.current: Step | None = None
        self.count = 0
        self.is_stopped = self.has_optimizer = self.has_backward = False
        self.optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.trained_in_training_mode: dict[Hashable, bool] = {}
        self.never_trained: set[Hashable] = set()
        self.first_model: str | None = None
        self.fed_by: dict[int, str] = {}
        self.last_loader = 0
        self.awaits_training = bool(window and window.order.get("kind") == TRAIN)

    def optimizer_made(self) -> None:
        if self.window and not self.has_optimizer:
            self.window.count_afresh()
        self.has_optimizer = True

    def loading(self, loader: int, tracks_gradients: bool) -> None:
        step = self.current
        if step and (step.is_empty or step.awaits_update):
            return
        may_train = self.has_optimizer and tracks_gradients and not self.count and not step
        label = self.fed_by.pop(loader, TRAIN if may_train else "")
        self.last_loader = loader
        if label.startswith((TRAIN, FORWARD)):
            self._begin(label)
        else:
            self.end()

    def loop_ended(self) -> None:
        if self.current and not self.current.awaits_update:
            self.end()

    def call(self, call: Call) -> None:
        step = self.current
        expects_update = self.has_optimizer or self.has_backward
        if step and step.awaits_update and not expects_update and call.callee in step.calls:
            self.never_trained.add(call.model)  # It only lacks no_grad() and eval().
            step.is_finished = True
        label = self._label(call)
        if self.last_loader not in self.fed_by or label.startswith(TRAIN):
            self.fed_by[self.last_loader] = label
        if not step or not self._continues(step, call, label):
            self._begin(label)
        if self.current:
            self.current.calls.setdefault(call.callee, call)

    def backward(self) -> None:
        step = self.current
        # Without a module's call, this is the first sign of a new step.
        if not step or (step.is_finished and (step.optimizers or not step.calls)):
            self._begin(TRAIN)
        self.has_backward = True
        if step := self.current:
            step.backward_passes += 1
            step.is_finished = not self.has_optimizer
            for call in step.calls.values():
                if call.tracks_gradients:
                    self.trained_in_training_mode[call.model] = call.in_training_mode

    def updated(self, optimizer: object) -> None:
        """A step is finished once each of the loop's optimizers has had its turn."""
        if not (step := self.current):
            return
        if step.optimizers.get(id(optimizer), step.backward_passes) < step.backward_passes:
            for absent in self.optimizers.keys() - step.optimizers.keys():
                self.optimizers.pop(absent, None)
        self.optimizers[id(optimizer)] = optimizer
        step.optimizers[id(optimizer)] = step.backward_passes
        step.is_finished = len(step.optimizers) >= len(self.optimizers)

    def end(self, is_last: bool = False) -> None:
        step, self.current = self.current, None
        if step:
            if step.handle is not None:
                self.nvtx.end(step.handle)
            if self.window and not is_last:
                self.window.stopwatch.lap(None if step.is_empty else step.label)
            self.count += not step.is_empty
            self.memory.step_ends(not (step.is_empty or is_last))
            if not self.window or self.window.is_open:
                self.counting.step_ends(step.label, step.is_empty)
            if self.window and step.is_counted and not step.is_empty:
                self.window.step_ends(is_last, step.trains)

    def _begin(self, label: str) -> None:
        if self.window and not self.current:
            self.window.stopwatch.lap(None)
        self.end()
        if self.is_stopped:
            return
        # One rank may evaluate alone, and all ranks must come to the same count.
        trains, window = label.startswith(TRAIN), self.window
        is_counted = trains or not (self.has_optimizer or self.awaits_training)
        if window and is_counted:
            window.step_begins(trains)
        is_extra = False
        if not window:
            self.counting.step_begins(label, False, True, trains)
        elif window.is_open:
            # Training has an extra step, and so loses none of those asked for.
            is_extra = is_counted and window.has_all_timed
            self.counting.step_begins(label, is_extra, not trains, trains)
        is_early = (window.status.steps if window else self.count) < FIRST_STEPS
        is_skipped = window is not None and not (window.is_open or window.is_taken)
        is_skipped &= not (window and window.stopwatch.is_running)
        is_untimed = is_extra or self.counting.label is not None
        self.memory.step_begins(label, is_early, is_skipped, is_untimed)
        is_shown = not (window and window.is_taken)
        handle = self.nvtx.start(f"{STEP}{label} {self.count}") if is_shown else None
        self.current = Step(label, handle, is_counted)

    def _evaluates(self, call: Call) -> bool:
        return self.trained_in_training_mode.get(call.model, False) and not call.in_training_mode

    def _label(self, call: Call) -> str:
        self.first_model = self.first_model or call.model_name
        may_train = self.has_optimizer or self.has_backward
        if call.inference == FORWARD and call.model not in self.never_trained:
            may_train |= call.in_training_mode
        if call.tracks_gradients and may_train and not self._evaluates(call):
            return TRAIN + call.parameters
        model = "" if call.model_name == self.first_model else f" model={call.model_name}"
        return call.inference + model + call.parameters

    def _continues(self, step: Step, call: Call, label: str) -> bool:
        if step.is_finished:
            return False
        if step.awaits_update:
            return not self._evaluates(call)
        if call.callee in step.calls and not step.trains:
            return False
        if step.trains:  # So far it has only loaded data, or called a teacher.
            is_frozen = call.model not in self.trained_in_training_mode
            return label.startswith(TRAIN) or (is_frozen and label.startswith(FORWARD))
        if step.is_empty:
            return label == step.label
        is_same_model = any(call.model == earlier.model for earlier in step.calls.values())
        return not label.startswith(TRAIN) and (is_same_model or call.is_layer)

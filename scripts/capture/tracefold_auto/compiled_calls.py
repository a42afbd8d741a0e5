"""What happens when the program calls code under torch.compile, and that calls a module."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch

from tracefold_auto.backward import OUTSIDE, Place
from tracefold_auto.compilations import CALL
from tracefold_auto.intent import has_training_code
from tracefold_auto.steps import FORWARD, Call

if TYPE_CHECKING:
    from tracefold_auto.annotator import After, Annotator

NOT_INDUCTOR = "Code under torch.compile has layers only with Inductor and its Python wrapper."

next_node_number = torch._C._autograd._get_sequence_nr


class CompiledCalls:
    def __init__(self, annotator: Annotator) -> None:
        self.annotator, self.has_layers = annotator, False
        self.has_weights = False

    def weight_made(self, *_: object) -> None:
        self.has_weights = True

    def _has_compiled(self) -> None:
        """Before any weight, that is a warm-up: Megatron-LM's would fill the steps asked for."""
        window, steps = self.annotator.window, self.annotator.steps
        is_early = not (self.has_weights or steps.has_optimizer)
        if window and not window.is_open and is_early and has_training_code():
            window.count_afresh()

    def code(self, name: str, holds_modules: bool) -> After:
        annotator, here = self.annotator, self.annotator.here
        is_inner = here.compiled or here.in_optimizer or annotator.busy
        is_outermost = here.place is None and not is_inner
        if is_outermost and not here.in_loader:
            tracks = torch.is_grad_enabled() and annotator.steps.has_optimizer
            # Its arguments are not seen, so the analysis has only its launches to go by.
            annotator.announce(Call(name, name, name, False, tracks, True, FORWARD), tuple)
        is_shown = annotator.compilations.has_breaks and not (here.compiled or annotator.is_asleep)
        handle = annotator.nvtx.start(CALL) if is_shown else None
        here.compiled += 1

        def after() -> None:
            here.compiled -= 1
            if handle is not None:
                annotator.nvtx.end(handle)
            window = annotator.window
            step = annotator.status.steps if window else annotator.steps.count  # as `skip` counts
            with suppress(AttributeError, KeyError):  # Another Dynamo may log otherwise.
                if annotator.compilations.look(step, not window or window.is_open):
                    self._has_compiled()
            if not window:
                annotator.compilations.write()
            if holds_modules and not self.has_layers and annotator.status.order["traced"]:
                annotator.note(NOT_INDUCTOR)
            if is_outermost:
                annotator.call_ends()

        return after

    def module(self, module: Any, /, *_: Any, **__: Any) -> After:
        """A call that no graph holds, as around a graph break. It begins no step."""
        annotator = self.annotator
        here, was_in = annotator.here, annotator.here.place
        is_torchs = type(module).__module__.startswith(("torch.fx", "torch._dynamo"))
        if is_torchs or here.in_loader or torch.compiler.is_compiling():
            return None
        outer = was_in or OUTSIDE
        named = annotator.names.inner(module) if was_in else annotator.names.outermost(module)
        place, named.called_from = outer.enter(named.text), outer
        handle = None if place is outer else annotator.nvtx.start(named.text)
        if was_in is None:
            here.own_log.trim()
            here.log = here.own_log if torch.is_grad_enabled() else None

        def move(to: Place | None) -> None:
            here.place = to
            if here.log:
                here.log.numbers.append(next_node_number())
                here.log.places.append(to or OUTSIDE)

        def after() -> None:
            if handle is not None:
                annotator.nvtx.end(handle)
            move(was_in)

        move(place)
        return after

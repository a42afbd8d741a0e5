"""What happens when the program calls a model, autograd, an optimizer or a data loader.

Most methods take the arguments of the call, and return what to do after it.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from tracefold_auto.backward import OUTSIDE, BackwardPass, Place, in_running_order
from tracefold_auto.compilations import Compilations
from tracefold_auto.counting import Counting
from tracefold_auto.garbage import collection_ranges
from tracefold_auto.intent import MAY_TRAIN_LATER, has_training_code, own_files
from tracefold_auto.kinds import Kinds
from tracefold_auto.loaders import is_exhausted, is_loader_worker
from tracefold_auto.memory.recorder import Memory
from tracefold_auto.names import Names
from tracefold_auto.nvtx import NOTE, RANGE, Nvtx
from tracefold_auto.passes import signature_of
from tracefold_auto.status import Status
from tracefold_auto.steps import Call, Steps
from tracefold_auto.tape import Tapes
from tracefold_auto.thread_state import ThreadState
from tracefold_auto.window import Window

if TYPE_CHECKING:  # Python 3.8 cannot evaluate it.
    After = Callable[[], object] | None

GRAPH = " mode=graph"


class Annotator:
    def __init__(self, status: Status, nvtx: Nvtx) -> None:
        self.names, self.tapes = Names(), Tapes(nvtx)
        self.memory = Memory(status, self.tapes.nvtx, self.names)
        self.status, self.nvtx = status, self.memory.nvtx
        self.is_on = True
        self.here, self.kinds = ThreadState(self.nvtx), Kinds()
        self.memory.here = self.here
        self.compilations = Compilations(nvtx)
        self.has_gpu = any(Path("/dev").glob("nvidia[0-9]*"))
        counts = status.order["traced"] and status.order.get("count_work", False)
        self.counting = Counting(self.tapes.nvtx, self.note, counts, self.here)
        self.on_collection = collection_ranges(nvtx)
        self.start_afresh()

    def forked(self) -> None:
        self.counting.forked()
        self.memory.start_afresh()
        self._ignore_collections()
        self.status.start_afresh()
        self.start_afresh()

    def start_afresh(self) -> None:
        """A forked process counts its own steps."""
        self.lock = threading.RLock()  # for steps and counting
        self.window: Window | None = None
        if self.status.order["steps"]:
            self.window = Window(self.status, self.nvtx, self._steps_taken, self._end_idle_step)
        had_optimizer = hasattr(self, "steps") and self.steps.has_optimizer
        self.steps: Steps = Steps(self.nvtx, self.window, self.counting, self.memory)
        self.steps.has_optimizer = had_optimizer
        self.busy: list[int] = []  # The thread of each outermost call. Lists are atomic.
        self.stepping_thread = threading.get_ident()
        self.differentiated_twice: object = None
        self.has_update_edge = False
        self.is_asleep = False  # It follows steps, and no layers.

    def note(self, sentence: str) -> None:
        if sentence not in self.status.notes:
            self.status.note(sentence)
            self.nvtx.mark(NOTE + sentence)

    def stop(self) -> None:
        with self.lock:
            self.is_on, self.steps.is_stopped = False, True
            self._ignore_collections()
            self.steps.end(is_last=True)
            self.counting.stop()

    def _ignore_collections(self) -> None:
        with suppress(ValueError):
            gc.callbacks.remove(self.on_collection)

    def recover(
        self,
        place: Place | None,
        in_optimizer: bool,
        in_loader: bool,
        backward: BackwardPass | None,
    ) -> None:
        """Back to how a call began: a signal handler may raise anywhere, even amid its `after`."""
        self.here.restore(place, in_optimizer, in_loader, backward)
        if place is None and (backward is None or backward.is_over):
            while threading.get_ident() in self.busy:
                self.busy.remove(threading.get_ident())

    def _write_late(self) -> None:
        """What came before nsys started, and takes too long to write in a timed step."""
        self.compilations.write()
        self.tapes.write()

    def _steps_taken(self) -> None:
        self.counting.stop()
        self._write_late()
        steps = self.steps
        if not (steps.has_optimizer or steps.has_backward) and has_training_code():
            self.note(MAY_TRAIN_LATER)

    def _end_idle_step(self) -> None:
        with self.lock:
            if not self.busy:
                self.steps.loop_ended()

    def process_ends(self) -> None:
        step = self.steps.current
        if step and step.backward_passes > 1 and not self.steps.count and not step.optimizers:
            self.note("No optimizer's step() was seen, so all backward passes count as one step.")
        self.memory.process_ends()
        self.stop()
        self._write_late()
        if self.status.order.get("watch_imports"):
            self.status.tell(imported=[str(path.absolute()) for path in own_files()])
        if self.window:
            self.window.process_ends()

    def tell_steps(self, event: Callable[..., None], *arguments: object) -> None:
        if self.here.recording is not None:
            self.here.recording.append(partial(event, *arguments))
            return
        # What runs before the program's first use of the GPU is set-up.
        if self.has_gpu and not torch.cuda.is_initialized():
            return
        with self.lock:
            if self.busy and not (event == self.steps.call and self._is_request(*arguments)):
                return
            self.stepping_thread, before = threading.get_ident(), self.steps.current
            event(*arguments)
            step = self.steps.current
            if step is None or step is before:
                return
            self.is_asleep = bool(self.window and self.window.stopwatch.is_running)
            if self.on_collection not in gc.callbacks:
                gc.callbacks.insert(0, self.on_collection)
        # Ranks begin a step at different points: a pipeline's later stage has by then received
        # from the one before. But they all come to the update without needing each other.
        if (window := self.window) and (
            window.is_alone or not (step.trains and self.has_update_edge)
        ):
            window.edge(is_evaluation=self.steps.has_backward and not step.trains)

    def _is_request(self, call: Any) -> bool:
        """Threads that serve one model may overlap without end. Each call is a step anyway."""
        step, trains = self.steps.current, self.steps.has_optimizer or self.steps.has_backward
        return step is not None and call.callee in step.calls and not trains

    def announce(self, call: Call, signature: Callable[[], object]) -> None:
        if self.here.recording is not None:
            call = call._replace(parameters=GRAPH)
        self.tell_steps(self.steps.call, call)
        if self.here.passes:
            self.here.passes.forward((call.callee, call.tracks_gradients, signature()))

    def outermost_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> After:
        """Sets `here.place`, unless the call is to get no ranges."""
        here = self.here
        if is_loader_worker():
            self.stop()
            return None
        if here.in_loader or torch.compiler.is_compiling() or torch._C._get_tracing_state():
            return None
        named = self.names.outermost(module)
        here.own_log.trim()
        here.log = here.own_log if torch.is_grad_enabled() else None
        if (backward := here.backward) and not backward.is_over:
            # Activation checkpointing runs a module again, from within one of its later nodes.
            interrupted, here.place = backward.place, named.called_from or OUTSIDE
            backward.show(here.place)
            return partial(self._leave_modules, partial(backward.show, interrupted))
        here.pause_optimizer()
        if named.has_weights:
            tracks = torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters())
            kind = self.kinds.of(named.model, args, kwargs)
            is_layer = not module._modules
            facts = named.model, named.model_name, is_layer, tracks, module.training, kind
            self.announce(Call(id(module), *facts), lambda: signature_of((args, kwargs)))
            self.memory.model_called(args, kwargs)
        here.place = OUTSIDE
        return partial(self._leave_modules, self._be_busy() if named.has_weights else None)

    def _leave_modules(self, then: After) -> None:
        here = self.here
        here.place = None
        if here.log:
            here.log.places[-1] = OUTSIDE
        if then:
            then()

    def _be_busy(self) -> Callable[[], None]:
        """While a model or autograd runs, what other threads do for it begins no step."""
        thread, busy = threading.get_ident(), self.busy
        busy.append(thread)

        def rest() -> None:
            with suppress(ValueError):
                busy.remove(thread)
            self.call_ends()

        return rest

    def call_ends(self) -> None:
        if self.window:
            self.window.call_ends()
        if self.here.passes:
            with self.lock:
                self.counting.call_ends()

    def backward(self, _engine: object, *args: Any, **kwargs: Any) -> After:
        here, outer = self.here, self.here.backward
        names = ("tensors", "grad_tensors", "keep_graph", "create_graph")
        given = {**dict(zip(names, args)), **kwargs}  # noqa: B905
        outer = outer if outer and not outer.is_over else None
        if here.place is not None:  # A module's own use of autograd stays under that module.
            self._note_if_twice(given)
            return partial(self.nvtx.end, self.nvtx.start(RANGE + "backward"))
        own, interrupted = BackwardPass(self.nvtx, here), outer.place if outer else OUTSIDE
        if outer:  # Reentrant checkpointing.
            outer.show(OUTSIDE)
        else:
            here.pause_optimizer()
            self.tell_steps(self.steps.backward)
        nodes = [] if self.is_asleep else in_running_order(given["tensors"])
        if self.differentiated_twice is None or self.differentiated_twice is not self.steps.current:
            own.divide(nodes, here.own_log)
        if here.passes and nodes and not outer:
            here.passes.backward(nodes[0][0], len(nodes))
        self._note_if_twice(given)
        handle = None if outer else self.nvtx.start(RANGE + "backward")
        here.backward, rest = own, self._be_busy()

        def after() -> None:
            own.close()
            here.backward = outer
            rest()
            if given.get("keep_graph"):
                own.unhook()
            own.hooks.clear()
            if outer:
                outer.show(interrupted)
            else:
                self.nvtx.end(handle)
                self._between_passes()
                here.resume_optimizer()

        return after

    def _between_passes(self) -> None:
        if self.here.passes and threading.get_ident() not in self.busy:
            self.here.passes.between()

    def _note_if_twice(self, given: dict[str, Any]) -> None:
        """The nodes that autograd's thread makes have numbers of its own, which would mislead."""
        if given.get("create_graph"):
            self.differentiated_twice = self.steps.current
            self.note(
                "A backward pass through gradients (create_graph=True) is not divided into layers."
            )

    def optimizer_made(self) -> None:
        with self.lock:
            self.steps.optimizer_made()

    def optimizer(self, optimizer: object, *_: Any, **__: Any) -> After:
        here = self.here
        self.memory.owners.optimizers[id(optimizer)] = optimizer
        if here.in_optimizer:
            return None
        self.optimizer_made()
        step, is_in_backward = self.steps.current, here.backward and not here.backward.is_over
        if here.recording is None and not is_in_backward and here.place is None:
            self._between_passes()
            if self.window and step and (step.is_finished or not step.optimizers):
                self.has_update_edge = True
                self.window.edge()
        here.in_optimizer = True
        here.resume_optimizer()

        def after() -> None:
            here.pause_optimizer()
            here.in_optimizer = False
            if here.recording is None:  # Also from a hook, in the middle of the backward pass.
                with self.lock:
                    self.steps.updated(optimizer)
            else:
                here.recording.append(partial(self.steps.updated, optimizer))

        return after

    def scaled_optimizer(self, _scaler: object, *args: Any, **kwargs: Any) -> After:
        """A GradScaler may skip the update, and the step is over all the same."""
        return self.optimizer(args[0] if args else kwargs["optimizer"])

    def loader(self, batches: Any) -> After:
        here = self.here
        if here.in_loader or is_loader_worker():
            return None
        # A thread that fetches ahead says nothing about where steps begin.
        paces = threading.get_ident() == self.stepping_thread and here.place is None
        if paces and is_exhausted(batches):
            self.tell_steps(self.steps.loop_ended)
        elif paces:
            self.tell_steps(self.steps.loading, id(batches._dataset), torch.is_grad_enabled())
        self._between_passes()
        handle, yielded = self.nvtx.start(RANGE + "data loader"), batches._num_yielded
        here.in_loader = True

        def after() -> None:
            here.in_loader = False
            self.nvtx.end(handle)
            if paces and batches._num_yielded == yielded:
                self.tell_steps(self.steps.loop_ended)

        return after

    def generation(self, *_: Any, **__: Any) -> After:
        """What comes between two calls, such as a wait for a request, is part of no step."""
        return partial(self.tell_steps, self.steps.loop_ended)

    def locked(self, action: Callable[..., None]) -> Callable[..., None]:
        def run(*args: Any, **kwargs: Any) -> None:
            with self.lock:
                action(*args, **kwargs)

        return run

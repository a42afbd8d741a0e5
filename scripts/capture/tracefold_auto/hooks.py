"""Puts the annotator into torch, where neither the program nor torch.compile will notice it.

Module hooks would not do: they make torch.compile warn and guard, and turn off fused paths.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch

from tracefold_auto import interrupts
from tracefold_auto.annotator import Annotator
from tracefold_auto.compiled_calls import CompiledCalls
from tracefold_auto.faults import reraise_programs, short_cause
from tracefold_auto.graph_calls import GraphCalls
from tracefold_auto.imports import on_import
from tracefold_auto.inductor import Inductor
from tracefold_auto.lines import Lines
from tracefold_auto.nvtx import SILENT, find_nvtx
from tracefold_auto.status import Status

if TYPE_CHECKING:
    from tracefold_auto.annotator import After

# While torch.compile traces a wrapper, this is true, and so the wrapper leaves no trace.
is_dynamo_compiling = torch.compiler.is_dynamo_compiling
set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
backward_pass = torch._C._current_graph_task_id  # in which checkpointing calls modules again
next_node_number = torch._C._autograd._get_sequence_nr

installed: Hooks | None = None


def install(status: Status) -> None:
    nvtx = find_nvtx() if status.order["traced"] else SILENT
    if nvtx is None:
        status.note("The program was not annotated: its PyTorch was built without NVTX.")
        return
    hooks = Hooks(Annotator(status, nvtx))
    if status.order.get("trial"):
        hooks.install_trial()
    hooks.safely(hooks.install)


class Hooks:
    def __init__(self, annotator: Annotator) -> None:
        self.annotator, self.compiled_calls = annotator, CompiledCalls(annotator)
        self.trials_wrappers: list[Any] = []
        self.engine: Any = type("_ImperativeEngine", (torch._C._ImperativeEngine,), {})

    def install_trial(self) -> None:
        """First, so that the annotator sees each call as the program makes it."""
        from tracefold_auto.trial.measuring import Measuring
        from tracefold_auto.trial.models import Models

        measuring = Measuring(self.annotator.status, self.annotator.here)
        measuring.install()
        models = Models(measuring.changes, self.annotator.here, measuring.output)
        torch.nn.Module.__call__ = models.around_modules(torch.nn.Module.__call__)  # type: ignore[method-assign]
        self.trials_wrappers.append(torch.nn.Module.__call__)
        self.wrap(self.engine, "run_backward", measuring.backward)
        self.wrap(torch.amp.GradScaler, "scale", measuring.scale)

    def install(self) -> None:
        global installed
        installed, annotator, graph = self, self.annotator, torch.cuda.CUDAGraph
        torch.nn.Module.__call__ = self._around_modules(torch.nn.Module.__call__)  # type: ignore[method-assign]

        # Not torch.autograd.backward: Megatron-LM calls the engine itself.
        self.wrap(self.engine, "run_backward", annotator.backward)
        torch.autograd.Variable._execution_engine = self.engine()

        # Every optimizer's class has its step() wrapped by this, when its first instance is made.
        profiled = torch.optim.Optimizer.profile_hook_step

        def profile_hook_step(step: Any) -> Any:
            self.safely(annotator.optimizer_made)
            return _around_optimizer(profiled(step))

        self.step_optimizer = self._around(_call, lambda _, *args, **__: annotator.optimizer(*args))

        torch.optim.Optimizer.profile_hook_step = staticmethod(profile_hook_step)  # type: ignore[method-assign, assignment]
        self.wrap(torch.amp.GradScaler, "step", annotator.scaled_optimizer)
        self.wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", annotator.loader)
        modules = torch.nn.modules.module
        modules.register_module_parameter_registration_hook(self.compiled_calls.weight_made)
        graph_calls = GraphCalls(annotator)
        self.wrap(graph, "capture_begin", graph_calls.recording)
        self.wrap(graph, "capture_end", graph_calls.recorded)
        self.wrap(graph, "replay", graph_calls.replay)
        self._share_the_profiler()
        # Also on ranks without nsys: some of Inductor's passes wait for all ranks to compile.
        self.inductor = None if annotator.status.order.get("trial") else Inductor(self)
        os.register_at_fork(after_in_child=lambda: self.safely(annotator.forked))
        atexit.register(annotator.process_ends)
        for name, action in {
            "torch._dynamo.eval_frame": self._hide_from_dynamo,
            "transformers.generation.utils": self._follow_generate,
            "tracefold_annotate": self._yield_to_markers,
        }.items():
            on_import(name, functools.partial(self.safely, action))

    def _share_the_profiler(self) -> None:
        counting, locked, autograd = self.annotator.counting, self.annotator.locked, torch.autograd
        owners: list[tuple[Any, str, Callable[..., None]]] = [
            (autograd.profiler, "_prepare_profiler", counting.yield_to_profiler),
            (autograd.profiler, "_enable_profiler", counting.yield_to_profiler),
            (getattr(torch._C, "_cudart", None), "cudaProfilerStart", counting.tracing_starts),
            (getattr(torch._C, "_cudart", None), "cudaProfilerStop", counting.tracing_stops),
        ]
        for owner, name, before in owners:
            if counting.is_on and hasattr(owner, name):
                self.wrap(owner, name, locked(before))
        on_import(
            "torch.autograd.profiler_legacy",
            lambda legacy: self.safely(
                self.wrap, legacy, "_enable_profiler_legacy", locked(counting.yield_to_profiler)
            ),
        )

    def safely(self, action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A fault of the annotator ends the annotation, and never the program."""
        compiler = set_eval_frame(None)  # Or torch.compile would compile the annotator.
        try:
            return action(*args, **kwargs)
        except Exception as error:
            reraise_programs(error)
            self._give_up(error)
            return None
        finally:
            set_eval_frame(compiler)

    def _give_up(self, error: Exception) -> None:
        cause = short_cause(error)
        with suppress(Exception):
            self.annotator.stop()
        with suppress(Exception):
            self.annotator.note(
                f"Annotating failed with {cause}, so the rest of the program ran without it. "
                "`annotate: false` turns it off."
            )
        if (status := self.annotator.status).order.get("trial"):  # Nothing else would end it.
            status.tell(error={"text": f"tracefold failed: {cause}", "is_out_of_memory": False})
            os._exit(1)

    def wrap(self, owner: type, name: str, before: Callable[..., After]) -> None:
        setattr(owner, name, self._around(getattr(owner, name), before))

    def _around(self, original: Any, before: Callable[..., After]) -> Any:
        annotator, safely, here = self.annotator, self.safely, self.annotator.here

        @functools.wraps(original)
        def annotated(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or not annotator.is_on:
                return original(*args, **kwargs)
            was_in = here.place, here.in_optimizer, here.in_loader, here.backward
            try:
                after = safely(before, *args, **kwargs)
                try:
                    return original(*args, **kwargs)
                finally:
                    if after:
                        safely(after)
            except BaseException:
                safely(annotator.recover, *was_in)
                raise

        return annotated

    def _around_modules(self, original: Any) -> Any:
        """This runs for every module, so its usual path calls no other Python."""
        annotator, safely = self.annotator, self.safely
        here, names, start, end = annotator.here, annotator.names, *annotator.nvtx[:2]
        known, in_compiled = names.of.get, self._around(original, self.compiled_calls.module)

        # PyTorch's profiler looks for the module under the name `self`.
        @functools.wraps(original)
        def annotated(self: Any, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or not annotator.is_on:
                return original(self, *args, **kwargs)
            if here.compiled:
                return (original if annotator.is_asleep else in_compiled)(self, *args, **kwargs)
            outer = was_in = here.place
            if annotator.is_asleep and (outer is not None or backward_pass() != -1):
                return original(self, *args, **kwargs)
            after = handle = log = None
            try:
                try:
                    if outer is None:
                        after = safely(annotator.outermost_module, self, args, kwargs)
                        outer = here.place
                    named = outer and (known(id(self)) or safely(names.add, self))
                    if named and outer:
                        place = outer.inner.get(named.text) or outer.enter(named.text)
                        here.place, named.called_from, log = place, outer, here.log
                        if log:
                            log.numbers.append(next_node_number())
                            log.places.append(place)
                        if here.passes:
                            safely(here.passes.module)
                        if place is not outer:
                            handle = start(named.text)
                    return original(self, *args, **kwargs)
                finally:
                    if handle is not None:
                        end(handle)
                    here.place = outer
                    if log and outer:
                        log.numbers.append(next_node_number())
                        log.places.append(outer)
                    if after:
                        safely(after)
            except BaseException:
                safely(annotator.recover, was_in, here.in_optimizer, here.in_loader, here.backward)
                raise

        return annotated

    def _hide_from_dynamo(self, eval_frame: Any) -> None:
        """After a graph break these frames run as they are, and what they wrap is compiled."""
        # All the wrappers of a kind share their code.
        wrappers = [self._around(print, print), self._around_modules(print)]
        wrappers += [_around_optimizer(print), *self.trials_wrappers, Lines.trace, Inductor.safely]
        for function in (*wrappers, _call, Hooks.safely, interrupts.handle, interrupts.is_exiting):
            eval_frame.skip_code(function.__code__)
        self.wrap(eval_frame.OptimizeContext, "__call__", self._follow_compiled)

    def _follow_compiled(self, context: Any, fn: Any) -> After:
        if self.inductor:
            self.inductor.safely(self.inductor.use_own_cache)
        if any(isinstance(hook, Compiled) for hook in context.enter_exit_hooks):
            return None
        module = getattr(fn, "__self__", fn)
        is_module = isinstance(module, torch.nn.Module)
        name = type(module).__name__ if is_module else getattr(fn, "__name__", "compiled")
        context.enter_exit_hooks.append(Compiled(self, name, is_module and bool(module._modules)))
        return None

    def _follow_generate(self, generation: Any) -> None:
        if hasattr(getattr(generation, "GenerationMixin", None), "generate"):
            self.wrap(generation.GenerationMixin, "generate", self.annotator.generation)

    def _yield_to_markers(self, _helper: object) -> None:
        self.annotator.stop()
        if self.annotator.window:
            self.annotator.note("A program that imports tracefold_annotate marks its own steps.")


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _around_optimizer(original: Any) -> Any:
    """cloudpickle copies this with a script's own optimizer class, so it holds nothing of ours."""
    module = __name__

    @functools.wraps(original)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            hooks = getattr(sys.modules.get(module), "installed", None)
            if hooks:
                return hooks.step_optimizer(original, *args, **kwargs)
        return original(*args, **kwargs)

    return annotated


class Compiled:
    """torch.compile calls this as compiled code is entered, and its result as that is left."""

    def __init__(self, hooks: Hooks, name: str, holds_modules: bool) -> None:
        self.hooks = hooks
        self.enter = functools.partial(hooks.compiled_calls.code, name, holds_modules)

    def __call__(self) -> Callable[[], object]:
        return (self.hooks.annotator.is_on and self.hooks.safely(self.enter)) or (lambda: None)

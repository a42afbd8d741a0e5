"""Chooses the steps whose memory is recorded, and notes the last request that failed.

The first steps are watched, since most programs that run out of memory do so there. Two are kept if
`steps` skips them. So are the counted step and a CUDA graph's recording, which nothing times
either. Of each kind of step the fullest is written, but the first only if there is no other: it
tunes, compiles and has no optimizer state.
"""

from __future__ import annotations

import gzip
import json
import math
import os
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import torch

from tracefold_auto.faults import reraise_programs, short_cause
from tracefold_auto.kinds import CACHES
from tracefold_auto.memory.allocator import MOST_ENTRIES, Allocator
from tracefold_auto.memory.history import blocks_of
from tracefold_auto.memory.owners import Owners, tensors_in
from tracefold_auto.names import Names
from tracefold_auto.nvtx import RANGE, Nvtx
from tracefold_auto.status import Status

if TYPE_CHECKING:
    from tracefold_auto.memory.history import Mark
    from tracefold_auto.memory.owners import Found

FORMAT = 1
GRAPH = "graph"
MOST_WATCHED, MOST_KINDS, MOST_SIGHTINGS = 16, 16, 12  # The first is of each kind of step.
OWN_HISTORY = "the program records the allocator's history itself"
NOT_NATIVE = "the program does not use PyTorch's native allocator"


set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame


class Handle(int):
    """Has an identity of its own. While nsys does not record, all ranges may have one number."""


@dataclass
class Recording:
    label: str
    is_kept: bool
    marks: deque[Mark]
    sightings: list[tuple[float, Found]] = field(default_factory=list)
    looks: int = 0
    facts: dict[str, Any] = field(default_factory=dict)
    caches: list[Any] = field(default_factory=list)  # only while the model that got them runs
    open: dict[int, str] = field(default_factory=dict)
    modules: dict[str, Any] = field(default_factory=dict)  # under FSDP, by name


def guarded(method: Callable[..., None]) -> Callable[..., None]:
    """A fault here ends only the recording of memory."""

    @wraps(method)
    def run(self: Memory, *args: Any) -> None:
        if self.is_on and self.allocator.is_in_use():
            compiler = set_eval_frame(None)  # Or torch.compile would compile this.
            try:
                with self.lock:
                    method(self, *args)
            except Exception as error:
                reraise_programs(error)
                self.give_up(f"recording it failed with {short_cause(error)}")
            finally:
                set_eval_frame(compiler)

    return run


class Memory:
    here: Any  # the annotator's state of this thread

    def __init__(self, status: Status, nvtx: Nvtx, names: Names) -> None:
        self.status, self.plain, self.allocator = status, nvtx, Allocator()
        self.owners = Owners(names, self.allocator.device_type)
        # These are turned to Python code and back, so that a timed step runs none.
        self.nvtx = nvtx._replace(start=partial(nvtx.start), end=partial(nvtx.end))
        self.recording: Recording | None = None
        self.is_on = False
        self.start_afresh()
        if self.is_on:
            self.allocator.watch(self.request_failed, self._yield_history)

    def start_afresh(self) -> None:
        """Also in a forked process, which must not touch its parent's allocator."""
        self.is_on = not self.status.order.get("trial") and self.recording is None
        self.lock = threading.RLock()
        self._follow_ranges(None)
        self.seen: Counter[str] = Counter()
        self.unrecorded: set[str] = set()  # the kinds of step since the last recording
        self.high_water = (0, 0, 0)
        self.written: dict[str, Any] = {"format": FORMAT, "steps": {}, "higher": {}}

    def step_begins(self, label: str, is_early: bool, is_skipped: bool, is_counted: bool) -> None:
        """`is_skipped`: it comes before the traced steps, and is not timed."""
        if self.written.get("failure"):  # The program has got over it.
            self._forget_failure()
        if is_counted or ((is_early or is_skipped) and self.seen[label] < MOST_WATCHED):
            self._begin(label, is_counted or (is_early and is_skipped and self.seen[label] < 2))
        if self.recording is None:
            self.unrecorded.add(label)

    def step_ends(self, is_whole: bool) -> None:
        if self.recording:
            self._end(is_whole)

    def graph_begins(self) -> None:
        if self.recording is None and self.seen[GRAPH] < MOST_WATCHED:
            self._begin(GRAPH, True)

    def graph_ends(self) -> None:
        if self.recording and self.recording.label == GRAPH:
            self._end(True)

    def model_called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.recording:
            self._see_arguments(self.recording, args, kwargs)

    @guarded
    def request_failed(self, device: int, size: int | None) -> None:
        """The allocator calls this before it raises, while all is still in its place."""
        self.owners.search()
        own = self.recording or Recording("", False, deque())
        failure, own.is_kept = self._read(own, device), False
        failure.update(request_bytes=size, failed_in=list(own.open.values()) or self._running())
        self.written["failure"] = failure
        self._write()

    @guarded
    def process_ends(self) -> None:
        # CUDA's libraries allocate for themselves, and fail in their own words.
        error = str(getattr(sys, "last_value", "")).lower()
        if ("out of memory" in error or "alloc_failed" in error) and "failure" not in self.written:
            self.request_failed(torch.cuda.current_device(), None)
        if self.allocator.is_native():
            self._read_high_water()
        self._write()

    def give_up(self, why: str) -> None:
        self.is_on, self.written["why_unknown"] = False, why
        self._follow_ranges(None)
        try:
            self.allocator.record(False)
            self._write()
        except Exception as error:
            reraise_programs(error)

    @guarded
    def _begin(self, label: str, is_kept: bool) -> None:
        if not self.allocator.is_native():
            self.give_up(NOT_NATIVE)
        elif self.allocator.has_programs_history():
            self.written["why_unknown"] = OWN_HISTORY
        elif label in self.seen or len(self.seen) < MOST_KINDS:
            own = Recording(label, is_kept, deque(maxlen=MOST_ENTRIES))
            if is_kept:
                self._read_high_water()
                if not self.written["steps"] and not self.owners.names.of:
                    self.owners.search()
                own.sightings.append((0, self.owners.find()))
                if torch.distributed.is_available() and torch.distributed.is_initialized():
                    own.modules = {layers[-1]: module for module, layers in self.owners.modules()}
            self.allocator.record(True)
            self._follow_ranges(own)

    @guarded
    def _end(self, is_whole: bool) -> None:
        if not (own := self.recording):
            return
        self.seen[own.label] += is_whole
        step = None
        if is_whole and own.is_kept:
            step = self._read(own, self._read_high_water())
        elif is_whole:
            self.unrecorded.add(own.label)
        self._follow_ranges(None)
        self.allocator.record(False)
        if step:
            step["is_first"] = self.seen[own.label] == 1 and own.label != GRAPH
            last = self.written["steps"].setdefault(own.label, step)
            if last["is_first"] or step["requested_bytes"] >= last["requested_bytes"]:
                self.written["steps"][own.label] = step
            self._write()

    @guarded
    def _yield_history(self) -> None:
        if self.recording:
            self.written["why_unknown"] = OWN_HISTORY
            self._end(False)

    @guarded
    def _forget_failure(self) -> None:
        del self.written["failure"]
        self._write()

    def _read(self, own: Recording, device: int) -> dict[str, Any]:
        sightings = [*own.sightings, (math.inf, self.owners.find())]
        snapshot = self.allocator.snapshot()
        entries = snapshot["device_traces"][device] if own is self.recording else []
        if is_cut := len(entries) >= MOST_ENTRIES:
            sightings = [each for each in sightings if each[0] > 1000 * entries[0]["time_us"]]
        segments = [segment for segment in snapshot["segments"] if segment["device"] == device]
        return {
            **blocks_of(segments, entries, list(own.marks), sightings),
            **self.allocator.room(device),
            **own.facts,
            "label": own.label,
            "is_cut": is_cut,
            "weights": self.owners.weight_sizes(),
        }

    def _read_high_water(self) -> int:
        """Returns the fullest GPU. Steps that were not recorded may have been larger."""
        before, self.high_water = self.high_water, self.allocator.high_water()
        has_steady_mark = any(not step["is_first"] for step in self.written["steps"].values())
        if self.high_water[0] > before[0] and len(self.unrecorded) == 1 and has_steady_mark:
            self.written["higher"][self.unrecorded.pop()] = self.high_water[:2]
        self.unrecorded.clear()
        # The program may reset it.
        self.written["high_water"] = max(self.high_water[:2], self.written.get("high_water", ()))
        return self.high_water[2]

    def _write(self) -> None:
        folder = self.status.folder.parents[1] / "memory"
        folder.mkdir(exist_ok=True)
        path = folder / f"{self.status.folder.name}.{os.getpid()}.gz"
        text = json.dumps(self.written, separators=(",", ":"))
        path.with_suffix(".partial").write_bytes(gzip.compress(text.encode(), 3))
        path.with_suffix(".partial").replace(path)

    def _running(self) -> list[str]:
        """The layer that is running, in a step that has no ranges."""
        if torch._C._current_graph_task_id() != -1:
            return ["backward"]
        layers_of = {id(module): layers for module, layers in self.owners.modules()}
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            if frame.f_code is torch.nn.Module._call_impl.__code__:
                return list(layers_of.get(id(frame.f_locals["self"]), ()))
        return []

    def _follow_ranges(self, recording: Recording | None) -> None:
        self.recording = recording
        functions = (self._start, self._stop) if recording else self.plain[:2]
        for turned, function in zip(self.nvtx[:2], functions):  # noqa: B905
            turned.__setstate__((function, (), {}, None))  # type: ignore[attr-defined]

    def _start(self, text: str) -> Any:
        handle = self.plain.start(text)
        handle = Handle(handle) if type(handle) is int else handle
        if (own := self.recording) and text.startswith(RANGE):
            name = own.open[id(handle)] = text[len(RANGE) :]
            own.marks.append((time.time_ns(), name, id(handle), self.here.place is not None))
            if name == "optimizer":
                self._look(own)
            elif name in own.modules:
                self._see_gathered(own, own.modules[name])
        return handle

    def _stop(self, handle: Any) -> None:
        self.plain.end(handle)
        if (own := self.recording) and (name := own.open.pop(id(handle), None)):
            own.marks.append((time.time_ns(), None, id(handle), False))
            if name == "backward":
                self._look(own)
            elif own.caches and not own.open:
                self._see(own, own.caches, "kv_cache", ())
                own.caches = []

    @guarded
    def _look(self, own: Recording) -> None:
        """For the gradients, which are gone by the step's end."""
        own.looks += 1
        if own.is_kept and own.looks <= MOST_SIGHTINGS:
            own.sightings.append((time.time_ns(), self.owners.find()))

    @guarded
    def _see_gathered(self, own: Recording, module: Any) -> None:
        """FSDP has by now put the whole weight in the place of its shard."""
        weight = dict(module._parameters.items()).get("weight", vars(module).get("weight"))
        self._see(own, weight, "gathered_weights", tuple(own.open.values()))

    @guarded
    def _see_arguments(self, own: Recording, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        caches = [kwargs[name] for name in CACHES if kwargs.get(name) is not None]
        self._see(own, caches, "kv_cache", ())
        self._see(own, (args, kwargs), "inputs", ())
        own.caches = caches
        with torch._C.DisableTorchFunction():
            given = [each for each in tensors_in((args, kwargs)) if not each.is_nested]
            size = sum(each.numel() * each.element_size() for each in given)
            own.facts.setdefault(
                "batch", next((len(each) for each in given if each.dim() > 1), None)
            )
        own.facts["input_bytes"] = max(size, own.facts.get("input_bytes", 0))
        own.facts["autocast"] = own.facts.get("autocast") or torch.is_autocast_enabled()

    @guarded
    def _see(self, own: Recording, given: Any, kind: str, layers: tuple[str, ...]) -> None:
        if len(own.sightings) < MOST_ENTRIES // 10:
            found: Found = {}
            self.owners.add(found, given, kind, layers)
            own.sightings.append((time.time_ns(), found))

"""Opens module ranges around the kernels of compiled code, as the eager model would have them.

    tracefold fused <modules>    around a kernel that does the work of several
    tracefold compiled graph     around each graph, once the program has had a graph break

Blocks that are compiled one by one share their code. So the code names a module as the compiled
function reaches it, and each run looks that up in the function's frame.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from tracefold_auto.backward import OUTSIDE, BackwardPass, Place
from tracefold_auto.names import Named, locals_of
from tracefold_auto.nvtx import RANGE

FUSED, GRAPH = "tracefold fused ", "tracefold compiled graph"
MOST_FUSED, MOST_FRAMES = 12, 60
ASLEEP = nullcontext(id)  # Nothing that takes an argument is faster.
SCOPE = "_tracefold_scope"
_KEYS = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s.,'"()\[\]][^.,'"()\[\]]*)""")


class Origin(NamedTuple):
    """Of a kernel."""

    parents: tuple[str, ...]  # the modules around all of its operations, outermost first
    fused: tuple[str, ...]  # those of its operations, if they differ
    line: str
    is_backward: bool


class Scope(NamedTuple):
    """Where a forward graph ran. Its backward graph has the same."""

    place: Place
    anchors: dict[tuple[str, ...], Named]  # the first module on the way to each, by that way


class Graph:
    def __init__(self, origins: list[Origin], annotator: Any, safely: Callable[..., Any]) -> None:
        self.origins, self.annotator, self.safely = origins, annotator, safely
        self.is_backward = any(origin.is_backward for origin in origins)
        self.ways: set[tuple[str, ...]] | None = None  # to the anchors
        self.places: dict[tuple[object, ...], list[Place]] = {}  # of each kernel, by scope

    def run(self) -> AbstractContextManager[Any]:
        annotator = self.annotator
        if annotator.is_asleep or not annotator.is_on or annotator.here.in_loader:
            return ASLEEP
        return self.safely(self._begin, sys._getframe(1)) or ASLEEP

    def _begin(self, frame: FrameType) -> Run | None:
        here = self.annotator.here
        if self.is_backward:
            scope = getattr(torch._C._current_autograd_node(), SCOPE, None)  # type: ignore[attr-defined]
        else:
            scope = self._scope(frame)
        if scope is None:  # Inductor is timing the code.
            return None
        in_backward = here.backward and not here.backward.is_over
        shown = here.place or (here.backward.place if in_backward else OUTSIDE)
        key = (shown, scope.place, *((way, each.text) for way, each in scope.anchors.items()))
        if key not in self.places:
            self.places[key] = [self._place(origin, scope, shown) for origin in self.origins]
        return Run(self, self.places[key])

    def _scope(self, frame: FrameType | None) -> Scope | None:
        context = None
        for _ in range(MOST_FRAMES):
            if frame is None or _calls_graph(frame.f_code):
                break
            if frame.f_code.co_name == "forward" and frame.f_code.co_varnames[:1] == ("ctx",):
                context = context or locals_of(frame)["ctx"]  # which is the backward graph's node
            frame = frame.f_back
        if frame is None or not _calls_graph(frame.f_code):
            return None
        variables = {"L": locals_of(frame), "G": frame.f_globals}
        if self.ways is None:
            named = {name for origin in self.origins for name in (*origin.parents, *origin.fused)}
            self.ways = {_way_to_module(variables, _keys(name)) for name in named} - {()}
        found = {way: _follow(variables, way) for way in self.ways}
        outermost = self.annotator.names.outermost
        anchors = {way: outermost(m) for way, m in found.items() if isinstance(m, torch.nn.Module)}
        scope = Scope(self.annotator.here.place or OUTSIDE, anchors)
        if context is not None:
            setattr(context, SCOPE, scope)
        return scope

    def _place(self, origin: Origin, scope: Scope, shown: Place) -> Place:
        """The ranges that are not open yet, and the list of a fused kernel."""
        place = OUTSIDE
        for text in dict.fromkeys((*scope.place.texts, *self._named(origin.parents, scope))):
            place = place if text in shown.texts else place.enter(text)
        fused = [text[len(RANGE) :] for text in self._named(origin.fused, scope)]
        fused[MOST_FUSED:] = [f"{len(fused) - MOST_FUSED} more"] * (len(fused) > MOST_FUSED)
        return place.enter(FUSED + ", ".join(fused)) if fused else place

    def _named(self, names: tuple[str, ...], scope: Scope) -> Iterator[str]:
        for keys in map(_keys, names):
            for way, anchor in scope.anchors.items():
                module = keys[: len(way)] == way and _follow(anchor.alive(), keys[len(way) :])
                if isinstance(module, torch.nn.Module):
                    yield self.annotator.names.inner(module).text
                    break


class Run:
    def __init__(self, graph: Graph, places: list[Place]) -> None:
        self.graph, self.places, annotator = graph, places, graph.annotator
        self.nvtx, self.here, self.lines = annotator.nvtx, annotator.here, annotator.counting.lines
        self.ranges, self.handle = BackwardPass(self.nvtx, self.here), None
        # A graph that is recorded in parts calls a function for each.
        self.outer, self.here.compiled_run = self.here.compiled_run, self
        if self.outer:
            self.outer.ranges.show(OUTSIDE)
        elif annotator.compilations.has_breaks:
            self.handle = self.nvtx.start(GRAPH)

    def __enter__(self) -> Callable[[int], None]:
        return self._reach

    def __exit__(self, *_: object) -> None:
        self.graph.safely(self._end)

    def _reach(self, kernel: int) -> None:
        if self.lines.is_on:
            self.lines.stand_in(self.graph.origins[kernel].line)
        if (place := self.places[kernel]) is not self.ranges.place:
            self.ranges.show(place)

    def _end(self) -> None:
        self.here.compiled_run = self.outer
        self.ranges.show(OUTSIDE)
        if self.handle is not None:
            self.nvtx.end(self.handle)
        if self.lines.is_on:
            self.lines.stand_in("")


@lru_cache(maxsize=4096)
def _calls_graph(code: CodeType) -> bool:
    return any(name.startswith("__compiled_fn") for name in code.co_names)


def _keys(name: str) -> tuple[str, ...]:
    """`getattr(L['self'].blocks, '0')` and `L['self'].blocks[0]` are L, self, blocks, 0."""
    keys = ("".join(found) for found in _KEYS.findall(name))
    return tuple(key for key in keys if key not in ("getattr", "_modules", "__dict__"))


def _way_to_module(variables: Any, keys: tuple[str, ...]) -> tuple[str, ...]:
    ways = (keys[:length] for length in range(2, len(keys) + 1))
    return next((way for way in ways if isinstance(_follow(variables, way), torch.nn.Module)), ())


def _follow(found: Any, keys: tuple[str, ...]) -> Any:
    """None if they lead nowhere."""
    for key in keys:
        if isinstance(found, torch.nn.Module) and key in found._modules:
            found = found._modules[key]
        elif isinstance(found, (list, tuple)) and key.lstrip("-").isdigit():
            found = found[int(key)] if -len(found) <= int(key) < len(found) else None
        elif isinstance(found, dict):
            found = found.get(key)
        else:
            found = getattr(found, key, None)
    return found

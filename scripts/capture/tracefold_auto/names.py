"""Names modules by their attribute path, and stores nothing on them, as they may be pickled."""

from __future__ import annotations

import gc
import re
import sys
import weakref
from dataclasses import dataclass
from functools import partial
from inspect import CO_OPTIMIZED
from itertools import chain, count
from types import FrameType
from typing import Any

import torch

from tracefold_auto.lines import is_own_file
from tracefold_auto.nvtx import RANGE
from tracefold_auto.passes import attributes

# Where torch.compile, FSDP and activation checkpointing keep the module that they wrap.
WRAPPED = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}

# A search of the heap takes tens of milliseconds, and a program may build a model in every step.
MAX_SEARCHES = 8


@dataclass
class Named:
    text: str
    model: int
    model_name: str
    alive: weakref.ref[Any]
    is_whole: bool  # the model, or a wrapper of it
    has_weights: bool | None = None
    called_from: Any = None  # the Place of its last call in a forward pass


class Names:
    def __init__(self) -> None:
        self.of: dict[int, Named] = {}
        self.searches = self.namesakes = 0
        self.titles: dict[int, str] = {}  # of the models that have run

    def outermost(self, module: torch.nn.Module) -> Named:
        """`model.forward(x)` or `model.generate(x)` call only the parts of a model.

        A module does not know its parent, so the heap is searched for it.
        """
        named = self.of.get(id(module))
        if named is None and self.searches < MAX_SEARCHES and _has_weights(module):
            self.searches += 1
            self.search()
        named = self.of.get(id(module)) or self.add(module)
        if named.has_weights is None:
            named.has_weights = _has_weights(module)
            if named.has_weights and named.is_whole:
                self._tell_apart(named, module)
        return named

    def search(self) -> None:
        self._name_all(_live_modules())

    def inner(self, module: torch.nn.Module) -> Named:
        return self.of.get(id(module)) or self.add(module)

    def _tell_apart(self, named: Named, module: torch.nn.Module) -> None:
        """The first model of a class to run keeps its name. Others add that of their variable."""
        if named.model not in self.titles:
            title = named.model_name
            if title in self.titles.values() and self.namesakes < MAX_SEARCHES:
                self.namesakes += 1
                for _ in range(2):  # It may replace one that is garbage, as in cross-validation.
                    gc.collect()
                taken = set(self.titles.values())
                others = (f"{title} ({each})" for each in chain(_variables(module), count(2)))
                title = next(each for each in chain([title], others) if each not in taken)
            self.titles[named.model] = title
        for each in list(self.of.values()):
            if each.model == named.model:
                each.model_name = self.titles[named.model]
                each.text = RANGE + each.model_name if each.is_whole else each.text

    def _forget(self, key: int, _reference: object) -> None:
        self.of.pop(key, None)
        self.titles.pop(key, None)

    def add(self, module: torch.nn.Module) -> Named:
        self._name(module, set(self.of))
        return self.of[id(module)]

    def _name_all(self, modules: list[torch.nn.Module]) -> None:
        inner = {id(child) for module in modules for _, child in _children(module)}
        roots = [module for module in modules if id(module) not in inner]
        done: set[int] = set()
        # A part that two models share is named after the larger.
        for root in sorted(roots, key=lambda root: -len(_paths(root))):
            self._name(root, done)

    def _name(self, root: torch.nn.Module, done: set[int]) -> None:
        paths = _paths(root)
        model = [module for path, module in paths if not path][-1]
        model_name = _printable(re.sub(r"^FSDP(?=[A-Z])", "", type(model).__name__))
        model_name = self.titles.get(id(model), model_name)
        for path, module in paths:
            if (key := id(module)) not in done:
                done.add(key)
                alive = weakref.ref(module, partial(self._forget, key))
                text = RANGE + (_printable(path) or model_name)
                self.of[key] = Named(text, id(model), model_name, alive, not path)


def _variables(module: torch.nn.Module) -> list[str]:
    """Those of the program's innermost function that hold it, or else attributes of its `self`."""
    frame: FrameType | None = sys._getframe()
    while frame and not is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return []
    own = locals_of(frame)
    holders = own, attributes(own.get("self")), frame.f_globals
    return [key for each in holders for key, value in list(each.items()) if value is module]


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, reading them leaves a copy on the frame, which would keep its tensors."""
    copy, code = frame.f_locals, frame.f_code
    found, is_read = dict(copy), "locals" in code.co_names or "vars" in code.co_names
    if type(copy) is dict and code.co_flags & CO_OPTIMIZED and not is_read:
        copy.clear()
    return found


def _paths(root: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    """Wrappers such as DDP have the path of what they wrap, so that paths match across runs."""
    found, seen = [("", root)], {id(root)}
    for path, module in found:
        children = _children(module)
        for name, child in children:
            if id(child) not in seen:
                seen.add(id(child))
                is_wrapped = name in WRAPPED or (name == "module" and len(children) == 1)
                found.append((path if is_wrapped else f"{path}.{name}".lstrip("."), child))
    return found


def _children(module: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    registered = vars(module).get("_modules") or {}  # It may be half built.
    return [(n, child) for n, child in registered.items() if isinstance(child, torch.nn.Module)]


def _live_modules() -> list[torch.nn.Module]:
    objects = gc.get_objects()
    # By type, as isinstance would wake proxies.
    kinds = {kind for kind in set(map(type, objects)) if torch.nn.Module in kind.__mro__}
    return [found for found in objects if type(found) in kinds]


def _has_weights(module: torch.nn.Module) -> bool:
    """Unlike a loss or an image transform. Frozen TorchScript hides its weights."""
    return isinstance(module, torch.jit.ScriptModule) or any(
        parameter is not None
        for _, part in _paths(module)
        for parameter in (vars(part).get("_parameters") or {}).values()
    )


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()

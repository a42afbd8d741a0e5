"""Names modules by their attribute path, and stores nothing on them, as they may be pickled."""

from __future__ import annotations

import gc
import re
import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tracefold_auto.nvtx import RANGE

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
    has_weights: bool | None = None
    called_from: Any = None  # the Place of its last call in a forward pass


class Names:
    def __init__(self) -> None:
        self.of: dict[int, Named] = {}
        self.searches = 0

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
        return named

    def search(self) -> None:
        self._name_all(_live_modules())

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
        for path, module in paths:
            if (key := id(module)) not in done:
                done.add(key)
                alive = weakref.ref(module, partial(self.of.pop, key))
                text = RANGE + (_printable(path) or model_name)
                self.of[key] = Named(text, id(model), model_name, alive)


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

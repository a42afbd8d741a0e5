"""Finds the addresses of weights, gradients and the like. Keeps no tensor, and runs no operator."""

from __future__ import annotations

import re
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch

from tracefold_auto.names import Names
from tracefold_auto.nvtx import RANGE
from tracefold_auto.passes import attributes

if TYPE_CHECKING:
    Layers = tuple[str, ...]  # from the model inwards
    Found = dict[int, tuple[str, Layers]]  # by address, the kind and whose it is

CACHE_BUFFER = re.compile(r"(^|_)(k|v|kv|key|value)_?cache|cache_(k|v)")
MOST_DEPTH, MOST_ITEMS = 5, 5000


class Owners:
    def __init__(self, names: Names, device_type: str) -> None:
        self.names, self.device_type = names, device_type
        self.optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.uncalled = Names()

    def search(self) -> None:
        """For modules that were not called yet, or only by compiled code."""
        self.uncalled = Names()
        self.uncalled.search()

    def modules(self) -> Iterator[tuple[Any, Layers]]:
        for named in {**self.uncalled.of, **self.names.of}.values():
            if (module := named.alive()) is not None:
                outer = named.called_from.texts if named.called_from else [RANGE + named.model_name]
                yield module, tuple(t[len(RANGE) :] for t in dict.fromkeys([*outer, named.text]))

    def find(self) -> Found:
        found: Found = {}
        weights = self._weights()
        for weight, layers in weights.values():
            self.add(found, weight, "weights", layers)
        for weight, layers in weights.values():
            with torch._C.DisableTorchFunction():
                gradient = weight.grad if weight.is_leaf else None
            self.add(found, (gradient, vars(weight).get("main_grad")), "gradients", layers)
        for optimizer in list(self.optimizers.values()):
            for weight, state in list(attributes(optimizer).get("state", {}).items()):
                self.add(found, state, "optimizer", weights.get(id(weight), (None, ()))[1])
        for module, layers in self.modules():
            for name, buffer in list(vars(module).get("_buffers", {}).items()):
                self.add(
                    found, buffer, "kv_cache" if CACHE_BUFFER.search(name) else "buffers", layers
                )
        return found

    def weight_sizes(self) -> list[tuple[int, int, bool, int]]:
        """How many weights have which elements and bytes an element, and whether they train."""
        with torch._C.DisableTorchFunction():
            each = (weight for weight, _ in self._weights().values() if not weight.is_nested)
            sizes = Counter((w.numel(), w.element_size(), w.requires_grad) for w in each)
        return [(*size, count) for size, count in sizes.items()]

    def _weights(self) -> dict[int, tuple[Any, Layers]]:
        weights: dict[int, tuple[Any, Layers]] = {}
        for module, layers in self.modules():
            for weight in list(vars(module).get("_parameters", {}).values()):
                weights.setdefault(id(weight), (weight, layers))
        for optimizer in list(self.optimizers.values()):
            for group in attributes(optimizer).get("param_groups", ()):
                for weight in group["params"]:
                    weights.setdefault(id(weight), (weight, ()))
        weights.pop(id(None), None)
        return weights

    def add(self, found: Found, given: Any, kind: str, layers: Layers) -> None:
        """A buffer that several layers divide is their common parent's."""
        for tensor in tensors_in(given):
            # A sparse tensor has no address, and nor has a subclass that only wraps others.
            with torch._C.DisableTorchFunction(), suppress(RuntimeError):
                if tensor.device.type == self.device_type and not torch._is_functional_tensor(
                    tensor
                ):
                    offset = int(tensor.storage_offset()) * tensor.element_size()
                    address = tensor.data_ptr() - offset
                    first_kind, first = found.setdefault(address, (kind, layers))
                    if offset and first_kind == kind:
                        found[address] = kind, tuple(name for name in first if name in layers)


def tensors_in(given: Any) -> Iterator[torch.Tensor]:
    """The nearest first. An argument may lead to all of the program's objects."""
    queue = [(given, MOST_DEPTH)]
    for each, depth in queue:
        kind = type(each)  # isinstance would wake proxies
        if issubclass(kind, torch.Tensor):
            if hasattr(kind, "__tensor_flatten__"):  # as a DTensor, or a quantized weight
                queue += [(getattr(each, name), depth) for name in each.__tensor_flatten__()[0]]
            elif kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
                yield each
        elif depth and not issubclass(kind, (torch.nn.Module, type)):
            if not issubclass(kind, (list, tuple)):
                each = dict.values(each if issubclass(kind, dict) else attributes(each))
            queue += [(inner, depth - 1) for inner in islice(each, max(MOST_ITEMS - len(queue), 0))]

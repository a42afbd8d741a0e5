"""Turns the scope paths in XLA's ranges, which hold a JAX model's modules, into levels."""

import re
from dataclasses import dataclass

import numpy as np

from tracefold.core.columns import NONE, Array, is_in
from tracefold.layers.names import BACKWARD, xla_fields
from tracefold.layers.stacks import Stacks
from tracefold.traces.model import Ranges

THUNK = "Thunk"
DERIVATIVE = re.compile(r"(jvp|transpose)\((.*)\)")
JIT = re.compile(r"p?jit\(.*\)")
PARAMETERS = re.compile(r"\[\w+=.*\]$")


@dataclass(frozen=True)
class Scopes:
    """Each distinct start of a scope path acts as one more range, numbered from `first`."""

    first: int
    names: list[str]
    levels: Array  # a row per text, and a last one with none
    thunk_text: Array  # per range below `first`, and one more; NONE if it is no thunk

    def spread(self, stacks: Stacks) -> Stacks:
        """Thunks nest, as in a loop, and the innermost scope path holds those of the others."""
        if not stacks.ranges.size:
            return stacks
        text = self.thunk_text[stacks.ranges]
        last = stacks.last((self.levels != NONE).any(axis=1)[text])
        column = np.arange(text.shape[1])
        before = np.where((column < last[:, None]) & (text == NONE), stacks.ranges, NONE)
        scope = self.levels[np.where(last == NONE, NONE, text[np.arange(len(text)), last])]
        return stacks.joined(before, scope, np.where(column > last[:, None], stacks.ranges, NONE))


def find_scopes(ranges: Ranges, texts: list[str], first: int) -> Scopes | None:
    found = {i: xla_fields(text) for i, text in enumerate(texts) if text.endswith("#")}
    paths = {i: scope_path(f[1].get("name", "")) for i, f in found.items() if f and f[0] == THUNK}
    if not any(paths.values()):
        return None
    starts: dict[tuple[str, ...], int] = {}
    levels = np.full((len(texts) + 1, max(map(len, paths.values()))), NONE, np.int32)
    for text, path in paths.items():
        for depth in range(len(path)):
            levels[text, depth] = first + starts.setdefault(path[: depth + 1], len(starts))
    thunk_text = np.full(first + 1, NONE)
    thunk_text[: len(ranges)] = np.where(is_in(ranges.text, list(paths)), ranges.text, NONE)
    return Scopes(first, [start[-1] for start in starts], levels, thunk_text)


def scope_path(name: str) -> tuple[str, ...]:
    """`jit(step)/transpose(jvp(Net))/mlp/dot[...]` is `backward`, `Net`, `mlp`, `dot`."""
    path: list[str] = []
    is_backward, waiting = False, _parts(name)[::-1]
    while waiting:
        part = waiting.pop()
        if found := DERIVATIVE.fullmatch(part):
            is_backward |= found[1] == "transpose"
            waiting += _parts(found[2])[::-1]
        elif path or not JIT.fullmatch(part):  # The XlaModule range names the outer function.
            path.append(PARAMETERS.sub("", part) or part)
    return (BACKWARD, *path) if is_backward else tuple(path)


def _parts(name: str) -> list[str]:
    """Cut at each `/` outside brackets."""
    parts, depth = [""], 0
    for piece in re.split(r"([][()/])", name):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "/" and depth <= 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part for part in parts if part]

"""A recorded step's blocks: when each lives, of which kind it is, and which layer it belongs to."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from tracefold.core.columns import Array, numbering
from tracefold.layers.names import BACKWARD
from tracefold.memory.stored import Layers, RecordedStep

OPTIMIZER = "optimizer"
KINDS = {
    "weights": "weights",
    "gathered_weights": "gathered weights",
    "buffers": "buffers",
    "optimizer": "optimizer state",
    "gradients": "gradients",
    "inputs": "inputs",
    "other": "other tensors",
    "kv_cache": "KV cache",
    "activations": "activations",
    "temporaries": "temporaries",
    "unknown": "of unknown kind",
    "rounding": "rounding",
    "cache": "the allocator's cache",
    "outside": "outside PyTorch",
}
BEYOND_PEAK = ("cache", "outside")  # The others add up to it.
CODE = {kind: code for code, kind in enumerate(KINDS)}


class Span(NamedTuple):
    """A range of the step, in moments."""

    path: Layers
    first: int
    end: int
    recomputes: bool  # it is the outermost of a forward pass that runs again during backward


@dataclass(frozen=True)
class Blocks:
    """A block lives from `born` up to `freed`: -1 and `moments` stand for outside the step."""

    step: RecordedStep
    size: Array
    born: Array
    freed: Array
    stream: Array
    kind: Array
    path: Array
    paths: list[Layers]
    place: Array  # per moment, the path that runs
    spans: list[Span]

    def curve(self, size: Array | None = None, born: Array | None = None) -> Array:
        """The bytes in use before the step, and after each moment."""
        size, born = self.size if size is None else size, self.born if born is None else born
        made, gone = (np.bincount(at + 1, size, self.step.moments + 2) for at in (born, self.freed))
        return np.cumsum(made - gone)[:-1]

    def alive_at(self, moment: int | Array) -> Array:
        return (self.born <= moment) & (moment < self.freed)

    def starts(self, name: str) -> Array:
        return np.array([span.first for span in self.spans if span.path == (name,)], np.int64)

    def made_in(self, name: str) -> Array:
        is_under = np.array([path[:1] == (name,) for path in self.paths])
        return is_under[self.place[self.born]]


def blocks_of(step: RecordedStep) -> Blocks:
    rows = msgspec.json.decode(step.blocks, type=list[tuple[int, int, int, int, int]])
    size, born, freed, stream, owner = np.array(rows, np.int64).reshape(-1, 5).T
    freed = np.where(freed < 0, step.moments, freed)
    codes = numbering()
    paths: list[Layers] = [()]
    # The last entry is for what is older than the step.
    place, again = np.full(step.moments + 1, codes[()]), np.zeros(step.moments + 1, bool)
    spans = []
    for name, first, end, is_call in step.ranges:
        end = step.moments if end < 0 else end
        path = (*paths[place[first]], name)
        recomputes = is_call and path[0] == BACKWARD and len(path) > 1 and not again[first]
        if codes[path] == len(paths):
            paths.append(path)
        place[first:end] = codes[path]
        again[first:end] |= recomputes
        spans.append(Span(path, first, end, recomputes))

    # An activation is what a forward pass leaves for the backward pass.
    at = place[born]
    is_forward = np.array([path[:1] not in ((BACKWARD,), (OPTIMIZER,)) for path in paths])[at]
    backwards = [span.first for span in spans if span.path == (BACKWARD,)]
    following = np.append(backwards, -1)[np.searchsorted(backwards, born, "right")]
    is_kept = np.where(following >= 0, freed >= following, (at > 0) | (not backwards))
    kind = np.where((is_forward & is_kept) | again[born], CODE["activations"], CODE["temporaries"])
    kind[born < 0] = CODE["other" if step.moments and not step.is_cut else "unknown"]

    owners = [(CODE[name], codes[layers]) for name, layers in step.owners]
    its_kind, its_path = np.array([*owners, (0, 0)], np.int64)[owner].T
    # What one part of a model gives the next is still its activation.
    is_owned = (owner >= 0) & ~((its_kind == CODE["inputs"]) & (at > 0))
    kind = np.where(is_owned, its_kind, kind)
    whose = np.where(is_owned & ((its_path > 0) | (its_kind != CODE["kv_cache"])), its_path, at)
    return Blocks(step, size, born, freed, stream, kind, whose, list(codes), place, spans)

"""The peak with more activation checkpointing, or with none."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tracefold.layers.names import BACKWARD
from tracefold.memory.blocks import CODE, Blocks, Span
from tracefold.memory.peak import layer_of, phase_of, repeats_of
from tracefold.memory.stored import Layers

MOST_KEPT, LEAST_SHARE = 3, 0.03


@dataclass(frozen=True)
class Checkpoint:
    """Of a layer, with its repeats."""

    name: str
    layers: frozenset[str]
    saved_bytes: int  # at the peak, which may then come elsewhere
    cost_us: float | None = None  # their forward pass's kernels, which would run again


def checkpoints(blocks: Blocks) -> list[Checkpoint]:
    """Those that save most. A layer with none inside it would only keep its input instead."""
    calls: dict[Layers, list[Span]] = defaultdict(list)
    returns: dict[Layers, list[Span]] = defaultdict(list)
    for span in blocks.spans:
        if len(layer := layer_of(span.path)) > 1:
            (calls if phase_of(span.path) == "forward" else returns)[layer].append(span)
    outer = {layer_of(span.path[:-1]) for span in blocks.spans}
    groups = defaultdict(list)
    for layer, (name, _) in repeats_of(set(calls)).items():
        if layer in outer and layer in returns:
            groups[name].append(layer)
    kept = np.flatnonzero((blocks.kind == CODE["activations"]) & (blocks.born >= 0))
    kept = kept[np.argsort(blocks.born[kept])]
    born, whole = blocks.born[kept], blocks.curve()

    def dropped(call: Span) -> list[int]:
        """All that it keeps but its output, which is taken to be the last."""
        own = kept[slice(*np.searchsorted(born, [call.first, call.end]))]
        return own[blocks.freed[own] >= call.end][:-1].tolist()  # type: ignore[no-any-return]

    found = []
    for name, layers in groups.items():
        change = np.zeros(len(whole) + 1)
        for layer in layers:
            for call in calls[layer]:
                back = next((own.first for own in returns[layer] if own.first >= call.end), None)
                if back is not None:
                    own = dropped(call)
                    change[call.end + 1] -= blocks.size[own].sum()
                    np.add.at(change, np.minimum(blocks.freed[own], back) + 1, blocks.size[own])
        saved = int(whole.max() - (whole + np.cumsum(change)[:-1]).max())
        if saved >= LEAST_SHARE * whole.max():
            found.append(Checkpoint(name, frozenset(layer[-1] for layer in layers), saved))
    return sorted(found, key=lambda each: -each.saved_bytes)[:MOST_KEPT]


def without_checkpoints(blocks: Blocks) -> Blocks | None:
    """What is computed again would be there as its backward pass begins. None if nothing is."""
    born, backwards = blocks.born.copy(), blocks.starts(BACKWARD)
    for span in (span for span in blocks.spans if span.recomputes):
        is_kept = (blocks.born >= span.first) & (blocks.born < span.end) & (blocks.freed > span.end)
        born[is_kept] = backwards[backwards <= span.first][-1]
    return None if np.array_equal(born, blocks.born) else replace(blocks, born=born)

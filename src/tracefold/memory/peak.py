"""One rank's peak in one workload, and its parts."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.findings import path_text
from tracefold.layers.names import BACKWARD, common_path
from tracefold.memory.blocks import BEYOND_PEAK, CODE, KINDS, OPTIMIZER, Blocks
from tracefold.memory.stored import Layers, RecordedMemory, RecordedStep
from tracefold.rank.allocated import highest_points

# Within these, the recorded step is the one that set the allocator's mark.
SAME_PEAK, MOST_ROUNDING = 0.002, 0.02


class Share(NamedTuple):
    kind: str
    path: Layers
    size_bytes: int
    kind_peak_bytes: int | None = None  # when there is most of its kind


class LayerShare(NamedTuple):
    """Of a layer, or of its repeats together."""

    name: str
    repeats: int
    kinds: Counter[str]


@dataclass(frozen=True)
class MemoryCurve:
    """Bytes in use over a step, in the order of its allocations and frees."""

    kinds: dict[str, Array]
    phases: list[str]  # per point
    peak: int  # which point


@dataclass(frozen=True)
class Peak:
    size_bytes: int  # as torch.cuda.max_memory_allocated counts
    shares: list[Share]
    place: Layers  # what runs then
    limit_bytes: int | None  # the most that PyTorch could reserve
    unrecorded_bytes: int = 0  # what the fullest step had beyond the recorded one

    def kinds(self, at_own_peak: bool = False) -> dict[str, int]:
        sums = Counter[str]()
        for share in self.shares:
            sums[share.kind] += share.kind_peak_bytes or 0 if at_own_peak else share.size_bytes
        return {kind: sums[kind] for kind in KINDS if sums[kind]}

    def layers(self) -> list[LayerShare]:
        """From the one that holds most. Each has what it made itself, without its inner layers."""
        shares = ((kind, layer_of(path), size) for kind, path, size, _ in self.shares)
        own = [(kind, path, size) for kind, path, size in shares if path and size]
        repeats = repeats_of({path for _, path, _ in own})
        kinds: dict[str, Counter[str]] = defaultdict(Counter)
        for kind, path, size in own:
            kinds[repeats[path][0]][kind] += size
        counts = dict(repeats.values())
        found = (LayerShare(name, counts[name], sizes) for name, sizes in kinds.items())
        return sorted(found, key=lambda layer: -layer.kinds.total())


def layer_of(path: Layers) -> Layers:
    """The model, and the innermost of its layers."""
    path = path[path[:1] in ((BACKWARD,), (OPTIMIZER,)) :]
    return path[:1] + path[1:][-1:]


def name_of(layer: Layers, with_model: bool = False) -> str:
    """A number alone, as in a Sequential, would not be read as a name."""
    return path_text(layer) if with_model or not re.search("[a-z]", layer[-1], re.I) else layer[-1]


def repeats_of(layers: set[Layers]) -> dict[Layers, tuple[str, int]]:
    """The name that each shares with its repeats, as `blocks.*.mlp.0`, and how many those are."""
    outer = {path[-1][: dot.start()] for path in layers for dot in re.finditer(r"\.", path[-1])}
    alike = defaultdict(set)
    for path in layers:
        alike[path[0], re.sub(r"\d+\.", "*.", path[-1] + "." * (path[-1] in outer))].add(path)
    has_several = len({path[0] for path in layers}) > 1
    return {
        path: (name_of(common_path(own), has_several), len(own))
        for own in alike.values()
        for path in own
    }


def peak_of(blocks: Blocks, recorded: RecordedMemory) -> Peak:
    """The history has sizes as requested. Only the allocator's marks have them as allocated."""
    step = blocks.step
    size, beyond = step.requested_bytes + step.rounding_bytes, 0
    if (higher := recorded.higher.get(step.label)) and not _is_its_mark(step, higher):
        size, beyond = max(size, higher[0]), max(min(higher) - step.requested_bytes, 0)
    for mark in filter(None, (recorded.high_water, higher)):
        if not beyond and _is_its_mark(step, mark):
            size = mark[0]
    moment = int(blocks.curve().argmax()) - 1
    more = {"unknown": beyond, "rounding": size - step.requested_bytes - beyond}
    place = blocks.paths[blocks.place[moment]]
    shares = _shares(blocks, moment, more)
    return Peak(size, shares, place, step.limit_bytes, beyond)


def _is_its_mark(step: RecordedStep, mark: tuple[int, int]) -> bool:
    """The mark as requested also counts freed blocks that another stream may still use."""
    allocated, requested = (size / (step.requested_bytes or 1) for size in mark)
    return allocated >= 1 and (abs(requested - 1) <= SAME_PEAK or allocated <= 1 + MOST_ROUNDING)


def at_failure(blocks: Blocks) -> Peak:
    step = blocks.step
    shares = _shares(blocks, step.moments - 1, {"rounding": step.rounding_bytes})
    size = sum(share.size_bytes for share in shares if share.kind not in BEYOND_PEAK)
    return Peak(size, shares, step.failed_in, step.limit_bytes)


def _shares(blocks: Blocks, moment: int, more: dict[str, int]) -> list[Share]:
    step, count, kinds = blocks.step, len(blocks.paths), list(KINDS)
    own_moment = np.zeros(len(kinds), np.int64)
    for code in set(blocks.kind.tolist()):
        own_moment[code] = blocks.curve(blocks.size * (blocks.kind == code)).argmax() - 1
    now, most = (
        np.bincount(blocks.kind * count + blocks.path, blocks.size * blocks.alive_at(at))
        for at in (moment, own_moment[blocks.kind])
    )
    shares = [
        Share(kinds[key // count], blocks.paths[key % count], int(now[key]), int(most[key]))
        for key in np.flatnonzero(now + most).tolist()
    ]
    rest = {
        "cache": step.reserved_bytes - int(now.sum()) - sum(more.values()),
        "outside": step.total_bytes - step.free_bytes - step.reserved_bytes,
    }
    return shares + [Share(kind, (), size) for kind, size in (more | rest).items() if size > 0]


def curve_of(blocks: Blocks, ends_at_peak: bool = False) -> MemoryCurve:
    whole = blocks.curve()
    points = np.append(highest_points(whole), len(whole) - 1)
    kinds = {
        kind: blocks.curve(blocks.size * own)[points]
        for kind, code in CODE.items()
        if (own := blocks.kind == code).any()
    }
    phases = [phase_of(blocks.paths[at]) for at in blocks.place[points - 1].tolist()]
    return MemoryCurve(
        kinds, phases, len(points) - 1 if ends_at_peak else int(whole[points].argmax())
    )


def phase_of(path: Layers) -> str:
    return path[0] if path[:1] in ((BACKWARD,), (OPTIMIZER,)) else "forward" * bool(path)

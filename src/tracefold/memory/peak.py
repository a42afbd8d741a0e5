"""One rank's peak in one workload, and its parts."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracefold.core.columns import Array
from tracefold.layers.names import BACKWARD, common_path
from tracefold.memory.blocks import BEYOND_PEAK, CODE, KINDS, OPTIMIZER, Blocks
from tracefold.memory.stored import Layers, RecordedMemory
from tracefold.rank.allocated import highest_points

# Within this, the recorded step is the one that set the allocator's mark.
SAME_PEAK = 0.002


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


def repeats_of(layers: set[Layers]) -> dict[Layers, tuple[str, int]]:
    """The name that each shares with its repeats, as `blocks.*.mlp.0`, and how many those are."""
    outer = {path[-1][: dot.start()] for path in layers for dot in re.finditer(r"\.", path[-1])}
    alike = defaultdict(set)
    for path in layers:
        alike[path[0], re.sub(r"\d+\.", "*.", path[-1] + "." * (path[-1] in outer))].add(path)
    first = -1 if len({path[0] for path in layers}) == 1 else 0
    return {
        path: (" / ".join(common_path(own)[first:]), len(own))
        for own in alike.values()
        for path in own
    }


def peak_of(blocks: Blocks, recorded: RecordedMemory) -> Peak:
    """The history has sizes as requested. Only the allocator's marks have them as allocated."""
    step = blocks.step
    run = recorded.high_water or (0, 0)
    size, requested = step.requested_bytes + step.rounding_bytes, step.requested_bytes
    if recorded.higher.get(step.label, (0, 0))[1] > (1 + SAME_PEAK) * requested:
        size, requested = recorded.higher[step.label]
    if abs(run[1] - requested) <= SAME_PEAK * requested:
        size = max(run[0], requested)
    beyond = requested - step.requested_bytes
    moment = int(blocks.curve().argmax()) - 1
    more = {"unknown": beyond, "rounding": size - requested}
    place = blocks.paths[blocks.place[moment]]
    shares = _shares(blocks, moment, more)
    return Peak(size, shares, place, step.limit_bytes, beyond)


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

"""How large a batch fits: the step's blocks are scaled, and given to a model of the allocator."""

from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tracefold.core.columns import Array
from tracefold.layers.names import BACKWARD
from tracefold.memory.blocks import CODE, OPTIMIZER, Blocks
from tracefold.memory.stored import GRAPH

MIB = 2**20
# c10/cuda/CUDACachingAllocator.cpp: small blocks have a pool of their own, and middling ones share
# a segment.
SMALL, OWN_SEGMENT, SHARED_SEGMENT, PAGE = MIB, 10 * MIB, 20 * MIB, 2 * MIB
# Of the limit, for what the model lacks: other kernels' workspaces, and the order of the set-up.
MARGIN = 0.01
# Likewise, where the blocks are too many to be replayed, or segments are expandable.
WIDE_MARGIN, MOST_BLOCKS = 0.07, 20_000
STEPS = 3
# What cuBLAS takes, for good, as a stream first uses it.
WORKSPACES = (32 * MIB, 8320 * 1024, MIB)
# A batch of unknown size counts as this many parts.
PARTS = 100


@dataclass(frozen=True)
class LargestBatch:
    now: int | None  # the first dimension of the model's first argument
    factor: float

    @property
    def largest(self) -> int | None:
        return self.now and round(self.now * self.factor)


@dataclass(frozen=True)
class Growth:
    blocks: Blocks
    size: Array  # of the blocks that grow with the batch, and 0 for the others
    bound: float  # the factor if no memory were lost between blocks


def grows_with_batch(blocks: Blocks) -> Array:
    """Per block. A copy of a weight, or a gradient on its way, is known only by its size."""
    step, kind = blocks.step, blocks.kind
    is_passing = (blocks.born >= 0) | (blocks.freed < step.moments)
    grows = np.isin(kind, [CODE[k] for k in ("activations", "temporaries", "other", "unknown")])
    grows &= is_passing & ~blocks.made_in(OPTIMIZER)
    if step.is_first or step.label == GRAPH:
        grows &= ~(np.isin(blocks.size, WORKSPACES) & (blocks.freed == step.moments))
    grows |= (kind == CODE["inputs"]) & (is_passing | (blocks.size <= 2 * step.input_bytes))
    grows |= kind == CODE["kv_cache"]
    casts, gradients = Counter[int](), Counter[int]()
    for elements, width, is_trained, count in step.weights:
        is_cast = step.autocast and width == 4
        casts[2 * elements] += count * is_cast
        gradients[2 * elements] += count * (is_cast and is_trained)
        gradients[width * elements] += count * is_trained
    in_backward = blocks.made_in(BACKWARD)
    passes = np.searchsorted(blocks.starts(BACKWARD), blocks.born, "right")
    order, seen = np.argsort(blocks.born), Counter[tuple[int, bool, int]]()
    is_like = np.isin(blocks.size, [*casts, *gradients]) & (blocks.born >= 0)
    for at in order[is_like[order]].tolist():
        size = int(blocks.size[at])
        seen[key := (passes[at], in_backward[at], size)] += 1
        if seen[key] <= (gradients if in_backward[at] else casts)[size]:
            grows[at] = kind[at] == CODE["kv_cache"]
    return grows


def growth_of(blocks: Blocks, unrecorded_bytes: int = 0) -> Growth | None:
    """None if nothing grows. What a larger step had beyond this one is taken to grow too."""
    grows = grows_with_batch(blocks)
    growing, fixed = blocks.curve(blocks.size * grows), blocks.curve(blocks.size * ~grows)
    if not growing.any():
        return None
    beyond = 1 + unrecorded_bytes / growing.max()
    room = (1 - (MARGIN if _can_be_replayed(blocks) else WIDE_MARGIN)) * blocks.step.limit_bytes
    bound = ((room - fixed)[growing > 0] / growing[growing > 0]).min() / beyond
    return Growth(blocks, beyond * blocks.size * grows, bound)


def _can_be_replayed(blocks: Blocks) -> bool:
    return len(blocks.size) <= MOST_BLOCKS and not blocks.step.is_expandable


def largest_batch(growth: Growth) -> LargestBatch:
    blocks, step = growth.blocks, growth.blocks.step
    now = step.batch or PARTS
    batch = int(now * growth.bound)
    while batch > now and _can_be_replayed(blocks):
        size = np.where(growth.size, growth.size * batch / now, blocks.size)
        # With more room the blocks may fall worse.
        if all(fits(blocks, size, share * step.limit_bytes) for share in (1 - MARGIN, 1)):
            break
        batch -= max(1, batch // 50)
    return LargestBatch(step.batch, max(batch, now) / now)


def fits(blocks: Blocks, size: Array, limit_bytes: float) -> bool:
    """Replays the set-up and the first steps. The optimizer's state comes with its first update."""
    moments, born, freed = blocks.step.moments, blocks.born, blocks.freed
    is_large = size > SMALL
    pool = Pool(limit_bytes - blocks.curve(size * ~is_large).max() - 2 * PAGE)
    sizes, streams = (np.ceil(size / 512) * 512).astype(np.int64).tolist(), blocks.stream.tolist()

    def those(chosen: Array) -> list[int]:
        return np.flatnonzero(chosen & is_large).tolist()  # type: ignore[no-any-return]

    update = min(blocks.starts(OPTIMIZER), default=-1)
    start = np.where((born < 0) & (blocks.kind == CODE["optimizer"]), update, born)
    # What a step leaves behind is what the next one frees.
    left, found = (
        sorted(those(own), key=lambda at: -sizes[at])
        for own in ((born >= 0) & (freed == moments), (born < 0) & (freed < moments))
    )
    events = [(int(start[at]), False, at) for at in those(is_large)]
    events += [(int(freed[at]), True, at) for at in those(freed < moments)]
    events.sort()
    held: dict[int, int] = {}
    for _ in range(STEPS):
        for _, is_free, at in events:
            if is_free:
                pool.free(held.pop(at))
            elif at not in held:
                if (address := pool.allocate(sizes[at], streams[at])) is None:
                    return False
                held[at] = address
        held |= {new: held.pop(old) for old, new in zip(left, found, strict=False)}
        for at in left[len(found) :]:
            pool.free(held.pop(at))
    return True


class Pool:
    """PyTorch's pool of large blocks: best fit, and idle segments go back only when it is full."""

    def __init__(self, limit_bytes: float) -> None:
        self.room, self.next_address = limit_bytes, 0
        self.unused: list[tuple[int, int, int]] = []  # stream, size and address, sorted
        self.unused_from: dict[int, tuple[int, int, int]] = {}
        self.unused_until: dict[int, tuple[int, int, int]] = {}
        self.used: dict[int, tuple[int, int]] = {}
        self.segments: dict[int, int] = {}

    def allocate(self, size: int, stream: int) -> int | None:
        at = bisect_left(self.unused, (stream, size))
        if at < len(self.unused) and self.unused[at][0] == stream:
            whole, address = self._take(self.unused[at])
        else:
            whole = SHARED_SEGMENT if size < OWN_SEGMENT else -(-size // PAGE) * PAGE
            if whole > self.room:
                for idle in [own for own in self.unused if self.segments.get(own[2]) == own[1]]:
                    self.room += self.segments.pop(self._take(idle)[1])
            if whole > self.room:
                return None
            address, self.segments[self.next_address] = self.next_address, whole
            self.room, self.next_address = self.room - whole, address + whole + PAGE
        if whole - size > SMALL:
            self._give(stream, whole - size, address + size)
            whole = size
        self.used[address] = stream, whole
        return address

    def free(self, address: int) -> None:
        stream, size = self.used.pop(address)
        if after := self.unused_from.get(address + size):
            size += self._take(after)[0]
        if before := self.unused_until.get(address):
            size, address = size + before[1], self._take(before)[1]
        self._give(stream, size, address)

    def _give(self, stream: int, size: int, address: int) -> None:
        self.unused_from[address] = self.unused_until[address + size] = own = stream, size, address
        insort(self.unused, own)

    def _take(self, own: tuple[int, int, int]) -> tuple[int, int]:
        del self.unused[bisect_left(self.unused, own)]
        del self.unused_from[own[2]], self.unused_until[own[2] + own[1]]
        return own[1:]

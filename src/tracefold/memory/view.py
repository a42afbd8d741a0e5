"""Memory in words and as a plot, for the page and the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from tracefold.core.findings import duration, memory_size, path_text, rate
from tracefold.layers.names import BACKWARD
from tracefold.memory.blocks import BEYOND_PEAK, KINDS
from tracefold.memory.merge import WorkloadMemory
from tracefold.memory.peak import LayerShare, MemoryCurve, Peak, layer_of, name_of, phase_of

MOST_LAYERS = 8
NOTABLE, LEAST_SHARE = 1.01, 0.002
# The plot's own units.
WIDTH, HEIGHT, HEADROOM = 1000, 200, 1.14


@dataclass(frozen=True)
class MemoryView:
    peak: Peak
    curve: MemoryCurve | None
    mark: str  # what the plot says at the peak
    sentences: list[str] = field(default_factory=list)

    @property
    def kinds(self) -> list[tuple[str, str, int, int]]:
        """As the plot stacks them, with the size at the peak and the most in the step."""
        now, most = self.peak.kinds(), self.peak.kinds(at_own_peak=True)
        every = ((k, name, now.get(k, 0), most.get(k, 0)) for k, name in reversed(KINDS.items()))
        least = dict.fromkeys(KINDS, LEAST_SHARE * self.peak.size_bytes) | {"gradients": 1}
        return [each for each in every if max(each[2:]) >= least[each[0]]]

    @property
    def layers(self) -> list[LayerShare]:
        return self.peak.layers()[:MOST_LAYERS]

    def plot(self) -> dict[str, Any] | None:
        """Areas from the top one down, and places as percentages."""
        if not self.curve or (count := len(self.curve.phases)) < 3:
            return None
        tops = np.cumsum(list(self.curve.kinds.values()), 0)
        heights = tops / (HEADROOM * tops.max() or 1)
        x = np.linspace(0, WIDTH, count).round().astype(int)
        areas = []
        for kind, y in zip(self.curve.kinds, (HEIGHT * (1 - heights)).round(), strict=True):
            turns = np.r_[True, (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:]), True]
            points = (f"{a},{b:.0f}" for a, b in zip(x[turns], y[turns], strict=True))
            areas.append((kind, KINDS[kind], f"0,{HEIGHT} {' '.join(points)} {WIDTH},{HEIGHT}"))
        return {
            "box": f"0 0 {WIDTH} {HEIGHT}",
            "areas": areas[::-1],
            "phases": [(name, len(list(own)) / count) for name, own in groupby(self.curve.phases)],
            "x": 100 * self.curve.peak / (count - 1),
            "y": 100 * heights[-1, self.curve.peak],
        }


def view_of(memory: WorkloadMemory) -> MemoryView | None:
    if not (peak := memory.peak):
        return None
    mark = f"{memory_size(peak.size_bytes)}{place_text(peak.place)}"
    return MemoryView(peak, memory.curve, mark, list(_sentences(memory, peak)))


def place_text(path: tuple[str, ...]) -> str:
    """After a space, or empty."""
    if layer := layer_of(path):
        return f" in {name_of(layer)}" + f" ({BACKWARD})" * (phase_of(path) == BACKWARD)
    return f" in {path_text(path)}" * bool(path)


def parts_text(peak: Peak) -> str:
    kinds = sorted(peak.kinds().items(), key=lambda kind: (kind[0] in BEYOND_PEAK, -kind[1]))
    named = (f"{KINDS[k]} {memory_size(size)}" for k, size in kinds if 50 * size >= peak.size_bytes)
    return f"{', '.join(named)}."


def batch_text(memory: WorkloadMemory) -> str:
    if not (batch := memory.batch) or not memory.peak or not memory.peak.limit_bytes:
        return ""
    room = f"the {memory_size(memory.peak.limit_bytes)} that PyTorch can have"
    if batch.factor == 1:
        return f"No larger batch is sure to fit in {room}."
    sizes = f", {batch.largest:,} in place of {batch.now:,}," if batch.now else ""
    return f"A batch {rate(batch.factor)} times as large{sizes} would fit in {room}."


def _sentences(memory: WorkloadMemory, peak: Peak) -> Iterator[str]:
    if len(memory.peaks) > 1:
        least = min(memory.peaks, key=lambda rank: memory.peaks[rank].size_bytes)
        size = memory.peaks[least].size_bytes
        yield (
            f"Rank {memory.fullest} is the fullest. Rank {least} has least, {memory_size(size)}."
            if peak.size_bytes > NOTABLE * size
            else f"Rank {memory.fullest} is the fullest, and the others are within 1% of it."
        )
    yield from filter(None, [batch_text(memory)])
    for each in memory.checkpoints:
        cost = f", and cost {duration(each.cost_us)} a step" if each.cost_us else ""
        yield f"Checkpointing {each.name} would save {memory_size(each.saved_bytes)}{cost}."
    if peak.unrecorded_bytes:
        yield f"Another step took {memory_size(peak.unrecorded_bytes)} more than the one plotted."
    if memory.unchecked_bytes:
        yield f"Without checkpointing, the peak would be {memory_size(memory.unchecked_bytes)}."
    if (run_bytes := memory.run_bytes.get(memory.fullest, 0)) > NOTABLE * peak.size_bytes:
        yield f"Elsewhere in the run, as in its set-up, it reached {memory_size(run_bytes)}."

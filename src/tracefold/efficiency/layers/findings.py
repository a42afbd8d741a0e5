"""Findings from the layers' roofline."""

from collections.abc import Iterator

from tracefold.core.findings import Finding, counted
from tracefold.efficiency.layers.merge import LayerRoofline
from tracefold.efficiency.roofline.place import Placed
from tracefold.efficiency.roofline.points import Point

# Less than this share of a workload's kernel time is not worth a reader's attention.
_NOTABLE_SHARE = 0.01
_LARGEST_CACHE_BYTES = 256e6


def doubts(roofline: LayerRoofline) -> Iterator[Finding]:
    if above := above_roof(roofline):
        worst = above[0]
        point = worst.point
        rate = (
            f"{point.tbps:.3g} TB/s" if worst.bound == "memory" else f"{point.tflops:.4g} TFLOP/s"
        )
        others = f", with {counted(len(above) - 1, 'more point')}" * bool(above[1:])
        yield Finding(
            "above_roof",
            # The L2 cache often serves an elementwise operator what the one before it wrote.
            "info" if all(_may_be_cached(row.point) for row in above) else "warning",
            f"{point.label} lies above the roof in {point.series} ({rate}, {worst.efficiency:.0%} "
            f"of it){others}. It does less than was counted: inputs may be one tensor or come from "
            "the cache, a mask may skip work, or the dtype or the peak is wrong.",
            world_size=_world_size(point),
            problem=point.series,
            path=point.layer or None,
        )
    for warning in roofline.folded.warnings:
        yield Finding("no_roof", "info", warning)
    for name in roofline.unmatched:
        text = f"No layer has a range named {name!r}, so what is assumed of it has no effect."
        yield Finding("unused_assumption", "warning", text)
    for world_size, (used, present) in roofline.ranks.items():
        if used < present:
            yield Finding(
                "roofline_ranks",
                "info",
                f"At world size {world_size} the roofline holds {used:,} evenly spaced ranks of "
                f"{present:,}. For another rank's, report its trace alone.",
                world_size=world_size,
            )


def above_roof(roofline: LayerRoofline) -> list[Placed]:
    """The furthest first, and without those that take next to no time."""
    rows = [
        r for r in roofline.folded.rows if r.above_roof and (r.point.share or 0) >= _NOTABLE_SHARE
    ]
    return sorted(rows, key=lambda row: -(row.efficiency or 0))


def _may_be_cached(point: Point) -> bool:
    calls = point.extra["calls"]
    per_call = (point.bytes or 0) / (calls if isinstance(calls, int | float) else 1)
    return point.nominal and per_call < _LARGEST_CACHE_BYTES


def _world_size(point: Point) -> int:
    size = point.extra["world_size"]
    assert isinstance(size, int)
    return size

"""The data of the report's roofline view."""

from collections import defaultdict
from itertools import islice, zip_longest
from typing import Any

import msgspec

from tracefold.efficiency.layers.findings import above_roof
from tracefold.efficiency.layers.merge import LayerRoofline
from tracefold.efficiency.layers.output import layers_page_data
from tracefold.efficiency.roofline.place import worth_drawing
from tracefold.render.budget import ROOFLINE_BYTES, clipped, fit

MAX_RANKED_LAYERS = 5
_MAX_WARNINGS = 3
_LAYER = (
    "world_size",
    "workload",
    "path",
    "time_us",
    "placed_us",
    "saving_us",
    "efficiency",
    "bound",
)
_POINT = (
    *("label", "path", "operation", "world_size", "workload", "dtype", "time_us", "tflops", "tbps"),
    *("intensity", "bound", "efficiency", "saving_us", "above_roof", "source", "note"),
    *("kernels", "is_drawn", "is_named"),
)


def roofline_data(roofline: LayerRoofline | None) -> msgspec.Raw | None:
    if roofline is None:
        return None
    data = layers_page_data(roofline)
    for item in (*data["points"], *data["layers"]):
        item["workload"] = item["problem"]
    drawn = set(map(id, worth_drawing(roofline.folded.rows)))
    named = next(iter(above_roof(roofline)), None)
    for point, row in zip(data["points"], roofline.folded.rows, strict=True):
        point["is_drawn"], point["is_named"] = id(row) in drawn, row is named
    points = _in_turns(
        sorted(data["points"], key=lambda p: (not p["is_named"], -(p["time_us"] or 0)))
    )
    layers = _in_turns([layer for layer in data["layers"] if layer["saving_us"]], MAX_RANKED_LAYERS)
    return fit(
        lambda count: {
            "points": [{key: _short(p.get(key)) for key in _POINT} for p in points[:count]],
            "layers": [{key: _short(each[key]) for key in _LAYER} for each in layers[:count]],
            "leftOut": len(points[count:]),
            "roofs": data["roofs"],
            "warnings": list(map(clipped, data["warnings"][:_MAX_WARNINGS])),
        },
        len(points),
        ROOFLINE_BYTES,
    )


def _in_turns(items: list[dict[str, Any]], most: int | None = None) -> list[dict[str, Any]]:
    """The workloads take turns, so that a cut costs each of them its last items."""
    workloads = defaultdict(list)
    for item in items:
        workloads[item["world_size"], item["problem"]].append(item)
    turns = islice(zip_longest(*workloads.values()), most)
    return [item for turn in turns for item in turn if item]


def _short(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}")
    return clipped(value) if isinstance(value, str) else value

"""The data of the scaling curves and of the roofline."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np

from tracefold.findings.finding import path_text
from tracefold.merge.roofline import LayerRoofline
from tracefold.merge.scaling import Scaling
from tracefold.report.page.budget import ROOFLINE_BYTES, SCALING_BYTES, clipped, fit
from tracefold.report.roofline.layers import layers_page_data

MAX_SCALING_LAYERS = 8
_POINT = (
    *("label", "path", "operation", "world_size", "problem", "dtype", "time_us", "tflops", "tbps"),
    *("intensity", "bound", "efficiency", "saving_us", "above_roof", "source", "note"),
)


def scaling_data(tables: Sequence[Scaling]) -> msgspec.Raw:
    curves = [_curves(table) for table in tables]
    return fit(
        lambda count: {"problems": curves[:count], "leftOut": len(curves[count:])},
        len(curves),
        SCALING_BYTES,
    )


def _curves(table: Scaling) -> dict[str, Any]:
    """The whole run, and the layers that lose most against perfect scaling."""
    lost_us = table.lost_us(table.layer_us)[:, -1]
    worst = np.argsort(-lost_us, kind="stable")[:MAX_SCALING_LAYERS].tolist()
    return {
        "title": clipped(table.problem),
        "kind": table.kind,
        "sizes": table.world_sizes.tolist(),
        "sharedGpu": table.shared_gpu.tolist(),
        "us": table.total_us.round(3).tolist(),
        "idealUs": table.ideal_us(table.total_us).round(3).tolist(),
        "speedup": table.speedup(table.total_us).round(4).tolist(),
        "efficiency": table.efficiency(table.total_us).round(4).tolist(),
        "layersInAll": len(table.layers),
        "layers": [
            {
                "name": clipped(path_text(table.layers[index])),
                "us": table.layer_us[index].round(3).tolist(),
                "lostUs": round(float(lost_us[index]), 3),
            }
            for index in worst
        ],
    }


def roofline_data(roofline: LayerRoofline | None) -> msgspec.Raw | None:
    if roofline is None:
        return None
    data = layers_page_data(roofline)
    problems = defaultdict(list)
    for point in sorted(data["points"], key=lambda point: -(point["time_us"] or 0)):
        problems[point["world_size"], point["problem"]].append(point)
    # The problems take turns, so that a cut costs each of them its shortest layers.
    points = [point for turn in zip_longest(*problems.values()) for point in turn if point]
    return fit(
        lambda count: {
            "points": [{key: _short(p.get(key)) for key in _POINT} for p in points[:count]],
            "leftOut": len(points[count:]),
            "roofs": data["roofs"],
        },
        len(points),
        ROOFLINE_BYTES,
    )


def _short(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}")
    return clipped(value) if isinstance(value, str) else value

"""The job at a glance: its ranks by stage and replica, and one step across them."""

from collections import Counter
from typing import Any

import numpy as np

from tracefold.fixes.predict import Replay
from tracefold.render.budget import clipped

MOST_CELLS = 4096


def job_data(replay: Replay) -> dict[str, Any]:
    workload, costs = replay.workload, replay.costs_us
    times, seen = workload.times, Counter[int]()
    # The ranks to blame are always shown, among an even sample of the replicas.
    every = -(-len(times) // MOST_CELLS)
    cells: list[list[Any]] = []
    for rank, group, compute_us in times[["rank", "group", "compute_us"]].tolist():
        row = workload.shape.stage.get(rank, group)
        column, (cost_us, kind) = seen[row], costs.get(rank, (0, ""))
        seen[row] += 1
        if column % every == 0 or (kind and kind != "heavy_stage" and len(cells) < 2 * MOST_CELLS):
            cells.append([rank, row, round(compute_us, 1), round(cost_us, 1), kind])
    diagram = replay.diagram
    return {
        "rowName": "stage" if workload.shape.stage else "group",
        "sizes": workload.shape.sizes,
        "stepUs": float(np.round(replay.step_us, 1)),
        "declined": replay.declined,
        "cells": cells,
        "lanes": diagram
        and [
            [
                rank,
                workload.shape.stage.get(rank),
                [list(bar._replace(text=clipped(bar.text))) for bar in bars],
            ]
            for rank, bars in diagram.lanes.items()
        ],
        "critical": diagram and diagram.critical,
    }

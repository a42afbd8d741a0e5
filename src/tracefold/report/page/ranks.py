"""The ranks side by side: where each one's time goes, by layer and by wait and transfer."""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from tracefold.core.columns import Array, encode
from tracefold.core.findings import rank_list
from tracefold.core.repeats import unnumbered
from tracefold.job.stragglers import Straggler
from tracefold.job.world import Workload, World
from tracefold.render.budget import MAX_WORKLOADS, clipped, clipped_path, fit
from tracefold.report.page.evidence import focus_on
from tracefold.report.page.notable import telling_workload

MAX_LAYERS = 16
MAX_COLLECTIVES = 20
MAX_STRAGGLERS = 8
_TIMES = ("compute_us", "transfer_us", "wait_us", "unmatched_us", "idle_us", "step_us")
_LEAST_RANK_BYTES = 50
_KINDS = ("compute", "communication")

Layer = tuple[tuple[str, ...], bool]
"""A path without its numbers, and whether these are its communication kernels."""


def ranks_data(world: World, notable: Collection[int], most_bytes: int) -> list[msgspec.Raw]:
    """An item per workload, with as many ranks as fit. The most telling one gets most room."""
    workloads, telling = world.workloads[:MAX_WORKLOADS], telling_workload(world)
    each_bytes = most_bytes // 2 // len(workloads)
    return [
        _workload(workload, notable, each_bytes + (most_bytes // 2 if index == telling else 0))
        for index, workload in enumerate(workloads)
    ]


def _workload(workload: Workload, notable: Collection[int], most_bytes: int) -> msgspec.Raw:
    times = workload.times
    stragglers = sorted(workload.stragglers, key=lambda s: -s.excess_us)
    slow = [straggler.rank for straggler in stragglers]
    first = np.searchsorted(times["rank"], [r for r in notable if r in times["rank"]])
    first = np.concatenate([first, np.searchsorted(times["rank"], slow)]).astype(np.int64)
    layers, layer_us, median_us = _by_layer(workload) if len(times) > 1 else ([], None, None)

    by_group = np.argsort(times["group"], kind="stable")
    medians = [
        {"count": len(own)} | {name: _median(own[name]) for name in _TIMES}
        for own in np.split(times[by_group], np.cumsum(np.bincount(times["group"]))[:-1])
    ]

    def build(amount: int) -> dict[str, Any]:
        """`amount` counts ranks, but once few are left it cuts the layers and collectives too."""
        spaced = np.linspace(0, len(times) - 1, min(amount, len(times))).round().astype(np.int64)
        chosen = spaced if amount >= len(times) else _first_distinct([*first, *spaced], amount)
        shown = times[chosen]
        groups, group = np.unique(shown["group"], return_inverse=True)
        data = {
            "count": len(times),
            "rank": shown["rank"].tolist(),
            "stragglers": np.intersect1d(slow, shown["rank"]).astype(np.int64).tolist(),
            "group": group.tolist(),
            "slowest": list(map(_straggler, stragglers[: min(amount, MAX_STRAGGLERS)])),
            "groups": [_name(workload, g) for g in groups.tolist()]
            if workload.groups[1:]
            else None,
            "times": {name: _tenths(shown[name]) for name in _TIMES},
            "medians": [medians[number] for number in groups.tolist()],
            "collectives": _collectives(workload, min(amount - 1, MAX_COLLECTIVES)),
            "collectivesInAll": len(workload.collectives),
        }
        if layer_us is None or median_us is None:
            return data | {"layers": [], "layersInAll": 0}
        leading = _leading(layer_us, median_us[times["group"]])
        return data | {
            "layersInAll": len(layers),
            "layers": [
                {
                    "name": clipped_path(layers[index][0]),
                    "focus": focus_on(layers[index][0], only=_KINDS[layers[index][1]]),
                    "communicates": layers[index][1],
                    "us": _tenths(layer_us[chosen, index]),
                    "medians": _tenths(median_us[groups, index]),
                }
                for index in sorted(leading[: amount - 1], key=lambda i: (layers[i][1], i))
            ],
        }

    most = max(min(len(times), most_bytes // _LEAST_RANK_BYTES), MAX_COLLECTIVES + 1)
    return fit(build, most, most_bytes)


def unmatched_share(world: World) -> float:
    """Of the communication time of all workloads."""
    every = [each for workload in world.workloads for each in workload.collectives]
    times_us = np.array([each.duration_us * each.launches for each in every])
    return float(times_us[[bool(each.unmatched) for each in every]].sum() / (times_us.sum() or 1))


def _name(workload: Workload, group: int) -> str:
    """By its stage, where that is the group."""
    stages = {workload.shape.stage.get(rank) for rank in workload.groups[group].ranks.tolist()}
    is_stage = len(stages) == 1 and len(workload.groups) == workload.shape.sizes.get("pipeline")
    return f"stage {stages.pop()}" if is_stage else f"group {group}"


def _straggler(straggler: Straggler) -> dict[str, Any]:
    return {
        "rank": int(straggler.rank),
        "isLate": straggler.cause == "late",
        "excessUs": float(straggler.excess_us),
        "baselineUs": float(straggler.baseline_us),
        "rows": [
            (clipped(str(row)), focus_on(row.path, row.kernel), float(excess_us))
            for row, excess_us in straggler.rows
        ],
    }


def _first_distinct(indices: list[Any], count: int) -> Array:
    return np.sort(list(dict.fromkeys(map(int, indices)))[:count])


def _by_layer(workload: Workload) -> tuple[list[Layer], Array, Array]:
    """The layers, their time by rank, and its median by group. NaN where a group lacks one."""
    rows = [row for group in workload.groups for row in group.rows]
    paths = list({row.path for row in rows})
    plain = dict(zip(paths, unnumbered(paths), strict=True))
    layers, layer = encode((plain[row.path], row.family == "communication") for row in rows)
    layer_us = np.full((len(workload.times), len(layers)), np.nan)
    median_us = np.full((len(workload.groups), len(layers)), np.nan)
    edges = np.cumsum([len(group.rows) for group in workload.groups])[:-1]
    for number, (group, own) in enumerate(
        zip(workload.groups, np.split(layer, edges), strict=True)
    ):
        if len(own):
            order = np.argsort(own, kind="stable")
            present, starts = np.unique(own[order], return_index=True)
            sums = np.add.reduceat(group.mean_us[:, order], starts, axis=1)
            layer_us[np.ix_(np.searchsorted(workload.times["rank"], group.ranks), present)] = sums
            median_us[number, present] = np.median(sums, axis=0)
    return layers, layer_us, median_us


def _leading(layer_us: Array, median_us: Array) -> list[int]:
    """In turn, the layers in which some rank differs most, and the longest."""
    excess_us = np.nan_to_num(np.abs(layer_us - median_us)).max(axis=0)
    by_excess = np.argsort(-excess_us, kind="stable")
    by_time = np.argsort(-np.nan_to_num(layer_us).max(axis=0), kind="stable")
    in_turn = np.column_stack([by_excess, by_time]).ravel().tolist()
    return list(dict.fromkeys(in_turn))[:MAX_LAYERS]


def _collectives(workload: Workload, most: int) -> list[dict[str, Any]]:
    longest = sorted(workload.collectives, key=lambda each: -each.duration_us * each.launches)
    return [
        {
            "path": clipped_path(each.row.path),
            "operation": each.row.kernel if each.is_on_host else each.operation,
            "on": rank_list(each.launched_on, 4)
            + f", in groups of {each.ranks}"
            * bool(each.ranks and each.ranks < len(each.launched_on)),
            "bytes": each.bytes,
            "us": round(each.duration_us, 3),
            "transferUs": each.transfer_us and round(each.transfer_us, 3),
            "gbps": each.algorithm_gbps and float(f"{each.algorithm_gbps:.3g}"),
            "busGbps": each.bus_gbps and float(f"{each.bus_gbps:.3g}"),
            "unmatched": each.unmatched,
        }
        for each in longest[:most]
    ]


def _tenths(times_us: Array) -> list[float]:
    return [round(time_us, 1) for time_us in times_us.tolist()]


def _median(times_us: Array) -> float | None:
    known = times_us[~np.isnan(times_us)]
    return round(float(np.median(known)), 1) if len(known) else None

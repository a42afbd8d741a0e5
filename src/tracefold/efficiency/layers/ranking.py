"""Folds points over ranks and repeated layers, and ranks layers by what the roof would save."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tracefold.core.findings import path_text
from tracefold.core.repeats import Path, unnumbered
from tracefold.efficiency.layers.points import label_of
from tracefold.efficiency.operators.calls import UNCOUNTED
from tracefold.efficiency.roofline.place import Placed
from tracefold.efficiency.roofline.points import Point
from tracefold.layers.names import common_path, names_backward

RANKING = "roofline_layers.csv"

_FEW_POINTS = 3
# With less of its time on the roofline, nothing is said of a layer.
LEAST_PLACED = 0.5
_NUMBER = re.compile(r"\d+|\*")  # A name may hold a star of its own.


@dataclass(frozen=True)
class Layer:
    """A row of roofline_layers.csv. Times are per step."""

    world_size: int
    workload: str
    path: str
    gpu: str | None
    time_us: float
    placed_us: float
    """The part of its time that has a roof, and is not above it."""
    saving_us: float | None
    efficiency: float | None
    bound: str | None
    """Of the point that would save most."""
    operation: str | None
    """That point's."""


def fold_points(points: Sequence[Point], launches: Mapping[str, set[str]]) -> list[Point]:
    """The mean over the ranks that have a layer, summed over the layer's repeats.

    Ranks may run one layer in different shapes, as experts do. Each shape then counts by the share
    of the ranks that run it, so that a layer's points add up to its mean time.
    """
    paths = [point.layer for point in points]
    numbered: dict[tuple[object, ...], dict[Path, list[Point]]] = defaultdict(dict)
    for point, path, plain in zip(points, paths, unnumbered(paths, launches), strict=True):
        key = (point.extra["world_size"], point.gpu, point.series, plain)
        numbered[key].setdefault(path, []).append(point)
    folded = []
    for layer in (layer for by_path in numbered.values() for layer in _layers(by_path)):
        own = [point for each in layer.values() for point in each]
        groups: dict[object, list[Point]] = defaultdict(list)
        for point in own:
            groups[_work(point)].append(point)
        name = common_path(set(layer))
        ranks = len({point.extra["rank"] for point in own})
        folded += [(group[0], _folded(group, name, ranks)) for group in groups.values()]
    place = {id(point): index for index, point in enumerate(points)}
    folded.sort(key=lambda pair: place[id(pair[0])])
    return _labelled([point for _, point in folded])


def _work(point: Point) -> tuple[object, ...]:
    """A layer's pooled operators are one point, whichever of them a rank or a repeat has."""
    extra = point.extra
    is_pooled = extra["kind"] in ("light", UNCOUNTED) and point.layer
    return extra["kind"], "" if is_pooled else extra["operation"], point.dtype, point.status


def _layers(by_path: dict[Path, list[Point]]) -> list[dict[Path, list[Point]]]:
    """Divides paths that differ only in their numbers into layers.

    They are divided by one of those numbers or not at all, since the star of any other part of
    them would also stand for the rest.
    """
    kind = {path: frozenset(map(_work, points)) for path, points in by_path.items()}

    def kinds(paths: Iterable[Path]) -> int:
        return len({kind[path] for path in paths})

    if kinds(by_path) == len(by_path):
        return [{path: points} for path, points in by_path.items()]
    divisions = []
    for numbers in zip(*(_NUMBER.findall("/".join(path)) for path in by_path), strict=True):
        parts: dict[str, dict[Path, list[Point]]] = defaultdict(dict)
        for number, (path, points) in zip(numbers, by_path.items(), strict=True):
            parts[number][path] = points
        # Each part still has repeats, and less variety than the whole.
        if all(kinds(part) < min(len(part), kinds(by_path)) for part in parts.values()):
            divisions.append(list(parts.values()))
    if not divisions:
        return [by_path]
    return [layer for part in min(divisions, key=len) for layer in _layers(part)]


def _folded(group: list[Point], path: Path, ranks: int) -> Point:
    first = max(group, key=lambda point: point.time_us or 0)

    def mean(values: list[float | None]) -> float | None:
        return None if None in values else sum(filter(None, values)) / ranks

    calls = sum(count for p in group if isinstance(count := p.extra["calls"], int | float))
    extra = first.extra | {"path": path_text(path), "calls": calls / ranks or None, "ranks": ranks}
    del extra["rank"]
    return replace(
        first,
        label=label_of(path, first.part) if path else first.label,
        layer=path,
        flops=mean([point.flops for point in group]),
        bytes=mean([point.bytes for point in group]),
        time_us=mean([point.time_us for point in group]),
        extra=extra,
    )


def _labelled(points: list[Point]) -> list[Point]:
    """A label that several layers share begins with the innermost range that not all are in.

    A point of the backward pass always says so.
    """
    common: dict[str, set[str]] = {}
    totals: defaultdict[tuple[object, str], float] = defaultdict(float)
    for point in points:
        common.setdefault(point.label, set(point.layer[:-1])).intersection_update(point.layer[:-1])
        totals[point.extra["world_size"], point.series] += point.time_us or 0
    in_layer = Counter((p.extra["world_size"], p.series, p.layer) for p in points)
    shown = []
    for point in points:
        own = [name for name in point.layer[:-1] if name not in common[point.label]]
        backward = [name for name in point.layer[:-1] if names_backward(name)]
        outer = "".join(f"{name}/" for name in dict.fromkeys([*backward[:1], *own[-1:]]))
        label = short = outer + point.label
        # A layer of many GEMMs, such as `backward`, needs their shapes to tell them apart.
        few = in_layer[point.extra["world_size"], point.series, point.layer] <= _FEW_POINTS
        if point.part and (point.nominal or few):
            short = outer + point.layer[-1] + " (elementwise)" * point.nominal
        total_us = totals[point.extra["world_size"], point.series]
        share = total_us and (point.time_us or 0) / total_us
        shown.append(replace(point, label=label, short_label=short, share=share))
    return shown


def rank_layers(rows: Sequence[Placed]) -> list[Layer]:
    """By world size and workload, the layer with most to save first."""
    workloads: dict[tuple[object, str], dict[tuple[str, str | None], list[Placed]]] = {}
    for row in rows:
        extra = row.point.extra
        layers = workloads.setdefault((extra["world_size"], row.point.series), {})
        layers.setdefault((str(extra["path"]) or row.point.label, row.gpu), []).append(row)
    ranked = []
    for (world_size, workload), layers in workloads.items():
        assert isinstance(world_size, int)
        found = [_layer(world_size, workload, path, own) for (path, _), own in layers.items()]
        ranked += sorted(found, key=lambda layer: (-(layer.saving_us or 0), -layer.time_us))
    return ranked


def _layer(world_size: int, workload: str, path: str, rows: list[Placed]) -> Layer:
    placed = [row for row in rows if row.saving_us is not None]
    placed_us = sum(row.point.time_us or 0 for row in placed)
    saving_us = sum(row.saving_us or 0 for row in placed)
    time_us = sum(row.point.time_us or 0 for row in rows)
    placed = placed if placed_us >= LEAST_PLACED * time_us else []
    worst = max(placed, key=lambda row: row.saving_us or 0, default=None)
    return Layer(
        world_size,
        workload,
        path,
        rows[0].gpu,
        time_us,
        placed_us,
        saving_us if placed else None,
        1 - saving_us / placed_us if placed else None,
        worst.bound if worst else None,
        str(worst.point.extra["operation"]) if worst else None,
    )

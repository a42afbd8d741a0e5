"""Turns stacks of ranges into paths of names."""

from dataclasses import dataclass

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_values, encode, slices_of
from tracefold.layers.names import NUMBER, serial_slots, template, without_numbers
from tracefold.layers.stacks import Stacks

Path = tuple[str, ...]


@dataclass(frozen=True)
class Paths:
    distinct: list[Path]
    of: Array


def name_paths(stacks: Stacks, name_of_range: Array, names: list[str]) -> Paths:
    """Equal sequences of names are one path, whichever instances of the ranges gave them."""
    path = np.zeros(len(stacks.ranges), np.int64)
    distinct: list[Path] = [()]
    for level in stacks.ranges.T:
        deeper = np.flatnonzero(level != NONE)
        keys, key = np.unique(
            path[deeper] * len(names) + name_of_range[level[deeper]], return_inverse=True
        )
        path[deeper] = len(distinct) + key
        distinct += [(*distinct[k // len(names)], names[k % len(names)]) for k in keys.tolist()]
    return Paths(distinct, path[stacks.of])


def serial_numbers(paths: Paths, step: Array, workloads: list[Array]) -> dict[str, set[int]]:
    """Their positions per template. `workloads` lists the steps that are compared."""
    numbered = {
        name for name in {n for path in paths.distinct for n in path} if NUMBER.search(name)
    }
    if not numbered:
        return {}
    in_step = step != NONE
    pairs = distinct_values(step[in_step] * len(paths.distinct) + paths.of[in_step])
    pair_step, pair_path = np.divmod(pairs, len(paths.distinct))
    names_in = {
        int(pair_step[own.start]): numbered.intersection(
            name for path in pair_path[own].tolist() for name in paths.distinct[path]
        )
        for own in slices_of(pair_step)
    }
    serial: dict[str, set[int]] = {}
    for steps in workloads:
        for shared, slots in serial_slots(names_in.get(r, ()) for r in steps.tolist()).items():
            serial.setdefault(shared, set()).update(slots)
    return serial


def without_serial_numbers(paths: Paths, serial: dict[str, set[int]]) -> Paths:
    if not serial:
        return paths
    names = {name for path in paths.distinct for name in path}
    plain = {name: without_numbers(name, serial.get(template(name), ())) for name in names}
    distinct, code = encode(tuple(plain[name] for name in path) for path in paths.distinct)
    return Paths(distinct, code[paths.of])


def shared_depths(stacks: Stacks) -> Array:
    """Per event, in how many of the previous event's very ranges it lies.

    This tells two layers of the same name apart, which their paths cannot.
    """
    depths = (stacks.ranges != NONE).sum(axis=1, dtype=np.int32)[stacks.of]
    changes = np.flatnonzero(stacks.of[1:] != stacks.of[:-1]) + 1
    here, before = stacks.ranges[stacks.of[changes]], stacks.ranges[stacks.of[changes - 1]]
    same = (here == before) & (here != NONE)
    depths[changes] = np.logical_and.accumulate(same, axis=1).sum(axis=1)
    depths[:1] = 0
    return depths


def shared_depths_among(depths: Array, chosen: Array) -> Array:
    """The shared depths of a subsequence, given as ascending indices."""
    if not len(chosen):
        return depths[:0]
    return np.minimum.reduceat(depths[: chosen[-1] + 1], np.append(0, chosen[:-1] + 1))

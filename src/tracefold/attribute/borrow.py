"""Lends the ranges of a labelled trace to graph kernels that have none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracefold.align.sequences import common_length, match
from tracefold.attribute.paths import Path, shared_depths_among
from tracefold.attribute.rank import Attributed, How, Places
from tracefold.columns import NONE, Array, encode, slices_of

# Below this share of matching kernels, the two traces are taken for different models.
MIN_MATCH = 0.5


@dataclass(frozen=True)
class Donor:
    """One run of a labelled trace."""

    labels: list[str]
    names: list[str]
    paths: list[Path]
    shared_depth: Array


def donors_of(labelled: Attributed, labels: Sequence[str]) -> list[Donor]:
    """A run per problem. `labels` has the label of each of the trace's kernel names."""
    donors = []
    for problem in labelled.runs.problems:
        for run in problem.kept[-1:]:
            chosen = np.flatnonzero(labelled.places.run == run)
            names = labelled.unit.events.name[chosen].tolist()
            donor = Donor(
                [labels[name] for name in names],
                [labelled.trace.kernel_names[name] for name in names],
                [labelled.paths[path] for path in labelled.places.path[chosen].tolist()],
                labelled.places.shared_depth[chosen],
            )
            if any(donor.paths):
                donors.append(donor)
    return donors


def needs_labels(target: Attributed) -> Array:
    return target.unit.origins.in_graph & (target.places.how != How.GRAPH_NODE)


def borrow_labels(target: Attributed, labels: Sequence[str], donors: Sequence[Donor]) -> Attributed:
    """Give graph kernels without recorded ranges the paths of their partners in the best donor."""
    places = target.places[np.arange(len(target.places))]
    wanting = needs_labels(target)
    path_index = {path: index for index, path in enumerate(target.paths)}
    # Without runs, each launch of a graph is aligned on its own.
    stretch = target.unit.origins.launch_ns if target.runs.found_by == "none" else places.run
    lent: dict[bytes, Places] = {}
    for part in slices_of(stretch):
        if not wanting[part].any() or places.run[part.start] == NONE:
            continue
        names = target.unit.events.name[part]
        if (key := names.tobytes()) not in lent:
            own = [(labels[name], target.trace.kernel_names[name]) for name in names.tolist()]
            lent[key] = _lend(own, donors, path_index)
        taken = wanting[part] & (lent[key].path != NONE)
        for column in ("path", "shared_depth", "how"):
            getattr(places, column)[part][taken] = getattr(lent[key], column)[taken]
    return replace(target, places=places, paths=list(path_index))


def _lend(
    own: list[tuple[str, str]], donors: Sequence[Donor], path_index: dict[Path, int]
) -> Places:
    labels, names = zip(*own, strict=True)

    def likeness(donor: Donor) -> tuple[float, int]:
        by_label = common_length(*_coded(donor.labels, labels)) / (len(donor.labels) + len(own))
        return by_label, common_length(*_coded(donor.names, names))

    donor = max(donors, key=likeness)
    partner = match(*_coded(donor.labels, labels))
    matched = np.flatnonzero(partner != NONE)
    lent = Places.from_rows([(NONE, NONE, 0, How.NOT_AT_ALL)] * len(own))
    if len(matched) < MIN_MATCH * len(own):
        return lent
    paths = [donor.paths[index] for index in partner[matched].tolist()]
    depths = shared_depths_among(donor.shared_depth, partner[matched])
    lent.path[matched] = [path_index.setdefault(path, len(path_index)) for path in paths]
    lent.shared_depth[matched] = depths
    lent.how[matched] = How.BORROWED_LABELS
    # A kernel without a partner lies in the ranges that hold both of its neighbours.
    for index in np.flatnonzero(partner == NONE).tolist():
        following = int(np.searchsorted(matched, index))
        around = paths[following][: depths[following]] if 0 < following < len(paths) else ()
        lent.path[index] = path_index.setdefault(around, len(path_index))
        lent.shared_depth[index] = len(around)
    return lent


def _coded(a: Sequence[str], b: Sequence[str]) -> tuple[Array, Array]:
    _, codes = encode([*a, *b])
    return codes[: len(a)], codes[len(a) :]

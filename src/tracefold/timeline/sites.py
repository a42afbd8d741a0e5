"""Names the places on the host and on the GPU where time is spent."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, is_in, pick
from tracefold.efficiency.operators.gather import OperatorCalls
from tracefold.kernels.model import KernelName
from tracefold.timeline.lane import Lane, Pieces
from tracefold.timeline.model import Cause, Site

FEW_BLOCKS = 4  # A block runs on one SM, and a GPU has dozens.


class Sites:
    """One numbering for a rank. Finding paths is slow, so ask for all pieces at once."""

    def __init__(
        self, lane: Lane, kernels: Sequence[KernelName], launched: OperatorCalls | None
    ) -> None:
        self.lane, self.kernels = lane, kernels
        self.parts = launched.parts(len(lane.rank.unit.events)) if launched else None
        self.index: dict[Site, int] = {}

    def of_pieces(self, pieces: Pieces) -> Array:
        (paths, path), (lines, line) = self.lane.paths(pieces), self.lane.sources(pieces)
        is_bare = np.array([not each for each in paths], bool)[path] & (line == NONE)
        lost = np.flatnonzero(
            is_bare & (pieces.is_long | is_in(pieces.cause, (Cause.SYNC, Cause.ALLOCATOR)))
        )
        neighbours, line[lost] = self._between(pieces.start_ns[lost])
        line[lost] += len(lines)
        calls = [*self.lane.call_names, ""]
        origins = [*((each, ()) for each in lines), *(("", each) for each in neighbours), ("", ())]
        cases, case = _distinct(path, pick(self.lane.calls.name, pieces.call), line)
        sites = [
            Site(paths[p], calls[c], source=origins[s][0], between=origins[s][1])
            for p, c, s in cases
        ]
        return self._codes(sites)[case]

    def of_events(self, chosen: Array, named: bool = True) -> Array:
        rank = self.lane.rank
        name = rank.unit.events.name[chosen] if named else np.full(len(chosen), NONE)
        parts, part = [], np.full(len(chosen), NONE)
        if self.parts and named:
            parts, part = self.parts[0], self.parts[1][chosen]
        launches, launch = self._small_launches
        launch = launch[rank.unit.events.shape[chosen]] * named
        cases, case = _distinct(rank.places.path[chosen], name, part, launch)
        kernels, sites = [*self.kernels, KernelName("", "", "", True)], []
        for path, kernel, call, small in cases:
            own = kernels[kernel]
            facts = own.family, None if call == NONE else parts[call], launches[small]
            sites.append(Site(rank.paths[path], own.label, own.name, "", (), *facts))
        return self._codes(sites)[case]

    @cached_property
    def _small_launches(self) -> tuple[list[str], Array]:
        """Their texts, of which the first is empty, and that of each of the trace's shapes."""
        shapes = self.lane.rank.trace.shapes
        small = (str(s) if s and 0 < math.prod(s.grid) <= FEW_BLOCKS else "" for s in shapes)
        texts, text = encode(["", *small, ""])
        return texts, text[1:]

    def _between(self, time_ns: Array) -> tuple[list[tuple[str, ...]], Array]:
        """Under no range and with no stack, the launches on either side tell the place."""
        if not len(time_ns):
            return [], time_ns
        rank = self.lane.rank
        has_path = np.array([bool(path) for path in rank.paths], bool)[rank.places.path]
        launched = np.flatnonzero((self.lane.call_of_event != NONE) & (has_path | ~has_path.any()))
        launched = launched[np.argsort(rank.unit.origins.launch_ns[launched], kind="stable")]
        at = np.searchsorted(rank.unit.origins.launch_ns[launched], time_ns)
        sides = [np.append(launched, NONE)[each] for each in (at - 1, at)]
        columns = [pick(of, e) for e in sides for of in (rank.places.path, rank.unit.events.name)]
        cases, case = _distinct(*columns)

        def name(path: int, kernel: int) -> str:
            return (
                "the trace's edge"
                if path == NONE
                else (*rank.paths[path], self.kernels[kernel].label)[0]
            )

        return [(name(*each[:2]), name(*each[2:])) for each in cases], case

    def _codes(self, sites: list[Site]) -> Array:
        return np.array([self.index.setdefault(s, len(self.index)) for s in sites], np.int64)


def _distinct(*columns: Array) -> tuple[list[list[int]], Array]:
    first, case = distinct_rows(*columns)
    return np.column_stack([column[first] for column in columns]).tolist(), case

"""Places the edges between steps, once it is known what repeats.

A *gap* is what is launched between two heavy kernels, and has the number of the later one. Each
edge lies in a gap.
"""

import numpy as np

from tracefold.core.columns import NONE, Array, is_in, pick
from tracefold.steps.proposals import Proposal, Source, is_near
from tracefold.steps.sequence import FEWEST, PASS_KERNELS, Launches, common, likeness
from tracefold.steps.work import Cue


def edges_in(launches: Launches, starts: Array, stops: Array, otherwise: Array | int) -> Array:
    """A step ends with the optimizer and with reading results, and begins by loading its input.

    For each gap, the next step's first launch. Without such cues, it is `otherwise` launches in.
    """

    def last(since: Array, until: Array, *cues: Cue) -> Array:
        own = np.flatnonzero(is_in(launches.cue, cues))
        found = pick(own, np.searchsorted(own, until) - 1)
        return np.where(found >= since, found, NONE)

    first = np.maximum(last(starts, stops, Cue.OPTIMIZES, Cue.UPDATES) + 1, starts)
    lookup = last(first, stops, Cue.EMBEDS)
    stops = np.where(lookup == NONE, stops, lookup)
    loads = np.append(np.flatnonzero(launches.cue == Cue.TO_GPU), len(launches))
    load, read = loads[np.searchsorted(loads, first)], last(first, stops, Cue.TO_HOST)
    edge = np.maximum(
        np.where(read == NONE, first, read + 1), np.minimum(starts + otherwise, stops)
    )
    return np.where(load < stops, load, edge)


class Edges:
    """`edge` is the gap in which two typical steps meet. `usual` is a step's heavy kernels."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal, self.launches = proposal, proposal.launches
        self.of, heavy = self.launches.heavy_before, np.flatnonzero(self.launches.is_heavy)
        self.heavy, self.last = self.launches[heavy], len(heavy)
        self.starts, self.stops = np.append(0, heavy + 1), np.append(heavy, len(self.launches))
        self.first, self.period = self.of[proposal.typical.start], proposal.template.is_heavy.sum()
        self.edge = self.first + (proposal.source == Source.PERIOD and self._vote())
        self.edge = self.edge or self.period
        own = self.heavy[self.first : self.first + self.period]
        self.usual = own[np.roll(np.arange(self.period), self.first - self.edge)]
        at = np.concatenate(proposal.marks)
        edge_at = self.positions(np.array([self.edge]))[0]
        self.lead = self.stops[self.edge] - edge_at
        # Steps may differ, so the mark nearest to the edge tells it best.
        nearest = int(np.abs(at - edge_at + 0.25).argmin())
        marks = proposal.marks[nearest // len(proposal.starts)]
        self.edges = self.of[marks] + self.edge - self.of[at[nearest]]
        self.ends_at_mark = bool(at[nearest] < edge_at)

    def steps(self) -> Array:
        """The gaps in which each step begins and ends. Surplus between them is left over."""
        edges = np.unique(self.edges.clip(0, self.last))
        if self.ends_at_mark:
            starts, stops = np.maximum(np.append(0, edges[:-1]), edges - self.period), edges
        else:
            starts, stops = edges, np.minimum(np.append(edges[1:], self.last), edges + self.period)
        if Cue.GRAPH in self.usual.cue:  # A mark without the graph ends another kind of step.
            graphs = np.append(0, np.cumsum(self.heavy.cue == Cue.GRAPH))
            replays = (graphs[stops] > graphs[starts]) | (graphs[stops] == graphs[starts]).all()
            starts, stops = starts[replays], stops[replays]
        first, last = 0, len(starts) - 1
        while first < last and not self._is_whole(starts, stops, first, 1):
            first += 1
        while first < last and not self._is_whole(starts, stops, last, -1):
            last -= 1
        return np.column_stack([starts, stops])[first : last + 1]

    def positions(self, gaps: Array) -> Array:
        """Of the launches with which steps begin in these gaps."""
        own = self.launches.token[self.starts[self.edge] : self.stops[self.edge]]
        # A loop that begins with all of the gap reads first, as for a halo exchange.
        first = is_in(self.heavy.token, self.usual.token).argmax()
        opens_with = common(own[::-1], self.launches.token[: self.stops[first]][::-1])
        # What also follows the trace's last heavy kernel ends a step. Failing that, what also
        # precedes its first begins one.
        tail = common(own, self.launches.token[self.starts[-1] :])
        if opens_with == len(own) > tail and first < FEWEST:
            return self.starts[gaps]
        head = common(own[::-1], self.launches.token[: self.stops[0]][::-1])
        lead = len(own) - tail if 0 < tail < len(own) else head
        otherwise = np.where(
            gaps == self.last,
            max(tail, len(own) - lead),
            self.stops[gaps] - self.starts[gaps] - lead,
        )
        edges = edges_in(self.launches, self.starts[gaps], self.stops[gaps], otherwise)
        if Cue.TO_HOST not in self.launches.cue[self.starts[self.edge] : self.stops[self.edge]]:
            # Then a read at the trace's end fetches the loop's result.
            edges = edges.clip(max=self.starts[-1] + len(own))
        return edges

    def opening(self, gap: int) -> int:
        """The position at which the first step begins, where set-up fills the gap."""
        return int(max(self.stops[gap] - self.lead, self.starts[gap]))

    def closing(self, gap: int) -> int:
        """The position at which the last step ends, where the next loop's set-up fills the gap."""
        usual = self.stops[self.edge] - self.starts[self.edge] - self.lead
        return int(min(self.starts[gap] + usual, self.stops[gap]))

    def _vote(self) -> int:
        """Which of the typical period's gaps has the most signs of an edge, or else the longest."""
        own, starts = self.proposal.template, self.proposal.starts
        gap = own.heavy_before[:-1] % self.period

        def having(chosen: Array) -> Array:
            return np.bincount(gap, chosen, self.period) > 0

        votes = 4.0 * having(own.cue == Cue.UPDATES)
        for cue, worth in ((Cue.TO_GPU, 2.5), (Cue.TO_HOST, 1.25)):
            copies = having(own.cue == cue)
            votes += worth * copies / max(copies.sum(), 1)
        if len(backward := np.unique(gap[own.is_backward])):  # Then comes a forward pass.
            free = np.diff(backward, append=backward[0] + self.period)
            ends = backward[is_near(free, int(free.max()))]
            votes[(ends[:, None] + np.arange(3)) % self.period] += 1.5
        # The loop begins and ends with whole steps, unless the trace is cut.
        names, at = self.heavy.name, self.of[starts]
        first, last = names[at[0] : at[1]], names[at[-2] : at[-1]]
        head, tail = common(first[::-1], names[: at[0]][::-1]), common(last, names[at[-1] :])
        agree = min(len(first), len(last)) <= head + tail <= max(len(first), len(last))
        votes[(tail if tail < head else -head) % self.period] += 2.25 * agree
        votes[tail % self.period] += 0.75
        once = np.bincount(gap, np.bincount(own.token)[own.token] == 1, self.period)
        lengths = np.bincount(gap, minlength=self.period)
        return int((votes + 1.5 * once / max(once.max(), 1) + lengths / lengths.max() / 4).argmax())

    def _is_whole(self, starts: Array, stops: Array, step: int, inward: int) -> bool:
        """Of the first or the last step: whether it is neither cut nor only a stray mark."""
        own, beside = (self.heavy[starts[i] : stops[i]] for i in (step, step + inward))
        if self.proposal.source == Source.PERIOD:
            if len(own) < PASS_KERNELS and not likeness(own, beside):
                return False
            if np.array_equal(own.cue, beside.cue):
                return inward < 0 or stops[step] == starts[step + 1] or len(own) == self.period
            if likeness(own, self.usual, "cue") < 0.75:
                return False
        is_cut = common(own.cue[::-inward], self.usual.cue[::-inward]) == len(own) < self.period
        repeats = common(own.name[::inward], self.usual.name[::inward]) > 0.9 * len(own)
        return bool(2 * len(own) > (stops - starts)[1:].min() and (repeats or not is_cut))

"""Says which ranks' communication kernels belong together.

A *match* is one collective, or one message with its two ends. In a *lane*, which is a communicator
or a sender and a receiver in one, the n-th call of one rank is the n-th of every other. Here a
call of MPI or Gloo on the host counts as a kernel.

The count starts anew with each step, so that a lost record costs only that one. A lane's step
begins where the earliest of its ranks begins it. The others *lag*: their step's last calls belong
to the lane's next.

The split into wait and transfer, the aligned timeline and the replay all rest on this.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from tracefold.core.columns import Array, Columns, encode, slices_of
from tracefold.job.lags import Timed, lags_between
from tracefold.job.transfers import ROOTED, Channel, Members, Route, members_of
from tracefold.traces.model import Call, Message

# Whole steps are matched in batches of about this many kernels, which bounds the memory.
KERNELS_AT_ONCE = 200_000

# Why a kernel has no match. Where several reasons hold, the first is given.
MATCHED, AT_EDGE, NO_PEER, NO_OTHER_END, DISAGREES, PEER_UNKNOWN = range(6)
WHY_UNMATCHED = (
    None,
    "the other ranks count it to a step that is not kept",
    "no other rank of its communicator was traced",
    "point to point, and its other end is not found in the traces",
    "the ranks' sequences of collectives differ",
    "point to point, with no record of its peer",
)


Lane = tuple[str | None, tuple[int, int] | None]
"""Where order is kept: a communicator, and for messages their sender and receiver in it."""

Lags = Mapping[Lane, Mapping[int, int]]
"""By lane and rank. Both are left out where the lag is 0."""


@dataclass(frozen=True)
class RankCalls:
    """A rank's communication. The last three have an item per kernel, in launch order."""

    rank: int
    calls: Sequence[Call]
    steps: Array  # their keys, in order, which are equal for the same step on other ranks
    follows: Array  # whether each comes right after the one before
    step: Array  # index into `steps`
    call: Array  # index into `calls`
    duration_ns: Array

    def successors(self) -> dict[int, int]:
        """By key."""
        keys = self.steps.tolist()
        return {keys[at - 1]: keys[at] for at in np.flatnonzero(self.follows).tolist()}


class Window(NamedTuple):
    """A rank's kernels in a few steps in a row."""

    steps: range
    end_ns: Array  # of each kernel in them, in the rank's order


@dataclass(frozen=True)
class CommKernels(Columns):
    """By rank, and then in launch order."""

    owner: Array  # index into the ranks
    index: Array  # among its rank's kernels
    duration_ns: Array
    unmatched: Array  # index into WHY_UNMATCHED
    is_local: Array  # it has no match and needs none: all its time is transfer
    is_at_edge: Array  # some of what it waits for lies in a step that is not kept
    is_guest: Array  # of another batch, and here only to complete a match


@dataclass(frozen=True)
class Matches:
    kernels: CommKernels
    members: Members
    routes: list[Route]
    channels: list[Channel]


class _Sequence(NamedTuple):
    """What must be equal on ranks for their kernels to be matched, the n-th with the n-th."""

    communicator: str | None
    step: int | None  # the lane's. None after the last
    part: int  # where it ends in that step, if some ranks count it to the one before. Otherwise 0
    signatures: tuple[str, ...]  # of the collectives
    link: tuple[int, int, int] | None = None  # of messages: sender, receiver, and how many


class _LaneTable(NamedTuple):
    """The lanes of a rank's calls."""

    lanes: list[Lane]
    codes: Array  # call by call, indices into those
    firsts: Array  # per call, where its codes begin
    counts: Array


class Matcher:
    """For one workload. The ranks are in order."""

    def __init__(self, ranks: Sequence[RankCalls], lags: Lags) -> None:
        self.ranks, self.lags = ranks, lags
        self.communicators: dict[str | None, list[int]] = defaultdict(list)
        """Who is in each, as far as the traced ranks show."""
        self._present: Counter[tuple[str | None, int | None]] = Counter()  # how many, by step
        least_size: Counter[str | None] = Counter()
        for own in ranks:
            sizes = [(call.communicator, call.ranks or 0) for call in own.calls if call.collective]
            sizes += [
                (message.communicator, max((message.peer or 0) + 1, call.ranks or 0))
                for call in own.calls
                for message in call.messages
            ]
            self._present.update(product(dict(sizes), set(own.steps.tolist())))
            for communicator in dict(sizes):
                self.communicators[communicator].append(own.rank)
            for communicator, size in sizes:
                least_size[communicator] = max(least_size[communicator], size)
        # Where all of a communicator's ranks were traced, they are taken to be numbered in order.
        self._numbers = {
            (communicator, rank): number
            for communicator, members in self.communicators.items()
            if len(members) >= least_size[communicator]
            for number, rank in enumerate(members)
        }
        self._tables = {own.rank: self._lane_table(own) for own in ranks}

    def learn_lags(self, windows: Sequence[Window]) -> None:
        """In each lane, every rank is timed against the first."""
        members: dict[Lane, list[int]] = defaultdict(list)
        for at, own in enumerate(self.ranks):
            for lane in self._tables[own.rank].lanes:
                if lane != (None, None):  # Ranks without ids may not talk to each other at all.
                    members[lane].append(at)
        at_once = 4 * KERNELS_AT_ONCE // max(1, *(len(each.end_ns) for each in windows))
        timed = lru_cache(max(at_once, 2))(lambda at: self._timed(self.ranks[at], windows[at]))
        behind: dict[tuple[int, int], dict[Lane, int]] = {}
        for second, first in sorted({(at, own[0]) for own in members.values() for at in own[1:]}):
            keys = [self.ranks[at].steps[windows[at].steps].tolist() for at in (first, second)]
            if lags := lags_between(timed(first), timed(second), *keys):
                behind[first, second] = lags
        found = {}
        for lane, each in members.items() if behind else ():
            own_lags = [behind.get((each[0], at), {}).get(lane, 0) for at in each]
            if (least := min(own_lags)) < max(own_lags):
                pairs = zip(each, own_lags, strict=True)
                found[lane] = {self.ranks[at].rank: lag - least for at, lag in pairs if lag > least}
        self.lags = found

    def opening(self, own: RankCalls, step: int) -> Call | None:
        """The first of its messages that belong to the next step, if any do."""
        index = np.flatnonzero(own.step == step)
        early = [
            at[-lag:][0]
            for lane, _, at in self._by_lane(own, index, own.step[index])
            if lane[1] and (lag := self.lags.get(lane, {}).get(own.rank))
        ]
        return own.calls[own.call[index[min(early)]]] if early else None

    def in_batches(self) -> Iterator[Matches]:
        """Together they hold each kernel once, guests aside, with the figures of `whole`."""
        steps = list(dict.fromkeys(key for own in self.ranks for key in own.steps.tolist()))
        batches = -(-sum(len(own.call) for own in self.ranks) // KERNELS_AT_ONCE)
        for part in np.array_split(range(len(steps)), min(batches, len(steps))) if batches else ():
            yield self._match({steps[at] for at in part.tolist()})

    def whole(self) -> Matches:
        return self._match({key for own in self.ranks for key in own.steps.tolist()})

    def _match(self, keys: set[int]) -> Matches:
        """The kernels of these steps, and those that they meet in the steps on either side."""
        pairs = {pair for own in self.ranks if self.lags for pair in own.successors().items()}
        reached = keys | {after for before, after in pairs if before in keys}
        needed = reached | {before for before, after in pairs if after in reached}
        chosen = [np.flatnonzero(_among(own, needed)[own.step]) for own in self.ranks]
        is_guest = [~_among(r, keys)[r.step[at]] for r, at in zip(self.ranks, chosen, strict=True)]
        owner = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        found: dict[_Sequence, list[Array]] = defaultdict(list)
        calls: list[Call] = []
        columns, first = [], 0
        for own, index in zip(self.ranks, chosen, strict=True):
            for sequence, at in self._sequences(own, index, keys, reached):
                found[sequence].append(first + at)
            columns.append((len(calls) + own.call[index].astype(np.int64), own.duration_ns[index]))
            calls += own.calls
            first += len(index)
        call, duration_ns = (np.concatenate(c).astype(np.int64) for c in zip(*columns, strict=True))

        is_local = np.array([each.is_local for each in calls], bool)[call]
        unmatched = np.where(is_local, MATCHED, PEER_UNKNOWN).astype(np.int8)
        is_at_edge, ragged = np.zeros(len(call), bool), self._ragged()
        matched: list[tuple[_Sequence, Array]] = []  # each with its kernels, match by rank
        for sequence, each in found.items():
            at, why = np.array(each).T, self._why_unmatched(sequence, len(each))
            if why not in (MATCHED, NO_PEER) and (sequence.step, sequence.part > 0) in ragged:
                why, is_at_edge[at] = AT_EDGE, True
            unmatched[at] = np.minimum(unmatched[at], why)
            if why == MATCHED:
                matched.append((sequence, at))
        kernels = CommKernels(
            *(owner, np.concatenate(chosen), duration_ns, unmatched),
            *(is_local, is_at_edge, np.concatenate(is_guest)),
        )
        rank = np.array([own.rank for own in self.ranks])
        channels = [
            Channel(s.communicator, bool(s.link), tuple(rank[owner[at[0]]].tolist()))
            for s, at in matched
        ]
        _, lane_step = encode((s.communicator, s.step, s.link and s.link[:2]) for s, _ in matched)
        members, routes = members_of(
            [at for _, at in matched], channels, lane_step, calls, call, duration_ns
        )
        return Matches(kernels, members, routes, list(dict.fromkeys(channels)))

    def _ragged(self) -> set[tuple[int | None, bool]]:
        """Ranks that lag keep other stretches of the job. These are the steps of which some rank
        lacks the part that crosses the edge (True), or the rest."""
        if not self.lags:
            return set()
        have: Counter[tuple[int | None, bool]] = Counter()
        have.update((key, False) for own in self.ranks for key in own.steps.tolist())
        have.update((key, True) for own in self.ranks for key in own.successors().values())
        parts = product([None, *(key for key, _ in have)], (False, True))
        return {part for part in parts if have[part] < len(self.ranks)}

    def _why_unmatched(self, sequence: _Sequence, ranks: int) -> int:
        """All that have the step must take part. Without ids, ranks that agree will do."""
        is_open = sequence.link or sequence.communicator is None
        needed = 2 if is_open else max(2, self._present[sequence[:2]])
        if ranks >= needed and sequence.step is not None:
            return MATCHED
        if sequence.link:
            return NO_OTHER_END
        return NO_PEER if len(self.communicators[sequence.communicator]) == 1 else DISAGREES

    def _sequences(
        self, own: RankCalls, index: Array, keys: Container[int], reached: Container[int]
    ) -> Iterator[tuple[_Sequence, Array]]:
        """Each that the rank takes part in, with its kernels as places in `index`.

        They are of the steps `keys`, or in a lane with lags, of the steps that those reach into.
        """
        steps = own.steps.tolist()
        signatures = np.array([each.signature for each in own.calls], object)[own.call[index]]
        successors, counts = own.successors() if self.lags else {}, {}
        for lane, step, whole in self._by_lane(own, index, own.step[index]):
            key, (communicator, ends) = steps[step], lane
            parts: list[tuple[int | None, int, Array]] = [(key, 0, whole)] if key in keys else []
            if lags := self.lags.get(lane):
                lag, counts[lane, step] = lags.get(own.rank, 0), len(whole)
                # The program's last step ends without the next one's first calls.
                lacks = counts.get((lane, step - 1), 0) - len(whole)
                kept = len(whole) - lag + lacks * (step == len(steps) - 1 and 0 < lacks <= lag)
                body, tail = np.split(whole, [max(kept, 0)])
                edges = sorted({0, *lags.values()})
                parts = [(key, 0, body[edges[-1] - lag :])] + [
                    (successors.get(key), stop, tail[start:stop])
                    if stop <= lag
                    else (key, stop, body[start - lag : stop - lag])
                    for start, stop in pairwise(edges)
                ]
                parts = [e for e in parts if len(e[2]) and (e[0] is None or e[0] in reached)]
            for label, part, at in parts:
                if ends:
                    yield _Sequence(communicator, label, part, (), (*ends, len(at))), at
                else:
                    yield _Sequence(communicator, label, part, tuple(signatures[at].tolist())), at

    def _timed(self, own: RankCalls, window: Window) -> dict[Lane, Array]:
        """The window's calls in each lane, as the rows of a `Timed`."""
        index = np.flatnonzero((own.step >= window.steps.start) & (own.step < window.steps.stop))
        kinds = [(hash(c.signature) * c.collective, c.operation in ROOTED) for c in own.calls]
        signature, is_rooted = np.array(kinds, np.int64).reshape(-1, 2)[own.call[index]].T
        step, duration_ns = own.step[index] - np.int64(window.steps.start), own.duration_ns[index]
        sends = {
            self._lane_of(own.rank, call, message)
            for call in own.calls
            for message in call.messages
            if message.sends
        }
        ones = np.ones(len(index), np.int64)
        whole = np.array(
            Timed(step, window.end_ns, duration_ns, signature, ones, is_rooted), np.int64
        )
        timed = {lane: whole[:, at] for lane, _, at in self._by_lane(own, index, ones)}
        timed.pop((None, None), None)
        for lane in filter(sends.__contains__, timed):
            Timed(*timed[lane]).waits[:] = False
        return timed

    def _by_lane(
        self, own: RankCalls, index: Array, step: Array
    ) -> Iterator[tuple[Lane, int, Array]]:
        """Step by step, each lane's kernels as places in `index`. `step` has one for each."""
        lanes, codes, firsts, counts = self._tables[own.rank]
        count = counts[call := own.call[index]]
        kernel = np.repeat(np.arange(len(call)), count)
        lane = codes[np.arange(len(kernel)) + (firsts[call] - count.cumsum() + count)[kernel]]
        group = step[kernel].astype(np.int64) * len(lanes) + lane
        order = np.argsort(group, kind="stable")
        group, kernel = group[order], kernel[order]
        for part in slices_of(group):
            which_step, which = divmod(group.item(part.start), len(lanes))
            yield lanes[which], which_step, kernel[part]

    def _lane_table(self, own: RankCalls) -> _LaneTable:
        of_calls = [self._lanes(own.rank, each) for each in own.calls]
        lanes, codes = encode(lane for each in of_calls for lane in each)
        counts = np.array(list(map(len, of_calls)), np.int64)
        return _LaneTable(lanes, codes, counts.cumsum() - counts, counts)

    def _lanes(self, rank: int, call: Call) -> list[Lane]:
        if call.collective:
            return [(call.communicator, None)]
        return [lane for each in call.messages if (lane := self._lane_of(rank, call, each))]

    def _lane_of(self, rank: int, call: Call, message: Message) -> Lane | None:
        own = self._numbers.get((message.communicator, rank)) if call.own is None else call.own
        if own is None or message.peer is None or message.peer == own:
            return None
        return message.communicator, (own, message.peer) if message.sends else (message.peer, own)


def _among(own: RankCalls, keys: Container[int]) -> Array:
    return np.array([key in keys for key in own.steps.tolist()], bool)

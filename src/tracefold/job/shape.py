"""A job's shape, from who talks to whom: its stages, and what each communicator is for."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tracefold.core.columns import Array
from tracefold.job.collectives import exchanges_of
from tracefold.job.transfers import NEIGHBOURS, Channel
from tracefold.rank.summary import Summary
from tracefold.traces.model import Call

# Within this share of a step's rows, it is still in its forward pass.
FORWARD = 0.25
REDUCES = ("AllReduce", "ReduceScatter")
KINDS = ("pipeline", "tensor", "expert", "data")


@dataclass(frozen=True)
class Traffic:
    """How one rank communicates, in its step with the most of that."""

    operations: tuple[tuple[str, int], ...]  # and how often
    kinds: tuple[tuple[str | None, str], ...]  # of its communicators
    opens: tuple[bool, ...]  # whether each message of its first such kernel is a send
    neighbours: int  # counted once in each communicator


@dataclass(frozen=True)
class JobShape:
    stage: dict[int, int] = field(default_factory=dict)  # by rank. Empty: no pipeline is known
    chains: list[list[int]] = field(default_factory=list)  # each pipeline's ranks, by stage
    kinds: dict[str | None, str] = field(default_factory=dict)  # by communicator
    sizes: dict[str, int] = field(default_factory=dict)  # by kind, its usual number of ranks
    wait_group: dict[int, int] = field(
        default_factory=dict
    )  # equal where ranks wait for each other

    @cached_property
    def is_divided(self) -> bool:
        """Into parts that never meet, and so need not run the same model."""
        return len(set(self.wait_group.values())) > 1


def traffic_of(summary: Summary, workload: int, calls: Array) -> Traffic:
    calls = calls[calls["step"] == np.bincount(calls["step"], minlength=1).argmax()]
    first, last = np.searchsorted(summary.rows["workload"], [workload, workload + 1])
    is_early = calls["entry"] < first + FORWARD * (last - first)
    described = summary.names.calls
    each, early = (Counter(own.tolist()) for own in (calls["call"], calls["call"][is_early]))
    operations: Counter[str] = Counter()
    by_communicator: dict[str | None, list[Call]] = defaultdict(list)
    reduces: Counter[str | None] = Counter()
    for index, count in each.items():
        call = described[index]
        operations[call.operation] += count
        by_communicator[call.communicator].append(call)
        reduces[call.communicator] += early[index] * (call.operation in REDUCES)
    kinds = ((c, _kind(own, reduces[c])) for c, own in by_communicator.items() if c is not None)
    opening = next((described[index] for index in each if _is_a_link(described[index])), None)
    opens = ways_of(opening) if opening else ()
    links = [described[index] for index in each if _is_a_link(described[index])]
    neighbours = {(m.communicator, m.peer) for call in links for m in call.messages}
    on_host = np.unique(exchanges_of(summary, workload)["call"]).tolist()
    halos = {(m.communicator, m.peer) for index in on_host for m in described[index].messages}
    if halos:  # A rank inside a grid has more of them than one at its edge.
        operations["halos"] = len(halos)
    return Traffic(tuple(sorted(operations.items())), tuple(kinds), opens, len(neighbours))


def ways_of(call: Call) -> tuple[bool, ...]:
    return tuple(sorted({message.sends for message in call.messages}))


def _is_a_link(call: Call) -> bool:
    return 0 < call.peers <= NEIGHBOURS


def _kind(calls: list[Call], reduces_early: int) -> str:
    """Data parallelism reduces gradients, and so nothing in the forward pass."""
    if any(c.operation == "AllToAll" or (c.messages and not _is_a_link(c)) for c in calls):
        return "expert"
    if any(not call.collective for call in calls):
        return "pipeline"
    return "tensor" if reduces_early > 1 else "data"


def shape_of(traffic: Mapping[int, Traffic], channels: Sequence[Channel]) -> JobShape:
    kinds = {communicator: kind for own in traffic.values() for communicator, kind in own.kinds}
    links = {ranks for c, is_link, ranks in channels if is_link and kinds.get(c) != "expert"}
    found = Counter(rank for _, is_link, ranks in channels if is_link for rank in ranks)
    # Only a pipeline's first stage begins with a send alone. In a ring, none or many do.
    chains = [
        _in_order(own, links, traffic)
        for own in _connected(links)
        if sum(traffic[rank].opens == (True,) for rank in own) == 1
        and all(found[rank] >= traffic[rank].neighbours for rank in own)
    ]
    stage = {rank: index for chain in chains for index, rank in enumerate(chain)}
    # A rank of a pipeline that was traced in part is in the stage of its replicas.
    for communicator, _, ranks in channels:
        known = {stage[rank] for rank in ranks if rank in stage}
        if kinds.get(communicator) == "data" and len(known) == 1 and len(stage) < len(traffic):
            stage = dict.fromkeys(ranks, min(known)) | stage
    sizes: dict[str, Counter[int]] = defaultdict(Counter)
    sizes["pipeline"].update(map(len, chains))
    for communicator, is_link, ranks in channels:
        if communicator in kinds and not is_link and len({stage.get(r) for r in ranks}) == 1:
            sizes[kinds[communicator]][len(ranks)] += 1
    wait_group = _connected([ranks for *_, ranks in channels])
    return JobShape(
        stage if len(stage) == len(traffic) and len(sizes["pipeline"]) == 1 else {},
        chains,
        kinds,
        {kind: max(sizes[kind]) for kind in KINDS if sizes[kind]},
        {rank: own[0] for own in wait_group for rank in own},
    )


def role_of(rank: int, traffic: Traffic, shape: JobShape) -> Hashable | None:
    """Equal for peers. None where communication does not tell."""
    if shape.stage:
        return shape.stage[rank]
    # Stages that cannot be put in order may talk alike, and yet hold different layers.
    may_be_a_stage = "SendRecv" in dict(traffic.operations) and (traffic.opens or not traffic.kinds)
    is_with_all = rank in shape.wait_group and not shape.is_divided
    return traffic.operations if is_with_all and not may_be_a_stage else None


def _connected(groups: Iterable[tuple[int, ...]]) -> list[list[int]]:
    root: dict[int, int] = {}

    def find(rank: int) -> int:
        while root.setdefault(rank, rank) != rank:
            root[rank] = root[root[rank]]
            rank = root[rank]
        return rank

    for first, *others in groups:
        for other in others:
            root[find(other)] = find(first)
    parts: dict[int, list[int]] = defaultdict(list)
    for rank in sorted(root):
        parts[find(rank)].append(rank)
    return list(parts.values())


def _in_order(
    ranks: list[int], links: set[tuple[int, ...]], traffic: Mapping[int, Traffic]
) -> list[int]:
    """From the rank that sends first, to its neighbour, and on. An interleaved one is a ring."""
    chain = [next(rank for rank in ranks if traffic[rank].opens == (True,))]
    while rest := [rank for rank in ranks if rank not in chain]:
        near = [r for r in rest if (min(r, chain[-1]), max(r, chain[-1])) in links]
        chain.append((near or rest)[0])
    return chain

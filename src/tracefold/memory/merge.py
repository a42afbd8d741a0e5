"""The memory of every rank in every workload, from a capture's records or from the traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from tracefold.core.errors import InputError
from tracefold.job.world import Workload, World
from tracefold.layers.names import BACKWARD
from tracefold.memory.batch import Growth, LargestBatch, growth_of, largest_batch
from tracefold.memory.blocks import Blocks, blocks_of
from tracefold.memory.checkpointing import Checkpoint, checkpoints, without_checkpoints
from tracefold.memory.peak import MemoryCurve, Peak, Share, curve_of, peak_of
from tracefold.memory.stored import (
    FORMAT,
    GRAPH,
    RecordedMemory,
    files_by_rank,
    read_recorded,
)

NO_EVENTS = "the trace has no memory events. Give PyTorch's profiler profile_memory=True"
NOT_CAPTURED = "only tracefold's own captures of PyTorch programs record it"
NOT_RECORDED = "no such step ran untimed. Capture with `steps`, or leave `count_work` on"


@dataclass
class WorkloadMemory:
    """What is no figure per rank is of the fullest."""

    peaks: dict[int, Peak] = field(default_factory=dict)  # by rank
    why_unknown: str = ""  # on the other ranks
    run_bytes: dict[int, int] = field(default_factory=dict)  # the peaks of the whole run
    fullest: int = 0
    curve: MemoryCurve | None = None
    batch: LargestBatch | None = None  # of the rank with the least room
    checkpoints: list[Checkpoint] = field(default_factory=list)
    unchecked_bytes: int | None = None  # the peak without the checkpointing that it has

    @property
    def peak(self) -> Peak | None:
        return self.peaks.get(self.fullest)


Memories = dict[tuple[int, str], WorkloadMemory]
"""By world size and workload."""


def measure_memory(worlds: Sequence[World]) -> Memories:
    return {
        (world.world_size, title): memory
        for world in worlds
        for title, memory in (_captured(world) if world.receipt else _traced(world)).items()
    }


def _traced(world: World) -> dict[str, WorkloadMemory]:
    memories = {workload.title: WorkloadMemory() for workload in world.workloads}
    for rank, info in world.infos.items():
        for workload in info.workloads:
            memory = memories[workload.title]
            if not (own := workload.allocated):
                has_none = info.tool == "PyTorch profiler"
                memory.why_unknown = NO_EVENTS if has_none else NOT_CAPTURED
                continue
            size = max(own.sizes_bytes)
            shares = [Share("unknown", (), size), Share("cache", (), own.reserved_bytes - size)]
            peak = Peak(size, [each for each in shares if each.size_bytes > 0], own.place, None)
            if _adds_fullest(memory, rank, peak):
                sizes = np.array(own.sizes_bytes)
                phases = [BACKWARD * each for each in own.is_backward]
                memory.curve = MemoryCurve({"unknown": sizes}, phases, int(sizes.argmax()))
    return memories


def _adds_fullest(memory: WorkloadMemory, rank: int, peak: Peak) -> bool:
    if is_fullest := not memory.peak or peak.size_bytes > memory.peak.size_bytes:
        memory.fullest = rank
    if rank not in memory.peaks or peak.size_bytes > memory.peaks[rank].size_bytes:
        memory.peaks[rank] = peak
    return is_fullest


def _captured(world: World) -> dict[str, WorkloadMemory]:
    """Also of the ranks that nsys did not trace."""
    files = files_by_rank(Path(next(iter(world.infos.values())).source).parent)
    why = NOT_RECORDED if files else NOT_CAPTURED
    memories = {workload.title: WorkloadMemory(why_unknown=why) for workload in world.workloads}
    fullest: dict[str, Blocks] = {}
    # By batch size. All kinds of step must fit, traced or not: a decode needs its prefill.
    tightest: dict[int | None, Growth] = {}
    for rank, recorded in ((at, _read(path)) for at, paths in files.items() for path in paths):
        for memory in memories.values():
            memory.why_unknown = recorded.why_unknown or memory.why_unknown
            if recorded.high_water:
                memory.run_bytes[rank] = max(recorded.high_water[0], memory.run_bytes.get(rank, 0))
        for step in recorded.steps.values():
            if step.is_first and step.label == "train":  # It has no optimizer state yet.
                continue
            peak = peak_of(blocks := blocks_of(step), recorded)
            for title in _titles(step.label, recorded, list(memories)):
                if _adds_fullest(memories[title], rank, peak):
                    fullest[title] = blocks
            if not world.shares_a_gpu and (own := growth_of(blocks, peak.unrecorded_bytes)):
                tightest[step.batch] = min(
                    own, tightest.get(step.batch, own), key=lambda g: g.bound
                )
    batch_of = cache(lambda now: largest_batch(tightest[now]) if now in tightest else None)
    for workload in world.workloads:
        if its := fullest.get(workload.title):
            memories[workload.title].batch = batch_of(its.step.batch)
            _advise(memories[workload.title], its, workload)
    return memories


def _read(path: Path) -> RecordedMemory:
    try:
        return read_recorded(path)
    except InputError as error:
        return RecordedMemory(FORMAT, {}, {}, why_unknown=str(error).rstrip("."))


def _titles(label: str, recorded: RecordedMemory, titles: list[str]) -> Iterator[str]:
    """A replay allocates nothing. And where the program names its steps, no label is theirs."""
    for title in titles:
        is_like = title not in recorded.steps and (not titles[1:] or title.startswith(f"{label} "))
        if title == label or is_like or (label == GRAPH and f"mode={GRAPH}" in title):
            yield title


def _advise(memory: WorkloadMemory, blocks: Blocks, workload: Workload) -> None:
    memory.curve = curve_of(blocks)
    if blocks.step.is_cut or not memory.peak:
        return
    if unchecked := without_checkpoints(blocks):
        more = unchecked.curve().max() - blocks.step.requested_bytes
        memory.unchecked_bytes = memory.peak.size_bytes + int(more)
        return
    memory.checkpoints = checkpoints(blocks)
    for group in (group for group in workload.groups if memory.fullest in group.ranks):
        times_us = group.mean_us[group.ranks.tolist().index(memory.fullest)].tolist()
        forward = [
            (row.path, time_us)
            for row, time_us in zip(group.rows, times_us, strict=True)
            if BACKWARD not in row.path and row.family != "communication"
        ]
        memory.checkpoints = [
            replace(
                each, cost_us=sum(us for path, us in forward if each.layers & set(path)) or None
            )
            for each in memory.checkpoints
        ]

"""The memory of every rank in every workload, from a capture's records or from the traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tracefold.core.errors import InputError
from tracefold.job.world import Workload, World
from tracefold.layers.names import BACKWARD
from tracefold.memory.batch import LargestBatch, grows_with_batch, largest_batch, upper_bound
from tracefold.memory.blocks import Blocks, blocks_of
from tracefold.memory.checkpointing import Checkpoint, checkpoints, without_checkpoints
from tracefold.memory.peak import MemoryCurve, Peak, Share, curve_of, peak_of
from tracefold.memory.stored import (
    GRAPH,
    RecordedMemory,
    RecordedStep,
    files_by_rank,
    read_recorded,
)

NO_EVENTS = "the trace has no memory events. Give PyTorch's profiler profile_memory=True"
NOT_CAPTURED = "the trace has no record of it. For PyTorch, a new `tracefold profile` makes one"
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
    memory.peaks[rank] = peak
    return is_fullest


def _captured(world: World) -> dict[str, WorkloadMemory]:
    """Also of the ranks that nsys did not trace."""
    files = files_by_rank(Path(next(iter(world.infos.values())).source).parent)
    why = NOT_RECORDED if files else NOT_CAPTURED
    memories = {workload.title: WorkloadMemory(why_unknown=why) for workload in world.workloads}
    fullest: dict[str, Blocks] = {}
    tightest: dict[str, tuple[float, Blocks, float]] = {}
    for rank, paths in files.items():
        try:
            processes = list(map(read_recorded, paths))
        except InputError as error:
            processes = [RecordedMemory(0, {}, {}, why_unknown=str(error).rstrip("."))]
        for title, memory in memories.items():
            if marks := [own.high_water[0] for own in processes if own.high_water]:
                memory.run_bytes[rank] = max(marks)
            found = [(s, own) for own in processes for s in _steps_of(own, title, len(memories))]
            if not found:
                reasons = [own.why_unknown for own in processes if own.why_unknown]
                memory.why_unknown = next(iter(reasons), memory.why_unknown)
                continue
            step, recorded = max(found, key=lambda each: each[0].requested_bytes)
            peak = peak_of(blocks := blocks_of(step), recorded)
            if _adds_fullest(memory, rank, peak):
                fullest[title] = blocks
            grows = grows_with_batch(blocks)
            if bound := upper_bound(blocks, grows, step.limit_bytes):
                beyond = 1 + peak.unrecorded_bytes / blocks.curve(blocks.size * grows).max()
                if title not in tightest or bound / beyond < tightest[title][0]:
                    tightest[title] = bound / beyond, blocks, beyond
    for workload in world.workloads:
        if own := fullest.get(workload.title):
            _advise(memories[workload.title], own, workload)
    # The workloads that have one batch size share it, as prefill and decode do.
    batches: dict[int | None, LargestBatch | None] = {}
    for title in sorted(tightest, key=lambda t: tightest[t][0]) * (not world.shares_a_gpu):
        _, blocks, beyond = tightest[title]
        if blocks.step.batch not in batches:
            batches[blocks.step.batch] = largest_batch(blocks, beyond)
        memories[title].batch = batches[blocks.step.batch]
    return memories


def _steps_of(recorded: RecordedMemory, title: str, workloads: int) -> Iterator[RecordedStep]:
    """A replay allocates nothing. And where the program names its steps, no label is theirs."""
    # The first training step has no optimizer state.
    steps = {k: s for k, s in recorded.steps.items() if not (s.is_first and k == "train")}
    if title in steps:
        yield steps[title]
    else:
        yield from (s for s in steps.values() if workloads == 1 or title.startswith(f"{s.label} "))
    if GRAPH in steps and f"mode={GRAPH}" in title:
        yield steps[GRAPH]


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

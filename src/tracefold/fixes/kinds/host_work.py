"""Long work of the host outside CUDA: loading data, collecting garbage, or anything else."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracefold.core.columns import Array, pick
from tracefold.core.frameworks import Framework
from tracefold.fixes.activities import Activity, activity_at
from tracefold.fixes.opportunity import Advice, Opportunity, time_text
from tracefold.fixes.search import Search
from tracefold.job.breakdown import mean_us
from tracefold.job.replay.scenario import dispatches, has
from tracefold.timeline.model import Cause, Trait
from tracefold.traces.model import MEMSET

MOST_WORKERS = 16  # Nodes have about this many cores for each GPU.
TRAINERS = Framework.PYTORCH, Framework.JAX, Framework.TENSORFLOW
LOADERS = Activity.LOADER, Activity.LOADER_WITH_WORKERS, Activity.LOADER_WITHOUT_WORKERS


@dataclass(frozen=True)
class HostWork(Opportunity):
    kind, shortens_only_host = "host", True
    time_ns: float

    def advice(self) -> Advice:
        return Advice(
            f"{self._waits}, outside CUDA.",
            "Make that work shorter or rarer, or move it to another thread or process.",
        )

    @property
    def _waits(self) -> str:
        time, where = time_text(self.time_ns), self.where()
        if 2 * self.gain_ns < self.time_ns:
            return f"the GPU waits for part of the {time} a step that the host spends {where}"
        return f"the GPU waits while the host spends {time} a step {where}"


@dataclass(frozen=True)
class BatchWork(HostWork):
    framework: Framework

    def advice(self) -> Advice:
        remedy = "Prepare the next batches meanwhile, in another thread or process."
        if self.framework == Framework.PYTORCH:
            remedy += " If they come from a DataLoader, raise its num_workers."
        return Advice(f"{self._waits}.", remedy)


class WorkBeforeCopy(BatchWork):
    """Under no range, only what follows it tells what it is."""

    def advice(self) -> Advice:
        cause = f"{self._waits}, and then sends it data."
        return Advice(cause, f"That is probably making the batch. {super().advice().remedy}")


@dataclass(frozen=True)
class LoaderWait(HostWork):
    """For PyTorch's DataLoader."""

    activity: Activity
    workers: int  # that would keep the GPU busy, if the time is that of one process
    is_pageable: bool  # the step copies from such memory to the GPU
    shortfall: int  # the step is so many times what it would be

    @property
    def name(self) -> str:
        return f'{self.kind} in "data loader"'

    def advice(self) -> Advice:
        if self.activity == Activity.LOADER_WITH_WORKERS:
            remedy = (
                f"The DataLoader's workers do not keep up: for that gain they must deliver "
                f"{self.shortfall} times as fast. Raise num_workers as far as cores are free, or "
                "make each sample cheaper"
            )
        elif self.activity == Activity.LOADER_WITHOUT_WORKERS:
            remedy = f"The DataLoader has no workers: give it about {self.workers} (num_workers)"
        else:
            remedy = (
                f"Give the DataLoader more workers (num_workers): {self.workers}, if it has none"
            )
        pinning = " Let it pin the batches too (pin_memory)." * self.is_pageable
        return Advice(f"{self._waits}.", f"{remedy}.{pinning}")

    @property
    def change(self) -> str:
        has_some = self.activity == Activity.LOADER_WITH_WORKERS
        workers = f"min({self.shortfall} * workers, cores)" if has_some else self.workers
        pinning = ", pin_memory=True" * self.is_pageable
        return f"DataLoader(..., num_workers={workers}{pinning})"


@dataclass(frozen=True)
class AttentionPlanning(HostWork):
    framework: Framework

    def advice(self) -> Advice:
        return Advice(
            f"{self._waits}, just before cuDNN's attention.",
            "cuDNN builds a plan for each new shape, as when a cache grows by a token. Pad to a "
            "few lengths, or use another attention kernel.",
        )

    @property
    def change(self) -> str | None:
        is_torch = self.framework == Framework.PYTORCH
        return "torch.backends.cuda.enable_cudnn_sdp(False)" if is_torch else None


class WorkInLoneStep(HostWork):
    """No other step tells whether it comes again."""

    def advice(self) -> Advice:
        return Advice(
            f"{self._waits}, in the only such step.",
            "If that is the program's first, this may be start-up, such as loading kernels: warm "
            "up before you profile. Otherwise make that work shorter.",
        )


class GarbageCollection(HostWork):
    kind = "gc"

    def advice(self) -> Advice:
        return Advice(
            f"Python collects garbage for {time_text(self.time_ns)} a step {self.where()}.",
            "Call gc.freeze() after set-up, or gc.disable() and collect every few hundred steps.",
        )

    @property
    def change(self) -> str:
        return "gc.freeze()  # once, after set-up"


def find(search: Search) -> Iterator[Opportunity]:
    if not search.is_idle:
        return
    work_ns, own = search.edges["work_ns"], dispatches(search.job)
    for chosen in search.leading_places(has(search.edges, Trait.LONG), work_ns, search.least_ns):
        sites, ranks, _, time_ns = search.locate(chosen, work_ns)
        gain_ns = search.gain_ns(fixed := search.scenario().scale(chosen, 0))
        work = _told_apart(search, chosen, HostWork(gain_ns, sites, ranks, time_ns))
        # The framework's own loops, as over the parameters, go with its launches: see `graphs`.
        is_told = type(work) not in (HostWork, WorkInLoneStep)
        if is_told or 2 * work_ns[chosen & own].sum() < work_ns[chosen].sum():
            yield replace(work, edit=fixed.edit())


def _told_apart(search: Search, chosen: Array, work: HostWork) -> HostWork:
    found, site = (work.gain_ns, work.sites, work.ranks, work.time_ns), work.sites[0]
    activity, framework = activity_at(site), search.workload.framework
    sends = has(search.edges, Trait.TO_GPU)
    by_cudnn = search.at_sites(lambda site: site.family == "attention" and "cudnn" in site.name)
    if activity == Activity.GARBAGE:
        return GarbageCollection(*found)
    if activity in LOADERS and framework == Framework.PYTORCH:
        is_pageable = has(search.edges, Trait.PAGEABLE) & sends
        left_ns = max(search.baseline_ns - work.gain_ns, search.least_ns)
        facts = _workers(search, work.time_ns), bool(is_pageable.any())
        return LoaderWait(*found, activity, *facts, max(round(search.baseline_ns / left_ns), 2))
    if activity:
        return BatchWork(*found, framework)
    if _mostly_before(search, chosen, by_cudnn):
        return AttentionPlanning(*found, framework)
    if framework in TRAINERS and site.between and _mostly_before(search, chosen, sends):
        return WorkBeforeCopy(*found, framework)
    return WorkInLoneStep(*found) if search.workload.is_lone else work


def _mostly_before(search: Search, chosen: Array, events: Array) -> bool:
    """Whether the next work that the host launches is one of `events`, for most of that time."""
    edges, fills = search.edges, search.at_sites(lambda site: site.label == MEMSET)
    on_gpu = np.flatnonzero((search.cause == Cause.GPU) & ~fills)
    following = pick(on_gpu, np.searchsorted(edges["target"][on_gpu], edges["target"][chosen]))
    work_ns = edges["work_ns"][chosen]
    return bool(2 * work_ns[pick(events, following, False)].sum() > work_ns.sum())


def _workers(search: Search, time_ns: float) -> int:
    """Enough to deliver batches as fast as the GPU works, with one to spare, and an even number."""
    busy_us = mean_us(search.workload, "step_us") - mean_us(search.workload, "idle_us")
    return min(2 * math.ceil((time_ns / 1000 / max(busy_us, 1) + 1) / 2), MOST_WORKERS)

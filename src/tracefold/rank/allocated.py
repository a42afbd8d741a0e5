"""The GPU memory in use over a step, from the PyTorch profiler's `[memory]` events."""

import numpy as np

from tracefold.core.columns import Array, is_in
from tracefold.layers.names import BACKWARD
from tracefold.rank.attribute import Attributed
from tracefold.rank.kept import Kept
from tracefold.rank.summary import Allocated
from tracefold.steps.keep import WorkloadSteps

MOST_POINTS = 240


def highest_points(sizes: Array) -> Array:
    """One of each stretch."""
    stretches = np.array_split(np.arange(len(sizes)), min(len(sizes), MOST_POINTS))
    return np.array([own[sizes[own].argmax()] for own in stretches])


def allocated_in(rank: Attributed, kept: Kept) -> list[Allocated | None]:
    """Per workload, of its fullest kept step. Memory is allocated for the launch that follows."""
    memory, launch_ns = rank.trace.memory, rank.unit.origins.launch_ns
    # ROCm may number the GPU differently in the two kinds of event.
    if (memory.device == rank.unit.device).any():
        memory = memory[memory.device == rank.unit.device]
    if not len(memory) or not len(launch_ns) or np.ptp(memory.device):
        return [None] * len(kept.workloads)
    memory, order = memory[np.argsort(memory.time_ns, kind="stable")], np.argsort(launch_ns)
    event = order[np.searchsorted(launch_ns[order], memory.time_ns).clip(max=len(order) - 1)]
    step, path = rank.places.step[event], rank.places.path[event]

    def fullest(workload: WorkloadSteps) -> Allocated | None:
        if not len(every := np.flatnonzero(is_in(step, workload.kept))):
            return None
        peak = every[memory.allocated_bytes[every].argmax()]
        own = np.flatnonzero(step == step[peak])
        own = own[highest_points(memory.allocated_bytes[own])]
        return Allocated(
            memory.allocated_bytes[own].tolist(),
            [BACKWARD in rank.paths[each] for each in path[own].tolist()],
            int(memory.reserved_bytes[peak]),
            rank.paths[path[peak]],
        )

    return list(map(fullest, kept.workloads))

"""Fits a job's graph to the step time that the program has without the profiler."""

from dataclasses import replace

from tracefold.core.records import copied
from tracefold.job.replay.graph import JobGraph
from tracefold.job.replay.scenario import dispatches

# A profiler has been seen to make the host 2.2 times as slow. What is left beyond this is not the
# host's, and neither is a difference as small as a GPU's clock makes.
LEAST_FACTOR, LEAST_DIFFERENCE = 0.25, 0.01
HALVINGS = 9


def with_faster_host(job: JobGraph, traced_ns: float, share: float) -> JobGraph:
    """Its step takes `share` of `traced_ns`, as far as quicker launches can bring that about."""
    if share > 1 - LEAST_DIFFERENCE:
        return job
    lengths_ns, host_ns = job.lengths_ns(), job.edges["work_ns"] * dispatches(job)
    low, high = LEAST_FACTOR, 1.0
    for _ in range(HALVINGS):
        factor = (low + high) / 2
        step_ns = job.step_ns(lengths_ns - (1 - factor) * host_ns)
        low, high = (low, factor) if step_ns > share * traced_ns else (factor, high)
    edges, steps = copied(job.edges), job.steps.copy()
    edges["work_ns"] -= (1 - factor) * host_ns
    steps["observed_ns"] *= step_ns / traced_ns
    return replace(job, edges=edges, steps=steps)

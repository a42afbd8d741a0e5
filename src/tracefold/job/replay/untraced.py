"""Fits a job's graph to the step time that the program has without the profiler."""

from dataclasses import replace

import numpy as np

from tracefold.core.records import copied
from tracefold.job.replay.graph import JobGraph
from tracefold.job.replay.scenario import dispatches

# A profiler has been seen to make the host 2.2 times as slow. Beyond that it is not the host.
FACTORS = 0.25, 0.4, 0.55, 0.7, 0.85, 1.0
# Standard deviations: of a step, as a GPU's clock drifts, and of the factor between programs.
STEP_NOISE, FACTOR_SPREAD = 0.01, 0.2


def with_faster_host(job: JobGraph, traced_ns: float, share: float, usual: float) -> JobGraph:
    """Launches take the likeliest factor of their time, given a step of `share` of `traced_ns`.

    A step that waits for its host tells that factor. One that waits for its GPU only bounds it,
    and gets the `usual` one, which decides how far faster kernels can shorten the step.
    """
    lengths_ns, host_ns = job.lengths_ns(), job.edges["work_ns"] * dispatches(job)

    def step_ns(factor: float) -> float:
        return job.step_ns(lengths_ns - (1 - factor) * host_ns) if factor < 1 else traced_ns

    factors = np.linspace(FACTORS[0], FACTORS[-1], 301)
    shares = np.interp(factors, FACTORS, list(map(step_ns, FACTORS))) / traced_ns
    misses = np.log(shares / max(share, shares[0])) / STEP_NOISE
    factor = factors[np.hypot(misses, np.log(factors / usual) / FACTOR_SPREAD).argmin()]
    edges, steps = copied(job.edges), job.steps.copy()
    edges["work_ns"] -= (1 - factor) * host_ns
    steps["observed_ns"] *= step_ns(factor) / traced_ns
    return replace(job, edges=edges, steps=steps)

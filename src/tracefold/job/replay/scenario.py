"""Changes to a job's graph."""

from typing import NamedTuple, Self

import numpy as np

from tracefold.core.columns import Array, is_in
from tracefold.job.replay.graph import JobGraph
from tracefold.timeline.idle import LATENCY_NS
from tracefold.timeline.lane import LONG_GAP_NS
from tracefold.timeline.model import Cause, Trait

# From one kernel's end to the next one's start in a graph, on an H200.
GRAPH_GAP_NS = 500
# A framework also loops over all parameters or autograd's nodes, as in an optimizer. Such a gap
# grows with the model and with a slow host, as all launching does, and stays below this of it.
BOOKKEEPING_SHARE = 0.1


class Edit(NamedTuple):
    """What a scenario changed, so that it can be made on top of another."""

    edges: Array
    work: Array  # factors
    most_lag_ns: Array


class Scenario:
    """Each change takes a mask of the edges that it may touch."""

    def __init__(self, job: JobGraph) -> None:
        self.job, self.edges = job, job.edges
        self.lag_ns, self.work_ns = job.edges["lag_ns"].copy(), job.edges["work_ns"].copy()

    def step_ns(self) -> float:
        return self.job.step_ns(self.lag_ns + self.work_ns)

    def copy(self) -> "Scenario":
        other = Scenario(self.job)
        other.lag_ns[:], other.work_ns[:] = self.lag_ns, self.work_ns
        return other

    def edit(self) -> Edit:
        is_sooner = self.lag_ns != self.edges["lag_ns"]
        at = np.flatnonzero(is_sooner | (self.work_ns != self.edges["work_ns"]))
        work = ratio(self.work_ns[at], self.edges["work_ns"][at])
        return Edit(at, work, np.where(is_sooner[at], self.lag_ns[at], np.inf))

    def apply(self, edit: Edit) -> None:
        self.work_ns[edit.edges] *= edit.work
        self.lag_ns[edit.edges] = np.minimum(self.lag_ns[edit.edges], edit.most_lag_ns)

    def scale(self, chosen: Array, factor: Array | float) -> Self:
        np.multiply(self.work_ns, factor, out=self.work_ns, where=chosen)
        return self

    def unblock(self, chosen: Array) -> Self:
        chosen = chosen & has(self.edges, Trait.BLOCKS) & ~has(self.edges, Trait.STAGES)
        self.lag_ns[chosen] = -np.inf
        return self

    def pin(self, chosen: Array) -> Self:
        """The copies go at the link's speed, and their calls return at once."""
        chosen = chosen & has(self.edges, Trait.PAGEABLE)
        pinned_ns = np.where(on_host(self.edges), 0, self.edges["pinned_ns"])
        self.work_ns[chosen] = np.minimum(self.work_ns, pinned_ns)[chosen]
        self.lag_ns[chosen] = np.minimum(self.lag_ns[chosen], GRAPH_GAP_NS)
        return self.unblock(chosen)

    def replay_as_graph(self, chosen: Array) -> Self:
        """A graph also skips the Python between its launches, but no other work of the host."""
        is_queued = chosen & has(self.edges, Trait.QUEUED) & (self.lag_ns < LATENCY_NS)
        self.lag_ns[is_queued] = np.minimum(self.lag_ns[is_queued], GRAPH_GAP_NS)
        return self.scale(chosen & dispatches(self.job), 0)

    def hasten_waits(self, before_ns: Array) -> Self:
        """Queued work that starts late for no reason that the trace shows has waited for the
        kernels that ran meanwhile. So it gains what they do, beyond `before_ns`."""
        job, edges = self.job, self.edges
        waits = np.flatnonzero((self.lag_ns > LONG_GAP_NS) & ~on_host(edges))
        saved_ns = (before_ns - self.work_ns) * (edges["cause"] == Cause.GPU)
        if len(waits) and len(faster := np.flatnonzero(saved_ns)):
            faster = faster[np.unique(edges["target"][faster], return_index=True)[1]]
            times_ns = job.times_ns(job.lengths_ns())
            apart_ns = 2 * times_ns.max() * job.owner  # Each rank has a stretch of its own.
            ends_ns = times_ns[edges["target"][faster]] + apart_ns[faster]
            order = np.argsort(ends_ns)
            so_far_ns = np.append(0, np.cumsum(saved_ns[faster][order]))
            since_ns = times_ns[edges["source"][waits]] + apart_ns[waits]
            first, last = np.searchsorted(
                ends_ns[order], [since_ns, since_ns + edges["lag_ns"][waits]], "right"
            )
            self.lag_ns[waits] = (self.lag_ns[waits] - so_far_ns[last] + so_far_ns[first]).clip(0)
        return self

    def without_lags(self, chosen: Array) -> Self:
        self.lag_ns[chosen] = 0
        return self


def has(edges: Array, traits: Trait) -> Array:
    return edges["traits"] & int(traits) != 0


def on_host(edges: Array) -> Array:
    return edges["cause"] < Cause.QUEUE


def dispatches(job: JobGraph) -> Array:
    """The launches, and the framework's Python between them."""
    edges = job.edges
    launches = is_in(edges["cause"], (Cause.HOST, Cause.LAUNCH, Cause.COPY))
    launches &= ~has(edges, Trait.PAGEABLE)
    short = launches & ~has(edges, Trait.LONG)
    per_step_ns = np.sum(edges["work_ns"][short] * job.weights[edges["position"][short]])
    return short | (launches & (edges["work_ns"] < BOOKKEEPING_SHARE * per_step_ns))


def ratio(above: Array, below: Array | float) -> Array:
    """1 where there is nothing to divide by."""
    return np.where(below > 0, above / np.where(below > 0, below, 1), 1)

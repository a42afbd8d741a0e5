"""Where a lane is held by communication on the host, as calls among those into CUDA."""

from dataclasses import replace

import numpy as np

from tracefold.core.columns import Array, is_in, pick
from tracefold.traces.model import STILL_OPEN, Does, Exchanges, HostCalls


def as_calls(exchanges: Exchanges, first_name: int) -> HostCalls:
    count = len(exchanges)
    return HostCalls(
        *(exchanges.start_ns, exchanges.end_ns, exchanges.thread, np.zeros(count, np.int64)),
        *(first_name + exchanges.call, np.full(count, Does.EXCHANGE, np.int8)),
    )


def waits_for(
    others: HostCalls, asked_ns: Array, calls: HostCalls, range_edges_ns: Array, least_ns: int
) -> HostCalls:
    """The lane's waits for exchanges that run on other threads. No trace records those.

    The lane waits from the last thing that it does before such an exchange ends, if it goes on
    sooner after the end than it has waited, or within `least_ns`. Until the exchange starts, it
    waits for the GPU.
    """
    order = np.argsort(others.end_ns, kind="stable")
    others, asked_ns = others[order], asked_ns[order]
    acts_ns = np.sort(np.concatenate([calls.start_ns, calls.end_ns, range_edges_ns, others.end_ns]))
    last_ns = pick(acts_ns, np.searchsorted(acts_ns, others.end_ns) - 1, -STILL_OPEN)
    next_ns = pick(acts_ns, np.searchsorted(acts_ns, others.end_ns, side="right"), STILL_OPEN)
    since_ns = np.maximum(last_ns, asked_ns)
    latest = np.searchsorted(calls.start_ns, others.end_ns) - 1
    holds = pick(np.maximum.accumulate(calls.end_ns), latest, -STILL_OPEN) < others.end_ns
    holds &= next_ns - others.end_ns < np.maximum(others.end_ns - since_ns, least_ns)
    thread = pick(calls.thread, latest.clip(0))
    others = replace(others, start_ns=np.maximum(since_ns, others.start_ns), thread=thread)
    does = np.full(len(others), Does.WAIT, np.int8)
    syncs = replace(others, start_ns=since_ns, end_ns=others.start_ns, does=does)
    return HostCalls.concatenate([syncs[holds & (since_ns < others.start_ns)], others[holds]])


def serve_exchanges(calls: HostCalls) -> Array:
    """The exchanges, and the calls that stage their data, with no launch in between."""
    is_exchange = calls.does == Does.EXCHANGE
    if not is_exchange.any():
        return is_exchange
    stretch = np.cumsum(is_in(calls.does, (Does.LAUNCH, Does.LAUNCH_GRAPH)))
    at, index = np.flatnonzero(is_exchange), np.arange(len(calls))
    following = np.searchsorted(at, index)
    precedes = pick(stretch[at], following) == stretch
    follows = pick(stretch[at], following - 1) == stretch
    return precedes | (follows & (calls.does == Does.COPY))

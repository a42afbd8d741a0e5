"""Tells the threads that do a step's work from those that only work beside it.

Autograd's thread works while the step's own thread waits for it, so it lies under that thread's
ranges. A data loader's thread launches whenever it likes, and lies under none of them.
"""

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_values, is_in, slices_of
from tracefold.steps.work import Launched

# A thread with less of the work than this only works beside the steps.
MIN_OWN_SHARE = 0.05


def on_side_threads(work: Launched, step: Array, owner: Array) -> Array:
    """Per event. `step` and `owner` are the event's step, and the thread that owns that."""
    is_foreign = (work.thread != owner) & (work.thread != NONE)
    if not is_foreign.any():
        return is_foreign
    threads, thread = np.unique(work.thread, return_inverse=True)
    compute_ns = np.bincount(thread, work.duration_ns * (work.computes & (work.thread != NONE)))
    steps_with = np.bincount(distinct_values((step + 1) * len(threads) + thread) % len(threads))
    is_regular = 2 * steps_with > len(distinct_values(step))
    is_core = (work.thread == owner) | (thread == (compute_ns * is_regular).argmax())
    shares_a_stream = is_in(work.stream, distinct_values(work.stream[is_core]))
    may_help = np.bincount(thread, shares_a_stream & work.computes) > 0
    helps = may_help & (compute_ns >= MIN_OWN_SHARE * compute_ns.max())
    for small in np.flatnonzero(may_help & ~helps & is_in(threads, work.thread[is_foreign])):
        helps[small] = _keeps_its_place(work, step, is_core, (thread == small) & is_foreign)
    return is_foreign & ~helps[thread] & ~is_core


def _keeps_its_place(work: Launched, step: Array, is_core: Array, chosen: Array) -> bool:
    """Whether most chosen launches follow as many of the step's own as they do in most steps."""
    order = np.lexsort((work.launch_ns, step))
    place = np.cumsum(is_core[order])
    for own in slices_of(step[order]):
        place[own] -= place[own.start] - is_core[order[own.start]]
    place, of_step = place[chosen[order]], step[order][chosen[order]]
    steps_with = np.bincount(np.unique(np.column_stack([place, of_step]), axis=0)[:, 0])
    return bool(np.mean(2 * steps_with[place] > len(np.unique(of_step))) > 0.5)

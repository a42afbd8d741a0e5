"""Tells kinds of step apart by the heavy kernels that they launch, where no label does.

A step that only adds work to the others, such as logging, is of their kind: it belongs in their
mean, and may be what makes one rank slow.
"""

import numpy as np

from tracefold.core.columns import NONE, Array, is_in, numbered, slices_of
from tracefold.steps.loops import MOST_LOOPS, OTHER_KERNELS
from tracefold.steps.sequence import PASS_KERNELS
from tracefold.steps.work import Cue, Launched

UNNAMED = tuple(f"kind {number}" for number in range(1, MOST_LOOPS + 1))
MOST_KERNEL_SETS = 256
LONG_TURN = 2.5  # steps, on average


def kinds_by_sequence(work: Launched, step: Array, is_whole: Array) -> list[str]:
    """A word for each step, or "" for all if they are of one kind. `step` is per event."""
    count, inside = len(is_whole), (step != NONE) & work.computes

    def per_step(chosen: Array) -> Array:
        return np.bincount(step[inside & chosen], minlength=count)

    is_heavy = is_in(work.cue, (Cue.MULTIPLIES, Cue.ATTENDS))
    gemms = per_step(is_heavy)
    is_heavy = inside & (is_heavy | np.append(gemms == 0, False)[step])
    sizes, name = per_step(is_heavy), numbered(work.name[is_heavy])[1]
    judged = np.flatnonzero(is_whole & (sizes > 0))
    if len(judged) < 2:
        return [""] * count
    # Steps that launch the same kernels as often share a row of `counts`.
    key = np.bincount(
        step[is_heavy], np.random.default_rng(0).integers(2**32, size=name.max() + 1)[name], count
    )
    _, example, row = np.unique(key, return_index=True, return_inverse=True)
    is_example = is_in(step[is_heavy], example)
    counts = np.zeros((len(example), name.max() + 1), np.float32)
    np.add.at(counts, (row[step[is_heavy][is_example]], name[is_example]), 1)

    trains = per_step(is_in(work.cue, (Cue.OPTIMIZES, Cue.UPDATES)) | work.is_backward) > 0
    if trains.any():  # Training steps of other sizes get other kernels too, and are one kind.
        groups = _training(judged, trains, sizes, counts, row)
    else:
        attends = per_step(work.cue == Cue.ATTENDS) > 0
        groups = _named(_inference(judged, counts, row, gemms[example]), attends, sizes)
    words = np.full(count, max(groups, key=lambda word: len(groups[word]), default=""), object)
    for word, group in groups.items():
        words[group] = word
    return list(words)


def _training(
    judged: Array, trains: Array, sizes: Array, counts: Array, row: Array
) -> dict[str, Array]:
    training, others = judged[trains[judged]], judged[~trains[judged]]
    # A backward pass has twice the GEMMs of its forward pass.
    others = others[2 * sizes[others] < sizes[training].min(initial=sizes.max())]
    is_cut = is_in(others, (0, len(trains) - 1)).all()  # by the trace's start or end
    own, other = (counts[np.unique(row[each])].sum(axis=0) for each in (training, others))
    if is_cut or own[other == 0].sum() <= OTHER_KERNELS * own.sum():
        return {}
    return {"training": np.setdiff1d(judged, others), "evaluation": others}


def _inference(judged: Array, counts: Array, row: Array, gemms: Array) -> list[Array]:
    """Steps of like size are akin if they share half of their kernels, and so are their kin."""
    used, row = np.unique(row[judged], return_inverse=True)
    if len(used) > MOST_KERNEL_SETS:
        return [judged]
    counts = counts[used]
    is_akin = 2 * counts @ (counts > 0).T >= counts.sum(axis=1, keepdims=True)
    is_smaller = (gemms[used] >= PASS_KERNELS) & (2 * gemms[used] <= gemms[used, None])
    is_akin = (is_akin | is_akin.T) & ~(is_smaller | is_smaller.T)
    for _ in range(len(used).bit_length()):
        is_akin = is_akin.astype(np.float32) @ is_akin > 0
    kind = is_akin.argmax(axis=1)[row]
    # Kinds come in long or in regular turns. Sizes that vary freely come in neither.
    turns = [(kind[own.start], own.stop - own.start) for own in slices_of(kind)]
    if len(kind) < LONG_TURN * len(turns) and len(set(turns[1:-1])) > len(set(kind)):
        return [judged]
    return sorted((judged[kind == each] for each in np.unique(kind)), key=np.min)


def _named(groups: list[Array], attends: Array, sizes: Array) -> dict[str, Array]:
    """The groups come in order of their first steps."""
    members = np.concatenate(groups)
    loops = [group for group in groups if is_in(group + 1, group).mean() >= 0.5]
    looping = np.concatenate([members[:0], *loops])
    lone = np.setdiff1d(members, looping)
    is_one_model = attends[members].all() and sizes[members].max() < 2 * sizes[members].min()
    if (
        len(lone)
        and len(loops) <= MOST_LOOPS
        and is_one_model
        and is_in(lone + 1, looping).mean() > 0.5
    ):
        numbered = {f"decode ({number})": group for number, group in enumerate(loops[1:], 2)}
        return {"prefill": lone, "decode": loops[0]} | numbered
    # One odd step, such as an epoch's short last batch, is no kind.
    groups = [group for group in groups if len(group) > 1]
    return dict(zip(UNNAMED, groups, strict=False)) if 1 < len(groups) <= MOST_LOOPS else {}

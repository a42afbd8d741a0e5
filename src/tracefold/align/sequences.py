"""Common subsequences and supersequences of integer sequences."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from tracefold.columns import NONE, Array, encode


def common_length(a: Array, b: Array) -> int:
    return int(LCSseq.similarity(a.tolist(), b.tolist()))


def match(a: Array, b: Array) -> Array:
    """For each item of `b`, its partner in `a` along a longest common subsequence, or NONE."""
    partner = np.full(len(b), NONE)
    for in_a, in_b, size in LCSseq.editops(a.tolist(), b.tolist()).as_matching_blocks():
        partner[in_b : in_b + size] = np.arange(in_a, in_a + size)
    return partner


def supersequence(sequences: Sequence[Array]) -> tuple[Array, list[Array]]:
    """A sequence that contains them all, and where each one's items lie in it.

    For two sequences it is as short as possible. More are added one by one, the most frequent
    first, since the exact problem is NP-hard.
    """
    distinct, which = encode(np.asarray(s, np.int64).tobytes() for s in sequences)
    merged = np.empty(0, np.int64)
    # Items are followed by a lasting id, so that an insertion need not renumber earlier inputs.
    merged_ids = np.empty(0, np.int64)
    ids = {}
    for index, _ in Counter(which.tolist()).most_common():
        sequence = np.frombuffer(distinct[index], np.int64)
        partner = match(merged, sequence)
        new = partner == NONE
        ids[index] = len(merged) + np.cumsum(new) - 1
        ids[index][~new] = merged_ids[partner[~new]]
        following = np.minimum.accumulate(np.where(new, len(merged), partner)[::-1])[::-1]
        merged = np.insert(merged, following[new], sequence[new])
        merged_ids = np.insert(merged_ids, following[new], ids[index][new])
    position = np.argsort(merged_ids)
    places = {index: position[own] for index, own in ids.items()}
    return merged, [places[index] for index in which.tolist()]

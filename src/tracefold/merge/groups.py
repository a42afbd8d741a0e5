"""Groups ranks that do the same work, and aligns each group's rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracefold.align.sequences import common_length, supersequence
from tracefold.columns import Array

# Ranks do the same work if at most this many rows, or this share of them, are not on both.
FEW_ROWS = 4
FEW_ROWS_SHARE = 0.1


@dataclass(frozen=True)
class RowKey:
    path: tuple[str, ...]
    kernel: str
    family: str

    def __str__(self) -> str:
        return f"{self.kernel} under {' / '.join(self.path)}" if self.path else self.kernel


@dataclass(frozen=True)
class RankRows:
    """One rank's rows for one problem."""

    rank: int
    sequence: int  # index into the distinct sequences of row keys
    mean_us: Array


@dataclass(frozen=True)
class Group:
    """Ranks that do the same work, such as one pipeline stage."""

    ranks: Array
    rows: list[RowKey]
    mean_us: Array  # rank by row; 0 where a rank does not launch the row
    median_us: Array  # per row, over the ranks
    present: Array  # per row, on how many ranks


def group_ranks(
    ranks: Sequence[RankRows], sequences: Sequence[Array], keys: Sequence[RowKey]
) -> list[Group]:
    """In order of their lowest rank. `sequences` hold indices into `keys`."""
    communicates = np.array([key.family == "communication" for key in keys], bool)
    leaders: list[int] = []
    leader_of = {}
    for own, _ in Counter(rank.sequence for rank in ranks).most_common():
        alike = (
            each for each in leaders if _same_work(sequences[each], sequences[own], communicates)
        )
        leader_of[own] = next(alike, own)
        if leader_of[own] == own:
            leaders.append(own)
    members: dict[int, list[RankRows]] = {}
    for rank in ranks:
        members.setdefault(leader_of[rank.sequence], []).append(rank)
    return [_align(group, sequences, keys) for group in members.values()]


def _same_work(a: Array, b: Array, communicates: Array) -> bool:
    # However alike their layers, ranks that talk to others at other places have other roles.
    if set(a[communicates[a]].tolist()) != set(b[communicates[b]].tolist()):
        return False
    common = common_length(a, b)
    few = max(FEW_ROWS, FEW_ROWS_SHARE * max(len(a), len(b)))
    return len(a) + len(b) - 2 * common <= few and 2 * common >= min(len(a), len(b))


def _align(ranks: list[RankRows], sequences: Sequence[Array], keys: Sequence[RowKey]) -> Group:
    distinct = [own for own, _ in Counter(rank.sequence for rank in ranks).most_common()]
    merged, places = supersequence([sequences[own] for own in distinct])
    place_of = dict(zip(distinct, places, strict=True))
    mean_us, present = np.zeros((len(ranks), len(merged))), np.zeros(len(merged), np.int64)
    for index, rank in enumerate(ranks):
        mean_us[index, place_of[rank.sequence]] = rank.mean_us
        present[place_of[rank.sequence]] += 1
    rows = [keys[key] for key in merged.tolist()]
    return Group(
        np.array([rank.rank for rank in ranks]), rows, mean_us, np.median(mean_us, axis=0), present
    )

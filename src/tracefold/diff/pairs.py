"""Decides which world size and workload of one side is set against which of the other."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.errors import InputError
from tracefold.core.findings import Finding, rank_list
from tracefold.core.workloads import Identity
from tracefold.diff.sides import Side

MOST_NAMED = 6

# Findings of these kinds say that a gate would not cover everything, or not like against like.
UNPAIRED, UNLIKE = "unpaired", "unlike"


@dataclass(frozen=True)
class Half:
    """One side's part of a pair."""

    world_size: int
    workload: str
    identity: Identity
    totals: Array  # a record per rank that is compared. A DataFrame each would be slow

    @property
    def place(self) -> tuple[int, str]:
        return self.world_size, self.workload


@dataclass(frozen=True)
class Pair:
    base: Half
    new: Half
    alike: bool  # the same workload on the same ranks, as far as the results tell
    guessed: bool  # paired only because each has most of its side's steps


def pair_workloads(base: Side, new: Side) -> tuple[list[Pair], list[Finding]]:
    """The pairs, and a finding for all that is left out or paired with doubt."""
    worlds = [_halves(side) for side in (base, new)]
    sizes = [(size, size) for size in worlds[0] if size in worlds[1]]
    notes = []
    if not sizes and len(worlds[0]) == len(worlds[1]) == 1:
        sizes = [(min(worlds[0]), min(worlds[1]))]
        text = "Base ran at world size {}, and new at {}.".format(*sizes[0])
        notes.append(Finding(UNLIKE, "warning", text))
    for index, role in enumerate(("base", "new")):
        if alone := [size for size in worlds[index] if size not in {s[index] for s in sizes}]:
            text = f"Only {role} has world size {named(alone)}."
            notes.append(Finding(UNPAIRED, "warning", text))

    pairs = []
    for base_size, new_size in sizes:
        before, after = worlds[0][base_size], worlds[1][new_size]
        partners = pair_titles(
            *({title: half.identity for title, half in own.items()} for own in (before, after))
        )
        guessed = not partners and min(len(before), len(after)) == 1
        if guessed and (old := _main(before)) and (now := _main(after)):
            partners = {now: old}
        for role, own, paired in (
            ("base", before, {*partners.values()}),
            ("new", after, {*partners}),
        ):
            if titles := [title for title in own if title not in paired]:
                text = f"At world size {new_size}, only {role} has {named(titles)}."
                notes.append(Finding(UNPAIRED, "warning", text, new_size))
        for title in filter(partners.__contains__, after):
            pair, doubts = _pair(before[partners[title]], after[title], guessed)
            pairs.append(pair)
            notes += doubts
    if not pairs:
        raise nothing_in_common(base, new)
    return pairs, list(dict.fromkeys(notes))


def _main(halves: Mapping[str, Half]) -> str | None:
    """The workload with most of the steps."""
    runs = {title: half.totals["runs"].max() for title, half in halves.items()}
    return next((title for title, own in runs.items() if 2 * own > sum(runs.values())), None)


def pair_titles(base: Mapping[str, Identity], new: Mapping[str, Identity]) -> dict[str, str]:
    """New titles to base titles: those with an equal title, else identity, else parameters."""
    readings: list[Callable[[str, Identity], Hashable]] = [
        lambda title, _: title,
        lambda _, identity: identity,
        lambda title, identity: identity.parameters or title,
    ]
    partners: dict[str, str] = {}
    for reading in readings:
        alike: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for title in set(base) - set(partners.values()):
            alike[reading(title, base[title])][0].append(title)
        for title in set(new) - set(partners):
            alike[reading(title, new[title])][1].append(title)
        partners |= {b[0]: a[0] for a, b in alike.values() if len(a) == len(b) == 1}
    return partners


def nothing_in_common(base: Side, new: Side) -> InputError:
    def contents(side: Side) -> str:
        sizes, titles = side.totals["world_size"].unique(), side.totals["problem"].unique()
        return f"{side.name} has {named(list(titles))} at world size {named(sizes.tolist())}"

    return InputError(
        f"the sides have no workload in common: {contents(base)}; {contents(new)}. Compare "
        "captures of the same workloads at the same world sizes."
    )


def named(items: Sequence[object]) -> str:
    rest = len(items) - MOST_NAMED
    return ", ".join(map(repr, items[:MOST_NAMED])) + (f" and {rest:,} more" if rest > 0 else "")


def _halves(side: Side) -> dict[int, dict[str, Half]]:
    totals = side.totals
    worlds: dict[int, dict[str, Half]] = defaultdict(dict)
    records = totals.drop(columns="problem").to_records(index=False).view(np.ndarray)
    rows = defaultdict(list)
    for row, place in enumerate(zip(totals["world_size"], totals["problem"], strict=True)):
        rows[place].append(row)
    for (size, title), own in rows.items():
        worlds[size][title] = Half(size, title, side.workloads[title].identity, records[own])
    return dict(sorted(worlds.items()))


def _pair(base: Half, new: Half, guessed: bool) -> tuple[Pair, list[Finding]]:
    notes = []

    def note(kind: str, text: str, severity: str = "warning") -> None:
        notes.append(Finding(kind, severity, text, new.world_size))

    if guessed:
        text = f"Base's {base.workload!r} is set against new's {new.workload!r}"
        both = base.identity, new.identity
        if all(each.parameters for each in both) or any(each.is_whole_trace for each in both):
            note(UNLIKE, f"{text}, although their titles tell of different work.")
        else:
            note("renamed_problem", f"{text}, as each has most of its side's steps.", "info")

    at = f"At world size {new.world_size},"
    ranks = [set(half.totals["rank"].tolist()) for half in (base, new)]
    common = ranks[0] & ranks[1]
    if base.world_size == new.world_size and not common:
        before, after = (rank_list(sorted(own)) for own in ranks)
        note(UNLIKE, f"{at} base's {before} is set against new's {after}.")
    elif base.world_size == new.world_size:
        for role, own in zip(("base", "new"), ranks, strict=True):
            if alone := sorted(own - common):
                note(UNPAIRED, f"{at} only {role} has {rank_list(alone)}: left out of both sides.")
        if absent := new.world_size - len(ranks[0] | ranks[1]):
            text = f"{at} neither side has {absent:,} of the ranks. A slow one may be among them."
            note("untraced_ranks", text)
        base, new = (
            replace(half, totals=half.totals[np.isin(half.totals["rank"], [*common])])
            for half in (base, new)
        )
    alike = base.world_size == new.world_size and all(each.kind != UNLIKE for each in notes)
    return Pair(base, new, alike, guessed), notes

"""Findings on the traces themselves: what is broken, absent or not to be trusted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tracefold.core.errors import by_cause
from tracefold.core.findings import Finding, rank_list
from tracefold.job.experiment import Merged
from tracefold.job.groups import ranks_by_model
from tracefold.job.scaling import on_one_model
from tracefold.job.world import World
from tracefold.results.outputs import UNKNOWN_KERNELS_FILE

NOTES_PER_KIND = 4
# Of the kernel time. The page lists smaller unknown kernels under Details.
LEAST_SHARE = 0.01


def broken_traces(merged: Merged) -> Iterator[Finding]:
    present = {(rank, world.world_size) for world in merged.worlds for rank in world.infos}
    for failure in merged.failures:
        rank, size = failure.place or (None, None)
        which = f"Rank {rank} of {size} is not" if failure.place else "Not"
        if failure.place in present:
            which = f"A capture of rank {rank} of {size} is not"
        yield Finding(
            "broken_trace", "error", f"{which} in this report: {failure.message}", size, rank
        )


def killed_ranks(merged: Merged) -> Iterator[Finding]:
    if killed := [each for each in merged.passed_over if each.was_killed]:
        places = {each.place for each in killed}
        ranks = sorted({place[0] for place in places if place})
        which = f"{len(killed)} of the job's processes" if None in places else rank_list(ranks)
        yield Finding(
            "killed_ranks",
            "warning",
            f"nsys was killed on {which} before it made a report, so this is not the whole job. "
            f"{by_cause(each.why for each in killed)[0]}",
        )


def missing_ranks(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        if missing := merged.missing_ranks(world):
            yield Finding(
                "missing_ranks",
                "warning",
                f"World size {world.world_size} is missing {sum(map(len, missing))} of its traces: "
                f"{rank_list(missing)}. A straggler may be among them, and transfer times are "
                "upper bounds.",
                world.world_size,
            )


def missing_workloads(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        partial = [p for p in world.workloads if len(p.times) < len(world.ranks)]
        for workload in partial[:NOTES_PER_KIND]:
            lacking = sorted(set(world.infos) - set(workload.times["rank"].tolist()))
            yield Finding(
                "missing_problem",
                "warning",
                f"At world size {world.world_size}, {workload.title} is absent from "
                f"{rank_list(lacking)}, so only the other ranks are compared on it.",
                world.world_size,
                problem=workload.title,
            )


def shared_gpus(merged: Merged) -> Iterator[Finding]:
    if sizes := [world.world_size for world in merged.worlds if world.shares_a_gpu]:
        yield Finding(
            "shared_gpu",
            "warning",
            f"At world size{'s' * (len(sizes) > 1)} {', '.join(map(str, sizes))}, ranks shared one "
            "GPU. Time slicing stretches their collectives, so those times say nothing about a "
            "cluster or about scaling.",
            sizes[0],
        )


def mixed_gpus(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        if len(models := ranks_by_model(world.infos)) > 1:
            where = "; ".join(f"{rank_list(sorted(own))} on {name}" for name, own in models.items())
            yield Finding(
                "mixed_gpus",
                "warning",
                f"World size {world.world_size} ran on different GPUs: {where}. A rank is compared "
                "only with those on its own model.",
                world.world_size,
            )
    compared = {world.world_size for world in on_one_model(merged.worlds)}
    apart = [world for world in merged.worlds if world.world_size not in compared]
    if apart and merged.worlds[1:]:
        where = "; ".join(
            f"{world.world_size} on {' and '.join(n or '?' for n in ranks_by_model(world.infos))}"
            for world in merged.worlds
        )
        yield Finding(
            "mixed_gpus",
            "warning",
            f"The world sizes ran on different GPUs: {where}. Scaling leaves out "
            f"{', '.join(str(world.world_size) for world in apart)}. Choose one model with "
            "`cluster.gpu_type` or `cluster.constraint`.",
            apart[0].world_size,
        )


def foreign_receipts(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        if not world.receipt and any(info.sha256 for info in world.infos.values()):
            text = (
                f"At world size {world.world_size}, the receipt.json beside the traces does not "
                "match them, so their command and commit are unknown."
            )
            yield Finding("foreign_receipt", "info", text, world.world_size)


def private_reports(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        if world.receipt and (text := world.receipt.why_private):
            yield Finding("private_reports", "warning", text, world.world_size)


def untraced_notes(merged: Merged) -> Iterator[Finding]:
    """The capture's notes that only the receipt has, such as on how the program was ended."""
    for world in merged.worlds:
        traced = {note.case for info in world.infos.values() for note in info.findings}
        for text, ranks in (world.receipt.notes if world.receipt else {}).items():
            if text in traced or min(ranks) >= world.world_size:
                continue
            note = Finding("annotation", "info", text)
            if set(ranks) <= world.infos.keys():
                yield _of_ranks(merged, world, ranks, note)
            else:  # A rank without a trace has no page to link to.
                where = [f"world size {world.world_size}"] * bool(merged.worlds[1:])
                named = ", ".join([*where, rank_list(ranks)]).capitalize()
                yield replace(note, text=f"{named}: {text}", world_size=world.world_size)


def rank_notes(merged: Merged) -> Iterator[Finding]:
    """The ranks' own notes. Those that differ only in figures are said once, for the first rank."""
    for world in merged.worlds:
        by_kind: dict[str, dict[object, dict[Finding, list[int]]]] = defaultdict(dict)
        for rank, info in world.infos.items():
            turns: Counter[object] = Counter()
            for note in info.findings:
                claim = note.kind, note.case, note.severity, note.capture, note.problem
                turns[claim] += 1
                alike = by_kind[note.kind].setdefault((claim, turns[claim]), {})
                alike.setdefault(note.worded(), []).append(rank)
        for notes in by_kind.values():
            ordered = sorted(notes.values(), key=lambda own: next(iter(own)).severity != "warning")
            shown, rest = ordered[:NOTES_PER_KIND], ordered[NOTES_PER_KIND:]
            for alike in shown:
                (note, ranks), *others = alike.items()
                text = note.text
                if others:
                    text += f" Likewise on {_ranks_in([dict(others)])}, with other figures."
                if rest and alike is shown[-1]:
                    text += f" {len(rest):,} more such notes are on the pages of {_ranks_in(rest)}."
                yield _of_ranks(merged, world, ranks, replace(note, text=text))


def _ranks_in(notes: Iterable[dict[Finding, list[int]]]) -> str:
    return rank_list(sorted({rank for alike in notes for own in alike.values() for rank in own}))


def _of_ranks(merged: Merged, world: World, ranks: list[int], note: Finding) -> Finding:
    where = [f"world size {world.world_size}"] * bool(merged.worlds[1:])
    where += [rank_list(ranks)] * (len(ranks) < len(world.ranks))
    text = f"{', '.join(where).capitalize()}: {note.text}" if where else note.text
    return Finding(note.kind, note.severity, text, world.world_size, ranks[0], note.problem)


def several_captures(merged: Merged) -> Iterator[Finding]:
    if names := merged.captures:
        rest = f" and {len(names) - NOTES_PER_KIND:,} more" if names[NOTES_PER_KIND:] else ""
        yield Finding(
            "several_captures",
            "info",
            "Some traces are of the same rank. Each capture has its own workloads, named for it: "
            f"{', '.join(names[:NOTES_PER_KIND])}{rest}. If they are different ranks, name the "
            "files report_np{W}_rank{R}.",
        )


def passed_over(merged: Merged) -> Iterator[Finding]:
    for line in by_cause(each.why for each in merged.passed_over if not each.was_killed):
        yield Finding("passed_over", "info", f"Passed over {line}")


def unknown_kernels(merged: Merged) -> Iterator[Finding]:
    unknown = merged.unknown_kernels()
    if (share := sum(share for _, share in unknown)) >= LEAST_SHARE:
        named = [f"{name[:80]} ({own:.1%})" for name, own in unknown[:3] if own >= LEAST_SHARE]
        text = f"{share:.1%} of the kernel time is of no known family"
        text += f": {', '.join(named)}" * bool(named)
        text += f". {UNKNOWN_KERNELS_FILE} has rules to paste."
        yield Finding("unknown_kernels", "warning" if share > 0.05 else "info", text)

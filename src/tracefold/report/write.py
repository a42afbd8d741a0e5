"""Writes an experiment's results folder."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
import pyarrow as pa

from tracefold import __version__
from tracefold.core.files import atomic, write_csv, write_json, write_text
from tracefold.core.parallel import in_background, map_with_progress
from tracefold.efficiency.mfu.output import with_mfu, write_efficiency
from tracefold.fixes.tables import idle, opportunities, plan, whatif
from tracefold.fixes.tables import ranks as ranks_table
from tracefold.job.experiment import Merged
from tracefold.job.findings.inputs import UNKNOWN_KERNELS_FILE
from tracefold.job.parquet import batches_of, columns_of, write_parquet
from tracefold.job.tables import TABLES, rounded
from tracefold.job.world import World
from tracefold.kernels.classify import suggested_rule
from tracefold.memory.tables import MEMORY, memory_table, with_memory
from tracefold.rank.record import Rank
from tracefold.rank.summary import load_summary
from tracefold.report.contents import Report
from tracefold.report.markdown import report_markdown
from tracefold.report.page.index import write_index
from tracefold.report.rank_files import RankFiles, cores_for, names_of
from tracefold.results.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    Manifest,
    Provenance,
    StoredWorkload,
    Variant,
    write_manifest,
)
from tracefold.results.outputs import REPORT, SUMMARY, WHATIF, earlier_manifest

# The Parquet rows of this much of summaries wait in memory for their turn.
BYTES_AT_ONCE = 16_000_000
MOST_IN_A_GROUP = 16


def write_results(
    folder: Path, report: Report, jobs: int, rank_files: RankFiles, drawn: Callable[[], list[Path]]
) -> None:
    """Replace the folder's earlier results, and leave every other file in it alone.

    `drawn` waits for the roofline's files, which are made elsewhere.
    """
    merged = report.merged
    last = earlier_manifest(folder)
    earlier = last.files if last else [p.name for p in REPORT.files(folder) if p.name != MANIFEST]
    ranks = [rank for world in merged.worlds for rank in world.ranks]
    files = [name for rank in ranks for name in names_of(rank)]
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        tracefold_version=__version__,
        complete=False,
        settings=merged.context.settings,
        failures=[failure.message for failure in merged.failures],
        unknown_kernels=len(merged.unknown_kernels()),
        files=sorted({*earlier, *files}),
        provenance=list(map(_provenance, merged.worlds)),
        workloads=_workloads(merged),
        variant=merged.context.variant or _variant(merged),
    )
    write_manifest(folder, manifest)

    points = report.roofline.points if report.roofline else {}

    def write_group(own: Sequence[Rank]) -> list[pa.RecordBatch]:
        for rank in own:
            rank_files.put_in_place(rank)
        return batches_of([columns_of(r, load_summary(r.summary), points.get(r)) for r in own])

    def write_ranks() -> list[str]:
        doing = "writing the ranks' tables"
        batches = (
            batch
            for groups in _rounds(ranks, jobs)
            for batch in map_with_progress(write_group, groups, jobs, doing)
        )
        write_parquet(folder / "kernels.parquet", folder / "runs.parquet", batches)
        return ["kernels.parquet", "runs.parquet"]

    with in_background(
        write_ranks, cores_for(ranks, jobs), "writing the ranks' tables"
    ) as of_ranks:
        files += _write_merged(folder, report)
        for made in drawn():
            with atomic(folder / made.name) as scratch:
                shutil.copyfile(made, scratch)
            files.append(made.name)
        files += of_ranks()

    for name in set(earlier) - set(files):
        (folder / Path(name).name).unlink(missing_ok=True)
    manifest = msgspec.structs.replace(manifest, complete=True, files=sorted(files))
    write_manifest(folder, manifest)


def _rounds(ranks: Sequence[Rank], jobs: int) -> Iterator[list[Sequence[Rank]]]:
    """Groups of ranks, of which each round gives all workers equally many."""
    each = max(1, BYTES_AT_ONCE // jobs // max(r.summary.stat().st_size for r in ranks))
    size = min(each, MOST_IN_A_GROUP, math.ceil(len(ranks) / jobs))
    groups = [ranks[start : start + size] for start in range(0, len(ranks), size)]
    count = jobs * (each // size)
    return (groups[start : start + count] for start in range(0, len(groups), count))


def _write_merged(folder: Path, report: Report) -> list[str]:
    merged = report.merged
    tables = {name: table(merged) for name, table in TABLES.items()}
    tables |= {"idle.csv": idle(merged.worlds), "opportunities.csv": opportunities(report.replays)}
    tables |= {"plan.csv": plan(report.replays), "ranks.csv": ranks_table(report.replays)}
    tables["totals.csv"] = with_mfu(tables["totals.csv"], report.efficiencies)
    tables["totals.csv"] = with_memory(tables["totals.csv"], report.memories)
    tables[MEMORY] = memory_table(report.memories)
    if report.replays.changes:
        tables[WHATIF] = whatif(report.replays)
    for name, rows in tables.items():
        write_csv(folder / name, next(rows), rounded(rows))
    write_json(folder / "findings.json", [finding.worded() for finding in report.findings])
    write_text(folder / SUMMARY, report_markdown(report))
    files = [*tables, "findings.json", SUMMARY]
    if merged.unknown_kernels():
        write_text(folder / UNKNOWN_KERNELS_FILE, _rules_to_paste(merged))
        files.append(UNKNOWN_KERNELS_FILE)
    files += write_efficiency(folder, report.efficiencies)
    return files + write_index(folder, report)


def _workloads(merged: Merged) -> dict[str, StoredWorkload]:
    stored: dict[str, StoredWorkload] = {}
    for info in (info for world in merged.worlds for info in world.infos.values()):
        is_asked = merged.context.settings.warmup_times is not None
        for each in info.workloads:
            own = stored.setdefault(each.title, StoredWorkload(each.identity, 0))
            if not is_asked and info.steps_found_by != "markers":
                own.dropped_warmup = max(own.dropped_warmup, each.warmup)
    return stored


def _variant(merged: Merged) -> Variant | None:
    """A receipt of format 1 may have a secret in its variant's name."""
    receipts = (world.receipt for world in merged.worlds if world.receipt)
    return next((Variant(r.variant if r.format > 1 else "", r.parameters) for r in receipts), None)


def _provenance(world: World) -> Provenance:
    receipt, infos = world.receipt, world.infos.values()
    return Provenance(
        world_size=world.world_size,
        commit=receipt.git_commit if receipt else None,
        uncommitted_changes=receipt.git_dirty if receipt else None,
        date=receipt.started[:10]
        if receipt
        else min((i.date for i in infos if i.date), default=None),
        gpus=sorted({info.gpu.name for info in infos if info.gpu.name}),
        started=receipt.started if receipt else None,
    )


def _rules_to_paste(merged: Merged) -> str:
    shares: dict[str, float] = {}
    for name, share in merged.unknown_kernels():
        rule = suggested_rule(name)
        shares[rule] = shares.get(rule, 0) + share
    lines = [
        f"{rule}  # {share:.2%}"
        for rule, share in sorted(shares.items(), key=lambda item: -item[1])
    ]
    advice = (
        "# Kernels that no rule knows, by share of time. Copy rules to your own file, and set "
        "their family."
    )
    return "\n".join([advice, *lines, ""])

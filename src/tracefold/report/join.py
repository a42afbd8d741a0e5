"""Joins the summaries of one rank's several captures. Their workloads stand side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace as with_fields

from tracefold.core.alignment import supersequence
from tracefold.core.columns import NONE, Array, encode, slices_of
from tracefold.core.memo import recall, remember
from tracefold.core.stamps import short_hash
from tracefold.efficiency.operators.calls import joined_work
from tracefold.job.identity import Capture
from tracefold.rank.bounds import joined_counters
from tracefold.rank.record import SOURCE_JOINER
from tracefold.rank.summary import Names, RankInfo, Summary, load_summary, save_summary
from tracefold.timeline.model import host_sides, pack_host


def joined_summary(captures: Sequence[Capture]) -> Path:
    """It is kept beside the first one's, and goes when that does."""
    first = captures[0].summary
    if len(captures) == 1 and not captures[0].name:
        return first
    path, memo = first.with_suffix(".joined.summary"), first.with_suffix(".joined")
    if not recall(memo, key := short_hash(captures)):
        save_summary(join([_named(load_summary(c.summary), c.name) for c in captures]), path)
        remember(memo, key, files=[path])
    return path


def join(summaries: Sequence[Summary]) -> Summary:
    names: dict[str, list[Any]] = {}
    codes: dict[str, Array] = {}
    for field in Names.__struct_fields__:
        names[field], codes[field] = encode(n for s in summaries for n in getattr(s.names, field))
    arrays: dict[str, list[Array]] = {}
    workloads, before = [], Counter[str]()
    for summary in summaries:
        sizes = {field: len(getattr(summary.names, field)) for field in names}
        new = {field: codes[field][before[field] :][:size] for field, size in sizes.items()}
        own = {"workload": len(summary.info.workloads), "step": len(summary.steps)}
        own |= {"entry": len(summary.rows), "drawn": len(summary.drawn)}
        own["work"] = summary.info.work_rows
        sizes |= own
        # By the name of a column that is an index: what each of its values becomes.
        moved = {
            column: np.append(before[column] + np.arange(sizes[column]), NONE) for column in own
        }
        moved |= {field.removesuffix("s"): codes for field, codes in new.items()}
        for field, table in vars(summary).items():
            if isinstance(table, np.ndarray) and table.dtype.names:
                table = table.copy()
                for column in moved.keys() & table.dtype.names:
                    table[column] = moved[column][table[column]]
                arrays.setdefault(field, []).append(table)
        workloads += [
            with_fields(
                p,
                typical_step=p.typical_step + before["step"],
                middle_step=p.middle_step + before["step"],
            )
            for p in summary.info.workloads
        ]
        before.update(sizes)
    info = with_fields(_joined_info([summary.info for summary in summaries]), workloads=workloads)
    tables = {field: np.concatenate(parts) for field, parts in arrays.items()}
    tables |= {"samples_us": _joined_samples(summaries), "work": joined_work(summaries)}
    tables["counters"] = joined_counters(summaries)
    tables["host"] = pack_host([side for s in summaries for side in host_sides(s.host)])
    joined = Summary(info, Names(**names), **tables)
    _align_workloads(joined)
    return joined


def _named(summary: Summary, name: str) -> Summary:
    def titled(text: str) -> str:
        return f"{name}: {text}" if name else text

    info = summary.info
    workloads = [
        with_fields(
            p, title=titled(p.title), identity=with_fields(p.identity, name=titled(p.identity.name))
        )
        for p in info.workloads
    ]
    findings = [
        with_fields(f, capture=name or None, problem=f.problem and titled(f.problem))
        for f in info.findings
    ]
    return replace(summary, info=with_fields(info, workloads=workloads, findings=findings))


def _joined_info(infos: list[RankInfo]) -> RankInfo:
    """What cannot be added up, such as the GPU, is the first capture's."""
    return with_fields(
        infos[0],
        source=SOURCE_JOINER.join(info.source for info in infos),
        coverage=_sum([info.coverage for info in infos]),
        unknown_ns=_sum([info.unknown_ns for info in infos]),
        findings=[finding for info in infos for finding in info.findings],
        work_rows=sum(info.work_rows for info in infos),
    )


def _sum(counts: list[Any]) -> Any:
    """Of numbers, or of dicts or structs of them."""
    if isinstance(counts[0], msgspec.Struct):
        return type(counts[0])(**_sum(list(map(msgspec.structs.asdict, counts))))
    if isinstance(counts[0], dict):
        keys = dict.fromkeys(key for each in counts for key in each)
        return {key: _sum([each[key] for each in counts if key in each]) for key in keys}
    return sum(counts)


def _joined_samples(summaries: Sequence[Summary]) -> Array:
    each = [summary.samples_us for summary in summaries]
    width = max(own.shape[1] for own in each)
    return np.concatenate(
        [np.pad(own, [(0, 0), (0, width - own.shape[1])], constant_values=np.nan) for own in each]
    )


def _align_workloads(summary: Summary) -> None:
    """Give each row its line in the one table of all workloads."""
    _, key = encode(summary.keys(summary.rows))
    if sequences := [key[own] for own in slices_of(summary.rows["workload"])]:
        summary.rows["row"] = np.concatenate(supersequence(sequences)[1])

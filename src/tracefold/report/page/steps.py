"""A workload's idle time, and the evidence for each of its fixes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, starmap
from typing import Any

import msgspec

from tracefold.efficiency.formulas.arguments import shape_text
from tracefold.fixes.kinds.communication import ExposedTransfers
from tracefold.fixes.operations import Operation, total_ns
from tracefold.fixes.opportunity import Opportunity, rate_text
from tracefold.job.breakdown import IDLE_CAUSES, mean_us
from tracefold.job.groups import RowKey
from tracefold.render.budget import STEPS_BYTES, clipped, clipped_path, fit
from tracefold.report.page.evidence import focus_on
from tracefold.report.story import LEAST_SHARE, MOST_FIXES, Story

MOST_ROWS, MOST_SHAPES = 10, 3


def steps_data(stories: Sequence[Story]) -> msgspec.Raw:
    """Where room is short, the first story keeps all its rows."""
    return fit(
        lambda rows: [_step(s, rows - 1 if at else MOST_ROWS) for at, s in enumerate(stories)],
        MOST_ROWS + 1,
        STEPS_BYTES,
    )


def _step(story: Story, rows: int) -> dict[str, Any]:
    gaps = islice(story.idle.gaps_us.items(), rows)
    return {
        "size": story.world.world_size,
        "title": clipped(story.workload.title),
        "stepUs": story.step_us,
        "replayedUs": float(story.replay.replayed_us or 0),
        "idleUs": story.idle_us,
        "ranks": len(story.workload.times),
        "ranksRead": story.idle.ranks_read,
        "causes": [(IDLE_CAUSES[cause], us) for cause, us in story.idle.causes_us.items()],
        "gaps": [
            (IDLE_CAUSES[gap.cause], clipped_path(gap.path) or clipped(gap.source), us)
            for gap, us in gaps
            if story.share(us) >= LEAST_SHARE
        ],
        "fixes": [_evidence(story, fix, rows) for fix in story.fixes[:MOST_FIXES]],
    }


def _evidence(story: Story, fix: Opportunity, most: int) -> dict[str, Any]:
    alike: dict[object, list[Operation]] = defaultdict(list)
    for each in sorted(fix.operations, key=lambda each: -each.time_ns):
        alike[each.site.path, each.site.label, each.name].append(each)
    longest = sorted(alike.values(), key=total_ns, reverse=True)
    rows: Iterable[dict[str, Any]] = map(_row, longest)
    times_us = [total_ns(own) / 1000 for own in longest]
    exposed_us = None
    if isinstance(fix, ExposedTransfers):
        exposed_us = mean_us(story.workload, "exposed_us")
        own = {
            row: us for row, us in story.kernels.rows_us.items() if row.family == "communication"
        }
        rows, times_us = starmap(_kernel_row, own.items()), list(own.values())
    return {
        "name": fix.name,
        "gainUs": fix.gain_us,
        "isBound": fix.is_at_most,
        "rows": list(islice(rows, most)),
        "exposedUs": exposed_us,
        "rowsInAll": len(times_us),
        "us": sum(times_us),
        "sites": [
            (clipped_path(site.path), clipped(site.label), clipped(site.origin))
            for site in (() if times_us else fix.sites[:most])
            if site.label or site.source
        ],
    }


def _row(own: Sequence[Operation]) -> dict[str, Any]:
    site = own[0].site
    tensors = ([shape_text(*size) for size in each.sizes if size][:3] for each in own)
    shapes = list(dict.fromkeys(filter(None, map(", ".join, tensors))))
    return _kernel_row(RowKey(site.path, site.label, site.family), total_ns(own) / 1000) | {
        "operator": clipped(own[0].name),
        "shapes": [*shapes[:MOST_SHAPES], *["…"] * bool(shapes[MOST_SHAPES:])],
        "dtype": ", ".join(dict.fromkeys(each.dtype for each in own if each.dtype)),
        "name": clipped(site.name, 160),
        "launches": rate_text(sum(each.launches for each in own)),
    }


def _kernel_row(row: RowKey, time_us: float) -> dict[str, Any]:
    return {
        "path": clipped_path(row.path),
        "focus": focus_on(row.path, row.kernel),
        "kernel": clipped(row.kernel),
        "us": round(time_us, 1),
    }

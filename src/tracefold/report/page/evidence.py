"""Where on the page a finding has its evidence. Each link leads to a figure that it quotes.

A link's `at` names the element with that `data-at`, and its `focus` marks rows of the table.
"""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from tracefold.core.findings import Finding
from tracefold.fixes.kinds.communication import ExposedTransfers
from tracefold.fixes.opportunity import AcrossRanks, Opportunity
from tracefold.render.budget import clipped, clipped_path
from tracefold.report.story import Story

_MAX_FOCUS = 1500
_OF_STEPS = (
    "slow_first_run",
    "cut_short",
    "no_steps",
    "dropped_warmup",
    "found_steps",
    "overlapping_runs",
)
_TRACES = (
    "foreign_receipt",
    "shared_gpu",
    "mixed_gpus",
    "private_reports",
    "lost_events",
    "missing_ranks",
)

# The view, and the part of it.
_EVIDENCE = {
    "exposed_communication": ("summary", "exposed"),
    "host_transfers": ("summary", "transfer"),
    "straggler": ("ranks", "straggler {rank}"),
    "rank_groups": ("ranks", "job"),
    "missing_problem": ("ranks", "split"),
    "unmatched_communication": ("ranks", "unmatched"),
    "scaling": ("scaling", "scaling {size}"),
    "counters": ("roofline", "counters"),
    "counters_kernel": ("roofline", "counters {kernel} {path}"),
    "above_roof": ("roofline", "above"),
    "unknown_kernels": ("details", "unknown"),
    "lost_records": ("details", "coverage"),
    **dict.fromkeys(_OF_STEPS, ("details", "runs-{size}-{rank} {workload}")),
    **dict.fromkeys(_TRACES, ("details", "traces-{size}")),
}

Link = tuple[str, str]
"""The text and the target."""


def evidence_links(finding: Finding, stories: Sequence[Story]) -> list[Link]:
    """None where the page has nothing to add. `stories` are those that it holds."""
    size, rank, title = finding.world_size, finding.rank, finding.problem
    story = next((story for story in stories if story.is_about(finding)), None)
    if story and (index := story.fix_of(finding)) is not None:
        return [("Evidence", fix_link(story, story.fixes[index]))]
    place = {"world": size, "rank": rank, "workload": title and clipped(title)}
    links = []
    view, part = _EVIDENCE.get(finding.kind, ("", ""))
    if view and (story or view != "summary"):
        path = clipped_path(finding.path or ())
        at = part.format(size=size, **place, kernel=clipped(finding.kernel or ""), path=path)
        links.append(
            ("Step" if view == "summary" else view.capitalize(), link(view, **place, at=at))
        )
    if focus := _focus(finding):
        links.append(("Table", link("table", **place, focus=focus)))
    return links


def fix_link(story: Story, fix: Opportunity) -> str:
    """To the card that lists its kernels or calls, above the view that has the rest."""
    index = [each is fix for each in story.fixes].index(True)
    if fix.operations:
        rank = fix.ranks[0] if fix.ranks else story.kernels.rank
        return story_link(story, "table", rank=rank, at=f"fix {index}")
    is_of_ranks = isinstance(fix, AcrossRanks | ExposedTransfers) and story.world.ranks[1:]
    return story_link(story, "ranks" if is_of_ranks else "timeline", at=f"fix {index}")


def story_link(story: Story, view: str, **more: Any) -> str:
    return link(view, world=story.world.world_size, workload=clipped(story.workload.title), **more)


def _focus(finding: Finding) -> str | None:
    match finding.kind:
        case "differing_runs":
            return "some-runs"
        case "unsteady_row":
            return focus_on(finding.path, finding.kernel, "spread")
    return None


def link(view: str, **state: Any) -> str:
    given = {key: value for key, value in state.items() if value is not None}
    return "#" + urlencode({"view": view} | given)


def focus_on(
    path: tuple[str, ...] | None, kernel: str | None = None, only: str | None = None
) -> str | None:
    """What makes the table mark these rows, unless that is too long for a link.

    `only` is "compute" or "communication" for such kernels directly under the path, or "spread"
    for the least steady of the rows.
    """
    if path is None:
        return None
    parts = [list(map(clipped, path)), kernel and clipped(kernel), *[only] * bool(only)]
    focus = json.dumps(parts, ensure_ascii=False)
    return focus if len(focus) <= _MAX_FOCUS else None


def ranks_whose_steps_are_evidence(findings: Sequence[Finding], world_size: int) -> set[int | None]:
    return {f.rank for f in findings if f.world_size == world_size and f.kind in _OF_STEPS}

"""The first screen, which needs no script: the step, what to fix first, and the findings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from tracefold.core.findings import Finding, rank_list
from tracefold.fixes.kinds.stragglers import Stragglers
from tracefold.job.experiment import Merged
from tracefold.job.groups import RowKey
from tracefold.job.world import World
from tracefold.render.budget import MAX_FINDINGS, clipped, shown_findings
from tracefold.report.page.evidence import evidence_links, fix_link, focus_on, story_link
from tracefold.report.story import MOST_FIXES, Story

MAX_WORKLOADS = 100
MAX_IN_FULL = 24
_NOTABLE_SHARE = 0.001


def told_in_full(stories: Sequence[Story], findings: Sequence[Finding]) -> list[Story]:
    """The first, then those that findings name, then the others."""
    named = {(finding.world_size, finding.problem) for finding in findings[:MAX_FINDINGS]}
    rest = sorted(stories[1:], key=lambda s: (s.world.world_size, s.workload.title) not in named)
    return [stories[0], *rest][:MAX_IN_FULL]


def first_screen(
    merged: Merged, findings: Sequence[Finding], stories: Sequence[Story], in_full: Sequence[Story]
) -> dict[str, Any]:
    others = stories[0].other_findings(findings)
    shown = shown_findings(others)
    listed = {(s.world.world_size, s.workload.title): s for s in stories[:MAX_WORKLOADS]}
    places = [(world.world_size, p.title) for world in merged.worlds for p in world.workloads]
    return {
        "facts": _facts(merged),
        "arguments": _arguments(merged.worlds[-1]),
        "absent": list(_absent(merged)),
        "module": merged.context.settings.module,
        "stories": [(story, shown_findings(story.uncosted(findings)[:3])) for story in in_full],
        "workloads": [listed[key] for key in places if key in listed],
        "workloads_left_out": len(places) - len(listed),
        "most_fixes": MOST_FIXES,
        "warnings": [each for each in shown if not _is_note(stories[0], each)],
        "notes": [each for each in shown if _is_note(stories[0], each)],
        "findings_left_out": len(others[MAX_FINDINGS:]),
        "links": partial(evidence_links, stories=in_full),
        "fix_link": fix_link,
        "story_link": story_link,
        "kernel_link": _kernel_link,
        "shared_sizes": {world.world_size for world in merged.worlds if world.shares_a_gpu},
    }


def _is_note(story: Story, finding: Finding) -> bool:
    """So is more on a straggler that a fix names."""
    named = (fix.ranks for fix in story.first_fixes if isinstance(fix, Stragglers))
    is_told = finding.kind == "straggler" and any(finding.rank in own for own in named)
    return finding.severity == "info" or (is_told and story.is_about(finding))


def _kernel_link(story: Story, row: RowKey) -> str:
    return story_link(story, "table", rank=story.kernels.rank, focus=focus_on(row.path, row.kernel))


def _facts(merged: Merged) -> dict[str, str]:
    infos = [info for world in merged.worlds for info in world.infos.values()]
    workloads = {p.name_without_world_size for world in merged.worlds for p in world.workloads}
    kept = {workload.steps_kept for info in infos for workload in info.workloads}
    hosts = {info.host for info in infos if info.host}
    sizes = [f"{world.world_size:,}" for world in merged.worlds]
    gpu_ns = sum(info.coverage.gpu_ns for info in infos)
    outside = sum(info.coverage.outside_ns for info in infos) / (gpu_ns or 1)
    receipts = [world.receipt for world in merged.worlds if world.receipt]
    facts = {
        "GPU": commonest(info.gpu.name for info in infos) or "not in the trace",
        "World size" + "s" * (len(sizes) > 1): clipped(" · ".join(sizes)),
        "Ranks traced": f"{len(infos):,} of {sum(w.world_size for w in merged.worlds):,}",
        "Host" + "s" * (len(hosts) > 1): f"{len(hosts):,}"
        if hosts and len(hosts) > 1
        else commonest(hosts),
        "Workloads": f"{len(workloads):,}",
        "Steps kept": f"{min(kept):,}" + (f" to {max(kept):,}" if len(kept) > 1 else ""),
        "GPU time left out": f"{outside:.1%}" if outside >= _NOTABLE_SHARE else "",
        "Only the range": clipped(merged.context.settings.module or ""),
        "Captured": min((r.started[:10] for r in receipts), default="")
        or min((info.date for info in infos if info.date), default=""),
        "Traced with": commonest(info.tool for info in infos),
        "Command": commonest(receipt.command for receipt in receipts[:1]),
    }
    return {name: value for name, value in facts.items() if value}


def _arguments(world: World) -> str:
    if world.receipt:  # its command says more
        return ""
    given = next(iter(world.infos.values())).arguments.items()
    return clipped(", ".join(f"{key}={value}" for key, value in given if value is not None), 200)


def commonest(values: Iterable[str | None], most: int = 3) -> str:
    names = [clipped(name, 160) for name, _ in Counter(filter(None, values)).most_common()]
    return ", ".join(names[:most]) + (f" and {len(names[most:]):,} more" if names[most:] else "")


def _absent(merged: Merged) -> Iterable[str]:
    """One short clause per kind of gap, for a banner that a long list of findings cannot bury."""
    for world in merged.worlds:
        if missing := merged.missing_ranks(world):
            yield f"no trace of {rank_list(missing, 6)} at world size {world.world_size}"
    places = sorted({failure.place for failure in merged.failures if failure.place})
    for size in sorted({size for _, size in places}):
        broken = [rank for rank, own in places if own == size]
        yield f"the trace of {rank_list(broken, 6)} at world size {size} could not be used"
    if others := sum(not failure.place for failure in merged.failures):
        yield f"{others:,} input{'s' * (others > 1)} failed"

"""The report as text."""

import textwrap
from collections.abc import Iterator, Sequence

from tracefold.core.findings import Finding, duration
from tracefold.core.text import elided, padded, printable
from tracefold.job.experiment import Merged
from tracefold.memory.view import parts_text
from tracefold.rank.summary import load_summary
from tracefold.report.contents import Report
from tracefold.report.folded import folded_lines
from tracefold.report.full_tree import full_tree
from tracefold.report.query import query_sums
from tracefold.report.story import FIRST_FIXES, Story

# With the line that names the page, 80. The sums of a query come on top.
MOST_LINES = 79
WIDTH, BAR_WIDTH, NAME_WIDTH = 100, 60, 74
LINES_OF_A_TEXT, LINES_OF_FINDINGS = 5, 14
MOST_WORKLOADS, MOST_FINDINGS = 7, 20
# For each kind of the bar's parts, in their order.
GLYPHS = {"compute": "█▄▆▂▇▃▅", "transfer": "▓", "exposed": "▒", "idle": "░·:~-'", "ahead": " "}
PROFILER_GLYPH = "+"


def report_text(report: Report, query: Sequence[str]) -> str:
    """The step, what to fix first and the findings, and in the lines left a folded table."""
    story, merged = report.stories[0], report.merged
    lines = [*_step(story, merged), "", *_fixes(story, report.findings)]
    lines += _memory(story)
    lines += _findings(story.printed_findings(report.findings))
    lines += _workloads(report.stories, sum(len(world.workloads) for world in merged.worlds))
    lines += _table(story, MOST_LINES - len(lines))
    return "\n".join(map(printable, [*lines, *_sums(report, query)]))


def query_text(report: Report, query: Sequence[str]) -> str:
    return "\n".join(map(printable, _sums(report, query)[1:]))


def _sums(report: Report, query: Sequence[str]) -> list[str]:
    story = report.stories[0]
    shown = [
        (world, story.kernels.rank if world is story.world else world.ranks[0].rank)
        for world in report.merged.worlds
    ]
    return [line for sums in query_sums(query, shown) for line in ("", *sums.text())]


def full_text(merged: Merged, findings: Sequence[Finding], query: Sequence[str]) -> str:
    """As parse.py: the whole table of each world size's lowest rank. Then the findings."""
    lines: list[str] = []
    sums = query_sums(query, [(world, world.ranks[0].rank) for world in merged.worlds])
    for world in merged.worlds:
        rank, own = world.ranks[0], [each for each in sums if each.table.world is world]
        title = f"Rank {rank.rank} of {world.world_size}"
        lines += full_tree(
            title,
            load_summary(rank.summary),
            merged.context.settings,
            list(own[0].lines()) if own else [],
        )
        lines += (line for other in own[1:] for line in other.text())
        lines.append("")
    lines.append("Findings:")
    lines += (f"- {each.severity}: {each.text}" for each in findings[:MOST_FINDINGS])
    if rest := findings[MOST_FINDINGS:]:
        lines.append(f"- and {len(rest)} more in findings.json")
    return "\n".join(map(printable, lines))


def _wrapped(first: str, text: str, indent: int) -> list[str]:
    return textwrap.wrap(
        printable(text[: LINES_OF_A_TEXT * WIDTH]),
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
        max_lines=LINES_OF_A_TEXT,
        placeholder=" …",
    )


def _step(story: Story, merged: Merged) -> Iterator[str]:
    world = story.world
    figures = [f"MFU {story.mfu}"] if story.mfu else []
    if story.efficiency.decodes:
        figures = [" ".join(each) for each in story.figures[: 1 if story.unknown else 2]]
    figures += [f"peak memory {story.peak_memory}"] * bool(story.peak_memory)
    step = f"{_short(story.workload.title, 50)}: {duration(story.step_us)} {story.per_step}"
    yield ", ".join([step, *figures])
    facts = [
        story.gpu,
        f"world size {world.world_size:,}" + ", on one shared GPU" * world.shares_a_gpu,
        story.timed_steps,
        merged.context.settings.module and f"only the range {merged.context.settings.module}",
    ]
    yield _short(", ".join(filter(None, facts)), WIDTH)
    yield from _wrapped("", _short(story.caveat, 2 * WIDTH - 20), 0)
    glyphs = {kind: iter(own) for kind, own in GLYPHS.items()}
    parts = [(next(glyphs[part.kind]), part) for part in story.parts]
    bar, reached_us = "", 0.0
    width = round(BAR_WIDTH / (1 + story.share(story.profiler_us)))
    for glyph, part in parts:
        reached_us += part.time_us
        bar = bar.ljust(round(width * story.share(reached_us)), glyph)
    yield f"|{bar:{width}}|" + PROFILER_GLYPH * (BAR_WIDTH - width)
    cells = [
        [f" {glyph} {part.name}", duration(part.time_us), f"{story.share(part.time_us):.1%}"]
        for glyph, part in parts
    ]
    if story.profiler_us:
        cells.append([f" {PROFILER_GLYPH} added by the profiler", duration(story.profiler_us), ""])
    yield from map("  ".join, padded(cells, [True, False, False]) if cells else ())


def _fixes(story: Story, findings: Sequence[Finding]) -> Iterator[str]:
    yield "What to fix first" + " (gains overlap, so do not add them up)" * bool(story.fixes[1:])
    for number, fix in enumerate(story.first_fixes, 1):
        yield _short(f" {number}. {story.gain_line(fix)}", WIDTH)
        yield from _wrapped(" " * 6, fix.change or "", 8)
        yield from _wrapped(" " * 4, fix.advice().sentences, 4)
    if story.later_fixes:
        yield f" The page has {len(story.later_fixes):,} more."
    if story.plan:
        yield from _wrapped(" ", story.plan_text, 4)
    for number, finding in enumerate(uncosted := story.uncosted(findings)[:FIRST_FIXES], 1):
        yield from _wrapped(f" {number}. ", finding.text, 4)
    if not story.fixes and not uncosted:
        yield from _wrapped(" ", f"{story.longest_kernel} {story.why_no_fix}", 1)


def _memory(story: Story) -> list[str]:
    if not (view := story.memory_view):
        return ["", *_wrapped("", story.why_no_memory, 0)]
    if not view.layers:
        return []
    return ["", *_wrapped("Memory: ", " ".join([parts_text(view.peak), *view.sentences[:2]]), 1)]


def _findings(findings: Sequence[Finding]) -> list[str]:
    lines: list[str] = []
    for index, finding in enumerate(findings):
        own = _wrapped(f" {finding.severity}: ", finding.text, 4)
        if len(lines) + len(own) >= LINES_OF_FINDINGS:
            lines.append(f" and {len(findings) - index:,} more, in the page and findings.json")
            break
        lines += own
    return ["", "Findings", *lines] if lines else []


def _workloads(stories: Sequence[Story], count: int) -> list[str]:
    if count < 2:
        return []
    cells = [["Workload", "World size", "Step", "Of the time", "MFU", "Idle", "First fix"]]
    cells += (
        [
            f" {_short(story.workload.title, 40)}",
            f"{story.world.world_size:,}" + " shared" * story.world.shares_a_gpu,
            duration(story.step_us),
            story.time_share,
            story.mfu or "-",
            f"{story.share(story.idle_us):.0%}",
            story.first_gain,
        ]
        for story in stories[:MOST_WORKLOADS]
    )
    if not any(story.time_share for story in stories):
        cells = [row[:3] + row[4:] for row in cells]
    rest = [f" and {count - MOST_WORKLOADS:,} more in totals.csv"] * (count > MOST_WORKLOADS)
    return ["", *map("  ".join, padded(cells, [True] + [False] * len(cells[0][1:]))), *rest]


def _table(story: Story, room: int) -> list[str]:
    where = f" on rank {story.kernels.rank}" * bool(story.world.ranks[1:])
    cells = [[f"Longest ranges and kernels{where}, repeats summed", "Per step", "Of the step"]]
    cells += (
        [f" {_short(name, NAME_WIDTH)}", duration(time_us), story.kernels_share(time_us, ".1%")]
        for name, time_us in folded_lines(story.kernels, room - 3)
    )
    return ["", *map("  ".join, padded(cells, [True, False, False])), ""]


def _short(text: str, width: int) -> str:
    return elided(printable(text), width)

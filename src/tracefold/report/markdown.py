"""The first screen as Markdown, for a pull request or a coding agent."""

from collections.abc import Iterator, Sequence
from functools import partial

from tracefold.core.findings import Finding, duration
from tracefold.core.text import elided, padded, printable
from tracefold.render.markdown import code_block, escape, markdown_table
from tracefold.report.contents import Report
from tracefold.report.folded import folded_lines
from tracefold.report.story import FIRST_FIXES, Story

# Together they stay within the 65,536 characters of a comment on GitHub.
MOST_FINDINGS, MOST_WORKLOADS, MOST_ROWS = 20, 20, 40
NAME_WIDTH = 90
_sentence = partial(escape, width=1200)
_table = partial(markdown_table, text_columns=1, ends_in_text=False)


def report_markdown(report: Report) -> str:
    story, merged = report.stories[0], report.merged
    blocks = [
        f"## tracefold: {escape(merged.context.name)}",
        *_step(story, merged.context.settings.module),
        *_fixes(story, report.findings),
        *_findings(story.printed_findings(report.findings)),
        *_workloads(report.stories, sum(len(world.workloads) for world in merged.worlds)),
        *_longest(story),
    ]
    return "\n\n".join(blocks) + "\n"


def _step(story: Story, module: str | None) -> Iterator[str]:
    world, mfu = story.world, f", MFU {story.mfu}" * bool(story.mfu)
    title = escape(story.workload.title)
    peak = f", peak memory {story.peak_memory}" * bool(story.peak_memory)
    yield f"**Workload {title}: {duration(story.step_us)} {story.per_step}{mfu}{peak}**"
    facts = [
        f"World size {world.world_size:,}" + ", on one shared GPU" * world.shares_a_gpu,
        story.gpu,
        story.timed_steps,
        module and f"only the range {module}",
    ]
    notes = " ".join(filter(None, [story.caveat, story.why_no_memory]))
    yield _sentence(f"{', '.join(filter(None, facts))}. {notes}".strip())
    rows = [[p.name, duration(p.time_us), f"{story.share(p.time_us):.1%}"] for p in story.parts]
    if story.profiler_us:
        rows.append(["added by the profiler", duration(story.profiler_us), ""])
    yield _table(["Part", "Per step", "Of the step"], rows)


def _fixes(story: Story, findings: Sequence[Finding]) -> Iterator[str]:
    yield "### What to fix first"
    if story.fixes[1:]:
        yield "Gains overlap, so do not add them up."
    for number, fix in enumerate(story.first_fixes, 1):
        gain = _sentence(story.gain_line(fix))
        yield f"{number}. **{gain}.** {_sentence(fix.advice().sentences)}"
        if fix.change:
            yield "\n".join(f"   {line}" for line in code_block(fix.change).split("\n"))
    if story.later_fixes:
        yield f"opportunities.csv has {len(story.later_fixes):,} more."
    if story.plan:
        yield _sentence(story.plan_text)
    if not story.fixes:
        texts = [finding.text for finding in story.uncosted(findings)[:FIRST_FIXES]]
        yield from map(_sentence, texts or [f"{story.longest_kernel} {story.why_no_fix}".strip()])


def _findings(findings: Sequence[Finding]) -> Iterator[str]:
    items = [f"- **{f.severity}:** {_sentence(f.text)}" for f in findings[:MOST_FINDINGS]]
    if rest := findings[MOST_FINDINGS:]:
        items.append(f"- {len(rest):,} more are in findings.json.")
    yield from ["### Findings", "\n".join(items)] if items else ()


def _workloads(stories: Sequence[Story], count: int) -> Iterator[str]:
    if count < 2:
        return
    yield "### Workloads"
    rows = [
        [
            escape(story.workload.title),
            f"{story.world.world_size:,}" + " shared" * story.world.shares_a_gpu,
            duration(story.step_us),
            story.mfu or "-",
            f"{story.share(story.idle_us):.0%}",
            story.first_gain,
        ]
        for story in stories[:MOST_WORKLOADS]
    ]
    yield _table(["Workload", "World size", "Step", "MFU", "Idle", "First fix"], rows)
    if count > len(rows):
        yield f"{count - len(rows):,} more are in totals.csv."


def _longest(story: Story) -> Iterator[str]:
    """As code, since a table's cells lose their indentation."""
    where = f" on rank {story.kernels.rank}" * bool(story.world.ranks[1:])
    yield f"### Longest ranges and kernels{where}"
    cells = [["Repeats summed", "Per step", "Of the step"]]
    cells += (
        [elided(printable(name), NAME_WIDTH), duration(us), story.kernels_share(us, ".1%")]
        for name, us in folded_lines(story.kernels, MOST_ROWS)
    )
    yield code_block("\n".join(map("  ".join, padded(cells, [True, False, False]))))

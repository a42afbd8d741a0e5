"""What the first screen tells of a workload: its step, where that goes, and what to fix first."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tracefold.core.findings import Finding, duration, memory_size, rate
from tracefold.efficiency.mfu.ranks import NO_WORK, Efficiencies
from tracefold.efficiency.mfu.step import Efficiency
from tracefold.fixes.opportunity import Opportunity
from tracefold.fixes.predict import Replay, Replays
from tracefold.job.breakdown import (
    IDLE_CAUSES,
    Idle,
    Kernels,
    families_us,
    idle_of,
    is_skewed,
    is_under_profiler,
    kernels_of,
    mean_us,
    median_rank,
    step_us,
)
from tracefold.job.groups import RowKey
from tracefold.job.world import Workload, World
from tracefold.kernels.model import family_name
from tracefold.memory.merge import Memories, WorkloadMemory
from tracefold.memory.view import MemoryView, view_of
from tracefold.render.budget import MAX_WORKLOADS
from tracefold.traces.model import MEMCPY

MOST_FIXES, FIRST_FIXES, MOST_FAMILIES = 8, 4, 6
LEAST_SHARE = 0.0005
_SMALL_SHARE, _SMALL_FAMILY = 0.01, 0.03
_OTHER_DTYPE, _MOSTLY_IDLE = 0.01, 0.5
# The share of the step from which a fix is on the first screen. The vaguer, the larger.
_WITH_LINE, _NAMED, _UNNAMED = 0.03, 0.05, 0.1


@dataclass(frozen=True)
class BarPart:
    kind: str  # "compute", "transfer", "exposed", "idle" or "ahead"
    name: str
    time_us: float
    detail: str = ""  # the family, or the idle cause


@dataclass(frozen=True)
class Story:
    replay: Replay
    idle: Idle
    efficiency: Efficiency
    memory: WorkloadMemory

    @property
    def world(self) -> World:
        return self.replay.world

    @property
    def workload(self) -> Workload:
        return self.replay.workload

    @property
    def step_us(self) -> float:
        return step_us(self.workload)

    @property
    def per_step(self) -> str:
        return "per step" + " under the profiler" * is_under_profiler(self.workload)

    @property
    def profiler_us(self) -> float:
        """What the traced step takes beyond the program's own. It follows the step in the bar."""
        added_us = float(self.workload.times["step_us"].max()) - self.step_us
        return added_us if self.share(added_us) >= _SMALL_SHARE else 0

    @property
    def time_share(self) -> str:
        share = self.world.time_shares.get(self.workload.title)
        return "" if share is None else f"{share:.0%}"

    @property
    def idle_us(self) -> float:
        return mean_us(self.workload, "idle_us")

    @property
    def timed_steps(self) -> str:
        if (untraced := self.workload.untraced).steps_us:
            count = max(map(len, untraced.steps_us.values()))
            return f"mean of {count} untraced steps" + " after the traced ones" * untraced.is_after
        count = int(self.workload.times["steps"].max())
        if is_skewed(self.workload):
            typical_us = self.workload.program_times["typical_step_us"].max()
            return f"mean of {count:,} timed steps, whose median is {duration(typical_us)}"
        return f"mean of {count:,} timed steps" if count > 1 else "one timed step"

    @property
    def gpu(self) -> str | None:
        return self.world.infos[median_rank(self.workload)].gpu.name

    @cached_property
    def memory_view(self) -> MemoryView | None:
        return view_of(self.memory)

    @property
    def peak_memory(self) -> str:
        return memory_size(self.memory.peak.size_bytes) if self.memory.peak else ""

    @property
    def why_no_memory(self) -> str:
        return "" if self.memory.peak else f"The peak memory is unknown: {self.memory.why_unknown}."

    @cached_property
    def kernels(self) -> Kernels:
        return kernels_of(self.workload)

    def share(self, time_us: float) -> float:
        return time_us / self.step_us if self.step_us else 0

    def kernels_share(self, time_us: float, form: str) -> str:
        """Kernels that run side by side may add up to more than the step. dom.js words it alike.

        A little more comes from the first step, which counts for the kernels but has no step time.
        """
        share = self.share(time_us)
        return f"{min(share, 1):{form}}" if share <= 1.02 else f"{share:.2f}× (overlapping)"

    @property
    def mfu(self) -> str | None:
        own = self.efficiency
        if own.mfu is None:
            return None
        return f"{'≥ ' * bool(own.is_lower_bound)}{own.mfu:.{1 if own.mfu >= 0.001 else 3}%}"

    @property
    def figures(self) -> list[tuple[str, str]]:
        """Those beside the step time, with their units. A decode step is judged by its traffic."""
        own, per_gpu = self.efficiency, " per GPU" * (len(self.workload.times) > 1)
        least = "≥ " * bool(own.is_lower_bound)
        flops = [(self.mfu, "MFU")]
        if own.tflops and not self.mfu:
            flops = [(least + rate(own.tflops), f"TFLOP/s{per_gpu}")]
        tokens = [(own.tokens_per_s and f"{own.tokens_per_s:,.0f}", f"tokens/s{per_gpu}")]
        figures = flops + tokens
        if own.sequence_tokens_per_s:
            figures = [
                (own.mbu and f"{least}{own.mbu:.0%}", "of the bandwidth"),
                *tokens,
                (rate(own.sequence_tokens_per_s), "tokens/s per sequence"),
                (self.mfu, "MFU"),
            ]
        return [(figure, unit) for figure, unit in figures if figure]

    @property
    def unknown(self) -> str:
        """What it would be judged by, where that is not known."""
        if self.efficiency.decodes:
            return "" if self.efficiency.mbu else "bandwidth"
        return "" if self.mfu else "MFU"

    @property
    def caveat(self) -> str:
        """On the figure that the step is judged by, as a sentence."""
        own = self.efficiency
        note = "the trace has no shapes or FLOP counts" if own.note == NO_WORK else own.note
        if self.unknown:
            return f"The {self.unknown} is unknown" + f": {note}" * bool(note) + "."
        texts = [f"On the MFU: {note}."] * bool(note)
        if own.mfu and own.mfu_of_dtype and abs(own.mfu_of_dtype - own.mfu) > _OTHER_DTYPE:
            share = f"{own.mfu_of_dtype:.1%}"
            texts += [f"MFU is of the 16-bit peak. Of the peak for its own dtypes it is {share}."]
        return " ".join(texts)

    @cached_property
    def parts(self) -> list[BarPart]:
        """Means over the ranks, which add up to the step."""
        own_us, exposed_us, transfer_us = (
            mean_us(self.workload, c) for c in ("step_us", "exposed_us", "host_transfer_us")
        )
        idle = [
            BarPart("idle", f"idle: {IDLE_CAUSES[cause]}", time_us, cause.name.lower())
            for cause, time_us in self.idle.causes_us.items()
        ]
        if (small := [part for part in idle if self.share(part.time_us) < _SMALL_SHARE])[1:]:
            name = "idle: other causes" if len(idle) > len(small) else "idle"
            idle[-len(small) :] = [BarPart("idle", name, sum(part.time_us for part in small))]
        parts = [
            *self._compute(own_us - exposed_us - transfer_us - self.idle_us),
            BarPart("transfer", "copies between host and GPU", transfer_us),
            BarPart("exposed", "exposed communication", exposed_us),
            *idle,
            BarPart("ahead", "done before the slowest rank", self.step_us - own_us),
        ]
        return [part for part in parts if self.share(part.time_us) >= LEAST_SHARE]

    def _compute(self, compute_us: float) -> list[BarPart]:
        """By family. Kernels that run side by side share their time in proportion."""
        times_us = families_us(self.workload)
        scale = min(1, compute_us / (sum(times_us.values()) or 1))
        parts = [
            BarPart("compute", family_name(family), scale * time_us, family)
            for family, time_us in times_us.items()
            if family != "other" and self.share(scale * time_us) >= _SMALL_FAMILY
        ][:MOST_FAMILIES]
        rest_us = compute_us - sum(part.time_us for part in parts)
        if not parts:
            return [BarPart("compute", "compute", compute_us)]
        return [*parts, BarPart("compute", "other kernels", rest_us, "other")]

    @property
    def fixes(self) -> list[Opportunity]:
        return self.replay.opportunities

    @property
    def first_fixes(self) -> list[Opportunity]:
        """After the first, those that are large enough. Of those with no line, one of a kind."""
        chosen: dict[object, Opportunity] = {}
        for at, fix in enumerate(self.fixes[:MOST_FIXES]):
            least = _WITH_LINE if fix.change else _NAMED if fix.is_named else _UNNAMED
            if at == 0 or self.share(fix.gain_us) >= least:
                chosen.setdefault(fix.change or fix.kind, fix)
        return list(chosen.values())[:FIRST_FIXES]

    @property
    def later_fixes(self) -> list[Opportunity]:
        first = set(map(id, self.first_fixes))
        return [fix for fix in self.fixes if id(fix) not in first]

    @property
    def first_gain(self) -> str:
        return f"{self.fixes[0].kind}: {self.fixes[0].gain_text}" if self.fixes else "-"

    @property
    def plan(self) -> list[tuple[Opportunity, float]]:
        """Each fix, and the step after it. A single one is no plan."""
        plan = self.replay.plan if self.replay.plan[1:] else []
        return [(each.fix, self.step_us - each.gain_ns / 1000) for each in plan]

    @property
    def plan_text(self) -> str:
        which = "shortest possible" if any(fix.is_at_most for fix, _ in self.plan) else "predicted"
        steps = (f"{fix.name} → {duration(after_us)}" for fix, after_us in self.plan)
        return f"Best order, with the {which} step after each fix: {', '.join(steps)}."

    def gain_line(self, fix: Opportunity) -> str:
        ends = f" ({fix.range_text})" * bool(fix.range_text)
        return f"{fix.name} saves {fix.gain_text}{ends}, {self.share(fix.gain_us):.0%} of the step"

    def is_about(self, finding: Finding) -> bool:
        return (finding.world_size, finding.problem) == (
            self.world.world_size,
            self.workload.title,
        )

    def fix_of(self, finding: Finding) -> int | None:
        """The index of the fix that the finding words."""
        return finding.fix if self.is_about(finding) else None

    def uncosted(self, findings: Sequence[Finding]) -> list[Finding]:
        """Where nothing is predicted, a straggler is still the first thing to fix."""
        own = findings if self.replay.declined else ()
        return [each for each in own if each.kind == "straggler" and self.is_about(each)]

    def other_findings(self, findings: Sequence[Finding]) -> list[Finding]:
        """Without what the page says already. Of other workloads' fixes, only the first."""
        told = self.uncosted(findings)

        def is_shown(finding: Finding) -> bool:
            if finding.fix is not None:
                return finding.fix == 0 and not self.is_about(finding)
            match finding.kind:
                case "launch_bound" | "no_roof":
                    return False
                case "above_roof":
                    return finding.severity != "info"
                case "exposed_communication":
                    return not (self.fixes and self.is_about(finding))
            return finding not in told

        return list(filter(is_shown, findings))

    def printed_findings(self, findings: Sequence[Finding]) -> list[Finding]:
        """Rows that only some steps launch are mostly tiny, and are for the page to mark."""
        return [each for each in self.other_findings(findings) if each.kind != "differing_runs"]

    @property
    def why_no_fix(self) -> str:
        if self.replay.declined:
            return f"No gains are predicted, since {self.replay.declined}."
        return "No known fix is predicted to gain over 1%, and over the replay's own error."

    @property
    def longest_row(self) -> RowKey | None:
        """Where to look if there is no fix. A long collective may only be waiting."""
        rows = (row for row in self.kernels.rows_us if row.family != "communication")
        return next(rows, None)

    @property
    def longest_kernel(self) -> str:
        if not (row := self.longest_row):
            return ""
        if self.share(self.idle_us) > _MOSTLY_IDLE and self.idle.causes_us:
            cause = IDLE_CAUSES[next(iter(self.idle.causes_us))]
            return (
                f"Start with the idle time: it is {self.share(self.idle_us):.0%} of the step, "
                f"mostly from {cause}. Shorten that, or give each launch more work."
            )
        transfer_us = mean_us(self.workload, "host_transfer_us")
        if row.kernel == MEMCPY and 2 * transfer_us > min(self.kernels.rows_us[row], self.step_us):
            return (
                f"Start with the copies between host and GPU: they take {duration(transfer_us)}, "
                f"{self.share(transfer_us):.0%} of the step. Keep data on the GPU, or send less."
            )
        time_us = self.kernels.rows_us[row]
        where = f" that computes, on rank {self.kernels.rank}" * bool(self.world.ranks[1:])
        return (
            f"Start with the longest kernel{where}: {row} takes {duration(time_us)}, "
            f"{self.kernels_share(time_us, '.0%')} of the step."
        )


def tell_stories(replays: Replays, efficiencies: Efficiencies, memories: Memories) -> list[Story]:
    """Of each world size's first workloads. The one to tell first comes first."""
    means = efficiencies.means()
    stories: list[Story] = []
    worlds: dict[int, list[Replay]] = {}
    for replay in replays.each:
        worlds.setdefault(replay.world.world_size, []).append(replay)
    for size, every in worlds.items():
        own = every[:MAX_WORKLOADS]
        idle = [idle_of(replay.workload) for replay in own]
        places = [(size, replay.workload.title) for replay in own]
        stories += map(
            Story, own, idle, map(means.__getitem__, places), map(memories.__getitem__, places)
        )
    return sorted(stories, key=_weight, reverse=True)


def _weight(story: Story) -> tuple[bool, int, tuple[float, float]]:
    return not story.world.shares_a_gpu, story.world.world_size, weight_of(story.workload)


def weight_of(workload: Workload) -> tuple[float, float]:
    """Its worst straggler, and then all the time that its steps take.

    A lone step's idle time may be start-up.
    """
    excess_us = max((each.excess_us for each in workload.stragglers), default=0)
    return excess_us, workload.all_steps_us - workload.is_lone * mean_us(workload, "idle_us")

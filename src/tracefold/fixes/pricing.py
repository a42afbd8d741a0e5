"""The gain of any set of fixes for one workload, and the best order in which to make them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tracefold.efficiency.roofline.roofs import find_peaks
from tracefold.fixes.kinds import REWRITES
from tracefold.fixes.operations import HEAVY, Operation, total_ns
from tracefold.fixes.opportunity import Opportunity
from tracefold.fixes.rates import WIDE, Outlook, Rates, usual
from tracefold.fixes.rewrite import Rewrite
from tracefold.fixes.search import MOST_PLACES, Search
from tracefold.job.breakdown import HOST_BOUND_SHARE, median_rank
from tracefold.job.replay.scenario import Scenario, dispatches
from tracefold.timeline.model import Site


@dataclass(frozen=True)
class PlannedFix:
    fix: Opportunity
    gain_ns: float  # of it and those before it


class Pricing:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.rewrites = [each for each in REWRITES if search.workload.framework in each.lines]
        self._known: dict[tuple[object, ...], Sequence[Operation]] = {}  # by outlook and kinds

    @cached_property
    def _rates(self) -> dict[Outlook, Rates]:
        gpu = self.search.world.infos[median_rank(self.search.workload)].gpu
        peaks = find_peaks(gpu.name, gpu.memory_bytes, self.search.options)
        return {outlook: Rates(peaks, outlook) for outlook in Outlook}

    @property
    def traced(self) -> list[Operation]:
        return self.search.operations.traced

    @property
    def unpriced_ns(self) -> float:
        """What other dtypes would speed up, if the GPU's peaks were known."""
        if not self.rewrites or self._rates[Outlook.TYPICAL].knows("fp32"):
            return 0
        return total_ns(e for e in self.traced if e.kind in HEAVY and e.dtype in WIDE)

    def _rewritten(self, kinds: Collection[str], outlook: Outlook) -> Sequence[Operation]:
        operations: Sequence[Operation] = self.traced
        made: tuple[object, ...] = (outlook,)
        for each in (each for each in self.rewrites if each.kind in kinds):
            if (made := (*made, each.kind)) not in self._known:
                self._known[made] = each.rewrite(operations, self._rates[outlook])
            operations = self._known[made]
        return operations

    def _replacing(self, kinds: Collection[str], outlook: Outlook) -> Scenario:
        search, new = self.search, self._rewritten(kinds, outlook)
        scenario, times = search.operations.scenario(new), search.workload.program_times
        if times["idle_us"].max() < HOST_BOUND_SHARE * times["step_us"].max():
            # The kernels hid how much the profiler slows the host. As they shrink, that shows.
            factor = 1 / self._rates[outlook].of("factor", "profiled_host")
            if search.workload.untraced.steps_us:  # The job has the usual factor already.
                factor *= usual("factor", "profiled_host")
            share = min(total_ns(new) / max(total_ns(self.traced), 1), 1)
            scenario.scale(dispatches(search.job), min(max(factor, share), 2 - share))
        return scenario

    def scenario(self, fixes: Sequence[Opportunity]) -> Scenario:
        scenario = self.search.scenario()
        if kinds := {each.kind for each in fixes if isinstance(each, Rewrite)}:
            scenario = self._replacing(kinds, Outlook.TYPICAL)
        for each in fixes:
            if each.edit:
                scenario.apply(each.edit)
        return scenario

    def find(self) -> Iterator[Rewrite]:
        """All that apply. One that gains nothing now may do so once others are made."""
        for rewrite in self.rewrites:
            new = self._rewritten([rewrite.kind], Outlook.TYPICAL)
            changed = [(a, b) for a, b in zip(self.traced, new, strict=True) if a is not b]
            if not changed:
                continue
            changed.sort(key=lambda pair: pair[1].time_ns - pair[0].time_ns)
            kinds, range_ns = [rewrite.kind], None
            gain_ns = self.search.gain_ns(self._replacing(kinds, Outlook.TYPICAL))
            if gain_ns > self.search.least_ns:
                ends = Outlook.CAUTIOUS, Outlook.HOPEFUL
                gains_ns = [self.search.gain_ns(self._replacing(kinds, each)) for each in ends]
                range_ns = max(min(gain_ns, *gains_ns), 0), max(gain_ns, *gains_ns)
            yield rewrite(
                *(gain_ns, _sites(changed), ()),
                tuple(old for old, _ in changed),
                *(self.traced, self._rates[Outlook.TYPICAL], self.search.workload.framework),
                total_ns(self.traced) - total_ns(new),
                range_ns=range_ns,
            )

    def plan(self, found: Sequence[Opportunity]) -> list[PlannedFix]:
        """Each time, the fix that then gains most."""
        search, made = self.search, list[PlannedFix]()
        found = [each for each in found if each.can_be_planned]
        while True:
            fixes, so_far_ns = [each.fix for each in made], made[-1].gain_ns if made else 0
            least_ns = search.least_ns * (1 - so_far_ns / search.baseline_ns)
            tried = [
                PlannedFix(each, self._gain_ns([*fixes, each]))
                for each in found
                if each.gain_ns > least_ns or self._gpu_saved_ns(each, fixes) > least_ns
            ]
            best = max(tried, key=lambda planned: planned.gain_ns, default=None)
            if best is None or best.gain_ns - so_far_ns <= least_ns:
                return made
            made.append(best)
            found = [each for each in found if each is not best.fix]

    def _gain_ns(self, fixes: Sequence[Opportunity]) -> float:
        return self.search.gain_ns(self.scenario(fixes)) if fixes[1:] else fixes[0].gain_ns

    def _gpu_saved_ns(self, fix: Opportunity, made: Sequence[Opportunity]) -> float:
        """Faster kernels may show only once the host keeps up, or be faster only in 16 bits."""
        if not isinstance(fix, Rewrite):
            return 0
        if not (kinds := [each.kind for each in made if isinstance(each, Rewrite)]):
            return fix.gpu_saved_ns
        before, after = (
            self._rewritten(own, Outlook.TYPICAL) for own in (kinds, [*kinds, fix.kind])
        )
        return total_ns(before) - total_ns(after)


def _sites(changed: list[tuple[Operation, Operation]]) -> tuple[Site, ...]:
    """The layers that gain most, those of the forward pass first."""
    saved_ns: dict[tuple[bool, tuple[str, ...]], float] = {}
    for old, new in changed:
        key = old.is_backward, old.site.path
        saved_ns[key] = saved_ns.get(key, 0) + old.time_ns - new.time_ns
    in_order = sorted(saved_ns, key=lambda key: (key[0], -saved_ns[key]))
    return tuple(Site(path) for _, path in in_order[:MOST_PLACES])

"""Communication that holds the step up."""

from collections.abc import Iterator

from tracefold.fixes.opportunity import Advice, Opportunity
from tracefold.fixes.search import Search
from tracefold.job.breakdown import step_us
from tracefold.job.world import Workload, World
from tracefold.timeline.model import Cause

# With more of the step than this in waits of unknown length, no rank can be changed alone.
MOST_UNMATCHED = 0.05


class ExposedTransfers(Opportunity):
    kind, is_bound = "communication", True

    def advice(self) -> Advice:
        cause = f"communication holds the step up, most of all {self.first_site}."
        return Advice(cause, "Overlap it with compute, or send less.")


class TransfersOrWaits(ExposedTransfers):
    def advice(self) -> Advice:
        return Advice(
            f"{self.first_site} and other communication hold the step up.",
            "Overlap it with compute, or send less, unless it is waiting for a slower rank: only "
            "every rank's matching kernels tell.",
        )


def find(search: Search) -> Iterator[Opportunity]:
    if not search.world.shares_a_gpu and (chosen := search.cause == Cause.COMMUNICATION).any():
        sites, ranks, *_ = search.locate(chosen, search.edges["work_ns"])
        is_unsure = may_hold_waits(search.world, search.workload)
        found = TransfersOrWaits if is_unsure else ExposedTransfers
        yield found(search.gain_ns(search.scenario().scale(chosen, 0)), sites, ranks)


def is_unmatched(workload: Workload) -> bool:
    return bool(workload.times["unmatched_us"].max() > MOST_UNMATCHED * step_us(workload))


def may_hold_waits(world: World, workload: Workload) -> bool:
    """Its transfers, for ranks that were not traced or not matched."""
    lacks_ranks = len(workload.times) < world.world_size
    return is_unmatched(workload) or (bool(workload.collectives) and lacks_ranks)

"""What the captured steps say that changes would gain, as `whatif --fix` does."""

from collections.abc import Collection, Sequence
from functools import partial

from tracefold.core.errors import InputError
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.fixes.kinds.copies import PageableCopies
from tracefold.fixes.kinds.host_work import LoaderWait
from tracefold.fixes.opportunity import Opportunity
from tracefold.job.context import Context
from tracefold.rank.record import Record
from tracefold.report.contents import make_report, ranks_of
from tracefold.trials.records import Kinds, Predictions

# Any trace shows a GPU that waits. The other causes may go unseen, as without operators' shapes.
ALWAYS_SEEN = {"loader", "graphs"}


def predict(
    records: Sequence[Record], context: Context, roof: RoofOptions, wanted: Collection[Kinds]
) -> dict[int, Predictions]:
    """By world size, for the workload that takes longest. None without kernels."""
    try:
        report = make_report(
            ranks_of(records), context, roof, [partial(_is_made, own) for own in wanted]
        )
    except InputError:
        return {}
    gains: dict[int, Predictions] = {}
    for replay in sorted(report.replays.each, key=lambda each: -each.workload.all_steps_us):
        own = {
            "+".join(kinds): float(gain_us or 0)
            for kinds, gain_us in zip(wanted, replay.selected_gains_us, strict=False)
            if gain_us is not None or ALWAYS_SEEN.issuperset(kinds)
        }
        gains.setdefault(replay.world.world_size, Predictions(float(replay.step_us), own))
    return gains


def _is_made(kinds: Kinds, fix: Opportunity) -> bool:
    return "loader" in kinds if isinstance(fix, LoaderWait | PageableCopies) else fix.kind in kinds

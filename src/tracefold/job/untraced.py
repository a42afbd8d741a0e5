"""The step time without the profiler, from the steps that a capture timed and did not trace."""

from dataclasses import dataclass, field

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.findings import duration
from tracefold.rank.stalls import Why, slow_steps, without_lone_stalls
from tracefold.traces.receipt import CaptureReceipt

# Other steps stand for the traced ones only if they are like them. A GPU's clock drifts by the
# first two, and the third bounds how much more the slow steps may weigh in one mean.
MOST_OF_TRACED, LEAST_OF_BUSY, MOST_SKEW = 1.03, 0.95, 1.1
MOST_APART = 1.1  # of the ranks' times for one step


@dataclass(frozen=True)
class Untraced:
    """Of all ranks of a workload, or of none."""

    steps_us: dict[int, Array] = field(default_factory=dict)  # by rank
    is_after: bool = False  # they followed the traced steps
    why_unknown: str = ""

    @property
    def when(self) -> str | None:
        return ("after" if self.is_after else "skipped") if self.steps_us else None

    def mean_us(self, rank: int) -> float:
        return float(self.steps_us[rank].mean()) if self.steps_us else np.nan


def untraced_of(
    receipt: CaptureReceipt | None, title: str, times: Array, steps: dict[int, Array]
) -> Untraced:
    """`times` and `steps` are those of the workload's traced steps."""
    timed = {own.rank: own.untraced for own in (receipt.ranks if receipt else ()) if own.untraced}
    if not timed:
        return Untraced(why_unknown="no capture with `steps` timed untraced steps")
    steps_us, until = {}, None
    # A rank that is ahead, as a pipeline's first stage is, starts nsys within a peer's last step.
    last_us = [us for own in timed.values() for us in own.steps_us.get(title, [])[-1:]]
    if last_us and max(last_us) > MOST_APART * min(last_us):
        until = -1
    for rank in steps:
        each_us = timed[rank].steps_us.get(title, [])[:until] if rank in timed else []
        if len(each_us) < 2:
            return Untraced(why_unknown="fewer than two such steps ran untraced")
        steps_us[rank] = np.array(each_us)
    steps_us = without_lone_stalls(steps_us)
    found = Untraced(steps_us, any(own.is_after for own in timed.values()))
    slowest = max(steps, key=found.mean_us)
    mean_us, traced_us = found.mean_us(slowest), steps[slowest]["step_us"]
    traced_us = traced_us[~np.isnan(traced_us)]
    if any(why == Why.STALL for _, why in slow_steps(traced_us, np.ones(len(traced_us)))):
        return Untraced(why_unknown="stalls recur, and a few untraced steps cannot weigh them")
    skew = _skew(steps_us[slowest]) / _skew(traced_us)
    if mean_us > MOST_OF_TRACED * times["step_us"].max():
        how = "more than the traced ones"
    elif (
        mean_us < LEAST_OF_BUSY * (times["step_us"] - times["idle_us"] - times["exposed_us"]).max()
    ):
        how = "less than the traced ones' kernels"
    elif not 1 / MOST_SKEW <= skew <= MOST_SKEW:
        how = "with another share of slow steps than the traced ones"
    else:
        return found
    return Untraced(why_unknown=f"the untraced steps took {duration(mean_us)}, {how}")


def without_profiler(times: Array, untraced: Untraced) -> Array:
    """The profiler slows the host. So its time comes out of idle time, and then out of waiting."""
    if not untraced.steps_us:
        return times
    own = times.copy()
    own["step_us"] = [untraced.mean_us(rank) for rank in times["rank"].tolist()]
    added_us = times["step_us"] - own["step_us"]
    idle_us = added_us.clip(0, times["idle_us"])
    own["idle_us"] -= idle_us
    own["exposed_us"] -= (added_us - idle_us).clip(0, times["exposed_us"])
    own["typical_step_us"] = (times["typical_step_us"] - added_us).clip(0)
    own["typical_idle_us"] = (times["typical_idle_us"] - idle_us).clip(0)
    return own


def _skew(each_us: Array) -> float:
    return float(each_us.mean() / (np.median(each_us) or np.nan))

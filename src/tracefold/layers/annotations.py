"""The ranges and notes that a capture adds to a program from outside."""

import numpy as np

from tracefold.core.columns import NONE, Array, pick
from tracefold.layers.names import OWN_PREFIX
from tracefold.layers.stacks import Stacks
from tracefold.traces.model import OBSERVED, STILL_OPEN, Ranges

STEP, RANGE, NOTE = (f"{OWN_PREFIX}{kind} " for kind in ("step", "range", "note"))
FUSED = f"{OWN_PREFIX}fused "


def as_shown(text: str) -> str:
    return text.removeprefix(RANGE)


def starting_with(prefix: str | tuple[str, ...], ranges: Ranges, texts: list[str]) -> Array:
    return np.array([text.startswith(prefix) for text in texts], bool)[ranges.text]


def observed_in(ranges: Ranges, texts: list[str], time_ns: Array) -> Array | None:
    """Per moment, which of the capture's observations of operators it is in, or NONE.

    Each is of the step that begins with it. It stays open longer if its thread runs no other.
    """
    if OBSERVED not in texts or not len(own := ranges[ranges.text == texts.index(OBSERVED)]):
        return None
    own = own[np.argsort(own.start_ns)]
    steps = ranges[starting_with(STEP, ranges, texts)]
    steps = steps[np.argsort(steps.start_ns)]
    following = np.searchsorted(steps.start_ns, own.start_ns)
    end_ns = np.minimum(own.end_ns, np.append(steps.end_ns, STILL_OPEN)[following])
    last = np.searchsorted(own.start_ns, time_ns, "right") - 1
    return np.where(time_ns <= pick(end_ns, last), last, NONE)


def kind_of_step(text: str) -> str:
    """`tracefold step decode batch=8 17` is of the kind `decode batch=8`."""
    return text.removeprefix(STEP).rpartition(" ")[0] or "step"


def without_echoes(stacks: Stacks, name_of_range: Array, is_added: Array) -> Stacks:
    """Drop an added range that lies directly in or around one of the same name."""
    if not is_added.any():
        return stacks
    name, added = (
        np.append(name_of_range, NONE)[stacks.ranges],
        np.append(is_added, False)[stacks.ranges],
    )
    same, echoes = name[:, 1:] == name[:, :-1], np.zeros_like(added)
    echoes[:, 1:] = same & added[:, 1:]
    echoes[:, :-1] |= same & added[:, :-1] & ~added[:, 1:]
    return stacks.where((stacks.ranges != NONE) & ~echoes)

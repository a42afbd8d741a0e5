"""Generation that runs the whole sequence through the model again for each new token."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

from msgspec import structs

from tracefold.core.dtypes import ELEMENT_BYTES
from tracefold.core.frameworks import Framework
from tracefold.fixes.operations import ATTENTION, GEMM, LIGHT, Operation
from tracefold.fixes.opportunity import Advice
from tracefold.fixes.rates import Rates
from tracefold.fixes.rewrite import Rewrite, if_faster, taken

FEWEST_LENGTHS, NEARLY_ALL = 4, 0.8


class NoKvCache(Rewrite):
    kind, needs_memory = "kv_cache", True
    lines: ClassVar = {
        Framework.PYTORCH: "out = model(new_token, past_key_values=cache, use_cache=True)"
    }

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        if not (inputs := _growing_inputs(operations)) or any(e.is_backward for e in operations):
            return operations
        # By the size of an axis that holds all tokens, that for one token of each sequence.
        axes = {length: 1 for *_, length in inputs}
        axes |= {math.prod(each): math.prod(each[:-1]) for each in inputs}
        return [if_faster(each, _for_one_token(each, axes, rates)) for each in operations]

    def advice(self) -> Advice:
        lengths = [each[-1] for each in _growing_inputs(self.traced)]
        return Advice(
            f"the input grows by a token a step, from {lengths[0]:,} to {lengths[-1]:,}, and all "
            f"of it goes through the model again. That takes {taken(self.touched)}.",
            "Keep each layer's keys and values, and give the model only the new token. The line "
            "is for Hugging Face, whose generate() does so. The cache needs memory.",
        )


def _growing_inputs(operations: Sequence[Operation]) -> list[tuple[int, ...]]:
    """The shapes of the tokens that are embedded, if nearly each step has one more than the last.

    Batches that are sorted by length grow too, but not as evenly.
    """
    calls: dict[tuple[int, ...], float] = defaultdict(float)
    for each in operations:
        if each.name == "embedding" and each.shape(1):
            calls[tuple(each.shape(1))] += each.calls
    axes = max(map(len, calls), default=0)  # Positions may have fewer than tokens.
    inputs = [each for each in calls if len(each) == axes]
    growing = sum(
        after == (*before[:-1], before[-1] + 1) and math.isclose(calls[before], calls[after])
        for before, after in pairwise(inputs)
    )
    return inputs if growing >= max(FEWEST_LENGTHS - 1, NEARLY_ALL * (len(inputs) - 1)) else []


def _for_one_token(each: Operation, axes: dict[int, int], rates: Rates) -> Operation:
    """Weights, keys and values are still read whole."""
    shrinking = {GEMM: [each.first_operand], ATTENTION: [0]}.get(each.kind, range(len(each.sizes)))
    sizes, share = json.loads(each.operator.sizes or "[]"), 1.0
    for at in shrinking:
        shape = each.shape(at)
        # A heavy operation's last axis is summed over.
        rows = len(shape) - (each.kind != LIGHT)
        if (axis := next((n for n in range(rows) if shape[n] in axes), None)) is not None:
            share = min(share, axes[shape[axis]] / shape[axis])
            sizes[at][axis] = axes[shape[axis]]
    if share == 1:
        return each
    new = each.but(operator=structs.replace(each.operator, sizes=json.dumps(sizes)))
    if each.kind == LIGHT:
        time_ns = rates.launching_ns(each.launches) / 2 + share * each.time_ns
        return new.but(time_ns=time_ns, bytes=each.bytes and share * each.bytes)
    if each.kind not in (GEMM, ATTENTION) or not (each.flops and rates.knows(each.dtype)):
        return each
    read = sum(map(new.count, range(len(sizes)))) * ELEMENT_BYTES[each.dtype or ""]
    new = new.but(flops=share * each.flops, bytes=each.calls * read)
    return new.but(time_ns=rates.heavy_ns(new))

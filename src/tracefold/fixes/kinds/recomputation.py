"""Activation checkpointing, which runs parts of the forward pass again during backward."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from msgspec import structs

from tracefold.core.findings import memory_size
from tracefold.core.frameworks import Framework
from tracefold.fixes.operations import HEAVY, LIGHT, Operation
from tracefold.fixes.opportunity import Advice, Opportunity, rate_text
from tracefold.fixes.rates import Rates
from tracefold.fixes.rewrite import Rewrite, taken
from tracefold.memory.batch import WIDE_MARGIN
from tracefold.memory.merge import WorkloadMemory

# Kernels that no gradient needs, by their labels.
_ONLY_FORWARD = re.compile(
    r"flashAttn|cuDNNAttention|fmha|softmax_warp_forward|bn_fw.*"
    r"|torch(Layer|RMS)Norm|torch(Gelu|Silu)|torchBatchNormCollect.*"
)
_OF_GRADIENTS = re.compile(r"backward|bwd|bprop", re.I)


@dataclass(frozen=True)
class Recomputation(Rewrite):
    kind, needs_memory = "recomputation", True
    lines: ClassVar = {
        Framework.PYTORCH: "gradient_checkpointing=False  # or block(x) for checkpoint(block, x)"
    }
    peak_and_limit_bytes: tuple[int, int] | None = None  # without checkpointing

    @property
    def fits_memory(self) -> bool | None:
        both = self.peak_and_limit_bytes
        return both and both[0] <= (1 - WIDE_MARGIN) * both[1]

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        forward: dict[object, float] = defaultdict(float)
        backward: dict[object, float] = defaultdict(float)
        for each in operations:
            if not _is_repeat(each):
                (backward if each.is_backward else forward)[_work(each)] += each.calls
        repeats = [each for each in operations if _is_repeat(each) and forward[_work(each)]]
        # A gradient of a gradient, as in a penalty, is tracked too, and has like light operators.
        is_told = any(each.kind in HEAVY and each.operator.name for each in repeats)
        # A kernel's name tells only where the gradients have other kernels.
        is_named = any(not each.operator.name for each in repeats) and any(
            _OF_GRADIENTS.search(each.site.name) for each in operations
        )
        if not (is_told or is_named):
            return operations
        tells_light = any(each.operator.recomputed and each.kind == LIGHT for each in repeats)
        # The other operators of the forward pass are taken to be repeated as often as these.
        repeated = sum(each.calls for each in repeats) / sum(
            forward[work] for work in set(map(_work, repeats))
        )

        def without(each: Operation) -> Operation:
            if _is_repeat(each):
                return each.scaled(0).removed() if forward[_work(each)] else each
            is_known = (each.kind in HEAVY or tells_light) and each.operator.name
            if is_known or not (each.is_backward and each.calls and forward[_work(each)]):
                return each
            return each.scaled(max(1 - repeated * forward[_work(each)] / backward[_work(each)], 0))

        return list(map(without, operations))

    def advice(self) -> Advice:
        repeats = [each for each in self.touched if _is_repeat(each)]
        main = max(repeats, key=lambda each: each.time_ns)
        what = f"kernels like {main.site.label}"
        return Advice(
            f"checkpointing runs the forward pass again during backward: {what} are repeated "
            f"{rate_text(sum(each.calls for each in repeats))} times, for {taken(repeats)}, "
            "and so are the kernels between them and the host's work.",
            self._remedy(),
        )

    def _remedy(self) -> str:
        if not self.peak_and_limit_bytes:
            return (
                "If the activations fit, turn it off, or keep it for only some layers. That needs "
                "more memory."
            )
        peak, limit = map(memory_size, self.peak_and_limit_bytes)
        if self.fits_memory:
            return f"Turn it off. The memory is there: the peak would be {peak}, of {limit}."
        return f"Without it the peak would be {peak}, of {limit}: drop it for only some layers."


def weigh_memory(fixes: list[Opportunity], memory: WorkloadMemory) -> None:
    """Tells the fix that needs memory whether it is there."""
    if memory.unchecked_bytes and memory.peak and memory.peak.limit_bytes:
        both = memory.unchecked_bytes, memory.peak.limit_bytes
        for at, fix in enumerate(fixes):
            if isinstance(fix, Recomputation):
                fixes[at] = replace(fix, peak_and_limit_bytes=both)


def _is_repeat(each: Operation) -> bool:
    if each.operator.recomputed or not each.is_backward:
        return each.operator.recomputed
    is_named = _ONLY_FORWARD.fullmatch(each.site.label) and not _OF_GRADIENTS.search(each.site.name)
    return bool(is_named) and not each.operator.name


def _work(each: Operation) -> object:
    """The same for an operation and its repeat."""
    if each.operator.name:
        return structs.replace(each.operator, recomputed=False)
    return each.site.name

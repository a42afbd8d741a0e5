"""Adam as a chain of kernels, each of which passes over all weights again."""

import re
from collections.abc import Sequence
from typing import ClassVar

from tracefold.core.frameworks import Framework
from tracefold.fixes.operations import LIGHT, Operation, total_ns
from tracefold.fixes.opportunity import Advice, rate_text
from tracefold.fixes.rates import Rates
from tracefold.fixes.rewrite import Rewrite, taken

_RANGE = re.compile(r"(?i:optim(?:izer)?(?:[ _.]step)?(?:#.*)?)")
# The parts of Adam's update, by the kernel's functor. Only Adam and its kin have both of the first.
_AVERAGES = re.compile(r"LerpFunctor|lerp_\w*kernel")
_UPDATES = re.compile(r"PointwiseOp.*divides|addcdiv")
_ROOTS = re.compile(r"\bsqrt_kernel")
_ON_LISTS = re.compile(
    r"multi_tensor_apply.*(BinaryOp(Scalar|List)(?!Tensor)|PointwiseOp|Sqrt|Lerp)"
)
_OTHER_OPTIMIZER = re.compile(r"Optimizer\.step#(?!AdamW?\.)")
PASSES_OF_ROOT, PASSES_OF_UPDATE = 2, 4
PASSES_FUSED = 7  # It reads four tensors and writes three.
# Adam by hand takes one root for so many kernels. With one average, as in RMSprop, there are fewer.
KERNELS_BY_HAND = 6.5, 25
TENSORS_PER_LAUNCH = 36


def updates_weights(each: Operation) -> bool:
    return each.site.family == "optimizer" or _is_in_range(each)


def _is_in_range(each: Operation) -> bool:
    return any(map(_RANGE.fullmatch, each.site.path)) and not each.is_backward


class UnfusedOptimizer(Rewrite):
    kind = "optimizer"
    lines: ClassVar = {Framework.PYTORCH: "torch.optim.AdamW(..., fused=True)  # or Adam"}

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        # One of its kernels runs once on all weights, and so tells their size.
        updates = [each for each in operations if _UPDATES.search(each.site.name)]
        if by_hand := not (updates and _averages(operations)):
            updates = [e for e in operations if _ROOTS.search(e.site.name) and _is_in_range(e)]
        places = {each.site.path for each in updates}
        is_own = [
            each.kind == LIGHT
            and each.site.path in places
            and bool(
                _ON_LISTS.search(each.site.name)
                or (_is_in_range(each) and each.site.family == "elementwise")
            )
            for each in operations
        ]
        own = [each for each, is_in in zip(operations, is_own, strict=True) if is_in]
        chain = sum(each.launches for each in own) / (sum(each.launches for each in updates) or 1)
        is_adam = KERNELS_BY_HAND[0] < chain < KERNELS_BY_HAND[1] if by_hand else _averages(own)
        if not is_adam or any(_OTHER_OPTIMIZER.match(name) for path in places for name in path):
            return operations
        more = PASSES_FUSED / (PASSES_OF_ROOT if by_hand else PASSES_OF_UPDATE)
        fused_ns = sum(_fused_ns(each, more, rates) for each in updates)
        launches = sum(
            each.launches / (1 if each.site.family == "optimizer" else TENSORS_PER_LAUNCH)
            for each in updates
        )
        if not (before_ns := total_ns(own)):
            return operations
        # The first kernel stays, and with it the Python that gathers the parameters.
        share, first = min(fused_ns / before_ns, 1), is_own.index(True)
        fewer = launches / sum(each.launches for each in own)
        return [
            each.but(
                time_ns=each.time_ns * share,
                launches=each.launches * (1 if at == first else fewer),
            )
            if is_own[at]
            else each
            for at, each in enumerate(operations)
        ]

    def advice(self) -> Advice:
        launches = rate_text(sum(each.launches for each in self.touched))
        chain = (
            f"update is a chain of {launches} kernels that pass over the weights again and again, "
            f"and takes {taken(self.touched)}."
        )
        if _averages(self.touched):
            return Advice(f"Adam's {chain}", "Use its fused form, which passes over them once.")
        return Advice(
            f"the optimizer's {chain}",
            "It looks like Adam, written by hand. If so, use PyTorch's fused one, which passes "
            "over them once. Otherwise give its step to torch.compile.",
        )


def _averages(operations: Sequence[Operation]) -> bool:
    return any(_AVERAGES.search(each.site.name) for each in operations)


def _fused_ns(update: Operation, more: float, rates: Rates) -> float:
    """`more` is the fused kernel's traffic for that of the update."""
    if update.bytes is None or not rates.peaks.tbps:
        return more * update.time_ns
    return min(rates.moving_ns(more * update.bytes, "optimizer"), 1.25 * more * update.time_ns)

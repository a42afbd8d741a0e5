"""Chains of small operators between the GEMMs, which a compiler would fuse."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

from tracefold.core.columns import NONE
from tracefold.core.dtypes import ELEMENT_BYTES
from tracefold.core.frameworks import Framework
from tracefold.fixes.kinds.alignment import aligned, is_unaligned
from tracefold.fixes.kinds.channels_last import ChannelsLast, is_batch_norm, is_group_norm
from tracefold.fixes.kinds.optimizer import updates_weights
from tracefold.fixes.operations import GEMM, HEAVY, LAYOUT, LIGHT, Operation, total_ns
from tracefold.fixes.opportunity import Advice, rate_text, time_text
from tracefold.fixes.rates import Rates
from tracefold.fixes.rewrite import Rewrite, taken, where

_EAGER = re.compile(r"at::native::|softmax_warp|^(void )?cudnn::(bn_|batchnorm)|^cupy_\w+__")
_COMPILED = re.compile(r"triton_((poi|per|red|tem)_|_?[\dcde]*$)")
FUSED_FAMILIES = ("elementwise", "activation", "norm", "reduction", "memory")
# How often a fused kernel passes over a tensor of its size, forward and backward.
PASSES = {"plain": (2, 3), "norm": (2, 5), "image norm": (3, 5), "reduction": (1, 1)}
# And how many kernels that takes. An image's statistics are summed in stages.
KERNELS = {"plain": (1, 1), "norm": (1, 2), "image norm": (4, 4), "reduction": (1, 1)}
NOTABLE = 0.1  # of the gain
FEW_CHANNELS = 64  # as Inductor has it
RESIDUAL_PASSES = 2  # The stream is read, and written for the next block.
REMEDIES = {
    Framework.PYTORCH: "Compile the model, and the loss if it is large. That fuses them{also} and "
    "changes rounding a little. The first step takes a minute or so.",
    Framework.CUPY: "Fuse each expression into one kernel.",
}


class Compile(Rewrite):
    """The host gains as much as it has fewer kernels to launch."""

    kind = "compile"
    lines: ClassVar = {
        Framework.PYTORCH: "model = torch.compile(model)",
        Framework.CUPY: "@cupy.fuse()  # on a function that holds the whole expression",
    }

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        # Compiled code leaves some kernels to PyTorch.
        if (compiled_ns := _compiled_ns(operations)) >= total_ns(filter(_is_fusable, operations)):
            return operations
        new = list(operations)
        if not compiled_ns:  # Or else these may be compiled already.
            new = where(new, is_unaligned, lambda each: _padded(each, rates))
            new = where(new, _has_bias, lambda each: _without_bias(each, rates))
            if not _keeps_layout(operations):
                new = list(ChannelsLast.rewrite(new, rates))
        chains: dict[object, list[int]] = defaultdict(list)
        for at, each in enumerate(new):
            if _is_fusable(each):
                chains[each.between, each.is_backward, each.elements].append(at)
        for chain in chains.values():
            own = [new[at] for at in chain]
            sides = [new[at] for at in own[0].between if at != NONE]
            time_ns, launches = _fused(own, sides, rates)
            share = min(time_ns / max(total_ns(own), 1), 1)
            saved = 1 - launches / max(sum(each.launches for each in own), launches, 1e-9)
            fewer = 1 - saved * rates.of("factor", "compiled_launches")
            for at, each in zip(chain, own, strict=True) if min(share, fewer) < 1 else ():
                new[at] = each.but(time_ns=share * each.time_ns, launches=fewer * each.launches)
        # With nothing to fuse, the other fixes gain the same for less.
        fuses = any(a is not b and a.kind == LIGHT for a, b in zip(operations, new, strict=True))
        return new if fuses else operations

    @property
    def change(self) -> str | None:
        return None if _compiled_ns(self.traced) else super().change

    def advice(self) -> Advice:
        light = self.those(LIGHT)
        kernels = f"{rate_text(sum(each.launches for each in light))} memory-bound kernels"
        if _compiled_ns(self.traced):
            return Advice(
                f"only part of the step is compiled. {kernels} are not, and take {taken(light)}"
                + f", most{self.place}" * bool(self.place)
                + ".",
                "Compile those too, the loss included. TORCH_LOGS=graph_breaks tells if a graph "
                "break leaves them out.",
            )
        also = [
            (f" {name} take {time_text(time_ns)} more.", f", {verb}")
            for kind, name, verb in (
                (GEMM, "Unaligned GEMMs", "pads the GEMMs"),
                (LAYOUT, "Transposes", "drops the transposes"),
            )
            if (time_ns := total_ns(self.those(kind))) > NOTABLE * self.gpu_saved_ns
        ]
        return Advice(
            f"{kernels} take {taken(light)}, and hand their results to each other through memory."
            + "".join(cause for cause, _ in also)
            + " The GPU also waits for the host to launch them." * self.is_mostly_host,
            REMEDIES[self.framework].format(also="".join(v for _, v in also) + "," * bool(also)),
        )


def _compiled_ns(operations: Sequence[Operation]) -> float:
    """Flex attention and an optimizer may be compiled in a model that is not."""
    light = (each for each in operations if each.kind not in HEAVY and not updates_weights(each))
    return total_ns(each for each in light if _COMPILED.match(each.site.name))


def _is_fusable(each: Operation) -> bool:
    is_light = each.kind == LIGHT and each.site.family in FUSED_FAMILIES
    return is_light and bool(_EAGER.search(each.site.name)) and not updates_weights(each)


def _padded(each: Operation, rates: Rates) -> Operation:
    """Inductor pads copies of the operands, where `is_mm_compute_bound`: so not attention's."""
    if (new := aligned(each, rates)) is each or each.dtype == "fp32":
        return each
    elements = (new.bytes or 0) / ELEMENT_BYTES[each.dtype or ""]
    if (new.flops or 0) <= elements * rates.peak_tflops(each.dtype) / rates.peaks.tbps[0].value:
        return each
    time_ns = new.time_ns + rates.moving_ns(new.bytes or 0)
    return new.but(time_ns=time_ns) if time_ns < each.time_ns else each


def _has_bias(each: Operation) -> bool:
    is_forward = each.kind != LAYOUT and each.name == "convolution"
    return is_forward and bool(each.count(2)) and each.launches > each.calls


def _without_bias(each: Operation, rates: Rates) -> Operation:
    """PyTorch adds it to cuDNN's result in a kernel of its own, which Inductor fuses."""
    if not (each.bytes and rates.knows(each.dtype)):
        return each
    read = each.calls * (each.count(0) + each.count(1)) * ELEMENT_BYTES[each.dtype or ""]
    adding_ns = rates.moving_ns(2 * max(each.bytes - read, 0), "cast")
    return each.but(time_ns=max(each.time_ns - adding_ns, each.time_ns / 2))


def _keeps_layout(operations: Sequence[Operation]) -> bool:
    """Whether Inductor's `decide_layout_opt` leaves the channels first."""
    forward = [each for each in operations if each.name == "convolution"]
    forward = [each for each in forward if len(each.shape(0)) == len(each.shape(1)) > 2]
    if any(len(each.shape(0)) > 4 for each in forward):  # It changes that only for 2-D ones.
        return True
    if not any(each.is_backward for each in operations):
        return 2 * total_ns(filter(_is_grouped, forward)) > total_ns(forward)
    weights = [each.shape(1) for each in forward]
    return (
        any(map(_is_grouped, forward))
        or any(2 * filters <= per_group and taps > 1 for filters, per_group, taps, *_ in weights)
        or (bool(weights) and all(max(each[:2]) <= FEW_CHANNELS for each in weights))
    )


def _is_grouped(each: Operation) -> bool:
    """But not depthwise. The ninth argument is the number of groups, where it is recorded."""
    has_one_group = json.loads(each.operator.values or "[]")[8:9] == ["1"]
    return not has_one_group and 1 < each.shape(1)[1] < each.shape(0)[1]


def _fused(chain: list[Operation], sides: list[Operation], rates: Rates) -> tuple[float, float]:
    """Its time and launches. It works on tensors of one size, between two heavy operations."""
    longest = max(chain, key=lambda each: each.time_ns)
    if not longest.elements or not rates.peaks.tbps:
        left = rates.of("unshaped", "fused_time")
        launches = left * sum(each.launches for each in chain)
        return max(longest.time_ns, left * total_ns(chain)), launches
    families = {each.site.family for each in chain}
    kind = "norm" if families & {"norm", "reduction"} else "plain"
    if families == {"reduction"}:
        kind = "reduction"
    elif any(is_batch_norm(each) or is_group_norm(each) for each in chain):
        kind = "image norm"
    # It reads from a GEMM and writes for one, whatever it computes in.
    sizes = [ELEMENT_BYTES[each.dtype] for each in (*chain, *sides) if each.dtype in ELEMENT_BYTES]
    per_element = PASSES[kind][longest.is_backward] * min(sizes, default=4)
    if adds := [each for each in chain if _adds_two(each)]:
        per_element += RESIDUAL_PASSES * ELEMENT_BYTES.get(adds[0].dtype or "", 4)
    calls = min(each.calls for each in (longest, *sides) if each.calls or each is longest)
    traffic = calls * longest.elements * per_element
    launches = calls * KERNELS[kind][longest.is_backward]
    return rates.moving_ns(traffic, "fused") + rates.launching_ns(calls) / 2, launches


def _adds_two(each: Operation) -> bool:
    return each.name in ("add", "add_") and each.count(0) == each.count(1)

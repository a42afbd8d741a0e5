"""A model in fp32, which mixed precision would run mostly in 16 bits."""

import re
from collections.abc import Sequence
from typing import ClassVar

from tracefold.core.findings import rate
from tracefold.core.frameworks import Framework
from tracefold.fixes.kinds.attention import falls_back_in_fp32, fused
from tracefold.fixes.kinds.channels_last import (
    is_batch_norm,
    is_channels_last,
    is_group_norm,
    is_own_depthwise,
)
from tracefold.fixes.kinds.optimizer import updates_weights
from tracefold.fixes.kinds.tf32 import multiplies_matrices
from tracefold.fixes.operations import (
    ATTENTION,
    CONVOLUTION,
    GEMM,
    HEAVY,
    LAYOUT,
    LIGHT,
    Operation,
    is_softmax,
    total_ns,
)
from tracefold.fixes.opportunity import Advice, time_text
from tracefold.fixes.rates import HALF, WIDE, Rates
from tracefold.fixes.rewrite import Rewrite, if_faster, taken

# Autocast runs these in fp32. The first are those that a residual stream passes through.
_NORMS = re.compile(r"layer_?norm|group_?norm|rms_?norm|GammaBeta|\bpow|torchPow", re.I)
_WIDE_ACTIVATIONS = re.compile(
    r"(torch)?(softplus|expm1|log1p|sinh|cosh|tan|reciprocal)(_?backward)?", re.I
)
_STAYS_WIDE = re.compile(
    r"softmax|loss|embedding|index|scatter|gather|exp\b|log\b|rsqrt|cumsum|upsample|Memcpy|Memset",
    re.I,
)
NAMES = {GEMM: "GEMMs", CONVOLUTION: "convolutions", ATTENTION: "attention's kernels"}
NOTABLE = 0.1  # of their time
CAST_BYTES = 6  # per element: four are read and two written, or the reverse
# A layer casts its input, weight and bias, and backward their gradients, which two calls make.
CASTS, CASTS_BACKWARD = 3, 1.5


class MixedPrecision(Rewrite):
    kind, changes_numerics = "bf16", True
    lines: ClassVar = {
        Framework.PYTORCH: 'with torch.autocast("cuda", torch.{}):  # around model and loss',
        Framework.JAX: "dtype=jnp.{}  # for each layer's computation",
        Framework.TENSORFLOW: 'keras.mixed_precision.set_global_policy("mixed_{}")',
    }

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        heavy = [each for each in operations if each.kind in HEAVY and not updates_weights(each)]
        # Attention may multiply in fp32 whatever the model does, so those with weights tell.
        heavy = [each for each in heavy if "bmm" not in each.name] or heavy
        wide_ns, half_ns = (
            total_ns(each for each in heavy if each.dtype in dtypes) for dtypes in (WIDE, HALF)
        )
        # Where most is in 16 bits already, the rest was left wide on purpose.
        if half_ns >= wide_ns or not (half := rates.half) or not rates.knows("fp32"):
            return operations
        operations = fused(operations, rates, falls_back_in_fp32)
        residual = {e.elements for e in operations if _matches(_NORMS, e) and not _widens(e)} - {0}
        widened = {(e.between, e.elements): at for at, e in enumerate(operations) if _widens(e)}
        has_layouts = any(each.kind == LAYOUT for each in operations)

        def narrowed(at: int, each: Operation) -> Operation:
            if each.dtype not in WIDE or updates_weights(each):
                return each
            if each.kind in HEAVY and rates.knows(each.dtype):
                return _heavy(each, half, has_layouts, rates)
            # What follows it, such as dropout or an activation, stays wide, as does its gradient.
            first = widened.get((each.between, each.elements), at) if each.elements else at
            if each.kind == LIGHT and (at < first if each.is_backward else at > first):
                return each
            return _light(each, half, residual, rates) if each.kind in (LIGHT, LAYOUT) else each

        return [narrowed(at, each) for at, each in enumerate(operations)]

    @property
    def change(self) -> str:
        dtype = "bfloat16" if self.rates.half == "bf16" else "float16"
        return str(self.lines[self.framework]).format(dtype)

    def advice(self) -> Advice:
        heavy, half = self.those(*HEAVY), self.rates.half
        main = [k for k in NAMES if total_ns(self.those(k)) >= NOTABLE * total_ns(heavy)]
        dtype = max(WIDE, key=lambda dtype: total_ns(e for e in heavy if e.dtype == dtype))
        light_ns, least_ns = total_ns(self.those(LIGHT)), NOTABLE * total_ns(heavy)
        slow, fast = (rate(self.rates.peak_tflops(each)) for each in (dtype, half))
        return Advice(
            f"{' and '.join(NAMES[kind] for kind in main)} run in {dtype.replace('tf', 'TF')}, for "
            f"{taken(heavy)}"
            + f", and memory-bound kernels for {time_text(light_ns)}" * (light_ns > least_ns)
            + ".",
            f"In {half} this GPU's peak is {fast} TFLOP/s rather than {slow}, and there are half "
            "as many bytes to move. Use mixed precision"
            + ", with a scaled loss (torch.amp.GradScaler)"
            * (half == "fp16" and self.framework == Framework.PYTORCH)
            + ". It changes results, so compare the loss.",
        )


def _matches(pattern: re.Pattern[str], each: Operation) -> bool:
    return bool(pattern.search(each.name or each.site.label))


def _widens(each: Operation) -> bool:
    """Autocast runs it in fp32, on the result of a GEMM or a convolution."""
    is_listed = _WIDE_ACTIVATIONS.fullmatch(each.name or each.site.label)
    return each.kind == LIGHT and bool(is_softmax(each) or is_group_norm(each) or is_listed)


def _heavy(each: Operation, half: str, has_layouts: bool, rates: Rates) -> Operation:
    new = rates.retyped(each, half)
    if each.kind == GEMM and not multiplies_matrices(each):
        new = new.but(time_ns=max(new.time_ns, each.time_ns / 2))
    as_slow = each.but(dtype=half, bytes=new.bytes)
    if is_own_depthwise(each):
        return as_slow
    new = if_faster(as_slow, new)
    if not (each.is_matmul or each.kind == CONVOLUTION) or (weights := _weights(each)) is None:
        return new
    extra_ns = rates.moving_ns(CAST_BYTES * weights * each.calls, "cast")
    # Tensor cores want channels last, so cuDNN begins to transpose.
    if each.kind == CONVOLUTION and not has_layouts and not is_channels_last(each):
        extra_ns += rates.moving_ns(2 * (new.bytes or 0), "transpose")
    casts = each.calls * (CASTS_BACKWARD if each.is_backward else CASTS)
    return new.but(time_ns=new.time_ns + extra_ns, launches=each.launches + casts)


def _weights(each: Operation) -> float | None:
    """The elements of weights that one call has cast. None where it multiplies two activations."""
    if "bmm" in each.name:
        return None
    if not each.sizes:
        return 0
    if each.kind == CONVOLUTION:
        return each.count(2 if "backward" in each.name else 1)
    first = each.first_operand
    left, right = each.count(first), each.count(first + 1)
    if not each.is_backward:
        return right
    # Of the two calls, one reads the weight and one writes its gradient. It is their smallest.
    return min(left, right, left * right / max([1, *each.shape(first)[-1:]]) ** 2) / 2


def _light(each: Operation, half: str, residual: set[int], rates: Rates) -> Operation:
    traffic = rates.traffic_of(each)
    if _widens(each) or _matches(_NORMS, each):
        # A norm's result is cast for the next GEMM. Some have their input cast too.
        elements = traffic / (12 if each.is_backward else 8)
        casts = 2 if _widens(each) or each.is_backward else 1
        extra_ns = rates.moving_ns(casts * CAST_BYTES * elements, "cast")
        return each.but(time_ns=each.time_ns + extra_ns)
    is_residual = each.elements in residual and each.site.family in ("elementwise", "reduction")
    if _matches(_STAYS_WIDE, each) or (is_residual and each.name != "sum"):
        return each
    narrow = each.but(dtype=half, bytes=each.bytes and each.bytes / 2)
    if is_batch_norm(each) and half == "bf16" and not is_channels_last(each):
        return narrow.but(time_ns=each.time_ns * rates.of("factor", "batch_norm_bf16"))
    # What a kernel takes beyond moving its bytes, it takes in any dtype.
    return narrow.but(time_ns=max(each.time_ns - rates.moving_ns(traffic / 2), each.time_ns / 2))

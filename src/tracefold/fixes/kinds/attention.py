"""Attention as separate kernels, which keep its whole matrix of scores in memory."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from msgspec import structs

from tracefold.core.columns import NONE
from tracefold.core.dtypes import ELEMENT_BYTES
from tracefold.core.frameworks import Framework
from tracefold.efficiency.formulas.arguments import shape_text
from tracefold.fixes.operations import ATTENTION, GEMM, LIGHT, Operation, is_softmax
from tracefold.fixes.opportunity import Advice
from tracefold.fixes.rates import HALF, WIDE, Rates
from tracefold.fixes.rewrite import Rewrite, taken

BATCHED = ("bmm", "baddbmm", "baddbmm_")
# As after a router's softmax. In attention they look up a position's bias, and stay.
LOOKUPS = ("sampling_sort", "moe_routing", "embedding_index")
# The fused kernel's GEMMs, and the tensors that it moves. Backward computes the scores again.
FORWARD, BACKWARD = (2, 4), (5, 8)
TILE = 64  # It computes whole tiles of so many queries.
LAUNCHES = 3  # A call costs the host as much as so many.
WIDEST_HEAD = 256  # for FlashAttention and cuDNN
_SAFE_SOFTMAX = re.compile("_safe_softmax|isneginf")
SDPA = "scaled_dot_product_attention"

Runs = dict[tuple[int, int], list[int]]
"""By the heavy operations on either side, the others."""


class Scores(NamedTuple):
    heads: int  # of the whole batch
    queries: int
    keys: int
    widths: tuple[int, ...]  # of a key and of a value, the narrower first

    @property
    def elements(self) -> int:
        return self.heads * self.queries * self.keys

    def are_in(self, gemm: Operation) -> bool:
        heads, *lengths = _lengths(gemm) or [0]
        own = (sorted([self.queries, self.keys, width]) for width in self.widths)
        return heads == self.heads and sorted(lengths) in own

    def are_of(self, call: Operation) -> bool:
        *heads, queries, _ = call.shape(0)
        return (math.prod(heads), queries, call.shape(1)[-2]) == self[:3]


class Fallback(NamedTuple):
    reason: str
    remedy: str
    line: str


_OTHER_AXES = Fallback(
    "its inputs do not have four axes",
    "Give them as batch, heads, tokens and width.",
    "q, k, v = (t.view(batch, heads, -1, width) for t in (q, k, v))",
)
_GROUPED = Fallback(
    "no fused kernel takes grouped heads in fp32",
    "Repeat the keys and values for each head, or use 16 bits.",
    "k, v = (t.repeat_interleave(q.size(1) // k.size(1), 1) for t in (k, v))",
)
_STRIDED = Fallback(
    "the last axis of an input is not contiguous",
    "Make it so.",
    "q, k, v = (t.contiguous() for t in (q, k, v))",
)
_UNTOLD = Fallback(
    "",
    "Allow only the fused kernels, and PyTorch tells what keeps it from each. They have no second "
    "derivative.",
    "with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):",
)


class WrittenAttention(Rewrite):
    kind = "attention"
    lines: ClassVar = {Framework.PYTORCH: f"F.{SDPA}(q, k, v, is_causal=...)  # or attn_mask="}

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        return fused(operations, rates)

    @property
    def _fallback(self) -> Fallback | None:
        if calls := list(filter(_falls_back, self.touched)):
            return _why(calls[0])
        # Only that path's softmax looks out for rows that are masked whole.
        is_safe = (_SAFE_SOFTMAX.search(each.name + each.site.name) for each in self.touched)
        return _UNTOLD if any(is_safe) else None

    @property
    def change(self) -> str | None:
        return self._fallback.line if self._fallback else super().change

    def advice(self) -> Advice:
        shapes = [each.sizes[0] for each in self.those(LIGHT) if each.count(0)]
        size = f" ({shape_text(*max(shapes, key=math.prod))})" if shapes else ""
        scores = (
            f"scores{size} go through memory for each operation on them. That takes "
            f"{taken(self.touched)}."
        )
        if fallback := self._fallback:
            why = f", because {fallback.reason}" * bool(fallback.reason)
            cause = f"a call of {SDPA}{self.place} falls back to separate kernels{why}."
            return Advice(f"{cause} Its {scores}", fallback.remedy)
        is_wide = any(each.dtype in WIDE for each in self.those(GEMM))
        return Advice(
            f"attention is written out{self.place}, so its {scores}",
            "Call the fused kernel, with is_causal rather than a mask where you can. It also saves "
            "memory, but does not return the scores. "
            + (
                "In fp32, go on repeating the keys and values: with enable_gqa, which Hugging "
                "Face passes, nothing is gained."
                if is_wide and any(map(_repeats_heads, self.touched))
                else "nn.MultiheadAttention calls it with need_weights=False, and Hugging Face "
                'with attn_implementation="sdpa".'
            ),
        )


def fused(
    operations: Sequence[Operation], rates: Rates, only: Callable[[Operation], bool] | None = None
) -> list[Operation]:
    """All attention, or `only` those of the calls that fall back."""
    new, shaped, calls = list(operations), set[Scores](), []
    unshaped: dict[int, Operation] = {}  # those between two GEMMs, with the first
    runs: Runs = defaultdict(list)
    for at, each in enumerate(operations):
        if NONE not in each.between:
            runs[each.between].append(at)
        if (only or _falls_back)(each) and rates.knows(each.dtype) and rates.knows("fp32"):
            calls.append(each)
            kernel = each.but(site=structs.replace(each.site, family="attention"))
            new[at] = _timed(kernel, each.shape(0)[-1] > WIDEST_HEAD, rates)
    for sides, own in runs.items():
        gemms, inner = [operations[at] for at in sides], [operations[at] for at in own]
        if _is_attention(gemms, inner):
            if scores := _scores(*gemms):
                shaped.add(scores)
            elif not (only or gemms[0].sizes or any(e.site.family in LOOKUPS for e in inner)):
                gradients = _gradients(operations, runs, gemms[0], inner)
                unshaped |= dict.fromkeys([*own, *gradients], gemms[0])
    for at, gemm in unshaped.items():
        new[at] = _without_shapes(new[at], gemm, rates)
    for scores in sorted(shaped):
        # Such a call is one operation, but its backward pass is like that of any written out.
        if (call := next(filter(scores.are_of, calls), None)) or not only:
            _fuse(operations, new, runs, scores, call, rates)
    return new


def _falls_back(each: Operation) -> bool:
    has_shapes = each.flops and min(len(each.shape(0)), len(each.shape(1))) > 1
    return each.name == SDPA and each.site.family == "gemm" and bool(has_shapes)


def falls_back_in_fp32(each: Operation) -> bool:
    """And would not in 16 bits."""
    return _falls_back(each) and _why(each) is _GROUPED and not each.count(3)


def _why(call: Operation) -> Fallback:
    """By the checks in PyTorch's sdp_utils."""
    if any(len(call.shape(at)) != 4 for at in range(3)):
        return _OTHER_AXES
    if any(call.strides(at)[-1:] not in ([], [1]) for at in range(3)):
        return _STRIDED
    return _GROUPED if call.dtype in WIDE and call.shape(0)[1] > call.shape(1)[1] else _UNTOLD


def _repeats_heads(each: Operation) -> bool:
    return each.name == "copy_" and len(each.shape(1)) == 5 and 0 in each.strides(1)


def _is_attention(sides: list[Operation], inner: list[Operation]) -> bool:
    """A softmax, which may be written out too, between two batched GEMMs."""
    are_gemms = all(
        each.kind == GEMM and each.name in ("", *BATCHED) and each.dtype in WIDE + HALF
        for each in sides
    )
    labels = {each.site.label for each in inner}
    return (
        are_gemms
        and (any(map(is_softmax, inner)) or labels >= {"torchExp", "torchReduceSum"})
        and not any("Tanh" in label for label in labels)  # It cannot cap the scores.
    )


def _gradients(
    operations: Sequence[Operation], runs: Runs, making: Operation, inner: list[Operation]
) -> Iterator[int]:
    """A softmax that is written out has no kernel of its own in the backward pass either.

    There the kernel that made the scores makes their gradient, which is divided as they were.
    """

    def dividing_ns(run: Iterable[Operation]) -> float:
        own = (each for each in run if each.site.label == "torchDiv" and each.launches)
        return max((each.time_ns / each.launches for each in own), default=0)

    if not any(map(is_softmax, inner)) and (forward_ns := dividing_ns(inner)):
        for (first, _), own in runs.items():
            run = [operations[at] for at in own]
            if (
                operations[first].site.name == making.site.name
                and {each.site.label for each in run} >= {"torchNeg", "torchReduceSum"}
                and not any(each.site.label == "torchExp" for each in run)
                and 0.5 < dividing_ns(run) / forward_ns < 2
            ):
                yield from own


def _lengths(gemm: Operation) -> list[int]:
    """Of a batched one: its batch, its result's rows and columns, and the axis that is summed."""
    first = gemm.first_operand
    if gemm.name not in BATCHED or not len(gemm.shape(first)) == len(gemm.shape(first + 1)) == 3:
        return []
    (batch, rows, summed), (*_, columns) = gemm.sizes[first : first + 2]
    return [batch, rows, columns, summed]


def _scores(making: Operation, using: Operation) -> Scores | None:
    """Or their gradient."""
    if not (lengths := _lengths(making)) or not all(lengths):
        return None
    *sizes, width = lengths
    widths = sorted([width, math.prod(_lengths(using)) // math.prod(sizes)])
    scores = Scores(sizes[0], sizes[1], sizes[2], tuple(widths))
    return scores if scores.are_in(using) else None


def _unmasked(each: Operation, rates: Rates) -> float:
    """The share of the scores that its mask leaves. One square for all sequences is causal."""
    squares = [
        each.count(at) // size[-1] ** 2
        for at, size in enumerate(each.sizes)
        if len(size) > 1 and size[-1] == size[-2] and 0 < each.count(at) < each.elements
    ]
    if 1 in squares:
        return 0.5
    is_per_sequence = any(len(size) == 4 and size[1] == 1 for size in each.sizes)
    return rates.of("factor", "square_mask") if squares and is_per_sequence else 1


def _fuse(
    old: Sequence[Operation],
    new: list[Operation],
    runs: Runs,
    scores: Scores,
    call: Operation | None,
    rates: Rates,
) -> None:
    """Replaces the GEMMs that touch such scores, what lies between them, and the heads' copies."""
    gemms = {at for at, each in enumerate(old) if scores.are_in(each)}
    blocks = {
        sides: on_scores
        for sides, own in runs.items()
        if gemms.issuperset(sides)
        if (on_scores := [at for at in own if old[at].elements == scores.elements])
    }
    if not blocks or not all(map(rates.knows, ("fp32", *(old[at].dtype for at in gemms)))):
        return
    inside = {at for sides in blocks for at in runs[sides] if old[at].site.family not in LOOKUPS}
    # A learnt bias gets the scores' gradient, which is then still summed.
    for_bias = {
        at
        for (first, _), own in blocks.items()
        if old[first].is_gradient and any(is_softmax(old[at]) for at in own)
        for at in own
        if old[at].name in ("sum", "add", "add_")
    }
    sizes = {scores.heads * n * width for n in scores[1:3] for width in scores.widths}
    for at, each in enumerate(old):
        copies_heads = (each.name == "copy_" and each.elements in sizes) and any(
            side in gemms and old[side].site.path == each.site.path for side in each.between
        )
        # nn.MultiheadAttention returns their mean over the heads.
        is_returned = (each.name, each.elements) == ("mean", scores.elements)
        if at not in for_bias and (at in gemms or at in inside or copies_heads or is_returned):
            new[at] = each.scaled(0).removed()
    computed = 1 if for_bias else min(_unmasked(old[at], rates) for at in inside)
    if call:
        computed = min(
            (call.flops or 0) / (2 * call.calls * scores.elements * sum(scores.widths)), 1
        )
    for (first, _), own in blocks.items():
        at = min(set(own) - for_bias or own, key=lambda at: old[at].calls)
        gemm = old[first].but(dtype=call.dtype) if call else old[first]
        kernel = _kernel(old[at], gemm, scores, computed)
        new[at] = _timed(kernel, bool(for_bias) or max(scores.widths) > WIDEST_HEAD, rates)


def _kernel(inner: Operation, gemm: Operation, scores: Scores, computed: float) -> Operation:
    gemms, tensors = BACKWARD if gemm.is_gradient else FORWARD
    calls, per_token = inner.calls, scores.heads * sum(scores.widths) / 2
    tensor_bytes = per_token * (scores.queries + scores.keys) / 2 * ELEMENT_BYTES[gemm.dtype or ""]
    rows = math.ceil(scores.queries / TILE) * TILE if scores.queries > TILE else scores.queries
    return inner.but(
        kind=ATTENTION,
        dtype=gemm.dtype,
        launches=calls * LAUNCHES,
        flops=calls * gemms * per_token * rows * scores.keys * 2 * computed,
        bytes=calls * tensors * tensor_bytes,
        between=(NONE, NONE),
    )


def _timed(kernel: Operation, is_general: bool, rates: Rates) -> Operation:
    slower = rates.of("factor", "general_attention") if is_general and kernel.dtype in HALF else 1
    return kernel.but(time_ns=slower * rates.heavy_ns(kernel))


def _without_shapes(inner: Operation, gemm: Operation, rates: Rates) -> Operation:
    """The fused kernel takes about as long as the GEMMs did, which therefore stay."""
    kept = rates.of("unshaped", "attention_time" if gemm.dtype in HALF else "attention_time_fp32")
    return inner.scaled(kept).but(launches=inner.launches)

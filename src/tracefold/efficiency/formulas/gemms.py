"""Work and least traffic of GEMMs and convolutions, by PyTorch operator."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tracefold.core.gemms import Convolution, convolved
from tracefold.efficiency.formulas.arguments import Arguments, Cost, UnknownError, shape_text

# By the number of PyTorch's ScalarType.
_OUT_BYTES = {5: 2, 6: 4, 15: 2, 23: 1, 24: 1, 25: 1, 26: 1}


def product(first: int, out_bytes: float | None, args: Arguments) -> Cost:
    """Operand `first` by the next one. Any operand before them is moved once, as a bias is."""
    left, right = args.shape(first), args.shape(first + 1)
    k = left[-1]
    m = left[-2] if len(left) > 1 else 1
    n = right[-1] if len(right) > 1 else 1
    if k != right[-2 if len(right) > 1 else 0]:
        raise ValueError
    k *= 2 if args.dtype(first) == "fp4" else 1
    batch = math.prod(left[:-2])
    written = batch * m * n * (args.size(first) if out_bytes is None else out_bytes)
    written = args.written[1] if args.written else written
    traffic, shape = args.bytes(*range(first + 2)) + written, shape_text(*left[:-2], m, n, k)
    return Cost("product", 2 * batch * m * n * k, traffic, args.dtype(first), shape)


def _added_product(args: Arguments) -> Cost:
    """With a beta of 0, as in Megatron-LM's attention, the first operand is not read."""
    cost = product(1, None, args)
    return replace(cost, bytes=(cost.bytes or 0) - args.bytes(0)) if args.value(3) == 0 else cost


def _scaled(
    formula: Callable[[float, Arguments], Cost], scales: tuple[int, int], out: int, args: Arguments
) -> Cost:
    """FP8 or FP4. `scales` and `out` are the places of the scales and of the result's dtype."""
    cost = formula(_OUT_BYTES.get(args.value(out), 2), args)
    read = args.bytes(*(index for index in scales if not args.is_list(index)))
    return replace(cost, bytes=(cost.bytes or 0) + read)


def _grouped_product(offsets: int, out_bytes: float | None, args: Arguments) -> Cost:
    """An operand with two axes is cut into the groups. If both are, the cut is along K."""
    left, right = args.shape(0), args.shape(1)
    if len(left) == len(right) == 3:
        return product(0, out_bytes, args)
    (m, k), n, groups = left[-2:], right[-1], args.count(offsets)
    if k != right[-2]:
        raise ValueError
    k *= 2 if args.dtype(0) == "fp4" else 1
    if (len(left), len(right)) == (2, 3) and (ends := args.value(offsets)):
        rows, used = ends[-1], len({0, *ends}) - 1  # The weights of an empty group are not read.
        traffic = rows / m * args.bytes(0) + used / groups * args.bytes(1)
        traffic += rows * n * (out_bytes or args.size(0))
        return Cost("product", 2 * rows * n * k, traffic, args.dtype(0), shape_text(rows, n, k))
    args.assume("every row and every group assumed used")
    written = m * n * (groups if len(left) == len(right) else 1) * (out_bytes or args.size(0))
    return Cost(
        "product", 2 * m * n * k, args.bytes(0, 1) + written, args.dtype(0), shape_text(m, n, k)
    )


def _each_product(args: Arguments) -> Cost:
    """Of two lists of matrices."""
    if not args.count(0):
        raise UnknownError("the trace lacks the sizes of its tensors")
    pairs = [(m, n, k) for (m, k), (_, n) in zip(args.sizes[0], args.sizes[1], strict=True)]
    traffic = args.bytes(0, 1) + sum(m * n for m, n, _ in pairs) * args.size(0)
    flops, shape = 2 * sum(map(math.prod, pairs)), shape_text(*max(pairs, key=math.prod))
    return Cost("product", flops, traffic, args.dtype(0), shape)


def _per_axis(axes: int, *choices: Any) -> tuple[int, ...] | None:
    value = next((choice for choice in choices if choice is not None), None)
    if value is None:
        return None
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * axes if len(values) == 1 else values


def _convolution(args: Arguments) -> Cost:
    (batch, channels, *size), (filters, per_group, *taps) = args.shape(0), args.shape(1)
    axes, assumed = len(size), args.assumed
    stride = _per_axis(axes, args.value(3), assumed.stride)
    padding = _per_axis(axes, args.value(4), assumed.padding)
    dilation = _per_axis(axes, args.value(5), assumed.dilation) or (1,) * axes
    if stride is None or padding is None:
        raise UnknownError("the trace lacks the stride and the padding: give them with --assume")
    if args.value(3) is None:
        args.notes.append("stride and padding as given")
    if args.value(6):
        extra = _per_axis(axes, args.value(7)) or (0,) * axes
        output = math.prod(
            (n - 1) * s - 2 * p + d * (t - 1) + e + 1
            for n, s, p, d, t, e in zip(size, stride, padding, dilation, taps, extra, strict=True)
        )
        groups = args.value(8)
        # A transposed convolution is the backward pass of the one from its output to its input.
        positions = (math.prod(taps), output, math.prod(size))
        work = convolved(groups, batch, filters // groups, per_group, *positions)
    else:
        groups = channels // per_group
        counts = (groups, batch, filters // groups, per_group)
        geometry = (tuple(taps), tuple(size), stride, dilation, padding, padding)
        work = Convolution(*counts, *geometry).product()
    traffic = work.bytes((args.size(0), args.size(1), args.size(0))) + args.bytes(2)
    shape = f"{shape_text(*args.shape(0))} by {shape_text(*args.shape(1))}"
    return Cost("convolution", work.flops, traffic, args.dtype(0), shape)


def _convolution_backward(args: Arguments) -> Cost:
    wanted = args.value(10)
    if wanted is None:
        raise UnknownError("the trace does not tell which gradients were computed")
    dense_side = args.shape(1 if args.value(7) else 0)
    one_pass = 2 * dense_side[0] * args.count(2) * math.prod(dense_side[2:])
    passes = sum(wanted[:2])
    traffic = args.bytes(0) + passes * args.bytes(1, 2)
    shape = f"{shape_text(*args.shape(1))} by {shape_text(*args.shape(2))}"
    return Cost("convolution", passes * one_pass, traffic, args.dtype(0), shape)


FORMULAS: dict[str, Callable[[Arguments], Cost]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), partial(product, 0, None)),
    **dict.fromkeys(
        ("addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_", "addmv", "addmv_"),
        _added_product,
    ),
    "_int_mm": partial(product, 0, 4),
    "_scaled_mm": partial(_scaled, partial(product, 0), (2, 3), 6),
    "_scaled_mm_v2": partial(_scaled, partial(product, 0), (2, 5), 9),
    "_grouped_mm": partial(_grouped_product, 2, None),
    "_scaled_grouped_mm": partial(_scaled, partial(_grouped_product, 4), (2, 3), 7),
    "_scaled_grouped_mm_v2": partial(_scaled, partial(_grouped_product, 8), (2, 5), 10),
    "_foreach_mm": _each_product,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}
"""By operator, without `aten::`. Wrappers such as `linear` and `conv2d` call one of these."""

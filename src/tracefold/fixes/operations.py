"""A step's GPU work as a list of operations, which a fix rewrites and the replay then times."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from tracefold.core.dtypes import ELEMENT_BYTES
from tracefold.efficiency.formulas.lookup import short_name
from tracefold.efficiency.operators.calls import UNCOUNTED, Operator
from tracefold.layers.names import names_backward
from tracefold.timeline.model import Site

GEMM, CONVOLUTION, ATTENTION, LIGHT = "product", "convolution", "attention", "light"
LAYOUT = "layout"  # cuDNN's and MIOpen's kernels around a convolution
OTHER = UNCOUNTED
HEAVY = (GEMM, CONVOLUTION, ATTENTION)

# In `softmax_warp_*`, the first flag is `is_log_softmax`.
_LOG_SOFTMAX = re.compile(r"log_?softmax|softmax_warp_\w+<[^>]*\d, (true|\(bool\)1)", re.I)
_MATMUL = re.compile(r"aten::\w*mm")


@dataclass(frozen=True)
class Operation:
    """The calls of one operator on like tensors at one place, over all repeats of its layer.

    Without shapes it is one kernel's launches. Amounts are per step, and means over the ranks.
    """

    kind: str
    site: Site  # of its most telling kernel
    operator: Operator
    dtype: str | None
    time_ns: float
    launches: float
    calls: float
    flops: float | None
    bytes: float | None
    between: tuple[int, int]  # the heavy operations before and after it, in the list, or NONE
    divisor: int  # of a GEMM: the largest power of two, up to 8, that divides its rows' lengths

    @property
    def name(self) -> str:
        return short_name(self.operator.name)

    @cached_property
    def is_backward(self) -> bool:
        return any(map(names_backward, self.site.path))

    @property
    def is_gradient(self) -> bool:
        """In the backward pass, and no forward GEMM that checkpointing runs again there."""
        return self.is_backward and not self.operator.recomputed

    @property
    def is_matmul(self) -> bool:
        """The program's own GEMM, and not one inside such an operator as cuDNN's LSTM."""
        name = self.operator.name
        return self.kind == GEMM and bool(_MATMUL.match(name) or not name.startswith("aten::"))

    @property
    def sizes(self) -> list[list[int]]:
        return _parsed(self.operator.sizes)

    def shape(self, index: int) -> list[int]:
        """Of that argument. Empty where it is no tensor, or is not recorded."""
        return self.sizes[index] if index < len(self.sizes) else []

    def count(self, index: int) -> int:
        return _count(self.shape(index))

    def strides(self, index: int) -> list[int]:
        return next(iter(_parsed(self.operator.strides)[index:]), [])

    @property
    def elements(self) -> int:
        """Of one call's largest tensor, or 0."""
        return _largest(self.operator.sizes)

    @property
    def alignment(self) -> int:
        """In bytes."""
        return self.divisor * math.ceil(ELEMENT_BYTES.get(self.dtype or "", 2))

    @property
    def first_operand(self) -> int:
        return _first_operand(self.operator)

    def but(self, **changed: Any) -> "Operation":
        return replace(self, **changed)

    def scaled(self, share: float) -> "Operation":
        """With only that share of its calls."""
        amounts = ("time_ns", "launches", "calls", "flops", "bytes")
        return self.but(**{n: share * old for n in amounts if (old := getattr(self, n))})

    def removed(self) -> "Operation":
        """From the GPU. The host is promised nothing, and takes as long as it did."""
        return self.scaled(0).but(kind=OTHER, launches=self.launches)


@cache
def _parsed(text: str) -> list[list[int]]:
    """For each argument. One that is no single tensor has none."""
    given = json.loads(text or "[]")
    return [
        each if isinstance(each, list) and all(isinstance(n, int) for n in each) else []
        for each in (given if isinstance(given, list) else ())
    ]


def _count(size: list[int]) -> int:
    return math.prod(size) if size else 0


@cache
def _largest(sizes: str) -> int:
    return max(map(_count, _parsed(sizes)), default=0)


def is_softmax(each: Operation) -> bool:
    """Or its gradient. A loss takes the logarithm's."""
    if each.name:
        return "softmax" in each.name and "log_softmax" not in each.name
    return "softmax" in each.site.label.lower() and not _LOG_SOFTMAX.search(each.site.name)


def _first_operand(operator: Operator) -> int:
    """Of a GEMM's arguments. A bias comes before them."""
    return int("add" in operator.name)


def row_lengths(operator: Operator) -> list[int]:
    """Of a GEMM's operands and result: the elements from one row in memory to the next."""
    sizes, strides = _parsed(operator.sizes), _parsed(operator.strides)
    first = _first_operand(operator)
    operands = [size for size in sizes[first : first + 2] if len(size) > 1]
    if len(operands) < 2 or not _MATMUL.match(operator.name):
        return []
    left, right = operands
    if min(left[-2], *right[-2:]) == 1:  # With a vector, cuBLAS uses no tensor cores anyway.
        return []
    given = [max(each[-2:]) for each in strides[first : first + 2] if each]
    return [*(given or left[-1:]), right[-1]]


def total_ns(operations: Iterable[Operation]) -> float:
    return sum(each.time_ns for each in operations)

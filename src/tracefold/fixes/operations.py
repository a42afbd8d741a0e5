"""A step's GPU work as a list of operations, which a fix rewrites and the replay then times."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, pick
from tracefold.core.dtypes import ELEMENT_BYTES, SIXTEEN_BIT
from tracefold.core.repeats import unnumbered
from tracefold.core.selection import layer_of
from tracefold.efficiency.formulas.lookup import short_name
from tracefold.efficiency.layers.points import assumed_for, only_half
from tracefold.efficiency.operators.calls import UNCOUNTED, Operator
from tracefold.efficiency.operators.cost import cost_of
from tracefold.efficiency.operators.kernel_names import evidence_of
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.job.replay.graph import JobGraph
from tracefold.job.replay.scenario import Scenario, dispatches, has, ratio
from tracefold.layers.names import common_path, names_backward
from tracefold.timeline.idle import LATENCY_NS
from tracefold.timeline.model import Cause, Site, Trait

GEMM, CONVOLUTION, ATTENTION, LIGHT = "product", "convolution", "attention", "light"
LAYOUT = "layout"  # cuDNN's and MIOpen's kernels around a convolution
OTHER = UNCOUNTED
HEAVY = (GEMM, CONVOLUTION, ATTENTION)

_KIND_OF_FAMILY = {"gemm": GEMM, "conv": CONVOLUTION, "attention": ATTENTION}
_KIND_OF_FAMILY |= dict.fromkeys(
    ("elementwise", "activation", "norm", "reduction", "memory", "embedding_index", "optimizer"),
    LIGHT,
)
_LAYOUT_LABELS = ("nchwToNhwc", "nhwcToNchw", "batchedTranspose")
# In `softmax_warp_*`, the first flag is `is_log_softmax`.
_LOG_SOFTMAX = re.compile(r"log_?softmax|softmax_warp_\w+<[^>]*\d, (true|\(bool\)1)", re.I)
_MATMUL = re.compile(r"aten::\w*mm")
_ALIGNED = re.compile(r"_align([124])(?!\d)")  # elements, in CUTLASS's names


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


def _divisor(site: Site, operator: Operator, dtype: str | None) -> int:
    if operator.strides:
        return math.gcd(8, *row_lengths(operator))
    named = _ALIGNED.search(site.name)
    if not named or (named[1], dtype) == ("4", "tf32"):
        return math.gcd(8, *row_lengths(operator)) if dtype == "fp32" else 8
    return int(named[1])


def _most_telling(kind: str, sites: list[Site]) -> Site:
    """The longest is first. Of attention it is the fused kernel, or for want of one a GEMM."""
    families = ("attention", "gemm") if kind == ATTENTION else ()
    return next((each for own in families for each in sites if each.family == own), sites[0])


def total_ns(operations: Iterable[Operation]) -> float:
    return sum(each.time_ns for each in operations)


class Operations:
    """Ties the list to the edges of a job's graph."""

    def __init__(self, job: JobGraph, options: RoofOptions) -> None:
        self.job, edges = job, job.edges
        is_kernel = (edges["cause"] == Cause.GPU) & ~has(edges, Trait.TO_GPU | Trait.TO_HOST)
        self._edges = np.flatnonzero(is_kernel)
        # A kernel's edges share their target, and targets are numbered in launch order.
        self._nodes, first, self._kernel = np.unique(
            edges["target"][self._edges], return_index=True, return_inverse=True
        )
        own = edges[self._edges[first]]
        self._site, self._weight = own["site"], job.weights[own["position"]] / len(job.ranks)
        self._work_ns = own["work_ns"]
        self._places = unnumbered([layer_of(site.path) for site in job.sites])
        self._row = np.full(len(own), NONE)
        self.traced = self._tabulate(np.flatnonzero(self._weight > 0), options)

    def _tabulate(self, measured: Array, options: RoofOptions) -> list[Operation]:
        sites, site = self.job.sites, self._site[measured]
        used = np.unique(site).tolist()
        half = only_half(part.evidence for at in used if (part := sites[at].part))
        costed = cache(cost_of)
        costs, keys = {}, {}
        for at in used:
            own, cost = sites[at], None
            if own.part and own.label not in _LAYOUT_LABELS:
                assumed = assumed_for(layer_of(own.path), options)
                _, cost = costed(own.part.operator, own.part.evidence, assumed, options.dtype, half)
            costs[at] = cost = cost if cost and cost.kind != UNCOUNTED else None
            kind = LAYOUT if own.label in _LAYOUT_LABELS else _KIND_OF_FAMILY.get(own.family, OTHER)
            operator = own.part.operator if own.part else Operator()
            kind = CONVOLUTION if kind == GEMM and "convolution" in operator.name else kind
            keys[at] = cost.kind if cost else kind, self._places[at], operator, cost or own.name
        classes, code = encode(keys.values())
        of_site = np.full(len(sites), NONE)
        of_site[used] = code
        kernel_class = of_site[site]

        is_heavy = np.array([kind in HEAVY for kind, *_ in classes], bool)[kernel_class]
        heavy = np.flatnonzero(is_heavy)
        after = np.searchsorted(heavy, np.arange(len(site)))
        sides = [np.where(is_heavy, NONE, np.append(heavy, NONE)[at]) for at in (after - 1, after)]
        first, row = distinct_rows(kernel_class, *(pick(kernel_class, side) for side in sides))
        in_order = np.argsort(first)
        first, row = first[in_order], np.argsort(in_order)[row]
        self._row[measured] = row

        pairs, pair = np.unique(row * len(sites) + site, return_inverse=True)
        launches, time_ns = (
            np.bincount(pair, self._weight[measured] * each).tolist()
            for each in (1, self._work_ns[measured])
        )
        members: dict[int, list[tuple[float, float, int]]] = defaultdict(list)
        for index, key in enumerate(pairs.tolist()):
            members[key // len(sites)].append((time_ns[index], launches[index], key % len(sites)))
        between = np.column_stack([pick(row, side[first]) for side in sides]).tolist()
        operations = []
        for index, own_class in enumerate(kernel_class[first].tolist()):
            times_ns, counts, at = zip(*sorted(members[index], reverse=True), strict=True)
            (kind, _, operator, _), cost = classes[own_class], costs[at[0]]
            main = _most_telling(kind, [sites[each] for each in at])
            path = common_path({layer_of(sites[each].path) for each in at})
            is_main = [not cost or bool((p := sites[each].part) and p.is_main) for each in at]
            calls = float(np.dot(counts, is_main))
            dtype = cost.dtype if cost else evidence_of(main.name).dtype
            operations.append(
                Operation(
                    kind,
                    Site(path, main.label, main.name, family=main.family),
                    operator,
                    half or "bf16" if dtype == SIXTEEN_BIT else dtype,
                    *(sum(times_ns), sum(counts), calls),
                    cost.flops * calls if cost and cost.flops is not None else None,
                    cost.bytes * calls if cost and cost.bytes is not None else None,
                    tuple(between[index]),
                    _divisor(main, operator, dtype) if kind == GEMM else 8,
                )
            )
        return operations

    def edges_of(self, chosen: Iterable[Operation]) -> Array:
        """A mask of their kernels' edges, in all steps. They are some of the traced ones."""
        own = set(map(id, chosen))
        is_chosen = np.array([id(each) in own for each in self.traced], float)
        mask = np.zeros(len(self.job.edges), bool)
        mask[self._edges] = (self._factors(1 - is_chosen, np.ones(len(is_chosen))) < 0.5)[
            self._kernel
        ]
        return mask

    def scenario(self, rewritten: Sequence[Operation]) -> Scenario:
        """Each kernel changes as its operation did, and so does the host's time to launch it."""
        scenario = Scenario(self.job)
        new, old = (
            np.array([(each.time_ns, each.launches) for each in own]).reshape(-1, 2).T
            for own in (rewritten, self.traced)
        )
        work, launches = map(self._factors, new, old)
        scenario.work_ns[self._edges] *= work[self._kernel]
        gaps = scenario.lag_ns[self._edges] < LATENCY_NS
        scenario.lag_ns[self._edges[gaps]] *= launches[self._kernel[gaps]]
        at, kernel = self._dispatching
        if len(at):
            # A further launch, such as a cast, costs what most do, and not a layer's Python again.
            own_ns = np.bincount(kernel, scenario.work_ns[at])[kernel]
            cheaper = np.minimum(np.median(own_ns) / own_ns.clip(1), 1)
            more = launches[kernel] - 1
            scenario.work_ns[at] *= 1 + more * np.where(more > 0, cheaper, 1)
        return scenario.hasten_waits(self.job.edges["work_ns"])

    def _factors(self, new: Array, old: Array) -> Array:
        """Per kernel. One of a step that only leads in goes by its like in the measured steps."""
        factor, like = np.append(ratio(new, old), 1)[self._row], self._like
        weight = self._weight * self._work_ns
        mean = ratio(np.bincount(like, weight * factor), np.bincount(like, weight))
        return np.where(self._row == NONE, mean[like], factor)

    @cached_property
    def _like(self) -> Array:
        _, like = encode(zip(self._places, (site.name for site in self.job.sites), strict=True))
        return like[self._site]

    @cached_property
    def _dispatching(self) -> tuple[Array, Array]:
        """The host's short stretches, and the kernel that each leads up to."""
        edges = self.job.edges
        at = np.flatnonzero(dispatches(self.job) & ~has(edges, Trait.LONG))
        kernel = np.searchsorted(self._nodes, edges["target"][at])
        return at[kernel < len(self._nodes)], kernel[kernel < len(self._nodes)]

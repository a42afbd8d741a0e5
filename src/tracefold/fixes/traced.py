"""Makes the list of operations from a job's graph, and puts a rewritten one back into it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, pick
from tracefold.core.dtypes import SIXTEEN_BIT
from tracefold.core.repeats import unnumbered
from tracefold.core.selection import layer_of
from tracefold.efficiency.layers.points import assumed_for, only_half
from tracefold.efficiency.operators.calls import UNCOUNTED, Operator
from tracefold.efficiency.operators.cost import cost_of
from tracefold.efficiency.operators.kernel_names import evidence_of
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.fixes.operations import (
    ATTENTION,
    CONVOLUTION,
    GEMM,
    HEAVY,
    LAYOUT,
    LIGHT,
    OTHER,
    Operation,
    row_lengths,
)
from tracefold.job.replay.graph import JobGraph
from tracefold.job.replay.scenario import Scenario, dispatches, has, ratio
from tracefold.layers.names import common_path
from tracefold.timeline.idle import LATENCY_NS
from tracefold.timeline.lane import LONG_GAP_NS
from tracefold.timeline.model import Cause, Site, Trait

_KIND_OF_FAMILY = {"gemm": GEMM, "conv": CONVOLUTION, "attention": ATTENTION}
_KIND_OF_FAMILY |= dict.fromkeys(
    ("elementwise", "activation", "norm", "reduction", "memory", "embedding_index", "optimizer"),
    LIGHT,
)
_LAYOUT_LABELS = ("nchwToNhwc", "nhwcToNchw", "batchedTranspose")
_ALIGNED = re.compile(r"_align([124])(?!\d)")  # elements, in CUTLASS's names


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
        self._work_ns, self._step = own["work_ns"], own["position"]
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

    def shapes_change(self) -> bool:
        """Whether most steps have a heavy operation on shapes that no other step has."""
        is_shaped = np.array([each.kind in HEAVY and bool(each.sizes) for each in self.traced])
        own = pick(is_shaped, self._row, False)
        first, _ = distinct_rows(self._row[own], self._step[own])
        row, step = self._row[own][first], self._step[own][first]
        steps, apart = np.unique(step), np.unique(step[np.bincount(row)[row] == 1])
        return len(steps) > 1 and 2 * len(apart) > len(steps)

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
        """The host's short stretches, and the kernel that each leads up to.

        A long launch loads a module or waits, and would do so for a fused kernel too.
        """
        edges = self.job.edges
        is_long = has(edges, Trait.LONG) | (edges["work_ns"] > LONG_GAP_NS)
        at = np.flatnonzero(dispatches(self.job) & ~is_long)
        kernel = np.searchsorted(self._nodes, edges["target"][at])
        return at[kernel < len(self._nodes)], kernel[kernel < len(self._nodes)]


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

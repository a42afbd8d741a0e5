"""Where time goes that no named fix accounts for: layers below their roof, and work without one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.findings import rank_list
from tracefold.core.selection import layer_term, read_terms
from tracefold.fixes.operations import LAYOUT, Operation
from tracefold.fixes.opportunity import Advice, Opportunity, time_text
from tracefold.fixes.rewrite import Rewrite
from tracefold.fixes.search import MOST_PLACES, Search
from tracefold.fixes.whatif import site_rows
from tracefold.timeline.model import Cause, Site

LEAST_WITHOUT_FORMULA = 0.05  # of the step


@dataclass(frozen=True)
class WhereTimeGoes(Opportunity):
    is_bound, is_named = True, False
    own: Sequence[Operation]

    @property
    def operations(self) -> Sequence[Operation]:
        return self.own


@dataclass(frozen=True)
class BelowRoof(WhereTimeGoes):
    kind = "roof"
    bound: str
    efficiency: float
    term: str  # selects just these kernels

    @property
    def fault(self) -> tuple[object, ...]:
        return *super().fault, self.bound

    def advice(self) -> Advice:
        where = f'under "{self.term}"' + f" on {rank_list(self.ranks, 4)}" * bool(self.ranks)
        roof, remedy = "the GPU's peak FLOP/s", "larger shapes or another kernel"
        if self.bound == "memory":
            roof, remedy = "the memory's bandwidth", "fusing them"
        return Advice(
            f"the kernels {where} reach {self.efficiency:.0%} of their roof, which is {roof}.",
            f"No kernel reaches all of it, but {remedy} may come closer.",
        )


@dataclass(frozen=True)
class NoFormula(WhereTimeGoes):
    kind = "kernel"
    least_share = LEAST_WITHOUT_FORMULA
    operator: str
    time_ns: float

    @property
    def name(self) -> str:
        return self.operator

    @property
    def fault(self) -> tuple[object, ...]:
        return type(self), self.operator

    def advice(self) -> Advice:
        return Advice(
            f"calls of {self.operator} take {time_text(self.time_ns)} a step, most "
            f"{self.where(1)}.",
            "How much of that can go is unknown. Look for a faster kernel, or call it less often.",
        )


def find(search: Search, named: Sequence[Opportunity]) -> Iterator[Opportunity]:
    """Leaves out the kernels that a named fix replaces. Their roof says nothing of its gain."""
    if not search.savings:
        return
    replaced = [each for fix in named if isinstance(fix, Rewrite) for each in fix.touched]
    is_replaced = search.operations.edges_of(replaced)
    yield from _below_roof(search, is_replaced)
    by_name: dict[str, list[Operation]] = defaultdict(list)
    for each in search.operations.traced:
        if each.name and each.bytes is None and each.kind != LAYOUT:
            by_name[each.name].append(each)
    for name, own in by_name.items():
        if sum(each.time_ns for each in own) < LEAST_WITHOUT_FORMULA * search.baseline_ns:
            continue
        if (chosen := search.operations.edges_of(own) & ~is_replaced).any():
            sites, ranks, _, time_ns = search.locate(search.once(chosen), search.edges["work_ns"])
            gain_ns = search.gain_ns(search.scenario().scale(chosen, 0))
            yield NoFormula(gain_ns, sites, ranks, own, name, time_ns)


def _below_roof(search: Search, is_replaced: Array) -> Iterator[Opportunity]:
    rows, work_ns, told = site_rows(search.job.sites), search.edges["work_ns"], 0
    kernels = [row for row in rows if row.family]
    for saving in search.savings:
        if told == MOST_PLACES or 1000 * saving.time_us < search.least_ns / 2:
            return
        layer = layer_term(saving.path)
        is_layer = np.append(layer.selects(rows), False)
        chosen = is_layer[search.edges["site"]] & (search.cause == Cause.GPU)
        if 2 * work_ns[chosen & is_replaced].sum() < work_ns[chosen].sum():
            gain_ns = search.gain_ns(search.scenario().scale(chosen, 1 - saving.share))
            _, ranks, *_ = search.locate(chosen, work_ns)
            # The path alone may also select inner ranges, or the backward pass.
            by_path = [term.selects(kernels) for term in read_terms(saving.path, kernels)]
            is_exact = np.array_equal(by_path, [layer.selects(kernels)])
            sites, term = (
                (Site(tuple(saving.path.split(" / "))),),
                saving.path if is_exact else layer.text,
            )
            told += 1
            traced = search.operations.traced
            own = list(compress(traced, layer.selects(site_rows([each.site for each in traced]))))
            yield BelowRoof(gain_ns, sites, ranks, own, saving.bound, 1 - saving.share, term)

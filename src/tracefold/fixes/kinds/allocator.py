"""Memory that is taken from CUDA, and given back, in every step."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracefold.core.frameworks import Framework
from tracefold.fixes.opportunity import Advice, Opportunity, rate_text, time_text
from tracefold.fixes.search import Search
from tracefold.job.replay.scenario import has
from tracefold.timeline.model import Cause, Trait
from tracefold.traces.api_calls import FREES, OF_HOST_MEMORY

# Of the time of these calls. A library starts with a cudaFree of nothing.
LEAST_FREEING = 0.05
EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
# How to keep the GPU's memory between steps, and the line for that.
POOLS = {
    Framework.PYTORCH: (
        f"Drop torch.cuda.empty_cache(), or set {EXPANDABLE} if memory runs short.",
        "# delete: torch.cuda.empty_cache()",
    ),
    Framework.CUPY: (
        "Keep CuPy's memory pool on, and don't call its free_all_blocks() in the loop.",
        "cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)",
    ),
    Framework.JAX: (
        "Let JAX keep its pool, as it does unless its allocator is set to `platform`.",
        "unset XLA_PYTHON_CLIENT_ALLOCATOR",
    ),
    Framework.NUMBA: (
        "Make the arrays on the GPU once, and pass those to the kernels.",
        "d_a = cuda.to_device(a)  # once, before the loop",
    ),
    Framework.OPENACC: ("Put one data region around the loop.", "acc data copy(a)"),
    Framework.OPENMP: ("Put one data region around the loop.", "omp target data map(a)"),
}


@dataclass(frozen=True)
class Allocations(Opportunity):
    kind, shortens_only_host = "allocator", True
    calls: float
    time_ns: float
    framework: Framework
    is_pinned: bool  # the host's memory
    frees: bool

    def advice(self) -> Advice:
        calls = f"{(count := rate_text(self.calls))} call{'s' * (count != '1')} a step"
        return Advice(
            f"allocating {'pinned' if self.is_pinned else 'GPU'} memory takes "
            f"{time_text(self.time_ns)} in {calls}, most of all {self.sites[0].label} "
            f"{self.where(1)}.",
            self._remedy[0],
        )

    @property
    def change(self) -> str | None:
        return self._remedy[1]

    @property
    def _remedy(self) -> tuple[str, str | None]:
        is_torch = self.framework == Framework.PYTORCH
        if self.is_pinned:
            line = "staging = torch.empty(largest_shape, pin_memory=True)  # once"
            return "Pin one buffer of the largest size, and reuse it.", line if is_torch else None
        if self.frees:
            return POOLS.get(
                self.framework, ("Allocate once, before the loop, and reuse it.", None)
            )
        grows = "Nothing is freed, so memory still grows: capture later steps. If it goes on, "
        if is_torch:
            return f"{grows}sizes may vary (set {EXPANDABLE}), or tensors are kept.", EXPANDABLE
        return f"{grows}allocate the largest size once.", None


def find(search: Search) -> Iterator[Opportunity]:
    # With no steps, these calls are the program's set-up.
    has_steps = all(info.steps_found_by != "none" for info in search.world.infos.values())
    if not (has_steps and search.is_idle and (every := search.cause == Cause.ALLOCATOR).any()):
        return
    pins = search.at_sites(lambda site: OF_HOST_MEMORY.search(site.label))
    frees = search.at_sites(lambda site: FREES.search(site.label))
    for is_pinned in (False, True):
        if (chosen := every & (pins == is_pinned)).any():
            gain_ns = search.gain_ns(fixed := search.scenario().scale(chosen, 0).unblock(chosen))
            calls, work_ns = (
                search.measured(chosen & ~has(search.edges, Trait.BLOCKS)),
                search.edges["work_ns"],
            )
            own_ns, freeing_ns = (search.per_step(e, work_ns).sum() for e in (calls, calls & frees))
            facts = search.workload.framework, is_pinned, bool(freeing_ns > LEAST_FREEING * own_ns)
            yield Allocations(gain_ns, *search.locate(calls, work_ns), *facts, edit=fixed.edit())

"""Long kernels that are launched with so few blocks that most of the GPU has nothing to do."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracefold.core.frameworks import Framework
from tracefold.core.text import elided
from tracefold.fixes.opportunity import NAME_WIDTH, Advice, Opportunity, time_text
from tracefold.fixes.search import Search
from tracefold.timeline.model import Cause, Site

# In a shorter kernel, starting more blocks would gain little.
LEAST_NS = 100_000
MORE_BLOCKS = "Divide the work among more blocks, or give it a larger batch."
REMEDIES = {
    Framework.OPENACC: (
        "The loop is hardly parallel, and -Minfo=accel tells why. If its iterations are "
        "independent, say so.",
        "acc parallel loop independent",
    ),
    Framework.OPENMP: (
        "The loop is not divided among teams.",
        "omp target teams distribute parallel for",
    ),
    Framework.NUMBA: (MORE_BLOCKS, "kernel[(n + 255) // 256, 256](...)  # with i = cuda.grid(1)"),
    Framework.CUDA: (MORE_BLOCKS, "kernel<<<(n + 255) / 256, 256>>>(...);  // an element a thread"),
}


@dataclass(frozen=True)
class FewBlocks(Opportunity):
    kind, is_bound, least_share = "grid", True, 0.1
    kernel: Site
    time_ns: float
    framework: Framework

    @property
    def name(self) -> str:
        return self.kind

    def advice(self) -> Advice:
        # OpenACC and OpenMP put the line of source into a kernel's name.
        name = self.kernel.name if len(self.kernel.name) <= NAME_WIDTH else self.kernel.label
        where = f" {self.where(1)}" * bool(self.sites[0].path)
        return Advice(
            f"launches of {elided(name, NAME_WIDTH)}{where} have {self.kernel.small_launch}, and "
            f"so leave most of the GPU unused. Kernels with so few blocks take "
            f"{time_text(self.time_ns)} a step.",
            REMEDIES.get(self.framework, (MORE_BLOCKS, None))[0],
        )

    @property
    def change(self) -> str | None:
        return REMEDIES.get(self.framework, (MORE_BLOCKS, None))[1]


def find(search: Search) -> Iterator[Opportunity]:
    work_ns = search.edges["work_ns"]
    chosen = (search.cause == Cause.GPU) & (work_ns > LEAST_NS)
    if chosen.any() and (chosen := chosen & search.at_sites(lambda site: site.small_launch)).any():
        each = search.measured(search.once(chosen))
        longest = np.bincount(search.edges["site"][each], work_ns[each]).argmax()
        sites, ranks, _, time_ns = search.locate(each, work_ns)
        gain_ns = search.gain_ns(search.scenario().scale(chosen, 0).hasten_waits(work_ns))
        facts = search.job.sites[longest], time_ns, search.workload.framework
        yield FewBlocks(gain_ns, sites, ranks, *facts)

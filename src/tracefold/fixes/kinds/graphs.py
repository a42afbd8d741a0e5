"""Many small kernels, which a CUDA graph would launch at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracefold.core.frameworks import Framework
from tracefold.fixes.opportunity import Advice, Opportunity
from tracefold.fixes.search import Search
from tracefold.job.replay.scenario import has
from tracefold.timeline.model import Cause, Trait

FEWEST_LAUNCHES = 10
AS_GRAPH = "Replay the step as a CUDA graph, or give each kernel more work."
REMEDIES = {
    Framework.PYTORCH: (
        "Replay the step as a CUDA graph, with torch.compile or torch.cuda.graph, or give each "
        "kernel more work.",
        'model = torch.compile(model, mode="reduce-overhead")',
    ),
    Framework.JAX: (
        "Put the whole step under one jax.jit, and a loop of steps in jax.lax.scan.",
        "step = jax.jit(step)",
    ),
    Framework.TENSORFLOW: (
        "Compile the whole step with XLA.",
        "step = tf.function(step, jit_compile=True)",
    ),
    Framework.CUPY: (
        "Merge them with cupy.fuse, or record the step as a CUDA graph and launch that.",
        "with stream: stream.begin_capture(); step(); graph = stream.end_capture()",
    ),
    Framework.OPENACC: (
        "Queue them with async, so that none waits for the one before, or merge the loops.",
        "acc parallel loop async(1)",
    ),
    Framework.CUDA: (
        AS_GRAPH,
        "cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); step(); "
        "cudaStreamEndCapture(stream, &graph);",
    ),
    Framework.OPENMP: ("Merge the target regions, or give each more work.", None),
    Framework.NUMBA: ("Merge the kernels, or give each more work.", None),
    Framework.TENSORRT: (
        "Record enqueueV3 as a CUDA graph, as trtexec can, or use a larger batch.",
        "trtexec --useCudaGraph",
    ),
    Framework.VLLM: (
        "Drop --enforce-eager, or raise cudagraph_capture_sizes to cover this step's tokens.",
        "# delete: --enforce-eager",
    ),
    Framework.SGLANG: (
        "For decoding, drop --disable-cuda-graph, or raise --cuda-graph-max-bs to this batch.",
        "# delete: --disable-cuda-graph",
    ),
    Framework.TENSORRT_LLM: (
        "For decoding, let cuda_graph_config cover this batch.",
        "cuda_graph_config: {enable_padding: true, max_batch_size: ...}",
    ),
}


@dataclass(frozen=True)
class EagerLaunches(Opportunity):
    kind, shortens_only_host = "graphs", True
    launches: float
    framework: Framework

    def advice(self) -> Advice:
        return Advice(
            f"the step launches {self.launches:,.0f} kernels and copies one by one, and the GPU "
            "waits for them.",
            REMEDIES.get(self.framework, (AS_GRAPH, None))[0],
        )

    @property
    def change(self) -> str | None:
        return REMEDIES.get(self.framework, (AS_GRAPH, None))[1]


def find(search: Search) -> Iterator[Opportunity]:
    if not search.is_idle:
        return
    eager = search.measured(has(search.edges, Trait.QUEUED))
    kernels = search.edges["target"][search.measured(search.cause == Cause.GPU)]
    launches = search.per_step(eager, eager).sum() / len(search.job.ranks)
    if launches < FEWEST_LAUNCHES or 2 * eager.sum() < np.count_nonzero(np.diff(kernels)):
        return
    everywhere = np.ones(len(eager), bool)
    gain_ns = search.gain_ns(fixed := search.scenario().replay_as_graph(everywhere))
    # No graph holds a sync or an allocation. Launches must cost something without those.
    blocks, others = has(search.edges, Trait.BLOCKS), has(search.edges, Trait.LONG)
    others |= search.cause == Cause.ALLOCATOR
    if gain_ns > search.least_ns and (blocks | others).any():
        free = search.scenario().unblock(blocks).scale(others, 0)
        if free.step_ns() - free.replay_as_graph(everywhere).step_ns() <= search.least_ns:
            return
    yield EagerLaunches(gain_ns, (), (), launches, search.workload.framework, edit=fixed.edit())

"""Many small kernels, which a CUDA graph would launch at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracefold.core.frameworks import Framework
from tracefold.fixes.activities import fits_in_graph
from tracefold.fixes.kinds.optimizer import updates_weights
from tracefold.fixes.opportunity import Advice, Opportunity, rate_text
from tracefold.fixes.search import Search
from tracefold.job.breakdown import median_rank
from tracefold.job.replay.scenario import has
from tracefold.timeline.model import Cause, Trait

FEWEST_LAUNCHES = 10
NOTABLE = 0.1  # of the launches
FIX_SHAPES = (
    "A graph is recorded anew whenever a shape changes, which is slower than none. So first pad to "
    "a few lengths, and for decoding use a cache of fixed size (in Hugging Face, "
    'cache_implementation="static").'
)
WITHOUT_SYNCS = (
    "A graph cannot wait for a result, as this step does {} times. Remove those waits from the "
    "model first."
)
MANY_SYNCS = 3  # Fewer are mostly the batch's and the loss's.
WITH_OPTIMIZER = (
    "That line covers only the model. For all of the gain, record the optimizer too, with "
    "torch.cuda.graph and capturable=True."
)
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
    condition: str

    def advice(self) -> Advice:
        return Advice(
            f"the step launches {self.launches:,.0f} kernels and copies one by one, and the GPU "
            "waits for them.",
            f"{REMEDIES.get(self.framework, (AS_GRAPH, None))[0]} {self.condition}".rstrip(),
        )

    @property
    def change(self) -> str | None:
        line = REMEDIES.get(self.framework, (AS_GRAPH, None))[1]
        return line and line + "  # once the shapes are fixed" * (self.condition == FIX_SHAPES)


def find(search: Search) -> Iterator[Opportunity]:
    if not search.is_idle:
        return
    eager = search.measured(has(search.edges, Trait.QUEUED))
    kernels = search.edges["target"][search.measured(search.cause == Cause.GPU)]
    launches = search.per_step(eager, eager).sum() / len(search.job.ranks)
    if launches < FEWEST_LAUNCHES or 2 * eager.sum() < np.count_nonzero(np.diff(kernels)):
        return
    held = fits_in_graph(search.job)
    gain_ns = search.gain_ns(fixed := search.scenario().replay_as_graph(held))
    # No graph holds a sync or an allocation. Launches must cost something without those.
    blocks, others = has(search.edges, Trait.BLOCKS), has(search.edges, Trait.LONG)
    others |= search.cause == Cause.ALLOCATOR
    if gain_ns > search.least_ns and (blocks | others).any():
        free = search.scenario().unblock(blocks).scale(others, 0)
        if free.step_ns() - free.replay_as_graph(held).step_ns() <= search.least_ns:
            return
    facts = launches, search.workload.framework, _condition(search, launches)
    yield EagerLaunches(gain_ns, (), (), *facts, edit=fixed.edit())


def _condition(search: Search, launches: float) -> str:
    """What PyTorch's line needs to give that gain."""
    if search.workload.framework != Framework.PYTORCH:
        return ""
    own = search.world.infos[median_rank(search.workload)].workloads
    decodes = any(e.decoded is not None for e in own if e.title == search.workload.title)
    if decodes or search.operations.shapes_change():
        return FIX_SHAPES
    reads = has(search.edges, Trait.BLOCKS) & has(search.edges, Trait.TO_HOST)
    # A read into pageable memory blocks twice: in the copy, and in the sync after it.
    calls = max(search.count(reads & (search.cause == cause)) for cause in (Cause.COPY, Cause.SYNC))
    if (syncs := calls / len(search.job.ranks)) > MANY_SYNCS:
        return WITHOUT_SYNCS.format(rate_text(syncs))
    updates = sum(each.launches for each in search.operations.traced if updates_weights(each))
    return WITH_OPTIMIZER if updates > NOTABLE * launches else ""

"""Which part of a backward pass lies under no layer, and why."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_values, is_in, pick
from tracefold.core.findings import Finding
from tracefold.layers.autograd import EVALUATE
from tracefold.layers.names import COMPILED_CALL, LIBRARY_CALL, names_backward, template
from tracefold.layers.paths import Path
from tracefold.rank.attribute import Attributed
from tracefold.rank.folded import Folded

COMPILED_NODE = EVALUATE + "CompiledFunctionBackward"
UNDIVIDED_SHARE = 0.25  # of a backward pass. The loss alone is often a tenth
GRADIENT_KERNEL = re.compile("backward|bwd|bprop|[dw]grad", re.IGNORECASE)

WITH_NSYS, WITH_TORCH = "nsys's --pytorch=autograd-nvtx,functions-trace", "with_stack=True"
NO_NUMBERS = (
    "nothing in the trace ties it to the forward pass. For PyTorch, let tracefold capture the "
    f"program, or capture with {WITH_NSYS}, or with the PyTorch profiler's CPU activity and "
    f"{WITH_TORCH}"
)
NO_NUMBERS_ON_AMD = (
    "nothing in the trace ties it to the forward pass. Capture with the PyTorch profiler's CPU "
    f"activity and {WITH_TORCH}"
)
NO_FORWARD = "its forward pass is not in the trace. Start the capture before a step begins"
NO_MODULES = "its forward pass is under no module or range. Capture with {}"
COMPILED = (
    "torch.compile made one node of each compiled graph's backward pass. Compile each layer on its "
    "own, or profile the model without compiling"
)


def undivided_backward(folded: Folded) -> Iterator[Finding]:
    rank = folded.rank
    # A program with markers has chosen its ranges, and a capture that adds some leaves notes.
    if rank.steps.found_by == "markers" or rank.naming.is_added.any():
        return
    is_backward, reasons = undivided(rank)
    is_backward &= folded.tabulated
    for reason, events in reasons.items():
        if (share := folded.share(events, is_backward)) > UNDIVIDED_SHARE:
            yield Finding(
                "undivided_backward",
                "info",
                f"{share:.0%} of the backward pass's GPU time is not divided into layers: "
                f"{reason}.",
                case=reason,
            )


def undivided(rank: Attributed) -> tuple[Array, dict[str, Array]]:
    """The events of the backward pass, and by reason those that are not divided into layers."""
    naming = rank.naming
    if not naming.backward:
        in_range, is_flat = _by_path(rank, set())
        if not in_range.any():
            in_range, is_flat = _by_thread(rank)
        return in_range, {NO_NUMBERS_ON_AMD if rank.trace.is_of_amd else NO_NUMBERS: is_flat}

    nodes = naming.backward.nodes
    operators = np.unique(naming.name[np.flatnonzero(nodes.is_operator)])
    _, is_flat = _by_path(rank, {naming.names[name] for name in operators.tolist()})
    node = rank.stacks.innermost(nodes.is_node)
    # The other nodes store and reduce gradients, which would water down the shares.
    computes, has_maker = pick(nodes.has_number, node, False), pick(nodes.maker, node) != NONE
    is_compiled = np.array([name == COMPILED_NODE for name in naming.names])[naming.name[node]]
    is_compiled &= computes
    # Where layers were compiled one by one, each node is a layer.
    compiled = distinct_values(rank.places.path[is_compiled]).tolist()
    if len({_layers(rank.paths[path], set()) for path in compiled}) > 1:
        is_compiled[:] = False
    is_flat &= ~is_compiled
    option = WITH_NSYS if rank.trace.records_graph_nodes else WITH_TORCH
    return computes, {
        COMPILED: is_compiled,
        NO_FORWARD: is_flat & ~has_maker,
        NO_MODULES.format(option): is_flat & has_maker,
    }


def _layers(path: Path, operators: set[str]) -> Path:
    return tuple(
        name
        for name in path
        if not (name in operators or LIBRARY_CALL.match(name) or COMPILED_CALL.match(name))
    )


def _by_path(rank: Attributed, operators: set[str]) -> tuple[Array, Array]:
    """Per event, whether it is under a backward range, and whether under no layer there."""
    named = set(filter(names_backward, {name for path in rank.paths for name in path})) - operators
    # A program may give each layer's backward pass a range of its own.
    alike = Counter(map(template, named))
    in_range, is_flat = np.zeros((2, len(rank.paths)), bool)
    for index, path in enumerate(rank.paths if named else ()):
        if depth := next((at for at, name in enumerate(path, 1) if name in named), 0):
            is_layer = alike[template(path[depth - 1])] > 1
            in_range[index] = True
            is_flat[index] = not is_layer and not _layers(path[depth:], operators)
    return in_range[rank.places.path], is_flat[rank.places.path]


def _by_thread(rank: Attributed) -> tuple[Array, Array]:
    """Likewise without any backward range: autograd's thread tells itself by its kernels."""
    thread, step = rank.unit.origins.launch_thread, rank.places.step
    is_foreign = (thread != pick(rank.steps.owner, step)) & (step != NONE) & (thread != NONE)
    if not is_foreign.any():
        return is_foreign, is_foreign
    tells = np.array([bool(GRADIENT_KERNEL.search(name)) for name in rank.trace.kernel_names])
    telling = distinct_values(thread[is_foreign & tells[rank.unit.events.name]])
    is_backward = is_foreign & is_in(thread, telling)
    its_own = rank.naming.visible & is_in(rank.unit.ranges.thread, telling)
    return is_backward, is_backward & ~rank.stacks.any(its_own)

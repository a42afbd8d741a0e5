"""Findings on CUDA graphs whose kernels, or their ranges, are not in the trace."""

from collections.abc import Iterator

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.findings import Finding
from tracefold.rank.attribute import Attributed, How, needs_labels
from tracefold.rank.folded import NOTABLE_SHARE, Folded
from tracefold.traces import xla
from tracefold.traces.model import WHOLE_GRAPH


def whole_graphs(folded: Folded) -> Iterator[Finding]:
    if share := folded.share(_is_whole_graph(folded.rank)):
        yield Finding(
            "whole_graphs",
            "warning",
            f"{share:.0%} of the GPU time is in CUDA graphs that were traced as a whole. To see "
            "their kernels, capture with nsys's --cuda-graph-trace node.",
        )


def unlabelled_graphs(folded: Folded) -> Iterator[Finding]:
    rank = folded.rank
    wanting = needs_labels(rank) & ~_is_whole_graph(rank) & folded.tabulated
    if not wanting.any():
        return
    if folded.settings.labels_from is None:
        cause = "as when a graph is recorded before the capture begins. Start the capture earlier,"
        if not rank.trace.records_graph_nodes:
            remedy = (
                "Profile a run without graphs," if rank.trace.is_of_amd else "Capture with nsys,"
            )
            if rank.trace.tool == xla.TOOL:
                remedy = "Profile a run with XLA_FLAGS=--xla_gpu_enable_command_buffer= set,"
            cause = f"which the {rank.trace.tool} never gives them. {remedy}"
        yield Finding(
            "unlabelled_graphs",
            "warning",
            f"{folded.share(wanting, folded.tabulated):.0%} of the kernel time is in CUDA "
            f"graphs whose kernels have no ranges, {cause} or borrow the ranges of a labelled "
            "trace of the same model with --labels-from.",
        )
        return
    matched = wanting & (rank.places.how == How.BORROWED_LABELS)
    share = matched.sum() / wanting.sum()
    yield Finding(
        "borrowed_labels",
        "info" if share > 1 - NOTABLE_SHARE else "warning",
        f"{share:.1%} of the graph kernels, with {folded.share(matched, wanting):.1%} of their "
        f"time, matched {folded.settings.labels_from} and took its ranges."
        + ("" if share else " Is it a trace of the same model?"),
    )


def _is_whole_graph(rank: Attributed) -> Array:
    by_name = np.array([name == WHOLE_GRAPH for name in rank.trace.kernel_names])
    return by_name[rank.unit.events.name]


FINDERS = [whole_graphs, unlabelled_graphs]

"""A classified kernel."""

from collections.abc import Sequence

import msgspec
import numpy as np

from tracefold.core.columns import Array
from tracefold.traces.model import MEMCPY


class KernelName(msgspec.Struct, array_like=True, frozen=True):
    name: str  # demangled, in full
    label: str
    family: str
    known: bool  # whether a rule matched


def communicates(kernels: Sequence[KernelName]) -> Array:
    return np.array([kernel.family == "communication" for kernel in kernels], bool)


def lane_of(label: str, family: str) -> int:
    """Where streams are unknown: communication and copies may come anywhere among the kernels."""
    return 1 if family == "communication" else 2 if label == MEMCPY else 0


_FAMILY_NAMES = {
    "gemm": "GEMM",
    "conv": "convolution",
    "memory": "copies and casts",
    "embedding_index": "indexing",
    "moe_routing": "MoE routing",
    "sampling_sort": "sampling and sorting",
}


def family_name(family: str) -> str:
    return _FAMILY_NAMES.get(family, family)

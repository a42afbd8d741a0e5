"""What analysing a trace takes, as far as its size tells. docs/performance.md has the figures."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from tracefold.core.memory import Needs, available_bytes
from tracefold.traces.discover import EXPORT, JSON, REPORT, ROCPD, format_of
from tracefold.traces.kineto.file import unpacked_bytes

PYTHON_BYTES = 200 * 10**6
# Per byte of the file, unpacked. Traces of nothing but short kernels take the most.
MEMORY_BYTES = {REPORT: 16, EXPORT: 11, JSON: 1.2, ROCPD: 2}
SECONDS = {REPORT: 200e-9, EXPORT: 50e-9, JSON: 25e-9, ROCPD: 50e-9}


def needs_of(traces: Sequence[Path], workers: int = 1) -> Needs:
    """At worst, the largest are under way together."""
    seconds = (SECONDS.get(format_of(each) or "", 0) * _size(each) for each in traces)
    return Needs(sum(sorted(map(_memory_bytes, traces))[-workers:]), sum(seconds))


def fitting_workers(traces: Sequence[Path], most: int) -> int:
    """As many as the memory holds."""
    if (most := min(most, len(traces))) <= 1:
        return 1
    largest = accumulate(sorted(map(_memory_bytes, traces), reverse=True)[:most])
    return max(1, bisect(list(largest), available_bytes()))


def _memory_bytes(trace: Path) -> float:
    return PYTHON_BYTES + MEMORY_BYTES.get(format_of(trace) or "", 0) * _size(trace)


def _size(trace: Path) -> int:
    """0 for one that cannot be read, or that a capture has yet to make."""
    try:
        return unpacked_bytes(trace)
    except OSError:
        return 0

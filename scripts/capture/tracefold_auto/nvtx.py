"""The NVTX that the program's Python already has."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

RANGE, NOTE = "tracefold range ", "tracefold note "


class Nvtx(NamedTuple):
    start: Callable[[str], Any]
    end: Callable[[Any], object]
    mark: Callable[[str], object]
    prepare: Callable[[str], Callable[[], Any]] | None = None
    """Where `start` is Python code: gives a function that starts such a range without any."""


SILENT = Nvtx(lambda text: 0, lambda handle: None, lambda text: None)


def find_nvtx() -> Nvtx | None:
    """That of torch. A build without CUDA has none, but NVIDIA's package may be there."""
    if own := getattr(torch._C, "_nvtx", None):
        return Nvtx(own.rangeStartA, own.rangeEnd, own.markA)
    try:
        import nvtx

        domain = nvtx.get_domain()
        return Nvtx(
            lambda text: domain.start_range(message=text),
            domain.end_range,
            nvtx.mark,
            lambda text: partial(domain.start_range, message=text),
        )
    except (ImportError, AttributeError):
        return None

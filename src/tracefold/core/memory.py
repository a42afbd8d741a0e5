"""How much memory there is for workers, and how they get it."""

import atexit
import ctypes
import gc
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CGROUPS = Path("/sys/fs/cgroup")
# By glibc's numbers: M_TRIM_THRESHOLD, M_MMAP_THRESHOLD at its greatest, and M_ARENA_MAX.
MALLOC_OPTIONS = {-1: 2**28, -3: 2**25, -8: 1}


class Needs(NamedTuple):
    memory_bytes: float
    seconds: float


def keep_freed_memory() -> None:
    """Otherwise each new column gets fresh pages, whose faults take a fifth of an analysis."""
    with suppress(AttributeError):  # It is another C library.
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """What other threads have freed may lie in arenas that this one never uses."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def collect_rarely() -> None:
    """Imports and tables make many objects and few cycles.

    Searching them, on the way and again at exit, would take a tenth of a report's time, and a
    quarter of Snakemake's start.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def available_bytes() -> int:
    import psutil  # slow to import

    # Slurm may enforce its limit by polling, with no control group.
    of_job = os.environ.get("SLURM_MEM_PER_NODE", "")
    limits = [int(of_job) << 20] if of_job.isdigit() and int(of_job) else []
    return min([psutil.virtual_memory().available, *limits, *_limits_of_groups()])


def _limits_of_groups() -> Iterator[int]:
    """Those of a container, a Slurm job or a user's share of a login node."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for level in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    yield int(Path(f"{CGROUPS / controllers}{level}", name).read_text())

"""Timing a command from process start to exit, with the memory of its process tree."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

Result = TypeVar("Result")
TRACEFOLD = [sys.executable, "-m", "tracefold"]
SAMPLING_S = 0.5


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory_mb: float


def measure(
    command: Sequence[object], cwd: Path | None = None, status: int = 0, cap_bytes: int = 0
) -> Cost:
    """Memory is the largest process's peak, or the tree's sampled sum where that is more.

    The command must end with `status`, and not for lack of memory.
    """
    # As in an installation, Python may keep its compiled modules.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    cap = f"ulimit -v {cap_bytes // 1024}; " if cap_bytes else ""
    sums, done = [0], threading.Event()

    def sample(root: psutil.Process) -> None:
        while not done.wait(SAMPLING_S):
            with suppress(psutil.Error):
                if children := root.children(recursive=True):
                    sums.append(sum(each.memory_full_info().pss for each in [root, *children]))

    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = psutil.Popen(
            ["sh", "-c", f'{cap}exec "$@"', "sh", *map(str, command)],
            stdout=log,
            stderr=log,
            cwd=cwd,
            env=environment,
        )
        threading.Thread(target=sample, args=[process], daemon=True).start()
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        done.set()
        log.seek(0)
        said = log.read().decode(errors="replace")[-2000:]
        if os.waitstatus_to_exitcode(ending) != status or (status and "memory" in said):
            raise subprocess.SubprocessError(f"{command} failed:\n{said}")
    return Cost(seconds, max(usage.ru_maxrss * 1024, *sums) / 1e6)


def medians(cases: dict[str, Callable[[], Cost]], rounds: int) -> dict[str, Cost]:
    """The cases take turns, so that a busy spell of the machine slows them alike."""
    costs = [{name: run() for name, run in cases.items()} for _ in range(rounds)]
    return {
        name: Cost(
            statistics.median(each[name].seconds for each in costs),
            max(each[name].memory_mb for each in costs),
        )
        for name in cases
    }


def on_a_copy(trace: Path, command: Callable[[Path], Sequence[object]]) -> Callable[[], Cost]:
    """Each run gets a new folder, so that no tool finds its cache or its indexes."""

    def run() -> Cost:
        with tempfile.TemporaryDirectory(dir=trace.parent) as folder:
            return measure(command(Path(shutil.copy(trace, folder))), Path(folder))

    return run


def apart(function: Callable[..., Result], *arguments: object) -> Result:
    """In another process: a command's peak memory starts at that of the process that ran it."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))

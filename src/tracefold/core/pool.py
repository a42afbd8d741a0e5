"""Worker processes, each on a pipe of its own.

The standard library's pools share one pipe for results. A worker that dies while it writes to that
leaves half a message, and the parent reads for ever. Here the parent reads the end of the pipe.
"""

import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, TypeVar

from tracefold.core.memory import keep_freed_memory
from tracefold.core.signals import STOP_SIGNALS, stopping_on

Item = TypeVar("Item")
Result = TypeVar("Result")

# How long a worker has to clean up. Inside a long call into C, it cannot.
GRACE_S = 2


class WorkerKilled(Exception):
    """The worker died over this item."""


class NotStarted(Exception):
    """The item fell to a worker that had died over an earlier one."""


@contextmanager
def pool(work: Callable[[Item], Result], size: int) -> Iterator[Callable[[Item], Future[Result]]]:
    """Yields what submits an item. No worker outlives the block, or this process."""
    # Forked workers need neither a second round of imports nor an importable main module.
    context = multiprocessing.get_context("fork")
    workers: list[BaseProcess] = []
    idle: SimpleQueue[Connection] = SimpleQueue()
    threads = ThreadPoolExecutor(size)
    parent_gone, lifeline = context.Pipe(duplex=False)
    with parent_gone, lifeline:
        try:
            with _stop_signals_deferred():
                for _ in range(size):
                    ours, theirs = context.Pipe()
                    arguments = (work, theirs, parent_gone, lifeline)
                    with theirs:
                        (worker := context.Process(target=_serve, args=arguments)).start()
                    workers.append(worker)
                    idle.put(ours)
            yield lambda item: threads.submit(_ask, idle, item)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            _end(workers)
            threads.shutdown()


@contextmanager
def _stop_signals_deferred() -> Iterator[None]:
    """A new worker would otherwise act on one with its parent's handler, and on its stack."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _ask(idle: SimpleQueue[Connection], item: Any) -> Any:
    pipe = idle.get()
    try:
        if pipe.closed:
            raise NotStarted
        pipe.send(item)
        reply = pipe.recv_bytes()
    except (EOFError, OSError) as error:
        pipe.close()
        raise WorkerKilled from error
    finally:
        idle.put(pipe)
    value, worker_traceback = pickle.loads(reply)
    if worker_traceback:
        raise value from RuntimeError(f"in a worker:\n{worker_traceback}")
    return value


def _end(workers: list[BaseProcess]) -> None:
    for worker in workers:
        worker.terminate()
    deadline = time.monotonic() + GRACE_S
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
        worker.kill()
        worker.join()


def _serve(
    work: Callable[[Any], Any], pipe: Connection, parent_gone: Connection, lifeline: Connection
) -> None:
    lifeline.close()
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # once it has cleaned up
    threading.Thread(target=_follow, args=(parent_gone, threading.get_ident()), daemon=True).start()
    with stopping_on([signal.SIGTERM], once=True):  # Slurm and the parent may both send it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        while True:
            pipe.send_bytes(_reply(work, pipe.recv()))


def _reply(work: Callable[[Any], Any], item: Any) -> bytes:
    try:
        return pickle.dumps((work(item), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return pickle.dumps((error, traceback.format_exc()))


def _follow(parent_gone: Connection, main_thread: int) -> None:
    """Stop with a parent that was killed outright."""
    parent_gone.poll(None)
    signal.pthread_kill(main_thread, signal.SIGTERM)
    time.sleep(GRACE_S)
    os._exit(128 + signal.SIGTERM)

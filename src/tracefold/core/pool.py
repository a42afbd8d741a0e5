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
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar, cast

from tracefold.core.memory import keep_freed_memory
from tracefold.core.signals import STOP_SIGNALS, stopping_on

Item = TypeVar("Item")
Result = TypeVar("Result")

# How long a worker has to clean up. Inside a long call into C, it cannot.
GRACE_S = 2
# Python acts on a signal that comes just before a blocking call only once that call is over. So
# the parent's waits are this short, and a worker is signalled again this often.
NUDGE_S = 0.1


class WorkerKilled(Exception):
    """The worker died over this item."""


class NotStarted(Exception):
    """The item fell to a worker that had died over an earlier one."""


class Answer(Generic[Result]):
    """As a Future, but with no lock that a stop signal's exception could leave taken."""

    def __init__(self) -> None:
        self.outcome: tuple[Any, Exception | None] | None = None
        self._arrived: SimpleQueue[None] = SimpleQueue()

    def give(self, value: Any, error: Exception | None = None) -> None:
        self.outcome = value, error
        self._arrived.put(None)

    def result(self) -> Result:
        while not self.outcome:
            with suppress(Empty):
                self._arrived.get(timeout=NUDGE_S)
        value, error = self.outcome
        if error:
            raise error
        return cast(Result, value)


Questions = SimpleQueue[tuple[Any, Answer[Any]] | None]


@contextmanager
def pool(work: Callable[[Item], Result], size: int) -> Iterator[Callable[[Item], Answer[Result]]]:
    """Yields what submits an item. No worker outlives the block, or this process."""
    # Forked workers need neither a second round of imports nor an importable main module.
    context = multiprocessing.get_context("fork")
    workers: dict[BaseProcess, Connection] = {}
    threads: list[threading.Thread] = []
    questions: Questions = SimpleQueue()

    def submit(item: Item) -> Answer[Result]:
        questions.put((item, answer := Answer[Result]()))
        return answer

    parent_gone, lifeline = context.Pipe(duplex=False)
    with parent_gone, lifeline:
        try:
            with _stop_signals_deferred():
                for _ in range(size):
                    ours, theirs = context.Pipe()
                    arguments = (work, theirs, parent_gone, lifeline)
                    with theirs:
                        (worker := context.Process(target=_serve, args=arguments)).start()
                    workers[worker] = ours
                for pipe in workers.values():
                    thread = threading.Thread(target=_relay, args=(questions, pipe), daemon=True)
                    thread.start()
                    threads.append(thread)
            yield submit
        finally:
            _end(list(workers))
            for _ in workers:
                questions.put(None)
            for thread in threads:
                thread.join()


@contextmanager
def _stop_signals_deferred() -> Iterator[None]:
    """A new worker would otherwise act on one with its parent's handler, and on its stack."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _relay(questions: Questions, pipe: Connection) -> None:
    with pipe:
        for item, answer in iter(questions.get, None):
            try:
                answer.give(_ask(pipe, item))
            except Exception as error:
                answer.give(None, error)


def _ask(pipe: Connection, item: Any) -> Any:
    if pipe.closed:
        raise NotStarted
    try:
        pipe.send(item)
        reply = pipe.recv_bytes()
    except (EOFError, OSError) as error:
        pipe.close()
        raise WorkerKilled from error
    value, worker_traceback = pickle.loads(reply)
    if worker_traceback:
        raise value from RuntimeError(f"in a worker:\n{worker_traceback}")
    return value


def _end(workers: list[BaseProcess]) -> None:
    deadline = time.monotonic() + GRACE_S
    while (left := [each for each in workers if each.is_alive()]) and time.monotonic() < deadline:
        for worker in left:
            worker.terminate()
        left[0].join(NUDGE_S)
    for worker in left:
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
    for _ in range(round(GRACE_S / NUDGE_S)):
        signal.pthread_kill(main_thread, signal.SIGTERM)
        time.sleep(NUDGE_S)
    os._exit(128 + signal.SIGTERM)

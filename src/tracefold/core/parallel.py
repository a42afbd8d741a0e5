"""Running one function over many items in worker processes, with a progress bar."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import call
from typing import Any, TypeVar

from tracefold.core.errors import InputError
from tracefold.core.pool import NotStarted, WorkerKilled, pool

Item = TypeVar("Item")
Result = TypeVar("Result")
HandOver = Callable[[Callable[[], Any]], Callable[[], Any]]
"""Takes a task, and gives what waits for its result."""

# A login node's cores are shared.
MAX_DEFAULT_JOBS = 16

KILLED = "was killed, most likely for lack of memory"


def default_jobs() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_DEFAULT_JOBS)


def map_with_progress(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    jobs: int,
    doing: str,
    if_killed: Callable[[Item], Result] | None = None,
    meanwhile: Sequence[Callable[[], object]] = (),
) -> list[Result]:
    """Results in the items' order. The bar appears only if `doing` is given, and takes a while.

    When a worker is killed, its item is tried again alone, with all of the memory. `if_killed`
    gives the result of one that is killed even then. `meanwhile` are chores for this process, as
    far as it gets while it would otherwise wait.
    """
    workers = max(1, min(jobs, len(items)))
    if not items or (workers == 1 and not if_killed):
        return list(_with_bar(map(function, items), doing, len(items)))
    results: dict[int, Result] = {}

    def work(number: int) -> Result:
        return function(items[number])

    def killed_among(numbers: list[int]) -> list[int]:
        killed = []
        with pool(work, min(workers, len(numbers))) as submit:
            answers = {number: submit(number) for number in numbers}
            for chore in meanwhile:
                if not all(answer.outcome for answer in answers.values()):
                    chore()
            for number in _with_bar(answers, doing, len(items), len(results)):
                try:
                    with suppress(NotStarted):
                        results[number] = answers[number].result()
                except WorkerKilled:
                    killed.append(number)
        return killed

    while waiting := [number for number in range(len(items)) if number not in results]:
        for number in killed_among(waiting):
            if workers == 1 or killed_among([number]):
                if not if_killed:
                    raise _killed(doing)
                results[number] = if_killed(items[number])
    return [results[number] for number in range(len(items))]


@contextmanager
def in_background(
    task: Callable[[], Result], jobs: int, doing: str
) -> Iterator[Callable[[], Result]]:
    """Yields what waits for the task's result. A worker does it, if there is a core for one."""
    if jobs == 1:
        yield task
        return
    with pool(lambda _: task(), 1) as submit:
        try:
            yield submit(0).result
        except WorkerKilled as error:
            raise _killed(doing) from error


@contextmanager
def on_standby(prepare: Callable[[], object], jobs: int, doing: str) -> Iterator[HandOver]:
    """As `in_background`, but the worker starts now and prepares for a task that is pickled."""
    if jobs == 1:
        yield lambda task: task
        return
    with pool(call, 1) as submit:
        submit(prepare)
        try:
            yield lambda task: submit(task).result
        except (WorkerKilled, NotStarted) as error:
            raise _killed(doing) from error


def _killed(doing: str) -> InputError:
    return InputError(
        f"{f'the worker {doing}' if doing else 'a worker'} {KILLED}. Run again with more memory; "
        "finished ranks are kept."
    )


def _with_bar(items: Iterable[Item], doing: str, total: int, done: int = 0) -> Iterable[Item]:
    if not doing:
        return items
    from tqdm import tqdm  # slow to import, so the workers start first

    return tqdm(items, doing, total, initial=done, delay=2, mininterval=1)

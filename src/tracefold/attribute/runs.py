"""Divides a rank's work into problems and runs, and decides which runs are kept."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tracefold.attribute.markers import RUN, Markers
from tracefold.attribute.names import HIDDEN_PREFIXES, without_numbers
from tracefold.attribute.steps import OPERATOR, Work, find_steps, run_of, runs_among
from tracefold.columns import NONE, Array, distinct_values, encode
from tracefold.errors import InputError
from tracefold.read.events import STILL_OPEN, THREAD_BITS, Ranges, Role, main_thread
from tracefold.settings import Settings

WHOLE_TRACE = "whole trace"

# A last run with less than this share of any earlier run's events is no whole run. One earlier run
# alone says less of what is usual.
FRAGMENT, FRAGMENT_OF_ONE = 0.5, 0.1


@dataclass(frozen=True)
class Problem:
    title: str
    runs: Array  # all of them, as indices into Runs
    spec: dict[str, Any] = field(default_factory=dict)
    announced: int | None = None
    warmup: int = 0
    unfinished: bool = False  # the last run was cut off, and would lower the means

    @property
    def kept(self) -> Array:
        return self.runs[self.warmup : len(self.runs) - self.unfinished]


@dataclass(frozen=True)
class Runs:
    found_by: str  # "markers", "repetition", "step setting" or "none"
    names: list[str]
    owner: Array  # the thread that owns each run
    problems: list[Problem]
    of_event: Array
    is_run_range: Array  # per range


def find_runs(
    ranges: Ranges,
    texts: list[str],
    names: list[str],
    markers: Markers,
    work: Work,
    settings: Settings,
) -> Runs:
    """`texts` and `names` are the raw and the plain form of each range text."""
    is_hidden = _where(ranges, [text.startswith(HIDDEN_PREFIXES) for text in texts])
    eligible = (ranges.role == Role.RANGE) & ~is_hidden
    marked = eligible & _where(ranges, [bool(RUN.match(text)) for text in texts])
    if settings.step is not None:
        found_by, pattern = "step setting", re.compile(settings.step)
        is_run = eligible & _where(ranges, [bool(pattern.search(text)) for text in texts])
    elif marked.any():
        found_by, is_run = "markers", marked
    else:
        found_by, is_run = "repetition", np.zeros(len(ranges), bool)
        is_operator = _where(ranges, [bool(OPERATOR.match(text)) for text in texts])
        is_run[find_steps(ranges, eligible & ~is_operator, names, work)] = True

    chosen = runs_among(ranges, np.flatnonzero(is_run), work)
    is_run_range = marked.copy()
    is_run_range[chosen] = True
    of_event = run_of(ranges[chosen], work)
    if found_by != "markers":  # as the empty step with which the PyTorch profiler ends
        chosen = chosen[distinct_values(of_event[of_event != NONE])]
        of_event = run_of(ranges[chosen], work)
    if not len(chosen) or (work.thread == NONE).all():
        if settings.step is not None:
            raise InputError(
                f"no range that holds GPU work matches the step pattern {settings.step!r}. "
                f"Frequent ranges: {_frequent_names(ranges[eligible], names)}."
            )
        return _one_run(ranges, work, settings)

    runs = ranges[chosen]
    run_names = [names[text] for text in runs.text.tolist()]
    # Markers title a problem with their whole text, numbers and all.
    protocol = markers if found_by == "markers" else None
    titles = [
        texts[text] if protocol else without_numbers(names[text]) for text in runs.text.tolist()
    ]
    announced, warmup = (protocol.announced_runs, protocol.warmup_times) if protocol else (None, 0)
    if settings.warmup_times is not None:
        warmup = settings.warmup_times
    problems = []
    for problem in _problems(runs, titles, markers):
        problem = replace(problem, announced=announced, warmup=warmup)
        is_last = problem.runs[-1] == len(runs) - 1
        if is_last and _ends_unfinished(problem, ranges, runs, of_event, work):
            problem = replace(problem, unfinished=True)
        problems.append(problem)
    _refuse_all_warmup(problems)
    return Runs(found_by, run_names, runs.thread, problems, of_event, is_run_range)


def _frequent_names(ranges: Ranges, names: list[str]) -> str:
    counts = Counter(names[text] for text in ranges.text.tolist())
    return ", ".join(repr(name) for name, _ in counts.most_common(8)) or "none"


def _where(ranges: Ranges, per_text: list[bool]) -> Array:
    return np.array(per_text, bool)[ranges.text]


def _one_run(ranges: Ranges, work: Work, settings: Settings) -> Runs:
    problem = Problem(WHOLE_TRACE, np.array([0]), warmup=settings.warmup_times or 0)
    _refuse_all_warmup([problem])
    launched = work.thread != NONE
    owner = NONE
    if launched.any():
        owner = int(work.thread[launched][work.launch_ns[launched].argmin()])
        if (main := main_thread(owner >> THREAD_BITS)) in ranges.thread or main in work.thread:
            owner = main
    everything = np.zeros(len(work.thread), np.int64)
    return Runs(
        "none", [WHOLE_TRACE], np.array([owner]), [problem], everything, np.zeros(len(ranges), bool)
    )


def _problems(runs: Ranges, titles: list[str], markers: Markers) -> list[Problem]:
    spec = np.searchsorted(markers.problem_starts_ns, runs.start_ns, side="right") - 1
    # A problem's marker gathers the runs that follow it. Without one, their title does.
    _, problem_of = encode(
        title if index == NONE else index
        for index, title in zip(spec.tolist(), titles, strict=True)
    )
    problems, seen = [], Counter[str]()
    for index in range(problem_of.max() + 1):
        members = np.flatnonzero(problem_of == index)
        title = titles[members[-1]]
        seen[title] += 1
        title += f" ({seen[title]})" if seen[title] > 1 else ""
        own_spec = spec[members[0]]
        problems.append(
            Problem(title, members, {} if own_spec == NONE else markers.specs[own_spec])
        )
    return problems


def _ends_unfinished(
    problem: Problem, ranges: Ranges, runs: Ranges, of_event: Array, work: Work
) -> bool:
    """Whether the trace's last run is only the start of one."""
    *earlier, last = problem.runs
    counts = np.bincount(of_event[of_event != NONE], minlength=len(runs))
    if not earlier or counts[last] >= counts[earlier].min():
        return False
    share = FRAGMENT if earlier[1:] else FRAGMENT_OF_ONE
    is_fragment = counts[last] < share * counts[earlier].min()
    lacks_runs = len(problem.runs) < (problem.announced or 0)
    if is_fragment or lacks_runs or runs.end_ns[last] == STILL_OPEN:
        return True

    def launched(run: int) -> Array:
        own = np.flatnonzero(of_event == run)
        return work.name[own[np.lexsort((work.start_ns[own], work.launch_ns[own]))]]

    # nsys closes the ranges that are open when a capture stops, so look at what the run holds.
    ends_last = runs.end_ns[last] >= max(ranges.start_ns.max(), work.launch_ns.max())
    return bool(ends_last and np.array_equal(launched(last), launched(earlier[-1])[: counts[last]]))


def _refuse_all_warmup(problems: list[Problem]) -> None:
    """A program that died in one problem's warm-up costs only that problem."""
    any_kept = any(len(problem.kept) for problem in problems)
    for problem in problems:
        died = max(len(problem.runs), problem.warmup) < (problem.announced or 0)
        if not len(problem.kept) and not (any_kept and (died or problem.unfinished)):
            raise InputError(
                f"more warm-up than runs: {problem.title!r} has {len(problem.runs)}, and "
                f"{problem.warmup} are dropped as warm-up. Lower --warmup-times (`warmup_times` "
                "in the config)."
            )

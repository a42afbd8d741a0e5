"""Splits a trace into ranks, and gives each of a rank's events its step and its path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from tracefold.core.columns import NONE, Array, Columns, distinct_values, is_in, pick
from tracefold.core.errors import InputError
from tracefold.core.settings import Settings
from tracefold.kernels.model import KernelName
from tracefold.layers.annotations import as_shown
from tracefold.layers.modules import without_leaks
from tracefold.layers.names import plain_name
from tracefold.layers.naming import Naming, naming_as_written, naming_by_layers
from tracefold.layers.paths import (
    Path,
    serial_numbers,
    shared_depths,
    without_serial_numbers,
)
from tracefold.layers.stacks import Stacks, open_ranges
from tracefold.steps.find import Steps, find_steps
from tracefold.steps.markers import IGNORE, Markers, read_markers
from tracefold.steps.ranges import anchors, with_ends
from tracefold.steps.threads import on_side_threads
from tracefold.steps.work import Launched, Lost, launched
from tracefold.traces.api_calls import unrecorded
from tracefold.traces.impossible import impossible
from tracefold.traces.launches import GRAPH_BITS, Origins, find_origins
from tracefold.traces.model import MEMCPY, MEMSET, THREAD_BITS, GpuEvents, HostCalls, Ranges, Trace


class How(IntEnum):
    """What tied an event to its ranges."""

    SAME_THREAD = 0
    OTHER_THREAD = 1
    GRAPH_NODE = 2
    BORROWED_LABELS = 3
    NOT_AT_ALL = 4


@dataclass(frozen=True)
class Unit:
    """The work of one process on one GPU."""

    process: int
    device: int
    events: GpuEvents
    origins: Origins
    ranges: Ranges  # the whole process's, as are the calls
    calls: HostCalls
    lost: Lost  # in no other table. Those without a record are the whole process's

    def gpu_ns(self) -> int:
        return int((self.events.end_ns - self.events.start_ns).sum())


@dataclass(frozen=True)
class Places(Columns):
    """Where each event belongs."""

    step: Array  # NONE: outside every step, or ignored
    path: Array  # index into Attributed.paths
    shared_depth: Array
    how: Array


@dataclass(frozen=True)
class GraphOperators:
    """The operators that `--labels-from` gave graph kernels. Only `efficiency` reads them."""

    operators: list[Any]
    operator: Array  # per event, or NONE
    call: Array  # per event: equal for those of one call of the operator


@dataclass(frozen=True)
class Attributed:
    """A unit with its events in table order: by step, by launch, and in a graph by recording.

    In each step, the work of side threads comes last.
    """

    trace: Trace
    unit: Unit
    markers: Markers
    steps: Steps
    places: Places
    paths: list[Path]
    on_side_thread: Array  # per event
    stacks: Stacks  # every range open when an event was launched or recorded, hidden ones too
    naming: Naming
    graph_operators: GraphOperators | None = None


def in_warmup(rank: Attributed) -> Array:
    steps = [workload.steps[: workload.warmup] for workload in rank.steps.workloads]
    return is_in(rank.places.step, np.concatenate(steps))


def needs_labels(rank: Attributed) -> Array:
    return rank.unit.origins.in_graph & (rank.places.how != How.GRAPH_NODE)


def split_units(trace: Trace) -> Iterator[Unit]:
    for process in distinct_values(trace.events.process).tolist():
        events = trace.events.where(trace.events.process == process)
        calls, nodes, ranges = trace.calls, trace.nodes, trace.ranges
        calls = calls.where(calls.thread >> THREAD_BITS == process).compact()
        origins, unanswered = find_origins(
            events,
            calls,
            nodes.where(nodes.thread >> THREAD_BITS == process),
        )
        ranges = ranges.where(ranges.thread >> THREAD_BITS == process)
        missing = Lost(unanswered.start_ns, unanswered.thread, np.zeros(len(unanswered), bool))
        for device in distinct_values(events.device).tolist():
            on_device = events.device == device
            own, origin = events.where(on_device), origins.where(on_device)
            wrong = impossible(own, origin, trace.zero_ns)
            untrue = Lost(origin.launch_ns[wrong], origin.launch_thread[wrong], wrong[wrong])
            lost = Lost.concatenate([missing, untrue])
            own, origin = own.where(~wrong).compact(), origin.where(~wrong).compact()
            yield Unit(process, device, own, origin, ranges, calls, lost)


def attribute(
    trace: Trace, unit: Unit, kernels: Sequence[KernelName], settings: Settings
) -> Attributed:
    """`kernels` classifies each of the trace's kernel names."""
    ranges, texts = unit.ranges, trace.range_texts
    plain = [plain_name(as_shown(text)) for text in texts]
    ranges = with_ends(without_leaks(ranges, texts, plain), plain)
    unit = replace(unit, ranges=ranges)
    markers = read_markers(ranges, texts)
    is_kernel = np.array([name not in (MEMCPY, MEMSET) for name in trace.kernel_names], bool)
    _refuse_without_kernels(unit, is_kernel)
    work = launched(unit.events, unit.origins, kernels)
    steps = find_steps(ranges, texts, plain, markers, work, unit.lost, settings)
    order, step, on_side = _table_order(unit, steps, work)
    del work  # which shares columns with the unit. One table at a time is then held twice.
    unit = replace(unit, events=unit.events.reordered(order))
    unit = replace(unit, origins=unit.origins.reordered(order))
    del order
    origins = unit.origins
    owner = np.where(step == NONE, origins.launch_thread, pick(steps.owner, step))

    above = np.where(on_side, origins.launch_thread, owner)

    # A program that writes markers has said what its ranges are.
    if steps.found_by == "markers" or markers.specs:
        naming = naming_as_written(ranges, texts, plain, steps.is_step_range)
    else:
        naming = naming_by_layers(trace, ranges, plain, steps.is_step_range)

    # The moments that matter: every event's launch, and then the recordings of graph kernels.
    recorded = np.flatnonzero(origins.recorded_thread != NONE)
    moments = open_ranges(
        ranges,
        np.append(origins.launch_thread, origins.recorded_thread[recorded]),
        np.append(origins.launch_ns, origins.recorded_ns[recorded]),
        np.append(above, above[recorded]),
    )
    is_ignore = np.array([text == IGNORE for text in texts], bool)[ranges.text]
    ignored_at_launch, ignored_at_recording = np.split(moments.any(is_ignore), [len(step)])
    step[ignored_at_launch] = step[recorded[ignored_at_recording]] = NONE
    in_range_at_launch, in_range_at_recording = np.split(
        moments.any(naming.gives_a_path), [len(step)]
    )

    # A graph recorded under no range at all takes the ranges around its launch.
    graph = unit.events.node[recorded] >> GRAPH_BITS
    has_ranges = is_in(graph, distinct_values(graph[in_range_at_recording]))
    by_node = np.zeros(len(step), bool)
    by_node[recorded[has_ranges]] = True
    stack, at_recording = np.split(moments.of, [len(step)])
    stack[by_node] = at_recording[has_ranges]
    stacks = Stacks(moments.ranges, stack)

    shown = naming.shown(stacks)
    paths = naming.paths(shown)
    serial = serial_numbers(paths, step, [workload.steps for workload in steps.workloads])
    paths, naming = without_serial_numbers(paths, serial), replace(naming, serial=serial)

    only_the_step = (step != NONE) & ~origins.in_graph & (steps.found_by != "none")
    unlabelled = (origins.launch_thread == NONE) | ~(in_range_at_launch | only_the_step)
    how = np.select(
        [by_node, unlabelled, origins.launch_thread == owner],
        [How.GRAPH_NODE, How.NOT_AT_ALL, How.SAME_THREAD],
        How.OTHER_THREAD,
    )
    places = Places(step, paths.of, shared_depths(shown), how.astype(np.int8))
    return Attributed(trace, unit, markers, steps, places, paths.distinct, on_side, stacks, naming)


def _refuse_without_kernels(unit: Unit, is_kernel: Array) -> None:
    if len(unit.lost) and not is_kernel[unit.events.name].any():
        lacking = "kernel" + " with a possible time" * bool(unit.lost.is_impossible.any())
        raise InputError(unrecorded(len(unit.lost), lacking))


def _table_order(unit: Unit, steps: Steps, work: Launched) -> tuple[Array, Array, Array]:
    """Also, in that order, each event's step, and whether a side thread launched it."""
    events, origins = unit.events, unit.origins
    has_launch = origins.launch_thread != NONE
    anchor = anchors(steps.of_event, work)
    step = steps.of_event[anchor]
    launch_ns = np.where(has_launch[anchor], origins.launch_ns[anchor], events.start_ns)
    on_side = on_side_threads(
        work, step, np.where(step == NONE, work.thread, pick(steps.owner, step))
    )
    # Clocks of whole microseconds give launches equal times, but never equal ids.
    order = np.lexsort(
        (
            events.start_ns,
            events.node[anchor],
            origins.recorded_ns[anchor],
            origins.launch_id[anchor],
            launch_ns,
            np.where(on_side, events.stream, NONE),
            step,
        )
    )
    return order, step[order], on_side[order]

"""What every reader yields, so that nothing after it knows the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import msgspec

from tracefold.core.columns import Array, Columns
from tracefold.core.errors import InputError

MAX_EVENTS = 50_000_000

# The names of GPU events that are no kernels.
MEMCPY, MEMSET, WHOLE_GRAPH = "Memcpy", "Memset", "CudaGraph"

# As in nsys, a thread's id holds its process above these bits.
THREAD_BITS = 24


def main_thread(process: int) -> int:
    return process << THREAD_BITS | process & ((1 << THREAD_BITS) - 1)


@dataclass(frozen=True)
class GpuEvents(Columns):
    """Kernels, copies, fills and whole-graph executions."""

    start_ns: Array
    end_ns: Array
    process: Array
    device: Array
    stream: Array
    correlation: Array  # 0: the launch is unknown
    node: Array  # 0: not in a graph. The graph's id is in the bits above the low 32
    name: Array  # index into Trace.kernel_names
    shape: Array  # index into Trace.shapes
    way: Array  # of a copy; Way.OTHER for all else


class Does(IntEnum):
    """What a call into CUDA or HIP does."""

    OTHER = 0
    LAUNCH = 1  # of a kernel
    LAUNCH_GRAPH = 2
    COPY = 3  # or fill
    WAIT = 4  # for the GPU
    ALLOCATE = 5  # or free
    BEGIN_RECORDING = 6  # of a graph. Until its end, launches run nothing
    END_RECORDING = 7
    EXCHANGE = 8  # one of the Exchanges, where a lane has them among its calls


@dataclass(frozen=True)
class HostCalls(Columns):
    """The API calls that may start GPU work or block the host."""

    start_ns: Array
    end_ns: Array
    thread: Array
    correlation: Array  # rises with each call of a process
    name: Array  # index into Trace.call_names
    does: Array


@dataclass(frozen=True)
class Waits(Columns):
    """A stream, or the host, waits for the work that a stream was given before a call."""

    process: Array
    correlation: Array  # of the call that asks for the wait
    stream: Array  # the one that waits. NONE: the host does
    awaited_stream: Array  # NONE: all of them
    awaited_correlation: Array  # the call that recorded the event, or else the waiting one


class Way(IntEnum):
    """Where a copy goes."""

    OTHER = 0  # between GPUs, within one, or unknown
    TO_GPU = 1
    TO_HOST = 2


@dataclass(frozen=True)
class Copies(Columns):
    """What the GPU events named MEMCPY move."""

    process: Array
    correlation: Array
    is_pageable: Array  # the host's memory
    host_bytes: Array  # between host and GPU. 0: another kind of copy, or not recorded


@dataclass(frozen=True)
class Overheads(Columns):
    """The time that the profiler says it took."""

    start_ns: Array
    duration_ns: Array
    process: Array
    thread: Array  # NONE: not recorded


@dataclass(frozen=True)
class MemoryEvents(Columns):
    """What PyTorch's allocator has after each allocation and free."""

    time_ns: Array
    device: Array
    allocated_bytes: Array
    reserved_bytes: Array


class Role(IntEnum):
    RANGE = 0  # may be a step, or part of a path
    MARK = 1  # an instant; only markers matter
    NCCL = 2
    OPERATOR = 3  # a PyTorch profiler operator, kept for its shapes and its sequence number
    MODULE = 4  # a module's call in the PyTorch profiler: part of a path, but no step by itself


MODULE = "nn.Module: "
"""How the text of such a call starts. Its class and its number in the model follow."""


OBSERVED = "tracefold observed"
"""The range in which a capture recorded the operators. That slows the host."""

STILL_OPEN = 2**62
"""The end of a range that was never closed."""


@dataclass(frozen=True)
class Ranges(Columns):
    start_ns: Array
    end_ns: Array
    thread: Array
    role: Array
    text: Array  # index into Trace.range_texts
    payload: Array  # index into Trace.payloads, or NONE


@dataclass(frozen=True)
class Frames(Columns):
    """The calls of Python functions."""

    start_ns: Array
    end_ns: Array
    thread: Array
    line: Array  # index into Trace.frame_lines


@dataclass(frozen=True)
class GraphNodes(Columns):
    """When each node of a CUDA graph was recorded, or cloned from an original."""

    created_ns: Array
    thread: Array
    node: Array
    original: Array  # 0: not a clone


@dataclass(frozen=True)
class Samples(Columns):
    """A GPU's hardware counters, each a mean over one period. NaN if not sampled."""

    time_ns: Array  # at one end of the period
    tensor_percent: Array  # of the cycles in which the tensor pipes work
    dram_percent: Array  # of the peak bandwidth, reads and writes together
    issue_percent: Array  # of the cycles in which the SMs issue an instruction
    clock_mhz: Array


# The keys of NCCL's range payloads. Every reader describes a collective in these terms.
COMMUNICATOR = "NCCL communicator ID"
MESSAGE_BYTES = "Message size [bytes]"
COMMUNICATOR_SIZE = "No. of ranks"
COMMUNICATOR_RANK = "Rank"
PEER = "Peer rank"  # of a send or a receive, within the communicator
OWN = "Own rank"  # likewise. NCCL tells it only as COMMUNICATOR_RANK, when it makes one


POINT_TO_POINT = "SendRecv"


class Message(msgspec.Struct, array_like=True, frozen=True):
    sends: bool  # otherwise it receives
    communicator: str | None
    peer: int | None  # a rank within the communicator
    bytes: int | None


class Call(msgspec.Struct, array_like=True, frozen=True):
    """What a communication kernel, or the host, was asked to do."""

    operation: str
    collective: bool  # otherwise point to point
    communicator: str | None = None
    ranks: int | None = None
    bytes: int | None = None
    messages: tuple[Message, ...] = ()  # one kernel may serve several sends and receives
    own: int | None = None  # the rank's number in the communicator, where the trace tells it
    host_call: str = ""  # its name, if the host carries it out
    is_local: bool = False  # it waits for no other rank, as a call that only posts a request
    completes: bool = False  # a request, whose data may have moved before the call began

    @property
    def size(self) -> int:
        """0 where it is not known."""
        return self.bytes or max((message.bytes or 0 for message in self.messages), default=0)

    @property
    def peers(self) -> int:
        return len({(message.communicator, message.peer) for message in self.messages})

    @property
    def signature(self) -> str:
        """What is the same on all ranks of one collective. An all-to-all's size need not be."""
        return self.operation if self.operation == "AllToAll" else f"{self.operation} {self.bytes}"


@dataclass(frozen=True)
class Exchanges(Columns):
    """Communication that the host carries out, with MPI or Gloo."""

    start_ns: Array
    end_ns: Array
    thread: Array
    call: Array  # index into Trace.exchange_calls
    is_queued: Array  # behind the GPU's work, while the thread that asked for it goes on


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    memory_bytes: int | None = None
    uuid: str | None = None


class LaunchShape(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]

    def __str__(self) -> str:
        return f"grid {'×'.join(map(str, self.grid))}, block {'×'.join(map(str, self.block))}"


@dataclass(frozen=True)
class Trace:
    path: Path
    events: GpuEvents
    calls: HostCalls
    copies: Copies
    ranges: Ranges
    nodes: GraphNodes
    kernel_names: list[str]
    call_names: list[str]
    range_texts: list[str]
    payloads: list[str]  # JSON objects
    shapes: list[LaunchShape | None]
    waits: Waits  # those whose event is unknown are left out
    gpus: dict[tuple[int, int], Gpu]  # by (process, device)
    host: str | None
    tool: str | None  # what wrote the file
    rank: int | None  # as the file itself says
    world_size: int | None
    date: str | None = None  # of the capture, in UTC, as 2026-12-31
    zero_ns: int = 0  # where the file's clock reads 0, which stands for a time that is unknown
    losses: Sequence[str] = ()  # what the profiler says that it failed to record
    overheads: Overheads = field(default_factory=lambda: Overheads.from_rows([]))
    failed_launches: tuple[int, int] | None = None  # how many, and the most frequent CUDA error
    records_graph_nodes: bool = True  # False: `nodes` is empty however the capture was made
    frames: Frames = field(default_factory=lambda: Frames.from_rows([]))
    frame_lines: Sequence[str] = ()  # as `file(line): function`
    samples: Mapping[tuple[int, int], Samples] = field(default_factory=dict)  # as the GPUs are
    # By correlation, the kernels of launches that ran nothing. Only ROCm's launches name theirs.
    recorded_kernels: Mapping[int, str] = field(default_factory=dict)
    exchanges: Exchanges = field(default_factory=lambda: Exchanges.from_rows([]))
    exchange_calls: Sequence[Call] = ()
    memory: MemoryEvents = field(default_factory=lambda: MemoryEvents.from_rows([]))

    def launch_shapes(self, shape: Array) -> list[LaunchShape | None]:
        return [self.shapes[each] for each in shape.tolist()]

    @property
    def is_of_amd(self) -> bool:
        """Then nsys, and so tracefold's capture, is no remedy."""
        return any(name.startswith("hip") for name in self.call_names)


def date_of(since_1970_s: float | None) -> str | None:
    """None for the time of a clock that counts from elsewhere."""
    if since_1970_s is None or not 1e9 < since_1970_s < 1e10:
        return None
    return datetime.fromtimestamp(since_1970_s, UTC).date().isoformat()


def refuse_too_many(path: Path, count: int, what: str) -> None:
    if count > MAX_EVENTS:
        raise InputError(
            f"{path}: {count:,} {what} are past the limit of {MAX_EVENTS:,}. Capture fewer steps."
        )

"""What a summary keeps of the host's side, for each workload."""

from collections.abc import Sequence
from enum import IntEnum, IntFlag

import msgspec
import numpy as np

from tracefold.core.columns import Array
from tracefold.core.packing import compress, decompress
from tracefold.efficiency.operators.calls import CallPart
from tracefold.traces.model import Call


class Cause(IntEnum):
    """What time is spent on. Idle time has one of the first six."""

    HOST = 0  # the CPU is outside CUDA
    LAUNCH = 1
    SYNC = 2
    COPY = 3
    ALLOCATOR = 4
    QUEUE = 5  # the work was already launched
    GPU = 6
    COMMUNICATION = 7


class Trait(IntFlag):
    BLOCKS = 1  # the edge by which a call waits for the GPU
    LONG = 2  # host time that is too long to be the dispatch of a kernel
    PAGEABLE = 4  # a copy from or to such memory, its call, or the wait for it
    QUEUED = 8  # the lag is the gap between two kernels of a stream, outside a graph
    TO_GPU = 16  # these two: a large copy, or the call of a copy of any size and the wait for it
    TO_HOST = 32
    STAGES = 64  # a sync or a copy that communication on the host needs


class Site(msgspec.Struct, array_like=True, frozen=True):
    path: tuple[str, ...]
    label: str = ""  # of a kernel, or the name of a call
    name: str = ""  # a kernel's full name
    source: str = ""  # `file(line): function`
    between: tuple[str, ...] = ()  # with no range and no source, the launches on either side
    family: str = ""  # of a kernel
    part: CallPart | None = None  # of a replayed kernel, where the trace tells its operator
    small_launch: str = ""  # of a replayed kernel with very few blocks, its grid and block

    @property
    def origin(self) -> str:
        return f"between {' and '.join(self.between)}" if self.between else self.source


IDLE = np.dtype([("cause", "i1"), ("site", "i4"), ("idle_us", "f8")])
"""Per step."""

EDGES = np.dtype(
    [
        ("source", "i4"),
        ("target", "i4"),
        ("lag_ns", "f8"),  # before the work
        ("work_ns", "f8"),
        ("pinned_ns", "f4"),  # what a pageable copy would take from pinned memory
        ("cause", "i1"),
        ("traits", "i1"),
        ("site", "i4"),
        ("shared_depth", "i2"),  # of a kernel: the ranges that it shares with the one before
        ("beside", "i4"),  # the site of the call that blocks the host during a long lag, or NONE
        ("position", "i4"),  # of its step. NONE where that only leads in, or is only drawn
        ("route", "i4"),  # of matched communication, once the ranks are joined. Otherwise NONE
    ]
)
"""A target is reached no sooner than lag and work after the source. Sorted by target."""

STEPS = np.dtype(
    [
        ("since", "i4"),  # the nodes that bound its step time
        ("until", "i4"),
        ("position", "i4"),
        ("key", "u8"),
        ("observed_ns", "f8"),
        ("weight", "f8"),  # the share of all steps that it stands for
        ("is_long", "?"),
    ]
)
"""The replayed steps."""

COMM_KERNELS = np.dtype([("edge", "i4"), ("call", "i4"), ("key", "u8"), ("position", "i4")])
"""Per communication kernel, and then per exchange, in order: its edge, and its step."""

SPANS = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("cause", "i1"), ("site", "i4")])
"""From a step's first start on the GPU."""


class StoredGraph(msgspec.Struct):
    edges: bytes  # with communication, in the order in which the rank got to their targets
    steps: bytes
    comm_kernels: bytes
    at_ns: bytes  # per node, when the rank's clock saw it
    calls: list[Call]
    inferred_waits: int  # between streams, where the trace has no record of them


class HostSide(msgspec.Struct):
    """Arrays are stored as their bytes."""

    sites: list[Site]
    idle: bytes
    graph: StoredGraph | None
    no_graph: str  # why there is none
    lanes: list[bytes] = []  # what the host does during each drawn step
    critical_paths: list[bytes] = []  # of those steps; empty where one is not replayed

    def idle_rows(self) -> Array:
        return np.frombuffer(self.idle, IDLE)


CODEC = "lz4"  # Quick to unpack, since the merge does that for every rank.


def pack_host(sides: Sequence[HostSide | msgspec.Raw]) -> Array:
    encode = msgspec.msgpack.encode
    each = [compress(encode(side), CODEC) if isinstance(side, HostSide) else side for side in sides]
    return np.frombuffer(encode(each), np.uint8)


def host_sides(packed: Array) -> list[msgspec.Raw]:
    return msgspec.msgpack.decode(packed.data, type=list[msgspec.Raw])


def host_side(raw: msgspec.Raw) -> HostSide:
    return msgspec.msgpack.decode(decompress(msgspec.msgpack.decode(raw), CODEC), type=HostSide)

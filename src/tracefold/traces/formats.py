"""Reading a trace of any format."""

from pathlib import Path

from tracefold.core.columns import is_in
from tracefold.core.errors import InputError, NoRank
from tracefold.traces.api_calls import failed_launches, unrecorded
from tracefold.traces.cache import Cache
from tracefold.traces.copy_engines import with_nccl_copies
from tracefold.traces.discover import JSON, REPORT, ROCPD, format_of, refuse_unreadable
from tracefold.traces.kineto.file import CannotUnpack, not_whole, read_head
from tracefold.traces.kineto.read import read_kineto
from tracefold.traces.model import MEMCPY, MEMSET, Does, Trace
from tracefold.traces.nsys.export import read_report
from tracefold.traces.nsys.read import read_nsys
from tracefold.traces.overhead import without_stalls
from tracefold.traces.recording import only_records
from tracefold.traces.rocpd import read_rocpd
from tracefold.traces.xla import is_of_xla, read_xla


def read_trace(path: Path, cache: Cache, workers: int = 1, *, for_labels: bool = False) -> Trace:
    refuse_unreadable(path)
    trace = _read(path, cache, workers)
    if only_records(trace):
        if for_labels:
            return trace
        raise NoRank(
            f"{path}: records CUDA graphs and replays none, as a server does when it starts. Give "
            "it to --labels-from, with a trace of the steps that replay them.",
            place_of(trace),
        )
    if trace.failed_launches and not set(trace.kernel_names) - {MEMCPY, MEMSET}:
        raise InputError(f"{path}: no kernel ran. {failed_launches(*trace.failed_launches)}")
    if not len(trace.events):
        if launches := is_in(trace.calls.does, [Does.LAUNCH, Does.LAUNCH_GRAPH]).sum():
            raise InputError(f"{path}: {unrecorded(int(launches), 'GPU work')}")
        # It may be a server's front end or a launcher.
        message = (
            f"{path}: no GPU work in this trace. Likely causes: the program used no GPU, its "
            "workers were not traced (forked workers need nsys's --trace-fork-before-exec=true, "
            "or a profiler each), the capture range never opened, or CUDA was not traced "
            "(nsys -t cuda, ProfilerActivity.CUDA, or rocprofv3 --runtime-trace)."
        )
        raise NoRank(message, place_of(trace))
    return with_nccl_copies(without_stalls(trace))


def _read(path: Path, cache: Cache, workers: int) -> Trace:
    if format_of(path) == REPORT:
        return read_report(path, cache, workers)
    if format_of(path) == ROCPD:
        return read_rocpd(path)
    if format_of(path) != JSON:
        return read_nsys(path, path)
    try:
        is_xla = is_of_xla(read_head(path))
    except CannotUnpack as error:
        raise not_whole(path, error) from error
    return read_xla(path) if is_xla else read_kineto(path, workers)


def place_of(trace: Trace) -> tuple[int, int] | None:
    """(rank, world size), if the file says that it is one rank of several."""
    if trace.rank is None or trace.world_size is None or trace.world_size <= 1:
        return None
    return trace.rank, trace.world_size

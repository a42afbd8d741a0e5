"""What the readers say of the host: its calls, its waits, and the peers of its messages."""

import json
from collections import Counter

import pytest
from support.reports import edited, trace
from support.tools import sample

from tracefold.core.columns import NONE
from tracefold.rank.summary import load_summary
from tracefold.traces.api_calls import what_they_do
from tracefold.traces.cache import Cache
from tracefold.traces.formats import read_trace
from tracefold.traces.model import Does


@pytest.mark.parametrize(
    ("does", "names"),
    [
        (Does.LAUNCH, "cudaLaunchKernelExC cuLaunchKernelEx hipExtModuleLaunchKernel"),
        (Does.LAUNCH, "cudaLaunchCooperativeKernel"),
        (Does.LAUNCH_GRAPH, "cudaGraphLaunch hipGraphLaunch"),
        (Does.COPY, "cudaMemcpyAsync cuMemsetD8Async hipMemcpyWithStream"),
        (Does.WAIT, "cudaStreamSynchronize cudaEventSynchronize cuCtxSynchronize"),
        (Does.ALLOCATE, "cudaMalloc cudaFree cudaHostAlloc cuMemCreate"),
        (Does.BEGIN_RECORDING, "cudaStreamBeginCapture cudaStreamBeginCaptureToGraph"),
        (Does.OTHER, "cudaLaunchHostFunc cudaGraphAddMemcpyNode cuLibraryGetKernel"),
    ],
)
def test_what_calls_do(does, names):
    assert set(what_they_do(names.split())) == {does}


def test_calls_have_their_names_and_ends(tmp_path):
    sql = (
        "UPDATE CUPTI_ACTIVITY_KIND_RUNTIME SET end = start + 777 WHERE nameId IN "
        "(SELECT id FROM StringIds WHERE value LIKE 'cudaDeviceSynchronize%')"
    )
    path = edited(trace("prefill_eager"), tmp_path, sql)
    read = read_trace(path, Cache(tmp_path))
    waits = read.calls[read.calls.does == Does.WAIT]
    assert {read.call_names[name] for name in waits.name} == {"cudaDeviceSynchronize"}
    assert set(waits.end_ns - waits.start_ns) == {777}


def test_waits_between_streams_in_nsys(tmp_path, nsys):
    report = sample("traces/whatif/streams.nsys-rep")
    waits = read_trace(report, Cache(tmp_path)).waits
    # In each of 13 steps the side stream waits for the main one, and then the main one for it.
    pairs = Counter(zip(waits.stream.tolist(), waits.awaited_stream.tolist(), strict=True))
    assert pairs == {(13, 7): 13, (7, 13): 13, (NONE, NONE): 1}
    assert (waits.awaited_correlation <= waits.correlation).all()


def test_waits_in_a_pytorch_trace(tmp_path):
    def event(category, name, **args):
        return {"ph": "X", "cat": category, "name": name, "ts": 5, "dur": 1, "args": args}

    recorded = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 2}
    events = [
        event("kernel", "work", stream=7),
        event("cuda_sync", "Stream Wait Event", correlation=3, stream=9, **recorded),
        event("cuda_sync", "Event Sync", correlation=4, stream=-1, **recorded),
        event("cuda_sync", "Event Sync", correlation=5, wait_on_cuda_event_record_corr_id=-1),
        event("cuda_sync", "Stream Sync", correlation=6, stream=9),
        event("cuda_sync", "Context Sync", correlation=7, stream=4294967295),
    ]
    (path := tmp_path / "t.json").write_text(json.dumps({"traceEvents": events}))
    waits = read_trace(path, Cache(tmp_path)).waits
    columns = (waits.correlation, waits.stream, waits.awaited_stream, waits.awaited_correlation)
    assert list(zip(*columns, strict=True)) == [
        (3, 9, 7, 2),
        (4, NONE, 7, 2),
        (6, NONE, 9, 6),
        (7, NONE, NONE, 7),
    ]


def test_a_pipeline_stage_talks_to_its_two_neighbours(report, nsys):
    outcome = report(sample("traces/pipeline/report_np4_rank1.nsys-rep"))
    summary = load_summary(next(outcome.folder.glob(".tracefold/traces/*/*.summary")))
    served = (summary.names.calls[call].messages for call in summary.calls["call"])
    counts = Counter((message.sends, message.peer) for own in served for message in own)
    assert set(counts) == {(sends, peer) for sends in (True, False) for peer in (0, 2)}
    assert len(set(counts.values())) == 1  # an activation and a gradient each way

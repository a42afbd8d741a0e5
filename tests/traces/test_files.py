"""Which files are traces, which rank each is, and which are read again."""

import os
import shutil
import subprocess
from dataclasses import asdict

import numpy as np
import pytest
from support.reports import edited, trace, traces
from support.synthetic import SyntheticTrace
from support.tools import REPORTS, sample, tracefold

from tracefold.core.memo import read_checked
from tracefold.core.packing import decompress
from tracefold.traces.cache import Cache
from tracefold.traces.discover import find_traces
from tracefold.traces.nsys import export as exporting

REPORT = "traces/decode_graph/report_np1_rank0.nsys-rep"


def places(outcome):
    return outcome.table("coverage")[["rank", "world_size"]].values.tolist()


def anonymous(path, **system):
    made = SyntheticTrace(**system)
    made.kernel("work", 1)
    return made.save(path)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["run_7"], [[0, 1]]),
        (["lora_rank16"], [[0, 1]]),
        (["Rank-1", "Rank-0"], [[0, 2], [1, 2]]),
        (["job5_0", "job5_2"], [[0, 3], [2, 3]]),
        (["llama_ws8_rank3"], [[3, 8]]),
        (["rank0/out", "rank1/out"], [[0, 2], [1, 2]]),
        (["np1/report_np1_rank0", "np2/report_np2_rank1"], [[0, 1], [1, 2]]),
    ],
)
def test_ranks_from_names(names, expected, report, tmp_path):
    for name in names:
        anonymous(tmp_path / f"{name}.sqlite")
    assert places(report(tmp_path)) == expected


def test_contents_come_before_any_name_but_the_canonical_one(report, tmp_path):
    shutil.copy(trace("decode_graph", 4, 3), tmp_path / "rank0.sqlite")
    shutil.copy(trace("decode_graph", 4, 3), tmp_path / "report_np8_rank5.sqlite")
    anonymous(tmp_path / "x.sqlite", DeviceEnvironment="SLURM_PROCID=2;SLURM_NTASKS=3")
    assert places(report(tmp_path)) == [[2, 3], [3, 4], [5, 8]]


def test_a_report_per_node(report, tmp_path):
    for node in (0, 1):
        made = SyntheticTrace()
        for gpu in (0, 1):
            made.kernel("work", 10 + 2 * node + gpu, device=gpu)
        made.save(tmp_path / f"node{node}.sqlite")
    outcome = report(tmp_path)
    assert places(outcome) == [[rank, 4] for rank in range(4)]
    assert outcome.kernels.mean_us.tolist() == [10, 11, 12, 13]


def test_absent_ranks_are_a_finding_and_other_files_are_skipped(report, tmp_path):
    for rank in (0, 3):
        shutil.copy(trace("straggler", 4, rank), tmp_path)
    (tmp_path / "events_np4_rank0.json").write_text('{"b=8": 1.5}')
    (tmp_path / "rank0.log").write_text("done")
    outcome = report(tmp_path, folder=tmp_path)
    assert "ranks 1, 2" in outcome.said("missing_ranks")
    assert places(report(tmp_path)) == places(outcome)  # its own results are no traces either


def test_without_nsys_an_export_stands_for_its_report_unless_it_is_stale(report, tmp_path):
    original = tmp_path / "report_np1_rank0.nsys-rep"
    shutil.copyfile(sample(REPORT), original)
    export = edited(trace("decode_graph"), tmp_path, "")
    assert find_traces([tmp_path]) == find_traces([original, export]) == [original]
    no_nsys = ("--nsys", tmp_path / "absent")
    assert report(tmp_path, *no_nsys).tree() == report(export).tree()
    os.utime(export, ns=(0, 0))
    assert "needs nsys" in report(tmp_path, *no_nsys, status=2).err
    edited(trace("prefill_eager"), tmp_path, "")  # newer, but of another capture
    assert "needs nsys" in report(tmp_path, *no_nsys, status=2).err


def test_awkward_folder_names(nsys, report, tmp_path):
    folder = tmp_path / "a b%p#?é {x}'"
    folder.mkdir()
    shutil.copy(sample(REPORT), folder / "-x %q{HOME}.nsys-rep")
    assert report(folder, folder=folder / "out").tree() == report(trace("decode_graph")).tree()


def test_only_a_changed_trace_is_analysed_again(report, tmp_path):
    folder = shutil.copytree(traces("straggler"), tmp_path / "traces")
    results = report(folder).folder

    def written():
        files = [*results.rglob("*.summary"), *results.glob("report_*.csv")]
        return {(path, path.stat().st_mtime_ns) for path in files}

    before = written()
    (folder / "report_np4_rank0.sqlite").touch()
    report(folder, folder=results)
    assert written() == before
    # The same size and the same time, as `cp -p` may leave them.
    path = folder / "report_np4_rank1.sqlite"
    status = path.stat()
    edited(trace("straggler", 4, 1), folder, "UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET end = end + 9")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    report(folder, folder=results)
    assert ["rank1" in str(path) for path, _ in written() - before] == [True, True]


def test_no_environment_reaches_the_results_and_the_rank_survives(nsys, report, tmp_path):
    source = shutil.copy(
        sample("traces/decode_graph/report_np2_rank1.nsys-rep"), tmp_path / "x.nsys-rep"
    )
    whole = tmp_path / "whole.db"
    subprocess.run(
        [nsys, "export", "-t", "sqlite", "-o", whole, source], check=True, capture_output=True
    )
    outcome = report(source)
    assert places(outcome) == [[1, 2]]
    written = b"".join(path.read_bytes() for path in outcome.folder.rglob("*") if path.is_file())
    (stored,) = outcome.folder.glob(".tracefold/exports/*")
    written += decompress(read_checked(stored)).to_pybytes()
    assert b"DecoderLayer" in decompress(read_checked(stored)).to_pybytes()
    # Of nsys's own environment, of another process's, and of the command line.
    for secret in (b"MASTER_PORT", b"OLDPWD", b"layers.py"):
        assert secret in whole.read_bytes()
        assert secret not in written


def test_a_small_communicator_does_not_overrule_the_names(report, tmp_path):
    for rank in range(4):
        made = SyntheticTrace()
        with made.range("ncclCommSplit", domain=1, payload={"Rank": rank % 2, "No. of ranks": 2}):
            made.kernel("work", 1)
        made.save(tmp_path / f"worker_rank{rank}.sqlite")
    assert places(report(tmp_path)) == [[rank, 4] for rank in range(4)]


def test_a_moved_report_needs_no_nsys_and_finds_its_results(nsys, tmp_path):
    (tmp_path / "a/traces").mkdir(parents=True)
    shutil.copy(REPORTS / "report_np1_rank0.nsys-rep", tmp_path / "a/traces")
    assert not tracefold("report", "a/traces", "--nsys", nsys, cwd=tmp_path).returncode
    table = tmp_path / "results/traces/report_np1_rank0.csv"
    before = table.read_text()
    table.unlink()
    (tmp_path / "a").rename(tmp_path / "b")
    done = tracefold("report", "b/traces", "--nsys", "absent", cwd=tmp_path)
    assert not done.returncode, done.stderr
    assert table.read_text() == before
    (stored,) = tmp_path.glob("results/traces/.tracefold/exports/*")
    assert stored.stat().st_size < (REPORTS / "report_np1_rank0.nsys-rep").stat().st_size / 2


def test_an_export_in_halves_and_the_cached_one_equal_the_whole(nsys, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "SLOW_EXPORT_BYTES", 0)
    report = REPORTS / "report_np2_rank1.nsys-rep"
    whole, halves, cached = (
        asdict(exporting.read_report(report, Cache(tmp_path / name, nsys), workers))
        for name, workers in (("whole", 1), ("halves", 2), ("halves", 1))
    )
    assert len(whole["calls"]["name"]) and whole["payloads"]
    np.testing.assert_equal(halves, whole)
    np.testing.assert_equal(cached, whole)

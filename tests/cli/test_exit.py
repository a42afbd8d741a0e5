"""How every command ends."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from support.reports import trace, traces
from support.tools import REPORTS, tracefold
from support.workflow import Project

from tracefold import api
from tracefold.cli.main import main
from tracefold.core.parallel import map_with_progress
from tracefold.pipeline import analyze


def test_a_reader_that_stops_early_is_no_error_and_costs_no_file(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tracefold", "report", trace("varying"), "-o", tmp_path]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")
    assert (tmp_path / "index.html").exists()


@pytest.mark.parametrize("jobs", ["1", "3"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(MemoryError(), "out of memory"), (KeyError("odd"), "KeyError"), (None, "was killed")],
)
def test_a_rank_that_cannot_be_read_costs_only_itself(
    fault, cause, jobs, tmp_path, monkeypatch, capsys
):
    read_trace, test_process = analyze.read_trace, os.getpid()

    def failing(path, *others):
        if "rank1" not in path.name:
            return read_trace(path, *others)
        if fault is None and os.getpid() != test_process:
            os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
        raise fault

    monkeypatch.setattr(analyze, "read_trace", failing)
    assert main(["report", str(traces("straggler")), "-o", str(tmp_path), "-j", jobs]) == 2
    assert re.search(f"report_np4_rank1.sqlite: .*{cause}", capsys.readouterr().err)
    assert api.load(tmp_path).table("coverage.csv")["rank"].tolist() == [0, 2, 3]


def test_a_worker_that_is_killed_once_costs_nothing(tmp_path):
    def square(number):
        if number == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    assert map_with_progress(square, range(9), 2, "squaring") == [n**2 for n in range(9)]


@pytest.mark.parametrize("fault", [MemoryError(), ZeroDivisionError()])
def test_no_failure_passes_for_the_gates(fault, report, monkeypatch):
    def failing(*_):
        raise fault

    monkeypatch.setattr("tracefold.report.contents.make_report", failing)
    assert report(trace("varying"), status=2).err.startswith("tracefold: error: ")


def test_names_that_are_not_utf8(nsys, report, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    folder = tmp_path / "traces" / odd
    folder.mkdir(parents=True)
    shutil.copy(REPORTS / "report_np2_rank1.nsys-rep", folder)
    shutil.copy(trace("op_shapes"), folder / f"{odd}.sqlite")
    for name in (odd, "other"):
        (tmp_path / f"{name}.csv").write_text("x,flops,bytes,time_ns\n1,1e9,1e6,1e6\n2,2e9,1e6,1e6")
    for words in (
        ["report", folder, "--device", "H200"],
        ["diff", f"results/{odd}", folder, "-o", odd],
        ["roofline", f"{odd}.csv", "other.csv", "-o", f"{odd}.roofline"],
    ):
        done = tracefold(*words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    expected = report(REPORTS / "report_np2_rank1.nsys-rep").tree(2, 1)
    assert (tmp_path / "results" / odd / "report_np2_rank1.csv").read_text() == expected
    project = Project(tmp_path, {"experiments": {"e": {"traces": "traces"}}}).run()
    assert project.results("e").tree(2, 1) == expected
    assert "Nothing to be done" in project.run().output


def test_workers_for_a_large_trace_write_what_one_process_writes(report, monkeypatch):
    alone = report(traces("op_shapes_kineto"), "-j", "1")
    monkeypatch.setattr(analyze, "WORTH_A_WORKER_S", 0)
    monkeypatch.setattr("tracefold.report.rank_files.WORTH_A_WORKER_BYTES", 0)
    shared = report(traces("op_shapes_kineto"), "-j", "2")
    files = [{f.name: f.read_bytes() for f in o.folder.glob("[!.]*")} for o in (alone, shared)]
    assert "roofline.png" in files[0]
    assert files[0] == files[1]

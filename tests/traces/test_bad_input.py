"""Bad input exits 2 with the file and the cause, and leaves nothing that a later run trusts."""

import gzip
import json
import os
import shutil
import sqlite3

import pytest
from support.reports import edited, trace, traces
from support.synthetic import SyntheticTrace
from support.tools import sample

from tracefold import api
from tracefold.traces import model as events
from tracefold.traces.kineto import file as kineto
from tracefold.traces.nsys import locate

SOURCE = trace("prefill_eager")
KINETO = (traces("op_shapes_kineto") / "kineto.json").read_bytes()
REPORT = "traces/decode_graph/report_np1_rank0.nsys-rep"

BROKEN = {
    "empty.sqlite": (b"", "empty"),
    "empty.nsys-rep": (b"", "empty"),
    "empty.json": (b"", "empty"),
    "cut.sqlite": (SOURCE.read_bytes()[:150_000], "cut short"),
    "text.sqlite": (b"hello\n" * 100, "not a whole nsys export"),
    "text.nsys-rep": (b"hello\n" * 100, "not an Nsight Systems report"),
    "cut.json": (KINETO[:100_000], "cut short"),
    "cut.json.gz": (gzip.compress(KINETO)[:5000], "cut short"),
    "other.json": (b'{"a": 1}', "not a whole PyTorch profiler trace"),
    "deep.json": (b'{"a": ' + b"[" * 100_000, "not a whole PyTorch profiler trace"),
    "idle.json": (b'{"traceEvents": []}', "no GPU work"),
    "notes.txt": (b"hello", "not a trace"),
}


def assert_refused(outcome, file, cause):
    assert str(file) in outcome.err
    assert cause in outcome.err
    assert [path.name for path in outcome.folder.iterdir() if path.is_file()] == []


@pytest.mark.parametrize("name", BROKEN)
def test_broken_files(name, report, tmp_path):
    content, cause = BROKEN[name]
    (tmp_path / name).write_bytes(content)
    assert_refused(report(tmp_path / name, status=2), tmp_path / name, cause)


def marker(old, new):
    return f"UPDATE StringIds SET value = replace(value, '{old}', '{new}')"


NO_WORK = "".join(f"DROP TABLE CUPTI_ACTIVITY_KIND_{k};" for k in ("KERNEL", "MEMCPY", "MEMSET"))


@pytest.mark.parametrize(
    ("sql", "flags", "cause"),
    [
        (NO_WORK, [], "launches, but no GPU work"),
        (NO_WORK + "DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME", [], "workers were not traced"),
        (marker('args {"', "args {"), [], "malformed marker"),
        (marker("problem_spec {", "problem_spec [{"), [], "malformed marker"),
        (marker('"warmup_times": 3', '"warmup_times": "x"'), [], "malformed marker"),
        ("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = 0", [], "no kernel with a possible time"),
        ("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = 'x' WHERE rowid = 9", [], "not a whole"),
        ("", ["--warmup-times", "13"], "more warm-up than runs"),
        ("", ["--module", "Nothing"], "'Nothing'"),
        ("", ["--step", "nothing"], "DecoderLayer"),
    ],
)
def test_traces_that_give_no_table(sql, flags, cause, report, tmp_path):
    path = edited(SOURCE, tmp_path, sql)
    assert_refused(report(path, *flags, status=2), path, cause)


def test_limits_on_nesting_and_size(report, tmp_path, monkeypatch):
    made = SyntheticTrace()
    made.ranges += [(n, None, 59, "o" * (n + 1), made.thread_id(0), 0, None) for n in range(257)]
    made.kernel("work", 1)
    path = made.save(tmp_path / "t.sqlite")
    assert_refused(report(path, status=2), path, "limit of 256")
    monkeypatch.setattr(events, "MAX_EVENTS", 1000)
    assert_refused(report(SOURCE, status=2), SOURCE, "limit of 1,000")
    monkeypatch.setattr(kineto, "MAX_BYTES", 1000)
    assert_refused(report(traces("op_shapes_kineto"), status=2), "kineto.json", "past the limit")


@pytest.mark.parametrize("damage", [b"", SOURCE.read_bytes()[:150_000]], ids=["empty", "cut"])
def test_one_bad_rank_costs_only_that_rank(damage, report, tmp_path):
    folder = shutil.copytree(traces("straggler"), tmp_path / "traces")
    (folder / "report_np4_rank1.sqlite").write_bytes(damage)
    outcome = report(folder, status=2)
    assert "report_np4_rank1.sqlite" in outcome.err
    assert outcome.table("coverage")["rank"].tolist() == [0, 2, 3]
    first = outcome.findings()[0]
    assert (first["severity"], first["rank"]) == ("error", 1)
    assert "report_np4_rank1.sqlite" in (outcome.folder / "index.html").read_text()
    assert not outcome.findings("missing_ranks")


def test_a_rank_that_breaks_takes_its_old_table_with_it(report, tmp_path):
    folder = shutil.copytree(traces("straggler"), tmp_path / "traces")
    results = report(folder).folder
    (results / "notes.txt").write_text("mine")
    (folder / "report_np4_rank1.sqlite").write_bytes(b"")
    report(folder, folder=results, status=2)
    assert not list(results.glob("report_np4_rank1.*"))
    assert (results / "notes.txt").exists()


def test_a_report_too_new_for_this_nsys_leaves_no_export(report, tmp_path):
    # A stand-in for an old nsys, which fails after making an openable, empty database.
    old = tmp_path / "nsys"
    sqlite3.connect(tmp_path / "empty").execute("CREATE TABLE ENUM_NSYS_EVENT_TYPE (id)")
    old.write_text(
        "#!/bin/sh\n"
        f'for a; do case $a in --output=*) cp "{tmp_path}/empty" "${{a#*=}}";; esac; done\n'
        'echo "Qdrep file was created in a newer version of Nsight Systems" >&2; exit 1\n'
    )
    old.chmod(0o755)
    path = tmp_path / "new.nsys-rep"
    path.write_bytes(b"NVIDIA Tegra Profiler Report 1.")
    outcome = report(path, "--nsys", old, status=2)
    assert_refused(outcome, path, "from a newer nsys")
    assert not list(outcome.folder.rglob("*.columns"))
    left_by_hand = (tmp_path / "empty").rename(tmp_path / "left.sqlite")
    assert_refused(report(left_by_hand, status=2), left_by_hand, "export fails")


def test_a_cut_report_with_real_nsys(nsys, report, tmp_path):
    path = tmp_path / "cut.nsys-rep"
    path.write_bytes(sample(REPORT).read_bytes()[:50_000])
    outcome = report(path, status=2)
    assert_refused(outcome, path, "cut short")
    assert not list(outcome.folder.rglob("*.columns"))


def test_without_nsys_exports_work_and_reports_say_how_to_get_it(report, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr(locate, "INSTALL_PLACES", ())
    report(SOURCE)
    path = tmp_path / "t.nsys-rep"
    path.write_bytes(b"NVIDIA Tegra Profiler Report 1.")
    assert_refused(report(path, status=2), path, "conda install")


def test_nsys_is_found_in_its_newest_install(tmp_path, monkeypatch):
    for version in ("2025.9.1", "2025.10.1"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "nsys").touch()
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr(locate, "INSTALL_PLACES", (f"{tmp_path}/*/nsys",))
    assert locate.find_nsys() == tmp_path / "2025.10.1/nsys"


def test_old_results_are_not_taken_for_those_of_traces_that_all_failed(report, tmp_path):
    path = edited(SOURCE, tmp_path, "")
    results = report(path).folder
    path.write_bytes(b"")
    report(path, folder=results, status=2)
    with pytest.raises(api.InputError, match="incomplete"):
        api.load(results)
    assert (results / "totals.csv").exists()


def test_the_api_refuses_a_step_that_is_no_pattern(tmp_path):
    with pytest.raises(api.InputError, match=r"step: .* regular expression"):
        api.report(SOURCE, output=tmp_path, step="(")


def test_merged_pytorch_traces_whose_launch_ids_collide(report, tmp_path):
    events = [
        {"ph": "X", "cat": category, "pid": pid, "ts": 1, "dur": 1, "args": {"correlation": 7}}
        for category, pid in [("cuda_runtime", 100), ("kernel", 0), ("cuda_runtime", 101)]
    ]
    (tmp_path / "merged.json").write_text(json.dumps({"traceEvents": events}))
    assert "merges several processes" in report(tmp_path / "merged.json", status=2).err

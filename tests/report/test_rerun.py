"""A report stands until something that it read or wrote changes."""

import hashlib
import json
import random
import shutil
from pathlib import Path

import pytest
from support.reports import edited
from support.synthetic import save_world
from support.tools import REPORTS, ROOT

from tracefold.cli.main import main
from tracefold.core.stamps import stamp
from tracefold.pipeline import chain
from tracefold.results.manifest import read_manifest


def step(trace, rank, run):
    with trace.range("MLP"):
        trace.kernel("a kernel that no rule knows", 100)
        trace.kernel("flash_fwd_kernel", 50 + rank)


@pytest.fixture
def traces(tmp_path):
    return save_world(tmp_path / "traces", 2, step)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def page_stamp(outcome):
    return stamp(outcome.folder / "index.html")


def test_with_no_change_nothing_is_written_and_the_same_is_said(report, traces):
    first = report(traces, "--query", "flash")
    before = page_stamp(first)
    again = report(
        traces, "--query", "flash", "--error-on-unknown-kernel", status=1, folder=first.folder
    )
    assert (again.out, page_stamp(again)) == (first.out, before)


def test_a_broken_trace_fails_every_time(report, traces):
    (traces / "report_np2_rank1.sqlite").write_text("broken")
    first = report(traces, status=2)
    again = report(traces, status=2, folder=first.folder)
    assert (again.out, again.err) == (first.out, first.err)
    save_world(traces, 2, step)
    assert len(report(traces, folder=first.folder).table("totals")) == 2


@pytest.mark.parametrize(
    "options", ["--query MLP", "--warmup-times 2", "--model-flops 1e9 --device H200"]
)
def test_another_option_gives_what_a_first_run_with_it_does(report, traces, options):
    first = report(traces)
    before = first.out, contents(first.folder)
    again = report(traces, *options.split(), folder=first.folder)
    after = again.out, contents(first.folder)
    shutil.rmtree(first.folder)
    fresh = report(traces, *options.split(), folder=first.folder)
    assert before != after == (fresh.out, contents(first.folder))


def test_a_trace_that_changed_or_went_is_noticed(report, traces, tmp_path):
    folder = report(traces).folder
    shorter = "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = end - 1000"
    shutil.copy(edited(traces / "report_np2_rank0.sqlite", tmp_path, shorter), traces)
    assert report(traces, folder=folder).table("totals").kernels_us.tolist() == [148, 151]
    (traces / "report_np2_rank1.sqlite").unlink()
    assert report(traces, folder=folder).table("totals")["rank"].tolist() == [0]


def test_a_result_that_changed_or_went_is_written_again(report, traces):
    folder = report(traces).folder
    whole = contents(folder)
    (folder / "totals.csv").write_bytes(whole["totals.csv"].replace(b"150", b"999"))
    (folder / "results.json").write_text("{")
    assert contents(report(traces, folder=folder).folder) == whole
    for name in ("report_np2_rank1.html", "timeline_np2.json.gz", "results.json"):
        (folder / name).unlink()
        assert contents(report(traces, folder=folder).folder) == whole


@pytest.mark.usefixtures("nsys")
def test_a_damaged_cache_file_is_a_miss(report):
    source, rng = REPORTS / "report_np1_rank0.nsys-rep", random.Random(0)
    first = report(source)
    whole, cache = contents(first.folder), first.folder / ".tracefold"
    files = sorted(path for path in cache.rglob("*") if path.is_file() and path.stat().st_size)
    assert {".columns", ".summary"} <= {path.suffix for path in files}
    for path in files:
        content = bytearray(path.read_bytes())
        content[rng.randrange(len(content))] ^= 1
        path.write_bytes(content)
        # So that the file is needed.
        (first.folder / "report_np1_rank0.csv").unlink()
        for summary in cache.glob("traces/*/*.summary") if path.suffix == ".columns" else ():
            summary.unlink()
        assert report(source, folder=first.folder).out == first.out, path
        assert contents(first.folder) == whole, path


def test_other_code_writes_the_results_again(report, traces, monkeypatch):
    first = report(traces)
    before = page_stamp(first)
    monkeypatch.setattr(chain, "code_version", lambda: "the next release")
    assert page_stamp(report(traces, folder=first.folder)) != before


def test_an_edited_file_of_peaks_is_noticed(report, traces, tmp_path):
    peaks, found = tmp_path / "gpus.yaml", []
    options = "--gpus", peaks, "--device", "Mine", "--model-flops", "1e9", "--dtype", "bf16"
    for tflops in (100, 200):
        peaks.write_text(f"Mine: {{gbps: 1000, tflops: {{bf16: {tflops}}}}}")
        found.append(report(traces, *options, folder=tmp_path / "out").table("totals").mfu[0])
    assert found[0] == pytest.approx(2 * found[1], rel=1e-3)


@pytest.mark.usefixtures("nsys")
def test_a_receipt_is_believed_only_of_its_own_trace(report, tmp_path):
    receipt = json.loads((ROOT / "examples/llama_training/receipt.json").read_text())
    trace = Path(shutil.copy(REPORTS / "report_np1_rank0.nsys-rep", tmp_path))
    folder = report(trace).folder

    def commit():
        (tmp_path / "receipt.json").write_text(json.dumps(receipt | {"git_commit": "abc"}))
        is_doubted = bool(report(trace, folder=folder).findings("foreign_receipt"))
        found = read_manifest(folder).provenance[0].commit
        assert is_doubted == (found is None)
        return found

    assert commit() is None
    receipt["reports"][trace.name]["sha256"] = hashlib.sha256(trace.read_bytes()).hexdigest()
    assert commit() == "abc"

    # An export has no hash in the receipt, but this one is of another day.
    trace = Path(shutil.copy(ROOT / "examples/llama_training/report_np1_rank0.sqlite", tmp_path))
    assert commit() == "abc"
    receipt["started"] = "2020-01-01T00:00:00+00:00"
    assert commit() is None


def test_a_what_if_says_the_same_again_and_follows_its_changes(traces, tmp_path, capsys):
    said = []
    for factor in (0.5, 0.5, 0.1):
        assert main(["whatif", str(traces), f"-o{tmp_path}/out", "-j1", f"--gpu=MLP={factor}"]) == 0
        said.append(capsys.readouterr().out)
    assert said[0] == said[1] != said[2]

"""Per-layer rooflines from the shapes in real traces, captured on an H200."""

import json
import shutil
import subprocess
import sys

import pytest
from support.synthetic import save_world
from support.tools import DATA, sample

from tracefold.efficiency.layers import merge

pytestmark = pytest.mark.usefixtures("no_figures")

NSYS, KINETO = DATA / "traces/op_shapes", DATA / "traces/op_shapes_kineto/kineto.json"

# The operations that the traced program ran, in bf16.
FLOPS = {
    "big_gemm": 2 * 4096 * 4096 * 8192,
    "skinny_gemm": 2 * 8 * 4096 * 8192,
    "batched": 16 * 2 * 1024**3,
    "attention": 4 * 4 * 32 * 2048**2 * 128,
    "conv": 2 * 32 * 256 * (128 // 4) * 3 * 3 * 28 * 28,
    "add": 2**26,
}


def by_path(done):
    assert done.status == 0, done.err
    rows = {row["path"]: row for row in done.table()}
    assert len(rows) == len(done.table())
    return rows


def findings(done, kind):
    return [f for f in json.loads((done.folder / "findings.json").read_text()) if f["kind"] == kind]


def edited(tmp_path, edit):
    trace = json.loads(KINETO.read_text())
    edit(trace)
    (tmp_path / "edited.json").write_text(json.dumps(trace))
    return tmp_path / "edited.json"


@pytest.mark.parametrize("trace", [NSYS, KINETO], ids=["emit_nvtx", "profiler"])
def test_known_operations(command, trace):
    done = command("report", trace)
    rows = by_path(done)
    expected = FLOPS | ({"conv": ""} if trace == NSYS else {})
    assert {path: row["flops"] for path, row in rows.items()} == {
        k: str(v) for k, v in expected.items()
    }
    assert int(rows["big_gemm"]["bytes"]) == 2 * (4096 * 4096 + 2 * 4096 * 8192)
    assert (rows["big_gemm"]["bound"], rows["skinny_gemm"]["bound"]) == ("compute", "memory")
    assert {row["dtype"] for row in rows.values() if row["flops"]} == {"bf16"}
    assert {row["source"] for row in rows.values()} == {"shapes"}
    assert ("assumed" in rows["attention"]["note"]) == (trace == NSYS)
    assert ("stride" in rows["conv"]["note"]) == (trace == NSYS)
    # Both of the addition's inputs are one tensor, which its shapes cannot show.
    assert [path for path, row in rows.items() if row["above_roof"] == "true"] == ["add"]
    assert float(rows["add"]["tbps"]) == pytest.approx(6.1, abs=0.1)
    assert findings(done, "above_roof")[0]["path"] == ["add"]

    (totals,) = done.table("totals.csv")
    assert sum(float(row["time_us"]) for row in rows.values()) == pytest.approx(
        float(totals["kernels_us"]), abs=0.01
    )
    first = done.table("roofline_layers.csv")[0]
    at_the_roof_us = FLOPS["attention"] / 989.4e6
    assert float(first["saving_us"]) == pytest.approx(
        float(rows["attention"]["time_us"]) - at_the_roof_us
    )
    assert first["path"] == "attention"


def test_the_user_fills_in_what_the_trace_cannot_tell(command):
    assume = [
        "conv:stride=2,padding=1x1",
        "attention:causal=true",
        "batched:dtype=fp32",
        "typo:stride=1",
    ]
    done = command("report", NSYS, *(f"--assume={text}" for text in assume))
    rows = by_path(done)
    assert int(rows["conv"]["flops"]) == FLOPS["conv"]
    assert int(rows["attention"]["flops"]) == FLOPS["attention"] * 2049 // 4096
    assert int(rows["batched"]["bytes"]) == 3 * 16 * 1024**2 * 4
    assert "'typo'" in findings(done, "unused_assumption")[0]["text"]
    # What a trace does record is not overruled.
    rows = by_path(command("report", KINETO, "--dtype", "fp32", *(f"--assume={t}" for t in assume)))
    assert (int(rows["attention"]["flops"]), rows["batched"]["dtype"]) == (
        FLOPS["attention"],
        "bf16",
    )


def test_a_dtype_without_evidence_is_unknown_or_given(command, tmp_path):
    def forget(trace):
        for event in trace["traceEvents"]:
            event.get("args", {}).pop("Input type", None)
            event["name"] = event.get("name", "").replace("nvjet_sm90_tst", "some_gemm")

    trace = edited(tmp_path, forget)
    row = by_path(command("report", trace))["batched"]
    assert (int(row["flops"]), row["bytes"], row["bound"], row["status"]) == (
        FLOPS["batched"],
        "",
        "",
        "unknown",
    )
    row = by_path(command("report", trace, "--dtype", "fp8"))["batched"]
    assert (int(row["bytes"]), row["note"]) == (3 * 16 * 1024**2, "dtype as given")


@pytest.mark.parametrize("sizes", [[], [[1], "a"], [[4, 5], [6, 7]], [[-4, 5], [5, 7]], None, 3])
def test_shapes_that_fit_no_formula_cost_only_their_point(command, tmp_path, sizes):
    def spoil(trace):
        for event in trace["traceEvents"]:
            if event.get("name") == "aten::bmm":
                event["args"]["Input Dims"] = sizes

    rows = by_path(command("report", edited(tmp_path, spoil)))
    assert (rows["batched"]["flops"], int(rows["conv"]["flops"])) == ("", FLOPS["conv"])


def test_an_unknown_gpu_keeps_its_points(command, tmp_path):
    trace = edited(tmp_path, lambda trace: trace["deviceProperties"][0].update(name="Next GPU"))
    done = command("report", trace)
    assert {(bool(row["tflops"]), row["roof_tflops"]) for row in done.table()} == {(True, "")}
    assert "'Next GPU'" in findings(done, "no_roof")[0]["text"]


def test_numbered_layers_fold_in_the_ranking_and_stay_apart_in_the_table(command, tmp_path):
    def rename(trace):
        for event in trace["traceEvents"]:
            names = {"big_gemm": "layer.0", "batched": "layer.1"}
            event["name"] = names.get(event.get("name"), event.get("name", ""))
            if event["name"] == "aten::bmm":
                event["name"] = "aten::mm"
                event["args"] |= {"Input Dims": [[4096, 4096], [4096, 8192]], "Input Strides": []}

    done = command("report", edited(tmp_path, rename))
    assert {"layer.0", "layer.1"} < by_path(done).keys()
    points = json.loads((done.folder / "roofline.json").read_text())["points"]
    (folded,) = (point for point in points if point["path"].startswith("layer"))
    assert (folded["label"], folded["flops"], folded["calls"]) == (
        "layer.*",
        2 * FLOPS["big_gemm"],
        2,
    )


def test_a_layer_is_the_mean_over_ranks_that_run_it_in_different_shapes(command, tmp_path):
    def step(trace, rank, run):
        """Each rank's expert gets its own number of tokens, and only rank 3 has the head."""
        with trace.range("experts"):
            with trace.range(f"aten::mm, sizes = [[{16 + rank}, 64], [64, 64]]"):
                trace.kernel("gemm_bf16", 100 + 10 * rank)
            for name in ("sort", "unique")[: 1 + rank % 2]:
                with trace.range(f"aten::{name}, sizes = [[8]]"):
                    trace.kernel(name, 10)
        if rank == 3:
            with trace.range("head"), trace.range("aten::mm, sizes = [[8, 64], [64, 64]]"):
                trace.kernel("gemm_bf16", 200)

    done = command("report", save_world(tmp_path / "traces", 4, step), "--device=H200")
    layers = [(row["path"], float(row["time_us"])) for row in done.table("roofline_layers.csv")]
    assert layers == [("head", 200), ("experts", 115 + 15)]
    points = json.loads((done.folder / "roofline.json").read_text())["points"]
    assert [point["time_us"] for point in points if point["kind"] == "uncounted"] == [15]


def test_past_the_limit_evenly_spaced_ranks_stand_for_all(command, tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "MAX_ROWS", 2 * len(FLOPS))
    for rank in range(4):
        shutil.copy(NSYS / "report_np1_rank0.sqlite", tmp_path / f"report_np4_rank{rank}.sqlite")
    done = command("report", *tmp_path.glob("*.sqlite"), "-j", 1)
    assert {row["rank"] for row in done.table()} == {"0", "2"}
    assert "2 evenly spaced ranks of 4" in findings(done, "roofline_ranks")[0]["text"]
    assert (
        json.loads((done.folder / "roofline.json").read_text())["points"][0]["flops"]
        == FLOPS["big_gemm"]
    )


def test_a_trace_without_shapes_loads_nothing_to_draw_with(tmp_path):
    script = (
        "import sys; from tracefold.cli.main import main; main(sys.argv[1:]); "
        "assert not {'matplotlib', 'pandas', 'pydantic'} & sys.modules.keys()"
    )
    arguments = ["report", DATA / "traces/varying", "-o", tmp_path]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
    assert [path.read_text().count("\n") for path in tmp_path.glob("roofline*")] == [1]


def test_one_model_does_the_same_work_on_two_vendors_gpus(command):
    work = {}
    for name in ("bert_h100", "bert_mi300x"):
        rows = command("report", sample(f"public/kineto/{name}.json.gz")).table()
        work[rows[0]["gpu"]] = {
            (row["label"], row["operation"] * (row["kind"] == "product")): (
                row["flops"],
                row["bytes"],
            )
            for row in rows
        }
    assert work["H100 SXM"] == work["MI300X"]
    # The decoder: 141 tokens of width 512 onto a vocabulary of 30,522.
    assert int(work["MI300X"]["Linear", "addmm 141×30522×512"][0]) == 2 * 141 * 512 * 30522


def test_a_product_whose_kernel_was_dropped_has_no_rate(command, tmp_path):
    """Its Memset is left, which would seem to do 275 GFLOP in a microsecond."""

    def drop(trace):
        trace["traceEvents"] = [e for e in trace["traceEvents"] if "nvjet" not in e.get("name", "")]

    done = command("report", edited(tmp_path, drop))
    row = by_path(done)["big_gemm"]
    assert (row["flops"], row["tflops"]) == ("", "")
    assert "its main kernel is not in the trace" in row["note"]

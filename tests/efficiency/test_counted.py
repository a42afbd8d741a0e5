"""Per-layer rooflines from the workload helper's counts, in real captures from an H200."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from support.tools import DATA, ROOT

pytestmark = pytest.mark.usefixtures("no_figures")

WORKLOAD = ROOT / "examples/roofline/layers/report_np1_rank0.sqlite"
HIDDEN, PAST = 4096, 2048

# The weights that each token meets in the built-in workload's two layers.
WEIGHTS = {
    "qkv_proj": 2 * HIDDEN * (32 + 2 * 8) * 128,
    "o_proj": 2 * HIDDEN * 32 * 128,
    "gate_up_proj": HIDDEN * 2 * 14336,
    "down_proj": HIDDEN * 14336,
    "gate": HIDDEN * 16,
    "Experts": 2 * 3 * HIDDEN * 2048,
}


def of_problem(rows, tokens):
    return [row for row in rows if f" s={tokens} " in row["problem"]]


def products(rows):
    flops = {}
    for row in rows:
        if row["kind"] == "product":
            layer = row["path"].rpartition(" / ")[2]
            flops[layer] = flops.get(layer, 0) + int(row["flops"])
    return flops


def edited(tmp_path, statement):
    path = shutil.copy(WORKLOAD, tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        assert database.execute(statement).rowcount
    return path


def test_the_built_in_workload_in_cuda_graphs(command):
    done = command("report", WORKLOAD)
    assert {(row["source"], row["status"], row["above_roof"]) for row in done.table()} == {
        ("counted", "ok", "false")
    }
    for tokens, totals in zip((1, 128, 8192), done.table("totals.csv"), strict=True):
        rows = of_problem(done.table(), tokens)
        assert products(rows) == {name: 2 * tokens * count for name, count in WEIGHTS.items()}
        pairs = tokens * PAST + tokens * (tokens + 1) // 2
        (attention,) = (row for row in rows if row["kind"] == "attention")
        assert (int(attention["flops"]), attention["calls"]) == (2 * 32 * pairs * 4 * 128, "2")
        assert sum(float(row["time_us"]) for row in rows) == pytest.approx(
            float(totals["kernels_us"]), abs=0.01
        )
    assert {row["bound"] for row in of_problem(done.table(), 1)} == {"memory"}
    heavy = [row for row in of_problem(done.table(), 8192) if row["kind"] != "light"]
    assert {row["label"] for row in heavy if row["bound"] != "compute"} == {"gate"}  # 16 columns


def test_one_module_has_the_same_counts(command):
    rows = of_problem(command("report", WORKLOAD, "--module", "GatedMLP").table(), 128)
    assert products(rows) == {name: 256 * WEIGHTS[name] for name in ("gate_up_proj", "down_proj")}


@pytest.mark.parametrize(
    ("statement", "lost", "reason"),
    [
        (  # As if a timed run launched a kernel that the counting pass does not.
            "DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE graphNodeId IS NULL AND shortName IN "
            "(SELECT id FROM StringIds WHERE value LIKE '%grouped_gemm%')",
            "Experts",
            "outside any operator",
        ),
        (
            """UPDATE NVTX_EVENTS SET text = replace(text, '"version": 1', '"version": 3') """
            "WHERE text LIKE '%28672%'",
            "gate_up_proj",
            "newer tracefold",
        ),
        (
            "UPDATE NVTX_EVENTS SET text = 'tracefold work {' WHERE text LIKE '%6144_u00d7%'",
            "qkv_proj",
            "unreadable",
        ),
    ],
)
def test_what_cannot_be_tied_to_counts_is_unknown(command, tmp_path, statement, lost, reason):
    rows = of_problem(command("report", edited(tmp_path, statement)).table(), 128)
    assert products(rows) == {name: 256 * count for name, count in WEIGHTS.items() if name != lost}
    (unknown,) = (row for row in rows if row["status"] == "unknown")
    assert (unknown["path"].endswith(lost), unknown["flops"], reason in unknown["note"]) == (
        True,
        "",
        True,
    )


@pytest.mark.parametrize("name", ["counted.sqlite", "emit_nvtx.sqlite", "profiler.json.gz"])
def test_three_captures_of_one_training_step_agree(command, name):
    """A grouped convolution, a linear layer and causal attention, forward and backward."""
    rows = command("report", DATA / f"roofline/train_{name}").table()
    attention = 4 * 8 * (1024 * 1025 // 2) * 4 * 128
    convolution = 2 * 4 * 1024 * 16 * 3 * 3 * 32 * 32
    expected = {
        "product": [2 * 4096 * 1024 * 1024] * 3,
        "attention": [attention, attention * 5 // 2],
        "convolution": [] if "nvtx" in name else [convolution, 2 * convolution],
    }
    assert {
        kind: [int(row["flops"]) for row in rows if row["kind"] == kind] for kind in expected
    } == expected


def test_the_helpers_records_of_version_2_go_through_the_reports_formulas(command):
    rows = command("report", DATA / "roofline/train_counted_2.sqlite").table()
    flops = Counter()
    for row in rows:
        flops[row["path"], row["kind"]] += int(row["flops"] or 0)
    attention = 2 * 8 * (512 * 513 // 2) * 4 * 64 * 7 // 2  # forward, and 2.5 times that backward
    expected = {
        **{(f"{way}_ATTENTION", "attention"): attention for way in ("FLASH", "EFFICIENT", "CUDNN")},
        ("fp8", "product"): 2 * 2048 * 2048 * 4096,
        ("grouped", "product"): 2 * 768 * 256 * 512,  # 768 of its 1,024 rows are in a group
        ("", "convolution"): 3 * 2 * 4 * 1024 * 16 * 3 * 3 * 32 * 32,
    }
    assert {key: flops[key] for key in expected} == expected
    assert [row["path"] for row in rows if row["status"] == "unknown"] == ["to host"]

"""Records from an H200. The expected figures are from runs there without tracefold."""

import shutil

import pandas as pd
import pytest
from support.browser import chromium, open_page
from support.reports import run_report
from support.tools import DATA, sample

from tracefold.cli.main import main
from tracefold.memory.batch import growth_of, largest_batch
from tracefold.memory.blocks import BEYOND_PEAK, blocks_of
from tracefold.memory.checkpointing import checkpoints, without_checkpoints
from tracefold.memory.failure import report_out_of_memory
from tracefold.memory.peak import peak_of
from tracefold.memory.stored import files_by_rank, read_recorded

RECORDS = DATA / "memory_format_1"
GPT_PEAK, GPT_WEIGHTS = 4_009_993_216, 649_789_440


def recorded(name, label="train", rank=0):
    whole = read_recorded(*files_by_rank(RECORDS / name)[rank])
    return (blocks := blocks_of(whole.steps[label])), peak_of(blocks, whole)


@pytest.mark.parametrize(
    ("name", "label", "most_allocated"),
    [
        ("gpt", "train", GPT_PEAK),
        ("convnet", "train", 1_887_548_416),
        ("gan", "train", 1_438_281_728),
        ("graph", "graph", 473_826_304),
        ("generate", "prefill batch=16", 540_315_136),
    ],
)
def test_the_parts_add_up_to_the_peak_without_tracefold(name, label, most_allocated):
    blocks, peak = recorded(name, label)
    parts = sum(size for kind, size in peak.kinds().items() if kind not in BEYOND_PEAK)
    assert parts == peak.size_bytes == pytest.approx(most_allocated, rel=1e-5)
    assert blocks.curve().max() == pytest.approx(most_allocated, rel=0.015)  # less the padding


@pytest.mark.parametrize(
    ("name", "rank", "weights", "trained"),
    [
        ("gpt", 0, GPT_WEIGHTS, GPT_WEIGHTS),
        ("gan", 0, 94_786_576, 94_786_576),  # two models, each with its optimizer
        ("lora", 0, 624_619_520, 1_703_936),
        *(("fsdp2", rank, 4 * 33_559_616 // 2, 4 * 33_559_616 // 2) for rank in (0, 1)),
    ],
)
def test_what_adam_needs(name, rank, weights, trained):
    most = recorded(name, rank=rank)[1].kinds(at_own_peak=True)
    assert (most["weights"], most["gradients"]) == (weights, trained)
    # Trainer's fused Adam also keeps a count on the GPU for each of the 16 tensors.
    assert most["optimizer"] == 2 * trained + 4 * 16 * (name == "lora")


@pytest.mark.parametrize(
    ("name", "label", "found"),
    [
        *(("convnet", "train", 83), ("gan", "train", 307), ("lora", "train", 26)),
        *(("encoder", "train", 30), ("generate", "prefill batch=16", 145)),
    ],
)
def test_the_largest_batch_is_at_most_a_tenth_below_that_found_by_trying(name, label, found):
    assert 0.9 * found <= largest_batch(growth_of(recorded(name, label)[0])).largest <= found


def test_a_step_that_was_not_recorded_sets_the_peak():
    """The seventh has longer sequences."""
    peak = recorded("varied")[1]
    assert peak.size_bytes == 2_153_261_568 and peak.kinds()["unknown"] == peak.unrecorded_bytes > 0


def test_blocks_that_wait_for_another_stream_are_no_part_of_the_peak():
    """FSDP's first version frees so. The figure is the allocator's own, in this capture."""
    peak = recorded("fsdp1")[1]
    assert (peak.size_bytes, peak.unrecorded_bytes) == (940_600_320, 0)


def test_checkpointing_against_runs_with_and_without_it():
    best = checkpoints(recorded("gpt")[0])[0]
    assert best.name == "blocks.*"
    assert best.saved_bytes == pytest.approx(GPT_PEAK - 3_346_630_144, rel=0.01)
    assert 1 <= without_checkpoints(recorded("lora_1024")[0]).curve().max() / 3_399_496_192 < 1.1
    assert without_checkpoints(recorded("gpt")[0]) is None


def test_running_out_in_a_timed_step_shows_an_earlier_one(tmp_path):
    capture = shutil.copytree(RECORDS / "out_of_memory", tmp_path / "np1.failed")
    told = report_out_of_memory(capture, "late", 1)
    assert "failed in 1.layers.2.self_attn" in told and "1.layers.*.self_attn holds most" in told
    assert (
        pd.read_csv(capture / "memory.csv").groupby("kind")["bytes"].sum()["weights"] == 219_292_928
    )
    assert report_out_of_memory(RECORDS / "gpt", "fits", 1) is None


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return run_report(RECORDS / "gpt", folder=tmp_path_factory.mktemp("gpt"))


def test_a_captures_report(gpt):
    (totals,), parts = gpt.table("totals").itertuples(), gpt.table("memory")
    assert (totals.peak_memory_bytes, totals.batch, totals.largest_batch) == (GPT_PEAK, 8, 15)
    assert parts["bytes"][~parts["kind"].isin(BEYOND_PEAK)].sum() == GPT_PEAK
    assert "3.73 GiB" in gpt.out.splitlines()[0]
    with chromium() as browser, open_page(browser, gpt.folder / "index.html") as page:
        assert "3.73 GiB" in page.inner_text(".headline")
        assert page.locator(".usage polygon.of-activations").is_visible()
        assert "blocks.*.mlp.0 ×12" in page.inner_text(".usage")
        for width in (1280, 1024, 600):  # A phase's name is whole, or is left out.
            page.set_viewport_size({"width": width, "height": 800})
            fits = "all => all.every(each => each.scrollWidth <= each.clientWidth)"
            assert page.locator(".phases div").evaluate_all(fits)
            assert "backward" in page.inner_text(".phases")


@pytest.mark.parametrize(
    ("more", "limit", "status"),
    [(1.1, "5%", 1), (1.04, "5%", 0), (1, "4GB", 1), (1, "4GiB", 0), (None, "5%", 2)],
)
def test_the_gate_holds_a_limit(gpt, tmp_path, more, limit, status):
    new = shutil.copytree(gpt.folder, tmp_path / "new", ignore=shutil.ignore_patterns(".*"))
    totals = (new / "totals.csv").read_text()
    peak = str(round(more * GPT_PEAK)) if more else ""
    (new / "totals.csv").write_text(totals.replace(str(GPT_PEAK), peak))
    words = ["diff", gpt.folder, new, "--memory-limit", limit, "-o", tmp_path / "diff"]
    assert main(list(map(str, words))) == status
    compared = pd.read_csv(tmp_path / "diff/diff_totals.csv")
    assert compared["base_peak_memory_bytes"].item() == GPT_PEAK


def test_the_fix_that_needs_memory_says_that_it_is_there(report, nsys, tmp_path):
    """The trace and the record are of one program, from two captures."""
    capture = shutil.copytree(sample("traces/zoo/lora"), tmp_path / "lora")
    capture.chmod(0o755)
    shutil.copytree(RECORDS / "lora_1024/memory", capture / "memory")
    fixes = report(capture).table("opportunities").set_index("kind")
    assert fixes["fits_memory"].dropna().to_dict() == {"recomputation": True}


def test_a_damaged_record_costs_only_the_memory(report, gpt, tmp_path):
    capture = shutil.copytree(RECORDS / "gpt", tmp_path / "gpt")
    (path,) = files_by_rank(capture)[0]
    path.write_bytes(path.read_bytes()[:1000])
    (totals,) = report(capture).table("totals").itertuples()
    assert pd.isna(totals.peak_memory_bytes) and path.name in totals.memory_note


# The greatest `Total Allocated` of a GPU in each file.
@pytest.mark.parametrize(("name", "most"), [("h100", 101_305_344), ("mi300x", 146_394_112)])
def test_a_pytorch_trace(report, name, most):
    outcome = report(sample(f"public/kineto/bert_{name}.json.gz"))
    assert outcome.table("totals")["peak_memory_bytes"].item() == most
    assert "<polygon" in (outcome.folder / "index.html").read_text()

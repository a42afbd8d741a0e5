"""MFU and the waterfall. Expected FLOPs are worked out here from the models' sizes."""

import gzip
import json

import pytest
from support.reports import edited, traces
from support.reports import trace as trace_file
from support.synthetic import SyntheticTrace, save_world
from support.tools import DATA, sample

from tracefold.efficiency.mfu.step import LOSSES
from tracefold.resources import ROOT

pytestmark = pytest.mark.usefixtures("no_figures")

H200_BF16 = 989.4e12
# examples/pytorch/train.py: 8 × 1,024 tokens, three layers, and causal attention.
WEIGHTS = 3 * (2 * 2048 * 2048 + 2 * 2048 * 512 + 3 * 2048 * 5632) + 2048 * 32000
LLAMA_FLOPS = 6 * WEIGHTS * 8192 + 3 * 3 * 4 * 2048 * 8 * (1024 * 1025 // 2)


def counted(name):
    return DATA / f"roofline/counted_{name}.sqlite"


def on_the_roofline(outcome):
    rows = outcome.table("roofline")
    return rows.time_us[rows.efficiency.notna()].sum() / rows.time_us.sum()


def only(outcome, table="efficiency"):
    [row] = outcome.table(table).itertuples()
    return row


def test_a_profile_with_shapes_has_the_hand_formulas_mfu(report):
    outcome = report(sample("traces/plain/llama.json.gz"))
    total, step = only(outcome, "totals"), only(outcome)
    assert total.mfu == pytest.approx(LLAMA_FLOPS / H200_BF16 / total.step_us * 1e6, rel=1e-3)
    assert total.tflops == pytest.approx(LLAMA_FLOPS / total.step_us / 1e6, rel=1e-3)
    assert on_the_roofline(outcome) > 0.97
    assert step.idle_us == pytest.approx(total.idle_us)
    assert step.at_peak_us + sum(getattr(step, c) for c in LOSSES) == pytest.approx(total.step_us)
    assert f"MFU {total.mfu:.1%}" in outcome.out


def test_mfu_rises_as_gpt_2_gets_faster(report, nsys):
    """6 FLOPs per weight and token, and 12 per layer, width and pair that attention computes."""
    rising = []
    for name, pairs in {"start": 1024**2, "sdpa": 1024 * 1025 // 2}.items():
        total = only(report(sample(f"traces/ladder/{name}")), "totals")
        flops = 6 * (12 * 12 * 768**2 + 768 * 50257) * 16 * 1024 + 12 * 12 * 768 * 16 * pairs
        assert total.mfu == pytest.approx(flops / 989.4e6 / total.step_us, rel=1e-3)
        rising.append(total.mfu)
    assert rising == sorted(rising)


@pytest.mark.parametrize(
    ("flags", "peaks"),
    [
        (["--device=H200", "--dtype=fp32"], (989.4, 66.9)),
        (["--device=H200", "--dtype=fp64"], (66.9, 66.9)),
        (["--device=H200"], (989.4, float("nan"))),
        (["--device=T4", "--dtype=fp32"], (65, 8.1)),  # It has no bf16.
        (["--device=H20", "--dtype=fp32"], (148, float("nan"))),
    ],
)
@pytest.mark.parametrize("given", [[], ["--model-flops=8.192e9"]])
def test_the_peaks_of_both_mfus(report, tmp_path, flags, peaks, given):
    def step(trace, rank, run):
        with trace.range("aten::mm, sizes = [[4096, 1000], [1000, 1000]]"):
            trace.kernel("my_gemm", 2000)

    total = only(report(save_world(tmp_path, 1, step), *flags, *given), "totals")
    expected = [4.096 / peak for peak in peaks]
    assert [total.mfu, total.mfu_of_dtype] == pytest.approx(expected, nan_ok=True, abs=1e-6)


def test_a_decode_step_leads_with_its_bandwidth_and_tokens(report, tmp_path):
    made = SyntheticTrace()
    for _ in range(6):
        with made.range("step[DECODE bs=8]"):
            product(made, 5, m=8)  # 2,032,000 bytes
    outcome = report(made.save(tmp_path / "t.sqlite"), *PEAKS)
    step = only(outcome)
    assert (step.tokens_per_s, step.sequence_tokens_per_s) == pytest.approx((8 / 5e-6, 1 / 5e-6))
    headline = outcome.out.splitlines()[0]
    assert "41%" in headline and "1,600,000" in headline and "MFU" not in headline


def test_only_a_benchmarks_steps_of_one_token_decode(report):
    step = report(trace_file("decode_graph")).table("efficiency").iloc[-1]
    assert step.tokens_per_s == pytest.approx(256 / step.step_us * 1e6)
    assert not (report(traces("prefill_eager")).folder / "efficiency.csv").exists()


def test_a_long_list_of_tensors_is_sized_by_its_launches(report, tmp_path):
    """The profiler leaves out the sizes of over 30 tensors. This model has just 30."""
    whole = sample("traces/plain/llama.json.gz")
    profile = json.loads(gzip.decompress(whole.read_bytes()))
    for event in profile["traceEvents"]:
        if event.get("name", "").startswith("aten::_foreach"):
            event["args"]["Input Dims"] = [[] for _ in event["args"]["Input Dims"]]
    (tmp_path / "cut.json").write_text(json.dumps(profile))
    rows = report(tmp_path / "cut.json").table("roofline")
    [moved] = rows[
        rows.path.str.startswith("Optimizer.step", na=False) & (rows.kind == "light")
    ].bytes
    # Passes over the parameters: mul, lerp, mul, addcmul, sqrt, div, add and addcdiv.
    parameters = WEIGHTS + 2048 * 32000
    assert moved == pytest.approx((2 + 3 + 2 + 4 + 2 + 2 + 2 + 4) * parameters * 2, rel=0.01)


def test_a_capture_counts_one_step_and_times_the_others(report):
    outcome = report(counted("checkpointing"))
    # Of the steps 1 to 4, the second was counted, and the third follows it.
    assert outcome.runs.run.tolist() == [0, 2, 3]
    assert outcome.runs.step_us.notna().tolist() == [False, False, True]
    assert on_the_roofline(outcome) > 0.97
    rows = outcome.table("roofline")
    [up] = rows[rows.path.str.fullmatch(r"Llama.*layers\.1\.mlp\.up_proj", na=False)].flops
    assert up == 2 * 8192 * 2048 * 5632
    assert not outcome.kernels.path.str.contains("aten::|tracefold").any()

    step = only(outcome)
    assert step.model_flops == pytest.approx(LLAMA_FLOPS, rel=1e-4)
    # Checkpointing repeats the layers but for their last product, and attention's backward half.
    attention = 3 * 4 * 2048 * 8 * (1024 * 1025 // 2)
    again = 2 * 8192 * 3 * (2 * 2048 * 2048 + 2 * 2048 * 512 + 2 * 2048 * 5632) + 1.5 * attention
    assert step.hfu / step.mfu == pytest.approx(1 + again / LLAMA_FLOPS, rel=1e-3)


def test_each_gemm_is_held_against_the_16_bit_peak_and_against_its_own(report):
    outcome = report(counted("operators"))
    bf16, fp8 = 3 * 2 * 4096 * (1024 * 2048 + 32 * 2048 * 2048), 2 * 2048 * 8192 * 4096
    step, rows = only(outcome), outcome.table("roofline").set_index("path")
    assert step.model_flops == bf16 + fp8
    assert step.at_peak_us == pytest.approx((bf16 / H200_BF16 + fp8 / 1978.9e12) * 1e6)
    assert step.mfu == pytest.approx((bf16 + fp8) / H200_BF16 / step.step_us * 1e6)
    assert step.mfu_of_dtype == pytest.approx(step.at_peak_us / step.step_us)
    parameters = 8192 * 1024 + 8 * 2048 * 1024 + 32 * 2048 * 2048
    assert rows.bytes["optimizer"] == pytest.approx(7 * 2 * parameters, rel=1e-4)
    assert rows.kernels["Net / scaled"] == "cuBLASGemm 99%, Memset 1%"


def test_a_capture_that_ends_in_its_counted_step_is_whole(report):
    """The bundled capture of GPT-2 does, and its receipt says that it went well."""
    outcome = report(ROOT / "examples/gpt2/np1")
    assert not outcome.findings("cut_short")
    assert "<title>gpt2 (np1) " in (outcome.folder / "index.html").read_text()


def test_steps_of_another_size_do_not_take_the_counted_steps_work(report):
    outcome = report(counted("lengths"))
    step, runs = only(outcome), outcome.runs.set_index("run")
    assert step.model_flops == 5 * 2 * 4096 * 1024 * 4096  # The input needs no gradient.
    assert step.step_us == pytest.approx(runs.step_us[[1, 4, 6, 8]].mean())
    assert "4 of 6 steps" in step.note


def test_a_graphs_replays_have_the_work_of_its_recording(report):
    steps = report(counted("graph")).table("efficiency").set_index("problem")
    assert steps.model_flops["train mode=graph"] == 2 * 64 * (2 * 256 * 256 + 3 * 256)
    assert "counted no step of this kind" in steps.note["train"]


@pytest.mark.parametrize("loss", ["tracefold clock", "tracefold operators %"])
def test_a_capture_that_ends_before_its_counts_still_has_a_report(report, tmp_path, loss):
    last = f"SELECT max(rowid) FROM NVTX_EVENTS WHERE text LIKE '{loss}'"
    outcome = report(
        edited(counted("lengths"), tmp_path, f"DELETE FROM NVTX_EVENTS WHERE rowid = ({last})")
    )
    assert outcome.table("totals").mfu.isna().all()


def product(trace, us, m=4096, name="aten::mm"):
    with trace.range(f"{name}, sizes = [[{m}, 1000], [1000, 1000]]"):
        trace.kernel("gemm_bf16", us)


PEAKS = ["--peak-tflops=100", "--peak-tbps=1"]
AT_PEAK_US = 2 * 4096 * 1e6 / 100e12 * 1e6


def test_the_waterfall_of_a_synthetic_step(report, tmp_path):
    def step(trace, rank, run):
        product(trace, 100)
        product(trace, 5, m=1)  # Its traffic takes 2.004 µs, and its FLOPs 0.02.
        with trace.range("aten::relu, sizes = [[1000]]"):
            trace.kernel("relu_bf16", 30, gap_us=20)
        trace.collective(40)
        with trace.range("optimizer"):
            product(trace, 90)

    found = only(report(save_world(tmp_path, 1, step), *PEAKS))
    assert (found.step_us, found.idle_us, found.exposed_us) == pytest.approx((285, 20, 40))
    assert found.mfu == pytest.approx((AT_PEAK_US + 0.02) / 285)
    assert found.memory_bound_us == pytest.approx(30 + 2.004 - 0.02)
    assert found.below_roof_us == pytest.approx(100 - AT_PEAK_US + 5 - 2.004)
    assert (found.not_model_us, found.unknown_us) == pytest.approx((90, 0))


@pytest.mark.parametrize(("opaque_us", "note"), [(1, None), (50, "a lower bound"), (150, "60%")])
def test_unknown_products_make_mfu_a_lower_bound_and_then_unknown(
    report, tmp_path, opaque_us, note
):
    def step(trace, rank, run):
        with trace.range("mlp"):
            product(trace, 100)
            trace.kernel("my_own_gemm", opaque_us)

    outcome = report(save_world(tmp_path, 1, step), *PEAKS)
    total, is_known = only(outcome, "totals"), opaque_us < 100
    expected = AT_PEAK_US / (100 + opaque_us) if is_known else float("nan")
    assert total.mfu == pytest.approx(expected, nan_ok=True, abs=1e-6)
    assert note in total.mfu_note if note else total.mfu_note != total.mfu_note
    # Nor is anything said of a layer by the lesser part of its time.
    assert outcome.table("roofline_layers").saving_us.notna().any() == is_known


def test_a_model_that_runs_in_the_optimizers_closure_is_still_the_model(report, tmp_path):
    def step(trace, rank, run):
        with trace.range("Optimizer.step#AdamW.step"):
            product(trace, 100)
            with trace.range("backward"):
                product(trace, 100)

    assert only(report(save_world(tmp_path, 1, step), *PEAKS)).model_flops == 2 * 2 * 4096 * 1e6


@pytest.mark.parametrize(("grid", "is_lent"), [("gridX", True), ("gridX + 1", False)])
def test_a_step_lends_its_shapes_to_a_graph_with_the_same_launches(report, tmp_path, grid, is_lent):
    change = (
        f"DELETE FROM CUDA_GRAPH_NODE_EVENTS; UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET gridX = {grid}"
    )
    outcome = report(edited(counted("graph"), tmp_path, change), "--labels-from", counted("graph"))
    assert outcome.table("totals").mfu.notna().tolist() == [False, is_lent]


def test_a_dtensors_call_counts_this_ranks_part(report, tmp_path):
    def step(trace, rank, run):
        with trace.range("aten::mm, sizes = [[16384, 1000], [1000, 1000]]"):
            trace.kernel("copy_bf16", 1)
            product(trace, 400)

    assert only(report(save_world(tmp_path, 1, step), *PEAKS)).model_flops == 2 * 4096 * 1e6


def test_given_flops_and_tokens_are_shared_among_the_ranks(report, tmp_path):
    folder = save_world(tmp_path, 2, lambda trace, *_: trace.kernel("nvjet_tst_128x128", 1000))
    assert "no FLOPs are given" in report(folder).table("totals").mfu_note[0]
    given = ["--model-flops=1e12", "--tokens=step=4000"]
    steps = report(folder, *given, "--device=H200").table("efficiency")
    assert steps.mfu.tolist() == pytest.approx([0.5e12 / H200_BF16 / 1e-3] * 2)
    assert steps.tokens_per_s.tolist() == pytest.approx([2e6] * 2)
    nameless = report(folder, *given)
    assert nameless.table("totals").tflops.tolist() == [500, 500]
    assert "--device" in nameless.out
    too_many = report(folder, "--model-flops=1e13", "--device=H200")
    assert too_many.table("totals").mfu.isna().all()


def test_given_flops_must_say_of_which_problem(report):
    outcome = report(traces("prefill_eager"), "--model-flops=1e9", "--tokens=nothing=1")
    assert len(outcome.findings("unused_flops")) == 2
    assert outcome.table("totals").mfu.isna().all()


def test_a_served_step_takes_the_shapes_of_its_recording(report):
    folder = sample("public/kineto/vllm_mixed")
    lent = "--labels-from", folder / "graph_capture.json.gz"
    outcome = report(folder / "step.json.gz", *lent, "--device=MI300X")
    assert on_the_roofline(outcome) > 0.75
    # gpt-oss-20b: 24 layers, 4 of 32 experts. vLLM pads their widths of 2,880.
    dense = 2880 * (5120 + 4096 + 32)
    products = 2 * 8192 * 24 * (dense + 4 * 3 * 3072 * 2944) + 2 * 46 * 2880 * 201088
    pairs = 7671310 + 34489 - (7475785 + 37 - 8192) / 2
    assert only(outcome).model_flops == pytest.approx(products + 24 * 4 * 4096 * pairs)


def test_an_amd_trace_without_a_name_is_pointed_to_device_and_not_to_nsys(report):
    outcome = report(sample("public/kineto/vllm_mixed/step.json.gz"))
    assert "--device" in outcome.said("no_roof")
    assert outcome.findings("unlabelled_graphs")
    assert not any("nsys" in finding["text"] for finding in outcome.findings())

"""Finding runs and problems, with markers and without."""

import shutil
import uuid
from contextlib import nullcontext

import numpy as np
import pytest
from support.reports import edited, trace, traces
from support.synthetic import SyntheticTrace
from support.tools import sample

from tracefold.layers.names import plain_name


def test_a_kernel_of_every_third_run_gets_its_own_row(report):
    outcome = report(trace("varying"))
    rare = outcome.kernels.query("calls != runs")
    assert rare[["calls", "runs"]].values.tolist() == [[3, 10]] * 2  # one row, in both problems
    assert rare.row.nunique() == 1
    assert "only 3 of the 10 kept steps" in outcome.said("differing_runs")


def test_mean_and_spread_count_an_absent_kernel_as_zero(report, tmp_path):
    made, times = SyntheticTrace(), [4, 0, 10, 0]
    for run, time_us in enumerate(times):
        with made.range(f"step {run}"):
            made.kernel("always", 50)
            if time_us:
                made.kernel("sometimes", time_us)
    row = report(made.save(tmp_path / "t.sqlite")).kernels.iloc[1]
    assert [row.mean_us, row.std_us] == pytest.approx([np.mean(times), np.std(times, ddof=1)])


def test_a_program_that_died_is_reported_with_both_counts(report):
    outcome = report(trace("cut_short"))
    assert outcome.table("totals").runs.tolist() == [10, 5]
    assert "8 of its 13 announced steps" in outcome.said("cut_short")


def marked(counts, cut_last=False):
    made = SyntheticTrace()
    made.marker("args", {"warmup_times": 2, "run_times": 3})
    for problem, count in enumerate(counts):
        made.marker("problem_spec", {"ratio": problem})
        for run in range(count):
            with made.range("b=1 s=1 NP1"), made.range("[DG] hidden"):
                made.kernel("first", 10)
                with made.range("layer_wise_benchmarks ignore"):
                    made.kernel("flush", 100, stream=9)
                if not (cut_last and (problem, run) == (len(counts) - 1, count - 1)):
                    made.kernel("second", 5)
    return made


def test_ignored_work_is_outside_and_equal_titles_stay_apart(report, tmp_path):
    outcome = report(marked([5, 5]).save(tmp_path / "t.sqlite"))
    assert outcome.rows() == [("", "first", 10), ("", "second", 5)] * 2
    assert outcome.table("totals").problem.tolist() == ["b=1 s=1 NP1", "b=1 s=1 NP1 (2)"]
    coverage = outcome.table("coverage").iloc[0]
    assert (coverage.outside_ns, coverage.warmup_ns) == (10 * 100_000, 4 * 15_000)


def test_an_unfinished_last_run_does_not_lower_the_means(report, tmp_path):
    outcome = report(marked([4], cut_last=True).save(tmp_path / "t.sqlite"))
    assert outcome.rows() == [("", "first", 10), ("", "second", 5)]
    assert "unfinished" in outcome.said("cut_short")


def test_dying_in_a_warmup_costs_only_that_problem(report, tmp_path):
    outcome = report(marked([5, 1]).save(tmp_path / "t.sqlite"))
    assert len(outcome.table("totals")) == 1
    assert "1 of its 5 announced steps" in outcome.said("cut_short")


def test_training_steps_and_the_backward_pass_of_another_thread(report):
    outcome = report(trace("train_plain"))
    kernels = outcome.kernels
    assert set(zip(kernels.problem, kernels.runs, strict=True)) == {("step", 6)}
    backward_us = kernels[kernels.path.str.startswith("backward")].mean_us.sum()
    assert backward_us == pytest.approx(9000, rel=0.02)
    assert outcome.table("coverage").other_thread_ns[0] == pytest.approx(
        6e3 * backward_us, rel=0.01
    )
    assert not kernels.path.str.contains("prefetch").any()
    assert "forward / transformer.h.2 / transformer.h.2.ln_1" in set(kernels.path)
    assert '=optimizer <AdamW>, "fused"' in set(kernels.path)
    assert '''\n"'=optimizer <AdamW>, ""fused""",\n''' in outcome.tree()  # no formula


def test_the_step_flag_overrides_and_warmup_is_only_on_request(report):
    outcome = report(trace("train_plain"), "--step", "^forward$", "--warmup-times", "2")
    assert outcome.table("totals")[["problem", "runs"]].values.tolist() == [["forward", 4]]
    assert not outcome.kernels.path.str.contains("backward|step [0-9]").any()


@pytest.mark.parametrize(
    ("source", "runs"), [(trace("op_shapes"), 5), (traces("op_shapes_kineto"), 4)]
)
def test_shapes_and_serial_numbers_leave_the_names(source, runs, report):
    kernels = report(source).kernels
    assert set(kernels.runs) == set(kernels.calls) == {runs}
    outermost = kernels.path.str.split(" / ").str[0].unique().tolist()
    assert outermost == ["big_gemm", "skinny_gemm", "batched", "conv", "attention", "add"]
    assert not kernels.path.str.contains("op_id|sizes|seq").any()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("aten::mm, seq = 4, op_id = 7, sizes = [[8, 4], [4, 2]]", "aten::mm"),
        ("MmBackward0, op_id = 7", "MmBackward0"),
        ("TSL:XlaModule:#hlo_module=jit_step,program_id=12#", "XlaModule jit_step"),
        ("Thunk:#name=jit(f)/dot,hlo_op=fusion.1,unique_hlo_op_id=9#", "Thunk jit(f)/dot"),
        ("Thunk:#name=jit(f)/bst,btd->bsd/dot,hlo_op=dot.1#", "Thunk jit(f)/bst,btd->bsd/dot"),
        ("{'Module': 'model.layers.3', 'Inputs': [[8, 4096]]}", "model.layers.3"),
        ("matmul shape=(8, 4096)", "matmul"),
        ("linear [[8, 64], [64, 32]]", "linear"),
        ("layers[3]", "layers[3]"),
        ("FSDP::pre_forward (blocks.9)", "FSDP::pre_forward (blocks.9)"),
    ],
)
def test_plain_names(text, name):
    assert plain_name(text) == name


def test_numbers_that_tell_layers_apart_stay_and_others_go(report, tmp_path):
    made = SyntheticTrace()
    for run in range(4):
        with made.range(f"iter_{run}"):
            for layer in range(2):
                with made.range(f"layer {layer} request={100 + 2 * run + layer}"):
                    made.kernel("work", 5 + layer)
    rows = report(made.save(tmp_path / "t.sqlite")).rows()
    assert rows == [("layer 0 request", "work", 5), ("layer 1 request", "work", 6)]


def test_steps_win_over_a_loader_that_spans_them_and_an_inner_range_seen_more_often(
    report, tmp_path
):
    made = SyntheticTrace()
    with made.range("forward"):
        made.kernel("work", 100)
    for run in range(3):
        with made.range("load", thread=1), made.range(f"step {run}"), made.range("forward"):
            made.kernel("copy", 1, thread=1, stream=8)
            made.kernel("work", 100)
    outcome = report(made.save(tmp_path / "t.sqlite"))
    assert outcome.table("totals")[["problem", "runs"]].values.tolist() == [["step", 3]]
    assert outcome.rows() == [("forward", "work", 100), ("load", "copy", 1)]


def test_a_main_thread_that_launches_nothing_still_owns_the_steps(report, tmp_path):
    made = SyntheticTrace()
    for run in range(3):
        with made.range(f"train {run}"):
            for _ in range(2):
                with made.range("XlaModule:#hlo_module=jit_f,program_id=3#", thread=1):
                    made.kernel("work", 10, thread=1)
    assert report(made.save(tmp_path / "t.sqlite")).rows() == [("XlaModule jit_f", "work", 10)] * 2


@pytest.mark.parametrize("thread", [0, 1])
def test_xlas_autotuning_is_no_step_however_long_it_takes(report, tmp_path, thread):
    """In a real trace of eight JAX steps, it had 98% of the GPU time, on a pool of threads."""
    made = SyntheticTrace()
    outer = made.range("XlaCompile:#module=jit_train#") if thread == 0 else nullcontext()
    with outer:
        for _ in range(20):
            with made.range("XlaCompileBackend:#module=gemm_fusion,program_id=5#", thread=thread):
                pass
            with made.range("XlaModule:#hlo_module=gemm_fusion,program_id=5#", thread=thread):
                made.kernel("candidate", 100, thread=thread)
    for _ in range(4):
        with made.range("XlaModule:#hlo_module=jit_train,program_id=9#"):
            made.kernel("work", 10)
    outcome = report(made.save(tmp_path / "t.sqlite"))
    assert outcome.table("totals").values[0, 2:4].tolist() == ["XlaModule jit_train", 4]
    assert outcome.rows() == [("", "work", 10)]


def test_a_slow_first_run_is_flagged_and_kept(report, tmp_path):
    made = SyntheticTrace()
    for run, time_us in enumerate([260, 100, 101, 99]):
        with made.range(f"step {run}"):
            made.kernel("work", time_us)
    path = made.save(tmp_path / "t.sqlite")
    outcome = report(path)
    assert outcome.rows() == [("", "work", 140)]
    assert "--warmup-times 1" in outcome.said("slow_first_run")
    assert not report(path, "--warmup-times", "1").findings("slow_first_run")


@pytest.mark.parametrize(
    ("times_us", "kept"),
    [
        ([159, 235, 114, 114, 114, 116, 115, 115, 116, 115], 8),  # two public runs, in ms
        ([631, 276, 192, 192, 192, 192, 192, 192], 6),
        ([100, 150, 140, 100, 100, 100, 100, 100], 5),
        ([100, 180, 100, 100, 170, 100, 100, 100], 8),  # It comes again.
        ([100, 100, 180, 100, 100, 100, 100, 100], 8),  # The program had settled.
        ([100, 180, 100, 100, 100, 100], 6),  # Too few tell what is usual.
    ],
)
def test_steps_that_are_still_settling_are_warmup(times_us, kept, report, tmp_path):
    made = SyntheticTrace()
    for run, time_us in enumerate(times_us):
        with made.range(f"step {run}"):
            made.kernel("work", time_us)
    outcome = report(path := made.save(tmp_path / "t.sqlite"))
    assert outcome.rows() == [("", "work", pytest.approx(sum(times_us[-kept:]) / kept))]
    if kept < len(times_us):
        assert "slowest later step" in outcome.said("dropped_warmup")
        assert report(path, "--warmup-times", "0").table("totals").runs[0] == len(times_us)


def test_runs_that_compile_and_record_are_warmup_and_make_no_step_launch_bound(report, tmp_path):
    made = SyntheticTrace()
    for run, pause_us in enumerate([8_000_000, 30_000, 0, 0, 0, 0]):
        with made.range(f"step {run}"):
            made.kernel("work", 50)
            made.kernel("work", 50, gap_us=pause_us)
    path = made.save(tmp_path / "t.sqlite")
    outcome = report(path)
    assert outcome.table("totals")[["runs", "step_us"]].values.tolist() == [[4, 100]]
    assert outcome.table("coverage").warmup_ns[0] == 2 * 100_000
    assert "first 2 steps" in outcome.said("dropped_warmup")
    outcome = report(path, "--warmup-times", "0")
    assert "--warmup-times 2" in outcome.said("slow_first_run")
    assert "median is 100.0 µs" in outcome.out
    assert not outcome.findings("launch_bound")


@pytest.mark.parametrize(("name", "runs"), [("nccl_sizes", 3), ("mi250", 1), ("bert_mi300x", 1)])
def test_profiler_steps_are_runs(name, runs, report):
    totals = report(sample(f"public/kineto/{name}.json.gz")).table("totals")
    assert totals[["problem", "runs"]].values.tolist() == [["ProfilerStep", runs]]


def test_two_ranks_of_128_and_their_point_to_point_kernels(report, tmp_path):
    for rank in (0, 1):
        shutil.copy(sample(f"public/kineto/rank-{rank}.json.gz"), tmp_path)
    outcome = report(tmp_path)
    assert "126" in outcome.said("missing_ranks")
    # All are named SendRecv, and each rank lacks some that the other has.
    assert outcome.table("collectives").unmatched.str.contains("sequences").all()
    assert outcome.table("ranks").wait_us.isna().all()
    assert outcome.table("ranks").straggler.isna().all()


def steps_of(kernels_per_step, then=None):
    made = SyntheticTrace()
    for run, count in enumerate(kernels_per_step):
        with made.range(f"step {run}"):
            for name in "abcdefghijkl"[:count]:
                made.kernel(f"k{name}", 10)
    if then:
        made.kernel(then, 1)
    return made


@pytest.mark.parametrize(
    ("made", "runs", "said"),
    [
        (
            steps_of([12, 12, 12, 9]),
            3,
            ["cut_short"],
        ),  # nsys closed the last range as the capture stopped
        (
            steps_of([12, 12, 12, 9], then="save"),
            4,
            [],
        ),  # the program went on, so that run is whole
        (steps_of([12, 12, 1], then="save"), 2, ["short_step"]),
        (steps_of([12, 4], then="save"), 2, []),
    ],
)
def test_a_last_step_that_the_capture_cut_is_left_out(made, runs, said, report, tmp_path):
    outcome = report(made.save(tmp_path / "t.sqlite"))
    assert outcome.table("totals").runs.tolist() == [runs]
    assert [kind for kind in ("cut_short", "short_step") if outcome.findings(kind)] == said


def test_waiting_at_a_barrier_does_not_hide_the_steps(report, tmp_path):
    made = steps_of([3, 3, 3])
    made.collective(500_000)
    assert report(made.save(tmp_path / "t.sqlite")).table("totals").problem.tolist() == ["step"]


def test_steps_of_nothing_but_communication(report, tmp_path):
    made = SyntheticTrace()
    made.kernel("fill", 5)
    for run in range(3):
        with made.range(f"step {run}"):
            made.collective(100)
    assert report(made.save(tmp_path / "t.sqlite")).rows() == [("", "AllReduce", 100)]


def test_work_beside_the_runs_is_named(report):
    (finding,) = report(trace("train_plain"), "--step", "^backward").findings("outside_runs")
    assert finding["severity"] == "warning"
    assert "'step'" in finding["text"]


def test_overlapping_requests_are_not_the_steps(report, tmp_path):
    made = steps_of([2] * 6)
    thread = made.thread_id(0)
    for start in (990, 1050, 1120):
        made.ranges.append((start, start + 130, 60, f"request {start}", thread, 0, None))
    assert report(made.save(tmp_path / "t.sqlite")).table("totals").problem.tolist() == ["step"]


def test_runs_that_take_turns_over_layers_keep_their_numbers(report, tmp_path):
    made = SyntheticTrace()
    for run in range(4):
        with made.range("forward_step"):
            for layer in (0, 1):
                with made.range(f"layer {layer + 12 * (run % 2)}"):
                    made.kernel("work", 10)
    paths = set(report(made.save(tmp_path / "t.sqlite")).kernels.path)
    assert paths == {"layer 0", "layer 1", "layer 12", "layer 13"}


def marked_runs(recorded):
    """Two problems of 1 + 4 runs of 5 kernels, of which the trace keeps the `recorded` slice."""
    made = SyntheticTrace()
    made.marker("args", {"warmup_times": 1, "run_times": 4})
    for batch in (1, 2):
        made.marker("problem_spec", {"batch": batch})
        for _ in range(5):
            with made.range(f"b={batch} s=1 "):
                for _ in range(5):
                    made.kernel("work", 10 * batch)
    made.kernels = made.kernels[recorded]
    return made


@pytest.mark.parametrize(
    ("recorded", "runs"),
    [
        (slice(None, 44), {50: 4, 100: 2}),  # ends inside the second problem's fourth run
        (slice(None, 40), {50: 4, 100: 2}),
        (slice(None, 19), {50: 2}),
        (slice(11, None), {50: 2, 100: 4}),  # begins inside the first problem's third run
    ],
)
def test_runs_whose_gpu_work_was_not_recorded_do_not_lower_the_means(
    recorded, runs, report, tmp_path
):
    outcome = report(marked_runs(recorded).save(tmp_path / "t.sqlite"))
    assert outcome.table("totals").set_index("total_us").runs.to_dict() == runs
    assert outcome.findings("cut_short")


def test_a_real_step_whose_last_gpu_work_was_not_recorded(report, tmp_path):
    kernels = "CUPTI_ACTIVITY_KIND_KERNEL"
    cut = f"(SELECT start FROM {kernels} ORDER BY start DESC LIMIT 1 OFFSET 100)"
    tables = ("CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET", kernels)
    sql = "".join(f"DELETE FROM {table} WHERE start > {cut};" for table in tables)
    kernels = report(edited(trace("train_plain"), tmp_path, sql)).kernels
    assert set(kernels.runs) == set(kernels.calls) == {5}  # of 6 steps


def test_hexadecimal_ids_are_serial_numbers(report, tmp_path):
    made = SyntheticTrace()
    for run in range(3):
        key = uuid.uuid5(uuid.NAMESPACE_OID, str(run))
        with made.range(f"request {key}"), made.range(f"decode cmpl-{key.hex}"):
            made.kernel("work", 5)
    outcome = report(made.save(tmp_path / "t.sqlite"))
    assert outcome.table("totals")[["problem", "runs"]].values.tolist() == [["request", 3]]
    assert outcome.rows() == [("decode cmpl", "work", 5)]


@pytest.mark.parametrize(
    "names",
    [
        ["nvte_cublas_gemm"] * 3,
        [f"## Call CompiledFxGraph f{letter * 51} ##" for letter in "xyz"],
    ],
)
def test_library_calls_and_different_compiled_graphs_are_no_steps(names, report, tmp_path):
    made = SyntheticTrace()
    for name in names:
        with made.range(name):
            made.kernel("work", 5)
    assert report(made.save(tmp_path / "t.sqlite")).table("totals").problem[0] == "whole trace"


def test_a_run_whose_launches_are_missing_does_not_lower_the_means(report, tmp_path):
    made = marked_runs(slice(None))
    del made.calls[10:15]  # those of the third run
    totals = report(made.save(tmp_path / "t.sqlite")).table("totals")
    assert totals[["total_us", "runs"]].values.tolist() == [[50, 3], [100, 4]]


def test_a_thread_per_step(report, tmp_path):
    made = SyntheticTrace()
    for run in range(2000):
        with made.range(f"request {run}", thread=run + 1):
            made.kernel("own", 5, thread=run + 1)
            made.kernel("helper", 7)
    assert report(made.save(tmp_path / "t.sqlite")).rows() == [("", "own", 5), ("", "helper", 7)]


def test_decimals_of_any_spelling_are_one_number(report, tmp_path):
    made = SyntheticTrace()
    for run, rate in enumerate([1e-05, 0.0001, -0.5, 1]):
        with made.range(f"step {run} lr={rate}"), made.range(f"layers.0.1 ({run},) loss: {rate}"):
            made.kernel("work", 5)
    outcome = report(made.save(tmp_path / "t.sqlite"))
    assert outcome.table("totals").runs.tolist() == [4]
    assert outcome.rows() == [("layers.0.1 loss", "work", 5)]

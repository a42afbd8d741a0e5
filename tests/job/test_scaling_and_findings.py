import pytest
from support.reports import trace
from support.synthetic import save_world

from tracefold.core.findings import rank_list


@pytest.fixture
def sweep(tmp_path):
    """The MLP scales perfectly, the norm not at all, and communication is new: 900, 550, 350 µs."""
    for size in (1, 2, 4):

        def step(made, rank, run, size=size):
            with made.range("mlp"):
                made.kernel("gemm", 800 / size)
            with made.range("norm"):
                made.kernel("layer_norm", 100)
            if size > 1:
                with made.range("sync"):
                    made.collective(50, 7)

        save_world(tmp_path / "traces", size, step)
    return tmp_path / "traces"


def test_strong_scaling_and_the_layers_that_stop_it(sweep, report):
    outcome = report(sweep)
    table = outcome.table("scaling")
    total = table.query("level == 'total'")
    assert total.speedup.tolist() == pytest.approx([1, 900 / 550, 900 / 350])
    assert total.efficiency.tolist() == pytest.approx([1, 450 / 550, 225 / 350])
    layers = table.query("level == 'layer' and world_size == 4").set_index("path")
    assert layers.lost_us.to_dict() == {"mlp": 0, "norm": 75, "sync": 50}
    assert table.query("level == 'kernel' and path == 'sync'").time_us.isna().tolist() == [1, 0, 0]
    assert "efficiency of 64%" in outcome.said("scaling")
    assert "norm (75.0 µs), exposed communication (50.0 µs;" in outcome.said("scaling")


def test_weak_scaling(sweep, report):
    norm = (
        report(sweep, "--scaling", "weak")
        .table("scaling")
        .query("level == 'layer' and path == 'norm'")
    )
    assert norm.efficiency.tolist() == [1, 1, 1]
    assert norm.speedup.tolist() == [1, 2, 4]


def test_eager_launches_are_launch_bound_and_graphs_are_not(report):
    # parse.py's table has Space 541.0 of Total 853.5.
    assert "541.0 µs, 63%" in report(trace("prefill_eager")).said("launch_bound")
    assert not report(trace("decode_graph")).findings("launch_bound")
    assert not report(trace("decode_graph"), "--module", "Attention").findings("launch_bound")


@pytest.mark.parametrize(("swing_us", "kernels"), [(80, ["wobbly"]), (2, [])])
def test_an_unsteady_row(swing_us, kernels, report, tmp_path):
    def step(made, rank, run):
        made.kernel("gemm", 500)
        made.kernel("wobbly", 50 + swing_us * (run % 2))

    found = report(save_world(tmp_path, 1, step)).findings("unsteady_row")
    assert [finding["kernel"] for finding in found] == kernels


def test_a_problem_that_some_ranks_lack(report, tmp_path):
    save_world(tmp_path, 2, lambda made, rank, run: made.kernel("gemm", 5), ranks=[0])
    save_world(tmp_path, 2, lambda made, rank, run: made.kernel("gemm", 5), runs=1, ranks=[1])
    assert "step is absent from rank 1" in report(tmp_path).said("missing_problem")


def test_rank_lists():
    assert rank_list([3]) == "rank 3"
    assert rank_list([0, 1, 3, range(4, 128)]) == "ranks 0, 1, 3–127"
    assert rank_list(range(0, 10, 2), most=2) == "ranks 0, 2 and 3 more"


def test_scaling_blames_gaps_and_not_hidden_communication(report, tmp_path):
    for size in (1, 4):

        def step(made, rank, run, size=size):
            made.free_ns[0, 8] = made.free_ns.setdefault((0, 7), 0)
            made.kernel("gemm", 2000 / size)
            made.kernel("gemm", 2000 / size, gap_us=300 * (size > 1))
            if size > 1:
                made.collective(450, 7, stream=8)

        save_world(tmp_path, size, step)
    said = report(tmp_path).said("scaling")
    assert said.endswith("It loses 300.0 µs per step, above all in idle time (300.0 µs).")


def test_a_cpu_that_runs_ahead_is_not_launch_bound(report, tmp_path):
    def step(made, rank, run):
        made.kernel("prefetch", 10, stream=8)
        made.kernel("gemm", 10_000)

    outcome = report(save_world(tmp_path, 1, step))
    assert not outcome.findings("launch_bound")
    assert "one ends every 10.0 ms" in outcome.said("overlapping_runs")

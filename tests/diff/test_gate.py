"""The gate: on measured faults, on synthetic steps, and in simulation."""

import runpy

import numpy as np
import pytest
from support.stalls import stalling
from support.synthetic import SyntheticTrace, save_world
from support.tools import DATA, ROOT, sample
from support.versions import row

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/gate.py"))
UNEVEN = DATA / "field/uneven_steps"


@pytest.mark.parametrize(
    ("base", "new", "status", "percent"),  # the percentages are by the host's clock
    [("item", "gc", 1, 77), ("item", "loader", 1, 35.5), ("clean", "hidden_loader", 0, -1.2)],
)
def test_faults_between_steps(base, new, status, percent, diff, nsys):
    sides = (sample(f"traces/causes/{name}.nsys-rep") for name in (base, new))
    done = diff(*sides, "--fail-above", 2)
    (total,) = done.table("diff_totals").itertuples()
    assert (done.status, total.change_percent) == (status, pytest.approx(percent, abs=1))
    assert (total.base_us, total.new_us) == (total.base_step_us, total.new_step_us)
    assert total.idle_change_us == pytest.approx(total.change_us, abs=400)
    assert f"{total.idle_change_us:+,.1f}" in done.stdout


@pytest.mark.parametrize(
    ("base", "new", "told"),
    [
        ("clean", "item", "due to a new sync under log"),
        ("syncs", "clean", "due to a removed sync under grad_norms"),
        ("item", "loader", "under data |"),  # Both sides read the loss.
    ],
)
def test_idle_time_is_put_down_to_a_sync_that_only_one_side_has(base, new, told, diff, nsys):
    done = diff(*(sample(f"traces/causes/{name}.nsys-rep") for name in (base, new)))
    assert told in next(line for line in done.stdout.splitlines() if "idle, mostly" in line)


def test_more_loader_workers_are_a_gain(diff):
    before, after = (
        min(sample(f"public/kineto/resnet_workers_{workers}").iterdir()) for workers in (0, 4)
    )
    (total,) = diff(before, after).table("diff_totals").itertuples()
    assert total.change_percent == pytest.approx(100 * (133 / 175 - 1), abs=1)
    assert total.verdict != "slower" and total.new_total_us > total.base_total_us


def test_the_same_requests_40_percent_slower_fail(diff):
    done = diff(UNEVEN / "before.sqlite", UNEVEN / "after.sqlite", "--fail-above", 5)
    (total,) = done.table("diff_totals").itertuples()
    assert (done.status, total.paired) == (1, True)
    assert total.change_percent == pytest.approx(40, abs=0.1)
    assert len(done.significant()) == len(done.table())


def test_the_change_in_exposed_communication(diff, tmp_path):
    def side(name, stream):
        def step(trace, rank, run):
            trace.free_ns[0, 9] = trace.free_ns.setdefault((0, 7), 0)
            trace.kernel("gemm", 100)
            trace.collective(40, stream=stream)

        return save_world(tmp_path / name, 2, step)

    done = diff(side("hidden", 9), side("exposed", 7))
    (total,) = done.table("diff_totals").itertuples()
    assert (total.change_us, total.exposed_change_us, total.idle_change_us) == (40, 40, 0)
    assert "exposed communication" in done.stdout and done.significant().empty


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize(
    ("std_us", "rise_us", "status", "said"),
    [
        (1, 4, 0, "Gate passed"),
        (1, 6, 1, "Gate failed"),
        (20, 10, 2, "More steps would settle it"),
        (40, -3, 2, "could hide a rise of 25%"),
    ],
)
def test_the_four_outcomes(format_version, std_us, rise_us, status, said, diff, results):
    options = {"total_std_us": std_us, "format_version": format_version}
    sides = (results([row("p", "a", 90)], space_us=10 + us, **options) for us in (0, rise_us))
    done = diff(*sides, "--fail-above", 5)
    assert done.status == status and said in done.stdout


def test_slower_kernels_that_gaps_take_up_pass_and_are_named(diff, results):
    base, new = (results([row("p", "a", us)], space_us=1000 - us) for us in (100, 200))
    done = diff(base, new, "--fail-above", 1)
    assert done.status == 0 and "take that up" in done.notes


def test_a_run_that_compiles_does_not_blind_the_gate(diff, tmp_path):
    def side(name, first_us, later_us):
        def step(trace, rank, run):
            trace.kernel("work", later_us if run > 1 else first_us)

        return save_world(tmp_path / name, 1, step)

    # The steps are 30% slower, and yet the mean of all runs has fallen.
    base, new = side("base", 90_000, 100), side("new", 80_000, 130)
    assert diff(base, new, "--fail-above", 5).status == 1
    done = diff(base, new, "--fail-above", 5, "--warmup-times", 0)
    assert "In new: The first 2 kept steps" in done.notes


@pytest.mark.parametrize("steps", SIMULATION["STEPS"])
@pytest.mark.parametrize("kind", SIMULATION["KINDS"].values())
def test_simulated_errors_stay_under_one_percent(kind, steps):
    assert SIMULATION["rates"](kind, steps, 0)["failed"] <= 0.01
    assert SIMULATION["rates"](kind, steps, 5 * SIMULATION["LIMIT_PERCENT"])["passed"] <= 0.01


def test_the_docs_have_the_simulations_table():
    for table in ("table", "recurring_table", "captures_table"):
        assert SIMULATION[table]() in (ROOT / "docs/diff.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", SIMULATION["KINDS"].values())
def test_the_command_decides_as_the_simulation_does(kind, diff, tmp_path):
    times_us = kind(np.random.default_rng(1), 4, 10).round(3)
    times_us[1, ::2] *= 1.1
    expected = SIMULATION["outcomes"](kind, *times_us)
    for trial, outcome in enumerate(expected):
        sides = []
        for name, own_us in zip("ab", times_us[:, trial], strict=True):

            def step(trace, rank, run, own_us=own_us):
                time_us = own_us[run - 1] if run else own_us.min()  # the first has no step time
                work_us = time_us if kind in SIMULATION["WORKING"] else own_us.min()
                trace.kernel("work", work_us, gap_us=time_us - work_us)

            sides.append(save_world(tmp_path / f"{name}{trial}", 1, step, runs=11))
        done = diff(*sides, "--fail-above", SIMULATION["LIMIT_PERCENT"], "--warmup-times", 0)
        assert done.status == {"passed": 0, "failed": 1}.get(outcome, 2)


@pytest.mark.parametrize(("stalled", "passes"), [((7,), True), ((7, 17), False), ((0, 10), False)])
def test_one_stall_passes_and_recurring_ones_do_not(stalled, passes, diff, tmp_path):
    base, new = (
        stalling(tmp_path / name, lambda _, run, at=at: 9000 * (run in at))
        for name, at in (("base", ()), ("new", stalled))
    )
    done = diff(base, new, "--fail-above", 2)
    (total,) = done.table("diff_totals").itertuples()
    assert (done.status == 0, total.new_stall_us > 9000) == (passes, passes)
    assert (total.base_stall_us, total.new_recurring_stalls) == (
        0,
        np.count_nonzero(stalled) * (not passes),
    )
    assert "loader" in done.notes and "stalls" in done.stdout


def test_a_slow_kind_of_step_that_becomes_more_frequent(diff, tmp_path):
    def side(name, every):
        def step(trace, rank, run):
            trace.kernel(*(("gemm_large", 500) if run % every == 1 else ("gemm_small", 100)))

        return save_world(tmp_path / name, 1, step, runs=40)

    done = diff(side("base", 10), side("new", 2), "--fail-above", 2)
    assert done.status == 2 and "more frequent in new" in done.stderr


def test_other_sizes_in_a_bucket_are_no_slowdown(diff, tmp_path):
    def side(name, more):
        made = SyntheticTrace()
        for batch in [*range(1, 65)] * 2 + more:
            with made.range(f"step[DECODE bs={batch}]"):
                made.kernel("gemm", 100 + 10 * batch)
        return made.save(tmp_path / name / "t.sqlite")

    done = diff(side("base", []), side("new", [64] * 100), "--fail-above", 2)
    assert done.status == 2 and "do not pair up" in done.stderr


@pytest.mark.parametrize(("new_us", "verdict"), [(9000, "within spread"), (6000, "faster")])
def test_steps_that_take_turns_are_no_noise(new_us, verdict, diff, tmp_path):
    """Four workers deliver together, so every fourth step waits. The sides begin out of turn."""

    def loop(name, wait_us, turn):
        return stalling(tmp_path / name, lambda rank, run: wait_us * (run % 4 == turn) + run % 3)

    done = diff(loop("base", 9000, 1), loop("new", new_us, 2))
    assert done.table("diff_totals").verdict.tolist() == [verdict]

"""Step time and idle time, against the host's clock and against a count of microseconds."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest
from support.reports import trace
from support.synthetic import SyntheticTrace, save_world
from support.tools import DATA, sample

CAUSES = "clean item hidden_loader loader gc syncs pageable pinned empty_cache tiny"


@pytest.mark.parametrize(
    "name",
    [f"causes/{name}.nsys-rep" for name in CAUSES.split()]
    + [f"causes_kineto/{name}.json.gz" for name in ("clean", "item", "loader", "syncs")],
)
def test_the_step_time_is_the_hosts(name, report, nsys):
    path = sample(f"traces/{name}")
    # By the host's clock, hidden_loader's first step alone pays for the loader.
    truth = json.loads(path.with_name("truth.json").read_text()) | {"hidden_loader": 41_200}
    (step_us,) = report(path).table("totals").step_us
    assert step_us == pytest.approx(truth[path.name.split(".")[0]], rel=0.02)


@pytest.mark.parametrize(
    ("name", "step_ms"), [("resnet_workers_0", 175), ("resnet_workers_4", 133)]
)
def test_a_public_loader(name, step_ms, report):
    totals = report(min(sample(f"public/kineto/{name}").iterdir())).table("totals")
    assert totals.step_us[0] == pytest.approx(1000 * step_ms, rel=0.01)


def test_public_steps_that_overlap(report):
    outcome = report(sample("public/kineto/overlapping_steps.json.gz"))
    (totals,) = outcome.table("totals").itertuples()
    assert [totals.step_us, totals.idle_us] == pytest.approx([215_000, 139_000], rel=0.01)
    assert totals.total_us > 1.5 * totals.step_us
    assert "65% of each step" in outcome.said("launch_bound")


def test_the_time_between_steps_is_a_row_but_not_in_the_tree_csv(report, tmp_path):
    def step(made, rank, run):
        made.kernel("gemm", 100 if run else 160, gap_us=300)

    outcome = report("--file-path", *save_world(tmp_path, 1, step).iterdir())
    closing = [line.rsplit(maxsplit=1) for line in outcome.out.split("\n\n")[0].splitlines()[-4:]]
    assert closing == [
        ["Total", "110.0"],
        ["Between steps", "300.0"],
        ["First-step correction", "-10.0"],
        ["Step time", "400.0"],
    ]
    assert outcome.tree().splitlines()[-1] == "Total,110.0"
    assert "300.0 µs, 75% of each step" in outcome.said("launch_bound")


def test_with_markers_and_in_a_lone_run_it_is_total(report, tmp_path):
    lone = save_world(tmp_path, 1, lambda made, rank, run: made.kernel("gemm", 5), runs=1)
    for source in (trace("prefill_eager"), *lone.iterdir()):
        outcome = report("--file-path", source)
        totals = outcome.table("totals")
        assert totals.step_us.tolist() == totals.total_us.tolist()
        assert "Between steps" not in outcome.out


def test_a_checkpoint_beside_the_steps_is_in_none_of_their_times(report, tmp_path):
    def step(made, rank, run):
        made.kernel("gemm", 100)
        if run == 2:
            made.kernel("offload", 900, thread=1, stream=9)

    runs = report(save_world(tmp_path, 1, step)).runs
    assert runs.step_us.tolist() == pytest.approx([np.nan] + [100] * 5, nan_ok=True)


@pytest.mark.parametrize("seed", range(20))
def test_random_steps_against_a_count_of_microseconds(seed, report, tmp_path):
    rng, made = random.Random(seed), SyntheticTrace()
    made.free_ns = {(0, stream): 5000 for stream in range(3)}
    ends_us = []
    for run in range(5):
        with made.range(f"step {run}"):
            for _ in range(6):
                where = {"stream": rng.randrange(3), "gap_us": rng.randrange(30)}
                launch = rng.choice([made.collective, lambda us, **w: made.kernel("gemm", us, **w)])
                launch(rng.randint(1, 30), **where)
        ends_us.append(max(end for _, end, *_ in made.kernels[-6:]) // 1000)
        made.kernel("outside", rng.randint(1, 9), stream=rng.randrange(3))
    outcome = report(made.save(tmp_path / "t.sqlite"), "--step", "step", "--warmup-times", 0)

    computes, talks = np.zeros((2, 2000), bool)
    for start, end, *_, name, _ in made.kernels:
        is_compute = name in (made.string("gemm"), made.string("outside"))
        (computes if is_compute else talks)[start // 1000 : end // 1000] = True
    edges = np.maximum.accumulate(ends_us)
    expected = [
        [end - start, (~computes & ~talks)[start:end].sum(), (talks & ~computes)[start:end].sum()]
        for start, end in pairwise(edges)
    ]
    runs = outcome.runs
    assert runs[["step_us", "idle_us", "exposed_us"]][1:].values.tolist() == expected
    assert runs.run.tolist() == list(range(5)) and np.isnan(runs.step_us[0])


@pytest.mark.parametrize(
    ("runs", "samples"), [(6, list(range(10, 16))), (64, np.arange(32) * 2 + 10.5)]
)
def test_a_rows_samples_are_its_runs_or_the_means_of_neighbours(runs, samples, report, tmp_path):
    folder = save_world(tmp_path, 1, lambda made, rank, run: made.kernel("gemm", 10 + run), runs)
    assert report(folder).kernels.samples_us[0].tolist() == list(samples)


def test_a_kernel_that_starts_early_is_charged_its_own_time(report):
    outcome = report(DATA / "field/pdl_same_stream")
    norms = outcome.kernels.query("family == 'norm'")
    # Its 10 µs, and the 1 µs after its predecessor that would otherwise be a gap.
    assert set(norms.own_us) == {11} and set(norms.mean_us) == {90}
    # Of the 464 µs in which a kernel runs, 400 are in GEMMs and 44 in norms.
    assert "GEMM 400.0 µs" in (text := " ".join(outcome.out.split())) and "norm 44.0 µs" in text

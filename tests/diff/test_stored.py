"""Stored results: each format must open in every release. Never write its folder again."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support.tools import DATA
from support.versions import row

from tracefold.diff.gate import exit_status_of, read_outcome
from tracefold.results.load import ESSENTIAL, open_results

FORMAT_1 = DATA / "results_format_1"
FORMAT_2 = DATA / "results_format_2"
TRACES = DATA / "traces/straggler"


def test_format_1_opens_whole():
    stored = open_results(FORMAT_1)
    assert stored.manifest.format_version == 1
    # Its pages were left out for their size. They stand alone, and no release reads them.
    listed = {name for name in stored.manifest.files if not name.endswith(".html")}
    assert {path.name for path in FORMAT_1.iterdir()} == {"results.json", *listed}
    tables = {name: stored.table(name) for name in stored.manifest.files if name.endswith(".csv")}
    # Rank 2 of these four ranks runs an extra spin_kernel of 10 ms under MoE.
    assert tables["totals.csv"]["rank"].tolist() == [0, 1, 2, 3]
    assert tables["ranks.csv"]["straggler"].tolist() == [False, False, True, False]
    (spin,) = stored.kernels(rank=2).query("kernel == 'spin_kernel'").itertuples()
    assert (spin.path, spin.mean_us) == (("DecoderLayer", "MoE"), pytest.approx(10_000, rel=0.02))
    sums_us = stored.kernels().groupby("rank")["mean_us"].sum()
    assert sums_us.tolist() == pytest.approx(tables["totals.csv"]["kernels_us"].tolist())
    assert [f.rank for f in stored.findings() if f.kind == "straggler"] == [2]


def test_three_files_of_format_1_are_a_baseline_for_todays_analysis(diff, tmp_path):
    (tmp_path / "baseline").mkdir()
    for name in ESSENTIAL:
        shutil.copy(FORMAT_1 / name, tmp_path / "baseline")
    for baseline in (FORMAT_1, tmp_path / "baseline"):
        done = diff(baseline, TRACES, "--fail-above", 0)
        assert done.status == 0 and not done.table()["change_us"].any()
    assert sorted(path.name for path in (tmp_path / "baseline").iterdir()) == sorted(ESSENTIAL)


def test_format_2_opens_whole_and_compares_in_pairs(diff):
    stored = open_results(FORMAT_2)
    listed = {name for name in stored.manifest.files if not name.endswith(".html")}
    assert {path.name for path in FORMAT_2.iterdir()} == {"results.json", *listed}
    (totals,) = stored.table("totals.csv").itertuples()
    runs, kernels = stored.runs(), stored.kernels()
    assert [runs.step_us.mean(), runs.total_us.mean()] == pytest.approx(
        [totals.step_us, totals.total_us]
    )
    assert np.sum(kernels.samples_us.tolist(), axis=0) == pytest.approx(runs.kernels_us, rel=1e-5)
    assert stored.manifest.provenance[0].gpus == ["NVIDIA H200"]
    done = diff(FORMAT_2, DATA / "traces/train_plain", "--fail-above", 1)
    assert done.status == 0 and done.table("diff_totals").paired.all()
    assert "NVIDIA H200" in done.stdout


def test_format_1_is_compared_on_total_since_it_has_no_step_time(diff, results):
    new = results([row("p", "a", 100)])
    totals = new / "totals.csv"
    pd.read_csv(totals).assign(step_us=900).to_csv(totals, index=False)
    done = diff(results([row("p", "a", 100)], format_version=1), new, "--fail-above", 5)
    (total,) = done.table("diff_totals").itertuples()
    assert (done.status, total.change_us, total.new_step_us) == (0, 0, 900)
    assert np.isnan(total.base_step_us) and "no step time" in done.notes


def test_a_comparison_of_format_1_opens():
    outcome = read_outcome(DATA / "comparison_format_1")
    assert (outcome.format_version, outcome.gate, outcome.fail_above) == (1, "failed", 5)
    assert exit_status_of(outcome) == 1 and outcome.findings


def test_step_times_that_are_not_the_totals_are_refused(diff, tmp_path):
    damaged = shutil.copytree(FORMAT_2, tmp_path / "damaged")
    pq.write_table(pq.read_table(damaged / "runs.parquet").slice(2), damaged / "runs.parquet")
    done = diff(damaged, FORMAT_2)
    assert done.status == 2 and "runs.parquet" in done.stderr


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def rewrite_kernels(change):
    def edit(folder):
        pq.write_table(
            change(pq.read_table(folder / "kernels.parquet")), folder / "kernels.parquet"
        )

    return edit


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (rewrite("results.json", lambda b: b.replace(b'version": 2', b'version": 99')), "newer"),
        (rewrite("results.json", lambda b: b.replace(b"true", b"false")), "incomplete"),
        (rewrite("results.json", lambda b: b[:20]), "results.json"),
        (lambda folder: (folder / "results.json").unlink(), "no results.json"),
        (lambda folder: (folder / "kernels.parquet").unlink(), "no kernels.parquet"),
        (rewrite("kernels.parquet", lambda b: b[:-30]), "kernels.parquet"),
        (rewrite_kernels(lambda table: table.slice(1)), "do not add up"),
        (rewrite_kernels(lambda table: table.drop_columns("samples_us")), "kernels.parquet"),
        (rewrite("totals.csv", lambda b: b""), "totals.csv"),
        (rewrite("totals.csv", lambda b: b.replace(b",", b";")), "comma-separated"),
        (rewrite("totals.csv", lambda b: b[:-5]), "a number is missing"),
        (rewrite("totals.csv", lambda b: b + b.splitlines()[1]), "twice"),
    ],
)
def test_damaged_results_are_refused(diff, results, damage, said):
    whole, damaged = (results([row("p", "a", 10), row("p", "b", 10)]) for _ in range(2))
    damage(damaged)
    done = diff(damaged, whole)
    assert done.status == 2 and said in done.stderr and str(damaged) in done.stderr


def test_idle_times_saved_with_semicolons_are_named(diff, report):
    folder = report(DATA / "traces/prefill_eager").folder
    rewrite("idle.csv", lambda b: b.replace(b",", b";"))(folder)
    done = diff(folder, folder)
    assert done.status == 2 and "idle.csv: not as tracefold wrote it" in done.stderr


def test_titles_stay_text(diff, results):
    titles = ["=1+1", "NA", "007", "true", "'quoted", "a,b\n"]
    folder = results({(1, 0, title): [row("p", "a", 10)] for title in titles})
    assert open_results(folder).table("totals.csv")["problem"].tolist() == titles
    assert diff(folder, folder, "--fail-above", 0).status == 0


def test_a_users_own_results_json_beside_traces_is_no_manifest(diff, tmp_path):
    shutil.copytree(DATA / "traces/varying", tmp_path / "traces")
    (tmp_path / "traces/results.json").write_text('{"tokens_per_s": 1}')
    assert diff(tmp_path / "traces", tmp_path / "traces", "--fail-above", 0).status == 0


def test_a_comparison_never_writes_over_results(diff, results, tmp_path):
    stored = results([row("p", "a", 10)])
    done = diff(stored, stored, output=stored)
    assert done.status == 2 and not (stored / "index.html").exists()
    (tmp_path / "diff").mkdir()
    earlier = stored.rename(tmp_path / "diff/new_results")
    done = diff(earlier, TRACES)
    assert done.status == 2 and "write over" in done.stderr


def test_paths_that_hold_a_nameless_range_stay_apart(diff, results):
    rows = [row([None, name], "gemm", time_us) for name, time_us in (("a", 10), ("b", 20))]
    folder = results(rows)
    assert diff(folder, folder).table()["path"].tolist() == [" / a", " / b"]
    assert open_results(folder).kernels()["path"].tolist() == [(None, "a"), (None, "b")]


def test_format_3_opens_whole_and_compares_with_format_2(diff):
    stored = open_results(DATA / "results_format_3")
    listed = {name for name in stored.manifest.files if not name.endswith(".html")}
    assert {path.name for path in stored.folder.iterdir()} == {"results.json", *listed}
    assert stored.manifest.format_version == 3 and list(stored.workloads()) == ["step"]
    assert stored.runs().step_us.mean() == pytest.approx(stored.table("totals.csv").step_us[0])
    assert diff(FORMAT_2, stored.folder, "--fail-above", 1).status == 0

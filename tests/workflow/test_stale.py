"""No result is taken for current because of the target, a failure or lost records."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import capturing, forked
from support.reports import edited_copy, trace
from support.tools import DATA, ROOT
from support.versions import slow_down
from support.workflow import Project

IDLE = "Nothing to be done"
TOTALS = "results/e/totals.csv"


def replace(path, source):
    """By a file that is older than its results, as `rsync -a` does."""
    shutil.copyfile(source, path)
    os.utime(path, ns=(0, 0))


def verdicts(project):
    """The gate, and the files that say that it passed."""
    results = project.folder / "results"
    files = [*results.glob("c/[!.]*"), *results.glob("*.html")]
    passed = {str(f.relative_to(results)) for f in files if b"Gate passed" in f.read_bytes()}
    return json.loads((results / "c/diff.json").read_text())["gate"], passed


def test_a_gate_says_passed_only_of_todays_traces(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(trace("decode_graph"), tmp_path / name)
    experiments = {name: {"traces": name} for name in "ab"}
    comparisons = {"c": {"base": "a", "new": "b", "fail_above": 2}}
    project = Project(tmp_path, {"experiments": experiments, "comparisons": comparisons})
    passed = verdicts(project.run())
    assert passed[0] == "passed" and {"index.html", "c/index.html", "c/diff.md"} <= passed[1]

    comparisons["c"]["fail_above"] = 3
    project.run("-n", "comparisons")
    assert [project.jobs(rule) for rule in ("merge_and_report", "diff", "check_diff")] == [0, 1, 1]

    experiments["a"]["warmup_times"] = "hunter2"
    assert verdicts(project.run("-n", succeeds=False)) == passed
    assert verdicts(project.run(succeeds=False)) == ("unjudged", set())
    assert "hunter2" not in (tmp_path / "results/c/diff.md").read_text()
    experiments["a"] = {"command": "torchrun train.py --other swordfish", "world_sizes": 2}
    assert "swordfish" in project.run(succeeds=False).output
    assert "a/np2" in (said := (tmp_path / "results/c/diff.md").read_text())
    assert "swordfish" not in said + (tmp_path / "results/index.html").read_text()
    experiments["a"] = {"traces": "a"}
    assert verdicts(project.run()) == passed

    (tmp_path / "b" / trace("decode_graph").name).unlink()
    assert verdicts(project.run("-n", succeeds=False)) == passed
    assert verdicts(project.run(succeeds=False)) == ("unjudged", set())
    assert "b: no traces here" in (tmp_path / "results/c/diff.md").read_text()
    assert not (tmp_path / "results/c/diff.csv").exists()

    with edited_copy(trace("decode_graph"), tmp_path / "b") as database:
        slow_down(database, set(project.results("a").kernels["name"]), 1.5)
    shutil.rmtree(tmp_path / ".snakemake")
    assert "Gate failed" in project.run("comparisons", succeeds=False).output
    assert verdicts(project) == ("failed", set())


@pytest.fixture
def project(tmp_path):
    (tmp_path / "traces").mkdir()
    for size in (1, 4):
        shutil.copy(trace("decode_graph", size), tmp_path / "traces")
    return Project(tmp_path, {"experiments": {"e": {"traces": "traces"}}})


def test_a_file_target_follows_its_traces(project):
    # As the release before left it, with other content in the file of a shard's records.
    shutil.copytree(DATA / "results_format_2", project.folder / "results/e")
    (project.folder / "results/e/.tracefold/analyze").mkdir(parents=True)
    (project.folder / "results/e/.tracefold/analyze/np1_0.json").write_text('{"job": "a1"}')
    assert set(project.run(TOTALS).results("e").table("totals").world_size) == {1, 4}
    assert IDLE in project.run(TOTALS).output

    replace(project.folder / "traces/report_np1_rank0.sqlite", trace("varying"))
    assert project.run(TOTALS).jobs("analyze") == 1
    assert "b=64 s=1" in (project.folder / TOTALS).read_text()
    assert IDLE in project.run(TOTALS).output

    (project.folder / "traces/report_np4_rank0.sqlite").unlink()
    project.run("-n", TOTALS)
    assert (project.jobs("analyze"), project.jobs("merge_and_report")) == (0, 1)


def test_every_rule_follows_its_settings(project):
    (project.folder / "a.csv").write_text("x,flops,bytes,time_ns\n1,1e12,1e10,\n")
    project.config["rooflines"] = {"r": {"files": "a.csv", "device": "H200"}}
    project.run()
    rules = ("analyze", "merge_and_report", "check", "roofline", "overview")

    def planned():
        project.run("-n")
        return [rule for rule in rules if project.jobs(rule)]

    assert planned() == []
    project.config["rooflines"]["r"]["title"] = "Another"
    project.config["experiments"]["e"]["error_on_unknown_kernel"] = True
    assert planned() == ["check", "roofline", "overview"]
    project.config = {"experiments": {"e": {"traces": "traces"}}}
    assert planned() == ["overview"]
    project.config["experiments"]["e"]["warmup_times"] = 5
    assert planned() == ["analyze", "merge_and_report", "check", "overview"]
    shutil.rmtree(project.folder / ".snakemake/metadata")
    assert planned() == ["analyze", "merge_and_report", "check", "overview"]


def test_a_damaged_roofline_and_top_page_are_made_again(tmp_path, monkeypatch):
    monkeypatch.delenv("TESTS_WITHOUT_FIGURES")
    shutil.copytree(ROOT / "examples/roofline/sweep", tmp_path / "sweep")
    project = Project(tmp_path, {"rooflines": {"r": {"files": "sweep", "device": "H200"}}}).run()
    files = [tmp_path / "results" / n for n in ("index.html", "r/roofline.json", "r/roofline.png")]
    whole = list(map(Path.read_bytes, files))
    for file in files:
        file.write_bytes(bytes(100))
    project.run()
    assert list(map(Path.read_bytes, files)) == whole


def test_a_benchmarks_table_follows_its_keys_and_is_made_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # another model of GPU would measure again
    shutil.copytree(DATA / "captures_format_1", tmp_path / "captures")
    project = Project(tmp_path, {})
    arguments = ("results/conv/cases.csv", "--configfile", "captures/config.yaml")
    project.run(*arguments)
    assert IDLE in project.run("-n", *arguments).output
    project.run("-n", *arguments, "--config", "roof={device: H100 SXM}")
    assert (project.jobs("measure_benchmark"), project.jobs("report_benchmark")) == (0, 1)
    (tmp_path / "results/conv/cases.csv").write_text("")
    project.run("-n", *arguments)
    assert (project.jobs("measure_benchmark"), project.jobs("report_benchmark")) == (0, 1)


def test_a_users_rule_follows_the_traces_without_snakemakes_records(project):
    (project.folder / "Snakefile").write_text(f"""
from tracefold.resources import ROOT

module profiling:
    snakefile: ROOT / "Snakefile"
    config: {project.config}

use rule * from profiling as tracefold_*

onstart:
    profiling.onstart()
onsuccess:
    profiling.onsuccess()

rule mine:
    input: "{TOTALS}"
    output: "copy.csv"
    shell: "cp {{input}} {{output}}"
""")
    forked.snakemake("--cores", "2", "mine", cwd=project.folder).check_returncode()
    before = (project.folder / "copy.csv").read_text()
    replace(project.folder / "traces/report_np1_rank0.sqlite", trace("varying"))
    shutil.rmtree(project.folder / ".snakemake")
    top = shutil.copy(project.folder / "results/e/index.html", project.folder / "results")
    forked.snakemake("--cores", "2", "mine", cwd=project.folder).check_returncode()
    assert 'data-result="e"' in Path(top).read_text(encoding="utf-8")  # which only a hook wrote
    assert (
        before != (project.folder / "copy.csv").read_text() == (project.folder / TOTALS).read_text()
    )


def test_on_slurm_jobs_outlast_sacct_and_stand_until_their_trace_changes(cluster, tmp_path):
    project = capturing.Project(tmp_path, cluster.environment)
    report = Path(shutil.copy(trace("decode_graph"), tmp_path))
    project.configure({"experiments": {"e": {"traces": report.name}}})
    arguments = (TOTALS, "--profile", "slurm")
    page = f"Open {tmp_path}/results/e/index.html\n"
    # This Slurm keeps no accounts, so its sacct fails on every poll.
    first = project.snakemake(*arguments, "--slurm-status-command", "sacct")
    assert first.endswith(page) and first.count("sacct fails") == 1
    before = pd.read_csv(tmp_path / TOTALS)
    again = project.snakemake(*arguments)
    assert IDLE in again
    assert again.endswith(page)

    replace(report, trace("varying"))
    project.snakemake(*arguments)
    assert not pd.read_csv(tmp_path / TOTALS).total_us.equals(before.total_us)

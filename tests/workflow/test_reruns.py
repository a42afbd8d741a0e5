"""What a re-run redoes, through real Snakemake and real nsys."""

import os
import shutil

import pytest
from support.reports import edited, trace
from support.tools import ROOT, sample
from support.workflow import Project

RANKS = ["report_np1_rank0", "report_np2_rank0", "report_np2_rank1"]


@pytest.fixture(scope="module")
def project(nsys, tmp_path_factory):
    """One project for all tests. Each leaves it up to date."""
    folder = tmp_path_factory.mktemp("a project")
    (folder / "my traces").mkdir()
    for name in RANKS:
        shutil.copy(sample(f"traces/decode_graph/{name}.nsys-rep"), folder / "my traces")
    (folder / "rules.yaml").write_text("- {label: mine, family: gemm, contains: nothing}\n")
    config = {"experiments": {"e": {"traces": "my traces"}}, "kernel_rules": "rules.yaml"}
    (folder / "my traces").chmod(0o555)
    project = Project(folder, config).run()
    assert sorted(path.stem for path in (folder / "my traces").iterdir()) == RANKS
    (folder / "my traces").chmod(0o755)
    assert (project.jobs("export"), project.jobs("analyze")) == (2, 2)
    return project


def redone(project, **options):
    """The traces that a run exports, and those that it analyses."""
    before = [project.cached(".sqlite"), project.cached(".npz")]
    project.run(**options)
    after = [project.cached(".sqlite"), project.cached(".npz")]
    return [sorted(name for name, _ in now - then) for then, now in zip(before, after, strict=True)]


def test_the_rules_give_what_the_command_gives_and_then_nothing_runs(project, report):
    assert project.results("e").tree(2, 1) == report(trace("decode_graph", 2, 1)).tree(2, 1)
    assert "Nothing to be done" in project.run().output


def test_a_new_trace_and_a_changed_one_redo_their_ranks_and_the_merge(project, report):
    shutil.copy(trace("decode_graph", 4, 0), project.folder / "my traces")
    changed = project.folder / "my traces/report_np2_rank1.nsys-rep"
    changed.unlink()
    shutil.copy(sample("traces/straggler/report_np4_rank2.nsys-rep"), changed)
    os.utime(changed, ns=(0, 0))  # older than its results, as after `rsync -a`
    assert redone(project) == [["report_np2_rank1"], ["report_np2_rank1", "report_np4_rank0"]]
    assert [project.jobs(rule) for rule in ("export", "analyze", "merge_and_report")] == [1, 2, 1]
    assert "spin_kernel" in project.results("e").tree(2, 1)

    (project.folder / "my traces/report_np4_rank0.sqlite").unlink()
    assert redone(project) == [[], []]
    assert set(project.results("e").table("totals").world_size) == {1, 2}
    assert not (project.results("e").folder / "report_np4_rank0.csv").exists()


def test_changed_kernel_rules_redo_the_analysis_only(project):
    (project.folder / "rules.yaml").write_text("- {label: mine, family: gemm, contains: nvjet}\n")
    assert redone(project) == [[], RANKS]
    assert project.jobs("export") == 0
    assert "|--mine," in project.results("e").tree()


def test_changed_warmup_redoes_the_analysis_only(project):
    project.config["experiments"]["e"]["warmup_times"] = 5
    assert redone(project) == [[], RANKS]
    assert project.jobs("export") == 0
    assert set(project.results("e").table("totals").query("world_size == 1").runs) == {8}


def test_a_deleted_result_is_written_again(project):
    table = project.results("e").folder / "report_np2_rank0.csv"
    content = table.read_text()
    table.unlink()
    assert redone(project) == [[], []]
    assert table.read_text() == content


def test_a_new_version_redoes_the_analysis_only(project, tmp_path):
    for name in ("src", "rules", "config", "envs", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Snakefile", tmp_path)
    with (tmp_path / "src/tracefold/__init__.py").open("a") as module:
        module.write('__version__ = "99"\n')
    assert redone(project, env=os.environ | {"PYTHONPATH": str(tmp_path / "src")}) == [[], RANKS]
    assert project.jobs("export") == 0
    assert '"tracefold_version": "99"' in (project.results("e").folder / "results.json").read_text()


def test_a_bad_rank_fails_the_run_after_the_rest_is_reported(tmp_path):
    for rank in range(3):
        edited(trace("straggler", 4, rank), tmp_path / "traces", "")
    (tmp_path / "traces/report_np4_rank3.sqlite").write_bytes(b"")
    experiments = {"e": {"traces": "traces"}, "good": {"traces": str(trace("varying"))}}
    project = Project(tmp_path, {"experiments": experiments, "shard_size": 2})
    project.run(succeeds=False)
    assert project.jobs("export") == 0
    assert "report_np4_rank3.sqlite: the file is empty" in project.output
    assert project.results("e").table("coverage")["rank"].tolist() == [0, 1, 2]
    assert project.results("e").findings()[0]["kind"] == "broken_trace"
    assert project.results("good").findings("differing_runs")

    project.run(succeeds=False)  # and not "nothing to be done"
    edited(trace("straggler", 4, 3), tmp_path / "traces", "")
    assert redone(project) == [[], ["report_np4_rank3"]]
    assert not project.results("e").findings("broken_trace")


def test_1024_ranks_are_at_most_64_jobs(tmp_path):
    for rank in range(1024):
        (tmp_path / f"report_np1024_rank{rank}.nsys-rep").touch()
    project = Project(tmp_path, {"experiments": {"e": {"traces": "."}}}).run("--dry-run")
    assert project.jobs("export") == project.jobs("analyze") == 16
    assert project.jobs("total") <= 64

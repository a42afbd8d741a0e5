"""What a re-run redoes, through real Snakemake and real nsys."""

import os
import re
import shutil

import pytest
from support import forked
from support.reports import edited, trace, traces
from support.tools import REPORTS, ROOT
from support.workflow import Project

RANKS = ["report_np1_rank0", "report_np2_rank0", "report_np2_rank1"]


@pytest.fixture(scope="module")
def project(nsys, tmp_path_factory):
    """One project for all tests. Each leaves it up to date, until those of other releases."""
    folder = tmp_path_factory.mktemp("a project")
    (folder / "my traces").mkdir()
    for name in RANKS:
        shutil.copy(REPORTS / f"{name}.nsys-rep", folder / "my traces")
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
    before = [project.exports(), project.summaries()]
    project.run(**options)
    after = [project.exports(), project.summaries()]
    return [sorted(name for name, _ in now - then) for then, now in zip(before, after, strict=True)]


def test_the_rules_give_what_the_command_gives_and_then_nothing_runs(project, report):
    assert project.results("e").tree(2, 1) == report(REPORTS).tree(2, 1)
    assert "Nothing to be done" in project.run().output


def test_a_new_trace_and_a_changed_one_redo_their_ranks_and_the_merge(project, report):
    shutil.copy(trace("decode_graph", 4, 0), project.folder / "my traces")
    changed = project.folder / "my traces/report_np2_rank1.nsys-rep"
    assert project.results("e").tree(2, 1) != project.results("e").tree(1, 0)
    changed.unlink()
    shutil.copy(REPORTS / "report_np1_rank0.nsys-rep", changed)
    os.utime(changed, ns=(0, 0))  # older than its results, as after `rsync -a`
    assert redone(project) == [["report_np2_rank1"], ["report_np2_rank1", "report_np4_rank0"]]
    assert [project.jobs(rule) for rule in ("export", "analyze", "merge_and_report")] == [1, 2, 1]
    assert project.results("e").tree(2, 1) == project.results("e").tree(1, 0)

    (project.folder / "my traces/report_np4_rank0.sqlite").unlink()
    assert redone(project) == [[], []]
    assert set(project.results("e").table("totals").world_size) == {1, 2}
    assert not (project.results("e").folder / "report_np4_rank0.csv").exists()


def test_changed_kernel_rules_redo_the_analysis_only(project):
    (project.folder / "rules.yaml").write_text("- {label: mine, family: gemm, contains: nvjet}\n")
    assert redone(project) == [[], RANKS]
    assert project.jobs("export") == 0
    assert project.reason("Analysing") == "Updated input files: rules.yaml"
    assert "|--mine," in project.results("e").tree()


def test_changed_warmup_redoes_the_analysis_only(project):
    project.config["experiments"]["e"] |= {"warmup_times": 5, "whatif": {"gpu": {"*": 0.5}}}
    assert redone(project) == [[], RANKS]
    assert project.jobs("export") == 0
    assert re.match(r'Params .*now: .settings={"warmup_times":5', project.reason("Analysing"))
    assert set(project.results("e").table("totals").query("world_size == 1").runs) == {8}
    whatif = project.results("e").table("whatif").query("world_size == 1")
    assert (whatif.predicted_us / whatif.step_us).between(0.5, 0.7).all()


def test_damaged_results_and_cache_files_are_made_again(project):
    folder = project.results("e").folder
    whole = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    (folder / "report_np2_rank0.csv").unlink()
    # Some that the rule declares, and some that it does not.
    for name in ("totals.csv", "index.html", "results.json", "idle.csv"):
        (folder / name).write_bytes(whole[folder / name][:20])
    (summary,) = folder.glob(".tracefold/traces/report_np2_rank0*/*.summary")
    summary.write_bytes(summary.read_bytes()[:-1])
    assert redone(project) == [[], ["report_np2_rank0"]]
    assert {path: path.read_bytes() for path in whole} == whole
    assert "Nothing to be done" in project.run().output


def test_a_change_is_noticed_without_snakemakes_records(project):
    shutil.rmtree(project.folder / ".snakemake")
    project.config["experiments"]["e"]["warmup_times"] = 6
    assert redone(project) == [[], RANKS]
    assert set(project.results("e").table("totals").query("world_size == 1").runs) == {7}


def test_snakemake_knows_the_traces_and_looking_changes_nothing(project):
    def files():
        found = (p for name in ("results", "logs") for p in (project.folder / name).rglob("*"))
        return {path: path.stat().st_mtime_ns for path in found}

    (project.folder / "my traces/report_np1_rank0.nsys-rep").touch()
    before = files()
    rows = [line.split("\t") for line in project.run("--detailed-summary").output.splitlines()]
    exports = {row[0].rpartition("/")[2]: row for row in rows if row[2:3] == ["export"]}
    assert "my traces/report_np2_rank1.nsys-rep" in exports["np2_0.json"][4]
    assert (exports["np1_0.json"][-1], exports["np2_0.json"][-1]) == ("update pending", "no update")
    assert project.run("--dry-run").jobs("export") == 1
    assert project.reason("Exporting").startswith(("Updated input files: my traces/", "Params"))
    assert files() == before
    assert redone(project) == [[], []]


def test_moved_traces_are_not_exported_again(project):
    (project.folder / "my traces").rename(project.folder / "moved")
    project.config["experiments"]["e"]["traces"] = "moved"
    assert redone(project)[0] == []
    assert "moved/" in project.results("e").table("coverage").trace[0]


def edited_release(folder, name, old, new):
    """The environment of a copy of tracefold with one file changed."""
    for part in ("src", "rules", "config", "envs", "scripts"):
        shutil.copytree(ROOT / part, folder / part)
    shutil.copy(ROOT / "Snakefile", folder)
    path = folder / "src/tracefold" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return os.environ | {"PYTHONPATH": f"{folder}/src:{os.environ['PYTHONPATH']}"}


def test_an_edited_stylesheet_redoes_the_pages_and_no_rank(project, tmp_path):
    release = edited_release(tmp_path, "render/web/styles/base.css", "{", "{ --edited: 1;")
    assert redone(project, env=release) == [[], []]
    assert project.jobs("analyze") == 0
    for page in ("index.html", "report_np2_rank1.html"):
        assert "--edited" in (project.results("e").folder / page).read_text()


def test_a_new_version_redoes_the_analysis_only(project, tmp_path):
    release = edited_release(tmp_path, "__init__.py", "__version__ =", '__version__ = "99"  #')
    assert redone(project, env=release) == [[], RANKS]
    assert project.jobs("export") == 0
    assert '"tracefold_version": "99"' in (project.results("e").folder / "results.json").read_text()


def test_a_release_that_reads_more_exports_again(project, tmp_path):
    release = edited_release(tmp_path, "traces/api_calls.py", "|SetAttribute", "")
    assert redone(project, env=release) == [RANKS, RANKS]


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


def test_a_shard_that_dies_keeps_the_ranks_that_it_had_finished(nsys, tmp_path):
    shutil.copytree(REPORTS, tmp_path / "traces")
    # As a time limit would, this ends the job of world size 2 when it comes to its second rank.
    (tmp_path / "nsys").write_text(f"""#!/bin/bash
[[ $* = *np2_rank1* && -e {tmp_path}/dies ]] && kill -9 $PPID && exit 1
exec {nsys} "$@"
""")
    (tmp_path / "nsys").chmod(0o755)
    (tmp_path / "dies").touch()
    project = Project(
        tmp_path, {"experiments": {"e": {"traces": "traces"}}, "nsys": str(tmp_path / "nsys")}
    )
    one_at_a_time = ("--set-threads", "export=1")
    assert "Report of what succeeded" in project.run(*one_at_a_time, succeeds=False).output
    assert set(project.results("e").table("totals").world_size) == {1}
    assert "See logs/export/e/np2_0.log" in project.results("e").said("broken_trace")
    assert (tmp_path / "logs/export/e/np2_0.log").exists()
    (tmp_path / "dies").unlink()
    assert redone(project) == [["report_np2_rank1"], ["report_np2_rank0", "report_np2_rank1"]]

    # Summaries too: the same shard dies on a new trace.
    changed = tmp_path / "traces/report_np2_rank1.nsys-rep"
    changed.write_bytes(changed.read_bytes().replace(b"36398880", b"36398879", 1))  # nsys's build
    (tmp_path / "dies").touch()
    project.run(*one_at_a_time, succeeds=False)
    (tmp_path / "dies").unlink()
    assert redone(project) == [["report_np2_rank1"], ["report_np2_rank1"]]


def test_only_the_export_runs_nsys(nsys, tmp_path):
    """Also for the trace that lends its ranges, and for one that nsys cannot export."""
    (tmp_path / "traces").mkdir()
    shutil.copy(trace("early_graph"), tmp_path / "traces/report_np2_rank0.sqlite")
    cut = (REPORTS / "report_np2_rank1.nsys-rep").read_bytes()[:5000]
    (tmp_path / "traces/report_np2_rank1.nsys-rep").write_bytes(cut)
    (tmp_path / "nsys").write_text(f"""#!/bin/bash
tr '\\0' ' ' </proc/$PPID/cmdline | grep -o '[A-Za-z]*Job' >>{tmp_path}/callers
exec {nsys} "$@"
""")
    (tmp_path / "nsys").chmod(0o755)
    experiment = {"traces": "traces", "labels_from": str(REPORTS / "report_np1_rank0.nsys-rep")}
    project = Project(tmp_path, {"experiments": {"e": experiment}, "nsys": str(tmp_path / "nsys")})
    project.run(succeeds=False, env=os.environ)  # A fork does not show its job's command.
    assert "nsys could not export it" in project.results("e").said("broken_trace")
    assert project.results("e").findings("borrowed_labels")
    assert set((tmp_path / "callers").read_text().split()) == {"ExportJob"}


def test_odd_files_cost_only_themselves_even_without_keep_going(tmp_path):
    for rank in range(3):
        edited(trace("straggler", 4, rank), tmp_path / "a {b}", "")
    shutil.copytree(traces("decode_graph"), tmp_path / "slower")
    os.utime(tmp_path / "slower/report_np4_rank0.sqlite", (2**32, 2**32))  # from a wrong clock
    (tmp_path / "a {b}/report_np4_rank3.sqlite").symlink_to("nowhere")
    experiments = {"e": {"traces": "a {b}"}, "slower": {"traces": "slower"}}
    Project(tmp_path, {"experiments": experiments, "shard_size": 1}).write_config()
    done = forked.snakemake("--cores", "2", "-s", ROOT / "Snakefile", cwd=tmp_path)
    assert done.returncode and "report_np4_rank3.sqlite: No such file" in done.stdout
    assert (tmp_path / "results/e/report_np4_rank0.csv").exists()
    assert (tmp_path / "results/slower/index.html").exists()

"""Captures on a workstation, with the real nsys."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.capturing import (
    CANARY,
    contents,
    exported,
    finish,
    is_running,
    lines,
    unpacked,
    wait_until,
)
from support.tools import REPORTS, require, tracefold

from tracefold.capture import store
from tracefold.capture.fingerprint import file_record
from tracefold.capture.record import Conditions, record
from tracefold.cli.main import main
from tracefold.config.model import parse_config
from tracefold.core.errors import InputError
from tracefold.pipeline.analyze import analyze_traces
from tracefold.scheduling import gpus
from tracefold.traces.cache import Cache
from tracefold.workflow.analysis import AnalysisJobs

pytestmark = pytest.mark.usefixtures("nsys", "here")


def make(capture, launcher="local", limit_s=200, nsys=None):
    last = store.stored_receipt(capture)
    return record(capture, Conditions(launcher, limit_s, nsys), last and last.started)


def stand_in(script):
    """A script to run in place of nsys."""
    path = Path("nsys").absolute()
    path.write_text(script)
    path.chmod(0o755)
    return path


def failure(capture, **conditions):
    with pytest.raises(InputError) as raised:
        make(capture, **conditions)
    assert not capture.receipt.exists() or store.stored_receipt(capture)
    return str(raised.value)


def test_a_failed_retry_leaves_the_last_good_capture(here, plan, monkeypatch):
    [good] = plan(world_sizes=2, ranks=1)
    make(good)
    before = contents(good.folder)
    assert [name for name in before if name.endswith("-rep")] == ["report_np2_rank1.nsys-rep"]

    monkeypatch.setenv("HF_TOKEN", CANARY)
    command = "echo using $HF_TOKEN; python train.py | cat"
    [bad] = plan(world_sizes=2, ranks=1, command=command)
    Path("break_np2_rank1").touch()
    message = failure(bad)
    assert "rank 1 on " in message
    assert "exited with status 1\nThe end of rank1.log:\n    using ***\n    the last" in message
    assert not is_running(here.seen(2, 0)["pid"])
    assert contents(good.folder) == before
    assert (store.why_due(good), store.why_due(bad)) == (None, "`command` changed")
    assert CANARY.encode() not in unpacked(next(store.failed_folder(bad).glob("*-rep.failed")))


def test_a_program_that_exits_well_at_the_time_limit_has_still_failed(plan):
    [capture] = plan(command="trap 'exit 0' TERM; setsid sleep 600 & echo $! > pid; wait")
    assert "its time limit of 6 s" in failure(capture, limit_s=6)
    assert not capture.folder.exists()
    assert not Path("pid").exists() or not is_running(int(Path("pid").read_text()))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "kill -9 $$"}, "was killed by SIGKILL, as when memory runs out"),
        ({"nsys": {"capture_range": "absent"}}, "Did the program open the capture range?"),
        ({"nsys": {"flags": "--no-such-flag"}}, "unrecognised option '--no-such-flag'"),
        ({"prefix": "echo load cuda"}, "A `prefix` must run the words after it"),
        ({"prefix": "no-such-runtime exec"}, "no-such-runtime: command not found"),
        ({"world_sizes": 3}, "3 GPUs are needed, and this machine shows 2"),
    ],
)
def test_a_failure_names_its_cause(plan, keys, message):
    [capture] = plan(**keys)
    assert message in failure(capture)
    assert not capture.folder.exists()


@pytest.mark.parametrize(("lost", "status"), [(1, 0), (4, 1), (5, 1)])
def test_an_nsys_that_fails_to_start_is_started_again(plan, nsys, lost, status):
    """On busy cores the real one does so with either status, and leaves its agent running.

    This agent starts the program when it is told to end, which is as late as it could.
    """
    wrapper = stand_in(f"""#!/bin/bash
if [[ $* = *" run "* ]] && (( $(wc -l < agents) < {lost} )); then
  trap 'exit {status}' USR1
  echo "Connection to Agent lost."
  (trap '"${{@: -5}}"; exit' TERM; echo $BASHPID >> agents; kill -USR1 $$; sleep 600 & wait) &
  wait
fi
exec {nsys} "$@"
""")
    Path("agents").touch()
    Path("runs").touch()
    [capture] = plan(command="echo ran >> runs")
    if lost < 5:
        assert list(make(capture, nsys=wrapper).reports) == [capture.traces[0].name]
    else:
        message = failure(capture, nsys=wrapper)
        assert "never started" in message and message.count("Agent lost") == 1
    assert lines("runs") == ["ran"] * (lost < 5)
    assert [is_running(int(pid)) for pid in lines("agents")] == [False] * lost


def test_a_program_that_has_begun_is_never_run_again(plan, nsys):
    wrapper = stand_in(f'#!/bin/bash\n{nsys} "$@"\nexit 1\n')
    [capture] = plan(command="echo ran >> runs")
    assert "nsys exited with status 1" in failure(capture, nsys=wrapper)
    assert lines("runs") == ["ran"]


def test_variables_reach_a_program_in_a_clean_container(here, plan, nsys, tmp_path):
    [capture] = plan(
        prefix='env -i PATH="$PATH" SCRATCH=/fast',
        command="sleep 600 & python train.py {size} '${size}'",
        grid={"size": ["a b; $(c)"]},
        environment={"CACHE": "$SCRATCH/{world_size}$UNSET$$", "FLAG": True},
        nsys={"capture_range": "rank 0 of 1"},
    )
    make(capture)
    seen = here.seen(1, 0)
    assert seen["arguments"] == ["a b; $(c)", "${size}"]
    wanted = {"CACHE": "/fast/1$", "FLAG": "true", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}
    assert wanted.items() <= seen["environment"].items()
    assert "HOME" not in seen["environment"]
    assert b"rank 0 of 1" in exported(capture.traces[0], nsys, tmp_path)


def test_a_program_that_nsys_ends_after_a_duration_has_not_failed(plan):
    [capture] = plan(command="sleep 600", nsys={"flags": "--duration 2"})
    assert list(make(capture).reports) == ["report_np1_rank0.nsys-rep"]


def test_mpirun_and_shared_gpus(here, plan, monkeypatch):
    require(shutil.which("mpirun"), "Open MPI")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    [capture] = plan(world_sizes=3, ranks=0, share_gpus=True)
    assert make(capture, "mpirun").shared_gpus
    ranks = [here.seen(3, rank)["environment"] for rank in range(3)]
    assert [rank["CUDA_VISIBLE_DEVICES"][-1] for rank in ranks] == ["a", "b", "a"]
    assert len({rank["NCCL_HOSTID"] for rank in ranks}) == 3
    assert store.why_due(plan(world_sizes=3, ranks=0)[0]) == "its ranks shared GPUs"


@pytest.mark.parametrize("scrub", [True, False])
def test_a_bystanders_secrets_stay_out_of_the_report(plan, nsys, tmp_path, scrub):
    """Unscrubbed, the report does hold them, which shows that this search can find them."""
    command, secrets = ["sh", "-c", "read line", f"{CANARY}-argument"], {"X": f"{CANARY}-variable"}
    [capture] = plan(command="sleep 0.5", nsys={"scrub": scrub})
    with subprocess.Popen(command, env=secrets, stdin=subprocess.PIPE):
        make(capture)
    content = unpacked(capture.traces[0])
    assert (f"{CANARY}-argument".encode() in content) != scrub
    assert (f"{CANARY}-variable".encode() in content) != scrub
    assert (CANARY.encode() in exported(capture.traces[0], nsys, tmp_path)) != scrub
    capture.traces[0].unlink()


def test_a_report_that_cannot_be_rewritten_stays_private_and_gives_results(plan, nsys, report):
    """A stored report with GPU work stands in, and tracefold is made not to know its layout."""
    wrapper = stand_in(f"""#!/bin/bash
{nsys} "$@" || exit
for word; do
  if [[ $word = *.nsys-rep ]]; then cp {REPORTS}/"${{word##*/}}" "$(printf "$word")"; fi
done
""")
    [capture] = plan(command="true")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tracefold.capture.scrub.EVENTS_MAGIC", b"QDTEXT99")
        make(capture, nsys=wrapper)
    assert store.is_current(capture)
    assert capture.traces[0].stat().st_mode & 0o077 == 0
    outcome = report(capture.folder)
    assert len(outcome.table("totals")) == 4
    assert "do not pass them on" in outcome.said("private_reports")


def test_the_raw_stream_that_nsys_may_leave_is_no_part_of_a_capture(plan, nsys):
    """The real nsys 2025.3 left one, beside a whole report, on a JAX program."""
    wrapper = stand_in(f"""#!/bin/bash
for word; do [[ $word = *.nsys-rep ]] && echo {CANARY} > "$(printf "${{word%.*}}").qdstrm"; done
exec {nsys} "$@"
""")
    for scrub in (False, True):
        [capture] = plan(command="true", nsys={"scrub": scrub})
        make(capture, nsys=wrapper)
        assert ("report_np1_rank0.qdstrm" in contents(capture.folder)) != scrub


# Fails if another capture is on one of its GPUs.
EXCLUSIVE = """\
gpus=$(echo $CUDA_VISIBLE_DEVICES | tr , ' ')
[ $RANK = 0 ] || exit 0
mkdir $gpus; echo {name} $WORLD_SIZE >> runs; sleep 1; rmdir $gpus
"""


def test_two_runs_at_once_share_no_gpu_and_make_each_capture_once(here, plan):
    experiment = {"command": EXCLUSIVE, "world_sizes": [1, 2], "ranks": 0, "grid": {"name": "a"}}
    here.configure({"experiments": {"mine": experiment}})
    for run in [here.start("capture", "--cores", "2", "--nolock") for _ in range(2)]:
        finish(run)
    assert sorted(Path("runs").read_text().splitlines()) == ["a 1", "a 2"]
    assert all(map(store.is_current, plan(**experiment)))


def test_a_killed_job_leaves_no_rank_and_the_next_run_recovers(here):
    here.configure({"experiments": {"mine": {"command": "python train.py"}}})
    Path("break_np1_none").touch()
    run = here.start("capture", "--cores", "1")
    wait_until(lambda: any("waiting" in p.read_text() for p in Path().glob("cap*/*/.*/rank0.log")))
    pid = ancestor = here.seen(1, 0)["pid"]
    while (
        b"tracefold.workflow.record_capture" not in Path(f"/proc/{ancestor}/cmdline").read_bytes()
    ):
        ancestor = int(Path(f"/proc/{ancestor}/stat").read_text().rpartition(")")[2].split()[1])
    run.kill()
    os.kill(ancestor, signal.SIGKILL)
    finish(run, succeeds=False)
    wait_until(lambda: not is_running(pid))

    Path("break_np1_none").unlink()
    here.snakemake("capture", "--cores", "1", "--nolock")
    assert json.loads(Path("captures/mine/np1/receipt.json").read_text())["world_size"] == 1
    left = {path.name for path in Path("captures/mine").iterdir()}
    assert left <= {"np1", "np1.receipt.json", ".np1.lock"}


def test_sigterm_stops_a_run_and_its_ranks_and_leaves_no_result_as_current(here):
    here.configure({"experiments": {"mine": {"command": "python train.py"}}})
    earlier = REPORTS / "report_np1_rank0.nsys-rep"
    assert main(["report", str(earlier), "-o", "results/mine"]) == 0
    Path("break_np1_none").touch()  # so it would sleep for ten minutes
    run = here.start("--cores", "1")
    wait_until(lambda: any("waiting" in p.read_text() for p in Path().glob("cap*/*/.*/rank0.log")))
    run.terminate()
    finish(run, succeeds=False)
    assert not is_running(here.seen(1, 0)["pid"])
    assert not [*Path().glob(".snakemake/locks/*"), *Path().glob(".snakemake/tracefold/run-*")]
    assert 'id="outdated"' in Path("results/mine/index.html").read_text(encoding="utf-8")


def test_ranks_left_out_are_not_missing_even_if_the_capture_holds_them(here, plan):
    [capture] = plan(world_sizes=2)
    make(capture)
    shutil.copyfile(REPORTS / capture.traces[0].name, capture.traces[0])  # one with GPU work
    receipt = store.stored_receipt(capture)
    receipt.reports[capture.traces[0].name] = file_record(capture.traces[0])
    receipt.write(capture.folder / "receipt.json")

    def kinds_of_findings(ranks):
        experiment = {"command": "python train.py", "world_sizes": 2, "ranks": ranks}
        config = parse_config({"experiments": {"mine": experiment}}, "config.yaml")
        job = AnalysisJobs(config).report_job(SimpleNamespace(experiment="mine"))
        records = analyze_traces(capture.traces[:1], job.settings, Cache(job.output.parent), 1)
        return {finding.kind for finding in job.report(records, [], 1).findings}

    assert "missing_ranks" in kinds_of_findings("all")
    assert "missing_ranks" not in kinds_of_findings(0)


def test_doctor_makes_a_report_and_finds_what_would_fail(here):
    here.configure({"experiments": {"mine": {"command": "python 'train.py", "world_sizes": 4}}})
    done = tracefold("doctor", "--profile", "local")
    assert done.returncode == 1
    assert "made a report, free of variables" in done.stdout
    assert "mine: its command is not valid Bash" in done.stdout
    assert "mine/np4 needs 4 GPUs" in done.stdout


def test_the_probe_names_a_prefix_that_fails(here):
    here.configure({"experiments": {"mine": {"command": "true", "prefix": "no-such-runtime exec"}}})
    done = tracefold("doctor", "--profile", "local", "--probe", "mine")
    assert done.returncode == 1
    assert "no-such-runtime: command not found" in done.stdout.partition("FAIL  probe")[2]
    # The first rank to fail may stop the other before that has a log.
    logs = Path(re.search(r"All logs are in (\S+)\.", done.stdout)[1]).glob("rank?.log")
    assert any("no-such-runtime" in log.read_text() for log in logs)


def test_a_workstations_sweep_keeps_to_its_usual_model(monkeypatch):
    models = ["T400", "H200", "H200"]
    installed = [gpus.LocalGpu(str(i), f"GPU-{os.getpid()}-{i}", m) for i, m in enumerate(models)]
    monkeypatch.setattr(gpus, "visible_gpus", lambda: installed)
    for count, expected in [(1, ["H200"]), (2, ["H200"] * 2), (3, models)]:
        with gpus.claim_gpus(count) as claim:
            assert [gpu.name for gpu in claim.gpus] == expected


def test_doctor_tells_of_an_nsys_that_leaves_no_report(here):
    wrapper = stand_in('#!/bin/bash\n[ "$3" ] || exit 0\nexec "${@: -5}"\n')
    here.configure({"nsys": str(wrapper)})
    done = tracefold("doctor", "--profile", "local")
    assert done.returncode == 1
    assert "libdw" in done.stdout


def test_a_due_capture_is_made_for_any_target_without_snakemakes_records(here):
    here.configure({"experiments": {"mine": {"command": "echo >> runs", "inputs": "train.py"}}})
    receipt, totals = "captures/mine/np1.receipt.json", "results/mine/totals.csv"
    here.snakemake(receipt, "--cores", "1")
    shutil.copyfile(REPORTS / "report_np1_rank0.nsys-rep", "with_gpu_work.nsys-rep")
    assert tracefold("report", "with_gpu_work.nsys-rep", "-o", "results/mine").returncode == 0
    assert Path(totals).exists()

    Path("train.py").write_text("edited")
    os.utime("train.py", ns=(0, 0))
    due = {"mine/np1": "the input train.py changed"}
    assert here.due(receipt, "--rerun-triggers", "mtime") == due
    shutil.rmtree(".snakemake")
    assert here.due(totals) == due
    here.snakemake(receipt, "--cores", "1")
    assert Path("runs").read_text() == "\n\n"
    assert here.due(totals) == {}


def test_planning_changes_no_file_and_a_displaced_capture_is_put_back(here):
    experiment = {"command": "echo >> runs", "inputs": "train.py"}
    here.configure({"experiments": {"mine": experiment}})
    assert here.due() == {"mine/np1": "it is new"}
    assert not Path("captures").exists()
    assert not list(Path().glob(".snakemake/tracefold/run-*"))

    here.snakemake("capture", "--cores", "1")
    assert "train.py" in here.snakemake("capture", "--detailed-summary", "--forceall")
    Path("captures/mine/np1").rename("captures/mine/.np1.previous")  # as a crash may leave it
    assert here.due() == {}
    assert not Path("captures/mine/np1").exists()
    here.snakemake("capture", "--cores", "1")
    assert Path("captures/mine/np1/receipt.json").exists()

    shutil.rmtree(".snakemake")
    assert "Nothing to be done" in here.snakemake("capture", "--cores", "1")
    assert Path("runs").read_text() == "\n"
    here.configure({"experiments": {"mine": experiment | {"command": "echo b >> runs"}}})
    here.snakemake("capture", "--cores", "1")
    assert Path("runs").read_text() == "\nb\n"

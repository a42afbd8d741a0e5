"""The whole chain on a real Slurm, and attempts there that go wrong."""

import csv
import shutil

import pytest
from support.capturing import Project, contents, finish, is_running, wait_until
from support.tools import REPORTS, require, tracefold

from tracefold.traces.receipt import CaptureReceipt

# With no GPU here, nsys records no kernels. This one then puts a stored report in its own's place.
STAND_IN = """\
#!/bin/bash
{nsys} "$@" || exit
if [ "$1" = profile ] && [ -n "$RANK" ]; then
  while [ $# -gt 0 ] && [ "$1" != -o ]; do shift; done
  cp {data}/"$(basename "$2")" "$2" 2>/dev/null || true
fi
"""

# What the stored run printed, from CUDA events, in µs.
EVENT_TIMES_US = {"b=1 s=1": 298.0, "b=1 s=512": 932.2, "b=8 s=1": 413.1, "b=8 s=512": 5474.3}


@pytest.fixture
def project(cluster, nsys, tmp_path):
    return Project(tmp_path, cluster.environment)


def test_a_dead_rank_is_named_and_the_other_world_sizes_are_reported(project, cluster, nsys):
    stand_in = project.folder / "nsys"
    stand_in.write_text(STAND_IN.format(nsys=nsys, data=REPORTS))
    stand_in.chmod(0o755)
    (project.folder / "break_np3_rank2").touch()
    # As when someone edits the program while the sweep runs.
    experiment = {"command": "python train.py; echo >> edited", "inputs": "edited"}
    (project.folder / "edited").touch()
    project.configure(
        {
            "experiments": {"mine": experiment | {"world_sizes": [1, 3, 64]}},
            "cluster": {"gpus_per_node": 2, "analysis_partition": "cpu"},
            "nsys": str(stand_in),
        }
    )
    output = project.snakemake("--profile", "slurm", succeeds=False)

    ending = output.rpartition("Exiting because a job execution failed")[2]
    assert "rank 2 on n2 exited with status 1" in ending
    assert "the last words of this rank" in ending
    # They would sleep for ten minutes.
    assert not any(is_running(project.seen(3, rank)["pid"]) for rank in (0, 1))
    assert not list((project.folder / "captures/mine").glob("np3*/*.nsys-rep"))
    results = project.folder / "results/mine"
    assert "mine/np64 can never run: the partition has too few nodes" in ending
    findings = (results / "findings.json").read_text()
    assert [size for size in (1, 3, 64) if f"world size {size}, whose" in findings] == [3, 64]
    assert (results / "report_np1_rank0.csv").exists()

    (project.folder / "edited").write_text("")
    project.configure(
        {
            "experiments": {"mine": experiment},
            "cluster": {"analysis_partition": "cpu"},
            "nsys": str(stand_in),
        }
    )
    project.snakemake("--profile", "slurm")
    with (results / "totals.csv").open() as file:
        totals = {row["problem"].split(" past")[0]: row["total_us"] for row in csv.DictReader(file)}
    assert {k: float(us) for k, us in totals.items()} == pytest.approx(EVENT_TIMES_US, rel=0.05)
    jobs = cluster.jobs(project.folder, "%k %P %b %T")
    analysis = [job for job in jobs if not job[0].startswith("rule_record_capture")]
    assert any(job[0].startswith("rule_merge_and_report") for job in analysis)
    assert {tuple(job[1:]) for job in analysis} == {("cpu", "N/A", "COMPLETED")}


def test_a_cancelled_retry_leaves_the_capture_whole(project, cluster):
    require(shutil.which("mpirun"), "Open MPI")
    project.environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    experiment = {"command": "python train.py", "world_sizes": 2}
    project.configure(
        {"experiments": {"mine": experiment}, "cluster": {"gpus_per_node": 1, "launcher": "mpirun"}}
    )
    # A dry run, which knows nothing of Slurm, must not change a job that waits in the queue.
    cluster.ask("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    first = project.start("capture", "--profile", "slurm")
    try:
        wait_until(lambda: cluster.jobs(project.folder, "%i"))
        assert project.due("capture") == {"mine/np2": "it is new"}
    finally:
        cluster.ask("scontrol", "update", "PartitionName=gpu", "State=UP")
    finish(first)
    folder = project.folder / "captures/mine/np2"
    assert [rank.node for rank in CaptureReceipt.read(folder / "receipt.json").ranks] == [
        "n1",
        "n2",
    ]
    before = contents(folder)

    project.configure({"experiments": {"mine": experiment}, "cluster": {"gpus_per_node": 1}})
    (project.folder / "break_np2_none").touch()
    retry = project.start("capture", "--profile", "slurm", "--forcerun", "capture")
    wait_until(
        lambda: sum("waiting" in log.read_text() for log in folder.parent.glob(".*/rank?.log")) == 2
    )
    cluster.ask("scancel", cluster.jobs(project.folder, "%i")[-1][0])
    assert "CANCELLED" in finish(retry, succeeds=False)

    wait_until(lambda: not any(is_running(project.seen(2, rank)["pid"]) for rank in (0, 1)))
    assert contents(folder) == before
    assert sorted(project.folder.glob("captures/mine/[!.]*/*.nsys-rep")) == [
        folder / f"report_np2_rank{rank}.nsys-rep" for rank in (0, 1)
    ]
    assert project.due("capture", "--profile", "slurm") == {}


def test_a_mistyped_partition_is_one_message(project):
    project.configure({"experiments": {"a": {"command": "true"}}, "cluster": {"partition": "gup"}})
    output = project.snakemake("--profile", "slurm", succeeds=False)
    assert "tracefold: error: cluster: Slurm has no partition 'gup'" in output
    assert "Traceback" not in output


def test_doctor_has_slurm_judge_each_job_and_queues_none(project, cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster.environment["SLURM_CONF"])
    project.configure({"experiments": {"mine": {"command": "true", "world_sizes": [6, 16]}}})
    done = tracefold("doctor", cwd=project.folder)
    assert done.returncode == 1
    assert "ok    Slurm    would run mine/np6: --nodes=2 --gres=gpu:3" in done.stdout
    assert "FAIL  Slurm    mine/np16 (--nodes=4" in done.stdout
    assert cluster.jobs(project.folder, "%i") == []

"""The ways in which clusters differ, each on a real Slurm. support/mini_slurm.sh has the sites.

Every test here also runs on a site that needs SLURM_CONF. Those that Snakemake has no part in go
without it, which saves most of their time.
"""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from support import forked
from support import slurm as tests_slurm
from support.capturing import Project, finish, lines, wait_until
from support.tools import ROOT, require

from tracefold.capture import checks, probe
from tracefold.capture.plan import planned_captures
from tracefold.cli.main import main
from tracefold.config.model import parse_config
from tracefold.scheduling import slurm
from tracefold.traces.receipt import CaptureReceipt

HERE = Path(__file__).parent
CAPTURE = ("capture", "--profile", "slurm")

# What a capture's job does, with the experiment as its argument.
RECORD = """\
import sys, yaml
from tracefold.config.model import parse_config
from tracefold.capture.plan import planned_captures
from tracefold.capture.record import Conditions, record
[capture] = planned_captures(parse_config(yaml.safe_load(sys.argv[1]), "config"))
record(capture, Conditions(capture.keys.launcher or "srun", 60, None, sys.argv[2] == "True"), None)
"""


@pytest.fixture
def project(cluster, nsys, tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SLURM_CONF", cluster.environment["SLURM_CONF"])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    forget_slurm()
    yield Project(folder)
    forget_slurm()


def forget_slurm():
    slurm.all_nodes.cache_clear()
    slurm.objection.cache_clear()


def config(cluster=None, **experiment):
    experiments = {"mine": {"command": "python train.py"} | experiment}
    return {"experiments": experiments, "cluster": cluster or {}}


def judged(cluster, **experiment):
    """The doctor's verdicts on the jobs, as one text."""
    parsed = parse_config(config(cluster, **experiment), "config")
    verdicts = checks.check_slurm(parsed, planned_captures(parsed))
    return "".join(f"{level} {text}\n" for level, text in verdicts)


def record_in(allocation, given, submitted=False):
    command = [sys.executable, "-c", RECORD, yaml.safe_dump(given), str(submitted)]
    subprocess.run(["salloc", *allocation.split(), *command], check=True, timeout=200)


def test_a_sweep_on_mixed_gpus_with_flags_that_the_plugin_refuses(project, cluster):
    """From inside a job, where the plugin drops SLURM_CONF before it submits anything."""
    section = {"partition": "mixed", "sbatch_flags": "--mem=0"}
    assert "FAIL" not in judged(section, world_sizes=[1, 2])
    project.configure(config(section, world_sizes=[1, 2], ranks=0))
    command = ["salloc", "--partition=cpu", *tests_slurm.SNAKEMAKE, *CAPTURE]
    variables = forked.variables() | {"SLURM_MPI_TYPE": "pmi2"}
    subprocess.run(command, check=True, timeout=400, env=os.environ | variables)
    assert "PMI_FD" in project.seen(2, 1)["environment"]
    # Left to Slurm, one rank lands on n3, with its h200 and its slices.
    jobs = [job for job in cluster.jobs(project.folder, "%P %N %m") if job[0] == "mixed"]
    assert jobs == [["mixed", "n4", "0"]] * 2
    assert project.seen(2, 1)["environment"]["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert CaptureReceipt.read(Path("captures/mine/np1/receipt.json")).gpu_type == "a100-80gb"


def test_a_constraint_decides_among_gpu_types(project):
    assert "--gres=gpu:h200:1" in judged({"partition": "mixed", "constraint": "hopper"})


@pytest.mark.parametrize(
    "section",
    [
        {"partition": "picky", "analysis_partition": "picky"},
        {"partition": "bare", "analysis_partition": "bare"},
        {"memory_gb_per_gpu": "none", "analysis_memory_gb": "none"},
    ],
)
def test_memory_is_left_out_where_slurm_will_not_have_it(project, section):
    verdicts = judged(section)
    assert verdicts.count("ok would run") == 2
    assert "--mem" not in verdicts


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"partition": "picky", "memory_gb_per_gpu": 4}, "Memory comes with the GPUs here"),
        ({"sbatch_flags": "--time=5"}, "refuses --time. Set `time` instead"),
        ({"sbatch_flags": "--no-such-flag"}, "unrecognized option"),
        ({"constraint": "hopper"}, "Requested node configuration is not available"),
    ],
)
def test_the_doctor_says_why_a_job_would_not_run(project, section, cause):
    assert cause in judged(section).partition("FAIL")[2]


def test_what_would_fail_in_the_queue_is_refused_before_it(project, cluster):
    project.configure(config(command="torchrun --nproc_per_node 8 train.py", world_sizes=[1, 8]))
    assert "command: python train.py\n" in project.snakemake(*CAPTURE, succeeds=False)
    project.configure(config({"sbatch_flags": "--qos=high"}))
    assert "Set `qos` instead" in project.snakemake(*CAPTURE, succeeds=False)
    assert cluster.jobs(project.folder, "%i") == []


@pytest.mark.usefixtures("without_dynamo")
def test_a_job_outlasts_a_drained_node_a_preemption_and_a_requeue(project, cluster):
    """On a partition that refuses --mem. The last try is ended after its steps, on both nodes."""
    require(find_spec("torch"), "torch")
    import torch

    section = {"partition": "picky", "gpus_per_node": 1}
    command = f"""
    [ $RANK = 1 ] || echo >> tries
    until [ $(wc -l < tries) = 3 ]; do sleep 0.2; done
    trap 'touch trap$RANK' EXIT
    python {shlex.quote(str(HERE / "programs/saver.py"))} thread 2
    touch uploaded
    """
    keys = {"world_sizes": 2, "ranks": 1, "steps": {"skip": 1, "take": 2}, "count_work": False}
    project.configure(config(section, command=command, **keys))
    Path("tries").touch()

    def wait_for_try(number):
        wait_until(lambda: Path("tries").read_text() == "\n" * number)

    cluster.ask("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
    try:
        assert "would wait: 1 of the 2 nodes" in judged(section, world_sizes=2)
        assert "too few nodes" in judged(section, world_sizes=3)
        run = project.start(*CAPTURE)
        wait_until(lambda: cluster.jobs(project.folder, "%T") == [["PENDING"]])
    finally:
        cluster.ask("scontrol", "update", "NodeName=n2", "State=RESUME")
    wait_for_try(1)
    cluster.ask("srun", "--chdir=/", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    wait_for_try(2)
    [[job]] = [job[:1] for job in cluster.jobs(project.folder, "%i %T") if job[1] == "RUNNING"]
    cluster.ask("scontrol", "requeue", job)
    wait_until(lambda: [job, "PENDING"] in cluster.jobs(project.folder, "%i %T"))
    cluster.ask("scontrol", "update", f"JobId={job}", "StartTime=now+2")  # not in two minutes
    assert "was preempted, and is queued again" in finish(run)
    assert cluster.jobs(project.folder, "%T") == [["PREEMPTED"], ["COMPLETED"]]
    receipt = CaptureReceipt.read(Path("captures/mine/np2/receipt.json"))
    assert (receipt.slurm_job, receipt.notes) == (job, {})  # A note would tell of force.

    # As docs/programs.md promises. saver.py saves at every other step, slowly and in place.
    [taken] = {len(lines(f"steps{rank}")) for rank in (0, 1)}
    assert 1 + 2 <= taken < 10_000
    for rank in (0, 1):
        for step in range(0, taken, 2):
            assert list(torch.load(f"rank{rank}_step{step}.pt")) == ["weight", "bias"]
        assert all(Path(f"{name}{rank}").exists() for name in ("finally", "exited", "trap"))
    assert not Path("uploaded").exists() and not Path("overwritten").exists()


def test_a_job_that_slurm_holds_or_refuses_is_reported(project, cluster):
    slow_to_end = "trap '' TERM INT HUP; touch started; while :; do sleep 1; done"
    experiments = {"held": {"command": shlex.join(["bash", "-c", slow_to_end])}}
    project.configure({"experiments": experiments | {"refused": {"command": "true", "time": 13}}})
    run = project.start(*CAPTURE)
    wait_until(Path("started").exists)
    cluster.ask("scontrol", "requeuehold", cluster.jobs(project.folder, "%i")[0][0])
    ending = finish(run, succeeds=False).rpartition("Exiting because")[2]
    assert "was requeued and held" in ending
    assert "No job may take 13 minutes" in ending
    assert cluster.jobs(project.folder, "%T") == [["CANCELLED"]]


def test_sigterm_cancels_the_jobs_and_does_not_wait_for_the_next_poll(project, cluster):
    project.configure(config(command="sleep 600", world_sizes=[1, 2]))
    command = [sys.executable, "-m", "tracefold", "run", *CAPTURE, "--jobs", "2"]
    run = subprocess.Popen([*command, "--slurm-init-seconds-before-status-checks", "600"])
    try:
        wait_until(lambda: ["RUNNING"] in cluster.jobs(project.folder, "%T"))
        run.terminate()
        assert run.wait(100)
    finally:
        run.kill()
    wait_until(lambda: {job[0] for job in cluster.jobs(project.folder, "%T")} == {"CANCELLED"})


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_an_mpich_program_reaches_its_launcher(project, launcher, tmp_path, monkeypatch):
    compiler = require(shutil.which("mpicc.mpich"), "MPICH")
    subprocess.run([compiler, HERE / "programs/allreduce.c", "-o", "allreduce"], check=True)
    for name, program in [("mpirun", "mpirun.mpich"), ("hydra_pmi_proxy",) * 2]:
        (tmp_path / name).symlink_to(shutil.which(program))  # as `module load mpich` would
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("UCX_TLS", "self,sm")  # Both nodes are this machine.
    flags = {"srun": "--mpi=pmi2", "mpirun": ""}[launcher]
    given = config(command="./allreduce", world_sizes=2, ranks=1, launcher_flags=flags)
    given["experiments"]["mine"]["launcher"] = launcher
    # With no more of Slurm's variables than the plugin leaves a job.
    bare = "env -u SLURM_NNODES -u SLURM_NODELIST -u SLURM_JOB_NODELIST -u SLURM_TASKS_PER_NODE"
    record_in(f"--nodes=2 --ntasks-per-node=1 --gres=gpu:1 {bare}", given, submitted=True)
    assert [Path(f"sum{rank}").read_text() for rank in (0, 1)] == ["3", "3"]
    ranks = CaptureReceipt.read(Path("captures/mine/np2/receipt.json")).ranks
    assert [rank.node for rank in ranks] == ["n1", "n2"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", [("0,1", "0"), ("0,1", "1")]), ("--gpu-bind=per_task:1", [("0", "0"), ("1", "0")])],
)
def test_each_rank_finds_its_gpu_under_gpus_per_task(project, flags, expected):
    given = config(world_sizes=2, ranks=0, launcher_flags=flags)
    record_in("--nodes=1 --ntasks=2 --gpus-per-task=1", given)
    seen = [project.seen(2, rank)["environment"] for rank in (0, 1)]
    assert [(rank["CUDA_VISIBLE_DEVICES"], rank["LOCAL_RANK"]) for rank in seen] == expected


def test_the_probe_tries_two_nodes_in_a_pyxis_container(project, cluster, monkeypatch, capsys):
    """The image hides the project and all beside it. Only `data` is mounted by the user."""
    hidden = project.folder.parent
    for name in ("data", "forgotten"):
        (hidden / name).mkdir()
        (hidden / name / "file").touch()
    monkeypatch.setenv("PATH", f"{HERE / 'stand_ins'}:{os.environ['PATH']}")
    quick = [*tests_slurm.SNAKEMAKE, "--snakefile", str(ROOT / "Snakefile")]
    monkeypatch.setattr(probe, "RUN", quick)
    flags = [f"--container-image={hidden}", f"--container-mounts={hidden / 'data'}"]
    inputs = ["train.py", "../data/file", "../forgotten/file"]
    given = config(world_sizes=8, launcher_flags=flags, inputs=inputs)
    project.configure(given | {"captures": str(hidden / "scratch")})

    assert main(["doctor", "--probe"]) == 1
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert [line for line in lines if line.startswith("FAIL")] == [
        f"FAIL probe rank {rank} on {node} does not see ../forgotten/file from {project.folder}"
        for rank, node in enumerate(["n1", "n2"])
    ]
    passed = " ".join(line for line in lines if line.startswith("ok probe"))
    for part in ("on n1 and n2", "met at 127.0.0.1", "kept the other out", "free of variables"):
        assert part in passed
    assert cluster.jobs(project.folder, "%D %l %T") == [["2", "10:00", "COMPLETED"]]
    assert list((hidden / "scratch").iterdir()) == []


def test_init_fills_in_what_slurm_shows(project):
    assert main(["init"]) == 0
    written = yaml.safe_load(Path("config/config.yaml").read_text())
    assert written["cluster"] == {"partition": "gpu", "gpus_per_node": 4}

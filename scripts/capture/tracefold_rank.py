"""Run one rank of a capture. Needs only Python 3.8, so that it also runs in users' containers.

    enter      started by srun, mpirun or tracefold: works out the rank, and applies the prefix
    supervise  inside the prefix: starts nsys with a bare environment, and records the outcome
    run        inside nsys: restores the environment, and runs the command

A report stores nsys's environment, its command line and what the program writes to nsys's pipes.
So the variables and the command travel in files, and the output goes straight to the log. What
nsys reads from /proc is removed afterwards, by tracefold.capture.scrub.

Each stage hands its open descriptors on: MPICH and its kin reach their launcher through PMI_FD.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).absolute()
sys.path.append(str(SCRIPT.parent))  # Python runs this file with -I, which leaves its folder out.

import tracefold_mpi  # noqa: E402
from tracefold_auto.ending.board import OVER  # noqa: E402
from tracefold_auto.ending.shutdown import Shutdown  # noqa: E402
from tracefold_auto.processes import POLL_S, alive, end_descendants  # noqa: E402
from tracefold_auto.status import write_json  # noqa: E402
from tracefold_auto.supervision import Supervision  # noqa: E402

NSYS_STARTS = 5
SALVAGE_S = 10
PR_SET_CHILD_SUBREAPER = 36

# What nsys needs, and what tells a reader of the trace which rank it is.
FOR_NSYS = re.compile(
    r"PATH|HOME|USER|LD_LIBRARY_PATH|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|RANK|WORLD_SIZE"
    r"|LOCAL_RANK|LOCAL_WORLD_SIZE|NSYS_(CONFIG_DIRECTIVES|TMPDIR|NVTX_PROFILER_REGISTER_ONLY)"
)
# Many a program takes these for a sign to set up DDP.
OF_A_RANK = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
RANK_VARIABLES = {
    "local": [("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")],
    "srun": [("SLURM_PROCID", "SLURM_LOCALID", "LOCAL_WORLD_SIZE")],
    "mpirun": [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ],
}


def enter(attempt: Path) -> None:
    job = json.loads((attempt / "job.json").read_text())
    variables = rank_variables(job, dict(os.environ))
    os.environ.update(variables)
    with (attempt / f"rank{variables['RANK']}.log").open("a") as log, Path(os.devnull).open() as no:
        for source, target in ((no, 0), (log, 1), (log, 2)):
            os.dup2(source.fileno(), target)
    # As arguments, the variables also get into a container that starts with a clean environment.
    inner = shlex.join([*job["python"], str(SCRIPT), "supervise", str(attempt)])
    inner += " " + shlex.join(f"{name}={value}" for name, value in variables.items())
    os.chdir(job["directory"])
    os.execvp("bash", ["bash", "-e", "-c", f"{job['prefix']} {inner}"])


def rank_variables(job: dict[str, Any], given: dict[str, str]) -> dict[str, str]:
    if job["launcher"] == "srun":
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", given["SLURM_STEP_TASKS_PER_NODE"])
        per_node = [tasks for tasks, nodes in groups for _ in range(int(nodes or 1))]
        given["LOCAL_WORLD_SIZE"] = per_node[int(given["SLURM_NODEID"])]
    names = next(names for names in RANK_VARIABLES[job["launcher"]] if names[0] in given)
    rank, local_rank, local_size = (int(given[name]) for name in names)
    variables: dict[str, str] = {}
    gpus = [gpu for gpu in given.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
    each = job["gpus_per_rank"]
    if job["shared_gpus"]:
        # NCCL refuses two ranks on one GPU, unless it takes them for separate machines.
        gpus = [gpus[(local_rank * each + i) % len(gpus)] for i in range(min(each, len(gpus)))]
        local_rank, local_size = 0, 1
        variables.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    elif each > 1 and len(gpus) > each:
        gpus = gpus[local_rank * each :][:each]
    elif each == 1 and len(gpus) == 1:
        # Slurm has bound it to its own GPU, as under --gpus-per-task, and that one is number 0.
        local_rank, local_size = 0, 1
    if gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    return {
        **variables,
        "RANK": str(rank),
        "LOCAL_RANK": str(local_rank),
        "LOCAL_WORLD_SIZE": str(local_size),
        **job["variables"],
    }


def supervise(attempt: Path, *assignments: str) -> int:
    job = json.loads((attempt / "job.json").read_text())
    stop = Stop(os.getppid())
    for name, value in (assignment.split("=", 1) for assignment in assignments):
        # A container runtime may have renumbered the GPUs.
        if name != "CUDA_VISIBLE_DEVICES" or name not in os.environ:
            os.environ[name] = value
    rank = int(os.environ["RANK"])
    status: dict[str, Any] = {
        "rank": rank,
        "local_rank": int(os.environ["LOCAL_RANK"]),
        "host": socket.gethostname(),
        "node": os.environ.get("SLURMD_NODENAME"),
    }

    def record(state: str, cause: str | None = None) -> None:
        status.update(state=state, cause=cause)
        status.setdefault("ended", None if state == "running" else time.time())
        write_json(attempt / f"rank{rank}.json", status)
        if state == "running":
            del status["ended"]

    os.environ.update({name: expand(value) for name, value in job["environment"].items()})
    paths = [os.environ.get("PYTHONPATH"), str(SCRIPT.parent)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    annotator = Supervision(attempt, rank, job)
    annotator.order()
    gpus = own_gpus(job["gpus_per_rank"])
    status.update(describe_gpu(gpus[0]) if gpus else {})
    bare = {name: value for name, value in os.environ.items() if FOR_NSYS.fullmatch(name)}
    report = attempt / f"report_np{os.environ['WORLD_SIZE']}_rank{rank}.nsys-rep"
    profile = []
    if rank in job["ranks"] and not job.get("trial"):
        nsys = next(filter(None, map(shutil.which, job["nsys"])), None)
        if not nsys:
            record("failed", f"found no nsys (tried {', '.join(job['nsys'])})")
            return 1
        version = re.search(r"\d[\d.]+", output([nsys, "--version"]))
        status["nsys_version"] = version and version[0]
        known = output([nsys, "profile", "--help"])
        flags = [flag for flag in job["nsys_flags_if_known"] if flag.split("=")[0] in known]
        # nsys expands % in the report's name.
        profile = [
            nsys,
            "profile",
            *flags,
            *tracefold_mpi.with_mpi(job["nsys_flags"], job["command"], job["may_trace_mpi"]),
            "-o",
            str(report).replace("%", "%%"),
        ]
        for environment in (bare, os.environ):
            environment.update(tracefold_mpi.VARIABLES)
        if job["gpu_metrics"] and gpus:
            # Only one nsys at a time can sample a GPU.
            bare["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    record("running")

    order: dict[str, Any] = {"bare": bare, "full": dict(os.environ), "command": job["command"]}
    order.update(log=str(attempt / f"rank{rank}.log"), supervisor=os.getpid())
    for name in () if job["rank_variables"] else OF_A_RANK:
        del order["full"][name]
    nsys_log = attempt / f"rank{rank}.nsys.log"
    with launched(profile, order, nsys_log, report, stop) as (private, process):
        agreement, is_agreed = annotator.agreement, False
        while not (is_agreed or stop.requested() or has_ended(private, process)):
            time.sleep(POLL_S)
            annotator.look_for_torch()
            is_agreed = agreement is not None and agreement.is_reached()
        forced, started = [], private / "pid.json"
        if agreement and is_agreed and started.exists():
            forced = Shutdown(agreement, int(started.read_text()), stop.requested).run()
        status.update(notes=annotator.notes() + forced, no_steps=annotator.why_no_steps())
        status.update(untraced=annotator.untraced(), imported=annotator.imported())
        status.update(trial=annotator.of_trial("trial"), errors=annotator.of_trial("error"))
        cause = None if is_agreed else program_failure(private, job["nsys_ends_program"], process)
        if cause and annotator.has_its_steps() and not stop.requested():
            status["notes"].append(f"After its steps, the program {cause}.")
            cause = None
        if agreement and not (cause or status["no_steps"]):
            agreement.board.post(OVER)
        if cause and not stop.requested():
            record("failed", cause)
        # nsys is writing the report now. That of a crash is of some use, but holds up the job.
        deadline = time.monotonic() + (SALVAGE_S if cause else float("inf"))
        while process.poll() is None and not stop.requested() and time.monotonic() < deadline:
            time.sleep(POLL_S)
        end_descendants()

    if status["state"] == "running":
        if stop.requested():
            record("stopped", "was stopped by a signal")
        elif status["no_steps"]:
            record("failed", f"ran to its end, and nothing was traced. {status['no_steps']}")
        elif profile and not (report.exists() and report.stat().st_size):
            record("failed", "ran to its end, but nsys wrote no report. " + no_report_hint(job))
        elif profile and process.returncode and not job["nsys_ends_program"]:
            record("failed", f"ran to its end, but nsys exited with status {process.returncode}")
        else:
            record("done")
            if agreement:
                agreement.leave(is_agreed, stop.requested)
    return int(status["state"] != "done")


@contextmanager
def launched(
    profile: list[str], order: dict[str, Any], log: Path, report: Path, stop: Stop
) -> Iterator[tuple[Path, subprocess.Popen[bytes]]]:
    """The private folder and the process of an nsys that has begun the `run` stage, or gave up.

    On busy cores nsys loses its own agent in one start of some hundreds, which would fail most
    large jobs. So it is started again, but only if the program has not run and no longer can.
    """
    for start in range(1, NSYS_STARTS + 1):
        with tempfile.TemporaryDirectory(prefix="tracefold-") as folder:
            # What a killed nsys leaves behind is large, and holds the environment.
            order["bare"]["TMPDIR"] = folder
            write_json(waiting := Path(folder) / "order.json", order)
            words = [*profile, sys.executable, "-IS", str(SCRIPT), "run", folder]
            with log.open("w") as output:
                process = subprocess.Popen(
                    words, env=order["bare"], stdout=output, stderr=output, close_fds=False
                )
            while waiting.exists() and process.poll() is None and not stop.requested():
                time.sleep(POLL_S)
            if stop.requested() or not take(waiting) or start == NSYS_STARTS:
                yield Path(folder), process
                return
            end_descendants()
            report.unlink(missing_ok=True)


def take(order: Path) -> bool:
    """Only one process gets the order: `run`, to carry it out, or `supervise`, to withdraw it."""
    try:
        order.unlink()
    except FileNotFoundError:
        return False
    return True


def has_ended(private: Path, process: subprocess.Popen[bytes]) -> bool:
    if (private / "exit.json").exists():
        return True
    # With --duration and --kill=none, the program outlives nsys.
    started = private / "pid.json"
    return process.poll() is not None and not (started.exists() and alive(int(started.read_text())))


def program_failure(private: Path, nsys_ends_it: bool, nsys: subprocess.Popen[bytes]) -> str | None:
    if not (private / "pid.json").exists():
        return f"never started: nsys exited with status {nsys.poll()}"
    if not (private / "exit.json").exists():
        return "was killed"
    code, stopped = json.loads((private / "exit.json").read_text())
    if stopped:
        return None if nsys_ends_it else "was stopped by a signal"
    number = -code if code < 0 else code - 128
    if number in set(signal.Signals):
        memory = ", as when memory runs out" if number == signal.SIGKILL else ""
        return f"was killed by {signal.Signals(number).name}{memory}"
    return f"exited with status {code}" if code else None


def no_report_hint(job: dict[str, Any]) -> str:
    if any(flag.startswith(("--capture-range=", "-c")) for flag in job["nsys_flags"]):
        return "Did the program open the capture range?"
    return "Is the disk full, or does nsys lack libdw.so.1? Run `tracefold doctor` on that node"


def run(private: Path) -> int:
    order = json.loads((private / "order.json").read_text())
    if not take(private / "order.json"):
        return 1
    stop = Stop(order["supervisor"])
    write_json(private / "pid.json", os.getpid())
    environment = order["full"]
    for name, value in os.environ.items():
        if order["bare"].get(name) == value or name == "LC_CTYPE":  # Python sets that one.
            continue
        extends = name.endswith(("PATH", "PRELOAD")) and "INJECTION" not in name
        if extends and name not in order["bare"] and environment.get(name):
            value = f"{value}:{environment[name]}"
        environment[name] = value
    (private / "command").write_bytes(order["command"].encode())
    with Path(order["log"]).open("a") as log:
        program = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", str(private / "command")],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            close_fds=False,
        )
    while program.poll() is None and not stop.requested():
        time.sleep(POLL_S)
    if stopped := stop.requested():
        end_descendants()
    write_json(private / "exit.json", [program.poll(), stopped])
    return 0


class Stop:
    """Notices a signal, or the death of the process that this one works for."""

    def __init__(self, owner: int) -> None:
        self.owner, self.signalled = owner, False
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "signalled", True))
        # Orphans become children of this process, where end_descendants finds them.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def requested(self) -> bool:
        # The first process of a container has parent 0.
        return self.signalled or (self.owner > 0 and not alive(self.owner))


def own_gpus(each: int) -> list[str]:
    local_rank = int(os.environ["LOCAL_RANK"])
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return [str(local_rank * each + i) for i in range(each)]
    visible = [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu]
    return visible if len(visible) <= each else visible[local_rank * each :][:each]


def describe_gpu(gpu: str) -> dict[str, str]:
    query = ["--query-gpu=index,uuid,driver_version,name", "--format=csv,noheader"]
    for row in output(["nvidia-smi", *query]).splitlines():
        fields = row.split(", ", 3)
        if len(fields) == 4 and (fields[0] == gpu or fields[1].startswith(gpu)):
            return {"gpu_uuid": fields[1], "driver": fields[2], "gpu": fields[3]}
    return {}


def expand(value: str) -> str:
    """`$NAME` and `${NAME}` as in a shell, where an unset one is empty; `$$` is a dollar sign."""

    def value_of(found: re.Match[str]) -> str:
        return "$" if found[0] == "$$" else os.environ.get(found[1] or found[2], "")

    return re.sub(r"\$\$|\$([A-Za-z_]\w*)|\$\{(\w+)\}", value_of, value)


def output(command: list[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout
    except OSError:
        return ""


if __name__ == "__main__":
    stages: dict[str, Any] = {"enter": enter, "supervise": supervise, "run": run}
    sys.exit(stages[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))

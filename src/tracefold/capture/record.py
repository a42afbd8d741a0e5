"""One attempt at a capture, from the launch to the receipt."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from tracefold.capture import nsys, private, store
from tracefold.capture.fingerprint import (
    file_record,
    fingerprint,
    for_receipt,
    setting_texts,
)
from tracefold.capture.inputs import watched_files
from tracefold.capture.launch import Interruption, Placement, place, run_ranks
from tracefold.capture.outcome import (
    RankStatus,
    await_statuses,
    explain_failure,
    rank_statuses,
    ranks_by_note,
)
from tracefold.capture.plan import PlannedCapture
from tracefold.capture.scrub import scrub
from tracefold.core.errors import InputError
from tracefold.core.secrets.redact import redact, redact_words
from tracefold.core.secrets.redact_output import redact_log, redact_output, secrets_in
from tracefold.resources import ROOT
from tracefold.results.outputs import PAGE
from tracefold.scheduling.gpus import claim_port
from tracefold.traces.nsys.locate import find_nsys
from tracefold.traces.receipt import FILE_NAME, CaptureReceipt, RankRecord

# Runs a script with tracefold's Python, or in a container that lacks it, with its python3.
ANY_PYTHON = [
    "bash",
    "-c",
    'test -x "$0" && exec "$0" -IS "$@"; exec python3 -IS "$@"',
    sys.executable,
]


@dataclass(frozen=True)
class Conditions:
    """How an attempt runs. None of this decides whether a capture is redone."""

    launcher: str
    limit_s: int
    nsys: Path | None
    submitted: bool = False
    cpus_per_rank: int | None = None
    gpu_type: str | None = None
    config_files: tuple[Path, ...] = ()


def record(capture: PlannedCapture, conditions: Conditions, replaces: str | None) -> CaptureReceipt:
    """Make the capture. `replaces` is the start time in the receipt that was found wanting."""
    with store.exclusive(capture):
        receipt = last = store.stored_receipt(capture)
        # Another run may have made it while this one waited.
        if not (receipt and receipt.started != replaces and store.is_current(capture)):
            with (
                place(
                    capture, conditions.launcher, conditions.submitted, conditions.cpus_per_rank
                ) as placement,
                store.attempt(capture) as folder,
            ):
                receipt = _attempt(capture, conditions, placement, folder, last)
                receipt.write(folder / FILE_NAME)
            if last:
                private.forget(last)
        store.copy_receipt(capture)
    return receipt


def _attempt(
    capture: PlannedCapture,
    conditions: Conditions,
    placement: Placement,
    folder: Path,
    last: CaptureReceipt | None,
) -> CaptureReceipt:
    keys, labels = capture.keys, capture.parameters.values()
    whole = fingerprint(capture, store.known_files(last), ())
    first_input = Path(next(iter(whole.inputs), keys.directory / "_"))
    commit, dirty = _git_state([first_input.parent, keys.directory])
    started, start_s = datetime.now(UTC), time.monotonic()
    statuses, failure = run_command(capture, conditions, placement, folder)
    secrets = secrets_in(setting_texts(keys).values(), os.environ, labels)
    for log in folder.glob("*.log"):
        redact_log(log, secrets)
    unscrubbed = _scrub_reports(folder) if keys.nsys.scrub else []
    if failure:
        for report in folder.glob("*.nsys-rep"):
            store.set_aside(report, scrubbed=keys.nsys.scrub and report.name not in unscrubbed)
        kept = " The last good capture is untouched." if last else ""
        from tracefold.memory.failure import report_out_of_memory  # slow to import

        if told := report_out_of_memory(folder, capture.variant, capture.world_size) or "":
            told += f"\nOpen {store.failed_folder(capture) / PAGE}\n"
        raise InputError(
            f"capturing {capture.variant} at world size {capture.world_size} failed: "
            f"{redact_output(failure, secrets)}\n{told}"
            f"All logs are in {store.failed_folder(capture)}.{kept}"
        )
    duration_s = time.monotonic() - start_s
    if keys.watch_imports:
        watched = watched_files(keys, {path for s in statuses.values() for path in s.imported})
        scripts = fingerprint(capture, whole.inputs, sorted(watched)).scripts | whole.scripts
        whole = msgspec.structs.replace(whole, scripts=scripts)
    # After an error that it survives, nsys leaves its raw stream, secrets and all, by the report.
    raw_streams = folder.glob("*.qdstrm") if keys.nsys.scrub else ()
    for left in (*folder.glob("rank*.json"), *raw_streams):
        left.unlink()
    receipt = CaptureReceipt(
        variant=capture.variant,
        parameters=capture.parameters,
        world_size=capture.world_size,
        command=redact(str(keys.command), labels),
        prefix=redact(keys.prefix, labels),
        environment=sorted(keys.environment),
        nsys_flags=redact_words(nsys.flags_if_known(keys.nsys) + nsys.profile_flags(keys)),
        launcher=placement.launcher,
        slurm_job=placement.slurm_job,
        shared_gpus=placement.shared_gpus,
        started=started.isoformat(timespec="milliseconds"),
        duration_s=round(duration_s, 1),
        git_commit=commit,
        git_dirty=dirty,
        ranks=[msgspec.convert(msgspec.to_builtins(s), RankRecord) for s in statuses.values()],
        reports={trace.name: file_record(folder / trace.name) for trace in capture.traces},
        notes={
            redact_output(note, secrets): ranks for note, ranks in ranks_by_note(statuses).items()
        },
        gpu_type=conditions.gpu_type,
        unscrubbed=unscrubbed,
        **for_receipt(whole, capture),
    )
    if receipt.leaves_something_out:
        private.remember(receipt, whole, conditions.config_files)
    return receipt


def _scrub_reports(folder: Path) -> list[str]:
    """Scrub those of a failed attempt too. Return the names of those that stay private instead."""

    def scrub_or_hide(report: Path) -> str | None:
        try:
            scrub(report)
        except (InputError, OSError) as error:
            report.chmod(0o600)
            print(f"tracefold: warning: {error}", file=sys.stderr)
            return report.name
        return None

    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(scrub_or_hide, sorted(folder.glob("*.nsys-rep")))))


def run_command(
    capture: PlannedCapture, conditions: Conditions, placement: Placement, folder: Path
) -> tuple[dict[int, RankStatus], str | None]:
    """Run every rank, with `folder` for reports and logs. Return their statuses and any failure."""
    statuses, interruption = run_job(capture, conditions, placement, folder)
    return statuses, explain_failure(folder, capture.world_size, statuses, interruption)


def run_job(
    capture: PlannedCapture,
    conditions: Conditions,
    placement: Placement,
    folder: Path,
    trial: dict[str, Any] | None = None,
) -> tuple[dict[int, RankStatus], Interruption | None]:
    """With the order for a `trial`, the ranks run without nsys."""
    if not capture.keys.directory.is_dir():
        raise InputError(f"{capture.keys.directory}: no such folder to run in (`directory`)")
    # A copy, which containers see along with the folder, and which a reinstall cannot disturb.
    scripts = folder / "scripts"
    for script in (ROOT / "scripts/capture").rglob("*.py"):
        copy = scripts / script.relative_to(ROOT / "scripts/capture")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(script, copy)
    try:
        with claim_port() as port:
            job = _job(capture, conditions, placement, port) | {"trial": trial}
            (folder / "job.json").touch(mode=0o600)
            (folder / "job.json").write_text(json.dumps(job))
            command = [*ANY_PYTHON, str(scripts / "tracefold_rank.py"), "enter", str(folder)]
            interruption = run_ranks(
                placement, command, folder / "launcher.log", conditions.limit_s
            )
    finally:
        (folder / "job.json").unlink(missing_ok=True)
        shutil.rmtree(scripts, ignore_errors=True)
    if interruption:
        statuses = rank_statuses(folder, capture.world_size)
    else:
        statuses = await_statuses(folder, capture.world_size, placement.launcher != "local")
    shutil.rmtree(folder / "annotator", ignore_errors=True)
    return statuses, interruption


def _job(
    capture: PlannedCapture, conditions: Conditions, placement: Placement, port: int
) -> dict[str, Any]:
    keys = capture.keys
    return {
        "command": keys.command,
        "prefix": keys.prefix,
        "directory": str(keys.directory.resolve()),
        # PyTorch's ranges are not registered strings, which nsys would otherwise wait for.
        "environment": {"NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"} | keys.environment,
        "variables": {
            "WORLD_SIZE": str(capture.world_size),
            "MASTER_ADDR": placement.master_address,
            "MASTER_PORT": str(port),
        },
        "rank_variables": keys.rank_variables or capture.world_size > 1,
        "launcher": placement.launcher,
        "gpus_per_rank": keys.gpus_per_rank,
        "shared_gpus": placement.shared_gpus,
        "ranks": capture.ranks,
        "python": ANY_PYTHON,
        "nsys": _nsys_candidates(conditions.nsys),
        "nsys_flags": nsys.profile_flags(keys),
        "may_trace_mpi": nsys.may_trace_mpi(keys.nsys),
        "nsys_flags_if_known": nsys.flags_if_known(keys.nsys),
        "nsys_ends_program": nsys.ends_program(keys.nsys),
        "gpu_metrics": keys.nsys.gpu_metrics,
        "annotate": keys.annotate and "nvtx" in keys.nsys.trace,
        "count_work": keys.count_work,
        "watch_imports": keys.watch_imports,
        "steps": keys.steps and keys.steps.model_dump() | {"range": nsys.STEPS_RANGE},
    }


def _nsys_candidates(configured: Path | None) -> list[str]:
    """A prefix can bring its own nsys, and hide this machine's."""
    here = []
    with suppress(InputError):
        here.append(str(find_nsys(configured)))
    return [*(here or [str(configured)]), "nsys"] if configured else ["nsys", *here]


def _git_state(folders: list[Path]) -> tuple[str | None, bool | None]:
    """The commit of the first folder that is in a repository, and whether it has edits."""
    for folder in folders if shutil.which("git") else []:
        git = ["git", "--no-optional-locks", "-C", str(folder)]
        head = subprocess.run([*git, "rev-parse", "HEAD"], capture_output=True, text=True)
        if head.returncode == 0:
            edits = subprocess.run([*git, "status", "--porcelain", "-uno"], capture_output=True)
            return head.stdout.strip(), bool(edits.stdout)
    return None, None

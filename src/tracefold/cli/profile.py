"""`tracefold profile`: the workflow for one command, with no config.

The results folder is also the workflow's working directory, so nothing else is written beside the
program. For as long as the run lasts, it holds a config, and a link by which the workflow finds it.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from tracefold.capture import private, store
from tracefold.capture.dry_run import command_lines
from tracefold.capture.fingerprint import setting_digests
from tracefold.capture.own_ranks import refuse_own_ranks
from tracefold.capture.plan import PlannedCapture, planned_captures
from tracefold.capture.typed_command import experiment_keys, program_name
from tracefold.cli.progress import LOGS, WatchedRun
from tracefold.cli.run import snakemake_command
from tracefold.config.model import parse_config
from tracefold.config.trials import KINDS
from tracefold.core.errors import InputError, require_whole
from tracefold.core.files import atomic, write_text
from tracefold.core.locks import file_lock, patience_s
from tracefold.core.secrets.redact import redact
from tracefold.core.secrets.versions import IN_PROJECT
from tracefold.resources import ONE_MACHINE
from tracefold.results.manifest import read_manifest
from tracefold.results.outputs import PAGE, REPORT, TRIALS

FOLDERS = Path("tracefold-results")
LINKS, CONFIG = Path(".tracefold/results"), Path(".tracefold/config.yaml")
# The fewest for an untraced step time from skipped steps, and enough to trace for a spread.
SKIP, TAKE = 8, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "tracefold profile [options] -- COMMAND..."
    add = parser.add_argument
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="as you would run it")
    add("-n", "--ranks", type=int, metavar="RANKS", help="default: torchrun's, or 1")
    add("-o", "--output", type=Path, metavar="DIR", help=f"default: {FOLDERS}/<the script's name>")
    add("--dry-run", action="store_true", help="show what would run, and run nothing")
    add("--force", action="store_true", help="capture again, though nothing has changed")
    add("--save-config", type=Path, metavar="FILE", help="also write a config for `tracefold run`")
    add = parser.add_argument_group("trials").add_argument
    add(
        "--try",
        nargs="?",
        const="auto",
        metavar="KIND,...",
        help=f"make and measure the fixes that may gain, or those named: {', '.join(KINDS)}",
    )
    add("--budget", dest="try_budget", metavar="TIME", help="for all trials (default: 20m)")
    add(
        "--may-write",
        dest="try_may_write",
        action="append",
        metavar="PATTERN",
        help="files that trials may alter, where they cannot be kept from it; may be repeated",
    )
    add = parser.add_argument_group("steps").add_argument
    add("--skip", type=int, default=SKIP, metavar="N", help="before tracing (default: %(default)s)")
    add("--take", type=int, default=TAKE, metavar="N", help="to trace (default: %(default)s)")
    add("--kind", choices=["train"], help="wait for training, if a model runs before it")
    add("--whole", action="store_true", help="trace the whole run, as for a program without torch")
    add = parser.add_argument_group("where it runs").add_argument
    add("--profile", metavar="slurm", help="or another of Snakemake's profiles (default: here)")
    add("--partition", help="Slurm's, for GPU jobs")
    add("--account", help="Slurm's")
    add("--gpus-per-rank", type=int, metavar="N", help="for a program that starts its own workers")
    add("--share-gpus", action="store_true", help="let ranks share too few GPUs")


def run(arguments: argparse.Namespace) -> int:
    config = _config(arguments)
    [capture] = planned_captures(parse_config(config, "profile"))
    refuse_own_ranks(capture, str(capture.keys.command))
    if arguments.save_config:
        _save(arguments.save_config, config)
    folder = arguments.output or _default_folder(capture)
    REPORT.refuse_foreign(folder)
    config["results"] = str(LINKS)
    config["experiments"][capture.variant]["directory"] = os.path.relpath(".", folder.resolve())
    if arguments.dry_run:
        print("\n".join(_dry_run(config, folder, arguments.force)))
        return 0
    [capture] = planned_captures(parse_config(config, "profile"))
    options = ["--configfile", str(CONFIG), "--nolock", "--scheduler", "greedy"]
    if arguments.profile:
        is_folder = Path(arguments.profile, "config.yaml").exists()
        options += [
            "--profile",
            str(Path(arguments.profile).absolute()) if is_folder else arguments.profile,
        ]
    if arguments.force:
        options += ["--forcerun", "record_capture"]
    results, tries = LINKS / capture.variant, bool(getattr(arguments, "try"))
    pages = [PAGE, *TRIALS.always[1:] * tries]
    if tries:
        from tracefold.trials.runner import asked_for  # slow to import
        from tracefold.trials.words import budget_line

        asked = asked_for(parse_config(config, "profile").experiments[capture.experiment])
        print(f"tracefold: {budget_line(asked)}, follow the capture.", file=sys.stderr)
    with _as_project(folder, config, results):
        watch = WatchedRun(capture, folder, arguments.force)
        command = snakemake_command([*options, "--", *(str(results / p) for p in pages)])
        is_local = not (arguments.profile or "SNAKEMAKE_PROFILE" in os.environ)
        status = watch.run(command, {ONE_MACHINE: "1"} if is_local else {})
        # A report may fail where its trials do not, and the other way round.
        made = [page for page in pages if not status or watch.is_up_to_date(Path(page))]
        for page, rule in zip(pages, ("merge_and_report", "report_ladder"), strict=False):
            if page in made:
                with suppress(FileNotFoundError):
                    print((LOGS / rule / f"{capture.variant}.log").read_text(), end="")
        failure = watch.failure() if status else None
    for page in made:
        print(f"Open {folder.absolute() / page}", flush=True)
    if failure:
        raise failure
    require_whole(read_manifest(folder).failures)
    return 0


def _config(arguments: argparse.Namespace) -> dict[str, Any]:
    words = arguments.command[arguments.command[:1] == ["--"] :]
    if not words:
        raise InputError("give the command after --, as in `tracefold profile -- python train.py`.")
    if arguments.ranks is not None and arguments.ranks < 1:
        raise InputError(f"-n {arguments.ranks}: give 1 or more ranks.")
    keys = experiment_keys(words, arguments.ranks)
    keys["watch_imports"] = True
    if not arguments.whole:
        keys["steps"] = {"skip": arguments.skip, "take": arguments.take} | _given(arguments, "kind")
    keys |= _given(arguments, "gpus_per_rank", "share_gpus", "try", "try_budget", "try_may_write")
    if "try" not in keys and keys.keys() & {"try_budget", "try_may_write"}:
        raise InputError("--budget and --may-write go with --try.")
    cluster = _given(arguments, "partition", "account")
    return {"experiments": {program_name(keys["command"]): keys}} | (
        {"cluster": cluster} if cluster else {}
    )


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name)}


def _yaml(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=1 << 20)


def _save(path: Path, config: dict[str, Any]) -> None:
    if os.path.lexists(path) and not (
        path.is_file() and path.read_bytes() == _yaml(config).encode()
    ):
        raise InputError(f"{path}: already there, and left as it is. Name another file.")
    write_text(path, _yaml(config))
    print(f"Wrote {path}, for `tracefold run --configfile`.", file=sys.stderr)


def _default_folder(capture: PlannedCapture) -> Path:
    """The one that this command had before, else the first that holds no other's capture."""

    def is_free_or_ours(folder: Path) -> bool:
        if not any(folder.glob("captures/*/*/receipt.json")):
            return not (folder / PAGE).exists()
        with chdir(folder):
            if not (receipt := store.stored_receipt(capture)):
                return False
            if known := private.recall(receipt):
                return known.settings["command"] == setting_digests(capture.keys)["command"]
        return receipt.command == redact(str(capture.keys.command))

    names = (capture.variant + f"-{number}" * (number > 1) for number in count(1))
    return next(filter(is_free_or_ours, (FOLDERS / name for name in names)))


def _dry_run(config: dict[str, Any], folder: Path, is_forced: bool) -> Iterator[str]:
    from tracefold.trials.runner import are_done, asked_for  # slow to import
    from tracefold.trials.words import budget_line

    if not (exists := folder.is_dir()):
        next(iter(config["experiments"].values()))["directory"] = "."
    [capture] = planned_captures(parsed := parse_config(config, "profile"))
    asked = asked_for(parsed.experiments[capture.experiment])
    with chdir(folder if exists else "."):
        reason = store.why_due(capture) if exists else "it is new"
        if reason := reason or ("it was asked for" if is_forced else None):
            yield from (f"Would capture into {folder}, since {reason}:", *command_lines(capture))
        else:
            yield f"The capture in {folder} is up to date."
        if asked.kinds and (reason or not are_done(capture, asked)):
            yield from (f"{budget_line(asked)}:", *command_lines(capture, is_traced=False))


@contextmanager
def _as_project(folder: Path, config: dict[str, Any], link: Path) -> Iterator[None]:
    (folder / LINKS).mkdir(parents=True, exist_ok=True)
    # Unlike Snakemake's lock, this one ends with its process.
    lock = file_lock(folder.absolute() / LINKS.with_name("profile.lock"))
    try:
        locked = lock.acquire(timeout=patience_s(lock))
    except TimeoutError:
        raise InputError(f"{folder}: another tracefold is writing here. Wait, or use -o.") from None
    with locked, chdir(folder):
        link.unlink(missing_ok=True)
        link.symlink_to("../..")
        with atomic(CONFIG) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_text(_yaml(config))
        is_only_ours = not IN_PROJECT.exists()
        try:
            yield
        finally:
            shutil.rmtree(LINKS)  # which follows no link
            CONFIG.unlink()
            # Results get passed on, and the user's own copy of these hashes will do.
            if is_only_ours and os.access(private.of_user(), os.W_OK):
                shutil.rmtree(IN_PROJECT, ignore_errors=True)

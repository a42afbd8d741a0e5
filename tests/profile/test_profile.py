"""`tracefold profile`, without trials."""

import shlex
from pathlib import Path

import pytest
from support.capturing import CANARY
from support.tools import tracefold

from tracefold.capture.typed_command import experiment_keys
from tracefold.cli.main import main
from tracefold.config.model import read_config


@pytest.mark.parametrize(
    ("typed", "command", "ranks"),
    [
        ("python train.py --name 'a b; c'", "python train.py --name 'a b; c'", 1),
        ("'cd src && python train.py'", "cd src && python train.py", 1),
        ("torchrun --standalone --nproc-per-node 4 t.py --nnodes 3", "python t.py --nnodes 3", 4),
        ("A=1 torchrun --nnodes=2 --nproc_per_node=8 -m pkg.t", "A=1 python -m pkg.t", 16),
        ("python -m torch.distributed.run --nproc-per-node gpu t.py", "python t.py", 2),
        ("torchrun t.py", "python t.py", 1),
        # Its flag would be lost without it.
        ("accelerate launch --mixed_precision bf16 t.py", None, 1),
    ],
)
def test_a_launcher_becomes_ranks(here, typed, command, ranks):
    keys = experiment_keys(shlex.split(typed), None)
    assert (keys["command"], keys["world_sizes"]) == (command or typed, [ranks])


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--",
        "-n 0 -- x",
        "-n 2 -- torchrun --nproc-per-node 4 t.py",
        "-- torchrun --nnodes 1:4 t",
    ],
)
def test_bad_arguments_write_nothing(here, words):
    assert main(["profile", *words.split()]) == 2
    assert list(here.iterdir()) == []


def test_a_dry_run_shows_the_command_less_its_secrets(here, capsys):
    command = ["torchrun", "--nproc-per-node=4", "train.py", "--lr", "3e-4", "--token", CANARY]
    assert main(["profile", "--dry-run", "--", *command]) == 0
    assert list(here.iterdir()) == []
    saving = ["--save-config", "kept.yaml", "--kind", "train"]
    assert main(["profile", "--dry-run", *saving, "--", *command]) == 0
    kept = read_config(Path("kept.yaml")).experiments["train"]
    assert (kept.world_sizes, kept.steps.kind) == ([4], "train")
    assert main(["profile", "--dry-run", "--save-config", "kept.yaml", "--", "other"]) == 2
    of_run = tracefold("run", "--dry-run", "--configfile", "kept.yaml")
    for shown in (capsys.readouterr().out, of_run.stdout + of_run.stderr):
        assert "nsys profile " in shown and "python train.py --lr 3e-4 --token ***" in shown
        assert CANARY not in shown


def test_a_failure_quotes_the_program_and_names_its_logs(here, nsys):
    done = tracefold("profile", "-o", "out", "--whole", "--", "ls", "absent.txt")
    assert done.returncode == 2
    assert (
        "exited with status 2" in done.stderr and "out/captures/program/np1.failed" in done.stderr
    )
    assert "absent.txt" in Path("out/captures/program/np1.failed/rank0.log").read_text()
    assert "Error in rule" not in done.stderr

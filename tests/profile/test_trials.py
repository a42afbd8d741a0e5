"""Trials of real PyTorch programs, on the CPU. No verdict here rests on a time."""

import csv
import json
import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.capturing import CANARY
from support.tools import DATA, ROOT, require, tracefold

from tracefold.capture.launch import place
from tracefold.capture.plan import planned_captures
from tracefold.capture.record import Conditions
from tracefold.cli.main import main
from tracefold.config.model import parse_config
from tracefold.config.trials import KINDS
from tracefold.core.errors import InputError
from tracefold.trials.output import Tried, trials_text
from tracefold.trials.records import Predictions, TrialOrder, TrialsReceipt, TrialVerdict
from tracefold.trials.runner import Runner, asked_for


@pytest.fixture
def programs(here):
    require(find_spec("torch"), "torch")
    shutil.copytree(Path(__file__).parent / "programs", ".", dirs_exist_ok=True)


def config_of(**keys):
    return parse_config({"experiments": {"mine": {"command": "x"} | keys}}, "config.yaml")


def one_trial(order, limit_s=400, **keys):
    [capture] = planned_captures(config := config_of(**keys))
    with place(capture, "local", False, None) as placement:
        conditions, asked = Conditions("local", 1, None), asked_for(config.experiments["mine"])
        runner = Runner(capture, conditions, placement, asked, Path("cache").absolute(), {}, print)
        return runner.run(order, limit_s)


def test_from_one_line_to_the_ladder(programs, with_kernels, capsys):
    words = ["profile", "-o", "out", "--try", "bf16,channels_last,tf32", "--"]
    words += ["python", "fragile.py", "--token", CANARY]
    done = tracefold(*words)
    assert done.returncode == 0, done.stderr
    assert "step 12\n" in done.stderr and "Job stats" not in done.stderr
    assert "What to fix first" in done.stdout and f"{Path.cwd()}/out/trials.html" in done.stdout
    table = csv.DictReader(Path("out/trials.csv").read_text().splitlines())
    rows = {row["changes"]: row for row in table}
    assert {name: (row["verdict"], row["kept"]) for name, row in rows.items()} == {
        "": ("kept", "true"),
        "bf16": ("drifted", "false"),
        "channels_last": ("failed", "false"),
        "tf32": ("does_not_apply", "false"),
    }
    # The program does not seed itself, and is the same twice only if the trials do.
    assert float(rows[""]["loss_drift"]) == 0 and float(rows["bf16"]["loss_drift"]) > 0.2
    assert re.search(r"fragile\.py:\d+: view size", rows["channels_last"]["note"])

    # The files are those of the capture, whose 14 steps were real. The trials ran to the 43rd.
    assert len(list(Path().glob("step*.pt"))) == 14
    assert b"disabled" not in Path("last.pt").read_bytes()
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert [path for path in files if CANARY.encode() in path.read_bytes()] == []

    stamps = {path: path.stat().st_mtime_ns for path in Path("out/captures").rglob("*.json")}
    assert tracefold(*words).stdout == done.stdout
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    Path("shapes.py").write_text("BATCH = 9, 2, 6, 6\n")
    assert main([words[0], "--dry-run", *words[1:]]) == 0
    assert "shapes.py changed" in capsys.readouterr().out


def test_the_changes_are_made_on_two_ranks(programs):
    changes = "loader", "bf16", "channels_last", "recomputation", "optimizer"
    trial = one_trial(TrialOrder(changes, 5), command="python changeable.py", world_sizes=2)
    assert trial.measured, trial.cause
    assert len(trial.measured.steps_us) == len(trial.measured.losses) == 5
    assert set(trial.measured.edits) == {*changes, "compile"}
    for rank in (0, 1):
        log = Path(f"captures/mine/np2.trials/{trial.order.name}/rank{rank}.log").read_text()
        seen = json.loads(re.findall(r"(?m)^\{.*\}$", log)[-1])
        assert seen["calls"] == seen["steps"]  # With checkpointing, it is twice that.
        assert (seen["inner"], seen["outer"]) == ("torch.bfloat16", "torch.float32")
        assert seen["fused"] and seen["channels_last"]
        assert seen["workers"] == min(8, len(os.sched_getaffinity(0)) // 2)
        assert seen["cache"] == f"{Path.cwd()}/cache/rank{rank}"


def test_one_that_hangs_is_ended(here):
    assert one_trial(TrialOrder((), 5), 1, command="sleep 600").failure == TrialVerdict.TIMED_OUT


def test_each_kind_has_its_module():
    modules = (ROOT / "scripts/capture/tracefold_auto/trial/changes").glob("[a-z]*.py")
    assert {path.stem for path in modules} == set(KINDS)


def test_the_key():
    def kinds(given):
        return asked_for(config_of(**{"try": given}).experiments["mine"]).kinds

    assert kinds("auto") == kinds(True) == KINDS and kinds(False) == ()
    assert kinds(["compile", "bf16"]) == kinds("bf16, compile") == ("bf16", "compile")
    for keys in ({"try": "fp8"}, {"try": "auto", "annotate": False}, {"Try": "auto"}):
        with pytest.raises(InputError, match="try"):
            config_of(**keys)


def test_a_receipt_of_format_1_opens():
    receipt = TrialsReceipt.read(DATA / "trials_format_1/receipt.json")
    assert "view size" in trials_text([Tried(receipt, receipt.ladder, Predictions())])


def test_a_gain_is_not_predicted_from_a_capture_that_was_much_slower():
    receipt = TrialsReceipt.read(DATA / "trials_format_1/receipt.json")
    step_us = receipt.ladder.rungs[0].step_us
    near, far = (
        trials_text([Tried(receipt, receipt.ladder, Predictions(us, {"bf16": 750_000}))])
        for us in (1.25 * step_us, 8 * step_us)
    )
    assert "600.0 ms" in near and "do not hold" not in near
    assert "750.0 ms" not in far and "93.8 ms" not in far and "do not hold" in far


def test_graphs_can_still_be_tried_once_compiling_is_kept(monkeypatch, tmp_path):
    require(find_spec("torch"), "torch")
    monkeypatch.syspath_prepend(ROOT / "scripts/capture")
    monkeypatch.setattr(os, "environ", {**os.environ, "TRACEFOLD_CACHE": str(tmp_path)})
    import torch
    from tracefold_auto.trial.change import Model
    from tracefold_auto.trial.changes import CHANGES

    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    module = torch.nn.Sequential(torch.nn.Linear(2, 2))
    changes = [kind(["compile"]) for kind in CHANGES if kind.kind in ("compile", "graphs")]
    for change in changes:
        change.prepare(module, Model("Sequential", "model", "train.py:1", "cuda", True))
    assert all(change.edits for change in changes)

"""The capture's side, on the CPU: programs/cpu_allocator.py stands in for the CUDA allocator."""

import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.tools import tracefold

from tracefold.capture.plan import planned_captures
from tracefold.capture.record import Conditions, record
from tracefold.config.model import parse_config
from tracefold.memory.blocks import blocks_of
from tracefold.memory.peak import peak_of
from tracefold.memory.stored import files_by_rank, read_recorded

COMMAND = [sys.executable, str(Path(__file__).parent / "programs/train.py")]
# From the program's layers, in fp32.
WEIGHTS = 4 * (3 * (64 * 256 + 256 + 256 * 64 + 64) + 64 * 2000 + 2000)
LOGITS = 4 * 500 * 2000


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, nsys):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"GPU-{os.getpid()}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_a_capture_has_the_peak_that_the_allocator_saw():
    keys = {"command": " ".join(COMMAND), "steps": {"skip": 8, "take": 1}}
    [capture] = planned_captures(parse_config({"experiments": {"net": keys}}, "config.yaml"))
    record(capture, Conditions("local", 300, None), None)
    recorded = read_recorded(*files_by_rank(capture.folder)[0])
    blocks = blocks_of(recorded.steps["train"])
    peak = peak_of(blocks, recorded)
    [seen] = re.findall(r"PEAK (\d+)", (capture.folder / "rank0.log").read_text())
    assert blocks.curve().max() == peak.size_bytes == int(seen)
    # Adam has two moments for each weight, and a count for each of the 14 tensors.
    assert (peak.kinds()["weights"], peak.kinds()["optimizer"]) == (WEIGHTS, 2 * WEIGHTS + 4 * 14)
    assert ("activations", ("Net", "head"), LOGITS) in [share[:3] for share in peak.shares]
    assert peak.kinds(at_own_peak=True)["gradients"] == WEIGHTS


def test_a_first_step_that_runs_out_fails_and_is_reported(monkeypatch):
    monkeypatch.setenv("CAP_BYTES", str(2 * LOGITS + WEIGHTS))
    done = tracefold("profile", "-o", "out", "--", *COMMAND)
    assert done.returncode == 2 and not list(Path("out").rglob("receipt.json"))
    page = Path(re.search(r"(?m)^Open (.*)", done.stderr)[1])
    table = pd.read_csv(page.with_name("memory.csv"))
    assert table.groupby("kind")["bytes"].sum()["weights"] == WEIGHTS
    assert table.groupby("path")["bytes"].sum().idxmax() == "Net / head"
    for text in (done.stderr, page.read_text()):
        assert "head holds most" in text and "request for 3.81 MiB" in text

"""The package as users get it: built through an sdist, and run outside the checkout."""

import os
import subprocess
import sys

import pytest
from support.reports import traces
from support.tools import ROOT, tracefold

from tracefold import __version__


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of an installation in which torch cannot be imported."""
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target"]
    subprocess.run([*install, folder / "site", wheel], check=True, capture_output=True)
    (folder / "site/torch.py").write_text("raise ImportError('not installed')")
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def test_init_and_run_report_the_example(installed, tmp_path):
    options = {"cwd": tmp_path, "env": installed}
    assert tracefold("--version", **options).stdout == f"tracefold {__version__}\n"
    assert tracefold("init", **options).returncode == 0
    config = (tmp_path / "config/config.yaml").read_text()
    assert installed["PYTHONPATH"] in config
    assert tracefold("init", **options).returncode == 2  # and the file is left alone
    assert (tmp_path / "config/config.yaml").read_text() == config
    done = tracefold("run", "--profile", "local", **options)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "results/decode_graph/report_np4_rank3.csv").exists()
    assert "backward" in (tmp_path / "results/llama_training/report_np1_rank0.csv").read_text()
    assert "bf16+optimizer+compile" in (tmp_path / "results/gpt2/trials.csv").read_text()


def test_as_a_snakemake_module(installed, tmp_path):
    (tmp_path / "Snakefile").write_text(f"""
from tracefold.resources import ROOT

module profiling:
    snakefile: ROOT / "Snakefile"
    config: {{"experiments": {{"mine": {{"traces": "{traces("varying")}"}}}}}}

use rule * from profiling as tracefold_*

rule mine:
    default_target: True
    input: "results/mine/totals.csv", rules.tracefold_all.input
    output: "copy.csv"
    shell: "cp {{input[0]}} {{output}}"
""")
    command = [sys.executable, "-m", "snakemake", "--cores", "2"]
    done = subprocess.run(command, cwd=tmp_path, env=installed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "b=64 s=1" in (tmp_path / "copy.csv").read_text()

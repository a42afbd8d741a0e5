"""`tracefold run`: Snakemake, on the workflow that came with this package."""

import argparse
import os
import sys
from itertools import pairwise
from pathlib import Path

from tracefold.resources import ROOT

# With any of these, Snakemake has been told, or will be, how much it may run at once.
SIZING_FLAGS = (
    "-c",
    "--cores",
    "-j",
    "--jobs",
    "--profile",
    "--workflow-profile",
    "--executor",
    "-e",
)

START = (
    "import runpy; from tracefold.core.memory import collect_rarely; collect_rarely(); "
    "runpy.run_module('snakemake', run_name='__main__', alter_sys=True)"
)


HELP = """usage: tracefold run [TARGET...] [OPTION...]

Runs the workflow of config/config.yaml, and redoes only what changed. Results go to results/.

targets: all (the default), capture, trials, benchmarks, rooflines, comparisons, or a result file

options:
  --configfile FILE   use another config
  --profile slurm     run the GPU jobs on Slurm
  -n                  only list what would be done
  --cores N           use this many cores here (default: all)
  --forcerun RULE     redo a rule's jobs
  --report FILE.zip   pack all pages with the record of the jobs

Every other option is Snakemake's too: see `snakemake --help`."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.prefix_chars = "\0"  # every flag is Snakemake's
    parser.add_argument("snakemake", nargs=argparse.REMAINDER)


def run(arguments: argparse.Namespace) -> int:
    if {"-h", "--help"} & set(arguments.snakemake):
        print(HELP)
        return 0
    # Replacing this process lets Ctrl-C reach Snakemake, which then cancels its jobs.
    os.execv(sys.executable, snakemake_command(arguments.snakemake))


def snakemake_command(words: list[str]) -> list[str]:
    given = [
        part
        for word in words
        for part in (word.split("=", 1) if word.startswith("--profile=") else [word])
    ]
    for index, (flag, name) in enumerate(pairwise(given)):
        if (
            flag == "--profile"
            and name in ("slurm", "local")
            and not Path(name, "config.yaml").exists()
        ):
            given[index + 1] = str(ROOT / "profiles" / name)
    is_sized = "SNAKEMAKE_PROFILE" in os.environ or any(
        word.startswith(SIZING_FLAGS) for word in given
    )
    options = [*([] if is_sized else ["--cores", "all"]), "--snakefile", str(ROOT / "Snakefile")]
    # Every job is safe to repeat after a kill, and one that fails should not cost the others.
    options += ["--rerun-incomplete", "--keep-going"]
    return [sys.executable, "-c", START, *options, *given]

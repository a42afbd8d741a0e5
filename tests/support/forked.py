"""Real Snakemake, and its jobs, in processes forked from one that has imported all they need.

Imports are most of a small run. A test whose subject is the process itself, or another copy of
tracefold, starts a new Python instead.
"""

import atexit
import os
import socket
import subprocess
import sys
import tempfile
from functools import cache

from support.tools import ROOT
from tracefold.cli.run import snakemake_command

SERVER = ROOT / "tests/support/fork_server.py"


@cache
def variables():
    """With these, `python -m snakemake` and the CPU jobs are forks, on Slurm too."""
    folder = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path has to be short.
    atexit.register(folder.cleanup)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder.name}/socket")
        listener.listen()
        command = [sys.executable, "-P", SERVER, str(os.getpid())]
        plain = {"PYTHONPATH": str(ROOT / "tests/support/startup"), "TESTS_WITHOUT_FIGURES": ""}
        server = subprocess.Popen(command, stdin=listener, cwd="/", env=os.environ | plain)
    atexit.register(server.kill)
    return {"TESTS_FORK_SERVER": address}


def snakemake(*arguments, cwd=None, env=None):
    """On Slurm it asks about its jobs every second."""
    command = [sys.executable, "-m", "snakemake", *map(str, arguments)]
    environment = (env or os.environ) | variables()
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def run(*arguments, **options):
    """`tracefold run`."""
    return snakemake(*snakemake_command(list(map(str, arguments)))[3:], **options)

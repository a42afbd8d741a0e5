"""A real Slurm, which the fixture `cluster` shares among tests. mini_slurm.sh lists its nodes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from support.tools import require
from tracefold.scheduling.gpus import claim_port

SCRIPT = Path(__file__).with_name("mini_slurm.sh")

# Starts Snakemake. Its Slurm plugin asks about jobs ever more rarely, and no option stops that.
SNAKEMAKE = [
    sys.executable,
    "-c",
    "import snakemake.cli, snakemake_executor_plugin_slurm as plugin; "
    "plugin.Executor.next_seconds_between_status_checks = property(lambda _: 1, lambda *_: None); "
    "snakemake.cli.main()",
]


@dataclass(frozen=True)
class Cluster:
    folder: Path

    @property
    def environment(self):
        return {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def ask(self, *command):
        return subprocess.check_output(command, text=True, env=os.environ | self.environment)

    def jobs(self, folder, columns):
        """Those submitted from the folder, oldest first, each as a list of squeue's columns.

        It waits while one is COMPLETING, which hides a job's state until its processes are gone.
        """
        while True:
            listed = self.ask("squeue", "-h", "-t", "all", "-S", "i", "-o", f"%Z %T {columns}")
            rows = [row for row in map(str.split, listed.splitlines()) if row[0] == str(folder)]
            if all(row[1] != "COMPLETING" for row in rows):
                return [row[2:] for row in rows]
            time.sleep(0.1)


def running_cluster():
    require(Path("/usr/sbin/slurmctld").exists() and shutil.which("munge"), "Slurm and munge")
    # Socket paths have to be short, and munge wants a folder that all can enter.
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder, ExitStack() as ports:
        Path(folder).chmod(0o755)
        claimed = [str(ports.enter_context(claim_port())) for _ in range(5)]
        environment = os.environ | {"PORTS": " ".join(claimed)}
        try:
            subprocess.run([SCRIPT, "start", folder], env=environment, check=True)
            yield Cluster(Path(folder))
        finally:
            subprocess.run([SCRIPT, "stop", folder], env=environment, timeout=60)

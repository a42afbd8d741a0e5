"""Running the workflow through real Snakemake."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from support import forked
from support.reports import Outcome
from support.tools import tracefold
from tracefold.core.memo import read_memo


@dataclass
class Project:
    """A user's folder, with its config."""

    folder: Path
    config: dict

    def write_config(self):
        (self.folder / "config").mkdir(exist_ok=True)
        (self.folder / "config/config.yaml").write_text(yaml.safe_dump(self.config))

    def run(self, *arguments, succeeds=True, **options):
        """With `env`, which may name another copy of tracefold, in a new Python."""
        self.write_config()
        start = partial(tracefold, "run") if "env" in options else forked.run
        done = start("--cores", "2", *arguments, cwd=self.folder, **options)
        self.output = done.stdout + done.stderr
        assert (done.returncode == 0) == succeeds, self.output
        return self

    def jobs(self, rule):
        """How many jobs of the rule the last run planned."""
        found = re.search(rf"^{rule} +(\d+)$", self.output, re.MULTILINE)
        return int(found[1]) if found else 0

    def reason(self, doing):
        """Why the last run planned the first job whose message starts so."""
        return re.search(rf"(?m)^Job \d+: {doing}.*\nReason: (.*)", self.output)[1]

    def results(self, experiment):
        return Outcome(0, "", "", self.folder / "results" / experiment)

    def summaries(self):
        """As (trace's name, time written)."""
        files = self.folder.glob("results/*/.tracefold/traces/*/*.summary")
        return {(path.parent.name.split(".")[0], path.stat().st_mtime_ns) for path in files}

    def exports(self):
        """Likewise. Reports of equal content share one."""
        return {
            (memo.parent.name.split(".")[0], export.stat().st_mtime_ns)
            for memo in self.folder.glob("results/*/.tracefold/traces/*/content")
            for export in memo.parents[2].glob(f"exports/{read_memo(memo).value}*.columns")
        }

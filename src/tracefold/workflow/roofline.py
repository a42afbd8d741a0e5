"""The `roofline` rule: each entry of `rooflines` to its tables, figures and page."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from tracefold.config.model import Config
from tracefold.config.roofline import RoofKeys, Roofline, roof_files, roof_options
from tracefold.config.section import Section
from tracefold.errors import InputError, exit_status
from tracefold.fingerprints import code_version, stamp
from tracefold.roofline.roofs import find_peaks
from tracefold.roofline_files.inputs import input_files
from tracefold.roofline_files.results import Presentation, roofline_from_files


class Job(Section):
    """Passed as a param, so that any change to it draws the roofline again."""

    results: Path
    name: str
    roof: RoofKeys
    keys: Roofline
    # Snakemake would miss a file that is replaced by an older one.
    stamps: list[str | None]
    version: str


class RooflineJobs:
    """The functions of wildcards that the rule needs. A bad roof is refused at once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.names = "|".join(map(re.escape, config.rooflines)) or "(?!)"
        self.files = {
            name: input_files(keys.files) + roof_files(config.roof, keys)
            for name, keys in config.rooflines.items()
        }
        for keys in (*config.rooflines.values(), *(e.roof for e in config.experiments.values())):
            if keys != RoofKeys() or config.roof != RoofKeys():
                find_peaks(None, None, roof_options(config.results, config.roof, keys))

    def inputs(self, wildcards: Any) -> list[Path]:
        return self.files[wildcards.name]

    def job(self, wildcards: Any) -> str:
        return Job(
            results=self.config.results,
            name=wildcards.name,
            roof=self.config.roof,
            keys=self.config.rooflines[wildcards.name],
            stamps=list(map(stamp, self.inputs(wildcards))),
            version=code_version(),
        ).model_dump_json()


def draw(job_json: str) -> int:
    """A broken file is left to `check`, since Snakemake deletes the outputs of a job that fails."""
    job = Job.model_validate_json(job_json)
    keys = job.keys
    presentation = Presentation(
        keys.labels, keys.title, keys.x_label, keys.compare or (), keys.too_short_ms, keys.tag
    )
    options = roof_options(job.results, job.roof, keys)
    roofline_from_files(keys.files, job.results / job.name, options, presentation, keys.useful)
    return 0


def check(findings: str) -> int:
    errors = [
        f["text"] for f in json.loads(Path(findings).read_bytes()) if f["severity"] == "error"
    ]
    if errors:
        raise InputError("\n".join(errors))
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(lambda: {"draw": draw, "check": check}[sys.argv[1]](sys.argv[2])))

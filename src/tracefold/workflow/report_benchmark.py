"""The `report_benchmark` rule: a benchmark's tables, figures and page, from its receipt."""

import argparse
import sys
from pathlib import Path

from tracefold.benchmark.results import write_results
from tracefold.config.roofline import roof_options
from tracefold.errors import exit_status
from tracefold.workflow.measure_benchmark import Job


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("receipt", type=Path)
    parser.add_argument("page", type=Path)
    arguments = parser.parse_args()
    job, folder = Job.model_validate_json(arguments.job.read_bytes()), arguments.page.parent
    write_results(job.benchmark, arguments.receipt, folder, roof_options(folder.parent, job.roof))
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))

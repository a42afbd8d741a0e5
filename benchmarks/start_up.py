"""What the commands take on a small input, or with nothing to do."""

import shutil
import sys
import tempfile
from pathlib import Path

from inputs import BUNDLED
from measure import TRACEFOLD, measure, medians, on_a_copy, print_header, print_row

API = "import sys; from tracefold import api; api.report(sys.argv[1], output='results')"


def main(folder: Path) -> None:
    (folder / "empty.smk").write_text("rule all:\n    input: 'empty.smk'\n")
    measure([*TRACEFOLD, "init"], folder)
    measure([*TRACEFOLD, "run"], folder)
    small = Path(shutil.copy(BUNDLED / "prefill_eager/report_np1_rank0.sqlite", folder))
    snakemake = [sys.executable, "-m", "snakemake", "--cores", "all", "-s", "empty.smk"]
    report, events = ([*TRACEFOLD, command, "-o", "small"] for command in ("report", "events"))
    diff = [*TRACEFOLD, "diff", "small", "small", "-o", "compared"]
    measure([*report, small], folder)
    cases = {
        "Snakemake on an empty workflow": lambda: measure(snakemake, folder),
        "`tracefold run` with nothing to do": lambda: measure([*TRACEFOLD, "run"], folder),
        "`tracefold --help`": lambda: measure([*TRACEFOLD, "--help"]),
        "`tracefold report` on a small trace": on_a_copy(small, lambda t: [*report, t]),
        "`tracefold events` on it": on_a_copy(small, lambda t: [*events, t]),
        "`tracefold diff` of two such reports": lambda: measure(diff, folder),
        "`api.report` on it": on_a_copy(small, lambda trace: [sys.executable, "-c", API, trace]),
    }
    print_header("command", "seconds")
    for name, cost in medians(cases, 3).items():
        print_row(name, f"{cost.seconds:.2f}")
    print()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

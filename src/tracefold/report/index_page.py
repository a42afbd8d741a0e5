"""The page of a whole experiment."""

from collections.abc import Sequence
from pathlib import Path

from tracefold.findings.finding import Finding
from tracefold.merge.experiment import Merged
from tracefold.report.pages import write_page


def write_index(folder: Path, merged: Merged, findings: Sequence[Finding]) -> list[str]:
    """Write index.html and what goes with it, and return the files' names."""
    title = merged.context.name
    write_page(folder / "index.html", "index.html", title=title, merged=merged, findings=findings)
    return ["index.html"]

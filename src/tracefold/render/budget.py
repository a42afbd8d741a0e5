"""Keeps a page small enough to mail, whatever the size of its experiment."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tracefold.core.findings import Finding, short_path_text
from tracefold.render.pages import script_json

# With the chart library's 1.4 MB and the text of the page, these stay under 5 MB.
TABLES_BYTES = 1_300_000
TIMELINES_BYTES = 500_000
EXPORTS_BYTES = 250_000
JOBS_BYTES = 250_000
STEPS_BYTES = 150_000
RANKS_BYTES = 400_000
SCALING_BYTES = 100_000
ROOFLINE_BYTES = 250_000
EFFICIENCY_BYTES = 150_000
RANK_PAGE_BYTES = 4_000_000

MAX_WORKLOADS = 200
MAX_FINDINGS = 60
MAX_NAME = 300
_MAX_TEXT = 1000
_MAX_PATH = 140


def encoded(value: Any) -> msgspec.Raw:
    return msgspec.Raw(script_json(value))


def fit(build: Callable[[int], Any], amount: int, most_bytes: int) -> msgspec.Raw:
    """`build(amount)` as JSON, with the amount lowered until that fits or is 1."""
    while len(result := encoded(build(amount))) > most_bytes and amount > 1:
        amount = max(1, int(amount * min(0.75, most_bytes / len(result))))
    return result


def clipped(text: str, most: int = MAX_NAME) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def shown_findings(findings: Sequence[Finding]) -> list[Finding]:
    return [
        msgspec.structs.replace(finding, text=clipped(finding.text, _MAX_TEXT))
        for finding in findings[:MAX_FINDINGS]
    ]


def clipped_path(path: tuple[str, ...]) -> str:
    """Cut in the middle, since long paths differ at their end."""
    text = short_path_text(path)
    if len(text) <= _MAX_PATH:
        return text
    return text[: _MAX_PATH // 4] + "…" + text[-_MAX_PATH * 3 // 4 :]

"""The gate's limit on the peak memory, which has no noise."""

from collections.abc import Iterator

import pandas as pd

from tracefold.config.comparisons import limit_of
from tracefold.core.findings import Finding, memory_size
from tracefold.diff.findings import NO_MEMORY
from tracefold.diff.pairs import named

ABOVE = "memory_above_limit"


def memory_notes(totals: pd.DataFrame, memory_limit: str) -> Iterator[Finding]:
    limit, is_percent = limit_of(memory_limit)
    base, new = totals["base_peak_memory_bytes"], totals["new_peak_memory_bytes"]
    excess = new - (base * (1 + limit / 100) if is_percent else limit)
    if (excess > 0).any():
        worst = totals.loc[at := excess.idxmax()]
        how = f"rose from {memory_size(base[at])} to" if is_percent else "is"
        text = (
            f"Peak memory {how} {memory_size(new[at])} for {worst['problem']!r} at world size "
            f"{worst['world_size']}, past the limit of {memory_limit}."
        )
        yield Finding(ABOVE, "error", text)
    if unknown := totals["problem"][excess.isna()].unique().tolist():
        text = f"The peak memory of {named(unknown)} is unknown: see memory_note in totals.csv."
        yield Finding(NO_MEMORY, "warning", text)

"""trials.csv, trials.html and the text: each ladder, beside what was predicted."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracefold.core.files import write_csv
from tracefold.core.findings import duration
from tracefold.core.text import padded, printable
from tracefold.job.tables import rounded
from tracefold.render.pages import write_page
from tracefold.results.outputs import PAGE, TRIALS
from tracefold.trials.records import Ladder, Predictions, Rung, TrialsReceipt, TrialVerdict
from tracefold.trials.words import note, warnings

COLUMNS = "world_size changes step_us gain_us predicted_gain_us peak_memory_bytes loss_drift kept"
COLUMNS += " note spread_us drift_limit verdict"
HEADER = ["Changes", "Step", "Spread", "Gain", "Predicted", "Peak memory", "Loss drift", "Kept"]
WIDTH = 100


@dataclass(frozen=True)
class Tried:
    """One world size."""

    receipt: TrialsReceipt
    ladder: Ladder
    predictions: Predictions

    @property
    def predicted_us(self) -> dict[str, float]:
        return self.predictions.holding_for(self.ladder.rungs[0].step_us or 0)

    @property
    def warnings(self) -> list[str]:
        lines = warnings(self.ladder, self.receipt)
        if self.predictions.gains_us and not self.predicted_us:
            lines.append(
                f"In the capture a step took {duration(self.predictions.step_us)}, so its "
                "predictions do not hold here, and are left out."
            )
        return lines

    @property
    def headline(self) -> str:
        first, best = self.ladder.rungs[0].step_us or 0, self.ladder.best
        if not best.changes or not best.step_us:
            return f"No change was kept. The step takes {duration(first)}."
        return (
            f"From {duration(first)} to {duration(best.step_us)} a step, "
            f"{first / best.step_us:.2f}× as fast, with {', '.join(best.changes)}."
        )

    def gain_us(self, rung: Rung) -> float | None:
        """Over the program as it is."""
        return rung.step_us and (self.ladder.rungs[0].step_us or 0) - rung.step_us

    def cells(self, rung: Rung) -> list[str]:
        gains_us = (
            (self.gain_us(rung), self.predicted_us.get("+".join(rung.changes)))
            if rung.changes
            else (None,) * 2
        )
        return [
            "+".join(rung.changes) or "as it is",
            *(
                "-" if us is None else duration(us)
                for us in (rung.step_us, rung.spread_us, *gains_us)
            ),
            "-" if rung.peak_memory_bytes is None else f"{rung.peak_memory_bytes / 2**30:.2f} GiB",
            "-" if rung.drift is None else f"{rung.drift:.2%}",
            ("yes" if rung.verdict == TrialVerdict.KEPT else "no") * bool(rung.changes),
        ]


def write_trials(folder: Path, worlds: Sequence[Tried], has_report: bool) -> list[Path]:
    table, page = (folder / name for name in TRIALS.always)
    values = {"worlds": worlds, "header": HEADER, "note": note}
    up = ("Report", PAGE) if has_report else None
    with TRIALS.claim(folder):
        write_page(page, "trials.html", title=f"Trials of {folder.name}", up=up, **values)
        write_csv(table, COLUMNS.split(), rounded(row for each in worlds for row in _rows(each)))
    return [table, page]


def _rows(tried: Tried) -> Iterator[list[object]]:
    for rung in tried.ladder.rungs:
        said = [note(rung), *(() if rung.changes else tried.warnings)]
        name = "+".join(rung.changes)
        yield [
            *(tried.receipt.world_size, name, rung.step_us, tried.gain_us(rung)),
            *(tried.predicted_us.get(name), rung.peak_memory_bytes, rung.drift),
            *(rung.verdict == TrialVerdict.KEPT, " ".join(said), rung.spread_us, rung.drift_limit),
            rung.verdict.value,
        ]


def trials_text(worlds: Sequence[Tried]) -> str:
    lines: list[str] = []
    for tried in worlds:
        rungs, size = tried.ladder.rungs, tried.receipt.world_size
        lines += [f"Trials{f' at world size {size}' * (size > 1)}: {tried.headline}"]
        table = padded([HEADER, *map(tried.cells, rungs)], [True] + [False] * len(HEADER[1:]))
        lines.append(" " + "  ".join(table[0]))
        for rung, cells in zip(rungs, table[1:], strict=True):
            lines.append(" " + "  ".join(cells).rstrip())
            if rung.changes or rung.cause or not rung.is_settled:
                lines += _wrapped(note(rung), "     ")
        lines += (line for text in tried.warnings for line in _wrapped(f"warning: {text}", " "))
        if tried.ladder.edits:
            lines += ["", "To keep these changes, write:"]
            lines += (f"    {line}" for edit in tried.ladder.edits for line in edit.splitlines())
        lines.append("")
    return "\n".join(map(printable, lines))


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )

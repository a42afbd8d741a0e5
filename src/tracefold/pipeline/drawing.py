"""Makes the roofline's files in a worker, while the report is made.

Importing matplotlib and drawing take as long as all the rest of a usual report. The files wait in
the cache, since the results may yet be refused.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from tracefold.core.parallel import HandOver, on_standby
from tracefold.rank.record import Record
from tracefold.rank.summary import load_summary
from tracefold.traces.cache import Cache

if TYPE_CHECKING:
    from tracefold.efficiency.layers.merge import LayerRoofline


@dataclass
class RooflineDrawing:
    hand_over: HandOver
    folder: Path
    title: str
    names: Callable[[], list[str]] = list

    def start(self, roofline: LayerRoofline | None) -> None:
        from tracefold.efficiency.layers.output import write_layers

        self.names = self.hand_over(partial(write_layers, self.folder, roofline, self.title))

    def files(self) -> list[Path]:
        """Waits for them."""
        return [self.folder / name for name in self.names()]


@contextmanager
def drawing(
    records: Sequence[Record], cache: Cache, title: str, jobs: int
) -> Iterator[RooflineDrawing]:
    """It takes a worker only if the first rank has a roofline."""
    summaries = (Path(part.summary) for each in records for part in each.parts if part.summary)
    draws = jobs > 1 and any(load_summary(first).info.work_rows for first in islice(summaries, 1))
    folder = cache.folder / "roofline"
    try:
        with on_standby(import_figures, jobs if draws else 1, "drawing the roofline") as hand_over:
            yield RooflineDrawing(hand_over, folder, title)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def import_figures() -> None:
    import_module("tracefold.efficiency.roofline.figures.roofline")
    import_module("tracefold.efficiency.layers.output")

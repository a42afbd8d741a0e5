"""Writes each rank's own table and page, in workers, while the ranks are merged.

The files wait in the cache, since the results may yet be refused.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from tracefold.core.memo import recall, remember
from tracefold.core.parallel import in_background, map_with_progress
from tracefold.core.settings import Settings
from tracefold.core.stamps import code_version, digest, short_hash
from tracefold.job.world import share_a_gpu
from tracefold.rank.record import Rank
from tracefold.rank.summary import Summary, load_summary
from tracefold.report.page.rank import write_rank_page
from tracefold.report.tree import write_tree_csv
from tracefold.traces.cache import Cache

SUFFIXES = (".csv", ".html")
WORTH_A_WORKER_BYTES = 500_000  # of summaries


@dataclass(frozen=True)
class RankFiles:
    results: Path
    waiting: Path
    keys: dict[Rank, str]  # of the ranks whose files in the results are out of date

    def put_in_place(self, rank: Rank) -> None:
        if key := self.keys.get(rank):
            files = [shutil.move(self.waiting / n, self.results / n) for n in names_of(rank)]
            remember(_memo(rank), key, files=files)


def names_of(rank: Rank) -> list[str]:
    return [rank.name + suffix for suffix in SUFFIXES]


def cores_for(ranks: Sequence[Rank], jobs: int) -> int:
    return jobs if sum(rank.summary.stat().st_size for rank in ranks) > WORTH_A_WORKER_BYTES else 1


@contextmanager
def making_rank_files(
    ranks: Sequence[Rank], cache: Cache, settings: Settings, jobs: int
) -> Iterator[Callable[[], RankFiles]]:
    """Yields what waits for them. `ranks` are sorted."""
    waiting, jobs = cache.folder / "ranks", cores_for(ranks, jobs)

    def make(rank: Rank, is_shared: bool) -> str:
        stem = cache.results / rank.name
        key = short_hash(code_version(), str(stem), digest(rank.summary), is_shared)
        if recall(_memo(rank), key):
            return ""
        write_rank_files(waiting / rank.name, rank, load_summary(rank.summary), settings, is_shared)
        return key

    def make_all() -> RankFiles:
        keys: list[str] = []
        for own in (list(each) for _, each in groupby(ranks, lambda rank: rank.world_size)):
            each = partial(make, is_shared=share_a_gpu(own))
            keys += map_with_progress(each, own, jobs - 1, "")
        return RankFiles(cache.results, waiting, dict(zip(ranks, keys, strict=True)))

    try:
        with in_background(make_all, jobs, "writing the ranks' tables") as made:
            yield made
    finally:
        shutil.rmtree(waiting, ignore_errors=True)


def write_rank_files(
    stem: Path,
    rank: Rank,
    summary: Summary,
    settings: Settings,
    shares_a_gpu: bool,
    has_index: bool = True,
) -> None:
    """Write the tree table as `stem` with .csv and with .html."""
    write_tree_csv(Path(f"{stem}.csv"), summary)
    write_rank_page(Path(f"{stem}.html"), rank, summary, settings, shares_a_gpu, has_index)


def _memo(rank: Rank) -> Path:
    return rank.summary.with_suffix(".tables")

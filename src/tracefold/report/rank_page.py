"""The page of one rank."""

from pathlib import Path

from tracefold.analyze.identity import Rank
from tracefold.fold.summary import Summary
from tracefold.report.pages import write_page
from tracefold.report.tree import rank_table, tree_lines
from tracefold.settings import Settings


def write_rank_page(path: Path, rank: Rank, summary: Summary, settings: Settings) -> None:
    title = f"Rank {rank.rank} of {rank.world_size}"
    lines = tree_lines(rank_table(summary))
    write_page(path, "rank.html", title=title, info=summary.info, settings=settings, lines=lines)

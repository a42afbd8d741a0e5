"""A rank's table in a few lines: repeats are summed, and only the longest lines are kept."""

import heapq
from dataclasses import dataclass, field
from itertools import count

from tracefold.core.findings import short_path_text
from tracefold.core.selection import EVERYTHING, FROM_THE_TOP
from tracefold.job.breakdown import Kernels

LEAST_SHARE = 0.01  # of the kernels' time


@dataclass
class FoldedLine:
    name: str
    time_us: float = 0
    children: dict[tuple[str, bool], "FoldedLine"] = field(
        default_factory=dict
    )  # by name, and is range
    is_shown: bool = False


def folded_lines(kernels: Kernels, most: int) -> list[tuple[str, float]]:
    """Indented names and their times. Under each range the longest come first."""
    root, turn = _tree(kernels), count()
    waiting, least_us = [(0.0, next(turn), root)], LEAST_SHARE * kernels.total_us
    for _ in range(most + 1):
        if not waiting:
            break
        node = heapq.heappop(waiting)[2]
        node.is_shown = True
        for child in node.children.values():
            _join_wrappers(child)
            if child.time_us >= least_us:
                heapq.heappush(waiting, (-child.time_us, next(turn), child))
    # Alone, such a name would also select the ranges or kernels of that name further in.
    inner = {name for row in kernels.rows_us for name in (*row.path, row.kernel)[1:]}
    return [
        (FROM_THE_TOP * (name in inner or name == EVERYTHING) + name, time_us)
        for name, time_us in _lines(root, 0)
    ]


def _tree(kernels: Kernels) -> FoldedLine:
    root = FoldedLine("")
    for row, time_us in kernels.rows_us.items():
        node = root
        for key in (*((name, True) for name in row.path), (row.kernel, False)):
            node = node.children.setdefault(key, FoldedLine(key[0]))
            node.time_us += time_us
    return root


def _join_wrappers(node: FoldedLine) -> None:
    """A range that holds only one thing shares a line with it."""
    path = [node.name]
    while len(node.children) == 1:
        (only,) = node.children.values()
        path.append(only.name)
        node.name, node.children = short_path_text(tuple(path)), only.children


def _lines(parent: FoldedLine, depth: int) -> list[tuple[str, float]]:
    return [
        line
        for node in sorted(parent.children.values(), key=lambda node: -node.time_us)
        if node.is_shown
        for line in (("  " * depth + node.name, node.time_us), *_lines(node, depth + 1))
    ]

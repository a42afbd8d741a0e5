"""What the host does under a range, as its name tells."""

import re
from enum import StrEnum, auto
from functools import cache

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.yamlfile import read_yaml
from tracefold.job.replay.graph import JobGraph
from tracefold.resources import ROOT
from tracefold.timeline.model import Site


class Activity(StrEnum):
    """As in config/host_work.yaml."""

    GARBAGE = auto()
    LOADER = auto()
    LOADER_WITH_WORKERS = auto()
    LOADER_WITHOUT_WORKERS = auto()
    BATCH = auto()


def activity_at(site: Site) -> Activity | None:
    return _activity_under(site.path)


def fits_in_graph(job: JobGraph) -> Array:
    """Per edge. However short they are, no CUDA graph loads a batch or collects garbage."""
    return np.array([*(not activity_at(site) for site in job.sites), True])[job.edges["site"]]


@cache
def _activity_under(path: tuple[str, ...]) -> Activity | None:
    return next((own for match, own in _activities() if any(map(match.fullmatch, path))), None)


@cache
def _activities() -> list[tuple[re.Pattern[str], Activity]]:
    entries = read_yaml(ROOT / "config/host_work.yaml")
    return [(re.compile(each["match"]), Activity(each["activity"])) for each in entries]

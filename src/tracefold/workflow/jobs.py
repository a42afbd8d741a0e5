"""What a rule tells its job, as JSON in a param: any change to it runs the job again."""

from pathlib import Path
from typing import Any, Self

import msgspec

from tracefold.roofline.roofs import RoofOptions
from tracefold.settings import Settings


class Job(msgspec.Struct, frozen=True):
    results: Path

    def as_json(self) -> str:
        return msgspec.json.encode(self, enc_hook=str).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls, dec_hook=_path)


def _path(_: type, text: Any) -> Path:
    return Path(text)


class ExportJob(Job, frozen=True):
    nsys: Path | None
    traces: list[Path]


class AnalyzeJob(ExportJob, frozen=True):
    settings: Settings
    version: str


class ReportJob(Job, frozen=True):
    settings: Settings
    version: str
    shards: list[str]
    scaling: str
    query: list[str]
    roof: RoofOptions
    roof_stamps: list[str | None]
    comparisons: list[str]


class CheckJob(Job, frozen=True):
    error_on_unknown_kernel: bool

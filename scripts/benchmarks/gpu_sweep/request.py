"""What a sweep is asked to measure, and the ways in which it can decline."""

from dataclasses import dataclass, field
from typing import Any

Case = dict[str, Any]
"""What tells one measurement from the others. A `skip` key holds the reason not to run it."""

Row = dict[str, Any]
"""A `case`, its `status` and `message`, and what was measured."""


@dataclass(frozen=True)
class Request:
    kind: str
    settings: dict[str, Any]
    device: str = "cuda"
    warmup_ms: float = 500
    rep_ms: float = 100
    case_timeout_s: float = 600
    retry_failed: bool = False
    again: bool = False
    """Measure every case, stored or not."""
    inputs: list[str] = field(default_factory=list)
    environment: str = ""
    """A digest of what the job ran inside, such as a container, which may affect the times."""


class Refusal(Exception):
    """The whole request cannot run. The message says why."""


class WrongResult(Exception):
    """A case ran, and its output is not the product that it should be."""


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__

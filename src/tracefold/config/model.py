"""The whole config."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import PositiveInt, ValidationError

from tracefold.config.analysis import AnalysisKeys
from tracefold.config.section import ONE_OR_MORE, Name, Section
from tracefold.errors import InputError


class Experiment(AnalysisKeys):
    traces: Path | None = None
    """A folder of existing traces, or one trace."""


class Config(Section):
    experiments: dict[Name, Experiment] = {}
    """What to profile. Each experiment's results go to `<results>/<name>/`."""
    results: Path = Path("results")
    """The folder for results."""
    nsys: Path | None = None
    """The nsys program. Default: the one on PATH, else in its usual install places."""
    kernel_rules: Annotated[list[Path], ONE_OR_MORE] = []
    """Files of kernel rules for every experiment, tried before the built-in ones."""
    shard_size: PositiveInt = 64
    """Traces per export or analysis job."""


def parse_config(given: Any, source: str) -> Config:
    """Validate a config as read from YAML. `source` names it in messages."""
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise InputError("\n".join(_explain(e, source) for e in error.errors())) from error


def _explain(problem: Any, source: str) -> str:
    place = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing"):
        cause += f", not {problem['input']!r}"
    return ": ".join(filter(None, [source, place, cause]))

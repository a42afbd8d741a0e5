"""The config's comparisons."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tracefold.config.section import ONE_OR_MORE, Section, as_read


def _without_percent_sign(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a percentage, such as 2.5")
    return value.strip().removesuffix("%") if isinstance(value, str) else value


def limit_of(text: str) -> tuple[float, bool]:
    """A limit on memory as a number, and whether that is a percentage and not bytes."""
    if not (found := re.fullmatch(r"(?i)\s*(\d+\.?\d*|\.\d+)\s*(%|[MG]i?B)\s*", text)):
        raise ValueError(f"{text!r} is no percentage or size, such as 5% or 70GiB")
    units = {"%": 1, "mb": 10**6, "gb": 10**9, "mib": 2**20, "gib": 2**30}
    return float(found[1]) * units[found[2].lower()], found[2] == "%"


def checked_limit(value: Any) -> str:
    limit_of(str(value))
    return str(value).strip()


Source = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1), BeforeValidator(as_read)]
Sources = Annotated[list[Source], ONE_OR_MORE, Field(min_length=1)]
Percent = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_without_percent_sign)]


class ComparisonKeys(Section):
    base: Sources
    """An experiment, one of its variants (`name-key=value`), or a folder of stored results. A
    list is several captures, as are a variant's `repeats`."""
    new: Sources
    """The same, after the change."""
    fail_above: Percent | None = None
    """Fail, once the comparison is written, if a workload's step time rose by more than this
    percentage and beyond noise, or if that cannot be judged."""
    gate_on: Literal["step", "kernels"] = "step"
    """The time that is judged: the step's, or that of all kernels but communication."""
    memory_limit: Annotated[str, BeforeValidator(checked_limit)] | None = None
    """Also fail if a workload's peak memory rose by more than this percentage (`5%`), or is above
    this size (`70GiB`), or is unknown."""

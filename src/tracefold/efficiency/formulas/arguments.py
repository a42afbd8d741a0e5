"""An operator's arguments, as far as the trace, the kernel's name and the user tell them."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from tracefold.core.dtypes import SIXTEEN_BIT, element_bytes, known_dtype
from tracefold.efficiency.operators.calls import Evidence, Operator
from tracefold.efficiency.roofline.roofs import Assumed


class UnknownError(Exception):
    """The trace does not tell enough. The message is the reason."""


@dataclass(frozen=True)
class Cost:
    """Of one call."""

    kind: str
    """`product`, `attention`, `convolution`, or `light` for all that is bound by its traffic."""
    flops: float | None
    bytes: float | None
    dtype: str | None = None
    shape: str = ""
    note: str = ""
    model_share: float = 1
    """Of the FLOPs. The rest repeat what the forward pass has computed."""
    doubt: str = ""
    """What was assumed that may make the FLOPs too many."""


def shape_text(*lengths: int) -> str:
    return "×".join(map(str, lengths))


@dataclass
class Arguments:
    sizes: list[Any]
    types: list[str]
    values: list[str]
    strides: list[Any]
    evidence: Evidence
    assumed: Assumed
    fallback: str | None
    """The dtype of tensors whose own is not recorded."""
    notes: list[str] = field(default_factory=list)
    told: Any = None
    """See `Operator.told`."""
    written: tuple[int, int] | None = None
    """See `Operator.written`."""
    gemms: int = 0
    """See `Operator.gemms`."""
    doubt: str = ""

    def assume(self, doubt: str) -> None:
        self.doubt = doubt
        self.notes.append(doubt)

    def shape(self, index: int) -> list[int]:
        """Empty for a scalar or an absent tensor."""
        return self.sizes[index] if index < len(self.sizes) else []

    def is_list(self, index: int) -> bool:
        return any(isinstance(item, list) for item in self.shape(index))

    def count(self, index: int) -> int:
        """Elements, of a tensor or of a list of them."""
        if self.is_list(index):
            return sum(map(math.prod, self.sizes[index]))
        return math.prod(self.shape(index)) if self.shape(index) else 0

    def size(self, index: int) -> float:
        """Bytes per element, or NaN. An element of fp4 holds two values."""
        return math.ceil(size) if (size := element_bytes(self._type(index))) else math.nan

    def _type(self, index: int) -> str:
        """The PyTorch profiler records none for a list of tensors."""
        is_recorded = self.types and self.types[index] != "TensorList"
        return self.types[index] if is_recorded else self.fallback or ""

    def bytes(self, *indices: int) -> float:
        """The tensors' memory. An expanded axis, of stride 0, takes none."""
        total = 0.0
        for index in filter(self.count, indices):
            strides = self.strides[index] if self.strides and not self.is_list(index) else []
            stored = [n for n, step in zip(self.shape(index), strides, strict=False) if step]
            total += (math.prod(stored) if strides else self.count(index)) * self.size(index)
        return total

    def value(self, index: int) -> Any:
        """A scalar or a list of them, or None where it is not recorded."""
        text = self.values[index] if index < len(self.values) else ""
        return json.loads(text.lower().removesuffix(".")) if text else None

    def dtype(self, index: int) -> str | None:
        dtype = known_dtype(self._type(index))
        if self._type(index) == SIXTEEN_BIT:
            return "fp16"
        return "tf32" if dtype == "fp32" and self.evidence.dtype == "tf32" else dtype


def arguments_of(
    operator: Operator, evidence: Evidence, assumed: Assumed, default: str | None, half: str | None
) -> Arguments:
    """`half` is the rank's only 16-bit dtype, if it has but one."""
    sizes, types, values, strides = (
        json.loads(text or "[]")
        for text in (operator.sizes, operator.types, operator.values, operator.strides)
    )
    named = evidence.dtype
    if named == SIXTEEN_BIT:
        named = default if default in ("fp16", "bf16") else half or named
    fallback = assumed.dtype or named or default
    if types:
        notes = []
    elif fallback is None:
        notes = ["dtype unknown, so the traffic is too: give --dtype"]
    elif assumed.dtype or not named:
        notes = ["dtype as given"]
    else:
        notes = [f"{named if named == SIXTEEN_BIT else 'dtype'} from the kernel's name"]
    told = json.loads(operator.told or "null")
    facts = told, operator.written, operator.gemms
    return Arguments(sizes, types, values, strides, evidence, assumed, fallback, notes, *facts)

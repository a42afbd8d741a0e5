"""How long a fix's new kernels would take, from config/rates.yaml and a GPU's peaks."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

from tracefold.core.dtypes import ELEMENT_BYTES
from tracefold.core.yamlfile import read_yaml
from tracefold.efficiency.roofline.roofs import Ceiling, Peaks
from tracefold.fixes.operations import ATTENTION, GEMM, Operation
from tracefold.resources import ROOT

WIDE = ("fp32", "tf32")
HALF = ("bf16", "fp16")
FULL_ALIGNMENT = 16  # bytes


class Outlook(IntEnum):
    CAUTIOUS = 0
    TYPICAL = 1
    HOPEFUL = 2


@cache
def _table(outlook: Outlook, gpu: str | None) -> dict[str, dict[str, float]]:
    def figure(entry: dict[str, Any]) -> float:
        own = (each for name, each in entry.get("gpus", {}).items() if (gpu or "").startswith(name))
        value = next(own, entry)["value"]
        return float(value[outlook] if isinstance(value, list) else value)

    return {
        group: {name: figure(entry) for name, entry in entries.items()}
        for group, entries in _read().items()
    }


@cache
def _read() -> Any:
    return read_yaml(ROOT / "config/rates.yaml")


def usual(group: str, name: str) -> float:
    return _table(Outlook.TYPICAL, None)[group][name]


@dataclass(frozen=True)
class Rates:
    peaks: Peaks
    outlook: Outlook = Outlook.TYPICAL

    def of(self, group: str, name: str) -> float:
        return _table(self.outlook, self.peaks.gpu)[group][name]

    def knows(self, dtype: str | None) -> bool:
        """Whether the GPU has units for it, and their peak and its bandwidth are known."""
        return bool(self.peaks.tbps) and dtype in self.peaks.tflops and dtype in WIDE + HALF

    @property
    def half(self) -> str | None:
        """bf16 needs no loss scaling, but GPUs before Ampere lack it."""
        return next(filter(self.knows, HALF), None)

    def peak_tflops(self, dtype: str | None) -> float:
        return self.peaks.compute(dtype)[0].value

    def _reached(self, ceilings: list[Ceiling], name: str) -> float:
        """Per nanosecond."""
        if measured := [each.value for each in ceilings if each.origin == "measured"]:
            typical = _table(Outlook.TYPICAL, self.peaks.gpu)["ceiling"][name]
            return 1000 * measured[0] * self.of("ceiling", name) / typical
        return 1000 * ceilings[0].value * self.of("ceiling", name)

    def moving_ns(self, traffic: float, how: str = "plain") -> float:
        return traffic / self._reached(self.peaks.tbps, "bandwidth") / self.of("traffic", how)

    def launching_ns(self, calls: float) -> float:
        return 1000 * self.of("factor", "kernel_us") * calls

    def _computing_ns(self, flops: float, kind: str, dtype: str, alignment: int) -> float:
        if kind == ATTENTION and dtype in WIDE:  # Its kernel does not heed the switch for TF32.
            kind, dtype = "attention_fp32", "fp32"
        elif kind == GEMM and alignment < FULL_ALIGNMENT and dtype != "fp32":
            kind = f"aligned_{alignment}"
        return flops / self._reached(self.peaks.tflops[dtype], dtype) / self.of("compute", kind)

    def heavy_ns(self, each: Operation) -> float:
        """A GEMM, a convolution or fused attention. Computing and moving overlap only in part."""
        assert each.dtype
        computing_ns = self._computing_ns(each.flops or 0, each.kind, each.dtype, each.alignment)
        return self.launching_ns(each.calls) + math.hypot(
            computing_ns, self.moving_ns(each.bytes or 0)
        )

    def with_work(self, each: Operation) -> Operation:
        """Without shapes, a heavy operation is taken to do the work that is usual in its time."""
        if each.flops is not None and each.bytes is not None:
            return each
        per_byte = self.of("unshaped", "flops_per_byte") * 4 / ELEMENT_BYTES[each.dtype or ""]
        unit = each.but(flops=per_byte, bytes=1, calls=0)
        traffic = max(each.time_ns - self.launching_ns(each.calls), 0) / self.heavy_ns(unit)
        return each.but(flops=per_byte * traffic, bytes=traffic)

    def traffic_of(self, each: Operation) -> float:
        """Of a light operation."""
        if each.bytes is not None:
            return each.bytes
        busy_ns = max(each.time_ns - self.launching_ns(each.launches) / 2, 0)
        return self.of("unshaped", "bandwidth_used") * busy_ns / self.moving_ns(1)

    def retyped(self, each: Operation, dtype: str) -> Operation:
        """A heavy operation in another dtype."""
        old = self.with_work(each)
        narrowing = ELEMENT_BYTES[dtype] / ELEMENT_BYTES[old.dtype or ""]
        return self.replacing(old, old.but(dtype=dtype, bytes=(old.bytes or 0) * narrowing))

    def replacing(self, old: Operation, new: Operation) -> Operation:
        """The new one with its time. What held the old one back holds it back too."""
        power = self.of("factor", "shortfall_product" if old.kind == GEMM else "shortfall_other")
        shortfall = old.time_ns / self.heavy_ns(old) if old.calls else 0
        return new.but(time_ns=self.heavy_ns(new) * shortfall**power)

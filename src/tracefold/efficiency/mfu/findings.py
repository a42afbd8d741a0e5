"""Findings on the efficiency of whole steps."""

from collections.abc import Iterator

from tracefold.core.findings import Finding, duration, short_path_text
from tracefold.efficiency.mfu.counters import CounterRates, Counters, MeasuredKernel
from tracefold.efficiency.mfu.ranks import Efficiencies

_NOTABLE_SHARE = 0.01
_MOSTLY_POOLED = 0.25
_PROFILED_KERNELS = 2
_WELL_USED = 0.8


def unused_flops(efficiencies: Efficiencies) -> Iterator[Finding]:
    return (Finding("unused_flops", "warning", text) for text in efficiencies.unused)


def hardware_counters(counters: Counters) -> Iterator[Finding]:
    if not counters.workloads:
        return
    found = max(counters.workloads, key=lambda each: (each.world_size, each.whole.time_us))
    where = found.world_size, found.rank, found.workload
    total_us = found.whole.time_us
    shares = [
        f"{time_us / total_us:.0%} {bound}-bound"
        for bound, time_us in found.time_by_bound_us.items()
        if time_us >= _NOTABLE_SHARE * total_us
    ]
    text = f"By the GPU's counters, the kernels of {found.workload} {_use(found.whole)}."
    text += f" Their time is {', '.join(shares)}." if shares else ""
    if found.pooled and (share := found.pooled.time_us / total_us) >= _NOTABLE_SHARE:
        text += (
            f" {share:.0%} is in kernels under {found.shortest_us:,.0f} µs or beside others, which "
            "the samples cannot tell apart."
        )
        if share > _MOSTLY_POOLED and found.shortest_us > 25:
            text += " nsys's --gpu-metrics-frequency=100000 brings that down to 20 µs."
    yield Finding("counters", "info", text, *where)
    wasteful = [k for k in found.kernels if k.unused_us > (1 - _WELL_USED) * k.rates.time_us]
    for kernel in wasteful[:_PROFILED_KERNELS]:
        if kernel.unused_us >= _NOTABLE_SHARE * total_us:
            text = _kernel_text(kernel)
            yield Finding("counters_kernel", "info", text, *where, kernel.first_path, kernel.label)


def _kernel_text(kernel: MeasuredKernel) -> str:
    where = f" in {short_path_text(kernel.path)}" if kernel.path else ""
    return (
        f"{kernel.label}{where} ({duration(kernel.rates.time_us)} a step) is {kernel.bound}-bound: "
        f"its launches {_use(kernel.rates)}. "
        f"To see why, profile the launch{f' with {kernel.launch}' if kernel.launch else ''}: "
        f"{kernel.command}"
    )


def _use(rates: CounterRates) -> str:
    named = (rates.tensor_percent, "the tensor pipes"), (rates.dram_percent, "DRAM's bandwidth")
    used = " and ".join(f"{value:.0f}% of {what}" for value, what in named if value is not None)
    return f"use {used}" + (f", at {rates.clock_mhz:,.0f} MHz" if rates.clock_mhz else "")

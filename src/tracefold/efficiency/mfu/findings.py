"""Findings on the efficiency of whole steps."""

from collections.abc import Iterator

from tracefold.core.findings import Finding, duration, rate, short_path_text
from tracefold.efficiency.mfu.counters import CounterRates, Counters, MeasuredKernel
from tracefold.efficiency.mfu.ranks import NO_WORK, PART_OF_STEP, Efficiencies
from tracefold.efficiency.mfu.step import LOSSES, Efficiency

_NOTABLE_SHARE = 0.01
_OTHER_DTYPE = 0.05
_MOSTLY_POOLED = 0.25
_PROFILED_KERNELS = 2
_WELL_USED = 0.8


def model_flops_utilisation(efficiencies: Efficiencies) -> Iterator[Finding]:
    """For the longest workload and the shortest, at the largest world size."""
    for text in efficiencies.unused:
        yield Finding("unused_flops", "warning", text)
    told = {
        key: mean
        for key, mean in efficiencies.means().items()
        if (mean.tokens_per_s and not mean.decodes) or mean.note not in (NO_WORK, PART_OF_STEP)
    }
    largest = max((world_size for world_size, _ in told), default=0)
    titles = [title for world_size, title in told if world_size == largest]
    titles.sort(
        key=lambda title: (told[largest, title].tflops is None, -told[largest, title].step_us)
    )
    known = [title for title in titles if told[largest, title].tflops is not None]
    for title in titles[:1] + known[1:][-1:]:
        text = _efficiency_text(title, told[largest, title], " per GPU" * (largest > 1))
        yield Finding("mfu", "info", text, largest, problem=title)


def _efficiency_text(title: str, mean: Efficiency, per_gpu: str) -> str:
    least, note = "at least " * bool(mean.is_lower_bound), mean.note
    rates = [] if mean.tflops is None else [f"{least}{rate(mean.tflops)} TFLOP/s"]
    rates += [f"{mean.tokens_per_s:,.0f} tokens/s"] if mean.tokens_per_s else []
    if mean.decodes and mean.mbu is not None:
        rates = [f"{least}{mean.mbu:.1%} of the memory's bandwidth", *rates[::-1]]
    reaches = f"{title} reaches {' and '.join(rates)}{per_gpu}"
    if mean.mfu is None:
        return f"{f'{reaches}, but' if rates else title} has no MFU: {note}."
    text = f"{reaches}, an MFU of {least}{mean.mfu:.1%}."
    if mean.mfu_of_dtype and abs(mean.mfu_of_dtype / mean.mfu - 1) > _OTHER_DTYPE:
        text += f" That is of the 16-bit peak, and {mean.mfu_of_dtype:.1%} of its own dtypes'."
    text += f" {note[0].upper()}{note[1:]}." if note else ""
    if not mean.decodes and mean.mbu and mean.mbu > max(2 * mean.mfu, 0.1):
        text += f" Its traffic needs {mean.mbu:.0%} of the memory's bandwidth."
    if mean.at_peak_us is None:
        return text
    losses = sorted(
        ((getattr(mean, column), what) for column, what in LOSSES.items()), reverse=True
    )
    listed = [
        f"{what} {duration(us)}" for us, what in losses if us >= _NOTABLE_SHARE * mean.step_us
    ]
    rest = f" The rest: {'; '.join(listed)}." if listed else ""
    return (
        f"{text} At their dtype's peak, its FLOPs would take {duration(mean.at_peak_us)} of the "
        f"step's {duration(mean.step_us)}.{rest}"
    )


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

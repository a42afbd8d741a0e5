"""What the reader of a comparison should know before trusting it."""

from collections.abc import Iterator

import msgspec
import pandas as pd

from tracefold.core.findings import Finding
from tracefold.diff.pairs import UNLIKE, UNPAIRED, named
from tracefold.diff.sides import ROLES, Side
from tracefold.results.load import FINDINGS

BROKEN, SINGLE_STEP, NOISY, WILD_STEPS = "broken_trace", "single_run", "noisy_total", "wild_runs"
OTHER_MIX, MACHINE = "other_mix", "host_time_only"
NO_MEMORY = "memory_unknown"
KINDS_THAT_STOP_A_GATE = [BROKEN, SINGLE_STEP, NOISY, WILD_STEPS, OTHER_MIX, MACHINE]
KINDS_THAT_STOP_A_GATE += [UNPAIRED, UNLIKE, NO_MEMORY]
# A side's own findings that bear on its means, or on the spread that a change must exceed.
KINDS_PASSED_ON = ["lost_events", "lost_records", "cut_short", "slow_first_run"]
KINDS_PASSED_ON += ["stall", "recurring_stalls"]
COVERAGE = "coverage.csv"
MOVED = 0.25


def side_notes(base: Side, new: Side) -> Iterator[Finding]:
    for role, side in zip(ROLES, (base, new), strict=True):
        for failure in side.results.manifest.failures:
            yield Finding(BROKEN, "error", f"Not in {role}: {failure}")
        if side.results.manifest.format_version == 1:
            text = (
                f"{role.capitalize()} is stored in format 1, which has no step time. So Total is "
                "compared, which leaves out the time between steps. Report its traces again."
            )
            yield Finding("format_1", "warning", text)
    stored = {role: _findings(side) for role, side in zip(ROLES, (base, new), strict=True)}
    for role, findings in stored.items():
        for kind in filter(findings.__contains__, KINDS_PASSED_ON):
            yield Finding(kind, "warning", f"In {role}: {findings[kind].text}")
    warmups = [
        {
            title: each.dropped_warmup
            for title, each in side.workloads.items()
            if each.dropped_warmup
        }
        for side in (base, new)
    ]
    for kind, differs in (("dropped_warmup", warmups[0] != warmups[1]), ("found_steps", False)):
        texts = {role: own[kind].text for role, own in stored.items() if kind in own}
        if len(texts) == 1 or differs:
            yield from (Finding(kind, "warning", f"In {r}: {text}") for r, text in texts.items())
    if shared := [role for role, findings in stored.items() if "shared_gpu" in findings]:
        text = f"In {' and '.join(shared)}, ranks shared one GPU, which stretches collectives."
        yield Finding("shared_gpu", "warning", text)

    before, after = (msgspec.structs.asdict(s.results.manifest.settings) for s in (base, new))
    for key in before:
        if before[key] != after[key] and key != "timeline_step":  # which changes no figure
            values = ["unset" if v in (None, ()) else repr(v) for v in (before[key], after[key])]
            text = f"The setting {key} is {values[0]} for base, and {values[1]} for new."
            yield Finding("settings", "warning", text)
    gpus = _gpus(base), _gpus(new)
    if all(gpus) and gpus[0] != gpus[1]:
        yield Finding("gpus", "warning", f"Base ran on {named(gpus[0])}, new on {named(gpus[1])}.")


def table_notes(new: Side, totals: pd.DataFrame, kernels: pd.DataFrame) -> Iterator[Finding]:
    single = totals[["base_runs", "new_runs"]].set_axis(ROLES, axis=1) < 2
    if titles := _titles(totals[single.any(axis=1) & totals["verdict"].eq("unknown")]):
        text = (
            f"There is a single step of {titles} in {' and '.join(single.columns[single.any()])}, "
            "or a single one with a step time, so no change in it can be told from noise. Capture "
            "several steps, or name their range with --step."
        )
        yield Finding(SINGLE_STEP, "warning", text)
    if any(new.workloads[title].identity.is_whole_trace for title in totals["problem"]):
        text = (
            "No range marks the steps, so the times are sums over whole traces. They compare only "
            "if both captures hold the same amount of work."
        )
        yield Finding("whole_trace", "warning", text)
    if titles := _titles(totals[(totals["base_us"] > 0) != (totals["new_us"] > 0)]):
        yield Finding(UNPAIRED, "warning", f"Only one side has GPU work in {titles}.")

    if not rows_align(kernels):
        text = "The rows do not align, as when ranges are renamed. Families still compare."
        yield Finding("unaligned", "info", text)


def rows_align(kernels: pd.DataFrame) -> bool:
    """They do not if much of the time leaves some rows, and comes back in others."""
    one_sided = kernels[kernels["status"].isin(["added", "removed"])]
    return not all(one_sided[c].sum() > MOVED * kernels[c].sum() for c in ("base_us", "new_us"))


def _titles(totals: pd.DataFrame) -> str:
    return named(totals["problem"].unique().tolist())


def _gpus(side: Side) -> list[str]:
    if side.results.manifest.provenance or not side.results.has(COVERAGE):
        return sorted({gpu for each in side.results.manifest.provenance for gpu in each.gpus})
    return sorted({gpu for gpu in side.results.table(COVERAGE).get("gpu", []) if pd.notna(gpu)})


def _findings(side: Side) -> dict[str, Finding]:
    """The most important of each kind."""
    findings = side.results.findings() if side.results.has(FINDINGS) else []
    return {finding.kind: finding for finding in reversed(findings)}

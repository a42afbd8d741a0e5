"""The outcome of a comparison: its gate, its exit status, and diff.json, which records them."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pandas as pd

from tracefold import __version__
from tracefold.core.columns import Array
from tracefold.core.errors import GATE_FAILED, InputError
from tracefold.core.findings import Finding, in_order
from tracefold.core.versioned import read_versioned
from tracefold.diff.compare import OF_COMPUTE, Comparison
from tracefold.diff.findings import (
    BROKEN,
    KINDS_THAT_STOP_A_GATE,
    MACHINE,
    NO_MEMORY,
    NOISY,
    OTHER_MIX,
    SINGLE_STEP,
    WILD_STEPS,
)
from tracefold.diff.machine import machine_notes, may_be_machine
from tracefold.diff.memory import ABOVE, memory_notes
from tracefold.diff.pairs import UNPAIRED, named
from tracefold.diff.sides import ROLES

FORMAT_VERSION = 1
OUTCOME = "diff.json"

# A gate passes only steps that rule out a rise of this many times its limit.
MUST_RULE_OUT = 5

Gate = Literal["none", "passed", "failed", "unjudged"]
GateOn = Literal["step", "kernels"]


class Outcome(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    tracefold_version: str = __version__
    base: str
    new: str
    fail_above: float | None
    gate_on: GateOn = "step"
    memory_limit: str | None = None
    gate: Gate
    headline: str
    findings: list[Finding]


def judge(
    comparison: Comparison,
    fail_above: float | None,
    gate_on: GateOn = "step",
    memory_limit: str | None = None,
) -> Outcome:
    """A regression that is proven fails the gate, even if other workloads cannot be judged."""
    totals, findings, measure = comparison.totals, list(comparison.notes), comparison.measure
    if gate_on == "kernels":
        totals, measure = _of_kernels(totals), "Kernel time"
    gate: Gate = "none"
    sample = "capture" if comparison.is_by_captures else "step"
    headline = f"{measure} {_changes(totals, sample)}"
    doubted = may_be_machine(totals, fail_above)
    is_rise = totals["change_us"] > 0
    findings += machine_notes(totals[doubted & is_rise], MACHINE)
    findings += machine_notes(totals[doubted & ~is_rise], "host_time_fell")
    if fail_above is None:
        headline += " No gate was set." * (not memory_limit)
    else:
        limit, alike = f"more than {fail_above:g}%", totals[totals["alike"]]
        identities = [comparison.new.workloads[title].identity for title in alike["problem"]]
        outcomes = outcomes_of(alike, fail_above, [each.has_several_sizes for each in identities])
        findings += _doubts(alike, outcomes, measure, sample, fail_above)
        findings += _other_mix(alike.loc[[each.is_unnamed_kind for each in identities]], fail_above)
        if len(failing := alike[outcomes == "failed"]):
            gate = "failed"
            headline = (
                f"Gate failed: {measure} rose by {limit} in {len(failing)} of "
                f"{_workloads(totals)}. Worst: {_worst(failing)}."
            )
        elif any(note.kind in KINDS_THAT_STOP_A_GATE for note in findings):
            gate, headline = "unjudged", f"The gate cannot be judged. {headline}"
        else:
            gate, headline = "passed", f"Gate passed: no {measure.lower()} rose by {limit}."
    if memory_limit:
        findings += (notes := list(memory_notes(totals, memory_limit)))
        if gate != "failed" and notes and notes[0].kind == ABOVE:
            gate, headline = "failed", f"Gate failed: {notes[0].text}"
        elif gate in ("none", "passed") and any(f.kind in (NO_MEMORY, UNPAIRED) for f in findings):
            gate, headline = "unjudged", "The gate on memory cannot be judged."
        elif gate in ("none", "passed"):
            start = "Gate passed." if gate == "none" else headline
            gate, headline = "passed", f"{start} Peak memory is within its limit of {memory_limit}."
    return Outcome(
        base=comparison.base.name,
        new=comparison.new.name,
        fail_above=fail_above,
        gate_on=gate_on,
        memory_limit=memory_limit,
        gate=gate,
        headline=headline,
        findings=in_order(findings),
    )


def _of_kernels(totals: pd.DataFrame) -> pd.DataFrame:
    own = totals.assign(**{name: totals[column] for name, column in OF_COMPUTE.items()})
    return own.assign(change_percent=100 * own["change_us"] / own["base_us"], machine_us=0.0)


def outcomes_of(
    totals: pd.DataFrame, fail_above: float, has_several_sizes: Sequence[bool]
) -> Array:
    """Per workload: "failed", "passed", or the kind of finding that says why it is neither."""
    limit_us, change_us = totals["base_us"] * fail_above / 100, totals["change_us"]
    above = change_us > limit_us
    # One slow step in base is enough to make a large rise look like none.
    may_hide = (change_us + totals["margin_us"] > MUST_RULE_OUT * limit_us) & (limit_us > 0)
    return np.select(
        [
            totals["verdict"] == "unknown",
            above & np.array(has_several_sizes, bool) & ~totals["paired"].astype(bool),
            above & may_be_machine(totals, fail_above),
            above & (totals["verdict"] == "slower"),
            above,
            may_hide & (change_us != 0),
        ],
        [SINGLE_STEP, OTHER_MIX, MACHINE, "failed", NOISY, WILD_STEPS],
        "passed",
    )


def _doubts(
    totals: pd.DataFrame, outcomes: Array, measure: str, sample: str, fail_above: float
) -> Iterator[Finding]:
    if len(noisy := totals[outcomes == NOISY]):
        text = (
            f"{measure} rose by more than {fail_above:g}% in {_workloads(noisy)}, but within "
            f"{sample}-to-{sample} spread. Worst: {_worst(noisy)}. More {sample}s would settle it."
        )
        yield Finding(NOISY, "warning", text)
    if len(mixed := totals[outcomes == OTHER_MIX]):
        text = (
            f"{measure} rose by more than {fail_above:g}% in {named(mixed['problem'].tolist())}, "
            "whose steps have several sizes and do not pair up. Replay the same requests on both "
            "sides, or choose one size with --step."
        )
        yield Finding(OTHER_MIX, "warning", text)
    if len(wild := totals[outcomes == WILD_STEPS]):
        remedy = (
            "Capture more steps, drop slow first ones with --warmup-times, or choose like ones "
            "with --step."
        )
        text = (
            f"The {sample}s of {named(wild['problem'].unique().tolist())} vary so much that they "
            f"could hide a rise of {MUST_RULE_OUT * fail_above:g}%. "
            + (remedy if sample == "step" else "Add captures, or gate on kernel time.")
        )
        yield Finding(WILD_STEPS, "warning", text)
    heavier = 100 * totals["compute_change_us"] > fail_above * totals["base_us"]
    if len(
        hidden := totals[(outcomes == "passed") & heavier & totals["compute_verdict"].eq("slower")]
    ):
        text = (
            f"In {_workloads(hidden)} kernels are significantly slower by more than "
            f"{fail_above:g}% of the step, but gaps, overlap or waiting take that up."
        )
        yield Finding("absorbed", "warning", text)


def _other_mix(kinds: pd.DataFrame, fail_above: float) -> Iterator[Finding]:
    """Each kind of step may be as fast as before, while the slow kind has become more frequent."""
    for _, own in kinds.groupby("world_size"):
        before, after = (np.average(own["base_us"], weights=own[f"{r}_runs"]) for r in ROLES)
        if after > before * (1 + fail_above / 100):
            text = (
                f"The slower of {named(own['problem'].tolist())} are more frequent in new, which "
                f"alone adds {after / before - 1:.0%} to the mean step. Compare them as one "
                "workload with --step."
            )
            yield Finding(OTHER_MIX, "warning", text)


def exit_status_of(outcome: Outcome) -> int:
    if broken := [note.text for note in outcome.findings if note.kind == BROKEN]:
        raise InputError("\n".join([*broken, "The other ranks are compared."]))
    if outcome.gate == "unjudged":
        causes = [note.text for note in outcome.findings if note.kind in KINDS_THAT_STOP_A_GATE]
        raise InputError(" ".join(["the gate cannot be judged.", *causes]))
    if outcome.gate == "failed":
        print(f"tracefold: {outcome.headline}", file=sys.stderr)
        return GATE_FAILED
    return 0


def read_outcome(folder: Path) -> Outcome:
    otherwise = "not the outcome of a comparison ({})."
    return read_versioned(folder / OUTCOME, Outcome, "format_version", FORMAT_VERSION, otherwise)


def _changes(totals: pd.DataFrame, sample: str) -> str:
    counts = totals["verdict"].value_counts()
    wording = {
        "slower": "significantly slower",
        "faster": "significantly faster",
        "within spread": f"within {sample}-to-{sample} spread",
        "unknown": "of unknown significance",
    }
    if len(totals) == 1 and pd.notna(percent := totals["change_percent"].iloc[0]):
        return f"changed by {percent:+z.1f}%, which is {wording[counts.index[0]]}."
    parts = [f"{text} in {counts[key]}" for key, text in wording.items() if key in counts]
    return f"is {', '.join(parts)} of {_workloads(totals)}."


def _workloads(totals: pd.DataFrame) -> str:
    return f"{len(totals)} workload{'s' * (len(totals) > 1)}"


def _worst(totals: pd.DataFrame) -> str:
    row = totals.loc[totals["change_percent"].idxmax()]
    return f"{row['change_percent']:+.1f}% for {row['problem']!r} at world size {row['world_size']}"

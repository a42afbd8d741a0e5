"""A real, host-bound trace, with synthetic times for the steps that were not traced.

Its six timed steps of "decode batch=4" take 8.14 ms, in which the GPU works for 0.48.
"""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support.reports import run_report, trace, traces

from tracefold.cli.main import main
from tracefold.job.untraced import untraced_of

DECODE, TRACED_US = "decode batch=4", 8135.6335
STEADY_US = [3990, 4010, 4000, 3995, 4005]


@pytest.fixture
def report(tmp_path):
    def run(steps_us, *flags, is_after=False, of="annotated_generate", title=DECODE):
        folder = tmp_path / f"capture{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        shutil.copy(trace(of), folder)
        receipt = json.loads((traces("llama_training") / "receipt.json").read_text())
        if steps_us:
            receipt["ranks"][0]["untraced"] = {"steps_us": {title: steps_us}, "is_after": is_after}
        (folder / "receipt.json").write_text(json.dumps(receipt))
        outcome = run_report(folder, *flags, folder=folder.with_suffix(".out"))
        assert outcome.status == 0, outcome.err
        return outcome

    return run


def decode(outcome, table):
    return outcome.table(table).query("problem == @DECODE")


def test_the_untraced_step_is_the_headline_and_bounds_every_gain(report):
    outcome = report([*STEADY_US, 500_000])  # The last is a stall.
    [totals] = decode(outcome, "totals").itertuples()
    assert (totals.untraced_step_us, totals.step_us) == pytest.approx((4000, TRACED_US))
    assert "4.00 ms per step," in outcome.out
    assert "4.14 ms" in next(line for line in outcome.out.splitlines() if "profiler" in line)
    fixes = decode(outcome, "opportunities").set_index("kind")
    assert fixes.gain_us.max() < 4000 - 480
    # A graph leaves the kernels, however slow the host was.
    traced = decode(report(None), "opportunities").set_index("kind")
    assert fixes.predicted_us["graphs"] == pytest.approx(traced.predicted_us["graphs"], rel=0.05)
    assert (traced.upper_bound["graphs"], fixes.upper_bound["graphs"]) == (True, False)


@pytest.mark.parametrize(
    ("last_ms", "means_us"),
    [((283.4, 487.4), [289_450, 290_125]), ((330, 330), [297_560, 298_100])],
)
def test_a_stage_that_waits_for_the_first_to_start_nsys_does_not_set_the_step(last_ms, means_us):
    """Megatron-LM's two stages on an H100. Its own log has 281 to 292 ms."""
    stages_ms = [283.5, 291.1, 297.2, 286.0, last_ms[0]], [285.9, 289.9, 298.1, 286.6, last_ms[1]]
    timed = [
        SimpleNamespace(steps_us={"train": [1000 * ms for ms in own]}, is_after=False)
        for own in stages_ms
    ]
    receipt = SimpleNamespace(ranks=[SimpleNamespace(rank=n, untraced=timed[n]) for n in (0, 1)])
    traced = np.rec.fromrecords([(350e3, 150e3, 100e3)] * 2, names="step_us,idle_us,exposed_us")
    found = untraced_of(receipt, "train", traced, {0: traced, 1: traced})
    assert [found.mean_us(0), found.mean_us(1)] == pytest.approx(means_us)


def test_the_graphs_fix_is_the_what_if(report, tmp_path, capsys):
    outcome = report(STEADY_US)
    folder = str(outcome.folder.with_suffix(""))
    assert main(["whatif", folder, "--graphs", "-o", str(tmp_path / "whatif")]) == 0
    whatif = pd.read_csv(tmp_path / "whatif/whatif.csv").set_index("problem").predicted_us
    fixes = outcome.table("opportunities").query("kind == 'graphs'").set_index("problem")
    assert dict(fixes.predicted_us) == pytest.approx(dict(whatif[fixes.index]), rel=1e-3)
    assert "off by" not in capsys.readouterr().out


def test_mfu_is_held_against_the_untraced_step(report):
    given = ["--model-flops", "1e13", "--dtype", "bf16", "--tokens", "330"]
    outcome = report([33_000] * 3, *given, of="llama_training", title="train")
    [own] = outcome.table("efficiency").itertuples()
    # An H200's datasheet has 989 TFLOP/s.
    assert (own.mfu, own.tokens_per_s) == pytest.approx((1e13 / 0.033 / 989e12, 1e4), rel=1e-3)


@pytest.mark.parametrize(
    "steps_us", [None, [4000], [9000, 9000], [300, 300], [2000, 2000, 2000, 9000, 9000]]
)
def test_steps_unlike_the_traced_ones_give_no_untraced_time(report, steps_us):
    outcome = report(steps_us)
    [totals] = decode(outcome, "totals").itertuples()
    assert pd.isna(totals.untraced_step_us)
    assert isinstance(totals.untraced_note, str)
    assert "8.14 ms per step under the profiler" in outcome.out


@pytest.mark.parametrize(
    ("factor", "is_after", "compared_us"),
    [(1.25, False, (4000, 5000)), (1.25, True, (TRACED_US,) * 2), (None, False, (TRACED_US,) * 2)],
)
def test_the_gate_compares_like_with_like(report, tmp_path, factor, is_after, compared_us):
    base = report(STEADY_US)
    new = report(factor and [factor * us for us in STEADY_US], is_after=is_after)
    sides = [str(base.folder), str(new.folder)]
    assert main(["diff", sides[0], "-o", str(tmp_path / "diff"), sides[1]]) == 0
    [line] = pd.read_csv(tmp_path / "diff/diff_totals.csv").query("problem == @DECODE").itertuples()
    assert (line.base_us, line.new_us) == pytest.approx(compared_us)
    findings = json.loads((tmp_path / "diff/diff.json").read_text())["findings"]
    says_traced = any(finding["kind"] == "traced_steps" for finding in findings)
    assert (line.verdict == "slower", says_traced) == (line.untraced, not line.untraced)

"""Predictions against fixes that were made by hand, and timed by the host's clock on an H100."""

import re
from functools import cache
from pathlib import Path

import pytest
from support.reports import run_report
from support.tools import sample

from tracefold import api
from tracefold.core.errors import InputError

# In ms a step, with no profiler. config/rates.yaml was written with these in view.
MEASURED = {
    "ladder/start": {"bf16": 226.1, "tf32": 204.8, "attention": 83.0, "alignment": 5.5},
    "ladder/tf32": {"attention": 57.5, "bf16": 21.1, "alignment": 18.5, "optimizer": 3.6},
    "ladder/bf16": {"compile": 107.9, "attention": 88.9, "alignment": 25.8, "optimizer": 3.4},
    "ladder/fused": {"compile": 12.2},
    "zoo/convnet": {"channels_last": 50.2},
    "zoo/lora": {"recomputation": 19.6},
}
OWN = Path(__file__).parents[1] / "data/fixes"
REWRITES = {"tf32", "bf16", "attention", "alignment", "optimizer", "channels_last", "compile"}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda name: tmp_path_factory.mktemp("fixes"))


@pytest.fixture(scope="module")
def reported(folder_of, nsys):
    return cache(lambda name: run_report(sample(f"traces/{name}"), folder=folder_of(name)))


@pytest.mark.parametrize("name", MEASURED)
def test_the_gains_are_those_measured_and_the_best_is_among_the_first_two(name, reported):
    table = reported(name).table("opportunities")
    for kind, gain_ms in MEASURED[name].items():
        (row,) = table[table.kind == kind].itertuples()
        assert row.gain_us / 1000 == pytest.approx(gain_ms, rel=0.15), kind
        assert row.gain_low_us <= row.gain_us <= row.gain_high_us
        assert row.change in reported(name).out or row.Index > 2
    assert next(iter(MEASURED[name])) in table.kind[:2].tolist()
    is_named = ~table.kind.isin(["roof", "kernel"])
    assert is_named.is_monotonic_decreasing


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("ladder/tf32", {"bf16", "attention", "alignment", "optimizer", "compile"}),
        ("ladder/fused", {"compile"}),
        ("ladder/compile", set()),
        ("zoo/bert", {"compile"}),  # Its host sets the pace, and only that launches less.
    ],
)
def test_a_fix_that_is_made_or_would_not_show_is_not_offered(name, left, reported):
    assert set(reported(name).table("opportunities").kind) & REWRITES == left


def test_attention_that_checkpointing_runs_again_is_priced_as_measured(tmp_path):
    gains_us = (
        run_report(OWN / "llama", folder=tmp_path).table("opportunities").set_index("kind").gain_us
    )
    for kind, gain_ms in {"attention": 26.0, "recomputation": 16.6, "compile": 53.4}.items():
        assert gains_us[kind] / 1000 == pytest.approx(gain_ms, rel=0.15), kind


def test_a_host_that_the_gpu_hides_still_bounds_the_gains(tmp_path):
    """With either fix the kernels take under 17 ms, and the step was measured at 35 to 44."""
    table = run_report(OWN / "mobilenet", folder=tmp_path).table("opportunities").set_index("kind")
    assert table.predicted_us[["channels_last", "compile"]].between(27_000, 44_000).all()


def test_a_fix_gives_its_evidence_and_its_price(reported):
    table = reported("ladder/bf16").table("opportunities").set_index("kind")
    assert "50257" in table.advice["alignment"] and "50304" in table.change["alignment"]
    assert table.path["alignment"] == "GPT / head"
    assert "16×12×1024×1024" in table.advice["attention"]
    assert not table.path[table.index == "roof"].str.contains("attn$|head").any()
    start = reported("ladder/start").table("opportunities")
    assert set(start.kind[start.changes_numerics]) == {"tf32", "bf16"}
    lora = reported("zoo/lora").table("opportunities")
    assert lora.kind[lora.needs_memory].tolist() == ["recomputation"]


def test_the_plan_ends_at_the_top_of_the_ladder(reported, folder_of):
    """With all its fixes GPT-2 takes 37.7 ms, and with bf16 and fused attention 79.1."""
    plan = reported("ladder/start").table("plan")
    assert plan.kind[0] == "bf16" and "tf32" not in set(plan.kind)
    assert plan.predicted_us.iloc[-1] == pytest.approx(37_700, rel=0.1)
    assert plan.gain_us.sum() == pytest.approx(plan.step_us[0] - plan.predicted_us.iloc[-1])

    def predicted_us(fix, name="ladder/start"):
        rows = api.whatif(sample(f"traces/{name}"), output=folder_of(name), fix=fix)
        return rows.predicted_us[0]

    assert predicted_us("bf16, Attention") == pytest.approx(79_100, rel=0.1)
    assert predicted_us(plan.kind.tolist()[:3]) == pytest.approx(plan.predicted_us[2], rel=0.01)
    with pytest.raises(InputError, match="--fix channels_last changes nothing"):
        predicted_us(["bf16", "channels_last"])
    with pytest.raises(InputError, match="'fp4' is no kind of fix"):
        predicted_us("fp4")


def test_the_plan_has_the_fixes_of_the_host_too(reported):
    """The loader hides what faster kernels would gain, until it has workers."""
    plan = reported("zoo/lightning").table("plan")
    assert plan.kind[0] == "host" and len(plan) > 1


def test_work_without_a_formula_is_ranked_by_its_time(reported):
    """Scattering and its gradient are over half of this step."""
    table = reported("zoo/gnn").table("opportunities")
    rows = table[table.kind == "kernel"]
    assert [re.search(r"\w+_\w*", advice)[0] for advice in rows.advice] == [
        "index_select_backward",
        "scatter_add_",
    ]
    assert rows.upper_bound.all() and rows.gain_us.sum() > table.step_us[0] / 2

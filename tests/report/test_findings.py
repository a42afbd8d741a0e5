"""Findings have one order, and are joined and linked by their fields, whatever their words."""

from types import SimpleNamespace

import pytest
from support.tools import sample

from tracefold.core.findings import Finding, Impact, in_order
from tracefold.job.findings.inputs import rank_notes


def test_the_order_is_by_cost_and_a_small_sure_gain_does_not_lead():
    def costing(kind, share, is_bound, steps=10):
        return Finding(kind, "info", "", impact=Impact(share, share * 1000 * steps, is_bound))

    wanted = [
        Finding("broken", "error", ""),
        costing("sure, in many steps", 0.06, False, steps=100),
        costing("sure", 0.2, False),
        Finding("doubt", "warning", ""),
        costing("large bound", 0.4, True),
        costing("small and sure", 0.02, False),
        costing("small bound", 0.01, True),
        Finding("note", "info", ""),
    ]
    assert in_order(wanted[::-1]) == wanted


def joined(*notes_by_rank):
    infos = {rank: SimpleNamespace(findings=own) for rank, own in enumerate(notes_by_rank)}
    world = SimpleNamespace(world_size=len(infos), infos=infos, ranks=list(infos))
    return [(each.rank, each.text) for each in rank_notes(SimpleNamespace(worlds=[world]))]


def test_ranks_notes_of_one_cause_are_said_once_although_their_words_differ():
    ((rank, text),) = joined(*([Finding("k", "info", words)] for words in ("1 step", "2 steps")))
    assert rank == 0 and "1 step" in text and "rank 1" in text


@pytest.mark.parametrize("field", ["case", "capture", "problem"])
def test_ranks_notes_that_differ_only_in_a_number_of_a_name_stay_apart(field):
    notes = ([Finding("k", "info", name, **{field: name})] for name in ("layer 1", "layer 2"))
    assert [rank for rank, _ in joined(*notes)] == [0, 1]


def test_an_unknown_gpu_does_not_hide_that_mixed_precision_may_pay(report):
    source = sample("public/kineto/no_steps.json.gz")
    assert "RTX 2080 Ti" in report(source).said("unpriced")
    assert not report(source, "--device=T4").findings("unpriced")


def test_an_idle_gpu_is_not_told_to_start_with_a_kernel(report):
    assert "Start with the idle time" in report(sample("public/nsys/no_nvtx.sqlite")).out

"""What keeps the time and the memory of a large trace in bounds must not change its figures."""

import numpy as np
import pytest
from support.reports import trace
from support.synthetic import SyntheticTrace

from tracefold.rank.summary import load_summary
from tracefold.timeline import idle
from tracefold.timeline.model import EDGES, host_side, host_sides


def test_gaps_in_many_batches_have_the_same_causes(report, monkeypatch):
    whole = report(trace("prefill_eager")).table("idle")
    monkeypatch.setattr(idle, "GAPS_AT_ONCE", 100)
    batched = report(trace("prefill_eager")).table("idle")
    assert len(whole) > 10
    assert sorted(batched.to_csv(index=False).split()) == sorted(whole.to_csv(index=False).split())


def test_waits_for_a_device_of_many_streams_take_few_edges(report, tmp_path):
    """Each step has 100 pairs of kernels, on streams of their own, and waits after each pair.

    An edge from every stream to every wait would make 100 for each kernel. The first of a pair is
    the longer, so 100 times its 100 µs are on the critical path.
    """
    made = SyntheticTrace()
    for step in range(4):
        with made.range(f"step {step}"):
            for pair in range(100):
                made.free_ns.clear()
                made.kernel("gemm", 100, stream=2 * pair)
                made.kernel("add", 10, stream=2 * pair + 1)
                made.call("cudaDeviceSynchronize")
                made.now_ns += 101_000
                made.calls[-1] = (made.calls[-1][0], made.now_ns, *made.calls[-1][2:])
    outcome = report(made.save(tmp_path / "t.sqlite"))
    (summary,) = outcome.folder.glob(".tracefold/traces/*/*.summary")
    graph = host_side(host_sides(load_summary(summary).host)[0]).graph
    assert len(np.frombuffer(graph.edges, EDGES)) < 15 * len(made.kernels)
    critical_us = outcome.kernels.groupby("kernel").critical_us.sum()
    assert critical_us.to_dict() == pytest.approx({"gemm": 10_000, "add": 0}, abs=100)

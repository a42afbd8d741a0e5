"""The merge's cost: how often it reads a summary, and how much it matches at once."""

from collections import Counter

import pandas as pd
import pytest
from support.jobs import Job, save_job
from support.tools import sample

from tracefold.job import matching
from tracefold.rank import summary
from tracefold.report import write
from tracefold.report.page.notable import MAX_RANKS


@pytest.fixture
def loads(monkeypatch):
    """Of each summary."""
    counts, read = Counter(), summary.read_checked

    def counted(path):
        counts[path] += 1
        return read(path)

    monkeypatch.setattr(summary, "read_checked", counted)
    return counts


def test_a_summary_is_read_once_in_each_pass_over_the_ranks(report, loads, tmp_path):
    """For shared GPUs, for its own table, for the merge and for the Parquet files."""
    save_job(tmp_path, Job(stages=2, replicas=10, steps=3, fault="slow_rank", at=3, factor=1.5))
    assert report(tmp_path, "-j1").table("ranks").cost_us.max() > 0  # so it was replayed
    assert len(loads) == 20
    # The page shows a few ranks in full, which it knows only after the merge.
    assert set(loads.values()) == {4, 5}
    assert list(loads.values()).count(5) <= MAX_RANKS


@pytest.mark.parametrize("name", ["traces/op_shapes/kineto.json", "traces/counters"])
@pytest.mark.usefixtures("nsys")
def test_roofline_mfu_and_counters_read_no_summary_again(name, report, loads):
    report(sample(name), "-j1", "--model-flops", "1e9")
    assert set(loads.values()) == {5}  # the four passes, and the page


def test_the_size_of_batches_changes_no_result(report, tmp_path, monkeypatch):
    save_job(tmp_path, Job(stages=3, replicas=2, chunks=2, microbatches=6, steps=4))
    whole = report(tmp_path, "-j1")
    monkeypatch.setattr(matching, "KERNELS_AT_ONCE", 1)
    monkeypatch.setattr(write, "BYTES_AT_ONCE", 1)
    batched = report(tmp_path, "-j1")
    assert whole.table("ranks").wait_us.min() > 0
    pd.testing.assert_frame_equal(whole.kernels, batched.kernels)
    for name in ("ranks.csv", "collectives.csv", "timeline_np6.json.gz"):
        assert (whole.folder / name).read_bytes() == (batched.folder / name).read_bytes()

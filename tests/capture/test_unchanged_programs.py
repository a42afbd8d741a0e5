"""What a program would notice of the annotator, under the real nsys."""

import json
from pathlib import Path

import pytest
from support.capturing import lines, named, steps

pytestmark = pytest.mark.usefixtures("programs")


def test_threads_that_share_a_model_are_counted_once(capture):
    receipt, [ranges] = capture(command="python thread_pool.py > sum")
    # A softmax adds up to 1, and the 300 requests have 1, 2, 3 and 4 rows in turn.
    assert float(lines("sum")[0]) == pytest.approx(300 * 2.5)
    assert len(named(ranges, "tracefold observed")) == 1
    assert len(steps(ranges)) == 300
    assert receipt.notes == {}


@pytest.mark.usefixtures("without_dynamo")
def test_only_two_of_32_micro_batches_are_watched(capture):
    receipt, [ranges] = capture(command="python awkward.py accumulate")
    marks = [json.loads(text) for text in named(ranges, "tracefold operators ")]
    watched = [mark["operators"][call[0]][0] for mark in marks for call in mark["calls"]]
    assert watched.count("aten::addmm") == 2 * 8
    assert watched.count("aten::add_") == (2 + 1) * 16  # to each gradient, and then to its weight
    assert named(ranges, "tracefold repeat ") == 30 * ["0", "1"]
    assert receipt.notes == {}


@pytest.mark.parametrize(
    ("program", "most_mb"), [("overdue_step", 375), ("endless_after_slow_step", 850)]
)
def test_counting_a_step_that_never_ends_stops_growing(capture, program, most_mb):
    """Unbounded, each of its five parts takes 200 MB."""
    capture(command=f"python awkward.py {program} > grown")
    assert int(lines("grown")[0].split()[1]) < most_mb


def test_a_program_gets_its_timeouts_and_pickles_its_optimizer(capture):
    command = "python awkward.py timeouts pickled_optimizer > said"
    receipt, [ranges] = capture(command=command, count_work=False)
    assert Path("said").read_text().split() == ["caught", "200", "stepped"]
    assert "Conv1d" in named(ranges, "tracefold range ")  # The annotator is none the worse.
    assert receipt.notes == {}

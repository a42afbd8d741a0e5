"""The story of a step, on the terminal and in the page. Times are known by construction."""

import re

import pytest
from support.browser import open_page
from support.program import Simulation
from support.synthetic import SyntheticTrace, save_world

from tracefold.core.repeats import plain_names
from tracefold.core.text import signed


def test_both_open_with_the_step_its_parts_and_the_first_fix(browser, report, tmp_path):
    step = [("cpu", "loader", 3000), ("kernel", "model", 1000, 7), ("sync", "log", None)]
    outcome = report(Simulation([step] * 4).save(tmp_path / "t.sqlite"))
    best = outcome.table("opportunities").iloc[0]
    assert (best.path, best.gain_us) == ("loader", pytest.approx(3000, rel=0.01))
    said = [
        f"{outcome.table('totals').step_us[0] / 1000:.2f} ms per step",
        "compute 1.00 ms 2",
        "idle: host work outside CUDA 3.00 ms 7",
        "What to fix first",
        f"{best.gain_us / 1000:.2f} ms",
        'under "loader"',
    ]
    in_order = ".*".join(map(re.escape, said))
    assert re.search(in_order, " ".join(outcome.out.split("Findings")[0].split()))
    with open_page(browser, outcome.folder / "index.html", java_script_enabled=False) as page:
        assert re.search(in_order, " ".join(page.inner_text("[data-step] >> nth=0").split()))
        assert page.locator(".fixes li").last.bounding_box()["y"] < page.viewport_size["height"]


def test_the_terminal_keeps_to_80_lines_but_for_parse_pys_spelling(report, tmp_path):
    made = SyntheticTrace()
    made.marker("args", {"warmup_times": 0, "run_times": 2})
    for batch in range(30):
        made.marker("problem_spec", {"b": batch})
        for _ in range(2):
            with made.range(f"b={batch} s=1 past=0"):
                for name in (a + b for a in "abcdefghij" for b in "abcdefghij"):
                    with made.range(name * 200):
                        made.kernel(name * 100, 1, gap_us=5)
    path = made.save(tmp_path / "t.sqlite")
    lines = report(path).out.splitlines()
    assert len(lines) == 80 and max(map(len, lines[:-1])) <= 100
    assert report("--file-path", path).out.count("\n|--") == 100


def test_a_range_has_its_parts_and_repeats(report, tmp_path):
    def step(trace, rank, run):
        with trace.range("model"):
            with trace.range("head"):
                trace.kernel("gemm", 20)
            for layer in range(4):
                with trace.range(f"layers.{layer}"), trace.range(("attention", "mlp")[layer % 2]):
                    trace.kernel("gemm", 15)
            trace.kernel("loss", 20)

    outcome = report(save_world(tmp_path, 1, step))
    assert re.search(r"\n +layers\.\* +60\.0 µs +60\.0%", outcome.out)


def test_notes_that_differ_only_in_figures_are_said_once(report, tmp_path):
    def step(trace, rank, run):
        trace.kernel("gemm", 100 if run else 200 + 10 * rank)

    (finding,) = report(save_world(tmp_path, 4, step)).findings("slow_first_run")
    assert "200.0 µs" in finding["text"] and "ranks 1–3" in finding["text"]


def test_kernels_that_take_no_time_are_not_named(report, tmp_path):
    def step(trace, rank, run):
        trace.kernel("quux", 5000)
        trace.kernel("frobnicate", 1)

    said = report(save_world(tmp_path, 1, step)).said("unknown_kernels")
    assert "quux" in said and "frobnicate" not in said


@pytest.mark.parametrize(
    ("names", "plain"),
    [
        (["fc1", "fc2"], {"fc1", "fc2"}),
        ([f"layer{n}" for n in range(1, 5)], {"layer1", "layer2", "layer3", "layer4"}),
        ([f"block{n}" for n in range(12)], {"block*"}),
        ([f"h.{n}.fc{m}" for n in range(12) for m in (1, 2)], {"h.*.fc1", "h.*.fc2"}),
        (["expert 3"], {"expert 3"}),
    ],
)
def test_only_numbers_that_count_repeats_fold(names, plain):
    assert set(plain_names(names).values()) == plain


def test_a_small_change_is_not_shown_as_none():
    assert list(map(signed, (-0.031, 0, 1234.56))) == ["-0.031", "+0.0", "+1,234.6"]

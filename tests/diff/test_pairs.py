"""Which problems, world sizes and ranks are compared, and when a gate cannot be judged."""

import pytest
from support.synthetic import SyntheticTrace
from support.versions import row

from tracefold.core.settings import Settings
from tracefold.core.workloads import identity_of
from tracefold.diff.pairs import pair_titles

GATE = ("--fail-above", 5)


def side(*places, time_us=100):
    return {place: [row("p", "a", time_us)] for place in places}


def test_titles_pair_by_their_parameters_but_never_ambiguously():
    base = ["b=1 s=1 NP1", "decode b=2", "b=3 x", "b=3 y", "eval"]
    new = ["b=1 s=1 NP8", "step b=2", "b=3 z", "train"]
    base, new = ({title: identity_of(title) for title in own} for own in (base, new))
    assert pair_titles(base, new) == {"b=1 s=1 NP8": "b=1 s=1 NP1", "step b=2": "decode b=2"}


def test_a_renamed_step_is_still_gated(diff, results):
    base, new = results(side((1, 0, "step"))), results(side((1, 0, "iteration"), time_us=120))
    done = diff(base, new, *GATE)
    assert done.status == 1 and "'step' is set against new's 'iteration'" in done.notes


def test_a_lone_workload_meets_the_one_with_most_steps(diff, tmp_path):
    paths = []
    for steps in ([("forward", 900)] * 6, [("prefill", 900), *[("decode", 100)] * 5]):
        made = SyntheticTrace()
        for number, (name, time_us) in enumerate(steps):
            with made.range(f"{name} {number}"):
                made.kernel("work", time_us)
        paths.append(made.save(tmp_path / f"{name}.sqlite"))
    done = diff(*paths, "--step", r"(\w+) \d", *GATE)
    assert "'forward' is set against new's 'decode'" in done.notes
    assert done.status == 2 and "only new has 'prefill'" in done.stderr


@pytest.mark.parametrize(
    ("base", "new", "said"),
    [
        ([(1, 0, "a"), (1, 0, "b")], [(1, 0, "a")], "only base has 'b'"),
        ([(1, 0, "a")], [(1, 0, "a"), (1, 0, "b")], "only new has 'b'"),
        ([(1, 0, "a"), (2, 0, "a")], [(1, 0, "a")], "Only base has world size 2"),
        ([(2, 0, "a"), (2, 1, "a")], [(2, 0, "a")], "only base has rank 1"),
        ([(2, 0, "a")], [(2, 1, "a")], "rank 0 is set against new's rank 1"),
        ([(1, 0, "b=1 s=1 NP1")], [(2, 0, "b=1 s=1 NP2")], "world size 1, and new at 2"),
        ([(1, 0, "b=1 s=1 NP1")], [(1, 0, "b=8 s=1 NP1")], "different work"),
        ([(1, 0, "whole trace")], [(1, 0, "step")], "different work"),
    ],
)
def test_what_is_unpaired_or_unlike_is_named_and_stops_the_gate(diff, results, base, new, said):
    done = diff(results(side(*base)), results(side(*new)), *GATE)
    assert done.status == 2 and said in done.stderr
    assert said in done.stdout and "Gate passed" not in done.stdout and len(done.table()) == 1


def test_a_proven_regression_fails_whatever_else_is_missing(diff, results):
    base, new = side((1, 0, "a"), (1, 0, "b")), side((1, 0, "a"), time_us=120)
    assert diff(results(base), results(new), *GATE).status == 1


def test_a_larger_problem_is_no_regression(diff, results):
    base, new = side((1, 0, "b=1 s=1 NP1")), side((1, 0, "b=8 s=1 NP1"), time_us=500)
    assert diff(results(base), results(new), *GATE).status == 2


def test_losing_the_slowest_rank_is_no_gain(diff, results):
    base = side((2, 0, "a")) | side((2, 1, "a"), time_us=300)
    assert diff(results(base), results(side((2, 0, "a")))).table("diff_totals")["change_us"][0] == 0


def test_ranks_that_neither_side_traced_are_named_and_the_gate_is_judged(diff, results):
    done = diff(results(side((8, 0, "a"))), results(side((8, 0, "a"))), *GATE)
    assert done.status == 0 and "neither side has 7 of the ranks" in done.notes


def test_a_problem_whose_work_vanished_does_not_pass(diff, results):
    base = side((1, 0, "a"), (1, 0, "b"))
    done = diff(results(base), results(base | {(1, 0, "b"): []}), *GATE)
    assert done.status == 2 and "Only one side has GPU work in 'b'" in done.stderr


def test_a_problem_without_work_on_either_side_has_no_rows(diff, results):
    idle = {(1, 0, "b"): []}
    base = results(side((1, 0, "a")) | idle)
    assert diff(base, base, *GATE).status == 0
    done = diff(base, results(side((1, 0, "c")) | idle))
    assert done.status == 0 and done.table().empty


def test_sides_with_nothing_in_common_write_nothing(diff, results):
    done = diff(results(side((1, 0, "a"), (1, 0, "b"))), results(side((1, 0, "c"))))
    assert done.status == 2 and "has 'a', 'b' at world size 1" in done.stderr
    assert not (done.folder / "diff.csv").exists()


def test_different_modules_are_refused_and_other_settings_named(diff, results):
    plain = results(side((1, 0, "a")))
    done = diff(results(side((1, 0, "a")), settings=Settings(module="MoE")), plain)
    assert done.status == 2 and "only the module 'MoE'" in done.stderr
    done = diff(results(side((1, 0, "a")), settings=Settings(warmup_times=0)), plain, *GATE)
    assert done.status == 0 and "warmup_times is 0 for base, and unset for new" in done.notes


def test_a_flag_that_stored_results_would_ignore_is_refused(diff, results):
    stored = results(side((1, 0, "a")))
    done = diff(stored, stored, "--module", "MoE")
    assert done.status == 2 and "--module cannot change stored results" in done.stderr


@pytest.mark.parametrize("percent", ["-1", "nan", "inf", "five", ""])
def test_a_bad_percentage_is_refused(diff, percent):
    with pytest.raises(SystemExit, match="2"):
        diff("a", "b", f"--fail-above={percent}")


def test_ranks_that_list_their_experts_in_other_orders_share_a_row_for_each(diff, results):
    def side(slow_us):
        times_us = {"a": 10, "b": slow_us, "c": 30}
        orders = enumerate(["abc", "cba", "bca"])
        return results(
            {(3, r, "step"): [row(e, "gemm", times_us[e]) for e in o] for r, o in orders}
        )

    table = diff(side(20), side(25)).table()
    assert table[["path", "base_us", "new_us"]].round(3).to_numpy().tolist() == [
        ["a", 10, 10],
        ["b", 20, 25],
        ["c", 30, 30],
    ]

"""The search, on simulated programs whose true step times and losses are known."""

import random
from dataclasses import dataclass, field

import pytest
from msgspec.structs import replace

from tracefold.config.trials import KINDS
from tracefold.trials.judge import drift
from tracefold.trials.records import Measurement, Predictions, Trial, TrialPlan, TrialVerdict
from tracefold.trials.search import NoBaseline, search


def gpt_ms(changes):
    """As measured on an H100: 394 as it is, 189 in TF32, 168 in bf16, 60 compiled, 57 fused."""
    step = 168 if "bf16" in changes else 189 if "tf32" in changes else 394
    return step * (60 / 168 if "compile" in changes else 1) - 3.2 * ("optimizer" in changes)


@dataclass
class Program:
    step_ms: object = gpt_ms
    offers: tuple = ("bf16", "tf32", "optimizer", "compile", "graphs")
    seed: int = 0
    step_noise: float = 0.002
    run_noise: float = 0.001
    length: int = 1000
    loss_of: object = lambda order, step: 1.0
    stall_ms: object = lambda order, step: 0
    fails: dict = field(default_factory=dict)
    replaces: tuple = ()
    has_workers: bool = False

    def __post_init__(self):
        self.draw, self.ran = random.Random(self.seed), []

    def measure(self, order, limit_s):
        failure = next((self.fails[kind] for kind in order.changes if kind in self.fails), None)
        took_s = 10 + 40 * ("compile" in order.changes)
        if failure == TrialVerdict.TIMED_OUT or took_s > limit_s:
            took_s, failure = limit_s, TrialVerdict.TIMED_OUT
        self.ran.append((order, took_s))
        if failure:
            return Trial(order, took_s, limit_s, None, failure)
        mean_us = 1000 * self.step_ms(order.changes) * self.draw.gauss(1, self.run_noise)
        steps = range(min(order.steps, self.length - 1))
        # The first steps are slow, as they compile or tune.
        steps_us = [mean_us * self.draw.gauss(1, self.step_noise) + 1e7 * (n < 2) for n in steps]
        steps_us = [us + 1000 * self.stall_ms(order, n) for n, us in enumerate(steps_us)]
        offers = [k for k in self.offers if k != "tf32" or "bf16" not in order.changes]
        losses = [[self.loss_of(order, step)] for step in steps]
        measured = Measurement(steps_us, losses, {kind: [f"{kind}()"] for kind in offers})
        if self.has_workers and "loader" in order.changes:
            measured = replace(measured, loader_workers=8, batches_ahead=16)
        return Trial(order, took_s, limit_s, measured, replaced=list(self.replaces))

    def search(self, gains_ms=None, budget_s=1200, is_auto=True, may_write=(), captured_ms=0):
        gains_us = {kind: 1000 * ms for kind, ms in (gains_ms or {}).items()}
        asked = TrialPlan(KINDS, is_auto, budget_s, may_write)
        return search(asked, 40, Predictions(1000 * captured_ms, gains_us), self.measure)

    @property
    def tried(self):
        return [order.name for order, _ in self.ran]


def verdict_on(kind, ladder):
    return next(rung.verdict for rung in ladder.rungs if kind in rung.changes)


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_the_best_set_though_a_gain_shows_only_later(seed):
    """The optimizer's 3.2 ms are under 2% of the step until that is compiled."""
    program = Program(seed=seed, length=14)
    ladder = program.search({"bf16": 226, "tf32": 205, "optimizer": 0, "compile": 240})
    assert ladder.best.changes == ("bf16", "optimizer", "compile")
    assert ladder.best.step_us == pytest.approx(56_800, rel=0.01)
    assert sorted(ladder.edits) == ["bf16()", "compile()", "optimizer()"]
    assert len(program.tried) == len(set(program.tried))
    # Only the first run gets to the program's end, where it may save or upload.
    assert all(order.steps + 2 <= 14 for order, _ in program.ran[1:])


@pytest.mark.parametrize(("run_noise", "most"), [(0.001, 0), (0.01, 0.02), (0.05, 0.05)])
def test_noise_is_seldom_taken_for_a_gain(run_noise, most):
    options = {"step_ms": lambda _: 10, "step_noise": 0.05, "run_noise": run_noise}
    rungs = [r for seed in range(40) for r in Program(seed=seed, **options).search().rungs[1:]]
    assert sum(rung.verdict == TrialVerdict.KEPT for rung in rungs) / len(rungs) <= most + 0.005


def test_a_machine_that_becomes_faster_is_no_gain():
    program = Program(lambda _: 40 if len(program.ran) <= 2 else 20, step_noise=0.3)
    assert program.search().best.changes == ()


def test_runs_that_other_work_slowed_are_left_out():
    """As met on an H100 whose cores were busy at times."""

    def step_ms(changes):
        busy = {1: 612, 2: 142}.get(len(program.ran))
        return busy or (44 if "loader" in changes else 48.5)

    program = Program(step_ms, ("loader",))
    ladder = program.search()
    assert program.tried[:5] == ["unchanged", *(f"unchanged-{n}" for n in (2, 3, 4)), "loader"]
    assert [rung.step_us for rung in ladder.rungs] == pytest.approx([48_500, 44_000], rel=0.01)
    assert ladder.best.changes == ("loader",)


@pytest.mark.parametrize(
    ("step_ms", "saving_ms", "best_ms"),
    [(14, 750, 14 + 41), (18, 480, None), (10, 1200, None), (18, 150, 18 + 25.5)],
)
def test_a_save_counts_alike_in_all_runs_unless_a_change_alters_it(step_ms, saving_ms, best_ms):
    """Two of the 30 timed steps save, for 615 ms on average. The first also compiles."""

    def stall_ms(order, step):
        usual_ms = saving_ms if order.changes else 550 if order.repeat == 1 else 680
        return usual_ms * (step % 20 == 19) + 20_000 * (step == 19 and "compile" in order.changes)

    ladder = Program(lambda made: step_ms if made else 18, ("compile",), stall_ms=stall_ms).search()
    assert bool(ladder.best.changes) == bool(best_ms)
    assert "41.0 ms" in ladder.rungs[0].cause
    assert ladder.best.step_us == pytest.approx(1000 * (best_ms or 18 + 41), rel=0.01)


@pytest.mark.parametrize(
    ("stalls_ms", "step_ms", "verdict"),
    [
        ([(100, 3000), (100, 3000)], 25, TrialVerdict.NO_GAIN),  # only the evaluation gains
        ([(200, 9000), (200, 9000)], 16, TrialVerdict.NO_GAIN),
        ([(200, 1500), (200, 3000)], 18, TrialVerdict.UNCONFIRMED),  # a lucky save
        ([(200, 1500), (200, 1500)], 18, TrialVerdict.KEPT),
    ],
)
def test_each_chore_counts_for_itself(stalls_ms, step_ms, verdict):
    def stall_ms(order, step):
        own_ms = stalls_ms[order.repeat - 1] if order.changes else (200, 3000)
        return dict(zip((19, 39), own_ms, strict=True)).get(step, 0)

    program = Program(lambda made: step_ms if made else 18, ("bf16",), stall_ms=stall_ms)
    assert verdict_on("bf16", program.search()) == verdict


def test_workers_gain_nothing_by_the_saves_that_their_warm_up_leaves_untimed():
    def stall_ms(order, step):
        return 600 * (step in (11, 22, 33))

    program = Program(lambda _: 18, ("loader",), stall_ms=stall_ms, has_workers=True)
    assert verdict_on("loader", program.search()) == TrialVerdict.NO_GAIN


def test_predictions_from_a_much_slower_capture_pass_nothing_over():
    def best(captured_ms):
        return Program(offers=("bf16",)).search({"bf16": 0}, captured_ms=captured_ms).best.changes

    assert (best(420), best(2000)) == ((), ("bf16",))


def test_a_prediction_of_nothing_saves_a_trial_until_the_bottleneck_moves():
    def step_ms(changes):
        return max(15 if "loader" in changes else 120, 30 if "bf16" in changes else 60)

    stuck = Program(step_ms, ("bf16",))
    assert verdict_on("bf16", stuck.search({"bf16": 0})) == TrialVerdict.NOT_WORTH_IT
    assert stuck.tried == ["unchanged", "unchanged-2"]
    assert verdict_on("bf16", stuck.search({"bf16": 0}, is_auto=False)) == TrialVerdict.NO_GAIN
    freed = Program(step_ms, ("bf16", "loader")).search({"bf16": 0, "loader": 60})
    assert freed.best.changes == ("loader", "bf16")


@pytest.mark.parametrize(
    "failure", [TrialVerdict.FAILED, TrialVerdict.OUT_OF_MEMORY, TrialVerdict.TIMED_OUT]
)
def test_a_failure_costs_only_itself(failure):
    program = Program(fails={"bf16": failure})
    ladder = program.search()
    assert verdict_on("bf16", ladder) == failure
    assert ladder.best.changes == ("tf32", "optimizer", "compile")
    assert sum("bf16" in name for name in program.tried) == 1


@pytest.mark.parametrize("budget_s", range(25, 270, 17))
def test_the_budget_holds(budget_s):
    program = Program(fails={"graphs": TrialVerdict.TIMED_OUT})
    ladder = program.search(budget_s=budget_s)
    assert sum(took_s for _, took_s in program.ran) <= budget_s
    assert ladder.is_out_of_budget


@pytest.mark.parametrize(
    ("with_bf16", "reseeded", "verdict"),
    [
        (lambda step: 1.005, 1.0, TrialVerdict.KEPT),
        (lambda step: 1.1, 1.3, TrialVerdict.DRIFTED),  # wrong from the start
        (lambda step: 1 + 0.01 * step, 1.0, TrialVerdict.DRIFTED),  # it stalls
        (lambda step: 1 + 0.01 * step, 1.3, TrialVerdict.KEPT),  # unstable training
        (lambda step: None if step > 30 else 1.0, 1.3, TrialVerdict.DRIFTED),
    ],
)
def test_drift(with_bf16, reseeded, verdict):
    def loss_of(order, step):
        return with_bf16(step) if "bf16" in order.changes else reseeded if order.reseeds else 1.0

    assert verdict_on("bf16", Program(loss_of=loss_of).search()) == verdict


@pytest.mark.parametrize(
    ("with_bf16", "is_kept", "runs"), [(1.09, True, 4), (1.2, False, 4), (1.9, False, 1)]
)
def test_no_single_run_under_other_seeds_has_the_last_word(with_bf16, is_kept, runs):
    def loss_of(order, step):
        other = {1: 1.03, 2: 1.01, 3: 0.97, 4: 3.0}[order.repeat] if order.reseeds else 1.0
        return 1.0 if not step else with_bf16 if order.changes else other

    program = Program(offers=("bf16",), loss_of=loss_of)
    assert bool(program.search().best.changes) == is_kept
    assert sum("reseeded" in name for name in program.tried) == runs


def test_swings_that_only_come_in_other_steps_are_no_drift():
    swings = [[10 + 3 * (-1) ** step] for step in range(25)]
    assert drift(swings[1:], swings[:-1]) == 0
    assert drift([[1.1 * loss] for (loss,) in swings], swings) == pytest.approx(0.1)
    assert drift([[1.5], [0.5]] * 20, [[1.0]] * 40, passes=2) == pytest.approx(0.5)
    outputs = [[loss, loss] for (loss,) in swings]
    assert drift(outputs[1:], outputs[:-1]) > 0.5


def test_other_dropout_is_no_drift():
    def loss_of(order, step):
        stream = "compile" in order.changes, order.reseeds
        return random.Random(f"{stream}{step}").gauss(1, 0.1)

    assert "compile" in Program(loss_of=loss_of).search().best.changes


def test_no_change_is_tried_on_a_program_that_gets_round_the_guard():
    program = Program(replaces=("out/model.h5",))
    assert program.search().unguarded == ["out/model.h5"]
    assert program.tried == ["unchanged", "unchanged-2"]
    assert program.search(may_write=("out/",)).best.changes


def test_too_few_steps():
    with pytest.raises(NoBaseline):
        Program(length=5).search()

"""Graphs are evaluated by levels and by runs. The edge-by-edge loop is the reference."""

import numpy as np
import pytest

from tracefold.core.dag import Evaluator, finish_times, levels_of

WIDTH, DEPTH = 200, 10
NODES = WIDTH * DEPTH


def wide_graph():
    """Each node has three edges from the row before. Some are negative, or taken out."""
    random = np.random.default_rng(0)
    target = np.repeat(np.arange(WIDTH, NODES), 3)
    source = (target // WIDTH - 1) * WIDTH + random.integers(WIDTH, size=len(target))
    weight = np.where(random.random(len(target)) < 0.1, -np.inf, random.normal(1, 2, len(target)))
    return source, target, weight


def test_levels_give_the_very_same_times():
    source, target, weight = wide_graph()
    times = levels_of(source, target, NODES).finish_times(weight)
    assert times.tolist() == finish_times(source, target, weight, NODES).tolist()


def test_an_order_in_which_a_rank_goes_on_without_its_peer_has_no_levels():
    source, target, _ = wide_graph()
    assert levels_of(np.roll(source, -1), np.roll(target, -1), NODES) is None


@pytest.mark.parametrize("seed", range(40))
def test_summing_the_runs_gives_the_same_times(seed):
    """Chains that branch and join, from several roots. Some graphs have negative weights."""
    random, nodes = np.random.default_rng(seed), 2 + seed**2
    target = np.repeat(np.arange(1, nodes), random.choice([0, 1, 1, 1, 1, 2, 3], nodes - 1))
    source = np.where(random.random(len(target)) < 0.7, target - 1, random.integers(target))
    weight = random.integers(-3 * (seed % 4 == 0), 20, len(target)).astype(float)
    weight[np.bincount(target, minlength=1)[target] > 2] -= 15
    times = Evaluator(source, target, nodes, seed % 2 == 1).finish_times(weight)
    assert times.tolist() == finish_times(source, target, weight, nodes).tolist()

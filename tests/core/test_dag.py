"""A wide graph is evaluated a level at a time. The edge-by-edge loop is the reference."""

import numpy as np

from tracefold.core.dag import finish_times, levels_of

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

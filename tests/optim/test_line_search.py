"""The line search on functions of one number, where the strong Wolfe conditions can be read off."""

import math

import pytest

import dualgrad as dg
from dualgrad.optim.line_search import Trial, strong_wolfe
from tests.helpers import assert_close, leaf

#: Each gives its value and slope, and falls at 0.
CURVES = {
    "parabola": lambda t: ((t - 3) ** 2, 2 * (t - 3)),
    "flat valley": lambda t: ((t - 1) ** 8, 8 * (t - 1) ** 7),
    "hump": lambda t: (-t / (t * t + 2), (t * t - 2) / (t * t + 2) ** 2),
    "ripples": lambda t: (t * t / 20 - t - math.sin(9 * t) / 9, t / 10 - 1 - math.cos(9 * t)),
    "rounded kink": lambda t: (math.hypot(t - 2, 1e-3), (t - 2) / math.hypot(t - 2, 1e-3)),
    "wall": lambda t: (-2 * t - math.log(1 - t), 1 / (1 - t) - 2) if t < 1 else (math.nan,) * 2,
}


def search(curve, length, budget=40, resolution=1e-12):
    """The start, the result, and every trial."""
    trials = []

    def evaluate(length):
        trials.append(Trial(length, *curve(length), None))
        return trials[-1]

    start = Trial(0.0, *curve(0.0), None)
    return start, strong_wolfe(evaluate, start, length, budget, resolution), trials


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("length", [1e-4, 0.03, 1, 7, 1e3])
def test_the_result_meets_both_conditions(name, length):
    start, found, _ = search(CURVES[name], length)
    assert found.loss <= start.loss + 1e-4 * found.length * start.slope
    assert abs(found.slope) <= 0.9 * abs(start.slope)


def test_a_good_first_length_costs_one_call():
    assert len(search(CURVES["parabola"], 2.5)[2]) == 1


def test_interpolation_finds_a_parabolas_minimum_at_once():
    assert [trial.length for trial in search(CURVES["parabola"], 10)[2]] == pytest.approx([10, 3])


@pytest.mark.parametrize("budget", [0, 1, 4])
def test_a_spent_budget_gives_the_best_trial(budget):
    _, found, trials = search(lambda t: (-t, -1.0), 1, budget)
    assert len(trials) == budget + 1
    assert found.loss == min(trial.loss for trial in trials)


def test_it_stays_put_where_every_step_is_worse():
    start, found, trials = search(lambda t: (t, 1.0 if t else -1.0), 1, 1000, resolution=1e-3)
    assert found == start
    assert len(trials) < 20


def test_lbfgs_descends_rosenbrocks_valley():
    x = leaf([-1.2, 1])
    optimizer = dg.optim.LBFGS([x], max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2).backward()
        return loss

    optimizer.step(closure)
    assert_close(x, [1, 1], 1e-4)

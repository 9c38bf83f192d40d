"""Each schedule against its closed form, and the ways to jump, combine and resume."""

import math
import pickle

import pytest

from dualgrad import optim
from dualgrad.optim import lr_scheduler as lr
from tests.helpers import doubles, leaf

EPOCHS = 9


def wave(done):
    return (1 + math.cos(math.pi * done)) / 2


def one_cycle(optimizer, **options):
    settings = {"pct_start": 0.3, "div_factor": 2, "final_div_factor": 8}
    return lr.OneCycleLR(optimizer, [2, 4], 10, **settings | options)


#: How to build each one, and the factor that it puts on the first rates at an epoch.
SCHEDULES = {
    "step": (lambda o: lr.StepLR(o, 3, 0.5), lambda t: 0.5 ** (t // 3)),
    "milestones": (
        lambda o: lr.MultiStepLR(o, [0, 2, 5, 5], 0.5),
        lambda t: 0.5 ** (1 + (t >= 2) + 2 * (t >= 5)),
    ),
    "exponential": (lambda o: lr.ExponentialLR(o, 0.9), lambda t: 0.9**t),
    "constant": (lambda o: lr.ConstantLR(o, 0.25, 5), lambda t: 0.25 if t < 5 else 1),
    "linear": (lambda o: lr.LinearLR(o, 0.2, 0.8, 6), lambda t: min(0.2 + t / 10, 0.8)),
    "polynomial": (lambda o: lr.PolynomialLR(o, 5, 2), lambda t: max(1 - t / 5, 0) ** 2),
    "lambda": (lambda o: lr.LambdaLR(o, lambda t: 1 / (t + 2)), lambda t: 1 / (t + 2)),
    "cosine": (lambda o: lr.CosineAnnealingLR(o, 4), lambda t: wave(t / 4)),
    "restarts": (
        lambda o: lr.CosineAnnealingWarmRestarts(o, 3, 2),
        lambda t: wave(t / 3 if t < 3 else (t - 3) / 6),
    ),
    "one cycle": (
        one_cycle,
        lambda t: 2 - wave(t / 2) if t <= 2 else 1 / 8 + 15 / 8 * wave((t - 2) / 7),
    ),
    "three phases": (
        lambda o: one_cycle(o, three_phase=True, anneal_strategy="linear"),
        lambda t: 2 - abs(t - 2) / 2 if t <= 4 else 1 - 7 / 8 * (t - 4) / 5,
    ),
    "multiplicative": (
        lambda o: lr.MultiplicativeLR(o, lambda t: 1 / t),
        lambda t: 1 / math.factorial(t),
    ),
    "chained": (
        lambda o: lr.ChainedScheduler([lr.ConstantLR(o, 0.5, 5), lr.ExponentialLR(o, 0.9)]),
        lambda t: (0.5 if t < 5 else 1) * 0.9**t,
    ),
    "sequential": (
        lambda o: lr.SequentialLR(o, [lr.LinearLR(o, 0.5, 1, 2), lr.ExponentialLR(o, 0.9)], [2]),
        lambda t: 0.5 + t / 4 if t < 2 else 0.9 ** (t - 2),
    ),
}
CANNOT_JUMP = {"multiplicative", "chained", "sequential"}


def two_groups():
    return optim.SGD([{"params": [leaf(0)]}, {"params": [leaf(0)], "lr": 2}], lr=1, momentum=0.5)


def settings(optimizer, key="lr"):
    return [group[key] for group in optimizer.param_groups]


def assert_scaled(optimizer, factor):
    assert settings(optimizer) == pytest.approx([factor, 2 * factor], abs=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_follow_the_closed_form(name):
    build, factor = SCHEDULES[name]
    scheduler = build(optimizer := two_groups())
    for epoch in range(EPOCHS):
        assert_scaled(optimizer, factor(epoch))
        assert scheduler.get_last_lr() == settings(optimizer)
        scheduler.step()


@pytest.mark.parametrize("name", [name for name in SCHEDULES if name not in CANNOT_JUMP])
def test_jumps_to_an_epoch(name):
    build, factor = SCHEDULES[name]
    scheduler = build(optimizer := two_groups())
    for epoch in (7, 2, 0, 5):
        scheduler.step(epoch)
        assert_scaled(optimizer, factor(epoch))


def test_warm_restarts_take_a_fraction_of_an_epoch():
    lr.CosineAnnealingWarmRestarts(optimizer := two_groups(), 2).step(4.5)
    assert_scaled(optimizer, wave(0.25))


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("order", ["build own rates", "build rates own", "rates build own"])
def test_resumes_in_any_order(name, order):
    build, _ = SCHEDULES[name]
    unbroken, optimizer = build(two_groups()), two_groups()
    for _ in range(3):
        unbroken.step()
    rates, own = pickle.loads(
        pickle.dumps([x.state_dict() for x in (unbroken.optimizer, unbroken)])
    )
    for action in order.split():
        if action == "build":
            resumed = build(optimizer)
        elif action == "own":
            resumed.load_state_dict(own)
        else:
            optimizer.load_state_dict(rates)
    for _ in range(5):
        for key in ("lr", "momentum"):
            assert settings(optimizer, key) == settings(unbroken.optimizer, key)
        unbroken.step()
        resumed.step()


def test_loading_keeps_a_rate_that_was_set_by_hand():
    state = lr.StepLR(two_groups(), 5).state_dict()
    scheduler = lr.StepLR(optimizer := two_groups(), 5)
    optimizer.param_groups[0]["lr"] = 0.3
    scheduler.load_state_dict(state)
    assert settings(optimizer) == [0.3, 2]


def test_a_sequence_replays_to_its_last_epoch():
    optimizer = two_groups()
    parts = [lr.ConstantLR(optimizer, 0.1, 9), lr.ExponentialLR(optimizer, 0.5)]
    lr.SequentialLR(optimizer, parts, [2], last_epoch=4)
    assert_scaled(optimizer, 0.5**3)


def test_a_callable_object_is_saved_with_its_attributes():
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, epoch):
            return self.factor

    scheduler = lr.LambdaLR(optimizer := two_groups(), Scale(1))
    scheduler.load_state_dict(lr.LambdaLR(two_groups(), Scale(0.25)).state_dict())
    scheduler.step()
    assert_scaled(optimizer, 0.25)


@pytest.mark.parametrize("rule", [optim.SGD, optim.Adam])
def test_one_cycle_moves_the_momentum_against_the_rate(rule):
    optimizer = rule([{"params": [leaf(0)]} for _ in range(2)])
    scheduler, seen = one_cycle(optimizer), []
    for _ in range(10):
        group = optimizer.param_groups[0]
        seen.append(group["betas"][0] if "betas" in group else group["momentum"])
        scheduler.step()
    assert [seen[i] for i in (0, 1, 2, 9)] == pytest.approx([0.95, 0.9, 0.85, 0.95])
    with pytest.raises(ValueError, match="has 10 steps"):
        scheduler.step()


def test_a_plateau_waits_cools_down_and_stops_at_the_floor():
    options = {"factor": 0.5, "patience": 1, "cooldown": 1, "min_lr": [0.4, 0]}
    scheduler = lr.ReduceLROnPlateau(
        two_groups(), "max", threshold=0.5, threshold_mode="abs", **options
    )
    seen = []
    for metric in (1, 2, 2.4, 2.4, 0, 0, doubles(0)):
        scheduler.step(metric)
        seen.append(scheduler.get_last_lr())
    assert seen == [[1, 2]] * 3 + [[0.5, 1]] * 3 + [[0.4, 0.5]]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda o: lr.StepLR(o.param_groups, 1), TypeError, "expected an Optimizer"),
        (lambda o: lr.StepLR(o, 1, last_epoch=3), KeyError, "load its state first"),
        (lambda o: lr.LambdaLR(o, [abs] * 3), ValueError, "each of 2 groups"),
        (lambda o: lr.LRScheduler(o), NotImplementedError, "get_lr"),
        (lambda o: lr.SequentialLR(o, [lr.StepLR(o, 1)], [1]), ValueError, "milestone"),
        (lambda o: lr.ChainedScheduler([lr.ReduceLROnPlateau(o)]), ValueError, "metric"),
        (lambda o: lr.ChainedScheduler([lr.StepLR(two_groups(), 1)], o), ValueError, "share"),
        (lambda o: lr.ChainedScheduler([lr.StepLR(o, 1)]).step(3), ValueError, "cannot jump"),
        (lambda o: lr.OneCycleLR(o, 1, epochs=2), ValueError, "steps_per_epoch"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(two_groups())

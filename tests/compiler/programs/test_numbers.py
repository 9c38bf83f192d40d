"""Programs whose numbers vary between calls."""

import copy
import dataclasses
import math
import sys
import types

import numpy as np
import pytest

import dualgrad as dg
from tests.compiler.programs.comparison import X, program


@program(traces=2)
def test_frozen_settings(wrap):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        rate: float
        layers: list = dataclasses.field(default_factory=list)

    step = wrap(lambda x, *, settings: x * copy.deepcopy(settings).rate)
    yield [step(X, settings=Settings(i / 7)) for i in range(1, 6)]


@program(traces=3)
def test_frozen_settings_with_slots(wrap):
    settings = dataclasses.make_dataclass("Settings", ["rate"], frozen=True, slots=True)
    step = wrap(lambda x, settings: x * settings.rate)
    yield [step(X, settings(rate)) for rate in (0.1, 0.2, 0.3, 0.1)]


@program(traces=2)
def test_number_that_is_reached_in_two_ways(wrap):
    class Settings(dict):
        def __init__(self):
            self.__dict__ = self

    rate, settings = 0.0, Settings()

    def helper(x):
        return x * rate + settings["betas"][0]

    step = wrap(lambda x: helper(x) * rate + settings.betas[0])
    for rate in (0.1, 0.2, 0.3, 0.4):
        settings.betas = (rate / 2, 1.0)
        yield step(X), settings


@program(traces=8)
def test_numpy_scalars(wrap):
    step = wrap(lambda x, t: (x.float() * t + np.cos(t) * np.float32(2), x.long() * t, t + 1))
    for dtype in (np.float32, np.float64, np.int64, np.int32):
        yield [step(X, t) for t in np.arange(1, 9, dtype=dtype)]


@program(traces=3)
def test_schedule_written_with_math(wrap):
    exp, signs = math.exp, {math.exp: -1}

    def step(x, t):
        rate = min(t / 3, 0.5 + math.cos(math.pi * t / 100)) / math.sqrt(1 - 0.9**t)
        return x * rate * exp(signs[exp] * math.floor(t / 2)), math.log(t, 2)

    step = wrap(step)
    yield [step(X, t) for t in range(1, 20)], math is sys.modules["math"], exp is math.exp


@program(traces=9, steps_aside=True)
def test_batch_with_names(wrap):
    step = wrap(lambda batch: batch["x"] * 2)
    yield [step({"x": X + i, "name": f"{i}.png"}) for i in range(20)]


@program(traces=3)
def test_exact_type_of_a_number(wrap):
    step = wrap(lambda x, n: x * n if type(n) is int else -x)
    yield [step(X, n) for n in (1, 2, 3, 1)]


@program(traces=4)
def test_number_meets_an_array(wrap):
    step = wrap(lambda x, t: dg.tensor(np.ones(3, np.float32) * t + t * np.ones(3, np.float32)))
    yield [step(X, t) for t in (0.1, 0.2, 0.3, 0.1)]


@program(traces=3)
def test_numbers_in_operators(wrap):
    def step(x, t):
        made = dg.full((3,), t) + dg.tensor(t) + dg.zeros(3).fill_(t) + dg.as_tensor(t)
        scaled = x.clamp(min=t) + x.lerp(x * 2, t) + x.add(x, alpha=t) + x.addcmul(x, x, value=t)
        return made, scaled, x.masked_fill(x > 1, t), dg.where(x > t, x, t), t**x, max(t, 0.0)

    step = wrap(step)
    yield [step(X, t=i / 7) for i in range(1, 6)]


@program(traces=4, steps_aside=True)
def test_varying_number_that_is_reset(wrap):
    state = types.SimpleNamespace(debt=1.0)

    def step(x):
        debt, state.debt = state.debt, 0.0
        return x * debt

    step = wrap(step)
    for state.debt in (1.0, 0.0, 2.0, 3.0, 0.0, 4.0):
        yield step(X), state.debt


@program(traces=1)
def test_error_leaves_no_stand_in(wrap):
    state = {"rate": 1.0, "last": None}

    def step(x):
        if state["rate"] > 1:
            state["last"] = [state["rate"]]
            raise ValueError
        return x + 1

    step = wrap(step)
    yield step(X)
    state["rate"] = 2.0
    with pytest.raises(ValueError):
        step(X)
    yield state

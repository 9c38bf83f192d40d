"""Programs as people write them give the same results with and without `compile`.

Each is a generator that takes what to wrap its step in, and yields what it computes.
"""

import abc
import argparse
import collections
import contextlib
import copy
import cProfile
import dataclasses
import enum
import fractions
import functools
import importlib.util
import math
import re
import sys
import types
import typing
import warnings

import dualgrad.nn.functional as F
import numpy as np
import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.compiler import CompileWarning
from dualgrad.compiler.trace.numbers import Number
from dualgrad.core import tree
from tests.helpers import assert_close, doubles, leaf

X = doubles([1.0, 2.0, 3.0])
PROGRAMS = []


def program(traces, steps_aside=False):
    """At most so many traces may be made."""

    def register(function):
        PROGRAMS.append(pytest.param(function, traces, steps_aside, id=function.__name__))
        return function

    return register


def after_each(step, *changes):
    for change in (lambda: None, *changes):
        change()
        yield step(X), step(X)


def setter(owner, name, value):
    return functools.partial(setattr, owner, name, value)


def network():
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.2), nn.Linear(4, 3)
    return nn.Sequential(*layers).double()


def batches(count):
    return [dg.randn(5, 3).double() for _ in range(count)]


# Python state


@program(traces=3)
def equal_code_in_two_namespaces(wrap):
    spaces = [{"SCALE": 2.0}, {"SCALE": 3.0}]
    for space in spaces:
        exec("def scaled(x): return x * SCALE", space)
    step = wrap(lambda x, a=spaces[0]["scaled"], b=spaces[1]["scaled"]: b(a(x)))
    yield from after_each(step, *(lambda space=space: space.update(SCALE=7.0) for space in spaces))


@program(traces=3)
def class_in_a_notebook(wrap):
    space = {}
    exec("class Model:\n scale = 2.0\n def __call__(self, x): return x * self.scale + shift", space)
    space["shift"] = 1.0
    changes = setter(space["Model"], "scale", 3.0), lambda: space.update(shift=5.0)
    yield from after_each(wrap(space["Model"]()), *changes)


@program(traces=2)
def global_that_is_defined_later(wrap):
    space = {}
    exec("def f(x):\n try: return x * late\n except NameError: return x + 0", space)
    yield from after_each(wrap(space["f"]), lambda: space.update(late=4.0))


@program(traces=1, steps_aside=True)
def globals_by_name(wrap):
    space = {"scale": 2.0}
    exec("def f(x): return x * globals()['scale']", space)
    yield from after_each(wrap(space["f"]), lambda: space.update(scale=4.0))


@program(traces=2)
def method_that_is_overridden_later(wrap):
    class Base(abc.ABC):
        @abc.abstractmethod
        def other(self): ...

        def scale(self):
            return 2.0

    class Derived(Base):
        def other(self): ...

    model = Derived()
    step = wrap(lambda x, name="scale": x * getattr(model, name)())
    yield from after_each(step, setter(Derived, "scale", lambda self: 5.0))


@program(traces=4)
def attributes_that_appear(wrap):
    weight, module = doubles(2.0), types.ModuleType("settings")

    def helper(x):
        return x * getattr(helper, "a", 1) * getattr(weight, "b", 1) * getattr(module, "c", 1)

    changes = setter(helper, "a", 2.0), setter(weight, "b", 3.0), setter(module, "c", 5.0)
    yield from after_each(wrap(helper), *changes)


@program(traces=1)
def getattr_of_a_literal_guards_nothing_else(wrap):
    trainer = types.SimpleNamespace(batches=iter(range(9)), scale=2.0)
    yield from after_each(wrap(lambda x: x * getattr(trainer, "scale", None)))


@program(traces=5, steps_aside=True)
def counter_on_a_function(wrap):
    def step(x):
        step.calls = getattr(step, "calls", 0) + 1
        return x * step.calls

    compiled = wrap(step)
    yield [compiled(X) for _ in range(8)]


@program(traces=2)
def attribute_of_the_compiled_function(wrap):
    step = wrap(lambda x: x * step.scale)
    step.scale = 2.0
    yield from after_each(step, setter(step, "scale", 3.0))


@program(traces=2)
def class_pattern(wrap):
    settings = argparse.Namespace(scale=2.0)

    def step(x):
        match settings:
            case argparse.Namespace(scale=factor):
                return x * factor

    yield from after_each(wrap(step), setter(settings, "scale", 3.0))


@program(traces=7)
def decorators(wrap):
    box = [1.0, 1.0, 1.0]

    @contextlib.contextmanager
    def scale():
        yield box[0]

    @functools.singledispatch
    def shift(x):
        return x + box[1]

    def make(power):
        class Model:
            @dg.no_grad()
            def __call__(self, x):
                return x ** power[2]

        return Model()

    model = make(box)

    def step(x):
        with scale() as factor:
            return model(shift(x * factor))

    yield from after_each(wrap(step), *(lambda i=i: box.__setitem__(i, 2.0) for i in range(3)))


def cached_values(size, wrap):
    projection = functools.lru_cache(size)(lambda n: dg.randn(n).double())
    settings = functools.lru_cache(size)(lambda: types.SimpleNamespace(scale=2.0))
    step = wrap(lambda x: x * projection(len(x)) * settings().scale)
    changes = lambda: projection(3).mul_(2), lambda: setattr(settings(), "scale", 3.0)
    yield from after_each(step, *changes, lambda: projection(4), projection.cache_clear)


@program(traces=5)
def bounded_cache(wrap):
    return cached_values(8, wrap)


@program(traces=5)
def unbounded_cache(wrap):
    return cached_values(None, wrap)


@program(traces=3)
def cached_property(wrap):
    class Model:
        @functools.cached_property
        def noise(self):
            return dg.randn(3).double()

    model = Model()
    yield from after_each(wrap(lambda x: x * model.noise), lambda: delattr(model, "noise"))


@program(traces=2)
def fraction_and_pattern(wrap):
    box, pattern = [fractions.Fraction(1, 2)], re.compile("a+")
    step = wrap(lambda x: x * float(box[0]) * len(pattern.match("aab")[0]))
    yield from after_each(step, lambda: box.__setitem__(0, fractions.Fraction(1, 4)))


@program(traces=2)
def objects_in_a_set(wrap):
    class Term:
        weight = 1.0

    terms = {term := Term()}
    term.weight = 2.0
    step = wrap(lambda x: x * sum(each.weight for each in terms))
    yield from after_each(step, setter(term, "weight", 3.0))


@program(traces=4)
def identity_of_objects_and_tensors(wrap):
    class Phase: ...

    train, test, frozen = Phase(), Phase(), {X}
    step = wrap(lambda x, phase: x * (2 if phase == train else 3) + (x in frozen))
    yield [step(x, phase) for x in (X + 0, X) for phase in (test, train)]


@program(traces=2)
def two_states_become_one(wrap):
    def step(a, b):
        a["h"] = a["h"] + 1
        return b["h"] * 2

    step, first, second = wrap(step), {"h": X}, {"h": X + 5}
    yield step(first, second)
    yield step(first, first)


@program(traces=2)
def tensors_become_one(wrap):
    step = wrap(lambda a, b: dg.autograd.grad((a * b).sum(), a))
    a, b = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    yield step(a, b), step(a, a), step(a, b), step(b, b)


@program(traces=2)
def enums_and_named_tuples(wrap):
    class Reduce(enum.Enum):
        SUM, MEAN = "sum", "mean"

        def of(self, x):
            return getattr(x, self.value)()

    class Batch(typing.NamedTuple):
        x: dg.Tensor
        how: Reduce

        def reduced(self):
            return self.how.of(self.x)

    step = wrap(lambda batch: batch._replace(x=batch.reduced()))
    for how in (*Reduce, *Reduce):
        result = step(Batch(X + 1, how))
        yield result.x, result.how is how


# Numbers that vary


@program(traces=2)
def frozen_settings(wrap):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        rate: float
        layers: list = dataclasses.field(default_factory=list)

    step = wrap(lambda x, *, settings: x * copy.deepcopy(settings).rate)
    yield [step(X, settings=Settings(i / 7)) for i in range(1, 6)]


@program(traces=3)
def frozen_settings_with_slots(wrap):
    settings = dataclasses.make_dataclass("Settings", ["rate"], frozen=True, slots=True)
    step = wrap(lambda x, settings: x * settings.rate)
    yield [step(X, settings(rate)) for rate in (0.1, 0.2, 0.3, 0.1)]


@program(traces=2)
def number_that_is_reached_in_two_ways(wrap):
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
def numpy_scalars(wrap):
    step = wrap(lambda x, t: (x.float() * t + np.cos(t) * np.float32(2), x.long() * t, t + 1))
    for dtype in (np.float32, np.float64, np.int64, np.int32):
        yield [step(X, t) for t in np.arange(1, 9, dtype=dtype)]


@program(traces=3)
def schedule_written_with_math(wrap):
    exp, signs = math.exp, {math.exp: -1}

    def step(x, t):
        rate = min(t / 3, 0.5 + math.cos(math.pi * t / 100)) / math.sqrt(1 - 0.9**t)
        return x * rate * exp(signs[exp] * math.floor(t / 2)), math.log(t, 2)

    step = wrap(step)
    yield [step(X, t) for t in range(1, 20)], math is sys.modules["math"], exp is math.exp


@program(traces=9, steps_aside=True)
def batch_with_names(wrap):
    step = wrap(lambda batch: batch["x"] * 2)
    yield [step({"x": X + i, "name": f"{i}.png"}) for i in range(20)]


@program(traces=3)
def exact_type_of_a_number(wrap):
    step = wrap(lambda x, n: x * n if type(n) is int else -x)
    yield [step(X, n) for n in (1, 2, 3, 1)]


@program(traces=4)
def number_meets_an_array(wrap):
    step = wrap(lambda x, t: dg.tensor(np.ones(3, np.float32) * t + t * np.ones(3, np.float32)))
    yield [step(X, t) for t in (0.1, 0.2, 0.3, 0.1)]


@program(traces=3)
def numbers_in_operators(wrap):
    def step(x, t):
        made = dg.full((3,), t) + dg.tensor(t) + dg.zeros(3).fill_(t) + dg.as_tensor(t)
        scaled = x.clamp(min=t) + x.lerp(x * 2, t) + x.add(x, alpha=t) + x.addcmul(x, x, value=t)
        return made, scaled, x.masked_fill(x > 1, t), dg.where(x > t, x, t), t**x, max(t, 0.0)

    step = wrap(step)
    yield [step(X, t=i / 7) for i in range(1, 6)]


@program(traces=4, steps_aside=True)
def varying_number_that_is_reset(wrap):
    state = types.SimpleNamespace(debt=1.0)

    def step(x):
        debt, state.debt = state.debt, 0.0
        return x * debt

    step = wrap(step)
    for state.debt in (1.0, 0.0, 2.0, 3.0, 0.0, 4.0):
        yield step(X), state.debt


@program(traces=1)
def error_leaves_no_stand_in(wrap):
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


# Results


@program(traces=2)
def returned_objects(wrap):
    @dataclasses.dataclass(slots=True)
    class Output:
        policy: dg.distributions.Distribution
        extra: dict
        rate: float

    weight = leaf([1.0, 2.0, 3.0])

    def step(x, rate):
        policy = dg.distributions.Normal(x * weight, x.exp(), validate_args=False)
        return Output(policy, collections.OrderedDict(x=[x * rate], kind=x.dtype), rate)

    step = wrap(step)
    for rate in (0.1, 0.2, 0.3):
        output = step(X * rate, rate)
        output.policy.log_prob(X).sum().backward()
        yield output.extra["x"], output.rate, weight.grad


@program(traces=2)
def stored_objects(wrap):
    state = types.SimpleNamespace(policy=dg.distributions.Categorical(logits=X), layers=[X, X + 1])

    def step(x):
        state.policy = dg.distributions.Categorical(logits=x * state.layers[0])
        state.layers = [state.layers[1], state.layers[0] + 1]
        return state.policy.entropy()

    step = wrap(step)
    for i in range(5):
        yield step(X / (i + 1)), state.policy.logits, state.layers


@program(traces=1)
def returned_views_share_memory(wrap):
    step = wrap(lambda x: (x.view(3, 2)[1], x.detach(), x.detach().T))
    for _ in range(3):
        x = dg.arange(6.0).reshape(2, 3).clone()
        results = step(x)
        results[0].add_(10)
        x.mul_(2)
        yield x, results


@program(traces=1)
def result_that_is_also_stored(wrap):
    state = types.SimpleNamespace(last=X + 0)

    def step(x):
        y = x * state.last
        state.last = y.detach()
        return y

    step = wrap(step)
    for _ in range(3):
        yield step(X).add_(1), state.last


@program(traces=1)
def returned_view_has_history(wrap):
    step = wrap(lambda x: x.T[1:])
    for _ in range(3):
        x = leaf([[1.0, 2.0], [3.0, 4.0]])
        y = x * 1
        view = step(y)
        y.mul_(3)
        view.square().sum().backward()
        yield x.grad


@program(traces=1)
def swapped_and_shared_data(wrap):
    a, b, c = X + 1, X + 2, X + 3

    def step():
        a.data, b.data = b.data, a.data
        c.data = c.data + a

    step = wrap(step)
    for _ in range(4):
        alias = a.detach()
        step()
        alias.add_(1)
        yield a, b, c


@program(traces=2)
def argument_that_is_made_to_require_grad(wrap):
    weight = leaf(2.0)

    def residual(x):
        x.requires_grad_(True)
        (slope,) = dg.autograd.grad((weight * x).sin().sum(), x, create_graph=True)
        return slope.square().sum()

    residual = wrap(residual)
    for i in range(6):
        x = X + i
        residual(x).backward()
        yield x.requires_grad, x.grad, weight.grad


@program(traces=1)
def returned_leaf_with_an_attribute(wrap):
    def step(w):
        (slope,) = dg.autograd.grad(w.sin().sum(), w)
        w = (w - slope).detach().requires_grad_()
        w.slope = slope
        return w, w.exp().sum()

    step, w = wrap(step), leaf([1.0, 2.0])
    for _ in range(4):
        w, loss = step(w)
        yield w.slope, dg.autograd.grad(loss, w)
        del w.slope


# Training


@program(traces=9)
def training_with_all_that_happens_between_steps(wrap):
    model, activations = network(), {}
    average, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    optimizer = dg.optim.AdamW(model.parameters(), lr=0.01)
    schedule = dg.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)
    model[2].register_forward_hook(lambda _, args, y: activations.update(tanh=y.detach()))

    def step(x):
        optimizer.zero_grad(set_to_none=False)
        loss = F.mse_loss(model(x), x) + 1e-3 * sum(p.square().sum() for p in model.parameters())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        with dg.no_grad():
            for mean, p in zip(average.parameters(), model.parameters(), strict=True):
                mean.lerp_(p, 0.1)
        return loss

    step = wrap(step)
    changes = {4: model.eval, 6: model.train, 8: lambda: model.load_state_dict(start)}
    changes[10] = lambda: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    changes[12] = lambda: model.float().double()
    for i, x in enumerate(batches(15)):
        changes.get(i, lambda: None)()
        yield step(x), activations, average[4].weight, model[1].running_var
        schedule.step()


@program(traces=4)
def accumulation_and_weights_tied_later(wrap):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).double()
    step = wrap(lambda x: model(x).square().mean().backward())
    for i, x in enumerate(batches(8)):
        if i == 4:
            model[2].weight = model[0].weight
        step(x)
        yield [p.grad for p in model.parameters()]
        if i % 2:
            model.zero_grad()


@program(traces=3)
def critic_that_is_frozen_inside_the_step(wrap):
    actor, critic = nn.Linear(3, 3).double(), nn.Linear(3, 1).double()

    def step(x):
        critic.requires_grad_(False)
        critic(actor(x)).sum().backward()
        critic.requires_grad_(True)
        critic(x).square().sum().backward()
        critic.requires_grad_(False)

    step = wrap(step)
    for x in batches(5):
        step(x)
        yield actor.weight.grad, critic.weight.grad, critic.weight.requires_grad


@program(traces=2)
def compiled_module_inside_another(wrap):
    model = nn.Sequential(wrap(network()), nn.Linear(3, 1)).double()
    model.load_state_dict(copy.deepcopy(model).state_dict())
    optimizer = dg.optim.SGD(model.parameters(), lr=0.1)
    for i, x in enumerate(batches(4)):
        model.train(i < 2)
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        yield list(model.state_dict().values())


def scaled_gradient(box):
    class Reverse(dg.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.scale, ctx.sign = scale, x.sign()
            return x.view_as(x)

        @staticmethod
        @dg.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad * ctx.scale * ctx.sign * box[0], None

    return Reverse.apply


@program(traces=2)
def custom_function(wrap):
    reverse = scaled_gradient(box := [1.0])
    step = wrap(lambda x, scale: dg.autograd.grad(reverse(x, scale).square().sum(), x))
    for i in range(1, 5):
        box[0] = i / 3
        yield step(leaf([1.0, -i]), i / 2)


@program(traces=1, steps_aside=True)
def custom_function_that_is_differentiated_later(wrap):
    reverse = scaled_gradient([1.0])
    step = wrap(lambda x: reverse(x, 3.0))
    for i in range(3):
        x = leaf([1.0, -i])
        yield dg.autograd.grad(step(x).sum(), x)


def snapshots(function, wrap):
    def snapshot(value):
        assert type(value) is not Number
        return value.detach().clone() if isinstance(value, dg.Tensor) else value

    dg.manual_seed(0)
    return [x for step in function(wrap) for x in map(snapshot, tree.leaves(step)) if x is not None]


@pytest.mark.parametrize(("function", "traces", "steps_aside"), PROGRAMS)
def test_program(function, traces, steps_aside):
    compiled = []

    def wrap(step):
        compiled.append(dg.compile(step, fullgraph=not steps_aside))
        return compiled[-1]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CompileWarning)
        got = snapshots(function, wrap)
    want = snapshots(function, lambda step: step)
    assert_close(got, want, 1e-7)
    assert list(map(type, got)) == list(map(type, want))
    assert len(caught) == steps_aside
    assert compiled[0]._traces <= traces


def test_module_with_the_name_of_a_standard_one(tmp_path, monkeypatch):
    (path := tmp_path / "tabnanny.py").write_text("scale = 2.0\ndef scaled(x): return x * scale")
    specification = importlib.util.spec_from_file_location("tabnanny", path)
    module = importlib.util.module_from_spec(specification)
    monkeypatch.setitem(sys.modules, "tabnanny", module)
    specification.loader.exec_module(module)
    compiled = dg.compile(lambda x: module.scaled(x), fullgraph=True)
    for module.scale in (2.0, 3.0):
        assert_close(compiled(X), X * module.scale)


def test_under_a_profiler_and_a_line_tracer():
    box, lines, previous = [2.0], [], sys.gettrace()

    def tracer(frame, event, _):
        lines.append(frame.f_code.co_name)

    compiled = dg.compile(lambda x: x * box[0], fullgraph=True)
    with cProfile.Profile() as profile:
        sys.settrace(tracer)
        results = [compiled(X) for box[0] in (2.0, 3.0, 4.0)]
        sys.settrace(previous)
        sorted(lines)
    assert_close(results, [X * 2, X * 3, X * 4])
    assert any("sorted" in str(entry.code) for entry in profile.getstats())
    assert "<lambda>" in lines

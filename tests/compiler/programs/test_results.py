"""Programs that return or store objects and views."""

import collections
import dataclasses
import types

import dualgrad as dg
from tests.compiler.programs.comparison import X, program
from tests.helpers import leaf


@program(traces=2)
def test_returned_objects(wrap):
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
def test_stored_objects(wrap):
    state = types.SimpleNamespace(policy=dg.distributions.Categorical(logits=X), layers=[X, X + 1])

    def step(x):
        state.policy = dg.distributions.Categorical(logits=x * state.layers[0])
        state.layers = [state.layers[1], state.layers[0] + 1]
        return state.policy.entropy()

    step = wrap(step)
    for i in range(5):
        yield step(X / (i + 1)), state.policy.logits, state.layers


@program(traces=1)
def test_returned_views_share_memory(wrap):
    step = wrap(lambda x: (x.view(3, 2)[1], x.detach(), x.detach().T))
    for _ in range(3):
        x = dg.arange(6.0).reshape(2, 3).clone()
        results = step(x)
        results[0].add_(10)
        x.mul_(2)
        yield x, results


@program(traces=1)
def test_result_that_is_also_stored(wrap):
    state = types.SimpleNamespace(last=X + 0)

    def step(x):
        y = x * state.last
        state.last = y.detach()
        return y

    step = wrap(step)
    for _ in range(3):
        yield step(X).add_(1), state.last


@program(traces=1)
def test_returned_view_has_history(wrap):
    step = wrap(lambda x: x.T[1:])
    for _ in range(3):
        x = leaf([[1.0, 2.0], [3.0, 4.0]])
        y = x * 1
        view = step(y)
        y.mul_(3)
        view.square().sum().backward()
        yield x.grad


@program(traces=1)
def test_swapped_and_shared_data(wrap):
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
def test_argument_that_is_made_to_require_grad(wrap):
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
def test_returned_leaf_with_an_attribute(wrap):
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

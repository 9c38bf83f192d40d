"""Recomputation gives the plain call's derivatives from less memory."""

import tracemalloc

import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.helpers import assert_close, leaf


@pytest.mark.parametrize(
    "call",
    [
        checkpoint,
        lambda model, x: checkpoint(model.forward, input=x),
        lambda model, x: checkpoint(lambda y: model(y), x),
        lambda model, x: checkpoint(lambda y: checkpoint(lambda z: model(z), y), x),
        lambda model, x: checkpoint_sequential(model, 2, x),
    ],
)
def test_gradients_buffers_and_draws_are_those_of_a_plain_call(call):
    def train(call):
        dg.manual_seed(0)
        first = nn.utils.spectral_norm(nn.Linear(3, 4))
        model = nn.Sequential(
            first, nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 3), nn.ELU()
        )
        x = dg.randn(5, 3)
        loss = call(model, call(model, x)).square().sum() * dg.rand(())
        loss.backward()
        return loss, [p.grad for p in model.parameters()], model.state_dict(), dg.rand(2)

    assert_close(train(call), train(lambda model, x: model(x)))


def test_every_kind_of_derivative_reaches_captured_tensors():
    def function(x, w):
        def inner(y):
            values, _ = (y * w).sort()
            return {"a": checkpoint(dg.sin, values.exp()), "b": 3}

        return checkpoint(inner, x * w)["a"]

    inputs = [leaf([0.1, 0.7]), leaf([0.5, -0.9])]
    assert dg.gradcheck(function, inputs, check_forward_ad=True)
    assert dg.gradgradcheck(function, inputs)


def test_it_saves_memory():
    def block(x):
        for _ in range(8):
            x = x.sin()
        return x

    def peak(call):
        x = dg.ones(50_000, requires_grad=True)
        tracemalloc.start()
        for _ in range(8):
            x = call(block, x)
        x.sum().backward()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    plain = peak(lambda function, x: function(x))
    assert peak(checkpoint) < plain / 2


@pytest.mark.parametrize(("changed", "message"), [(0, "inplace"), (1, "something else")])
def test_a_change_before_backward_is_refused(changed, message):
    w, tensors = leaf([1, 2]), [dg.ones(2), dg.ones(2)]
    result = checkpoint(lambda x: (w + x + tensors[1]).sin(), tensors[0])
    tensors[changed].add_(1)
    with pytest.raises(RuntimeError, match=message):
        result.sum().backward()


class Twice(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.layer, self.run = nn.Linear(2, 2).double(), run

    def forward(self, x):
        return self.run(self, x)


def second_derivative(run, shift):
    dg.manual_seed(0)
    model = Twice(run)
    weight = (model.layer.weight.detach() + shift).requires_grad_()
    result = dg.func.functional_call(model, {"layer.weight": weight}, leaf([0.3, -0.8]))
    (first,) = dg.autograd.grad(result.sum(), weight, create_graph=True)
    return dg.autograd.grad(first.square().sum(), weight)


@pytest.mark.parametrize("shift", [0, 0.5])
def test_modules_are_recomputed_with_the_tensors_that_they_were_lent(shift):
    def plain(model, x):
        return model.layer(model.layer(x).tanh()).tanh()

    got = second_derivative(lambda model, x: checkpoint(plain, model, x), shift)
    assert_close(got, second_derivative(plain, shift))


def test_equal_values_from_other_leaves_have_no_second_derivative():
    def run(model, x):
        return checkpoint(lambda x: (model.layer.weight @ x).tanh(), x)

    with pytest.raises(RuntimeError, match="read other tensors"):
        second_derivative(run, 0)

"""Large operators run as native code in eager mode, and agree with their plain definitions."""

import itertools

import pytest

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad.core import tree
from dualgrad.native import jit
from tests.helpers import assert_close, in_numpy

LARGE = (7, 4999)
CASES = {
    "gelu": (F.gelu, [LARGE]),
    "leaky_relu": (lambda x: F.leaky_relu(x, negative_slope=0.3), [LARGE]),
    "softplus": (lambda x: F.softplus(x, 2.0, 3.0), [LARGE]),
    "in place": (lambda x: F.elu(x * 1, inplace=True), [LARGE]),
    "relu and tanh": (lambda x: x.relu().tanh(), [LARGE]),
    "erf": (dg.erf, [LARGE]),
    "logaddexp": (dg.logaddexp, [LARGE, LARGE]),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, [5, 7], w, bias=b),
        [(3, 333, 5, 7), (5, 7), (5, 7)],
    ),
    "convolution": (
        lambda x, w: F.conv2d(x, w, stride=(1, 2), padding=1),
        [(101, 3, 11, 13), (5, 3, 3, 3)],
    ),
    "pooling": (lambda x: F.max_pool2d(x, 3, 2, 1), [(35, 7, 11, 13)]),
}


def derivatives(function, args):
    y = function(*args)
    weights = dg.arange(y.numel(), dtype=y.dtype).reshape(y.shape) % 3
    first = dg.autograd.grad(y, args, weights, retain_graph=True)
    again = dg.autograd.grad(y, args, weights * y, create_graph=True)
    return y, first, dg.autograd.grad(again[0].square().sum(), args)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_plain_definition(name):
    function, shapes = CASES[name]
    args = [dg.randn(shape, dtype=dg.float64, requires_grad=True) for shape in shapes]
    got = derivatives(function, args)
    with in_numpy():
        assert_close(got, derivatives(function, args), 1e-9)


@pytest.mark.parametrize("dtype", [dg.float32, dg.float64])
def test_products_of_any_size_and_layout(dtype):
    def layouts(*shape):
        wide = dg.randn(*shape[:-1], 2 * shape[-1], dtype=dtype)
        return wide[..., ::-2], wide[..., 1::2].contiguous(), wide[..., ::2].mT.contiguous().mT

    pairs = [
        ((149, 67), (67, 70)),
        ((7, 1203), (1203, 65)),
        ((40, 1000), (1000, 7)),
        ((2, 3, 33, 41), (3, 41, 99)),
        ((3, 2, 40, 41), (3, 1, 41, 64)),
        ((200, 3000), (3000, 3)),
    ]
    for left, right in pairs:
        for a, b in itertools.product(layouts(*left), layouts(*right)):
            want = a.double().numpy() @ b.double().numpy()
            assert_close(a @ b, want, 2e-4 if dtype is dg.float32 else 1e-10)


def test_new_sizes_and_numbers_compile_nothing():
    def work(batch):
        x = dg.randn(batch, 64, requires_grad=True)
        F.layer_norm(F.leaky_relu(x, 1 / batch), 64, eps=1e-3 / batch).exp().sum().backward()

    work(600)
    before = set(jit._compiled)
    for batch in range(601, 700, 7):
        work(batch)
    assert set(jit._compiled) == before


def test_a_shared_number_is_not_taken_for_a_row():
    x, y = dg.randn(2, 40_000, dtype=dg.float64)
    for other in (y, y[0], y):
        assert_close(x.logaddexp(other), (x.exp() + other.exp()).log())


def test_errors_name_the_real_shapes():
    with pytest.raises(RuntimeError, match=r"\(7, 4999\)"):
        F.layer_norm(dg.ones(LARGE), 5)


def test_an_overwritten_input_is_noticed():
    x = dg.randn(LARGE, requires_grad=True) * 1
    y = F.gelu(x)
    x.detach().zero_()
    with pytest.raises(RuntimeError, match="gelu: .* modified"):
        y.sum().backward()


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize(("batch", "used"), [(1, 0), (9, 0), (9, 1), (9, -1)])
def test_a_recurrent_layer_is_one_node(kind, batch, used):
    layer = getattr(dg.nn, kind)(3, 21, bidirectional=True, dtype=dg.float64)
    x = dg.randn(100 // batch, batch, 3, dtype=dg.float64, requires_grad=True)
    state = [dg.randn(2, batch, 21, dtype=dg.float64, requires_grad=True) for _ in range(2)]
    args = [x, *state[: 1 + (kind == "LSTM")], *layer.parameters()]

    def function(*_):
        return tree.leaves(layer(x, tuple(state) if kind == "LSTM" else state[0]))[used]

    assert len(nodes_behind(function())) < 50
    got = derivatives(function, args)
    with in_numpy():
        assert_close(got, derivatives(function, args), 1e-9)


def nodes_behind(tensor):
    nodes = [tensor.grad_fn]
    for node in nodes:
        nodes += [edge for edge, _ in node.next_functions if edge and edge not in nodes]
    return nodes


def test_the_output_of_one_step_may_be_written_to():
    layer, x = dg.nn.RNN(3, 4), dg.randn(1, 2, 3)
    want = dg.autograd.grad(layer(x)[0].mul(2).sum(), layer.weight_ih_l0)
    assert_close(dg.autograd.grad(layer(x)[0].mul_(2).sum(), layer.weight_ih_l0), want)


def test_an_infinity_in_the_last_image_stays_one():
    x, weight = dg.ones(67, 1, 9, 9), dg.ones(2, 1, 3, 3, requires_grad=True)
    x[-1, 0, 4, 4] = float("inf")
    assert dg.autograd.grad(F.conv2d(x, weight).sum(), weight)[0].isposinf().all()

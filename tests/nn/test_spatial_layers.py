"""The spatial layers under every transform, and their errors."""

import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.autograd import forward_ad
from dualgrad.core import tree
from tests.helpers import assert_close
from tests.spatial_layers import EXAMPLES

each = pytest.mark.parametrize("example", EXAMPLES, ids=str)


def as_function(example):
    """The layer as a function of its input and its parameters, and their values."""
    layer = example.build(dg)
    x, *rest = example.inputs(dg)
    parameters = {name: p.detach() for name, p in layer.named_parameters()}

    def function(x, *values):
        given = dict(zip(parameters, values, strict=True))
        return tree.leaves(dg.func.functional_call(layer, given, (x, *rest)))[0]

    return function, [x, *parameters.values()]


def test_every_layer_has_an_example():
    layers = {name for name, value in vars(nn.spatial).items() if isinstance(value, type)}
    assert layers == {example.name for example in EXAMPLES}


@each
def test_dual_inputs_and_parameters(example):
    function, values = as_function(example)
    tangents = [dg.randn_like(x) for x in values]
    with forward_ad.dual_level():
        got = forward_ad.unpack_dual(function(*map(forward_ad.make_dual, values, tangents))).tangent
    up, down = (
        function(*[x + h * t for x, t in zip(values, tangents, strict=True)]) for h in (1e-6, -1e-6)
    )
    assert_close(got, (up - down) / 2e-6, 1e-7)


@each
def test_vmap_over_inputs_and_parameters(example):
    function, values = as_function(example)
    rows = [values, [x + dg.rand_like(x) for x in values]]
    got = dg.vmap(function)(*map(dg.stack, zip(*rows, strict=True)))
    assert_close(got, dg.stack([function(*row) for row in rows]))


@each
def test_compiled_step(example):
    layer = example.build(dg)

    def step(x, *rest):
        x = x.detach().requires_grad_()
        loss = tree.leaves(layer(x, *rest))[0].sin().sum()
        return loss.detach(), dg.autograd.grad(loss, [x, *layer.parameters()])

    compiled = dg.compile(step, fullgraph=True)
    for seed in (0, 1):
        assert_close(compiled(*example.inputs(dg, seed)), step(*example.inputs(dg, seed)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv2d(4, 3, 1, groups=2), "Conv2d: groups must be positive and divide"),
        (lambda: nn.Conv1d(1, 1, 1, padding_mode="edge"), "padding_mode must be one of"),
        (lambda: nn.Conv1d(1, 1, 3, 2, "same"), "stride of 1"),
        (lambda: nn.ConvTranspose1d(1, 1, 1, padding_mode="reflect"), r"one of \('zeros',\)"),
        (lambda: nn.ConvTranspose1d(1, 1, 2, 2)(dg.zeros(1, 3), [8]), r"at least \(6,\)"),
        (lambda: nn.FractionalMaxPool2d(2), "either output_size"),
        (lambda: nn.FractionalMaxPool2d(2, output_ratio=1.5), "between 0 and 1"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""Quantized tensors and fake quantization. Their rounding is held against PyTorch's in parity/."""

import math

import pytest
from sklearn.datasets import load_digits

import dualgrad as dg
from dualgrad import nn
from dualgrad.nn import functional as F


def test_straight_through_slopes_in_both_modes():
    x = dg.tensor([-math.inf, -0.26, -0.24, 0.0, 0.74, 0.76, math.inf, math.nan])

    def function(x):
        return dg.fake_quantize_per_tensor_affine(x, 0.1, 2, 0, 9)

    expected = dg.tensor([-0.2, -0.2, -0.2, 0, 0.7, 0.7, 0.7, math.nan])
    dg.testing.assert_close(function(x), expected, equal_nan=True)
    for jacobian in (dg.func.jacrev, dg.func.jacfwd):
        assert jacobian(function)(x).equal(dg.tensor([0.0, 0, 1, 1, 1, 0, 0, 0]).diag())


def observer(channels=0):
    return [dg.zeros(channels), dg.zeros(channels), dg.ones(1), dg.zeros(1, dtype=dg.int32)]


def test_an_observer_starts_from_empty_state_and_compiles():
    def step(x, state):
        on = dg.ones(1)
        return dg.fused_moving_avg_obs_fake_quant(x, on, on, *state, 0.5, 0, 255, 1, True)

    eager, native = observer(), observer()
    step(x := dg.randn(5, 3), eager), step(x, native)
    assert eager[0].equal(x.amin(0)) and eager[1].equal(x.amax(0))
    compiled = dg.compile(step, fullgraph=True)
    for x in dg.randn(3, 5, 3):
        dg.testing.assert_close(compiled(x, native), step(x, eager))
    dg.testing.assert_close(native, eager)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dg.quantize_per_tensor(x, 0.0, 0, dg.qint8), "positive and finite"),
        (lambda x: dg.quantize_per_tensor(x, 0.1, 128, dg.qint8), "from -128 to 127"),
        (lambda x: dg.quantize_per_tensor(x, 0.1, 0, dg.int8), "must be quint8"),
        (lambda x: dg.quantize_per_channel(x, dg.ones(3), dg.zeros(3), 0, dg.qint8), "expected 2"),
        (lambda x: dg.quantize_per_channel(x, x[0], x[0], 1, dg.qint8).q_scale(), "per tensor"),
        (lambda x: dg.quantize_per_channel(x, x[0], x[0], 1, dg.qint8).t(), "per tensor"),
        (lambda x: dg.quantize_per_tensor(x, 0.1, 0, dg.qint8).to(dg.int8), "dequantize"),
        (lambda x: dg.quantize_per_tensor(x, 0.1, 0, dg.qint8).float(), "dequantize"),
        (lambda x: dg.quantize_per_tensor(x, 0.1, 0, dg.qint8).requires_grad_(), "floating-point"),
        (lambda x: dg.fake_quantize_per_tensor_affine(x, 0.1, 0, 5, 1), "above quant_max"),
        (lambda x: dg.fake_quantize_per_tensor_affine(x, 0.1, 9, 0, 7), "from 0 to 7"),
        (lambda x: x.to(dg.qint8), "quantize_per_tensor"),
        (lambda x: x.int_repr(), "expected a quantized tensor"),
    ],
)
def test_errors(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(dg.ones(2, 3))


def test_digits_lose_under_a_point_of_accuracy_with_8_bit_weights():
    images, labels = map(dg.tensor, load_digits(return_X_y=True))
    images, (train, test) = images.float() / 16, dg.randperm(len(labels)).split(1350)

    def grid(weight):
        return weight.detach().abs().amax(1) / 127, dg.zeros(len(weight), dtype=dg.int32), 0

    def fake(weight):
        return dg.fake_quantize_per_channel_affine(weight, *grid(weight), -128, 127)

    def stored(weight):
        return dg.quantize_per_channel(weight, *grid(weight), dg.qint8).dequantize()

    def accuracy(in_training, afterwards):
        dg.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 128), nn.Linear(128, 10))
        optimizer = dg.optim.Adam(model.parameters(), lr=1e-2)

        def logits(x, convert):
            hidden = F.linear(x, convert(model[0].weight), model[0].bias).tanh()
            return F.linear(hidden, convert(model[1].weight), model[1].bias)

        for batch in train.split(90) * 20:
            optimizer.zero_grad()
            F.cross_entropy(logits(images[batch], in_training), labels[batch]).backward()
            optimizer.step()
        return (logits(images[test], afterwards).argmax(1) == labels[test]).double().mean().item()

    full = accuracy(dg.positive, dg.positive)
    assert full > 0.95
    assert accuracy(fake, stored) > full - 0.01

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


def test_the_parts_of_both_schemes():
    x, scales, zeros = dg.tensor([[0.5, 1], [-2, 4]]), dg.tensor([0.5, 2]), dg.tensor([3, -1])
    whole, channels = (
        dg.quantize_per_tensor(x, 0.5, 3, dg.qint8),
        dg.quantize_per_channel(x, scales, zeros, -2, dg.qint8),
    )
    assert (whole.qscheme(), whole.q_scale(), whole.q_zero_point()) == (
        dg.per_tensor_affine,
        0.5,
        3,
    )
    assert (channels.qscheme(), channels.q_per_channel_axis()) == (dg.per_channel_affine, 0)
    assert channels.q_per_channel_scales().tolist() == [0.5, 2]
    assert channels.q_per_channel_zero_points().equal(zeros)
    assert channels.int_repr().tolist() == [[4, 5], [-2, 1]]
    assert all(each.equal(x) for each in dg.dequantize([whole, channels, x]))
    assert dg._make_per_tensor_quantized_tensor(whole.int_repr(), 0.5, 3).equal(whole)
    assert dg._make_per_channel_quantized_tensor(channels.int_repr(), scales, zeros, 0).equal(
        channels
    )
    assert dg.quantize_per_tensor([x, x], scales, zeros, dg.qint8)[0].equal(whole)
    blanks = [
        dg.empty_quantized((2, 2), channels),
        dg._empty_per_channel_affine_quantized(
            (2, 2), scales=scales, zero_points=zeros, axis=0, dtype=dg.qint8
        ),
        dg._empty_affine_quantized((2, 2), dtype=dg.qint8),
    ]
    assert all(blank.copy_(channels).dequantize().equal(x) for blank in blanks)


def test_a_write_to_a_view_reaches_its_base_or_raises():
    base = dg.quantize_per_tensor(dg.zeros(2, 2), 0.5, 0, dg.qint8)
    base[0].copy_(dg.quantize_per_tensor(dg.ones(2), 0.5, 0, dg.qint8))
    with pytest.raises(RuntimeError, match="a view keeps the scale"):
        base[1].copy_(dg.quantize_per_tensor(dg.ones(2), 0.25, 0, dg.qint8))
    assert base.dequantize().tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(("reduce_range", "steps"), [(False, 255), (True, 127)])
@pytest.mark.parametrize("dtype", [dg.qint8, dg.quint8])
def test_a_dynamic_grid_spans_the_values_and_holds_zero(dtype, reduce_range, steps):
    x = dg.cat([dg.randn(50), dg.zeros(1)])
    result = dg.quantize_per_tensor_dynamic(x, dtype, reduce_range)
    assert result.q_scale() == pytest.approx((x.max() - x.min()).item() / steps)
    assert (result.dequantize() - x).abs().max() <= result.q_scale() * 0.501
    assert result.dequantize()[-1] == 0


def test_an_optimized_range_cuts_off_the_tails_and_lowers_the_error():
    x = dg.randn(2000)

    def error(high, low):
        step = (high - low) / 7
        return (((x - low) / step).round().clamp(0, 7) * step + low - x).norm()

    high, low = dg.choose_qparams_optimized(x, len(x), 200, 0.6, 3)
    assert x.min() < low < high < x.max()
    assert error(high, low) < 0.9 * error(x.max(), x.min())


def test_slopes_of_a_learnable_grid():
    x, scale, zero = dg.tensor([[-9.0, 0.7, 9]]), dg.tensor([0.5]), dg.tensor([1.0])
    forms = [
        lambda *grid: dg._fake_quantize_learnable_per_tensor_affine(x, *grid, 0, 7, 2.0),
        lambda *grid: dg._fake_quantize_learnable_per_channel_affine(x, *grid, 0, 0, 7, 2.0),
    ]
    for form in forms:
        by_scale, by_zero = dg.func.jacfwd(form, (0, 1))(scale, zero)
        dg.testing.assert_close(by_scale.flatten(), 2 * dg.tensor([0 - 1, 1 - 1.4, 7 - 1]))
        dg.testing.assert_close(by_zero.flatten(), 2 * dg.tensor([-0.5, 0, -0.5]))


def test_pooling_and_batch_norm_agree_with_the_dense_operators():
    x = dg.quantize_per_tensor(dg.randn(2, 3, 4, 4), 0.05, 128, dg.quint8)
    assert dg.quantized_max_pool2d(x, 2).dequantize().equal(F.max_pool2d(x.dequantize(), 2))
    weight, bias, mean, variance = dg.rand(4, 3) + 0.5
    got = dg.quantized_batch_norm(x, weight, bias, mean, variance, 1e-5, 0.1, 128)
    want = F.batch_norm(x.dequantize(), mean, variance, weight, bias)
    assert (got.dequantize() - want).abs().max() <= 0.0501


@pytest.mark.parametrize(
    ("cell", "kind"), [("lstm", nn.LSTMCell), ("gru", nn.GRUCell), ("rnn_tanh", nn.RNNCell)]
)
def test_cells_are_near_their_dense_forms(cell, kind):
    layer, x, hidden = kind(3, 4), dg.rand(2, 3), dg.rand(2, 4)
    state, step = (hidden, hidden) if cell == "lstm" else hidden, 1 / 250
    weights = [(w.detach() / step).round().char() for w in (layer.weight_ih, layer.weight_hh)]
    rest = *weights, layer.bias_ih, layer.bias_hh, *[None] * 4, step, step, 0, 0
    function = getattr(dg, f"quantized_{cell}_cell")
    dg.testing.assert_close(function(x, state, *rest), layer(x, state), rtol=0, atol=0.01)
    with pytest.raises(RuntimeError, match="must have shapes"):
        function(x[:1], state, *rest)

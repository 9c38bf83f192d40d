"""The ways that kernels take only for many elements, against NumPy or against few at a time."""

import itertools

import numpy as np
import pytest
import scipy.special

import dualgrad as dg
from dualgrad import functional as F
from tests.helpers import assert_close, in_numpy


def assert_same_bits(got, want):
    assert got.numpy().dtype == want.dtype
    np.testing.assert_array_equal(got.numpy(), want)
    assert (np.signbit(got.numpy()) == np.signbit(want))[want == want].all()


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
@pytest.mark.parametrize(
    ("left", "right"), [((90, 1, 3), (1, 70, 3)), ((300, 2), (2,)), ((99, 4), (5, 99, 1))]
)
def test_broadcasts_over_a_short_last_dimension(name, left, right):
    x, y = dg.randn(left), dg.randn(right)
    result = getattr(dg, name)(x, y)
    assert result.is_contiguous()
    assert_same_bits(result, getattr(np, name)(x.numpy(), y.numpy()))


def test_a_large_broadcast_that_fails_names_the_shapes():
    with pytest.raises(RuntimeError, match=r"\(300, 3\) and \(7, 3\) do not broadcast"):
        dg.ones(300, 3) + dg.ones(7, 3)


@pytest.mark.parametrize("name", ["sum", "amax", "amin"])
@pytest.mark.parametrize("shape", [(1500, 2, 3), (40, 70, 1), (3, 1100, 5), (35, 3, 40)])
def test_reductions_in_every_layout(name, shape):
    values = np.random.default_rng(0).normal(size=shape)
    values[1, 1, 0], values[2, 0, -1] = np.nan, np.inf
    for array in (values, values.T, values[::-1, :, ::-1], values.swapaxes(0, 1)):
        for dims in (*itertools.combinations(range(3), 1), *itertools.combinations(range(3), 2)):
            got = getattr(dg.from_numpy(array), name)(dims)
            assert_close(got, getattr(np, name)(array, dims))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool", "int8", "complex128"])
@pytest.mark.parametrize("shape", [(2, 9001, 1), (2, 4500, 3), (1, 4400, 43), (2, 600, 139)])
def test_every_fold_in_pieces(shape, dtype):
    values = np.random.default_rng(0).choice([1, 1, -1], shape).astype(dtype)
    values[0, -1, 0], values[-1, 300, -1] = 0, 2
    for array in (values, values[:, ::-1], values[:, :40]):
        x = dg.from_numpy(array)
        ordered = () if x.is_complex() else ("amax", "amin")
        for dims in (1, (0, 1), (0, 2), (0, 1, 2)):
            for name in ("sum", "prod", "nansum", "count_nonzero", "any", "all", *ordered):
                assert_close(getattr(dg, name)(x, dims), getattr(np, name)(array, dims))
            if x.dtype.is_inexact:
                assert_close(x.norm(2, dims), np.linalg.vector_norm(array, axis=dims), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(45, 6, 1), (3, 6, 43), (2, 6, 600)])
def test_scans_and_their_gradients_in_every_grouping_of_lanes(shape, dtype):
    x = dg.randn(shape, dtype=getattr(dg, dtype), requires_grad=True)
    seed = dg.randn_like(x)
    for scan, combine in ((dg.cumsum, dg.add), (dg.cumprod, dg.mul)):
        got, want = scan(x, 1), dg.stack([*itertools.accumulate(x.unbind(1), combine)], 1)
        assert_close(got, want, 1e-4)
        assert_close(*(dg.autograd.grad(y, x, seed) for y in (got, want)), 1e-4)
    real = x.detach().real
    assert_close(real.logcumsumexp(1), np.logaddexp.accumulate(real.numpy(), 1), 1e-5)


def test_tall_sums_stay_accurate():
    assert_close(dg.full((1 << 20, 4), 0.1).sum(0), np.full(4, 0.1 * 2**20, np.float32), 2e-5)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("odd_one", [3.0, 0.0, np.inf, 1e-30, np.nan])
def test_division_with_a_remainder_is_exact(name, odd_one):
    numerators = [0.0, 1e-30, 0.3, 1, 6, 1000.7, *np.arange(1, 60) * np.float32(0.1)]
    divisors = [0.1, 1, 2, 0.7, 1e20, odd_one]
    x, y = np.meshgrid(*(np.float32([*a, *np.negative(a)]) for a in (numerators, divisors)))
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x, y)
    assert_same_bits(getattr(dg, name)(dg.tensor(x), dg.tensor(y)), want)


def test_rounding_to_half_precision():
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e-40]])
    for extra in ([], [65520, np.nan]):
        values = np.float32([*sizes, *-sizes, *extra])
        with np.errstate(all="ignore"):
            assert_same_bits(dg.tensor(values).half(), values.astype(np.float16))


@pytest.mark.parametrize("dtype", [dg.float16, dg.bfloat16], ids=str)
def test_rounding_any_single_to_half_precision(dtype):
    high = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    values = (high | np.uint32([0, 1, 0x0FFF, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001])).view("f")
    with np.errstate(all="ignore"):
        want = values.astype(dtype.numpy).astype(np.float32)
    assert_same_bits(dg.tensor(values).to(dtype).float(), want)


def test_erfinv_in_single_precision():
    sizes = [*np.geomspace(1e-30, 1, 2000), *(1 - np.geomspace(6e-8, 1, 2000)), 1.5, np.nan]
    x = np.float32([*sizes, *np.negative(sizes)])
    want = scipy.special.erfinv(x.astype(np.float64))
    np.testing.assert_allclose(dg.tensor(x).erfinv(), want, rtol=1.5e-7)


@pytest.mark.parametrize("name", ["i0", "i1"])
def test_modified_bessel_functions_in_single_precision(name):
    x = np.float32([*np.geomspace(1e-30, 91, 2000), *np.linspace(-91, 91, 2000), np.nan])
    function, want = getattr(dg.special, name), getattr(scipy.special, name)(x.astype(np.float64))
    np.testing.assert_allclose(function(dg.tensor(x)), want, rtol=1e-7)
    assert function(dg.tensor([100, 1e4, np.inf]).repeat(500)).isposinf().all()


@pytest.mark.parametrize("name", ["i0e", "i1e"])
def test_scaled_bessel_functions_in_single_precision(name):
    sizes = [*np.geomspace(1e-30, 1e30, 2000), *np.linspace(0, 30, 2000), np.inf, np.nan]
    x = dg.tensor(np.float32([*sizes, *np.negative(sizes)]), requires_grad=True)
    function, wide = getattr(dg.special, name), x.detach().double().requires_grad_()
    want = getattr(scipy.special, name)(wide.detach().numpy())
    np.testing.assert_allclose(function(x).detach(), want, rtol=1e-7)
    slopes = [dg.autograd.grad(function(each).sum(), each)[0].numpy() for each in (x, wide)]
    np.testing.assert_allclose(*slopes, rtol=2e-7, atol=1e-9)


@pytest.mark.parametrize("settings", [(2,), (3, 2), ((2, 3), (1, 2), 0, (3, 1))])
def test_pooling_without_a_derivative_gives_the_same_maxima(settings):
    x = dg.randn(2, 30, 9, 8)
    x[0, 1, 3, 4] = np.nan
    assert_same_bits(F.max_pool2d(x, *settings), F.max_pool2d_with_indices(x, *settings)[0].numpy())


@pytest.mark.parametrize("dtype", [dg.float16, dg.float32, dg.int8], ids=str)
@pytest.mark.parametrize("settings", [(2,), (3, 2, 1), ((2, 3), (1, 2), 1, (3, 1), True)])
def test_many_planes_pool_as_a_few_do(settings, dtype):
    """With ties, NaN, and windows that are no higher than the padding."""
    x = dg.randint(3, (100, 9, 8)).to(dtype)
    if dtype.is_floating_point:
        x = x.log().masked_fill(dg.rand(x.shape) < 0.05, np.nan)
    apart = zip(*[F.max_pool2d_with_indices(part, *settings) for part in x.split(10)], strict=True)
    for whole, parts in zip(F.max_pool2d_with_indices(x, *settings), apart, strict=True):
        assert_same_bits(whole, dg.cat(parts).numpy())


def layer(values, gates):
    weights = [values[i].view(54, 10)[: 10 * gates] for i in (1, 2)]
    return weights, False, 1, 0.0, False, False, False


CLASSES = dg.arange(67 * 6 * 9) * 7 % 10
FUSED = {
    "clamp": lambda x, y: x.clamp(-1, np.float64(0.5)) + y.clamp(min=np.array(0.25)),
    "clamp by tensors": lambda x, y: x.clamp(y, y[0, 0, 0, 0]) + x.clamp(max=y),
    "nan_to_num": lambda x, y: x.where(y > 0, np.nan).nan_to_num(2.0),
    "nansum": lambda x, y: x.where(y > 0, np.nan).nansum(1),
    "xlogy": lambda x, y: dg.xlogy(x.relu(), y.abs()) + dg.xlogy(x, 2.0),
    "logaddexp2": dg.logaddexp2,
    "angle": lambda x, y: x.angle() * y,
    "huber": lambda x, y: F.huber_loss(x, y, "none", 0.7),
    "logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none"),
    "convolution": lambda x, y: F.conv2d(x, y[:4, :3, :2, :3], y[5, :4, 0, 0], 1, 1, groups=2),
    "max_pool": lambda x, y: F.max_pool2d(x * y, 3, 2, 1, ceil_mode=True),
    "cross_entropy": lambda x, y: F.cross_entropy((x * y).view(-1, 10), CLASSES, ignore_index=3),
    "cross_entropy with options": lambda x, y: F.cross_entropy(
        x.view(-1, 10), CLASSES, y[0, 0, 0].exp(), ignore_index=3, label_smoothing=0.1
    ),
    "lstm": lambda x, y: dg.lstm(x[:3].flatten(1, 2), [y[0].view(1, 54, 10)] * 2, *layer(y, 4))[0],
    "gru": lambda x, y: dg.gru(x[:3].flatten(1, 2), y[0].view(1, 54, 10), *layer(y, 3))[0],
    "group_norm": lambda x, y: F.group_norm(x, 2, y[0, :, 0, 0], y[1, :, 0, 0]),
}


@pytest.mark.parametrize("name", FUSED)
def test_native_composites_agree_with_their_plain_definitions(name):
    args = [dg.randn(67, 6, 9, 10, dtype=dg.float64, requires_grad=True) for _ in range(2)]

    def results():
        y = FUSED[name](*args)
        return y, dg.autograd.grad(y, args, y.detach().cos(), materialize_grads=True)

    got = results()
    with in_numpy():
        assert_close(got, results(), 1e-9)


def test_a_native_step_gives_contiguous_states():
    states = dg.nn.LSTMCell(5, 32)(dg.randn(16, 5))
    assert all(state.is_contiguous() for state in states)


def test_a_native_loss_checks_its_classes():
    with pytest.raises(IndexError, match="cross_entropy: index 10 is out of range"):
        F.cross_entropy(dg.randn(len(CLASSES), 10), CLASSES + 1)


def test_keys_of_integers_and_slices_follow_numpy():
    array = np.arange(24).reshape(2, 3, 4)
    items = [0, -3, 3, None, ..., slice(1, None), slice(None, None, 2)]
    for key in itertools.product(items, repeat=4):
        if key.count(...) > 1:
            continue
        try:
            want = array[key]
        except IndexError:
            with pytest.raises(IndexError, match="indexing: "):
                dg.tensor(array)[key]
        else:
            assert_close(dg.tensor(array)[key], want)

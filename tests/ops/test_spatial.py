"""Conventions, edge cases and errors of the spatial functions."""

import math
import tracemalloc

import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import assert_close, doubles, leaf

F = dg.nn.functional
INF, NAN = math.inf, math.nan


def gradient(function, values):
    x = leaf(values)
    return dg.autograd.grad(function(x).sum(), x)[0]


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, (2, 3)),
        lambda x: F.adaptive_max_pool2d(x, 1),
        lambda x: F.fractional_max_pool2d(x, (2, 3), 1),
    ],
)
def test_the_first_maximum_or_nan_gets_the_gradient(pool):
    assert_close(gradient(pool, [[[0, 1, 1], [1, 1, 0]]]), [[[0, 1, 0], [0, 0, 0]]])
    assert_close(gradient(pool, [[[0, INF, 1], [NAN, 1, NAN]]]), [[[0, 0, 0], [1, 0, 0]]])
    assert pool(doubles([[[0, INF, 1], [NAN, 1, 2]]])).isnan().all()


@pytest.mark.parametrize(("dtype", "least"), [(dg.float32, -INF), (dg.uint8, 0), (dg.int8, -128)])
def test_padding_never_wins_a_tie(dtype, least):
    x = dg.full((1, 2, 2), least, dtype=dtype)
    values, indices = F.max_pool2d(x, 2, 1, 1, return_indices=True)
    assert (values == least).all()
    assert indices.tolist() == [[[0, 0, 1], [0, 0, 1], [2, 2, 3]]]


def test_a_window_that_meets_only_padding_has_no_gradient():
    def pool(x):
        return F.max_pool1d(x, 2, padding=1, dilation=2)

    assert pool(doubles([[3.0]])).tolist() == [[-INF]]
    assert_close(gradient(pool, [[3.0]]), [[0]])


def test_a_window_of_more_taps_than_a_byte_counts():
    x = dg.randn(2, 3, 20, 20)
    assert_close(F.max_pool2d_with_indices(x, 20)[1].flatten(), x.flatten(2).argmax(2).flatten())


def test_a_pooled_result_may_be_overwritten():
    assert_close(gradient(lambda x: F.max_pool1d(x, 2).relu_(), [[1, 2, -1, -2]]), [[0, 1, 0, 0]])


def test_unpooling_overlapping_windows_counts_a_maximum_once():
    def keep_maxima(x):
        return F.max_unpool1d(*F.max_pool1d(x, 2, 1, return_indices=True), 2, 1)

    assert_close(gradient(keep_maxima, [[1, 5, 2]]), [[0, 1, 0]])


def test_lp_pool_at_zero_and_at_infinite_powers():
    assert_close(gradient(lambda x: F.lp_pool1d(x, 2, 2), [[0, 0, 3, 4]]), [[0, 0, 0.6, 0.8]])
    assert_close(gradient(lambda x: F.lp_pool1d(x, 1, 2), [[0, 0]]), [[1, 1]])
    assert_close(F.lp_pool1d(doubles([[-3, 2]]), INF, 2), [[3]])
    assert_close(F.lp_pool1d(doubles([[-3, 2]]), -INF, 2), [[2]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.avg_pool2d(x, 2),
        lambda x: F.adaptive_avg_pool2d(x, 3),
        lambda x: F.interpolate(x, 11, mode="bilinear"),
        lambda x: F.conv2d(x, x.new_ones(1, 1, 3, 3), padding=1),
        lambda x: F.conv_transpose2d(x, x.new_ones(1, 1, 3, 3), padding=1),
        lambda x: F.grid_sample(x, F.affine_grid(2 * dg.eye(2, 3)[None].double(), x.shape)),
    ],
)
def test_an_infinity_stays_near_its_place(function):
    x = dg.ones(1, 1, 8, 8).double()
    finite = function(x)
    x[0, 0, 0, 7] = INF
    assert_close(function(x)[..., 3:, :], finite[..., 3:, :])
    assert_close(function(x)[..., :2], finite[..., :2])


def test_an_infinity_reaches_only_the_gradients_that_depend_on_it():
    x = np.ones((1, 2, 8, 8))
    x[0, 1, 0, 0] = INF
    want = np.full((1, 2, 2, 2), 49.0)
    want[0, 1, 0, 0] = INF
    assert_close(gradient(lambda w: F.conv2d(doubles(x), w), np.ones((1, 2, 2, 2))), want)
    got = gradient(lambda x: F.conv2d(x, doubles([[[[INF, 1], [1, 1]]]])), np.ones((1, 1, 8, 8)))
    assert got[..., :7, :7].isinf().all()
    assert got[..., 7].isfinite().all()


def test_grid_sample_far_outside_and_at_nan():
    image, grid = dg.ones(1, 1, 2, 2), dg.tensor([[[[1e30, 0], [-1e30, 0], [NAN, 0]]]])
    for mode in ("bilinear", "nearest", "bicubic"):
        assert_close(F.grid_sample(image, grid, mode), [[[[0, 0, NAN]]]])
        assert_close(F.grid_sample(image, grid, mode, "border"), [[[[1, 1, NAN]]]])


def test_nearest_positions_are_exact():
    for size, length in np.ndindex(40, 40):
        got = F.interpolate(dg.arange(size + 1)[None, None], length + 1)
        assert got.flatten().tolist() == [i * (size + 1) // (length + 1) for i in range(length + 1)]


def test_half_precision_adds_up_in_single():
    x, weight = dg.ones(1, 1, 4096).half(), dg.ones(1, 1, 4096).half()
    assert F.conv1d(x, weight).item() == 4096
    assert F.conv_transpose1d(x[..., :2500], weight[..., :2500]).max().item() == 2500
    assert F.avg_pool1d(x * 60000, 4096).item() == 60000


@pytest.mark.parametrize("size", [0, 3])
def test_vmap_over_weights_alone(size):
    x, weights = dg.randn(2, 4, 5), dg.randn(size, 6, 2, 3)
    got = dg.vmap(lambda w: F.conv1d(x, w, groups=2))(weights)
    assert got.shape == (size, 2, 6, 3)
    assert_close(list(got), [F.conv1d(x, w, groups=2) for w in weights])


def test_convolution_needs_memory_for_its_operands_and_not_for_all_windows():
    x, weight = dg.randn(1, 4, 256, 256).requires_grad_(), dg.randn(4, 4, 7, 7).requires_grad_()
    F.conv2d(x[..., :8, :8], weight).sum().backward()  # Reads the table.
    tracemalloc.start()
    try:
        F.conv2d(x, weight, padding=3).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * x.numel() * 4


X, W = dg.zeros(1, 2, 4, 4), dg.zeros(2, 2, 3, 3)
GRID, INDICES = dg.zeros(1, 1, 1, 2), dg.zeros(1, 2, 4, 4).long()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.conv2d([1.0], W), TypeError, "conv2d: expected a tensor"),
        (lambda: F.conv2d(X[0, 0], W), RuntimeError, "conv2d: expected 2 non-empty spatial"),
        (lambda: F.conv2d(X, W[0]), RuntimeError, "must have 4 dimensions"),
        (lambda: F.conv2d(X, W, groups=0), RuntimeError, "groups=0"),
        (lambda: F.conv2d(X, W, groups=2), RuntimeError, "needs 4 input channels, got 2"),
        (lambda: F.conv2d(X, W, dg.zeros(1)), RuntimeError, r"bias must have shape \(2,\)"),
        (lambda: F.conv2d(X.double(), W), RuntimeError, "convert one with"),
        (lambda: F.conv2d(X, W, dg.zeros(2).double()), RuntimeError, "one dtype"),
        (lambda: F.conv2d(X.bool(), W.bool()), NotImplementedError, "not defined for"),
        (lambda: F.conv2d(X, W, stride=0), RuntimeError, "stride must be"),
        (lambda: F.conv2d(X, W, stride=1.5), TypeError, "expected integers"),
        (lambda: F.conv2d(X, W, padding=(1, 1, 1)), RuntimeError, "padding must be"),
        (lambda: F.conv2d(X, W, dilation=2), RuntimeError, "does not fit"),
        (lambda: F.conv2d(X, W, stride=2, padding="same"), RuntimeError, "stride of 1"),
        (lambda: F.conv_transpose2d(X, W, output_padding=1), RuntimeError, "must be less"),
        (lambda: F.conv_transpose2d(X, W, padding=3), RuntimeError, "use less padding"),
        (lambda: F.conv2d(X, W, padding=10**8), MemoryError, "conv2d: .* needs"),
        (lambda: F.interpolate(X, 10**8), MemoryError, "interpolate: .* needs"),
        (lambda: F.pad(X, (10**8,) * 4, "replicate"), MemoryError, "pad: .* needs"),
        (lambda: F.conv_tbc(X, W, X), RuntimeError, "3 dimensions"),
        (lambda: F.max_pool2d(X, 2, padding=2), RuntimeError, "at most half"),
        (lambda: F.max_pool2d(X.cfloat(), 2), NotImplementedError, "not defined for"),
        (lambda: F.avg_pool2d(X, 2, divisor_override=0), RuntimeError, "cannot be 0"),
        (lambda: F.lp_pool2d(X, 0, 2), ValueError, "cannot be 0"),
        (lambda: F.adaptive_avg_pool2d(X, (1, 2, 3)), RuntimeError, "one integer or 2"),
        (lambda: F.adaptive_max_pool2d(X, -1), RuntimeError, "at least 0"),
        (lambda: F.fractional_max_pool2d(X, 2), ValueError, "pass output_size"),
        (lambda: F.fractional_max_pool2d(X, 2, 4), RuntimeError, "do not fit"),
        (lambda: F.fractional_max_pool2d(X, 2, 2, _random_samples=X), RuntimeError, "shape"),
        (lambda: F.max_unpool2d(X, INDICES + 64, 2), RuntimeError, "64 is out of range"),
        (lambda: F.max_unpool2d(X, INDICES[0], 2), RuntimeError, "indices of shape"),
        (lambda: F.max_unpool2d(X, INDICES, 2, output_size=(8, 10)), ValueError, "the stride"),
        (lambda: F.pad(X, (1,)), RuntimeError, "a pair of amounts"),
        (lambda: F.pad(X, (-3, -2)), RuntimeError, "removes more"),
        (lambda: F.pad(X, (4, 0), "reflect"), RuntimeError, "too few elements"),
        (lambda: F.pad(X, (4, -1), "circular"), RuntimeError, "too few elements"),
        (lambda: F.pad(X, (1, 1), "reflect", 2), RuntimeError, "takes no value"),
        (lambda: F.pad(X, (1, 1), "edge"), NotImplementedError, "unknown mode"),
        (lambda: F.fold(X[0], (4, 4), 2), RuntimeError, "needs 9 columns"),
        (lambda: F.pixel_shuffle(X, 2), RuntimeError, "square divides"),
        (lambda: F.pixel_unshuffle(X, 3), RuntimeError, "divides the height"),
        (lambda: F.channel_shuffle(X, 3), RuntimeError, "divides the channels"),
        (lambda: F.interpolate(X), ValueError, "either size"),
        (lambda: F.interpolate(X, (2,)), ValueError, "one number or 2"),
        (lambda: F.interpolate(X, scale_factor=0.1), RuntimeError, "at least 1"),
        (lambda: F.interpolate(X, 2, mode="linear"), NotImplementedError, "'bilinear', 'bicubic'"),
        (lambda: F.interpolate(X, 2, align_corners=True), ValueError, "no align_corners"),
        (lambda: F.interpolate(X, 2, antialias=True), ValueError, "cannot antialias"),
        (lambda: F.interpolate(X, 2, mode="lanczos"), ValueError, "needs antialias"),
        (lambda: F.grid_sample(X, GRID, "linear"), ValueError, "mode must be one of"),
        (lambda: F.grid_sample(X, GRID[0]), RuntimeError, "needs a grid of shape"),
        (lambda: dg.grid_sampler(X, GRID, 3, 0, False), RuntimeError, "0, 1 or 2"),
        (lambda: F.affine_grid(dg.zeros(1, 3, 3), X.shape), ValueError, r"\(1, 2, 3\)"),
        (lambda: F.affine_grid(dg.zeros(1, 1, 2), (1, 1, 4)), NotImplementedError, "2 or 3"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [dg.float32, dg.complex128], ids=str)
@pytest.mark.parametrize("shape", [(11, 1, 2, 600), (1, 1, 600, 2)])
def test_long_axes_are_averaged_without_a_dense_matrix(shape, dtype):
    x = dg.randn(shape, dtype=dtype)
    x[0, 0, 0, 0] = math.inf
    expected = x.unfold(2, 2, 2).unfold(3, 2, 2).sum((-2, -1))
    found = F.avg_pool2d(x, 2) * 4
    assert dg.allclose(found.flatten()[1:], expected.flatten()[1:], atol=1e-5)
    assert not found.flatten()[0].isfinite()


@pytest.mark.parametrize("planes", [1, 8, 19])
def test_planes_are_pooled_apart(planes):
    x = dg.randint(3, (1, planes, 7, 6)).double()
    x[0, -1, 2:4, 2] = math.nan
    samples = dg.rand(1, planes, 2, dtype=x.dtype)
    for pool in (
        lambda x, _: F.adaptive_max_pool2d_with_indices(x, (3, 4)),
        lambda x, samples: F.fractional_max_pool2d_with_indices(x, 2, 3, _random_samples=samples),
    ):
        apart = map(pool, x.split(1, 1), samples.split(1, 1))
        assert dg.equal(pool(x, samples)[1], dg.cat([indices for _, indices in apart], 1))


@pytest.mark.parametrize("channels", [0, 1, 8, 11])
def test_a_grid_gets_the_gradient_of_each_channel_once(channels):
    x = dg.randn(2, channels, 3, 4, dtype=dg.float64, requires_grad=True)
    grid = dg.randn(2, 2, 3, 2, dtype=dg.float64, requires_grad=True)
    parts = [F.grid_sample(part, grid, align_corners=True) for part in x.split(1, 1)]
    whole = F.grid_sample(x, grid, align_corners=True)
    found, expected = (
        dg.autograd.grad(y.sin().sum(), (x, grid)) for y in (whole, dg.cat(parts, 1))
    )
    assert all(map(dg.allclose, found, expected))


def test_padding_keeps_the_sign_of_zero():
    assert F.pad(dg.ones(1), (1, 0), value=-0.0).signbit().tolist() == [True, False]


def test_a_large_plane_pools_alone_as_among_others():
    planes = (dg.arange(3 * 190 * 190.0) * 0.7).sin().round().reshape(3, 190, 190)
    among = F.max_pool2d(planes, 3, 2, 1, return_indices=True)
    alone = F.max_pool2d(planes[:1], 3, 2, 1, return_indices=True)
    assert all(one.equal(many[:1]) for one, many in zip(alone, among, strict=True))

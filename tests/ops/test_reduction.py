"""Reductions: conventions, hard derivatives, the paths for large inputs, and errors."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import as_array, assert_close, doubles, leaf

INF, NAN = math.inf, math.nan


def assert_gradient(function, values, want):
    for jacobian in (dg.func.jacrev, dg.func.jacfwd):
        assert_close(jacobian(function)(doubles(values)), want)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


@pytest.mark.parametrize("name", ["sum", "amax", "var", "logsumexp", "any", "norm", "argmax"])
def test_numpy_names_for_arguments(name):
    x, function = doubles(random(2, 3)), getattr(dg, name)
    assert_close(function(x, axis=1, keepdims=True), function(x, dim=1, keepdim=True))
    with pytest.raises(TypeError, match=f"{name}: pass dim or axis"):
        function(x, dim=0, axis=1)


@pytest.mark.parametrize("jacobian", [dg.func.jacrev, dg.func.jacfwd])
@pytest.mark.parametrize(
    "product",
    [
        dg.prod,
        lambda x: x.cumprod(0)[-1],
        lambda x: x[:1].index_reduce(0, dg.tensor([0, 0, 0]), x[1:], "prod")[0],
    ],
)
def test_products_are_exact_at_zeros_to_every_order(product, jacobian):
    values = [0.0, 2.0, 0.0, 0.0]
    for order in range(1, 4):
        product, want = jacobian(product), np.zeros((4,) * order)
        for places in itertools.permutations(range(4), order):
            want[places] = np.delete(values, places).prod()
        assert_close(product(doubles(values)), want)


def test_product_gradient_survives_an_underflowing_product():
    x = leaf([1e-200, 1e-200])
    x.prod().backward()
    assert x.grad.tolist() == [1e-200, 1e-200]


def test_long_product_overflows_only_where_its_prefixes_do():
    assert_close(doubles([[1e200, 1e-200] * 512] * 4).prod(1), [1] * 4)


@pytest.mark.parametrize("shape", [(3, 50), (300, 4)])
def test_an_infinity_stays_in_its_lane(shape):
    x = leaf(np.ones(shape))
    seed = np.ones(shape)
    seed[1, -1] = INF
    x.cumprod(1).backward(doubles(seed))
    want = np.tile(np.arange(shape[1], 0, -1.0), (shape[0], 1))
    want[1] = INF
    assert_close(x.grad, want)


def test_log_space_at_huge_values():
    assert_gradient(lambda x: x.logsumexp(0), [1e17] * 4, [0.25] * 4)
    assert_gradient(lambda x: x.logcumsumexp(0), [1e17] * 2, [[1, 0], [0.5, 0.5]])
    want = [[1, 0, 0], [0.25, 0.75, 0], [0, 0, 1]]
    assert_gradient(lambda x: x.logcumsumexp(0), [0, math.log(3), 900], want)


def test_log_space_at_infinities():
    rows = [[-INF, -INF], [-INF, 1]]
    assert_close(doubles([*rows, [INF, 1], [NAN, 1]]).logsumexp(1), [-INF, 1, INF, NAN])
    assert_close(doubles([-INF, 1, INF, 2]).logcumsumexp(0), [-INF, 1, INF, INF])
    assert_gradient(lambda x: x.logsumexp(1).sum(), rows, [[0, 0], [0, 1]])
    assert_gradient(lambda x: x.logcumsumexp(1).sum(), rows, [[0, 0], [0, 1]])
    assert_close(dg.func.hessian(lambda x: x.logsumexp(0))(doubles(rows[0])), np.zeros((2, 2)))


@pytest.mark.parametrize("order", [2, 1, 0, 0.5, 1.5, 3, 4, -1, INF, -INF])
def test_norms_have_no_slope_at_zero(order):
    assert_gradient(lambda x: dg.linalg.vector_norm(x, order), [0, 0], [0, 0])


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("order", [2, 3])
def test_norms_beyond_the_range_of_their_powers(order, scale):
    size = (3**order + 4**order) ** (1 / order)
    values = [3 * scale, -4 * scale]
    assert_close(doubles(values).norm(order) / scale, size)
    slopes = [(3 / size) ** (order - 1), -((4 / size) ** (order - 1))]
    assert_gradient(lambda x: x.norm(order), values, slopes)


def test_even_norm_keeps_its_fourth_derivative_at_a_zero_element():
    """(1 + t^4)^(1/4) = 1 + t^4/4 + ..."""

    def function(t):
        return dg.stack([t, dg.ones_like(t)]).norm(4)

    for _ in range(4):
        function = dg.func.grad(function)
    assert_close(function(doubles(0.0)), 6)


def test_equal_elements_have_no_spread():
    assert doubles([0.1] * 3).var().item() == 0
    assert_gradient(dg.std, [0.1] * 3, [0, 0, 0])
    assert_close(doubles([1e15 + 1, 1e15 + 2, 1e15 + 4]).var(), 7 / 3)


@pytest.mark.parametrize("var", [dg.var, dg.Tensor.var])
def test_too_few_observations_warn(var):
    with pytest.warns(UserWarning, match="var: 1 observations") as caught:
        assert var(doubles([1.0])).isnan()
    assert caught[0].filename == __file__


def test_ties():
    assert_gradient(dg.max, [1, 3, 3], [0, 0.5, 0.5])
    assert_gradient(lambda x: x.max(0).values, [1, 3, 3], [0, 1, 0])
    assert_gradient(dg.median, [2, 1, 2, 5], [0.5, 0, 0.5, 0])
    assert_gradient(dg.nanmedian, [2, NAN, 2], [0.5, 0, 0.5])
    assert_gradient(lambda x: x.norm(INF), [-2, 1, 2], [-0.5, 0, 0.5])
    assert dg.tensor([1, 3, 3, 2]).cummax(0).indices.tolist() == [0, 1, 2, 2]
    assert_close(dg.tensor([5, 2, 5, 2, 7]).mode(), (2, 3))


def test_nan_ranks_highest_and_spreads():
    x = doubles([1, NAN, 0, 2])
    assert x.argsort().tolist() == [2, 0, 3, 1]
    assert x.topk(2).indices.tolist() == [1, 3]
    assert_close([x.median(0), x.nanmedian(0)], [(NAN, 1), (1, 0)])
    assert_close(x.cummin(0).values, [1, NAN, NAN, NAN])
    assert_close([x.quantile(0.25), x.nanquantile(0.25)], [NAN, 0.5])


def test_quantiles_beside_infinities():
    x = doubles([-INF, 1, 2, INF, INF])
    levels = doubles([0, 0.125, 0.25, 0.5, 0.625, 0.875, 1])
    assert_close(x.quantile(levels), [-INF, -INF, 1, 2, INF, INF, INF])


@pytest.mark.parametrize("shape", [(1500, 3), (3, 1500), (70, 5, 7), (4, 40, 2, 9), (9, 300)])
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, np.flip])
def test_large_reductions(shape, layout):
    array = layout(1 + random(*shape) / 100)
    x = dg.from_numpy(array)
    references = {dg.sum: np.sum, dg.amax: np.max, dg.prod: np.prod}
    for count in range(1, len(shape) + 1):
        for dims in itertools.combinations(range(len(shape)), count):
            for function, reference in references.items():
                assert_close(function(x, dims), reference(array, dims))
                assert_close(function(x, dims, True), reference(array, dims, keepdims=True))
            assert_close(x.norm(2, dims), np.sqrt((array * array).sum(dims)))
    for dim in range(len(shape)):
        assert_close(x.cumsum(dim), array.cumsum(dim))


def test_long_sums_stay_accurate_in_single_precision():
    x = dg.full((1_000_000, 2), 0.1)
    totals = [x.sum(0)[0], x[:, 0].sum(), x.cumsum(0)[-1, 0], x.norm() ** 2 * 5]
    assert_close([total / 1e5 for total in totals], [1] * 4)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("ties", [False, True])
def test_long_sorts_are_stable(ties, descending):
    array = random(3, 500).round(1 if ties else 15)
    array[0, ::50] = NAN if ties else array[0, ::50]
    keys = np.nan_to_num(array, nan=INF)
    want = (-keys if descending else keys).argsort(1, "stable")
    x = doubles(array)
    assert_close(x.argsort(1, descending), want)
    ranked = np.take_along_axis(array, want, 1)
    for k in (0, 1, 7, 400):
        assert_close(x.topk(k, largest=descending).values, ranked[:, :k])
    assert_close(x.kthvalue(100).values, np.sort(array)[:, 99])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int32", "int64"])
@pytest.mark.parametrize("size", [9, 40, 300])
def test_ranks_of_zeros_and_extremes(size, dtype):
    info = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    special = [-0.0, NAN, -NAN, INF, -INF, info.smallest_subnormal] if "float" in dtype else []
    choices = np.array([info.min, -2, -1, 0, 1, info.max, *special], dtype)
    array = np.random.default_rng(0).choice(choices, (2, size, 3))
    x, rising = dg.from_numpy(array), array.argsort(1, "stable")
    falling = size - 1 - array[:, ::-1].argsort(1, "stable")[:, ::-1]
    for largest, order in ((False, rising), (True, falling)):
        ranked = np.take_along_axis(array, order, 1)
        assert_close(x.argsort(1, largest), order)
        assert_close(x.topk(5, 1, largest).indices, order[:, :5])
        for k in (size // 3, size - 1):
            np.testing.assert_array_equal(x.topk(k, 1, largest).values, ranked[:, :k])
    for k in (1, size // 2, size):
        np.testing.assert_array_equal(x.kthvalue(k, 1).values, np.sort(array, 1)[:, k - 1])


def test_quantiles_of_a_long_row_in_half_precision():
    x = dg.cat([dg.zeros(4095), dg.ones(1)]).half()
    assert x.quantile(1.0).item() == x.nanquantile(1.0).item() == 1


@pytest.mark.parametrize("p", [2, 1, INF])
@pytest.mark.parametrize("rows", [1, 2, 16, 35])
def test_distances_of_a_batch_in_every_tile(rows, p):
    points = random(2, rows, 3)
    points[1, -1, 0] = NAN
    x, want = doubles(points), np.linalg.norm(points[:, :, None] - points[:, None], p, -1)
    assert_close(dg.cdist(x[:, :7], x, p), want[:, :7])
    assert_close(dg.vmap(lambda each: dg.pdist(each, p))(x), want[:, *np.triu_indices(rows, 1)])


@pytest.mark.parametrize("features", [40, 70])
@pytest.mark.parametrize("p", [2, 1, 3, INF])
def test_many_distances(p, features):
    first, second = random(90, features) + 1e6, random(100, features) + 1e6
    second[:5], second[5:10] = first[:5], first[5:10] + 1e-6 * random(5, features)
    x1, x2, seed = leaf(first), leaf(second), doubles(random(90, 100))
    got = dg.cdist(x1, x2, p)
    np.testing.assert_allclose(as_array(got), np.linalg.norm(first[:, None] - second, p, -1), 1e-12)
    assert_close(dg.pdist(x2, p), dg.cdist(x2, x2, p)[tuple(dg.triu_indices(100, 100, 1))])
    plain = (x1[:, None] - x2).norm(p, -1)
    assert_close(*(dg.autograd.grad(y, (x1, x2), seed) for y in (got, plain)), 1e-8)


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_coincident_points_add_no_slope(mode):
    others = doubles([[1, 2], [4, 6]])
    assert_gradient(lambda x: dg.cdist(x, others, 2, mode).sum(), [[1, 2]], [[-0.6, -0.8]])


def test_an_outlier_spoils_no_other_distance():
    def nearest(x):
        others = doubles([[4, 6], [0, 0], [1e30, 1e30]])
        wide = [dg.functional.pad(points, (0, 70)) for points in (x, others)]
        return dg.cdist(*wide, 2, "use_mm_for_euclid_dist")[0, 0]

    assert_close(nearest(doubles([[1, 2]])), 5)
    assert_gradient(nearest, [[1, 2]], [[-0.6, -0.8]])


@pytest.mark.parametrize("p", [2, 1])
def test_distances_never_hold_all_differences(p):
    x = leaf(random(150, 200))
    dg.cdist(x, x, p).sum().backward()  # Loads what it needs.
    tracemalloc.start()
    try:
        dg.cdist(x, x, p).sum().backward()
        assert tracemalloc.get_traced_memory()[1] < 150 * 150 * 200 * 8 / 4
    finally:
        tracemalloc.stop()


def test_a_histogram_agrees_with_its_own_edges():
    for dtype in (dg.float16, dg.bfloat16, dg.float32, dg.float64):
        edges = dg.zeros(0, dtype=dtype).histogram(37, range=(0.1, 0.9)).bin_edges
        assert edges.histogram(37, range=(0.1, 0.9)).hist.tolist() == [1] * 36 + [2]
    assert doubles([NAN, -INF, 0, 1, INF]).histc(2, 0, 1).tolist() == [1, 1]


@pytest.mark.parametrize("bins", [1, 2, 7, 5000])
@pytest.mark.parametrize("steps", [0, 1, 20])
def test_a_histogram_with_more_bins_than_numbers_between_its_limits(bins, steps):
    values = (2.0**40 + 2.0**17 * np.arange(steps + 1)).astype(np.float32)
    counts, edges = dg.from_numpy(values).histogram(bins)
    assert_close(counts, np.histogram(values, edges.numpy())[0])


@pytest.mark.parametrize(
    "function", [lambda x: dg.gradient(x)[0], dg.trapezoid, dg.cumulative_trapezoid]
)
def test_samples_may_change_before_the_gradient_of_their_calculus(function):
    x = leaf([1.0, 4.0, 9.0])
    (want,) = dg.autograd.grad(function(x).sum(), x)
    total = function(samples := x.clone()).sum()
    samples.zero_()
    assert_close(dg.autograd.grad(total, x)[0], want)


def test_a_few_ranks_keep_no_memory_for_the_others():
    x = dg.from_numpy(random(100_000)).float()
    x.topk(20)
    tracemalloc.start()
    try:
        found = x.topk(20), x.median(0)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found[0].indices.shape == (20,) and held < x.numel()


@pytest.mark.parametrize(("dtype", "unit"), [(dg.float32, 1e38), (dg.float64, 5e307)])
def test_a_histogram_near_the_largest_numbers(dtype, unit):
    values = dg.tensor([0, unit, 2 * unit, 3 * unit], dtype=dtype)
    assert values.histc(4).tolist() == values.histogram(4).hist.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "dim"), [((7, 400), 1), ((3000,), 0), ((3, 200, 5), 1), ((1, 700, 3), 2)]
)
def test_long_scans_keep_their_order_exactly(shape, dim, dtype):
    values = np.random.default_rng(0).choice([-1, 1, 0.99, 1.01], shape).astype(dtype)
    values.flat[-2] = NAN
    x = dg.tensor(values)
    np.testing.assert_array_equal(x.cumsum(dim), values.cumsum(dim, np.float64).astype(dtype))
    np.testing.assert_array_equal(x.cumprod(dim), values.cumprod(dim))
    assert_close(x.prod(dim), values.prod(dim), 1e-5)
    for scan, ufunc in ((dg.cummax, np.maximum), (dg.cummin, np.minimum)):
        records = (values == ufunc.accumulate(values, dim)) | np.isnan(values)
        latest = np.maximum.accumulate(records * np.indices(shape)[dim], dim)
        assert_close(scan(x, dim).indices, latest)


@pytest.mark.parametrize("rows", [4, 40])
@pytest.mark.parametrize("p", [2, 1, 3, 0.5, INF])
def test_distances_within_a_matrix_have_the_slopes_of_those_between_two(p, rows):
    points = np.random.default_rng(0).standard_normal((rows, 3))
    points[1] = points[0]
    x, weights = dg.tensor(points, requires_grad=True), doubles(range(rows * (rows - 1) // 2))
    between = dg.cdist(x, x, p)[tuple(dg.triu_indices(rows, rows, 1))]
    assert_close(dg.pdist(x, p), between)
    assert_close(*(dg.autograd.grad(y, x, weights) for y in (dg.pdist(x, p), between)))


def test_long_product_loses_no_digits_where_its_prefixes_do_not():
    x = dg.ones(4096)
    x[[0, 1, 512, 513]] = dg.tensor([1e-22, 1e22, 3e-23, 1e15])
    assert x.prod().item() / 3e-8 == pytest.approx(1, 1e-6)


@pytest.mark.parametrize(("dtype", "size"), [(dg.float32, 2.0**120), (dg.float64, 2.0**900)])
def test_a_product_whose_lanes_would_leave_the_range(dtype, size):
    for pattern in ([size, 1 / size], [1 / size, 1, size**0.5, size**0.5]):
        assert dg.tensor(pattern * 1001, dtype=dtype).prod().item() == 1


def test_a_long_sum_in_log_space_keeps_growing():
    total = dg.cat([dg.tensor([16.0]), dg.zeros(10**5)]).logcumsumexp(0)[-1]
    assert total.item() == pytest.approx(math.log(math.exp(16) + 10**5), 1e-7)


X = dg.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: X.sum(2), IndexError, "sum: dim 2 is out of range"),
        (lambda: X.long().mean(), RuntimeError, "mean: expected floating-point"),
        (lambda: X[:0].max(), RuntimeError, "max: there is no element"),
        (lambda: X[:0].max(0), IndexError, "max: there is no element"),
        (lambda: X.max((0, 1)), TypeError, "amax"),
        (lambda: X.cfloat().sort(), RuntimeError, "sort: complex numbers have no order"),
        (lambda: X.topk(4), RuntimeError, "topk: k must be from 0 to 3"),
        (lambda: X.kthvalue(0), RuntimeError, "kthvalue: k must be from 1 to 3"),
        (lambda: X.quantile(dg.tensor([2.0])), RuntimeError, "quantile: every q"),
        (lambda: X.cov(fweights=dg.tensor([1, -1, 1])), RuntimeError, "cannot be negative"),
        (lambda: X[:0].norm(INF), RuntimeError, "norm: an empty dim"),
        (lambda: dg.cdist(X, X.T), RuntimeError, "cdist: needs matrices"),
        (lambda: dg.tensor([-1]).bincount(), RuntimeError, "cannot be negative"),
        (lambda: dg.tensor([1 << 50]).bincount(), RuntimeError, "bincount: .* MiB"),
        (lambda: (X * INF).histc(), RuntimeError, "histc: the elements have no finite range"),
        (lambda: X.histogram(2, range=(1, 0)), RuntimeError, "finite and ascend"),
        (lambda: X.histc(2, -1e39, 5), RuntimeError, "finite and ascend in dualgrad.float32"),
        (lambda: dg.gradient(X, edge_order=2), RuntimeError, "gradient: edge_order 2 needs"),
        (lambda: dg.trapezoid(X, X[0, :2]), RuntimeError, "trapezoid: x needs a point"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()

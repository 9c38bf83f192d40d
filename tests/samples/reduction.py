import math

import numpy as np
import scipy.spatial

from tests.samples.record import Op, call

NAN = math.nan


def _along(t):
    return [call(t(2, 3)), call(t(2, 3, 2), 1), call(t.strided(2, 3), -1, True), call(t())]


def _along_several(t):
    return [*_along(t), call(t(2, 3, 2), (0, 2)), call(t(0, 2), 1)]


def _scans(t):
    return [call(t(2, 4), 1), call(t.strided(3, 2), 0), call(t(), 0), call(t(0, 2), 0)]


def _numpy(function, **options):
    return lambda x, dim=None, keepdim=False: function(x, axis=dim, keepdims=keepdim, **options)


def _scan(function):
    return lambda x, dim: function(np.atleast_1d(x), axis=dim).reshape(x.shape)


def _with(t, value, *shape):
    """A tensor in which every third element is `value`."""
    x = t(*shape)
    x.view(-1)[1::3] = value
    return x


def _distinct(t, *shape):
    """No ties, so that every library picks the same index."""
    ranks = t.rng.permutation(math.prod(shape)).reshape(shape)
    return t.of(ranks) + (t(*shape, low=0, high=0.5) if t.dtype.is_inexact else 0)


def _picks(t, *first):
    return [
        call(_distinct(t, 2, 4), *first, 1),
        call(_distinct(t, 2, 3).T, *first, 0, True),
        call(t(), *[1] * len(first), 0),
    ]


def _extremes(t):
    return [call(t(2, 3)), call(t(2, 3), t(3)), call(t(0, 2), 1), *_picks(t)]


def _products(t):
    return [call(t(2, 2)), call(_with(t, 0, 2, 3), 1), call(_with(t, 0, 5), 0, True), call(t())]


def _masked(function, x, *args):
    """NaN in fixed places, which perturbing `x` leaves where they are."""
    holes = x.new_tensor([0, NAN, 0, 0, 0, NAN]).reshape(2, 3)
    return function(x + holes, *args)


def _with_nan(t):
    return [call(t(2, 3)), call(t(2, 3), 1), call(t.strided(2, 3), 0, True)]


def _spreads(t):
    return [
        call(t(2, 3)),
        call(t(2, 3), False),
        call(t(2, 2, 2), (0, 2), keepdim=True, correction=0),
        call(t.strided(3, 2), 0, True, True),
    ]


def _quantiles(t):
    levels = t(2, low=0.1, high=0.4)
    kinds = ("lower", "higher", "midpoint", "nearest")
    return [
        call(t(2, 3), 0.3),
        call(t(2, 3), levels, 1, True),
        *(call(t(2, 3), 0.7, 1, interpolation=kind) for kind in kinds),
    ]


def _vector_norms(t):
    orders = (2, 1, 0, 3, 4, 0.5, -1.5, math.inf, -math.inf)
    return [*(call(t(2, 3), p, 1) for p in orders), call(t.strided(2, 2)), call(t()), call(t(0, 2))]


def _pairs(t):
    return [
        *(call(t(2, 3), t(3, 3), p) for p in (2, 1, 0, 0.5, 3, 4, math.inf)),
        call(t(2, 2, 2), t(3, 2), compute_mode="use_mm_for_euclid_dist"),
        call(t(0, 2), t(2, 2)),
    ]


def _covariances(t):
    counts, weights = t.index(3, 4) + 1, t(4, low=0.5).real.clone()
    return [call(t(2, 4)), call(t(3)), call(t(2, 4), fweights=counts, aweights=weights)]


def _points(t, count):
    return t(count, low=0.5).cumsum(0)


def _slopes(t):
    return [
        call(t(3, 2)),
        call(t(2, 4), spacing=0.5, dim=1, edge_order=2),
        call(t(4), spacing=[_points(t, 4)], edge_order=2),
    ]


def _integrals(t):
    return [call(t(2, 3)), call(t(3, 2), _points(t, 3), dim=0), call(t(2, 3), t(2, 3))]


def _histograms(t):
    return [
        call(t.fixed(t(2, 5)), 3),
        call(t.fixed(t(6)), 2, range=(-2, 1.5), weight=t(6, low=0.5), density=True),
        call(t.fixed(t(6)), t.fixed(_points(t, 4) - 3)),
    ]


def _repeats(t, *shape):
    return t.fixed(t.index(3, *shape).to(t.dtype))


def _uniques(t):
    both = {"return_inverse": True, "return_counts": True}
    return [call(t(3)), call(_repeats(t, 2, 4), **both), call(_repeats(t, 2, 7), dim=1, **both)]


OPS = [
    Op("sum", _along_several, _numpy(np.sum), "fcib"),
    Op("mean", _along_several, _numpy(np.mean), "fc"),
    Op("prod", _products, _numpy(np.prod), "fcib"),
    Op("nansum", _with_nan, through=_masked),
    Op("nanmean", _with_nan, through=_masked),
    Op(
        "Tensor.sum_to_size",
        lambda t: [call(t(2, 3, 2), (3, 1))],
        lambda x, _: x.sum((0, 2))[:, None],
    ),
    Op("all", _along_several, _numpy(np.all), "fib"),
    Op("any", _along_several, _numpy(np.any), "fib"),
    Op("count_nonzero", lambda t: [call(t(2, 3)), call(t(2, 3), 0)], np.count_nonzero, "ib"),
    Op("equal", lambda t: [call(t(1), t(1)), call(t(2), t(3))], np.array_equal, "b", dynamic=True),
    Op("allclose", lambda t: [call(t(2), t(), 0.5, 1)], np.allclose, dynamic=True),
    # Extremes and ranks
    Op("amax", _along_several, _numpy(np.max), "fi"),
    Op("amin", _along_several, _numpy(np.min), "fi"),
    Op("aminmax", lambda t: [call(t(2, 3)), call(t(2, 3), dim=0, keepdim=True)], dtypes="fi"),
    Op("argmax", _along, _numpy(np.argmax), "fi"),
    Op("argmin", _along, _numpy(np.argmin), "fi"),
    Op("max", _extremes, dtypes="fi"),
    Op("min", _extremes, dtypes="fi"),
    Op("sort", lambda t: [*_picks(t), call(t(0, 2))], dtypes="fi"),
    Op("argsort", lambda t: [*_picks(t), call(t(6), stable=True, descending=True)], dtypes="fi"),
    Op("msort", lambda t: [call(t(3, 2))], lambda x: np.sort(x, 0), "fib"),
    Op("topk", lambda t: [*_picks(t, 2), call(_distinct(t, 4), 3, largest=False)], dtypes="fi"),
    Op("kthvalue", lambda t: _picks(t, 2), dtypes="fi"),
    Op("mode", _picks, dtypes="fi"),
    Op("median", lambda t: [*_picks(t), call(t(2, 2))], dtypes="fi"),
    Op("nanmedian", _with_nan, through=_masked),
    # Scans
    Op("cumsum", _scans, _scan(np.cumsum), "fcib"),
    Op("cumprod", lambda t: [*_scans(t), call(_with(t, 0, 5), 0)], _scan(np.cumprod), "fci"),
    Op("cummax", _scans, dtypes="fib"),
    Op("cummin", _scans, dtypes="fib"),
    Op(
        "logsumexp",
        lambda t: [*_scans(t), call(t(2, 2, 2), (0, 2), True)],
        _numpy(lambda x, **k: np.log(np.exp(x).sum(**k)) if x.size else [-np.inf] * 2),
        "fc",
    ),
    Op("logcumsumexp", _scans, _scan(np.logaddexp.accumulate)),
    Op("logcumsumexp", lambda t: [call(t(2, 5, low=-5, high=5), 1)], dtypes="c", variant="phases"),
    # Statistics
    *(Op(name, _spreads, dtypes="fc") for name in ("var", "std", "var_mean", "std_mean")),
    Op("cov", _covariances, dtypes="fc"),
    Op("corrcoef", lambda t: [call(t(3, 4))], np.corrcoef, "fc"),
    Op("quantile", _quantiles),
    Op("nanquantile", lambda t: _quantiles(t)[:2], through=_masked),
    # Norms and distances
    Op("linalg.vector_norm", _vector_norms, dtypes="fc"),
    Op("norm", lambda t: [call(t(2, 3)), call(t(2, 3), 1, 0, True)], dtypes="fc"),
    Op("dist", lambda t: [call(t(2, 3), t(3)), call(t(2), t(), 3)], dtypes="fc"),
    Op("renorm", lambda t: [call(t(3, 2), 2, 0, 1.5), call(t(2, 2), 1, -1, 2)], dtypes="fc"),
    Op("cdist", _pairs),
    Op("pdist", lambda t: [call(t(3, 2)), call(t(1, 2))], scipy.spatial.distance.pdist),
    # Calculus
    Op("diff", lambda t: [call(t(2, 3)), call(t(3), 2, 0, t(1), t(2))], dtypes="fcib"),
    Op("gradient", _slopes, dtypes="fc"),
    Op("trapezoid", lambda t: [*_integrals(t), call(t(3), dx=2)], dtypes="fci"),
    Op("cumulative_trapezoid", _integrals, dtypes="fci"),
    # Counting
    Op(
        "bincount",
        lambda t: [call(t.index(4, 6)), call(t.index(3, 4), t(4), 5)],
        np.bincount,
        dynamic=True,
    ),
    Op("histc", lambda t: [call(t(2, 5), 3), call(t(8), 4, -1, 1)]),
    Op("histogram", _histograms),
    Op("histogramdd", lambda t: [call(t.fixed(t(6, 2)), [2, 3], weight=t(6))]),
    Op("unique", _uniques, dtypes="fi", dynamic=True),
    Op("unique_consecutive", _uniques, dtypes="fi", dynamic=True),
]

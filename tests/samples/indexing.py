import operator

import numpy as np

from tests.samples.record import Op, call


def _keys(t):
    basic = [1, (slice(1, None), None, -1), (..., slice(None, None, 2))]
    return [
        *basic,
        t.index(3, 4),
        (slice(None), t.index(2, 2, 1), t.index(2, 3)),
        ([0, 2, 0], slice(None), [1, -1, 1]),
    ]


def _written(method, x, *args, **kwargs):
    x = x.clone()
    method(x, *args, **kwargs)
    return x


def _assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def _assignments(t):
    picked = [(key, np.zeros((3, 2, 2))[_as_numpy(key)].shape) for key in _keys(t)]
    whole = [call(t(3, 2, 2), key, t(*shape)) for key, shape in picked]
    return [*whole, call(t(3, 2), t.mask(3), 2), call(t(3, 2), [0, 2], t(2)), call(t(2, 2), 0, t())]


def _as_numpy(key):
    return (
        tuple(np.asarray(k) if hasattr(k, "shape") else k for k in key)
        if isinstance(key, tuple)
        else np.asarray(key)
    )


def _shuffled(t, size, count):
    return t.of(t.rng.permutation(size)[:count]).real.long()


def _scatters(t):
    return [
        call(t(3, 2), 0, _shuffled(t, 3, 2)[:, None], t(3, 2)),
        call(t(2, 3), -1, t.index(3, 2, 2), 2),
        call(t(3), 0, t.index(3, 4), t(4), reduce="multiply"),
        call(t(), 0, t.index(1), t()),
    ]


def _scatter_adds(t):
    return [call(t.strided(2, 3), 1, t.index(3, 2, 4), t(2, 4)), call(t(2), 0, t.index(2, 0), t(1))]


def _reductions(t, index_shape, kinds):
    return [
        call(t(3, 2), 0, t.index(3, *index_shape), t(3, 2), kind, include_self=bool(turn % 2))
        for turn, kind in enumerate(kinds)
    ]


def _index_puts(t):
    return [
        call(t(3, 2), (_shuffled(t, 3, 2),), t(2)),
        call(t.strided(2, 3), (t.index(2, 4), t.index(3, 4)), t(4), True),
    ]


def _segments(t):
    kinds = ("sum", "mean", "prod", "max", "min")
    lengths, offsets = t.index(1, 2) + 2, t.index(1, 2, 1) + t.index(1, 3).add(1).cumsum(0) - 1
    return [
        *(call(t(4, 2), kind, lengths=lengths) for kind in kinds),
        call(t(2, 3), "max", offsets=offsets, axis=1, initial=0.5),
    ]


def _searches(t):
    rows = t(2, 4)
    return [
        call(t(4).sort().values, t(2, 3), side="right"),
        call(rows, t(2, 3), sorter=rows.argsort(), out_int32=True),
        call(t(3).sort().values, 1),
    ]


_KINDS = ("prod", "prod", "mean", "mean", "amax", "amin")
#: The operators whose in-place forms have a path of their own.
_UPDATES = {
    "scatter": (_scatters, "fci"),
    "scatter_add": (_scatter_adds, "fci"),
    "scatter_reduce": (lambda t: _reductions(t, (3, 2), ("sum", *_KINDS)), "fi"),
    "index_add": (lambda t: [call(t(2, 3), 1, t.index(3, 4), t(2, 4), alpha=2)], "fci"),
    "index_copy": (lambda t: [call(t(3, 2), 0, _shuffled(t, 3, 2), t(2, 2))], "fci"),
    "index_fill": (lambda t: [call(t(2, 3), 1, t.index(3, 3) - 1, t())], "fci"),
    "index_reduce": (lambda t: _reductions(t, (3,), _KINDS), "fi"),
    "index_put": (_index_puts, "fci"),
    "put": (lambda t: [call(t.strided(2, 2), t.index(4, 3) - 1, t(3), True)], "fci"),
}

OPS = [
    Op(
        "Tensor.__getitem__",
        lambda t: [call(t(3, 2, 2), key) for key in _keys(t)],
        operator.getitem,
        "fci",
    ),
    Op(
        "Tensor.__getitem__",
        lambda t: [call(t(3, 2), t.mask(3, 2)), call(t(2, 4), (0, t.mask(4)))],
        operator.getitem,
        dynamic=True,
        variant="mask",
    ),
    Op(
        "Tensor.__setitem__",
        _assignments,
        _assigned,
        "fc",
        through=_written,
        differs="repeated indices",
    ),
    Op(
        "Tensor.copy_",
        lambda t: [call(t(2, 3), t(3))],
        lambda x, y: 0 * x + y,
        "fc",
        through=_written,
    ),
    Op(
        "gather",
        lambda t: [call(t(2, 3), 1, t.index(3, 2, 4)), call(t(3), 0, t.index(3, 5))],
        lambda x, dim, index: np.take_along_axis(x, index, dim),
        "fc",
    ),
    Op(
        "index_select",
        lambda t: [call(t.strided(2, 3), 1, t.index(3, 4)), call(t(3, 2), 0, t.index(3, 0))],
        lambda x, dim, index: x.take(index, dim),
        "fci",
    ),
    Op("take", lambda t: [call(t.strided(2, 3), t.index(6, 2, 2) - 2)], np.take, "fci"),
    Op(
        "take_along_dim",
        lambda t: [call(t(1, 3), t.index(3, 2, 2), 1), call(t(2, 3), t.index(6, 4), None)],
        np.take_along_axis,
        "fc",
    ),
    *(Op(name, cases, dtypes=dtypes) for name, (cases, dtypes) in _UPDATES.items()),
    *(
        Op(f"Tensor.{name}_", lambda t, cases=cases: cases(t)[:2], through=_written)
        for name, (cases, _) in _UPDATES.items()
    ),
    Op("segment_reduce", _segments),
    # Masks
    Op("nonzero", lambda t: [call(t(2, 3)), call(t())], np.argwhere, "ib", dynamic=True),
    Op("argwhere", lambda t: [call(t.strided(2, 3, 2))], np.argwhere, "ib", dynamic=True),
    Op("nonzero_static", lambda t: [call(t(2, 3), size=n) for n in (2, 7)], dtypes="ib"),
    Op(
        "masked_fill",
        lambda t: [call(t(2, 3), t.mask(3), 2), call(t(3), t.mask(2, 3), t())],
        lambda x, mask, value: np.where(mask, value, x),
        "fci",
    ),
    Op("masked_select", lambda t: [call(t(2, 3), t.mask(3))], dtypes="fc", dynamic=True),
    Op("masked_scatter", lambda t: [call(t(2, 2), t.mask(2), t(5))], dtypes="fci"),
    # Searches
    Op("searchsorted", _searches, dtypes="fi"),
    Op(
        "bucketize",
        lambda t: [call(t(2, 3), t(4).sort().values)],
        lambda x, boundaries: boundaries.searchsorted(x),
        "fi",
    ),
    Op("isin", lambda t: [call(t(2, 3), t(2)), call(t(4) * 2, t(20))], np.isin, "i"),
    # Parts
    Op("slice_copy", lambda t: [call(t(2, 4), 1, 1, None, 2)], lambda x, *_: x[:, 1::2], "fi"),
    Op("slice_scatter", lambda t: [call(t(2, 4), t(2, 2), 1, 1, 9, 2)], dtypes="fc"),
    Op("select_scatter", lambda t: [call(t.strided(2, 3), t(2), 1, -1)], dtypes="fc"),
    Op("diagonal_scatter", lambda t: [call(t(2, 3), t(2), 1)], dtypes="fc"),
    Op("as_strided_scatter", lambda t: [call(t(2, 3), t(2, 2), (2, 2), (1, 3), 1)], dtypes="fc"),
    Op(
        "Tensor.fill_diagonal_",
        lambda t: [call(t(2, 3), 5), call(t(7, 2), 5, True), call(t(2, 2, 2), 5)],
        through=_written,
    ),
]

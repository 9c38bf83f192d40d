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


def _written(method, x, *args):
    x = x.clone()
    method(x, *args)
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
    Op("nonzero", lambda t: [call(t(2, 3)), call(t())], np.argwhere, "ib", dynamic=True),
]

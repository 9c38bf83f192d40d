import numpy as np

from tests.samples.record import Op, call


def _along(t):
    return [call(t(2, 3)), call(t(2, 3, 2), 1), call(t.strided(2, 3), -1, True), call(t())]


def _along_several(t):
    return [*_along(t), call(t(2, 3, 2), (0, 2)), call(t(0, 2), 1)]


def _numpy(function):
    return lambda x, dim=None, keepdim=False: function(x, axis=dim, keepdims=keepdim)


OPS = [
    Op("sum", _along_several, _numpy(np.sum), "fcib"),
    Op("mean", _along_several, _numpy(np.mean), "fc"),
    Op(
        "Tensor.sum_to_size",
        lambda t: [call(t(2, 3, 2), (3, 1))],
        lambda x, _: x.sum((0, 2))[:, None],
    ),
    Op("amax", _along_several, _numpy(np.max), "fi"),
    Op("amin", _along_several, _numpy(np.min), "fi"),
    Op("argmax", _along, _numpy(np.argmax), "fi"),
    Op("argmin", _along, _numpy(np.argmin), "fi"),
]

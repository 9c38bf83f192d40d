import numpy as np

import dualgrad as dg
from dualgrad.ops.shape.conversion import SHORT_NAMES
from tests.samples.record import Op, call, unary


def _sections(x, sizes, dim=0):
    cuts = np.cumsum(sizes)[:-1] if isinstance(sizes, list) else range(sizes, x.shape[dim], sizes)
    return np.split(x, list(cuts), dim)


OPS = [
    Op("detach", lambda t: [call(t.fixed(t(3)))], lambda x: x),
    unary("clone", np.copy, "fci"),
    unary("Tensor.contiguous", np.copy),
    unary("Tensor.cpu", np.copy),
    Op(
        "Tensor.to",
        lambda t: [call(t(3), dg.complex128), call(t(2), "cpu", copy=True)],
        dtypes="fci",
    ),
    *(
        Op(f"Tensor.{name}", lambda t: [call(t.fixed(t(3, low=0)))], dtypes="fi")
        for name in SHORT_NAMES
    ),
    Op(
        "reshape",
        lambda t: [
            call(t(2, 3), (3, -1)),
            call(t.strided(2, 3), (6,)),
            call(t(), (1,)),
            call(t(0, 2), (2, 0)),
        ],
        np.reshape,
        "fc",
    ),
    Op("Tensor.view", lambda t: [call(t(2, 3), (-1, 2))], np.reshape),
    Op("flatten", lambda t: [call(t(2, 3, 2), 1), call(t.strided(2, 3)), call(t())]),
    Op("squeeze", lambda t: [call(t(1, 3, 1)), call(t(1, 3, 1), -1)], np.squeeze),
    Op("unsqueeze", lambda t: [call(t(2, 3), 1), call(t(), -1)], np.expand_dims),
    Op("permute", lambda t: [call(t(2, 3, 2), (2, 0, 1))], np.transpose),
    Op("transpose", lambda t: [call(t(2, 3, 2), 0, -1)], np.swapaxes),
    Op(
        "movedim",
        lambda t: [call(t(2, 3, 2), 0, -1), call(t(2, 3, 1), (0, 1), (2, 0))],
        np.moveaxis,
    ),
    unary("t", np.transpose),
    Op("Tensor.T", lambda t: [call(t(2, 3))], np.transpose),
    Op("Tensor.mT", lambda t: [call(t(2, 3, 2))], lambda x: x.mT),
    Op("adjoint", lambda t: [call(t(2, 3))], lambda x: x.mT.conj(), "fc"),
    Op(
        "Tensor.expand",
        lambda t: [call(t(3, 1), (2, 3, 2)), call(t.strided(2, 1), (2, 3)), call(t(), (0,))],
        np.broadcast_to,
        "fc",
    ),
    unary("view_as_real", lambda x: np.stack([x.real, x.imag], -1), "c"),
    Op("view_as_complex", lambda t: [call(t(3, 2))], lambda x: x @ [1, 1j]),
    unary("real", np.real, "fc"),
    unary("imag", np.imag, "c"),
    Op("select", lambda t: [call(t(2, 3), 1, -1)], lambda x, dim, i: x.take(i, dim)),
    Op("narrow", lambda t: [call(t(2, 4), 1, -3, 2)], lambda x, *_: x[:, 1:3]),
    Op("split", lambda t: [call(t(5), 2), call(t(2, 4), [1, 0, 3], 1)], _sections),
    Op("chunk", lambda t: [call(t(5), 2), call(t(2, 4), 4, 1)], np.array_split),
    Op("unbind", lambda t: [call(t(2, 3), 1)], lambda x, dim: np.unstack(x, axis=dim)),
    Op(
        "cat",
        lambda t: [call([t(2, 3), t.strided(2, 1), t(2, 0)], 1), call([t(2)])],
        np.concatenate,
        "fci",
    ),
    Op("stack", lambda t: [call([t(2), t(2)], 1), call([t(), t()])], np.stack),
    Op(
        "roll", lambda t: [call(t(5), 2), call(t(2, 3), -1), call(t(2, 3), (1, 4), (0, 1))], np.roll
    ),
    Op("flip", lambda t: [call(t(2, 3), (0, 1)), call(t(4), (0,))], np.flip),
]

ELSEWHERE = dict.fromkeys(["numel", "is_complex", "is_floating_point"], "core/test_tensor.py")

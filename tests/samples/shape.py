import itertools

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

import dualgrad as dg
from dualgrad.ops.shape.conversion import SHORT_NAMES
from tests.samples.record import Op, call, unary


def _sections(x, sizes, dim=0):
    cuts = np.cumsum(sizes)[:-1] if isinstance(sizes, list) else range(sizes, x.shape[dim], sizes)
    return np.split(x, list(cuts), dim)


def _combinations(x, r, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r))).reshape(-1, r)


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
    Op("Tensor.H", lambda t: [call(t(2, 3))], lambda x: x.T.conj(), "fc"),
    Op("swapaxes", lambda t: [call(t(2, 3, 2), 0, -1)], np.swapaxes),
    Op("ravel", lambda t: [call(t.strided(2, 3)), call(t())], np.ravel),
    Op("unflatten", lambda t: [call(t.strided(2, 4), 1, (-1, 2)), call(t(0, 2), -1, (2, 1))]),
    Op("Tensor.view_as", lambda t: [call(t(2, 3), t(6))], lambda x, y: x.reshape(y.shape)),
    Op("Tensor.reshape_as", lambda t: [call(t.strided(2, 3), t(6))], lambda x, y: x.ravel()),
    Op("Tensor.expand_as", lambda t: [call(t(3), t(2, 3))], lambda x, y: x + 0 * y),
    Op("Tensor.type_as", lambda t: [call(t.index(5, 3), t(2))], lambda x, y: x.astype(y.dtype)),
    Op("Tensor.type", lambda t: [call(t(3), dg.complex128)], lambda x, _: x + 0j),
    Op("Tensor.view", lambda t: [call(t(2, 4), dg.complex128)], variant="complex"),
    Op("Tensor.view", lambda t: [call(t(2, 2), dg.float64)], dtypes="c", variant="real"),
    Op("Tensor.view", lambda t: [call(t.fixed(t(2, 2)), dg.int16)], dtypes="fi", variant="bits"),
    unary("alias_copy", np.copy),
    Op("_shape_as_tensor", lambda t: [call(t.fixed(t(2, 3)))], lambda x: np.array(x.shape)),
    # Strides and diagonals
    Op(
        "Tensor.unfold",
        lambda t: [
            call(t(5), 0, 3, 1),
            call(t.strided(5, 2), 0, 2, 3),
            call(t(2, 3), -1, 0, 2),
            call(t(0, 3), 1, 2, 1),
        ],
        lambda x, dim, size, step: sliding_window_view(x, size, dim).take(
            range(0, x.shape[dim] - size + 1, step), dim % x.ndim
        ),
        "fci",
    ),
    Op(
        "as_strided",
        lambda t: [
            call(t(2, 3), (2, 2), (1, 2)),
            call(t(3), (2, 3), (0, 1)),
            call(t(2), (0,), (9,)),
        ],
        dtypes="fc",
    ),
    Op(
        "diagonal",
        lambda t: [
            call(t(3, 2)),
            call(t.strided(2, 2, 3), 1, 0, 2),
            call(t(2, 3), -1),
            call(t(2, 2), 5),
        ],
        np.diagonal,
        "fci",
    ),
    Op("diag_embed", lambda t: [call(t(2)), call(t(2, 2), -1, 2, 0), call(t(0), 1)], dtypes="fcb"),
    Op("diag", lambda t: [call(t(2), 1), call(t(2, 3), 1)], np.diag, "fi"),
    Op("diagflat", lambda t: [call(t(2, 1), -1), call(t())], np.diagflat),
    *(
        Op(
            name,
            lambda t: [
                call(t(3, 2)),
                call(t.strided(2, 2, 3), 1),
                call(t(3, 3), -1),
                call(t(0, 2)),
            ],
            getattr(np, name),
            "fcib",
        )
        for name in ("tril", "triu")
    ),
    Op("block_diag", lambda t: [call(t(2, 1), t(2), t(), t(1, 0))], scipy.linalg.block_diag, "fi"),
    # Repetition
    Op("broadcast_to", lambda t: [call(t(2, 1), (2, 2, 3))], np.broadcast_to),
    Op("broadcast_tensors", lambda t: [call(t(2, 1), t(3), t())], np.broadcast_arrays),
    Op(
        "Tensor.repeat",
        lambda t: [call(t.strided(2, 2), (2, 1, 2)), call(t(), ()), call(t(2), (0,))],
        np.tile,
        "fi",
    ),
    Op("tile", lambda t: [call(t(2, 2), (2,))], np.tile),
    Op(
        "repeat_interleave",
        lambda t: [call(t(2, 2), 2), call(t.strided(2, 3), 2, 1), call(t(2), 0)],
        np.repeat,
    ),
    Op(
        "repeat_interleave",
        lambda t: [call(t(2, 3), dg.tensor([2, 0, 1]), 1), call(t(2), dg.tensor([2]))],
        np.repeat,
        dynamic=True,
        variant="counts",
    ),
    Op(
        "meshgrid",
        lambda t: [call(t(2), t(3), t(), indexing=order) for order in ("ij", "xy")],
        np.meshgrid,
    ),
    Op(
        "cartesian_prod",
        lambda t: [call(t(2), t(3))],
        lambda *vectors: np.array(list(itertools.product(*vectors))),
    ),
    Op(
        "combinations",
        lambda t: [call(t(4), 3), call(t(3), 2, True), call(t(2), 3), call(t(3), 1)],
        _combinations,
    ),
    # Splitting and joining
    Op("Tensor.split", lambda t: [call(t(5), 2)], _sections),
    Op("split_with_sizes", lambda t: [call(t(2, 4), [1, 0, 3], 1)], _sections),
    Op("Tensor.narrow_copy", lambda t: [call(t(2, 4), 1, 1, 2)], lambda x, *_: x[:, 1:3]),
    Op("tensor_split", lambda t: [call(t(5), 3), call(t(2, 4), [1, 9, -1], 1)], np.array_split),
    *(
        Op(name, lambda t: [call(t(2, 2, 2), 2), call(t(2, 2, 2), [1, 1])], getattr(np, name))
        for name in ("hsplit", "vsplit", "dsplit")
    ),
    *(
        Op(name, lambda t: [call(t(), t(2), t(2, 1), t(1, 2, 1))], getattr(np, name))
        for name in ("atleast_1d", "atleast_2d", "atleast_3d")
    ),
    *(
        Op(name, lambda t: [call([t(*s), t(*s)]) for s in [(), (2,), (2, 1)]], getattr(np, name))
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ),
    *(Op(name, lambda t: [call(t(2, 3))], getattr(np, name)) for name in ("flipud", "fliplr")),
    Op("rot90", lambda t: [call(t(2, 1, 3), k, (2, 0)) for k in range(-1, 3)], np.rot90),
]

_QUERIES = "ndimension itemsize nbytes is_same_size is_signed is_nonzero is_set_to is_inference"
_QUERIES += " is_pinned is_cpu is_cuda __long__ cuda nelement is_complex is_floating_point"
_IN_PLACE = "squeeze_ unsqueeze_ t_ transpose_ swapaxes_ as_strided_ resize_ resize_as_ set_"
ELSEWHERE = {
    **dict.fromkeys(["Tensor.bfloat16", "Tensor.chalf"], "amp/test_half_precision.py"),
    **{f"Tensor.{name}": "ops/test_shape.py" for name in f"{_QUERIES} {_IN_PLACE}".split()},
    **dict.fromkeys(
        ["broadcast_shapes", "result_type", "_make_dual_copy", "_fw_primal_copy"],
        "ops/test_shape.py",
    ),
}

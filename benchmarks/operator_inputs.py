"""A small and a large input for every operator.

The small one is the operator's first test sample. The large one is that sample with every
dimension stretched, unless `LARGE` has another. `UNSAMPLED` serves the operators that the tests
cover without samples.
"""

import math

import numpy as np

import dualgrad as dg
from dualgrad.core import tree
from tests.samples import OPS
from tests.samples.linalg import definite
from tests.samples.record import Maker, Op, Sample, call

#: A large operand has about SIDE * SIDE elements. A matrix to factorise has ORDER rows.
SIDE, ORDER = 512, 128
F = "nn.functional."
SINGLE = {dg.float64: dg.float32, dg.complex128: dg.complex64}
#: The spatial size of a large signal, image and volume.
EXTENTS = {1: (1024,), 2: (32, 32), 3: (10, 10, 10)}


def stretched(t, sample):
    """A sample with longer dimensions, and values in the same range."""
    largest = max(sample.tensors(), key=dg.Tensor.numel)
    factor = round((SIDE**2 / largest.numel()) ** (1 / sum(n > 1 for n in largest.shape)))

    def stretch(x):
        shape = [n * factor if n > 1 else n for n in x.shape]
        if x.dtype is dg.bool or not x.numel():
            return t.mask(*shape).to(x.dtype)
        finite = x.real[x.isfinite()]
        low, high = finite.min().item(), finite.max().item()
        if x.dtype.is_inexact:
            result = Maker(x.dtype, t.rng)(*shape, low=low, high=high)
            return t.fixed(result) if hasattr(x, "fixed") else result
        if t.dtype.is_inexact and low >= 0:  # An index.
            return t.index((high + 1) * factor, *shape)
        return dg.tensor(t.rng.choice(x.numpy().ravel(), shape))

    return sample.mapped(stretch)


def _grid(t, **limits):
    return t(SIDE, SIDE, **limits)


def _regular(t, *batch, n=ORDER):
    return t(*batch, n, n) / math.sqrt(n) + t.of(3 * np.eye(n))


def _sides(t):
    return t(ORDER, ORDER)


def _images(t, rank=2, **limits):
    return t(16, 16, *EXTENTS[rank], **limits)


def _order(t):
    return dg.tensor(t.rng.permutation(SIDE))


def _ldl(t):
    factors, pivots = dg.linalg.ldl_factor(_regular(t))
    return call(t.fixed(factors), pivots, _sides(t))


def _unpool(t, rank):
    pool = getattr(dg.functional, f"max_pool{rank}d")
    return call(*pool(_images(t, rank), 2, return_indices=True), 2)


def _cell(t, gates):
    state = [t(64, 128), t(64, 128)] if gates == 4 else t(64, 128)
    return call(t(64, 128), state, *_weights(t, gates, 128))


def _sequence(t, gates):
    state = [t(1, 16, 64), t(1, 16, 64)] if gates == 4 else t(1, 16, 64)
    return call(t(100, 16, 64), state, _weights(t, gates, 64), True, 1, 0.0, True, False, False)


def _weights(t, gates, width):
    rows = gates * width
    return [x / width for x in (t(rows, width), t(rows, width), t(rows), t(rows))]


def _ctc(t):
    return call(t(100, 16, 32).log_softmax(2), t.index(31, 16, 20) + 1, [100] * 16, [20] * 16)


def _heads(t):
    weights = t(384, 128) / 16, t(384), None, None, False, 0.0, t(128, 128), t(128)
    return call(t(64, 16, 128), t(64, 16, 128), t(64, 16, 128), 128, 4, *weights)


def _label_lists(t):
    labels = t.index(SIDE, SIDE, SIDE)
    labels[:, 8] = -1
    return call(_grid(t), labels)


def _named(table, prefix=""):
    return {prefix + name: case for names, case in table.items() for name in names.split()}


GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
SHAPE, COUNT, CHANNELS = (SIDE, SIDE), SIDE * SIDE, 16
_ARRAYS = {
    "zeros ones": lambda t: call(SHAPE),
    "full": lambda t: call(SHAPE, 1.5),
    "Tensor.new_zeros Tensor.new_ones": lambda t: call(t(2), SHAPE),
    "Tensor.new_full": lambda t: call(t(2), SHAPE, 4),
    "arange fft.fftfreq fft.rfftfreq": lambda t: call(COUNT),
    "bartlett_window blackman_window hann_window": lambda t: call(COUNT),
    "hamming_window kaiser_window": lambda t: call(COUNT),
    "rsub": lambda t: call(_grid(t), _grid(t)),
    "equal": lambda t: call(x := _grid(t), x.clone()),
    "special.zeta": lambda t: call(t.fixed(_grid(t, low=1.5, high=4)), _grid(t, low=0.5)),
    "hstack vstack dstack column_stack": lambda t: call([t(SIDE, 256), t(SIDE, 256)]),
    "block_diag": lambda t: call(t(256, 256), t(256, 256)),
    "scalar_tensor": lambda t: call(2),
    "range": lambda t: call(1, COUNT),
    "linspace logspace": lambda t: call(-1, 2, COUNT),
    "eye": lambda t: call(SIDE),
    "tril_indices triu_indices": lambda t: call(SIDE, SIDE),
    "vander linalg.vander": lambda t: call(t(SIDE, low=0.9, high=1.1)),
    "diag diagflat diag_embed": lambda t: call(t(SIDE)),
    "outer cartesian_prod": lambda t: call(t(SIDE), t(SIDE)),
    "meshgrid": lambda t: call(t(SIDE), t(SIDE), indexing="ij"),
    "combinations": lambda t: call(t(SIDE), 2),
    "kron": lambda t: call(t(32, 32), t(16, 16)),
    "inner": lambda t: call(_grid(t), _grid(t)),
    "cross linalg.cross": lambda t: call(t(COUNT // 4, 3), t(COUNT // 4, 3)),
    "Tensor.expand broadcast_to": lambda t: call(t(SIDE, 1), SHAPE),
    "broadcast_tensors": lambda t: call(t(SIDE, 1), t(SIDE)),
    "Tensor.view_as Tensor.reshape_as": lambda t: call(_grid(t), t(COUNT)),
    "Tensor.sum_to_size": lambda t: call(t(64, 64, 64), (64, 1)),
    "view_as_complex": lambda t: call(t(COUNT, 2)),
    "split Tensor.split": lambda t: call(_grid(t), 64),
    "split_with_sizes": lambda t: call(_grid(t), [1, SIDE - 1], 1),
    "narrow Tensor.narrow_copy": lambda t: call(_grid(t), 1, 1, SIDE // 2),
    "as_strided": lambda t: call(_grid(t), (SIDE, SIDE // 2), (SIDE, 2)),
    "as_strided_scatter": lambda t: call(_grid(t), t(SIDE, 64), (SIDE, 64), (SIDE, 2)),
    "slice_scatter": lambda t: call(_grid(t), t(SIDE, SIDE // 2), 1, 0, SIDE, 2),
    "diagonal_scatter": lambda t: call(_grid(t), t(SIDE)),
    "Tensor.__getitem__": lambda t: call(_grid(t), t.index(SIDE, SIDE)),
    "Tensor.__setitem__": lambda t: call(_grid(t), _order(t), _grid(t)),
    "Tensor.__getitem__-mask": lambda t: call(_grid(t), t.mask(*SHAPE)),
    "index_copy Tensor.index_copy_": lambda t: call(_grid(t), 0, _order(t), _grid(t)),
    "index_put Tensor.index_put_": lambda t: call(_grid(t), (_order(t),), _grid(t)),
    "scatter Tensor.scatter_": lambda t: call(_grid(t), 1, _grid(t).argsort(1), _grid(t)),
    "take": lambda t: call(_grid(t), t.index(COUNT, *SHAPE)),
    "take_along_dim": lambda t: call(_grid(t), t.index(SIDE, *SHAPE), 1),
    "put Tensor.put_": lambda t: call(_grid(t), t.index(COUNT, COUNT), t(COUNT), True),
    "masked_scatter": lambda t: call(_grid(t), t.mask(*SHAPE), t(COUNT)),
    "repeat_interleave-counts": lambda t: call(_grid(t), t.index(3, SIDE), 1),
    "segment_reduce": lambda t: call(_grid(t), "sum", lengths=dg.full((64,), SIDE // 64)),
    "searchsorted": lambda t: call(t(SIDE).sort().values, _grid(t)),
    "bucketize": lambda t: call(_grid(t), t(SIDE).sort().values),
    "prod": lambda t: call(_grid(t, low=0.99, high=1.01), 1),
    "cumprod": lambda t: call(_grid(t, low=0.99, high=1.01), 1),
    "cdist": lambda t: call(t(SIDE, 32), t(SIDE, 32)),
    "pdist": lambda t: call(t(SIDE // 2, 32)),
    "bincount": lambda t: call(t.index(SIDE, COUNT)),
    "histogramdd": lambda t: call(t.fixed(t(COUNT // 2, 2)), [16, 16]),
    "stft": lambda t: call(t(COUNT // 4), 256, window=t.fixed(t(256)), return_complex=True),
    "istft": lambda t: call(t(129, 1024), 256, window=t.fixed(dg.hann_window(256))),
    **{
        f"special.{name}": lambda t: call(_grid(t, low=0, high=1), 5)
        for name in dir(dg.special)
        if "polynomial" in name
    },
}
_MATRICES = {
    "linalg.inv inverse linalg.inv_ex linalg.pinv linalg.matrix_rank linalg.cond linalg.lu "
    "linalg.lu_factor linalg.lu_factor_ex linalg.qr qr geqrf linalg.eig linalg.eigvals linalg.svd "
    "svd linalg.svdvals pinverse nuclear_norm": lambda t: call(_regular(t)),
    "linalg.det det linalg.slogdet slogdet logdet": lambda t: call(_regular(t) / 3),
    "linalg.cholesky linalg.cholesky_ex cholesky linalg.eigh linalg.eigvalsh": lambda t: call(
        definite(t, ORDER, ORDER) + t.of(ORDER * np.eye(ORDER))
    ),
    "linalg.ldl_factor linalg.ldl_factor_ex": lambda t: call(t.fixed(_regular(t))),
    "linalg.ldl_solve": _ldl,
    "linalg.solve linalg.solve_ex linalg.lstsq": lambda t: call(_regular(t), _sides(t)),
    "linalg.solve_triangular": lambda t: call(_regular(t), _sides(t), upper=False),
    "triangular_solve cholesky_solve": lambda t: call(_sides(t), _regular(t)),
    "cholesky_inverse": lambda t: call(_regular(t).tril()),
    "linalg.lu_solve": lambda t: call(*dg.linalg.lu_factor(_regular(t)), _sides(t)),
    "lu_solve": lambda t: call(_sides(t), *dg.linalg.lu_factor(_regular(t))),
    "lu_unpack": lambda t: call(*dg.linalg.lu_factor(_sides(t))),
    "linalg.tensorinv": lambda t: call(_regular(t).reshape(2, -1, ORDER)),
    "linalg.tensorsolve": lambda t: call(_regular(t).reshape(ORDER, 2, -1), t(ORDER)),
    "linalg.householder_product": lambda t: call(*dg.geqrf(_sides(t))),
    "ormqr": lambda t: call(*dg.geqrf(_sides(t)), _sides(t)),
    "linalg.matrix_exp": lambda t: call(t(256, 8, 8) / 4),
    "linalg.matrix_power": lambda t: call(_regular(t) / 3, 5),
}
_LAYERS = {
    "layer_norm rms_norm": lambda t: call(_grid(t), (SIDE,), t(SIDE)),
    "group_norm": lambda t: call(_images(t), 4, t(CHANNELS), t(CHANNELS)),
    "ctc_loss": _ctc,
    "channel_shuffle pixel_shuffle pixel_unshuffle": lambda t: call(_images(t), 2),
}
_TOP_LEVEL = {
    "native_layer_norm": lambda t: call(_grid(t), (SIDE,), t(SIDE), t(SIDE), 0.1),
    "native_group_norm": lambda t: call(_images(t), t(16), t(16), 16, 16, 1024, 4, 0.1),
    "embedding_bag": lambda t: call(_grid(t), t.index(SIDE, 2048), dg.arange(0, 2048, 8)),
    "embedding": lambda t: call(_grid(t), t.index(SIDE, SIDE)),
    "bilinear": lambda t: call(t(128, 32), t(128, 32), t(32, 32, 32), t(32)),
    "convolution": lambda t: call(  # Depthwise.
        _images(t), t(16, 1, 3, 3), None, [1, 1], [1, 1], [1, 1], False, [0, 0], 16
    ),
    "conv_tbc": lambda t: call(t(1024, 16, 16), t(3, 16, 16), t(16), 1),
    "affine_grid_generator": lambda t: call(t(16, 2, 3), (16, 1, 96, 96), True),
    "grid_sampler": lambda t: call(_images(t), t(16, 32, 32, 2) / 2, 0, 1, False),
    **{f"{name}_cell": lambda t, n=n: _cell(t, n) for name, n in GATES.items()},
    **{name: lambda t, n=n: _sequence(t, n) for name, n in GATES.items()},
}
_FUNCTIONAL = {
    "one_hot": lambda t: call(t.index(SIDE, SIDE), SIDE),
    "embedding": lambda t: call(t.index(SIDE, SIDE), _grid(t)),
    "embedding_bag": lambda t: call(t.index(SIDE, 256, 8), _grid(t)),
    "scaled_dot_product_attention": lambda t: call(*t(3, 4, 4, 128, 32), is_causal=True),
    "multi_head_attention_forward": _heads,
    "multilabel_margin_loss": _label_lists,
    "multilabel_soft_margin_loss": lambda t: call(_grid(t), t.index(2, *SHAPE)),
    "pad": lambda t: call(_images(t), (2, 2, 2, 2), "reflect"),
    "unfold": lambda t: call(_images(t), 2),
    "fold": lambda t: call(t(16, 64, 31 * 31), (32, 32), 2),
    "interpolate": lambda t: call(_images(t), scale_factor=2, mode="bilinear"),
    "upsample": lambda t: call(_images(t), scale_factor=2),
    "affine_grid": lambda t: call(t(16, 2, 3), (16, 1, 96, 96), False),
    "grid_sample": lambda t: call(_images(t), t(16, 32, 32, 2) / 2, align_corners=False),
}


def _spatial(n):
    indexed = f"max_pool{n}d max_pool{n}d_with_indices"
    return {
        f"conv{n}d conv_transpose{n}d": lambda t: call(_images(t, n), t(16, 16, *[3] * n), t(16)),
        f"{indexed} avg_pool{n}d": lambda t: call(_images(t, n), 2),
        f"adaptive_max_pool{n}d adaptive_max_pool{n}d_with_indices adaptive_avg_pool{n}d": (
            lambda t: call(_images(t, n), 7)
        ),
        f"fractional_max_pool{n}d fractional_max_pool{n}d_with_indices": lambda t: call(
            _images(t, n), 2, [7] * n
        ),
        f"max_unpool{n}d": lambda t: _unpool(t, n),
        f"lp_pool{n}d": lambda t: call(_images(t, n, low=0.5), 2, 2),
    }


LARGE = _named(_ARRAYS | _MATRICES | _LAYERS | _TOP_LEVEL) | _named(
    _LAYERS | _FUNCTIONAL | _spatial(1) | _spatial(2) | _spatial(3), F
)


def _unit(t, n):
    return t.fixed(t(n, n, low=0.1, high=0.9))


def _list(t, n):
    return [t.fixed(t(n, n // 4)) for _ in range(4)]


def _with_gradients(tensors):
    for x in tensors:
        x.grad = x.clone()
    return tensors


#: From a maker and a side to a call.
UNSAMPLED = _named(
    {
        "rand randn empty": lambda t, n: call((n, n)),
        "randint": lambda t, n: call(10, (n, n)),
        "randperm": lambda t, n: call(n * n),
        "randint_like": lambda t, n: call(_unit(t, n), 10),
        "rand_like randn_like empty_like bernoulli poisson _sample_dirichlet as_tensor "
        "Tensor.uniform_ Tensor.normal_ Tensor.log_normal_ Tensor.exponential_ Tensor.cauchy_ "
        "Tensor.bernoulli_ Tensor.random_ Tensor.t_": lambda t, n: call(_unit(t, n)),
        "Tensor.geometric_": lambda t, n: call(_unit(t, n), 0.3),
        "Tensor.add_ Tensor.mul_": lambda t, n: call(_unit(t, n), t.fixed(t.of(np.ones((n, n))))),
        "normal": lambda t, n: call(_unit(t, n), _unit(t, n)),
        "binomial": lambda t, n: call(t.fixed(t.of(np.full((n, n), 20))), _unit(t, n)),
        "multinomial": lambda t, n: call(_unit(t, n), 2),
        "_standard_gamma": lambda t, n: call(t(n, n, low=0.5, high=4)),
        "nn.utils.clip_grad_norm_": lambda t, n: call(_with_gradients(_list(t, n)), 1e9),
        "tensor": lambda t, n: call([0.5] * (n * n)),
        f"{F}dropout {F}alpha_dropout": lambda t, n: call(t(n, n), 0.3, True),
        f"{F}dropout1d {F}feature_alpha_dropout": lambda t, n: call(t(4, n // 4, n), 0.3, True),
        f"{F}dropout2d": lambda t, n: call(t(2, n // 2, 2, n // 2), 0.3, True),
        f"{F}dropout3d": lambda t, n: call(t(2, n // 2, 2, 1, n // 2), 0.3, True),
        f"{F}gumbel_softmax": lambda t, n: call(t(n, n)),
        "_foreach_add _foreach_mul": lambda t, n: call(_list(t, n), _list(t, n)),
        "_foreach_addcmul _foreach_addcdiv": lambda t, n: call(*(_list(t, n) for _ in range(3))),
        "_foreach_norm _foreach_max nn.utils.get_total_norm": lambda t, n: call(_list(t, n)),
    }
)


def _in_single_precision(sample):
    def convert(x):
        result = x.to(SINGLE.get(x.dtype, x.dtype))
        result.grad = None if x.grad is None else convert(x.grad)
        return Maker.fixed(result) if hasattr(x, "fixed") else result

    leaves = tree.tree_map(
        lambda x: SINGLE.get(x, x) if isinstance(x, dg.dtype) else x, (sample.args, sample.kwargs)
    )
    return Sample(*leaves).mapped(convert)


def operators():
    """One record for each operator, and for each variant that has a large input of its own."""
    sampled = [op for op in OPS if not op.variant or str(op) in LARGE]
    unsampled = [Op(name, lambda t, case=case: [case(t, 4)]) for name, case in UNSAMPLED.items()]
    return [*{str(op): op for op in reversed(sampled)}.values()][::-1] + unsampled


def inputs(op, size):
    """The arguments of one call."""
    letter = op.dtypes[0]
    t = Maker({"f": dg.float64, "c": dg.complex128, "i": dg.int64, "b": dg.bool}[letter], 0)
    first = op.samples(letter)[0]
    if size == "small":
        sample = call(t(3, 2)) if op.name == "pinverse" else first
    elif op.name in UNSAMPLED:
        sample = UNSAMPLED[op.name](t, SIDE)
    else:
        sample = LARGE[str(op)](t) if str(op) in LARGE else stretched(t, first)
    return _in_single_precision(sample)

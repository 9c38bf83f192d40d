"""`gradcheck` and `gradgradcheck`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.autograd import forward_ad
from dualgrad.autograd.reverse import grad
from dualgrad.core import tree
from dualgrad.core.generator import Generator
from dualgrad.core.grad_mode import enable_grad
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array
from dualgrad.ops.random.basic import randn


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def _flat(tensors: Sequence[Tensor]) -> Array:
    """All elements as real numbers, two for each complex one."""
    arrays = [np.array(x._data, np.promote_types(x._data.dtype, "f8")).ravel() for x in tensors]
    return np.concatenate([array.view(np.float64) for array in arrays] or [np.zeros(0)])


def _shaped(vector: Array, like: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of `_flat`."""
    ends = np.cumsum([x.numel() * (1 + x.is_complex()) for x in like])
    return [
        wrap(part.view("c16" if x.is_complex() else "f8").reshape(x.shape).astype(x._data.dtype))
        for part, x in zip(np.split(vector, ends[:-1]), like, strict=True)
    ]


def _directions(size: int, fast: bool) -> Array:
    return np.random.default_rng(size).standard_normal((1, size)) if fast else np.eye(size)


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compare the derivatives of `func` at `inputs` with central differences."""
    args = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    places = [i for i, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]
    if not places:
        raise ValueError("gradcheck: no input requires grad, so there is nothing to check")
    xs = [args[i] for i in places]

    def call(values: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(places, values, strict=True))
        found = tree.leaves(func(*[given.get(i, x) for i, x in enumerate(args)]))
        return [y for y in found if isinstance(y, Tensor) and y.dtype.is_inexact]

    def at(vector: Array) -> list[Tensor]:
        return [x.requires_grad_() for x in _shaped(vector, xs)]

    def pushed(direction: Array) -> Array:
        with forward_ad.dual_level():
            ys = call(list(map(forward_ad.make_dual, at(point), _shaped(direction, xs))))
            pairs = [forward_ad.unpack_dual(y) for y in ys]
            return _flat([y.new_zeros(y.shape) if t is None else t for y, t in pairs])

    def pulled(weights: Array) -> Array:
        pairs = [p for p in zip(ys, _shaped(weights, ys), strict=True) if p[0].requires_grad]
        if not pairs:
            return np.zeros_like(point)
        outputs, seeds = zip(*pairs, strict=True)
        return _flat(grad(outputs, leaves, seeds, retain_graph=True, materialize_grads=True))

    point = _flat(xs)
    ys = call(leaves := at(point))
    right, left = _directions(point.size, fast_mode), _directions(_flat(ys).size, fast_mode)
    shape = (len(right), left.shape[1])
    steps = [_flat(call(at(point + eps * v))) - _flat(call(at(point - eps * v))) for v in right]
    numerical = np.reshape(steps, shape) / (2 * eps)
    found = {}
    if check_backward_ad:
        rows = np.reshape([pulled(u) for u in left], (len(left), point.size))
        found["reverse"] = (right @ rows.T, numerical @ left.T)
    if check_forward_ad:
        found["forward"] = (np.reshape([pushed(v) for v in right], shape), numerical)
    for mode, (got, want) in found.items():
        if not np.allclose(got, want, rtol, atol):
            if raise_exception:
                raise GradcheckError(f"{mode} mode gives\n{got}\nand finite differences\n{want}")
            return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` on the gradient of `func`, as a function of the inputs and the cotangents."""
    args = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)

    def outputs(values: Sequence[Any]) -> list[Tensor]:
        return [y for y in tree.leaves(func(*values)) if isinstance(y, Tensor) and y.requires_grad]

    def gradient(*values: Any) -> tuple[Tensor, ...]:
        xs, seeds = values[: len(args)], values[len(args) :]
        wanted = [x for x in xs if isinstance(x, Tensor) and x.requires_grad]
        return grad(outputs(xs), wanted, seeds, create_graph=True, materialize_grads=True)

    if grad_outputs is None:
        source = Generator()
        grad_outputs = [randn(y.shape, dtype=y.dtype, generator=source) for y in outputs(args)]
    seeds = [seed.detach().requires_grad_() for seed in tree.leaves(grad_outputs)]
    modes = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradient, (*args, *seeds), **modes, **options)

"""Differences and integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints, resized, wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, Operand, Scalar
from dualgrad.ops import promotion
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.splitting import along, existing_dim, subscript

_OfPairs = Callable[[Tensor, Tensor, Operand], Tensor]


def _fused_unless_recorded(function: _OfPairs) -> _OfPairs:
    """A fused call would save the samples, which the plain one leaves free to change."""
    native = fused()(function)

    def call(before: Tensor, after: Tensor, width: Operand) -> Tensor:
        is_recorded = before.requires_grad or (isinstance(width, Tensor) and width.requires_grad)
        return (function if is_recorded else native)(before, after, width)

    return call


def _part(input: Tensor, dim: int, start: int | None, stop: int | None) -> Tensor:
    return subscript(input, along(dim, slice(start, stop)))


def _neighbours(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _part(input, dim, None, -1), _part(input, dim, 1, None)


def _steps(input: Tensor, dim: int) -> Tensor:
    before, after = _neighbours(input, dim)
    return after != before if input.dtype is dtypes.bool_ else after - before


@operator(METHOD | OUT)
@numpy_keywords
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, after extending the dimension."""
    dim = existing_dim("diff", input, dim)
    if n < 0:
        raise RuntimeError(f"diff: n cannot be negative, got {n}")
    parts, shape = [x for x in (prepend, input, append) if x is not None], input._data.shape
    if len(parts) > 1 and any(
        x.ndim != len(shape) or resized(x.shape, dim, shape[dim]) != shape for x in parts
    ):
        raise RuntimeError(
            f"diff: prepend and append may differ from the input only along dim {dim}, "
            f"got shapes {[x._data.shape for x in parts]}"
        )
    if not n:
        return input.clone()
    result = cat(parts, dim) if len(parts) > 1 else input
    for _ in range(min(n, result._data.shape[dim] or 1)):
        result = _steps(result, dim)
    return result


@_fused_unless_recorded
def _chords(before: Tensor, after: Tensor, width: Operand) -> Tensor:
    return (after - before) / width


def _slope(input: Tensor, spacing: Operand, dim: int, edge_order: int) -> Tensor:
    """The slope of the parabola through each point and its neighbours."""
    size = input._data.shape[dim]
    if size <= edge_order:
        raise RuntimeError(
            f"gradient: edge_order {edge_order} needs more points than the {size} along dim {dim}"
        )
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != (size,):
            raise RuntimeError(
                f"gradient: dim {dim} needs {size} coordinates, got shape {spacing._data.shape}"
            )
        widths = _steps(spacing, 0).reshape(resized((1,) * input.ndim, dim, size - 1))
        chords = _steps(input, dim) / widths
        left, right = _neighbours(widths, dim)
        before, after = _neighbours(chords, dim)
        inner = (before * right + after * left) / (left + right)
        first, last = _part(chords, dim, 0, 1), _part(chords, dim, -1, None)
    else:
        inner = _chords(_part(input, dim, 0, -2), _part(input, dim, 2, None), 2 * spacing)
        first = _chords(_part(input, dim, 0, 1), _part(input, dim, 1, 2), spacing)
        last = _chords(_part(input, dim, -2, -1), _part(input, dim, -1, None), spacing)
    if edge_order == 2:  # A parabola's chord has the mean of the slopes at its ends.
        first, last = 2 * first - _part(inner, dim, 0, 1), 2 * last - _part(inner, dim, -1, None)
    return cat([first, inner, last], dim)


@operator()
@numpy_keywords
def gradient(
    input: Tensor,
    *,
    spacing: Operand | Sequence[Operand] | None = None,
    dim: Dims | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """The slope of a sampled function along each dimension, by central differences.

    `spacing` is the distance between samples, or for each dimension a distance or the coordinates.
    At the ends, the estimate is of order `edge_order`.
    """
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    if input.dtype in (dtypes.bool_, dtypes.uint8):
        raise RuntimeError(f"gradient: {input.dtype} cannot hold differences; use .float()")
    dims = list(range(input.ndim))
    if dim is not None:
        wrap_dims("gradient", dim, input.ndim)  # Refuses a repeated one.
        dims = [existing_dim("gradient", input, d) for d in as_ints("gradient", dim)]
    if not isinstance(spacing, Sequence):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if len(spacing) != len(dims):
        raise RuntimeError(f"gradient: {len(dims)} dims need as many spacings, got {len(spacing)}")
    return tuple([_slope(input, h, d, edge_order) for h, d in zip(spacing, dims, strict=True)])


@_fused_unless_recorded
def _trapezoids(before: Tensor, after: Tensor, half_width: Operand) -> Tensor:
    return (before + after) * half_width


def _areas(
    name: str, y: Tensor, x: Tensor | None, dx: Scalar | None, dim: int
) -> tuple[Tensor, int]:
    """The area of each trapezoid, and the dimension that they lie along."""
    if x is not None and dx is not None:
        raise TypeError(f"{name}: pass x or dx, not both")
    if (dtype := y.dtype) is dtypes.bool_ or (x is not None and x.dtype is dtypes.bool_):
        raise RuntimeError(f"{name}: booleans cannot be integrated; use .float()")
    dim = existing_dim(name, y, dim, IndexError)
    size, from_end = y._data.shape[dim], dim - y._data.ndim
    if x is None:
        y = y if dtype.is_inexact else y.to(promotion.inexact(dtype))
        half: Operand = (1 if dx is None else dx) / 2
    else:
        dtype = promotion.inexact(dtypes.promote_types(x.dtype, y.dtype))
        if x.ndim == 1:
            x = x.reshape(len(x), *[1] * (-from_end - 1))
        if x.ndim < -from_end or x.shape[from_end] != size:
            raise RuntimeError(
                f"{name}: x needs a point for each of the {size} values along dim {dim} of y, "
                f"got shape {x._data.shape}"
            )
        y, half = y.to(dtype), _steps(x, wrap_dim(name, from_end, x.ndim)).to(dtype) / 2
    return _trapezoids(*_neighbours(y, dim), half), from_end


@operator(names="trapezoid trapz")
@numpy_keywords
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Tensor:
    """The integral of samples at the points `x`, or `dx` apart, by the trapezoid rule."""
    areas, dim = _areas("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


@operator()
@numpy_keywords
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Tensor:
    """Like `trapezoid`, from the first point to each of the others."""
    areas, dim = _areas("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)

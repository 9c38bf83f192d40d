"""NumPy's reductions, scans and order statistics."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import dualgrad as dg
from dualgrad.core.tensor import Tensor
from dualgrad.numpy_api.bridge import Function, Unmapped, as_operand, cast, promoted
from dualgrad.numpy_api.table import Axes, along, axes_of, floating, implements


def reduced(operator: Function, a: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """Apply `operator(tensor, dim)` over any number of axes, none included, merged into one."""
    axes = axes_of(axis, a.ndim)
    if len(axes) == 1:
        result: Tensor = operator(a, axes[0])
    else:
        kept = [i for i in range(a.ndim) if i not in axes]
        shape = [*(a.shape[i] for i in kept), math.prod(a.shape[i] for i in axes)]
        result = operator(a.permute([*kept, *axes]).reshape(shape), len(kept))
    if keepdims:
        return result.reshape([1 if i in axes else size for i, size in enumerate(a.shape)])
    return result


def _total(operator: Function, *functions: Function, mean: bool = False) -> Function:
    @implements(*functions)
    def total(a: Tensor, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        (a,) = promoted([cast(a, dtype)], floating=mean)
        return cast(reduced(operator, a, axis, keepdims), dtype)

    return total


def _selection(operator: Function, *functions: Function, mean: bool = False) -> Function:
    @implements(*functions)
    def selection(a: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reduced(operator, promoted([a], floating=mean)[0], axis, keepdims)

    return selection


def _scan(operator: Function, function: Function) -> Function:
    @implements(function)
    def scan(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
        return cast(operator(*along(cast(a, dtype), axis)), dtype)

    return scan


def _spread(operator: Function, function: Function) -> None:
    @implements(function, convert=floating)
    def spread(
        a: Tensor,
        axis: Axes = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: Any = 0,
    ) -> Tensor:
        lost = ddof or correction
        return reduced(lambda x, dim: operator(x, dim, correction=lost), a, axis, keepdims)


sum = _total(dg.sum, np.sum)
prod = _total(dg.prod, np.prod)
_total(dg.nansum, np.nansum)
_total(dg.mean, np.mean, mean=True)
_total(dg.nanmean, np.nanmean, mean=True)
max = _selection(dg.amax, np.max, np.amax)
min = _selection(dg.amin, np.min, np.amin)
all = _selection(lambda x, dim: x.bool().all(dim), np.all)
any = _selection(lambda x, dim: x.bool().any(dim), np.any)
logsumexp = _selection(dg.logsumexp, mean=True)
_selection(lambda x, dim: x.amax(dim) - x.amin(dim), np.ptp)
_selection(lambda x, dim: (x.byte() if x.dtype is dg.bool else x).argmax(dim), np.argmax)
_selection(lambda x, dim: (x.byte() if x.dtype is dg.bool else x).argmin(dim), np.argmin)
_selection(dg.count_nonzero, np.count_nonzero)
_selection(lambda x, dim: x.quantile(0.5, dim), np.median, mean=True)
cumsum = _scan(dg.cumsum, np.cumsum)
cumprod = _scan(dg.cumprod, np.cumprod)
_spread(dg.var, np.var)
_spread(dg.std, np.std)


@implements(np.average, convert=floating)
def average(a: Tensor, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    if weights is None:
        return reduced(dg.mean, a, axis, keepdims)
    a, weights = promoted([a, weights])
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise Unmapped(f"weights of shape {tuple(weights.shape)}")
        weights = weights.expand(a.movedim(axis, -1).shape).movedim(-1, axis)
    return reduced(dg.sum, a * weights, axis, keepdims) / reduced(dg.sum, weights, axis, keepdims)


@implements(np.quantile, convert=floating)
def quantile(a: Tensor, q: Tensor, axis: int | None = None) -> Tensor:
    a, axis = along(a, axis)
    return a.quantile(q.reshape(-1), axis).reshape(q.shape + a.shape[:axis] + a.shape[axis + 1 :])


@implements(np.percentile)
def percentile(a: Tensor, q: Any, axis: int | None = None) -> Tensor:
    a, q = floating([a, q])
    return quantile(a, q / 100, axis)


@implements(np.sort)
def sort(a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    a, axis = along(a, axis)
    return a.sort(dim=axis, stable=True).values


@implements(np.argsort)
def argsort(a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    a, axis = along(a, axis)
    return a.argsort(dim=axis, stable=True)


@implements(np.searchsorted, convert=promoted)
def searchsorted(a: Tensor, v: Tensor, side: str = "left") -> Tensor:
    return dg.searchsorted(a, v, side=side)


@implements(np.diff)
def diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    return a.diff(n, axis)


@implements(np.trapezoid)
def trapezoid(y: Tensor, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    y, spacing = floating([y, dx if x is None else x])
    if x is not None:
        return dg.trapezoid(y, spacing, dim=axis)
    if spacing.ndim:
        raise Unmapped("an array for dx")
    return dg.trapezoid(y, dim=axis) * spacing


@implements(np.gradient, convert=floating)
def gradient(f: Tensor, *spacing: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    axes = axes_of(axis, f.ndim)
    steps = [cast(as_operand(x), f.real.dtype) for x in spacing or [1]]
    steps *= len(axes) if len(steps) == 1 else 1
    slopes = [
        dg.gradient(f, spacing=[step], dim=dim, edge_order=edge_order)[0]
        if step.ndim
        else dg.gradient(f, dim=dim, edge_order=edge_order)[0] / step
        for dim, step in zip(axes, steps, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.cov)
def cov(m: Tensor, *, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tensor:
    m = m.to(dg.promote_types(m.dtype, dg.float64))
    return dg.cov(m if rowvar else m.t(), correction=int(not bias) if ddof is None else ddof)

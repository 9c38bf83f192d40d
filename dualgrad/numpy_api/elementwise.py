"""NumPy's functions, other than ufuncs, that work on each element or on a few neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

import dualgrad as dg
from dualgrad.core.tensor import Tensor
from dualgrad.numpy_api import shapes
from dualgrad.numpy_api.bridge import Unmapped, promoted
from dualgrad.numpy_api.table import floating, implements

implements(np.real)(lambda val: val.real)
implements(np.imag)(lambda val: val.imag if val.is_complex() else dg.zeros_like(val))
implements(np.sinc)(lambda x: floating([x])[0].sinc())
implements(np.i0)(lambda x: floating([x])[0].i0())
implements(np.allclose)(lambda a, b, *args, **kwargs: bool(np.isclose(a, b, *args, **kwargs).all()))


@implements(np.angle, convert=floating)
def angle(z: Tensor, deg: bool = False) -> Tensor:
    return z.angle().rad2deg() if deg else z.angle()


@implements(np.round, np.around)
def round(a: Tensor, decimals: int = 0) -> Tensor:
    if not a.is_floating_point():
        raise Unmapped(f"it for {a.dtype}")
    return a.round(decimals=decimals)


@implements(np.clip)
def clip(
    a: Tensor, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    limits = {"min": min if a_min is None else a_min, "max": max if a_max is None else a_max}
    limits = {side: limit for side, limit in limits.items() if limit is not None}
    a, *bounds = promoted([a, *limits.values()])
    return a.clamp(**dict(zip(limits, bounds, strict=True))) if bounds else a.clone()


@implements(np.nan_to_num)
def nan_to_num(x: Tensor, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    return x.nan_to_num(nan, posinf, neginf)


@implements(np.isclose, convert=floating)
def isclose(
    a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    return dg.isclose(a, b, rtol, atol, equal_nan)


@implements(np.array_equal, convert=promoted)
def array_equal(a1: Tensor, a2: Tensor) -> bool:
    return dg.equal(a1, a2)


@implements(np.polyval, convert=promoted)
def polyval(p: Tensor, x: Tensor) -> Tensor:
    total = dg.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.interp)
def interp(x: Tensor, xp: Tensor, fp: Tensor, left: Any = None, right: Any = None) -> Tensor:
    if xp.ndim != 1 or xp.shape != fp.shape or len(xp) < 2:
        raise Unmapped("xp and fp unless they are vectors of one length, at least 2")
    x, xp, fp = x.double(), xp.double(), fp.to(dg.promote_types(fp.dtype, dg.float64))
    upper = dg.searchsorted(xp, x, right=True).clamp(1, len(xp) - 1)
    below, above = x < xp[0], x > xp[-1]
    start, width = xp[upper - 1], xp[upper] - xp[upper - 1]
    # Outside the table and between equal points, no infinity may reach the derivative.
    offset = dg.where(below | above, 0, x - start)
    weight = dg.where(width == 0, 1, offset / width.masked_fill(width == 0, 1))
    inside = fp[upper - 1] + weight * (fp[upper] - fp[upper - 1])
    inside = dg.where(below, fp[0] if left is None else left, inside)
    return dg.where(above, fp[-1] if right is None else right, inside)


@implements(np.convolve, convert=promoted)
def convolve(a: Tensor, v: Tensor, mode: str = "full") -> Tensor:
    if a.ndim != 1 or v.ndim != 1 or mode not in ("full", "same", "valid") or not len(a) * len(v):
        raise Unmapped(f"mode={mode!r} on shapes {tuple(a.shape)} and {tuple(v.shape)}")
    long, short = (a, v) if len(a) >= len(v) else (v, a)
    n = len(short)
    widths = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
    windows: Tensor = shapes.pad(long, widths).unfold(0, n, 1)
    return windows @ short.flip(0)

"""The linear recurrence behind `logcumsumexp` and the derivatives of products.

Its own derivatives are recurrences again and never divide, so they are exact at zeros to any order.
"""

from __future__ import annotations

import numpy as np

from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import primitive


def _step_by_step(factors: Array, totals: Array, guarded: bool) -> None:
    """Advance all lanes together."""
    for factor, previous, total in zip(factors[1:], totals, totals[1:], strict=False):
        total += np.where(factor == 0, 0, factor * previous) if guarded else factor * previous


def _lane_by_lane(factors: Array, totals: Array) -> None:
    """Each lane is a bidiagonal system, which BLAS solves by substitution."""
    from scipy.linalg import get_blas_funcs

    solve = get_blas_funcs("tbsv", (totals,))
    band = np.zeros((2, len(totals)), solve.dtype, order="F")
    for factor, total in zip(factors.T, totals.T, strict=True):
        band[1, :-1] = -factor[1:]
        total[...] = solve(1, band, total, lower=1, diag=1)


@primitive(ALONG_DIMS)
def recur(factors: Array, terms: Array, dim: int, reverse: bool) -> Array:
    """`result[i] = factors[i] * result[i - 1] + terms[i]`, for operands of one shape and dtype.

    With `reverse` it is the transpose: `result[i] = factors[i + 1] * result[i + 1] + terms[i]`.
    A zero factor starts afresh, even after an infinity.
    """
    if not terms.size:
        return terms.copy()
    factors, terms = factors.swapaxes(0, dim), terms.swapaxes(0, dim)
    if reverse:
        factors, terms = np.concatenate([factors[:1], factors[:0:-1]]), terms[::-1]
    size = len(terms)
    factors, totals = factors.reshape(size, -1), terms.copy().reshape(size, -1)
    if size > 16 + 4 * totals.shape[1]:
        _lane_by_lane(factors, totals)
    else:
        _step_by_step(factors, totals, guarded=False)
    if not np.isfinite(totals[-1]).all() and not factors[1:].all():
        totals = terms.copy().reshape(size, -1)
        _step_by_step(factors, totals, guarded=True)
    return np.ascontiguousarray(
        totals.reshape(terms.shape)[:: -1 if reverse else 1].swapaxes(0, dim)
    )

"""The linear recurrence behind `logcumsumexp` and the derivatives of products.

Its own derivatives are recurrences again and never divide, so they are exact at zeros to any order.
In the helpers, each row is a lane, and `links[:, i]` leads from element `i` to the next.
"""

from __future__ import annotations

import numpy as np

from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import primitive


def _in_step(links: Array, terms: Array) -> Array:
    """Advance many lanes together."""
    totals = terms.T.copy()
    for link, previous, total in zip(links.T.copy(), totals, totals[1:], strict=False):
        total += link * previous
    return totals.T


def _by_substitution(links: Array, terms: Array) -> Array:
    """The lanes, end to end, make one bidiagonal system for BLAS."""
    from scipy.linalg import get_blas_funcs

    solve = get_blas_funcs("tbsv", (terms,))
    band = np.zeros((*terms.shape, 2), solve.dtype)
    band[:, :-1, 1] = -links
    totals = solve(1, band.reshape(-1, 2).T, terms.reshape(-1), lower=1, diag=1)
    return totals.reshape(terms.shape).astype(terms.dtype, copy=False)


def _by_doubling(links: Array, terms: Array) -> Array:
    """Slower, but it carries no infinity or NaN across a zero link or into the next lane."""
    totals, linked, reach = terms.copy(), links != 0, 1
    while links.size:
        totals[:, reach:] += np.where(linked, links * totals[:, :-reach], 0)
        links = links[:, reach:] * links[:, :-reach]
        linked = linked[:, reach:] & linked[:, :-reach]
        reach *= 2
    return totals


@primitive(ALONG_DIMS)
def recur(factors: Array, terms: Array, dim: int, reverse: bool) -> Array:
    """`result[i] = factors[i] * result[i - 1] + terms[i]`, for operands of one shape and dtype.

    With `reverse` it is the transpose: `result[i] = factors[i + 1] * result[i + 1] + terms[i]`.
    A zero factor starts afresh, even after an infinity.
    """
    if not terms.size:
        return terms.copy()
    moved, step = terms.swapaxes(dim, -1), -1 if reverse else 1
    lanes = moved.reshape(-1, moved.shape[-1])[:, ::step]
    links = factors.swapaxes(dim, -1).reshape(lanes.shape)[:, 1:][:, ::step]
    totals = (_in_step if len(lanes) >= 256 else _by_substitution)(links, lanes)
    if not np.isfinite(totals[:, -1]).all():
        totals = np.where(np.isfinite(totals), totals, _by_doubling(links, lanes))
    return np.ascontiguousarray(totals[:, ::step].reshape(moved.shape).swapaxes(dim, -1))

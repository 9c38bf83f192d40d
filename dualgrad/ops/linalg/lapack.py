"""Calling LAPACK and BLAS on stacks of matrices, for the kernels of this package.

A kernel's parameter `caller` names the operator to blame for a singular or indefinite matrix. If it
is empty the kernel does not raise, and leaves the infinities and NaNs that arithmetic gives.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from dualgrad.core.types import Array, Shape

#: Up to this many elements in one matrix, NumPy's wrapper of a routine costs much of the time.
_SMALL = 1024
_DOUBLE = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}
_SINGLE = {"f": np.dtype(np.float32), "c": np.dtype(np.complex64)}


class LinAlgError(RuntimeError):
    """A matrix is singular or indefinite, or its decomposition cannot be computed."""


@cache
def routine(name: str, dtype: np.dtype[Any]) -> Any:
    """A bare routine. SciPy's own wrappers cost more than the work on a small matrix."""
    from scipy.linalg import blas, lapack

    prefix = {"f": "s", "d": "d", "F": "c", "D": "z"}[dtype.char]
    return getattr(lapack, prefix + name, None) or getattr(blas, prefix + name)


def is_one_small(matrices: Array) -> bool:
    """Whether a stack is just one matrix, and better off with a bare routine than with NumPy."""
    return matrices.ndim == 2 and 0 < matrices.size <= _SMALL


def in_double(name: str, matrix: Array, *args: Any) -> list[Array]:
    """A routine's results, computed and failing as NumPy's own. `like` rounds them as it does."""
    *results, info = routine(name, _DOUBLE[matrix.dtype.kind])(matrix, *args)
    if info:
        raise np.linalg.LinAlgError
    return list(results)


def like(matrix: Array, *results: Array) -> tuple[Array, ...]:
    """Real or complex results in the precision of a matrix."""
    dtypes = _SINGLE if matrix.dtype.char in "fF" else _DOUBLE
    return tuple([each.astype(dtypes[each.dtype.kind], "C", copy=False) for each in results])


def widened(matrices: Array) -> Array:
    """In double precision."""
    return matrices.astype(_DOUBLE[matrices.dtype.kind], copy=False)


@lru_cache(64)
def _on_or_below(rows: int, columns: int, diagonal: int) -> Array:
    return np.tri(rows, columns, diagonal, bool)


def triangle(matrices: Array, upper: bool) -> Array:
    """With zeros beyond the diagonal. NumPy would make a small mask anew each time."""
    rows, columns = matrices.shape[-2:]
    if rows * columns > 16 * _SMALL:
        return np.triu(matrices) if upper else np.tril(matrices)
    mask = _on_or_below(rows, columns, -upper)
    return np.where(mask, 0, matrices) if upper else np.where(mask, matrices, 0)


def count(matrices: Array) -> int:
    """The number of matrices in a stack."""
    return math.prod(matrices.shape[:-2])


def all_finite(array: Array) -> bool:
    """Whether there is no infinity and no NaN."""
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


def each_matrix(
    function: Callable[..., tuple[Array, ...]],
    stacks: Sequence[Array],
    *results: tuple[Shape, Any],
) -> tuple[Array, ...]:
    """Map a function over broadcast stacks. `results` has each result's shape and dtype."""
    filled = 0 not in [stack.size for stack in stacks]  # LAPACK refuses empty matrices.
    batches = {stack.shape[:-2] for stack in stacks if stack.ndim > 2}
    if filled and not batches:
        return function(*stacks)
    batch = np.broadcast_shapes(*batches) if len(batches) != 1 else next(iter(batches))
    if len(batches) > 1:
        stacks = [np.broadcast_to(stack, batch + stack.shape[-2:]) for stack in stacks]
    outputs = tuple([np.zeros(batch + shape, dtype) for shape, dtype in results])
    for index in itertools.product(*map(range, batch)) if filled else ():
        try:
            values = function(*[stack[index] if stack.ndim > 2 else stack for stack in stacks])
        except LinAlgError as error:
            raise LinAlgError(f"{error} (at index {list(index)} of the batch)") from None
        for i, value in enumerate(values):
            outputs[i][index] = value
    return outputs


def solve_each(solve: Callable[[Array, Array], Array], matrices: Array, sides: Array) -> Array:
    """Map a solver over stacks. One matrix solves for all of its right-hand sides at once."""
    if matrices.ndim == sides.ndim == 2 and sides.size:
        return solve(matrices, sides)
    if count(matrices) != 1 or not sides.size:
        result = (sides.shape[-2:], sides.dtype)
        return each_matrix(lambda a, b: (solve(a, b),), (matrices, sides), result)[0]
    rows, size = sides.mT, sides.shape[-2]
    solved = solve(matrices.reshape(size, size), rows.reshape(-1, size).T)
    return solved.T.reshape((1,) * (matrices.ndim - sides.ndim) + rows.shape).mT


def pivoted_lu(matrix: Array, caller: str) -> tuple[Array, Array]:
    """The packed LU factors of one matrix, and its row swaps counted from 0."""
    factors, pivots, info = routine("getrf", matrix.dtype)(matrix)
    if info and caller:
        raise LinAlgError(
            f"{caller}: the matrix is singular, since pivot {info} is zero; "
            "linalg.lstsq and linalg.pinv take singular matrices"
        )
    return factors, pivots


def solve_by_elimination(input: Array, other: Array, caller: str) -> Array:
    """`X` such that `input @ X = other`."""
    if count(input) > 1:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.solve(input, other)
    gesv, getrs = routine("gesv", input.dtype), routine("getrs", input.dtype)

    def solve(a: Array, b: Array) -> Array:
        # Only `getrs` goes on after a zero pivot, but it wakes OpenBLAS's threads at any size.
        _, _, solution, singular = gesv(a, b)
        return getrs(*pivoted_lu(a, caller), b)[0] if singular else solution

    return solve_each(solve, input, other)


def decompose(caller: str, function: Callable[..., Any], matrices: Array, *args: Any) -> Any:
    """Run an iterative decomposition, which might hang or lie if an element were not finite."""
    if not all_finite(matrices):
        raise LinAlgError(f"{caller}: the matrix holds an infinity or a NaN; it must be finite")
    try:
        return function(matrices, *args)
    except np.linalg.LinAlgError:
        raise LinAlgError(f"{caller}: the iteration did not converge; rescale the matrix") from None

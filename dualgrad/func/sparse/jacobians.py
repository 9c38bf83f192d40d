"""Sparse Jacobians and Hessians: columns that share no row get one colour, and one tangent."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dualgrad.autograd.batching import Batching
from dualgrad.compiler import compile
from dualgrad.core import tree
from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array
from dualgrad.func.derivatives import Argnums, choose_arguments, grad, jvp
from dualgrad.func.jacobians import real_leaves, split_like
from dualgrad.func.sparse.trace import TangentTrace
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.shape.joining import cat

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NAME = "sparse_jacobian"
#: How many patterns a function keeps, for its different shapes and branches.
_KEPT = 8
#: How often one call may find that the program is another than it was just before.
_ATTEMPTS = 4


def _push(
    func: Callable[..., Any],
    argnums: Argnums,
    args: tuple[Any, ...],
    kwargs: Any,
    colours: Tensor,
    count: int,
    refusal: str | None = None,
) -> tuple[Tensor, TangentTrace]:
    """For each of `count` colours the sum of its columns, and the steps that this took."""
    partial, chosen = choose_arguments(_NAME, func, argnums, args, kwargs)
    # The function may write to its arguments, and may have to be called again.
    inputs = [x.clone() for x in tree.leaves(chosen)]
    check_fits(_NAME, (count, len(colours)), inputs[0].dtype)
    seeds = (iota(count)[:, None] == colours).to(inputs[0].dtype)
    with Batching(count, "same") as batch:
        seed = batch.row(seeds)
        with TangentTrace(inputs, seed, refusal) as trace:
            parts = zip(split_like(seed, 0, inputs), inputs, strict=True)
            tangents = tree.with_leaves(chosen, [part.to(x.dtype) for part, x in parts])
            _, pushed = jvp(partial, tree.with_leaves(chosen, inputs), tangents)
            flat = cat([each.reshape(-1) for each in real_leaves(_NAME, pushed)])
            trace.keep_only(flat)
        return batch.stacked(flat), trace


def _compressed(*arguments: Any) -> tuple[Tensor, str, list[Tensor]]:
    sums, trace = _push(*arguments)
    return sums.detach(), *trace.summary()


def _columns(func: Callable[..., Any], argnums: Argnums, args: tuple[Any, ...]) -> int:
    if levels := current_mode().interpreter.levels:
        raise RuntimeError(
            f"{_NAME}: a SciPy array cannot go through {levels[-1].name}; use jacfwd"
        )
    _, chosen = choose_arguments(_NAME, func, argnums, args, {})
    if not (leaves := real_leaves(_NAME, chosen)):
        raise RuntimeError(f"{_NAME}: the arguments at argnums={argnums} hold no tensor")
    return sum(x.numel() for x in leaves)


def _one_colour(columns: int) -> tuple[Tensor, int]:
    return wrap(np.zeros(columns, np.int64)), 1


def _pattern(sums: Tensor, trace: TangentTrace, columns: int) -> csr_array[np.bool]:
    from dualgrad.func.sparse.links import pattern_of  # It loads SciPy.

    pattern: csr_array[np.bool] = pattern_of(trace, (sums.shape[1], columns))
    return pattern


def colour_columns(pattern: csr_array[np.bool]) -> Array:
    """For each column, the first colour that no earlier column with a row in common has."""
    by_column = pattern.tocsc()
    rows, taken, colours = by_column.indices.tolist(), [0] * pattern.shape[0], []
    for start, stop in itertools.pairwise(by_column.indptr.tolist()):
        own, forbidden = rows[start:stop], 0  # Sets of colours are the bits of integers.
        for row in own:
            forbidden |= taken[row]
        first_free = ~forbidden & (forbidden + 1)
        for row in own:
            taken[row] |= first_free
        colours.append(first_free.bit_length() - 1)
    return np.array(colours, np.int64)


class _Plan:
    """The pattern of one program, its colouring, and where each entry is among the sums."""

    def __init__(self, sums: Tensor, trace: TangentTrace, columns: int) -> None:
        self.text, self.indices = trace.summary()
        self.pattern = pattern = _pattern(sums, trace, columns)
        colours, rows = colour_columns(pattern), np.arange(pattern.shape[0])
        self.colouring = wrap(colours), int(colours.max(initial=0)) + 1
        self.places = colours[pattern.indices] * len(rows) + rows.repeat(np.diff(pattern.indptr))

    def fits(self, sums: Tensor, text: str, indices: list[Tensor]) -> bool:
        same = text == self.text and sums.shape[1] == self.pattern.shape[0]
        pairs = zip(indices, self.indices, strict=True)
        return same and all(np.array_equal(a._data, b._data) for a, b in pairs)

    def unpack(self, sums: Tensor) -> csr_array[Any]:
        pattern, entries = self.pattern, sums.numpy().take(self.places)
        entries = entries.astype(np.promote_types(entries.dtype, np.float32), copy=False)
        parts = (entries, pattern.indices.copy(), pattern.indptr.copy())
        return type(pattern)(parts, pattern.shape)


class SparseJacobian:
    """What `sparse_jacobian` and `sparse_hessian` return. See Note [Patterns]."""

    def __init__(self, func: Callable[..., Any], argnums: Argnums, compiled: bool) -> None:
        self._func, self._argnums = func, argnums
        self._compressed = compile(_compressed) if compiled else _compressed
        #: The most recently used comes first.
        self._plans: list[_Plan] = []

    @property
    def tangents(self) -> int:
        """How many tangents the last call took, one for each colour."""
        return self._plans[0].colouring[1] if self._plans else 0

    def __call__(self, *args: Any, **kwargs: Any) -> csr_array[Any]:
        call = (self._func, self._argnums, args, kwargs)
        columns = _columns(*call[:3])
        known = [plan for plan in self._plans if plan.pattern.shape[1] == columns]
        plan = known[0] if known else _Plan(*_push(*call, *_one_colour(columns)), columns)
        for _ in range(_ATTEMPTS):
            found = self._compressed(*call, *plan.colouring)
            if plan.fits(*found):
                self._plans = [plan, *[other for other in self._plans if other is not plan]][:_KEPT]
                return plan.unpack(found[0])
            earlier = next((other for other in known if other.fits(*found)), None)
            plan = earlier or _Plan(*_push(*call, *plan.colouring), columns)
        raise RuntimeError(
            f"{_NAME}: the function takes other steps or indices each time that it is called on "
            "the same arguments, so it has no one pattern; pass what changes as an argument"
        )


def sparse_jacobian(
    func: Callable[..., Any], argnums: Argnums = 0, *, compiled: bool = False
) -> SparseJacobian:
    """A function that gives the Jacobian of `func` as a `scipy.sparse.csr_array`.

    It has a row for each element of the results and a column for each of the chosen arguments.
    The pattern is found and coloured at the first call, and again only if `func` changes its steps.
    """
    return SparseJacobian(func, argnums, compiled)


def sparse_hessian(
    func: Callable[..., Any], argnums: Argnums = 0, *, compiled: bool = False
) -> SparseJacobian:
    """Like `sparse_jacobian`, for the second derivatives of the scalar `func`."""
    return SparseJacobian(grad(func, argnums), argnums, compiled)


def jacobian_sparsity(
    func: Callable[..., Any], argnums: Argnums = 0
) -> Callable[..., csr_array[np.bool]]:
    """A function that says where the Jacobian can be nonzero, at any value of the chosen arguments.

    Python cannot be followed down the branch that it did not take, so reading such a value raises.
    """
    refusal = (
        "jacobian_sparsity: the function reads a value that depends on its argument, so another "
        "argument might have another pattern; choose with where(), or use sparse_jacobian"
    )

    def sparsity(*args: Any, **kwargs: Any) -> csr_array[np.bool]:
        columns = _columns(func, argnums, args)
        return _pattern(
            *_push(func, argnums, args, kwargs, *_one_colour(columns), refusal), columns
        )

    return sparsity

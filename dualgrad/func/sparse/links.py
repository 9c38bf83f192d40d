"""Which elements of a result depend on which elements of an operand, whatever their values.

A rule gives boolean matrices over flattened elements, to be applied in turn. "All of these to all
of those" is then two thin matrices and not a full one. A step without a rule links all to all.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from dualgrad.core import dtypes
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.types import Array, Shape
from dualgrad.func.sparse.trace import SEED, Step, TangentTrace
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.families import AlongDims

Matrix: TypeAlias = Any
Rule = Callable[[Step, int], list[Matrix]]
_RULES: dict[str, Rule] = {}


def pattern_of(trace: TangentTrace, shape: tuple[int, int]) -> Matrix:
    """For each element of the output, the elements of the seed that can reach it."""
    last_use = {source: number for number, step in trace.steps.items() for source in step.sources}
    reach = {SEED: _identity(shape[1])}
    for number, step in trace.steps.items():
        parts = []
        for position, source in enumerate(step.sources):
            if source is not None:
                part = reach[source]
                for factor in _rule_for(step)(step, position):
                    part = _composed(step, factor.tocsr(), part)
                parts.append(part)
        reach[number] = functools.reduce(lambda a, b: a + b, parts)
        for source in {*step.sources}:
            if source is not None and last_use[source] == number:
                del reach[source]
    pattern = sparse.csr_array(shape, dtype=bool) if trace.output is None else reach[trace.output]
    pattern.sort_indices()
    return pattern


def _composed(step: Step, factor: Matrix, reach: Matrix) -> Matrix:
    entries = int(np.diff(reach.indptr)[factor.indices].sum())
    most = min(entries, factor.shape[0] * reach.shape[1])
    check_fits(f"the sparsity pattern after {step.primitive.name}", (most,), dtypes.int64)
    return factor @ reach


def _rule_for(step: Step) -> Rule:
    if step.name in _RULES:
        return _RULES[step.name]
    has_dims = step.name != "unknown" and {"dim", "dims"}.intersection(step.primitive.params)
    return _lanes if has_dims and isinstance(step.primitive.family, AlongDims) else _everything


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


# Building blocks


def _numbers(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _picking(numbers: Array, shape: Sequence[int]) -> Matrix:
    """Each element of the result is the one with its number, out of an array of this shape."""
    entries = (np.ones(numbers.size, bool), numbers.ravel(), np.arange(numbers.size + 1))
    return sparse.csr_array(entries, (numbers.size, math.prod(shape)))


def _identity(size: int) -> Matrix:
    return _picking(np.arange(size), (size,))


def _joining(rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def _spreading(shape: Sequence[int], wider: Sequence[int]) -> Matrix:
    return _picking(np.broadcast_to(_numbers(shape), wider), shape)


def _untouched(picking: Matrix) -> Matrix:
    """Keeps the elements that `picking` does not pick."""
    size = picking.shape[1]
    kept = np.flatnonzero(np.bincount(picking.indices, minlength=size) == 0)
    return _joining(kept, kept, (size, size))


def _mixing(shape: Shape, dims: Iterable[int], result: Shape) -> list[Matrix]:
    """Dense along `dims`, which the result keeps at any size, and broadcast along the others."""
    kept = list(shape)
    for dim in dims:
        kept[dim] = 1
    return [_spreading(kept, shape).T, _spreading(kept, result)]


def _by_axis(shape: Shape, matrices: Sequence[Matrix]) -> list[Matrix]:
    """One matrix applied along each of the last dimensions."""
    sizes, factors = list(shape), []
    for dim, matrix in enumerate(matrices, len(shape) - len(matrices)):
        before, after = (_identity(math.prod(part)) for part in (sizes[:dim], sizes[dim + 1 :]))
        factors.append(sparse.kron(sparse.kron(before, matrix, "csr"), after, "csr").astype(bool))
        sizes[dim] = matrix.shape[0]
    return factors


def _transposed(factors: list[Matrix]) -> list[Matrix]:
    return [factor.T for factor in reversed(factors)]


# Families


def _everything(step: Step, position: int) -> list[Matrix]:
    return [_spreading((), step.shapes[position]).T, _spreading((), step.shape)]


@_rule("pointwise detach view_as_real")
def _pointwise(step: Step, position: int) -> list[Matrix]:
    shape = step.shapes[position] + (1,) * (step.name == "view_as_real")
    return [] if shape == step.shape else [_spreading(shape, step.shape)]


@_rule("view_as_complex")
def _pairs(step: Step, position: int) -> list[Matrix]:
    return _mixing(step.shapes[0], [-1], (*step.shape, 1))


def _lanes(step: Step, position: int) -> list[Matrix]:
    dims = step.param("dims") if "dims" in step.primitive.params else (step.param("dim"),)
    shape, result = step.shapes[position], list(step.shape)
    for dim in sorted(dims) if len(result) < len(shape) else ():
        result.insert(dim, 1)
    return _mixing(shape, dims, tuple(result))


# Moves

_VIEWS = "subscript lattice reshape permute expand"


@_rule(_VIEWS)
def _view(step: Step, position: int) -> list[Matrix]:
    return [_picking(step.primitive.run([_numbers(step.shapes[0])], step.params), step.shapes[0])]


@_rule("embed add_at_lattice")
def _view_adjoint(step: Step, position: int) -> list[Matrix]:
    numbers, params = _numbers(step.shape), step.params[1:]
    if step.name == "embed":
        return [_picking(numbers[params[0]], step.shape).T]
    picked = PRIMITIVES["lattice"].run([numbers], (step.shapes[0], *params))
    return [_picking(picked, step.shape).T]


@_rule("view_scatter assign")
def _write(step: Step, position: int) -> list[Matrix]:
    numbers = _numbers(step.shape)
    for view, params in step.param("chain"):
        if view.name not in _VIEWS.split():  # It writes halves of complex numbers, or pairs.
            return _everything(step, position) if position else []
        numbers = view.run([numbers], params)
    picking = _picking(numbers, step.shape)
    return [picking.T if position else _untouched(picking)]


@_rule("cat")
def _cat(step: Step, position: int) -> list[Matrix]:
    dim = step.param("dim")
    start = sum(shape[dim] for shape in step.shapes[:position])
    places = np.arange(start, start + step.shapes[position][dim])
    return [_picking(_numbers(step.shape).take(places, dim), step.shape).T]


@_rule("take_along put_along add_along")
def _indexed(step: Step, position: int) -> list[Matrix]:
    if position == 0 and step.name == "add_along":
        return []
    if 1 not in step.indices:  # The index depends on the input, so it may be anything.
        return [] if position == 0 and step.name == "put_along" else _lanes(step, position)
    shape, index = step.shapes[0], step.indices[1]._data
    picking = _picking(PRIMITIVES["take_along"].run([_numbers(shape), index], step.params), shape)
    if step.name == "take_along":
        return [picking]
    return [picking.T if position else _untouched(picking)]


@_rule("sparse_product")
def _bags(step: Step, position: int) -> list[Matrix]:
    if position or not {2, 3} <= step.indices.keys():
        return _everything(step, position)
    (size, width), (rows, bags) = step.shapes[0], (step.indices[i]._data for i in (2, 3))
    return _by_axis((size, width), [_joining(bags, rows, (step.shape[0], size)), _identity(width)])


# Matrices and signals


@_rule("matmul absorbing_matmul")
def _product(step: Step, position: int) -> list[Matrix]:
    return _mixing(step.shapes[position], [-1 - position], step.shape)


@_rule("matmul_transposed")
def _product_transposed(step: Step, position: int) -> list[Matrix]:
    *batch, rows, inner = step.shapes[position]
    if not position:
        return _product(step, position)
    return _mixing((*batch, 1, rows, inner), [-1], (*step.shape, 1))


@_rule("solve solve_triangular")
def _system(step: Step, position: int) -> list[Matrix]:
    return _mixing(step.shapes[position], [-2] if position else [-2, -1], step.shape)


@_rule("matrix_exp adjugate")
def _whole_matrices(step: Step, position: int) -> list[Matrix]:
    return _mixing(step.shapes[position], [-2, -1], step.shape)


@_rule("convolve convolve_input")
def _convolution(step: Step, position: int) -> list[Matrix]:
    if position:
        return _everything(step, position)
    forward = step.name == "convolve"
    input, output = (step.shapes[0], step.shape) if forward else (step.shape, step.shapes[0])
    groups, weight = step.param("groups"), step.shapes[1]
    matrices = [sparse.kron(_identity(groups), np.ones((weight[0] // groups, weight[1]), bool))]
    window = map(step.param, ("stride", "padding", "dilation"))
    for size, count, taps, stride, padding, dilation in zip(
        input[2:], output[2:], weight[2:], *window, strict=True
    ):
        places = np.arange(count)[:, None] * stride - padding + np.arange(taps) * dilation
        inside = (places >= 0) & (places < size)
        matrices.append(_joining(inside.nonzero()[0], places[inside], (count, size)))
    factors = _by_axis(input, matrices)
    return factors if forward else _transposed(factors)


@_rule("resample")
def _resampling(step: Step, position: int) -> list[Matrix]:
    (maps, transposed), matrices = step.params, []
    for axis in maps:
        rows, columns, _ = axis.entries()
        matrix = _joining(rows, columns, (axis.length, axis.size))
        matrices.append(matrix.T if transposed else matrix)
    return _by_axis(step.shapes[0], matrices)


@_rule("alignment_flow")
def _samples(step: Step, position: int) -> list[Matrix]:
    """Each sample, along the first dimension, stays apart."""
    shape, count = step.shapes[position], step.shape[0]
    return _mixing((count, math.prod(shape[1:])), [1], (count, math.prod(step.shape[1:])))


@_rule("blend")
def _blending(step: Step, position: int) -> list[Matrix]:
    if step.param("part"):
        return _samples(step, position)
    (count, channels), (_, taps, *points) = step.shapes[0][:2], step.shapes[1]
    if position:
        return _mixing((count, taps, *points), [1], step.shape)
    if 2 not in step.indices:
        return _mixing(step.shapes[0], range(2, len(step.shape)), step.shape)
    index = step.indices[2]._data[:, None]
    planes = _numbers((count, channels, 1, *[1] * len(points))) * math.prod(step.shapes[0][2:])
    rows, columns, used = np.broadcast_arrays(
        _numbers(step.shape)[:, :, None], planes + index, index >= 0
    )
    return [_joining(rows[used], columns[used], (math.prod(step.shape), math.prod(step.shapes[0])))]

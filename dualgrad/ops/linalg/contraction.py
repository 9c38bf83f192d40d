"""Sums of products over labelled dimensions, done as matrix products in a cheap order."""

from __future__ import annotations

import functools
import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core.shapes import as_ints, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops import promotion
from dualgrad.ops.linalg.products import _matmul
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.views import _permute, _reshape

#: One character for each dimension of a tensor.
Labels = str
LETTERS = string.ascii_uppercase + string.ascii_lowercase
#: The dimensions under an ellipsis are labelled from this code point on, the last one first.
_FIRST_UNNAMED = 0x100
#: The most operands for which every order of contraction is tried.
_EXHAUSTIVE = 5


class _Arrangement(NamedTuple):
    """A permutation and then a reshape. Either is None where it would change nothing."""

    order: tuple[int, ...] | None
    shape: Shape | None

    def __call__(self, input: Tensor) -> Tensor:
        if self.order is None:
            return input if self.shape is None else _reshape(input, self.shape)
        moved = _permute(input, self.order)
        return moved if self.shape is None else moved.reshape(self.shape)


class _Preparation(NamedTuple):
    """What one operand can do alone: drop sizes of 1, take diagonals, and sum."""

    shape: Shape | None
    diagonals: list[tuple[int, int]]
    summed: list[int]

    def __call__(self, input: Tensor) -> Tensor:
        input = input if self.shape is None else _reshape(input, self.shape)
        for dims in self.diagonals:
            input = input.diagonal(0, *dims)
        return input.sum(self.summed) if self.summed else input


class _Step(NamedTuple):
    """Multiplies two of the values so far, and gives the next."""

    left: int
    right: int
    arrange_left: _Arrangement
    arrange_right: _Arrangement
    contracts: bool
    arrange_result: _Arrangement


class _Plan:
    """How to contract tensors of given shapes. It holds no tensors, so it can be cached."""

    def __init__(self, terms: Sequence[Labels], shapes: Sequence[Shape], output: Labels) -> None:
        self.sizes = _sizes(terms, shapes)
        # A dimension of size 1 only broadcasts, so it goes at the start and returns at the end.
        self.labels = [
            "".join(label for label, size in zip(term, shape, strict=True) if size != 1)
            for term, shape in zip(terms, shapes, strict=True)
        ]
        self.output = "".join(label for label in output if self.sizes[label] != 1)
        self.live = list(range(len(terms)))
        self.preparations = [self._prepare(i, shape) for i, shape in enumerate(shapes)]
        self.steps: list[_Step] = []
        for positions in self._order():
            functools.reduce(self._multiply, [self.live[position] for position in positions])
        self.finish = self._arrange(
            self.labels[-1], [x if x in self.output else "" for x in output]
        )

    def run(self, name: str, operands: Sequence[Tensor]) -> Tensor:
        values = {i: self.preparations[i](x) for i, x in enumerate(operands)}
        for number, step in enumerate(self.steps, len(operands)):
            left = step.arrange_left(values.pop(step.left))
            right = step.arrange_right(values.pop(step.right))
            if step.contracts:
                promotion.same_dtype(name, *operands)
                if left._data.dtype is not right._data.dtype:  # A sum of integers is in int64.
                    left, right = promotion.promote(name, left, right)
            product = _matmul(left, right) if step.contracts else left * right
            values[number] = step.arrange_result(product)
        result = self.finish(values.popitem()[1])
        return result.reshape(result.shape) if result is operands[0] else result

    def _shape(self, groups: Sequence[str]) -> Shape:
        return tuple([math.prod(self.sizes[label] for label in group) for group in groups])

    def _arrange(self, labels: Labels, groups: Sequence[Labels]) -> _Arrangement:
        """Merge each group of labels into one dimension."""
        wanted, shape = "".join(groups), self._shape(groups)
        order = None if wanted == labels else tuple(map(labels.index, wanted))
        return _Arrangement(order, None if shape == self._shape(wanted) else shape)

    def _needed_without(self, *values: int) -> Labels:
        return self.output + "".join(self.labels[i] for i in self.live if i not in values)

    def _prepare(self, value: int, shape: Shape) -> _Preparation:
        labels, diagonals = self.labels[value], []
        squeezed = self._shape(labels)
        while label := next((x for x in labels if labels.count(x) > 1), ""):
            first = labels.index(label)
            diagonals.append((first, labels.index(label, first + 1)))
            labels = labels.replace(label, "", 2) + label
        needed = self._needed_without(value)
        self.labels[value] = "".join(label for label in labels if label in needed)
        summed = [dim for dim, label in enumerate(labels) if label not in needed]
        return _Preparation(None if squeezed == shape else squeezed, diagonals, summed)

    def _order(self) -> list[Sequence[int]]:
        """The positions among the live values to multiply at each turn. The product goes last."""
        if len(self.live) < 3 or len(self.sizes) > len(LETTERS) or 0 in self.sizes.values():
            return [range(len(self.live))]
        letters = dict(zip(map(ord, self.sizes), LETTERS, strict=False))
        equation = f"{','.join(self.labels)}->{self.output}".translate(letters)
        dummies = [np.broadcast_to(False, self._shape(labels)) for labels in self.labels]
        # NumPy's own limit on the size of a product would rule out some of the best orders.
        search: Any = ("optimal" if len(dummies) <= _EXHAUSTIVE else "greedy", 2**62)
        path: list[Any] = np.einsum_path(equation, *dummies, optimize=search)[0]
        return path[1:]

    def _multiply(self, left: int, right: int) -> int:
        a, b, needed = self.labels[left], self.labels[right], self._needed_without(left, right)
        batch = "".join(x for x in a if x in b and x in needed)
        inner = "".join(x for x in a if x in b and x not in needed)
        rows, columns = "".join(x for x in a if x not in b), "".join(x for x in b if x not in a)
        labels, shape = batch + rows + columns, None
        if inner:
            first = self._arrange(a, [*batch, rows, inner])
            second = self._arrange(b, [*batch, inner, columns])
            shape = None if len(rows) == len(columns) == 1 else self._shape(labels)
        else:
            first, second = (
                self._arrange(y, [x if x in y else "" for x in labels]) for y in (a, b)
            )
        self.steps.append(_Step(left, right, first, second, bool(inner), _Arrangement(None, shape)))
        self.live = [*(i for i in self.live if i not in (left, right)), len(self.labels)]
        self.labels.append(labels)
        return self.live[-1]


def _sizes(terms: Sequence[Labels], shapes: Sequence[Shape]) -> dict[str, int]:
    """The size of each label. A 1 broadcasts between operands, but not within one."""
    sizes: dict[str, int] = {}
    for number, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        for label, size in zip(term, shape, strict=True):
            known, own = sizes.get(label, 1), shape[term.index(label)]
            if size != own or (size != known and 1 not in (size, known)):
                raise RuntimeError(
                    f"einsum: {repr(label) if label in LETTERS else 'the ellipsis'} has size "
                    f"{size} in operand {number} of shape {shape}, but "
                    f"{known if size == own else own} before; the sizes must match"
                )
            sizes[label] = known if size == 1 else size
    return sizes


def _unnamed(count: int) -> Labels:
    return "".join(chr(_FIRST_UNNAMED + i) for i in reversed(range(count)))


@functools.lru_cache(512)
def _einsum_plan(equation: str, *shapes: Shape) -> _Plan:
    term = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"
    if not re.fullmatch(f"{term}(,{term})*(->{term})?", compact := equation.replace(" ", "")):
        raise RuntimeError(
            f"einsum: cannot read {equation!r}; write letters and at most one '...' for each "
            "operand, with commas between them, as in 'ij,jk->ik'"
        )
    inputs, arrow, output = compact.partition("->")
    if len(written := inputs.split(",")) != len(shapes):
        raise RuntimeError(f"einsum: {equation!r} has {len(written)} operands, got {len(shapes)}")
    terms, widest = [], 0
    for text, shape in zip(written, shapes, strict=True):
        spare = len(shape) - len(text.replace("...", ""))
        if spare < 0 or (spare and "..." not in text):
            raise RuntimeError(f"einsum: {text!r} needs a letter for each dim of shape {shape}")
        terms.append(text.replace("...", _unnamed(spare)))
        widest = max(widest, spare)
    if not arrow:
        output = "..." + "".join(x for x in LETTERS if inputs.count(x) == 1)
    for letter in output.replace("...", ""):
        if letter not in inputs or output.count(letter) > 1:
            raise RuntimeError(
                f"einsum: {letter!r} in the result of {equation!r} must be in an operand too, and "
                "only once in the result"
            )
    return _Plan(terms, shapes, output.replace("...", _unnamed(widest)))


def _spell(sublist: Sequence[Any]) -> str:
    if wrong := [x for x in sublist if x is not ... and x not in range(len(LETTERS))]:
        raise ValueError(
            f"einsum: a label must be ... or an integer from 0 to 51, got {wrong[0]!r}"
        )
    return "".join("..." if x is ... else LETTERS[x] for x in sublist)


@operator()
def einsum(*args: Any) -> Tensor:
    """A sum of products in Einstein's notation, such as `einsum("ij,jk->ik", a, b)`.

    Letters that the result lacks are summed over. Without `->`, the result has those that occur
    once, in alphabetical order. `einsum(a, [0, 1], b, [1, 2], [0, 2])` labels by numbers instead.
    Operands are multiplied in pairs, in the order that takes the least arithmetic.
    """
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation, operands = args[0], args[1:]
    if isinstance(equation, Tensor):
        output = f"->{_spell(args[-1])}" if len(args) % 2 else ""
        equation, operands = ",".join(map(_spell, args[1::2])) + output, args[:-1:2]
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not (isinstance(equation, str) and all(isinstance(x, Tensor) for x in operands)):
        kinds = ", ".join(type(x).__name__ for x in (equation, *operands))
        raise TypeError(f"einsum: expected a string and tensors, got {kinds}")
    return _einsum_plan(equation, *[x._data.shape for x in operands]).run("einsum", operands)


@functools.lru_cache(512)
def _tensordot_plan(name: str, left: Shape, right: Shape, *dims: tuple[int, ...]) -> _Plan:
    first, second = (
        [wrap_dim(name, dim, len(shape)) for dim in given]
        for given, shape in zip(dims, (left, right), strict=True)
    )
    counts = {len(first), len(second), len({*first}), len({*second})}
    if len(counts) > 1 or len(first) > min(len(left), len(right)):
        raise RuntimeError(f"{name}: dims {dims} must name equally many dims of each, none twice")
    labels = _unnamed(len(left) + len(right))
    a, b = labels[: len(left)], list(labels[len(left) :])
    for i, j in zip(first, second, strict=True):
        if left[i] != right[j] and 1 not in (left[i], right[j]):
            raise RuntimeError(
                f"{name}: dim {i} of shape {left} and dim {j} of shape {right} must be of one size"
            )
        b[j] = a[i]
    output = "".join(x for x in (*a, *b) if not (x in a and x in b))
    return _Plan([a, "".join(b)], [left, right], output)


@operator(OUT)
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2) -> Tensor:
    """Sum the products over the last `dims` of `a` and the first of `b`, or over two lists."""
    given: Any = dims
    if isinstance(dims, Tensor):
        given = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(given, int) or not isinstance(given, Sequence):
        if not 0 <= given <= (most := min(a._data.ndim, b._data.ndim)):
            raise RuntimeError(f"tensordot: dims must be from 0 to {most}, got {given}")
        given = [[*range(-given, 0)], [*range(given)]]
    if len(given) != 2:
        raise ValueError(f"tensordot: dims must be an integer or two lists, got {given}")
    promotion.same_dtype("tensordot", a, b)
    lists = [as_ints("tensordot", each) for each in given]
    return _tensordot_plan("tensordot", a._data.shape, b._data.shape, *lists).run(
        "tensordot", (a, b)
    )


@operator(METHOD | OUT)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum the products over the last dimension of each. A 0-d operand only scales the other."""
    left, right = input._data.shape, other._data.shape
    if not (left and right):
        return input * other
    if left[-1] != right[-1]:
        raise RuntimeError(f"inner: shapes {left} and {right} must end in the same size")
    return _tensordot_plan("inner", left, right, (-1,), (-1,)).run("inner", (input, other))

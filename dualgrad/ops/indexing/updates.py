"""Indexed writes, described once for both an operator's pure and its in-place form."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec

from dualgrad.core import dtypes, tree
from dualgrad.core.modes import quiet
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.core.types import DType, Scalar
from dualgrad.ops import forms, promotion, writes
from dualgrad.ops.indexing import kernels
from dualgrad.ops.indexing.gather import add_along, put_along, reduce_along
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import Form, operator

P = ParamSpec("P")


def identity(combine: str, dtype: DType) -> Scalar:
    """The value that changes no result of a reduction."""
    if combine not in ("amax", "amin"):
        return int(combine == "prod")
    if dtype.is_inexact:
        return -math.inf if combine == "amax" else math.inf
    if dtype is dtypes.bool_:
        return combine == "amin"
    return dtypes.iinfo(dtype).min if combine == "amax" else dtypes.iinfo(dtype).max


@dataclass
class Update:
    """Values to write at an index, laid out as `gather.py` says."""

    #: The operator's input, rearranged or cropped.
    target: Tensor
    index: Tensor
    values: Tensor
    dim: int
    #: "put", "mean", or one of `kernels.UFUNCS`.
    combine: str = "put"
    #: Whether the old value of an element that is written to takes part in the combination.
    include_self: bool = True
    #: Makes the whole result from the updated target, if a reshape cannot.
    restore: Callable[[Tensor], Tensor] | None = None

    def _identities(self) -> Tensor:
        dtype = self.target.dtype
        return promotion.convert(identity(self.combine, dtype), dtype).expand(self.values.shape)

    def _updated(self) -> Tensor:
        target, index, values, dim = self.target, self.index, self.values, self.dim
        if self.combine == "put":
            return put_along(target, index, values, dim)
        if not self.include_self:
            target = put_along(target, index, self._identities(), dim)
        if self.combine not in ("sum", "mean"):
            return reduce_along(target, index, values, dim, self.combine)
        total = add_along(target, index, values, dim)
        if self.combine == "sum":
            return total
        shape = [target.shape[dim] if d == dim else size for d, size in enumerate(index.shape)]
        start, one = (promotion.convert(n, dtypes.int64) for n in (int(self.include_self), 1))
        count = add_along(start.expand(shape), index, one.expand(index.shape), dim).maximum(1)
        return total / count if total.dtype.is_inexact else (total // count).to(total.dtype)

    def result(self, input: Tensor) -> Tensor:
        """An updated copy of the input."""
        whole = self.restore(self._updated()) if self.restore else self._updated()
        return whole if whole._data.shape == input._data.shape else whole.reshape(input.shape)

    def write(self, input: Tensor) -> Tensor:
        """Update the input itself. Untracked, that takes time in proportion to the values alone."""
        target, index, values = self.target, self.index, self.values
        aliased = storage_of(target) is storage_of(input)
        if not (aliased and self.combine != "mean" and writes.is_untracked(input, (index, values))):
            return input.copy_(self.result(input))
        writes.check_writable(input)
        data = values._data
        if not self.include_self:
            data = data.copy()  # It may be a part of the target.
            kernels.update(target._data, index._data, self._identities()._data, self.dim, "put")
        quiet().run(kernels.update, target._data, index._data, data, self.dim, self.combine)
        storage_of(input).written()
        return input


def updating(form: Form, also: str = "") -> Callable[[Callable[P, Update]], Callable[P, Tensor]]:
    """Publish `f` and `Tensor.f_`, and any paths in `also` for it, from the update they make."""

    def publish(plan: Callable[P, Update]) -> Callable[P, Tensor]:
        name, describe = plan.__name__, numpy_keywords(plan)

        @functools.wraps(plan)
        def pure(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            planned: Update = describe(input, *args, **kwargs)  # type: ignore[arg-type]
            return planned.result(input)

        pure.__signature__ = inspect.signature(plan).replace(return_annotation="Tensor")  # type: ignore[attr-defined]
        tracked = forms.in_place(f"{name}_", pure)

        @functools.wraps(tracked)
        def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Any:
            sources = [x for x in tree.leaves((args, kwargs)) if isinstance(x, Tensor)]
            if writes.is_untracked(input, sources):
                return describe(input, *args, **kwargs).write(input)  # type: ignore[arg-type]
            return tracked(input, *args, **kwargs)

        operator(names=f"Tensor.{name}_ {also}")(in_place)
        return operator(form)(pure)  # type: ignore[return-value]

    return publish

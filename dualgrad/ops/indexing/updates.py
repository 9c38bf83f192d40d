"""Indexed writes, described once for both an operator's pure and its in-place form."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, cast

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import quiet
from dualgrad.core.shapes import resized
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.core.types import Array, DType, Scalar
from dualgrad.ops import forms, writes
from dualgrad.ops.creation.factories import _full
from dualgrad.ops.indexing import kernels
from dualgrad.ops.indexing.gather import add_along, put_along, reduce_along
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import maximum
from dualgrad.ops.registry import Form, operator
from dualgrad.ops.shape.views import _reshape, standalone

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


def _apart(source: Tensor, target: Tensor) -> Array:
    """The source's array, in memory that a write to the target leaves alone."""
    array = source._data
    return array.copy() if np.may_share_memory(array, target._data) else array


@dataclass(slots=True)
class Update:
    """Values to write at an index, laid out as `gather.py` says."""

    #: The operator's input, rearranged or cropped. It may be a copy.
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
        return _full(self.values._data.shape, identity(self.combine, dtype), dtype)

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
        shape = resized(index._data.shape, dim, target._data.shape[dim])
        start = _full(shape, int(self.include_self), dtypes.int64)
        count = maximum(add_along(start, index, _full(index._data.shape, 1, dtypes.int64), dim), 1)
        dtype = total.dtype
        return total / count if dtype.is_inexact else (total // count).to(dtype)

    def result(self, input: Tensor) -> Tensor:
        """An updated copy of the input."""
        whole = self.restore(self._updated()) if self.restore else self._updated()
        shape = input._data.shape
        return whole if whole._data.shape == shape else standalone(_reshape(whole, shape))

    def write(self, input: Tensor) -> Tensor:
        """Update the input itself. Untracked, that takes time in proportion to the values alone."""
        target, index, values = self.target, self.index, self.values
        direct = self.combine != "mean" and writes.is_untracked(input, (index, values))
        if not (direct and (target is input or np.may_share_memory(target._data, input._data))):
            return input.copy_(self.result(input))
        writes.check_writable(input)
        array, places, data = target._data, _apart(index, input), _apart(values, input)
        if not self.include_self:
            kernels.update(array, places, self._identities()._data, self.dim, "put")
        quiet().run(kernels.update, array, places, data, self.dim, self.combine)
        storage_of(input).written()
        return input


def updating(form: Form, also: str = "") -> Callable[[Callable[P, Update]], Callable[P, Tensor]]:
    """Publish `f` and `Tensor.f_`, and any paths in `also` for it, from the update they make."""

    def publish(plan: Callable[P, Update]) -> Callable[P, Tensor]:
        name = plan.__name__
        describe: Callable[..., Update] = numpy_keywords(plan)

        @functools.wraps(plan)
        def pure(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return describe(input, *args, **kwargs).result(input)

        vars(pure)["__signature__"] = inspect.signature(plan).replace(return_annotation="Tensor")
        tracked = forms.in_place(f"{name}_", pure)

        @functools.wraps(tracked)
        def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Any:
            sources = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
            if writes.is_untracked(input, sources):
                return describe(input, *args, **kwargs).write(input)
            return tracked(input, *args, **kwargs)

        operator(names=f"Tensor.{name}_ {also}")(in_place)
        return cast(Callable[P, Tensor], operator(form)(pure))

    return publish

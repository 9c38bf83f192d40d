"""NumPy's functions that arrange, join, choose or describe elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import dualgrad as dg
from dualgrad.core.tensor import Tensor
from dualgrad.numpy_api.bridge import Function, Unmapped, as_tensor, cast, dtype_of, promoted
from dualgrad.numpy_api.table import Axes, along, axes_of, implements, separately, sizes

implements(np.shape)(lambda a: tuple(a.shape))
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.numel() if axis is None else a.shape[axis])
implements(np.iscomplexobj)(lambda x: x.is_complex())
implements(np.isrealobj)(lambda x: not x.is_complex())
implements(np.copy)(lambda a: a.clone())
implements(np.ravel)(lambda a: a.reshape(-1))
implements(np.reshape)(lambda a, shape: as_tensor(a).reshape(sizes(shape)))
implements(np.swapaxes)(lambda a, axis1, axis2: a.swapaxes(axis1, axis2))
implements(np.moveaxis)(lambda a, source, destination: a.movedim(source, destination))
implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: x.mT)
implements(np.broadcast_to)(lambda array, shape: array.expand(sizes(shape)))
implements(np.broadcast_arrays)(lambda *args: dg.broadcast_tensors(*separately([*args])))
implements(np.tile)(lambda A, reps: as_tensor(A).tile(sizes(reps)))
implements(np.diag)(lambda v, k=0: v.diag(k))
implements(np.diagonal)(lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2))
implements(np.tril)(lambda m, k=0: (m.expand(len(m), -1) if m.ndim == 1 else m).tril(k))
implements(np.triu)(lambda m, k=0: (m.expand(len(m), -1) if m.ndim == 1 else m).triu(k))
implements(np.nonzero)(lambda a: a.nonzero(as_tuple=True))
implements(np.astype)(lambda x, dtype, copy=True: x.to(dtype_of(dtype), copy=copy))


def _each(operator: Function) -> Function:
    return lambda *arrays: operator(*separately([*arrays]))


def _joined(operator: Function) -> Function:
    return lambda tup: operator(promoted(separately([*tup])))


def _filled(value: int) -> Function:
    return lambda a, dtype=None, *, shape=None: full_like(a, value, dtype, shape=shape)


for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    implements(getattr(np, _name))(_each(getattr(dg, _name)))
for _name in ("hstack", "vstack", "dstack", "column_stack"):
    implements(getattr(np, _name))(_joined(getattr(dg, _name)))
implements(np.zeros_like, np.empty_like)(_filled(0))
implements(np.ones_like)(_filled(1))


@implements(np.full_like)
def full_like(a: Tensor, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    # Made from `a`, so that under vmap it can hold what is computed from that.
    blank = a.new_empty(
        a.shape if shape is None else sizes(shape), dtype=dtype_of(dtype or a.dtype)
    )
    return blank.copy_(as_tensor(fill_value))


@implements(np.transpose)
def transpose(a: Tensor, axes: Axes = None) -> Tensor:
    return a.permute(axes_of(axes, a.ndim)[:: -1 if axes is None else 1])


@implements(np.flip)
def flip(m: Tensor, axis: Axes = None) -> Tensor:
    """A view, as NumPy's is and `Tensor.flip` is not."""
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if dim in axes else 1) for dim in range(m.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    first, second = axes_of(axes, m.ndim)
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return flipped.swapaxes(first, second) if k % 2 else flipped


@implements(np.squeeze)
def squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    if axis is not None and any(a.shape[i] != 1 for i in axes_of(axis, a.ndim)):
        raise ValueError(f"squeeze: axis {axis} of shape {tuple(a.shape)} must have size 1")
    return a.squeeze(axes_of(axis, a.ndim))


@implements(np.expand_dims)
def expand_dims(a: Tensor, axis: Axes) -> Tensor:
    for dim in sorted(axes_of(axis, a.ndim + len(sizes(axis)))):
        a = a.unsqueeze(dim)
    return a


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    parts = [x.reshape(-1) if axis is None else x for x in promoted(separately([*arrays]))]
    return cast(dg.cat(parts, axis or 0), dtype)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Tensor:
    return cast(dg.stack(promoted(separately([*arrays])), axis), dtype)


@implements(np.append)
def append(arr: Tensor, values: Tensor, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements(np.array_split)
def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    cuts: Any = sizes(indices_or_sections)
    return [*ary.tensor_split(cuts if np.ndim(indices_or_sections) else cuts[0], axis)]


@implements(np.split)
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError(
            f"split: {ary.shape[axis]} does not divide by {indices_or_sections}; use array_split"
        )
    return array_split(ary, indices_or_sections, axis)


@implements(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    lines = [x.reshape(-1) for x in separately([*xi])]
    grids = dg.meshgrid(*promoted(lines), indexing=indexing)
    return tuple(grid.to(x.dtype, copy=True) for grid, x in zip(grids, lines, strict=True))


@implements(np.roll)
def roll(a: Tensor, shift: Any, axis: Axes = None) -> Tensor:
    if axis is None:
        return a.roll(sum(sizes(shift)))
    shifts, dims = np.broadcast_arrays(sizes(shift), sizes(axis))
    return a.roll(sizes(shifts), sizes(dims))


@implements(np.take)
def take(a: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    if indices.is_floating_point() and indices.numel():
        raise TypeError(f"take: indices must be integers, got {indices.dtype}")
    a, axis = along(a, axis)
    taken = a[(*[slice(None)] * axis, indices.long().reshape(-1))]
    return taken.reshape(a.shape[:axis] + indices.shape + a.shape[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Tensor, indices: Tensor, axis: int | None = -1) -> Tensor:
    arr, axis = along(arr, axis)
    return arr.take_along_dim(
        dg.where(indices < 0, indices + arr.shape[axis], indices).long(), axis
    )


@implements(np.repeat)
def repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    a, axis = along(a, axis)
    return take(a, as_tensor(np.arange(a.shape[axis]).repeat(sizes(repeats))), axis)


@implements(np.pad)
def pad(array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or type(pad_width) is dict:
        raise Unmapped(f"mode={mode!r} with pad_width={pad_width!r}")
    fills = as_tensor(constant_values).to(array.dtype).expand(array.ndim, 2)
    for dim, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if mode == "constant":
            shapes = [(*array.shape[:dim], width, *array.shape[dim + 1 :]) for width in widths]
            before, after = itertools.starmap(Tensor.expand, zip(fills[dim], shapes, strict=True))
            array = dg.cat([before, array, after], dim)
        else:  # These modes only copy, so NumPy can say where each element comes from.
            array = take(array, as_tensor(np.pad(np.arange(array.shape[dim]), widths, mode)), dim)
    return array


@implements(np.where)
def where(condition: Tensor, *choices: Any) -> Any:
    if not choices:
        return condition.nonzero(as_tuple=True)
    return dg.where(condition.bool(), *promoted(choices))

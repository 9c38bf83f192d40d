"""The transforms of `dualgrad.fft`: six kinds, each along one, two or any number of dimensions."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, resized, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, DType, Shape
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.fft.kernels import NORMS, fourier, fourier_of_real, fourier_to_real
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.promotion import inexact
from dualgrad.ops.registry import OUT, operator
from dualgrad.ops.shape.splitting import along, embed, subscript


@dataclass(frozen=True, eq=False)
class _Kind:
    name: str
    summary: str
    inverse: bool
    from_real: bool = False
    to_real: bool = False


def with_length(name: str, input: Tensor, dim: int, length: int) -> Tensor:
    """The tensor cut to a length, or filled up to it with zeros."""
    size = input._data.shape[dim]
    if length <= size:
        return input if length == size else subscript(input, along(dim, slice(length)))
    check_fits(name, shape := resized(input._data.shape, dim, length), input.dtype)
    return embed(input, shape, along(dim, slice(size)))


def _dims_and_lengths(
    name: str, kind: _Kind, shape: Shape, s: Shape | None, dim: Shape | None
) -> tuple[tuple[int, ...], Shape]:
    """The dimensions to transform, and the whole signal's length along each."""
    ndim = len(shape)
    if dim is None:
        if s and len(s) > ndim:
            raise RuntimeError(f"{name}: got sizes {s} for only {ndim} dimensions")
        dims = tuple(range(0 if s is None else ndim - len(s), ndim))
    elif dim and not ndim:
        raise IndexError(f"{name}: a 0-d tensor has no dimension to transform; unsqueeze it first")
    else:
        dims = tuple([wrap_dim(name, d, ndim) for d in dim])
    if len(set(dims)) < len(dims) or (s is not None and len(s) != len(dims)):
        raise RuntimeError(f"{name}: needs distinct dims and a size for each, got {dim} and {s}")
    if not dims and (kind.from_real or kind.to_real):
        raise RuntimeError(f"{name}: needs at least one dimension to transform, got none")
    lengths = [shape[d] for d in dims]
    if kind.to_real:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if s:
        lengths = [own if size == -1 else size for size, own in zip(s, lengths, strict=True)]
    if dims and min(lengths) < 1:
        raise RuntimeError(f"{name}: a signal needs at least one point, got lengths {lengths}")
    return dims, tuple(lengths)


@functools.lru_cache(512)
def _plan(
    name: str,
    kind: _Kind,
    shape: Shape,
    dtype: DType,
    s: Shape | None,
    dim: Shape | None,
    norm: str,
) -> tuple[DType, list[tuple[int, int]], tuple[Any, ...]]:
    """The kernel's dtype, the dimensions that need another length, and the kernel's parameters."""
    if kind.from_real and dtype.is_complex:
        raise RuntimeError(f"{name}: expected a real tensor, got {dtype}; use fft or ifft")
    dims, lengths = _dims_and_lengths(name, kind, shape, s, dim)
    power = 2 - NORMS.index(norm) if kind.inverse else NORMS.index(norm)
    sizes = (*lengths[:-1], lengths[-1] // 2 + 1) if kind.to_real else lengths
    resizes = [(d, size) for d, size in zip(dims, sizes, strict=True) if size != shape[d]]
    own = (False, lengths[-1]) if kind.to_real else (False,) if kind.from_real else ()
    wide = dtypes.promote_types(dtype, dtypes.float32)
    dtype = wide.to_complex() if kind.to_real or not dims else wide
    return dtype, resizes, (dims, power, kind.inverse, *own)


def _transform(
    name: str, kind: _Kind, input: Tensor, s: Dims | None, dim: Dims | None, norm: str | None
) -> Tensor:
    if norm is not None and norm not in NORMS:
        raise RuntimeError(f"{name}: norm must be one of {NORMS}, got {norm!r}")
    sizes = None if s is None else as_ints(name, s)
    axes = None if dim is None else as_ints(name, dim)
    given, shape = input.dtype, input._data.shape
    dtype, resizes, params = _plan(name, kind, shape, inexact(given), sizes, axes, norm or NORMS[0])
    if not params[0]:
        return input.to(dtype, copy=True)
    signal = input if given is dtype else input.to(dtype)
    for d, size in resizes:
        signal = with_length(name, signal, d, size)
    kernel = fourier_to_real if kind.to_real else fourier_of_real if kind.from_real else fourier
    return kernel(signal, *params)


def _publish(kind: _Kind) -> None:
    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return _transform(kind.name, kind, input, n, dim, norm)

    def two(
        input: Tensor, s: Dims | None = None, dim: Dims | None = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return _transform(f"{kind.name}2", kind, input, s, dim, norm)

    def many(
        input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
    ) -> Tensor:
        return _transform(f"{kind.name}n", kind, input, s, dim, norm)

    variants = (
        (one, "", "one dimension"),
        (two, "2", "two dimensions"),
        (many, "n", "any dimensions"),
    )
    for function, suffix, extent in variants:
        function.__doc__ = (
            f"{kind.summary}, along {extent}.\n\n"
            f"`{'s' if suffix else 'n'}` is the whole signal's length, to which the input is cut "
            "or filled with zeros.\n`norm` names the direction that divides by it: 'backward' (the "
            "default) or 'forward'.\nWith 'ortho', both divide by its square root."
        )
        operator(OUT, names=f"fft.{kind.name}{suffix}")(numpy_keywords(function))


_publish(_Kind("fft", "The discrete Fourier transform", False))
_publish(_Kind("ifft", "The inverse discrete Fourier transform", True))
_publish(_Kind("rfft", "The first half of a real signal's spectrum", False, from_real=True))
_publish(_Kind("irfft", "A real signal from the first half of its spectrum", True, to_real=True))
_publish(_Kind("hfft", "The real spectrum of a Hermitian signal's first half", False, to_real=True))
_publish(_Kind("ihfft", "Half the Hermitian signal that has a real spectrum", True, from_real=True))

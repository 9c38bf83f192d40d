"""The transforms of `dualgrad.fft`: six kinds, each along one, two or any number of dimensions."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, resized, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.fft.kernels import NORMS, fourier, fourier_of_real, fourier_to_real
from dualgrad.ops.keywords import numpy_keywords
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


@functools.lru_cache(512)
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


def _transform(
    name: str, kind: _Kind, input: Tensor, s: Dims | None, dim: Dims | None, norm: str | None
) -> Tensor:
    if norm is not None and norm not in NORMS:
        raise RuntimeError(f"{name}: norm must be one of {NORMS}, got {norm!r}")
    if kind.from_real and input.dtype.is_complex:
        raise RuntimeError(f"{name}: expected a real tensor, got {input.dtype}; use fft or ifft")
    sizes = None if s is None else as_ints(name, s)
    axes = None if dim is None else as_ints(name, dim)
    dims, lengths = _dims_and_lengths(name, kind, input._data.shape, sizes, axes)
    power = NORMS.index(norm or "backward")
    power = 2 - power if kind.inverse else power
    dtype = dtypes.promote_types(promotion.inexact(input.dtype), dtypes.float32)
    if not dims:
        return input.to(dtype.to_complex(), copy=True)
    signal = promotion.convert(input, dtype.to_complex() if kind.to_real else dtype)
    for d, length in zip(dims, lengths, strict=True):
        halved = kind.to_real and d == dims[-1]
        signal = with_length(name, signal, d, length // 2 + 1 if halved else length)
    # Conjugating the spectrum changes the exponent's sign.
    if kind.to_real:
        signal = signal if kind.inverse else signal.conj()
        return fourier_to_real(signal, dims, power, False, lengths[-1])
    if kind.from_real:
        spectrum = fourier_of_real(signal, dims, power, False)
        return spectrum.conj() if kind.inverse else spectrum
    return fourier(signal, dims, power, kind.inverse)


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

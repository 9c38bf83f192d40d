"""The frequencies of a spectrum's bins, and their order."""

from __future__ import annotations

from typing import Unpack

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints, as_shape, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, DType
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import Options, iota, make
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import OUT, operator


@fused()
def _per_duration(bins: Tensor, count: int, rising: int, duration: float, dtype: DType) -> Tensor:
    signed = bins.where(bins < rising, bins - count)
    return (signed.double() / duration).to(dtype)


def _frequencies(name: str, count: int, negative: int, duration: float, options: Options) -> Tensor:
    """Those of `count` bins, the last of which stand for `negative` frequencies below zero."""

    def build(dtype: DType) -> Tensor:
        if not dtype.is_inexact:
            raise RuntimeError(f"{name}: expected a floating-point dtype, got {dtype}")
        check_fits(name, (count,), dtypes.float64)
        return _per_duration(iota(count), count, count - negative, duration, dtype)

    return make(name, build, dtypes.get_default_dtype(), options)


@operator(OUT, names="fft.fftfreq")
def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples `d` apart: the negative ones last."""
    (n,) = as_shape("fftfreq", n)
    return _frequencies("fftfreq", n, n // 2, n * d, options)


@operator(OUT, names="fft.rfftfreq")
def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples `d` apart."""
    (n,) = as_shape("rfftfreq", n)
    return _frequencies("rfftfreq", n // 2 + 1, 0, n * d, options)


def _shift(name: str, input: Tensor, dim: Dims | None, direction: int) -> Tensor:
    given = range(input.ndim) if dim is None else as_ints(name, dim)
    dims = [wrap_dim(name, d, input.ndim) for d in given]
    if not (dims and input.ndim):
        return input.clone()
    return input.roll([direction * (input.shape[d] // 2) for d in dims], dims)


@operator(names="fft.fftshift")
@numpy_keywords
def fftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """Move the zero frequency to the middle, along the given dimensions or all."""
    return _shift("fftshift", input, dim, 1)


@operator(names="fft.ifftshift")
@numpy_keywords
def ifftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """Undo `fftshift`."""
    return _shift("ifftshift", input, dim, -1)

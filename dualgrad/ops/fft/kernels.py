"""The three transforms that the others are made of. Each divides by `n ** (power / 2)`.

A real signal's spectrum is conjugate-symmetric, so only the first half along the last of `dims` is
kept. Each bin of that half stands for two, but for the first and, at even lengths, the last.
Counting those bins twice, or half, makes the two real transforms each other's adjoints.
`inverse` makes the exponent's sign positive.
"""

from __future__ import annotations

from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.fft.engine import engine, threads_for
from dualgrad.ops.registry import primitive


def _paired_bins(dim: int, length: int) -> tuple[slice, ...]:
    return (*[slice(None)] * dim, slice(1, (length + 1) // 2))


@primitive(ALONG_DIMS)
def fourier(input: Array, dims: tuple[int, ...], power: int, inverse: bool) -> Array:
    """The whole spectrum."""
    signal = input if input.flags.aligned else input.copy()
    result: Array = engine().c2c(signal, dims, not inverse, power, None, threads_for(input))
    return result


@primitive(ALONG_DIMS)
def fourier_of_real(
    input: Array, dims: tuple[int, ...], power: int, inverse: bool, doubled: bool
) -> Array:
    """Half the spectrum of a real signal."""
    signal = input if input.flags.aligned else input.copy()
    result: Array = engine().r2c(signal, dims, not inverse, power, None, threads_for(input))
    if doubled:
        result[_paired_bins(dims[-1], input.shape[dims[-1]])] *= 2
    return result


@primitive(ALONG_DIMS)
def fourier_to_real(
    input: Array, dims: tuple[int, ...], power: int, inverse: bool, halved: bool, length: int
) -> Array:
    """The real signal of the given length, from its `length // 2 + 1` bins."""
    bins = input.copy() if halved or not input.flags.aligned else input
    if halved:
        bins[_paired_bins(dims[-1], length)] *= 0.5
    result: Array = engine().c2r(bins, dims, length, not inverse, power, None, threads_for(input))
    return result

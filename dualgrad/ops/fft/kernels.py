"""The three transforms that the others are made of. Each divides by `n ** (power / 2)`.

A real signal's spectrum is conjugate-symmetric, so only the first half along the last of `dims` is
kept. Each bin of that half stands for two, but for the first and, at even lengths, the last.
Counting those bins twice, or half, makes the two real transforms each other's adjoints.
`inverse` makes the exponent's sign positive.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import primitive

#: The names of the three powers for a forward transform. An inverse one reads them backwards.
NORMS = ("backward", "ortho", "forward")


@functools.cache
def _scipy_fft(name: str) -> Any:
    return getattr(importlib.import_module("scipy.fft"), name)


def _transformed(
    name: str, input: Array, dims: tuple[int, ...], power: int, length: int | None = None
) -> Array:
    """On one worker, since the way that several share the signals would change the last bits."""
    norm = NORMS[2 - power if name[0] == "i" else power]
    result: Array
    if len(dims) == 1:  # SciPy checks these arguments in half the time.
        result = _scipy_fft(name)(input, length, dims[0], norm, False, 1)
    else:
        sizes = length and [*[input.shape[dim] for dim in dims[:-1]], length]
        result = _scipy_fft(name + "n")(input, sizes, dims, norm, False, 1)
    return result


def _paired_bins(dim: int, length: int) -> tuple[slice, ...]:
    return (*[slice(None)] * dim, slice(1, (length + 1) // 2))


@primitive(ALONG_DIMS)
def fourier(input: Array, dims: tuple[int, ...], power: int, inverse: bool) -> Array:
    """The whole spectrum."""
    return _transformed("ifft" if inverse else "fft", input, dims, power)


@primitive(ALONG_DIMS)
def fourier_of_real(
    input: Array, dims: tuple[int, ...], power: int, inverse: bool, doubled: bool
) -> Array:
    """Half the spectrum of a real signal."""
    result = _transformed("ihfft" if inverse else "rfft", input, dims, power)
    if doubled:
        result[_paired_bins(dims[-1], input.shape[dims[-1]])] *= 2
    return result


@primitive(ALONG_DIMS)
def fourier_to_real(
    input: Array, dims: tuple[int, ...], power: int, inverse: bool, halved: bool, length: int
) -> Array:
    """The real signal of the given length, from its `length // 2 + 1` bins."""
    if halved:
        input = input.copy()
        input[_paired_bins(dims[-1], length)] *= 0.5
    return _transformed("irfft" if inverse else "hfft", input, dims, power, length)

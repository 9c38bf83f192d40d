"""The three transforms that the others are made of. Each divides by `n ** (power / 2)`.

A real signal's spectrum is conjugate-symmetric, so only the first half along the last of `dims` is
kept. Each bin of that half stands for two, but for the first and, at even lengths, the last.
Counting those bins twice, or half, makes the two real transforms each other's adjoints.
"""

from __future__ import annotations

import functools
from typing import Any

from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import primitive

#: The names of the three powers for a forward transform. An inverse one reads them backwards.
NORMS = ("backward", "ortho", "forward")


@functools.cache
def _library() -> Any:
    import scipy.fft

    return scipy.fft


def _paired_bins(dim: int, length: int) -> tuple[slice, ...]:
    return (*[slice(None)] * dim, slice(1, (length + 1) // 2))


@primitive(ALONG_DIMS)
def fourier(input: Array, dims: tuple[int, ...], power: int, inverse: bool) -> Array:
    """The whole spectrum. `inverse` changes the exponent's sign."""
    library, norm = _library(), NORMS[2 - power if inverse else power]
    if len(dims) == 1:  # SciPy checks these arguments in half the time.
        return (library.ifft if inverse else library.fft)(input, None, dims[0], norm)
    return (library.ifftn if inverse else library.fftn)(input, None, dims, norm)


@primitive(ALONG_DIMS)
def fourier_of_real(input: Array, dims: tuple[int, ...], power: int, doubled: bool) -> Array:
    """Half the spectrum of a real signal."""
    if len(dims) == 1:
        result = _library().rfft(input, None, dims[0], NORMS[power])
    else:
        result = _library().rfftn(input, None, dims, NORMS[power])
    if doubled:
        result[_paired_bins(dims[-1], input.shape[dims[-1]])] *= 2
    return result


@primitive(ALONG_DIMS)
def fourier_to_real(
    input: Array, dims: tuple[int, ...], power: int, halved: bool, length: int
) -> Array:
    """The real signal of the given length, from its `length // 2 + 1` bins."""
    if halved:
        input = input.copy()
        input[_paired_bins(dims[-1], length)] *= 0.5
    if len(dims) == 1:
        return _library().irfft(input, length, dims[0], NORMS[2 - power])
    sizes = [*[input.shape[dim] for dim in dims[:-1]], length]
    return _library().irfftn(input, sizes, dims, NORMS[2 - power])

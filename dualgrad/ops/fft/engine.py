"""The compiled transforms inside SciPy, whose wrappers take longer than a small transform does."""

from __future__ import annotations

import contextlib
import functools
import importlib
import platform
from typing import Any

from dualgrad.core.types import Array
from dualgrad.native.threads import get_num_threads

#: The names of the three powers for a forward transform. An inverse one reads them backwards.
NORMS = ("backward", "ortho", "forward")
#: Where SciPy keeps them, up to version 1.17 and from 1.18.
_HOMES = ("scipy.fft._pocketfft.pypocketfft", "scipy.fft._duccfft.pyduccfft")
#: The elements that are worth waking one more of SciPy's threads for.
_EACH = 1 << 15


class Public:
    """The same three functions by way of the wrappers, should SciPy move them again."""

    def __init__(self) -> None:
        self.fft = importlib.import_module("scipy.fft")

    def c2c(self, x: Array, dims: Any, forward: bool, power: int, *_: object) -> Any:
        if forward:
            return self.fft.fftn(x, None, dims, NORMS[power])
        return self.fft.ifftn(x, None, dims, NORMS[2 - power])

    def r2c(self, x: Array, dims: Any, forward: bool, power: int, *_: object) -> Any:
        spectrum = self.fft.rfftn(x, None, dims, NORMS[power])
        return spectrum if forward else spectrum.conj()

    def c2r(self, x: Array, dims: Any, length: int, forward: bool, power: int, *_: object) -> Any:
        sizes = [*[x.shape[dim] for dim in dims[:-1]], length]
        return self.fft.irfftn(x.conj() if forward else x, sizes, dims, NORMS[2 - power])


@functools.cache
def engine() -> Any:
    """Has `c2c`, `r2c` and `c2r`. Their last arguments are an output and a count of threads."""
    for home in _HOMES:
        with contextlib.suppress(ImportError):
            return importlib.import_module(home)
    return Public()


@functools.cache
def _shares_exactly() -> bool:
    """The threads' shares decide which signals go in vectors and which alone.

    In pocketfft those round alike, unless a compiler fused products with sums, as it may by default
    on other processors. In its successor they do not.
    """
    is_pocketfft = getattr(engine(), "__name__", None) == _HOMES[0]
    return is_pocketfft and platform.machine() in ("x86_64", "AMD64")


def threads_for(x: Array) -> int:
    """How many threads share the signals. It is 1 where the bits could depend on that."""
    if x.size < 2 * _EACH or not _shares_exactly():
        return 1
    return min(get_num_threads(), x.size // _EACH)

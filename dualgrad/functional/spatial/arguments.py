"""Reading and checking the arguments that the spatial functions share."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, Shape
from dualgrad.ops.capacity import check_fits

Sizes = int | Sequence[int | None]


def per_axis(name: str, what: str, value: Dims, rank: int, least: int = 1) -> Shape:
    """One integer for each of `rank` axes, from that many or from one for all."""
    if type(value) is int and value >= least:
        return (value,) * rank
    values = as_ints(name, value)
    if len(values) not in (1, rank) or min(values) < least:
        raise RuntimeError(
            f"{name}: {what} must be one integer or {rank}, each at least {least}, got {value}"
        )
    return values * (rank // len(values))


def spatial_size(name: str, input: Tensor, rank: int) -> Shape:
    """The last `rank` sizes of an input that has channels, and may have a batch, before them."""
    if not isinstance(input, Tensor):
        raise TypeError(
            f"{name}: expected a tensor, got {type(input).__name__}; "
            "convert it with dualgrad.tensor()"
        )
    shape: Shape = input._data.shape
    if len(shape) - rank not in (1, 2) or 0 in shape[-rank:]:
        raise RuntimeError(
            f"{name}: expected {rank} non-empty spatial dimensions after the channels and an "
            f"optional batch, got shape {shape}"
        )
    return shape[-rank:]


def require_kind(name: str, input: Tensor, kinds: str) -> None:
    """Refuse a dtype whose NumPy kind is not listed."""
    if input.dtype.kind not in kinds:
        raise NotImplementedError(f"{name} is not defined for {input.dtype}; use .float()")


def is_finite(array: Array) -> bool:
    """If so, multiplying it by zeros that stand for absent terms makes no NaN."""
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


class Window(NamedTuple):
    """A window that slides over an input with `padding` on both sides. Each field is per axis."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def read(
        name: str, rank: int, kernel: Dims, stride: Dims | None, padding: Dims, dilation: Dims
    ) -> Window:
        """Check a user's arguments. Without a stride, the windows lie side by side."""
        given = kernel, stride, padding, dilation
        whole = [x if type(x) is int or x is None else as_ints(name, x) for x in given]
        return _window(name, rank, *whole)

    @functools.lru_cache(256)  # noqa: B019  (A window is a tuple of integers.)
    def counts(self, name: str, size: Shape, ceil_mode: bool = False) -> Shape:
        """How many places the window takes along each axis.

        With `ceil_mode` the last may stick out at the end, but must start before the padding.
        """
        counts = []
        for length, kernel, stride, padding, dilation in zip(size, *self, strict=True):
            room = length + 2 * padding - dilation * (kernel - 1) - 1
            count = room // stride + 1
            if ceil_mode:
                count = -(-room // stride) + 1
                count -= (count - 1) * stride >= length + padding
            if count < 1:
                raise RuntimeError(
                    f"{name}: a kernel of size {self.kernel} with dilation {self.dilation} does "
                    f"not fit in an input of size {size} with padding {self.padding}; "
                    "use a smaller kernel or more padding"
                )
            counts.append(count)
        return tuple(counts)

    @functools.lru_cache(256)  # noqa: B019
    def spanned(self, counts: Shape) -> Shape:
        """The least size of an input that has room for so many places."""
        axes = zip(counts, *self, strict=True)
        return tuple([(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes])


@functools.lru_cache(256)
def _window(
    name: str, rank: int, kernel: Dims, stride: Dims, padding: Dims, dilation: Dims
) -> Window:
    sizes = per_axis(name, "kernel_size", kernel, rank)
    return Window(
        sizes,
        sizes if stride in (None, ()) else per_axis(name, "stride", stride, rank),
        per_axis(name, "padding", padding, rank, 0),
        per_axis(name, "dilation", dilation, rank),
    )


def pooling_window(
    name: str, rank: int, kernel: Dims, stride: Dims | None, padding: Dims, dilation: Dims = 1
) -> Window:
    """`Window.read`, with the limit that pooling puts on padding."""
    window = Window.read(name, rank, kernel, stride, padding, dilation)
    if padding != 0 and any(2 * p > k for p, k in zip(window.padding, window.kernel, strict=True)):
        raise RuntimeError(
            f"{name}: padding {window.padding} must be at most half of kernel_size {window.kernel}"
        )
    return window


def adaptive_size(name: str, input: Tensor, size: Shape, output_size: Sizes) -> Shape:
    """The size that adaptive pooling is asked for, where None keeps the input's."""
    if type(output_size) is int or not isinstance(output_size, (tuple, list, Sequence)):
        given: Dims = size if output_size is None else output_size
    elif len(output_size) == len(size):
        given = [old if new is None else new for old, new in zip(size, output_size, strict=True)]
    else:
        raise RuntimeError(
            f"{name}: output_size must be one integer or {len(size)}, got {output_size}"
        )
    counts = per_axis(name, "output_size", given, len(size), 0)
    check_fits(name, (*input._data.shape[: -len(size)], *counts), input.dtype)
    return counts


def adaptive_windows(size: int, count: int) -> tuple[Array, Array]:
    """Columns with the start and end of each window. Number `i` covers `[i, i + 1) / count`."""
    edges = np.arange(count + 1)[:, None] * size
    return edges[:-1] // count, -(-edges[1:] // count)

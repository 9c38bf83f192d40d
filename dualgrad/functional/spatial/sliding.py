"""The kernels that slide a window over an input: convolution, its two adjoints, and the maximum.

Each copies the windows into the columns of a matrix, a cache-sized block at a time, and then works
on whole rows of it. So the time goes to BLAS, and the extra memory is one padded input and a block.
A volume of small images is instead copied once for each tap in depth, to be convolved as images.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.primitive import PRIMITIVES, Family, Params, Primitive
from dualgrad.core.rows import Rows
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Shape
from dualgrad.functional.spatial.arguments import Window, is_finite
from dualgrad.native.copies import copied
from dualgrad.ops.families import BROADCASTING, all_batched
from dualgrad.ops.registry import primitive
from dualgrad.ops.shape.splitting import ALL, Key

#: The elements in a block. It grows, up to the limit, to keep enough columns for a fast product.
_BLOCK, _COLUMNS, _LIMIT = 1 << 16, 1024, 1 << 23


class _Sliding:
    """Where the windows lie in a padded copy of an input of shape (batch, channels, *size).

    NumPy copies short rows slowly. With `widen`, a window at unit stride goes on past the end of
    each row, into the next, so that a whole plane is one run. The surplus places are thrown away.
    """

    def __init__(self, shape: Shape, window: Window, counts: Shape | None, widen: bool) -> None:
        batch, channels, *size = shape
        kernel, stride, padding, dilation = window
        self.kernel, self.counts = kernel, counts or window.counts("convolve", shape[2:])
        spans = zip(size, padding, window.spanned(self.counts), strict=True)
        padded = [max(n + p, span + 2 * p) for n, p, span in spans]
        self.inside: Key = (..., *[slice(p, p + n) for p, n in zip(padding, size, strict=True)])
        places, self.overhang = list(self.counts), 0
        pitch = max(size[-1] + padding[-1], places[-1])  # Neighbouring rows share their padding.
        if widen and stride[-2:] == (1, 1) and 3 * pitch <= 4 * places[-1]:
            self.overhang = padded[-1] - places[-1]
            padded[-1] = places[-1] = pitch
        self.padded = (batch, channels, *padded)

        sample, channel, *steps = [math.prod(self.padded[d + 1 :]) for d in range(len(shape))]
        taps, moves = (map(int.__mul__, steps, by) for by in (dilation, stride))
        self.shape = (channels, *kernel, batch, *places)
        self.steps = (channel, *taps, sample, *moves)

        height = max(channels * math.prod(kernel), 1)
        columns = max(_BLOCK // height, min(_COLUMNS, _LIMIT // height))
        self.samples = max(columns // math.prod(places), 1)
        self.rows = max(columns // math.prod(places[1:]), 1)

    @functools.cached_property
    def blocks(self) -> list[Key]:
        """Keys that each pick some samples and rows, from arrays that end in (batch, *places)."""
        rest = [ALL] * (len(self.counts) - 1)
        return [
            (..., slice(sample, sample + self.samples), slice(row, row + self.rows), *rest)
            for sample in range(0, self.padded[0], self.samples)
            for row in range(0, self.counts[0], self.rows)
        ]

    def blank(self, dtype: np.dtype[Any], fill: float = 0) -> tuple[Array, Array]:
        """New padded memory, seen as the input and as its windows."""
        size = math.prod(self.padded)
        memory = np.zeros(size + self.overhang, dtype)
        if fill:
            memory[:] = fill
        return memory[:size].reshape(self.padded)[self.inside], self._windows_in(memory)

    def windows(self, input: Array, fill: float = 0) -> Array:
        """The input's windows, of shape (channels, *kernel, batch, *places)."""
        if input.shape == self.padded and not self.overhang:
            return self._windows_in(np.ascontiguousarray(input))
        inside, windows = self.blank(input.dtype, fill)
        inside[...] = input
        return windows

    def _windows_in(self, memory: Array) -> Array:
        strides = [step * memory.itemsize for step in self.steps]
        return np.ndarray(self.shape, memory.dtype, memory, 0, strides)

    def matrices(self, block: Array, groups: int) -> Array:
        """A block of windows or outputs as a matrix for each group, a column for each place."""
        if self.overhang and block.shape[-1] < self.shape[-1]:
            narrow, block = block, np.zeros((*block.shape[:-1], self.shape[-1]), block.dtype)
            block[..., : self.counts[-1]] = narrow
        columns = math.prod(block.shape[-len(self.counts) - 1 :])
        return np.ascontiguousarray(block).reshape(groups, -1, columns)


_sliding = functools.lru_cache(256)(_Sliding)


class _Grouped(Family):
    """A batch of convolutions is one with more groups.

    `dims` says along which dimension the groups lie in each operand, and then in the result.
    """

    def __init__(self, *dims: int) -> None:
        self.dims = dims

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        size, dim = operands[batched.index(True)].shape[0], self.dims[2]
        if dim and not batched[1]:  # With one weight for all, it is only more samples.
            result = primitive.call(operands[0].flatten(0, 1), operands[1], *params)
            return result.reshape(*operands[0].shape[:2], *result.shape[1:])
        if not size:  # There cannot be no groups, so one row of zeros gives the shape.
            rows = [x.sum(0, dtype=x.dtype) for x in all_batched(operands, batched)]
            return primitive.bind(rows, params)[None][:0]
        pairs = zip(all_batched(operands, batched), self.dims, strict=False)
        merged = [x.movedim(0, d).flatten(d, d + 1) for x, d in pairs]
        result = primitive.call(*merged, *params[:-1], params[-1] * size)
        shape = result.shape
        split = result.reshape(*shape[:dim], size, shape[dim] // size, *shape[dim + 1 :])
        return split.movedim(dim, 0)


#: Native code is made for one size of image. Small images gain the most, and seldom vary in size.
_SMALL = 64 * 64


def small_image(input: Array | Tensor, other: Array | Tensor, *_: Any) -> int | None:
    """The dimensions of one sample, if a convolution is to run natively."""
    shape = input.shape
    return 3 if len(shape) == 4 and 0 not in other.shape and shape[2] * shape[3] <= _SMALL else None


def _small_plane(input: Array | Tensor, window: Window, counts: Shape) -> int | None:
    return 2 if len(counts) == 2 and math.prod(input.shape[-2:]) <= _SMALL else None


IMAGES, PLANES = Rows(small_image, least=4096), Rows(_small_plane, least=4096)
_product = PRIMITIVES["matmul"].kernel
#: The most taps in depth for which a volume is copied.
_COPIES = 8


def _is_stack(input: Array, window: Window) -> bool:
    """Whether it holds volumes whose images would be convolved natively, in a few copies."""
    is_large = input.ndim == 5 and input.size >= IMAGES.least and input.dtype.char in "fd"
    return is_large and input.shape[3] * input.shape[4] <= _SMALL and window.kernel[0] <= _COPIES


def _as_images(volumes: Array, window: Window) -> Array:
    """An image for each place of the window in depth, with a channel for each tap there."""
    batch, channels, depth, *size = volumes.shape
    kernel, stride, padding, dilation = (field[0] for field in window)
    rows = volumes.reshape(batch, channels, depth, -1)
    in_depth = Window((kernel, 1), (stride, 1), (padding, 0), (dilation, 1))
    taps = _sliding(rows.shape, in_depth, None, False).windows(rows)[:, :, 0]
    return copied(taps.transpose(2, 3, 0, 1, 4), "C").reshape(-1, channels * kernel, *size)


@primitive(_Grouped(1, 0, 1), rows=IMAGES)
def convolve(
    input: Array, weight: Array, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Array:
    """Correlate (batch, channels, *size) with (outputs, channels / groups, *kernel)."""
    window = Window(weight.shape[2:], stride, padding, dilation)
    if _is_stack(input, window) and weight.size:
        filters = weight.reshape(len(weight), -1, *window.kernel[1:])
        rest = stride[1:], padding[1:], dilation[1:], groups
        images = PRIMITIVES["convolve"].eager_kernel(_as_images(input, window), filters, *rest)
        return copied(images.reshape(len(input), -1, *images.shape[1:]).swapaxes(1, 2), "C")
    plan = _sliding(input.shape, window, None, True)
    result = np.empty((len(input), len(weight), *plan.counts), input.dtype)
    if not (input.size and weight.size):
        return np.zeros_like(result)
    windows, filters = plan.windows(input), weight.reshape(groups, len(weight) // groups, -1)
    for key in plan.blocks:
        target = result.swapaxes(0, 1)[key]
        products = _product(filters, plan.matrices(windows[key], groups))
        target[...] = products.reshape(*target.shape[:-1], -1)[..., : target.shape[-1]]
    return result


@primitive(_Grouped(1, 0, 1), rows=IMAGES)
def convolve_input(
    output: Array,
    weight: Array,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Array:
    """The transpose of `convolve` in an input of the given spatial size."""
    shape = (len(output), weight.shape[1] * groups, *size)
    if not (output.size and weight.size):
        return np.zeros(shape, output.dtype)
    window, finite = Window(weight.shape[2:], stride, padding, dilation), is_finite(weight)
    margins = tuple([d * (k - 1) - p for k, _, p, d in zip(*window, strict=True)])
    if finite and max(stride) == 1 and min(margins) >= 0 and len(weight) <= shape[1]:
        # Copying the output's windows is then less work than adding up the input's.
        mirrored = np.flip(weight, tuple(range(2, weight.ndim)))
        swapped = mirrored.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        filters = swapped.reshape(shape[1], -1, *window.kernel)
        return PRIMITIVES["convolve"].kernel(output, filters, stride, margins, dilation, groups)
    plan = _sliding(shape, window, None, finite)
    result, windows = plan.blank(dtypes.working(output.dtype))
    filters = weight.reshape(groups, len(weight) // groups, -1).mT
    for key in plan.blocks:
        target = windows[key]
        products = _product(filters, plan.matrices(output.swapaxes(0, 1)[key], groups))
        _add_overlapping(target, products.reshape(target.shape), len(size))
    return result.astype(output.dtype, order="C", copy=False)


def _add_overlapping(windows: Array, values: Array, rank: int) -> None:
    """Windows share memory, so add one tap of all windows at a time, or one window if fewer."""
    kernel, places = windows.shape[1 : rank + 1], windows.shape[-rank:]
    by_tap = math.prod(kernel) <= math.prod(places)
    for index in itertools.product(*map(range, kernel if by_tap else places)):
        key = (ALL if by_tap else ..., *index)
        part = windows[key]
        part += values[key]


@primitive(_Grouped(1, 1, 0), rows=replace(IMAGES, count=2, summed=True))
def convolve_weight(
    input: Array,
    output: Array,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Array:
    """The transpose of `convolve` in a weight with the given kernel size."""
    shape = (output.shape[1], input.shape[1] // groups, *kernel_size)
    window = Window(kernel_size, stride, padding, dilation)
    if _is_stack(input, window) and output.size:
        images = copied(output.swapaxes(1, 2), "C").reshape(-1, shape[0], *output.shape[3:])
        rest = *[field[1:] for field in window], groups
        flat: Array = PRIMITIVES["convolve_weight"].eager_kernel(
            _as_images(input, window), images, *rest
        )
        return flat.reshape(shape)
    result = np.zeros(shape, dtypes.working(input.dtype))
    if input.size and output.size:
        plan = _sliding(input.shape, window, None, is_finite(input))
        windows, total = plan.windows(input), result.reshape(groups, len(result) // groups, -1)
        for key in plan.blocks:
            rows = plan.matrices(output.swapaxes(0, 1)[key], groups)
            total += _product(rows, plan.matrices(windows[key], groups).mT)
    return result.astype(input.dtype, copy=False)


def lowest(dtype: np.dtype[Any]) -> float:
    """The value that no other is below."""
    return -math.inf if dtype.kind in dtypes.FLOATING else np.iinfo(dtype).min


def flat_positions(positions: list[Array], size: Shape) -> Array:
    """The index in a plane of each combination of one position along every axis."""
    flat = positions[0]
    for along, length in zip(positions[1:], size[1:], strict=True):
        flat = flat[..., None] * length + along
    return flat


def window_starts(window: Window, counts: Shape, inside: bool = False) -> list[Array]:
    """Along each axis, where each window starts; with `inside`, its first tap past the padding."""
    axes = zip(counts, *window[1:], strict=True)
    starts = [(np.arange(n) * stride - padding, step) for n, stride, padding, step in axes]
    return [np.maximum(start, start % step) if inside else start for start, step in starts]


def _starts(window: Window, counts: Shape, size: Shape) -> Array:
    return flat_positions(window_starts(window, counts), size)[None]


_cached_starts = functools.lru_cache(64)(_starts)


@functools.lru_cache(256)
def _taps(window: Window, size: Shape) -> tuple[Array, Array]:
    """A rank for each tap, highest for the first, and where in the window each rank lies."""
    along = [np.arange(k) * d for k, d in zip(window.kernel, window.dilation, strict=True)]
    offsets = flat_positions(along, size).ravel()[::-1].copy()
    ranks = np.arange(len(offsets), dtype=np.min_scalar_type(len(offsets)))
    return ranks[::-1, None].copy(), offsets


@primitive(BROADCASTING, differentiable=False, rows=PLANES)
def window_argmax(input: Array, window: Window, counts: Shape) -> Array:
    """The flat index, within its plane, of the first maximum or NaN of each window.

    A window that meets only padding gets some index in range.
    """
    rank = len(counts)
    size, result = input.shape[-rank:], np.empty((*input.shape[:-rank], *counts), np.int64)
    if not result.size:
        return result
    planes, indices = input.reshape(-1, 1, *size), result.reshape(-1, *counts)
    plan, fill = _sliding(planes.shape, window, counts, False), lowest(input.dtype)
    windows, (ranks, offsets) = plan.windows(planes, fill), _taps(window, size)
    starts = (_cached_starts if math.prod(counts) <= _SMALL else _starts)(window, counts, size)
    for key in plan.blocks:
        target, (taps,), places = indices[key], plan.matrices(windows[key], 1), (ALL, *key[2:])
        best = np.maximum.reduce(taps)
        hits, least = taps == best, np.minimum.reduce(best)
        if least != least:
            hits |= taps != taps
        # `argmax` would visit the windows one by one; this is whole rows of bytes.
        first = np.maximum.reduce(hits.view(np.uint8) * ranks)
        np.add(offsets.take(first).reshape(target.shape), starts[places], target)
        if not least > fill:  # The padding may have tied with the input.
            inside = flat_positions(window_starts(window, counts, inside=True), size)[None][places]
            tied = (best == fill).reshape(target.shape)
            np.copyto(target, np.minimum(inside, math.prod(size) - 1), where=tied)
    return result

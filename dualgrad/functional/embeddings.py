"""Looking up rows of a table by index."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.functional.common import chosen, floating, narrowed, widened
from dualgrad.ops import promotion
from dualgrad.ops.creation.factories import _full, iota
from dualgrad.ops.indexing.gather import (
    add_along,
    checked_index,
    flattened,
    reduce_along,
    shaped,
    take_along,
)
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.indexing.segments import edges_passed
from dualgrad.ops.linalg.sparse_products import sparse_product
from dualgrad.ops.pointwise.comparison import maximum, where
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.splitting import subscript
from dualgrad.ops.shape.views import _reshape

__all__ = ["embedding", "embedding_bag", "one_hot"]

#: In the order of the numbers that the top-level `embedding_bag` takes.
BAG_MODES = ("sum", "mean", "max")


def _check_integers(name: str, index: Tensor) -> None:
    if index._data.dtype.kind not in "iu":
        raise RuntimeError(f"{name}: indices must be integers, got {index.dtype}; use .long()")


@fused()
def _matches(index: Tensor, classes: Tensor) -> Tensor:
    return (index == classes).long()


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For each index, a vector of zeros with a 1 there.

    Without `num_classes` the largest index sets the length, which `vmap` and `compile` cannot do.
    """
    _check_integers("one_hot", tensor)
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("one_hot: there is no index to count classes by; pass num_classes")
        num_classes = int(tensor.amax()) + 1
    index = checked_index("one_hot", tensor, num_classes, error=RuntimeError)
    return _matches(_reshape(index, (*index._data.shape, 1)), iota(num_classes))


def _rows(name: str, index: Tensor, weight: Tensor, error: type[Exception] = IndexError) -> Tensor:
    """The indices, checked against the table."""
    _check_integers(name, index)
    if weight._data.ndim != 2:
        raise RuntimeError(f"{name}: the weight must be a matrix, got shape {weight._data.shape}")
    return checked_index(name, index, weight._data.shape[0], error=error)


def padding_row(name: str, padding_idx: int | None, size: int) -> int | None:
    """The row that stands for padding, counted from the front."""
    if padding_idx is not None and not -size <= padding_idx < size:
        raise AssertionError(f"{name}: padding_idx={padding_idx} is not among the {size} rows")
    return None if padding_idx is None else padding_idx % size


def _tally(index: Tensor, size: int) -> Tensor:
    """How often a vector holds each index from 0 to `size - 1`."""
    zeros, ones = _full((size,), 0, dtypes.int64), _full(index._data.shape, 1, dtypes.int64)
    return add_along(zeros, index, ones, 0)


def _damped_by_frequency(values: Tensor, rows: Tensor, size: int) -> Tensor:
    """The looked-up values, each with its derivative divided by how often its row is used."""
    uses = take_along(_tally(rows, size), rows, 0)
    fixed = values.detach()
    return fixed + where(fixed.isfinite(), values - fixed, 0) / uses.unsqueeze(1)


@operator()
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Shorten those of the indexed rows whose norm is above `max_norm`. No derivative sees it."""
    table, index = input.detach(), flattened(_rows("embedding_renorm_", indices, input))
    rows = table.index_select(0, index)
    norms = rows.norm(norm_type, 1, True)
    table.index_copy_(0, index, where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows))
    return input


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices in `input`.

    The row at `padding_idx` is a constant. `max_norm` first shortens the rows used, in place.
    `scale_grad_by_freq` divides a row's derivative by how often it is used. With `sparse`, the
    gradient of `weight` is a sparse tensor of the rows that were used.
    """
    rows = _rows("embedding", input, weight)
    size, width = weight._data.shape
    padding = padding_row("embedding", padding_idx, size)
    if max_norm is not None:
        embedding_renorm_(weight, rows, max_norm, norm_type)
    index = shaped(rows, (rows.numel(), 1))
    if sparse:
        from dualgrad.sparse.gradients import looked_up_rows

        values = looked_up_rows(weight, flattened(rows), padding)
    else:
        values = take_along(weight, index, 0)
    if scale_grad_by_freq:
        values = _damped_by_frequency(values, flattened(rows), size)
    if padding is not None:
        values = where(index == padding, values.detach(), values)
    return shaped(values, (*input._data.shape, width))


def _owners(offsets: Array, total: int) -> Array:
    """For each of `total` indices, how many bags after the first have begun by then."""
    owners = edges_passed(offsets[..., 1:], total)
    if owners is None or np.count_nonzero(offsets[..., :1]):
        raise RuntimeError(
            f"embedding_bag: offsets must start at 0, never decrease, and end by {total}, "
            f"got {offsets}"
        )
    return owners


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags, which is the bag of those past the end."""
    total, shape = input.numel(), input._data.shape
    if len(shape) == 2 and offsets is None:
        return iota(total) // (shape[1] or 1), shape[0]
    if (
        len(shape) != 1
        or offsets is None
        or offsets.ndim != 1
        or len(offsets) < include_last_offset
    ):
        raise ValueError(
            "embedding_bag: needs a matrix of indices, or a vector and a vector of offsets; got "
            f"shapes {input._data.shape} and {None if offsets is None else offsets._data.shape}"
        )
    _check_integers("embedding_bag: offsets", offsets)
    return search_lanes(offsets.long(), 0, _owners, (total,)), len(offsets) - include_last_offset


def _first_maxima(values: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column, the position of the first of its greatest values, or of a NaN."""
    index, shape = bags.unsqueeze(1), (count + 1, values.shape[1])
    peaks = reduce_along(_full(shape, -math.inf, values.dtype), index, values, 0, "amax")
    wins = (values == take_along(peaks, index, 0)) | values.isnan()
    last = len(values) - 1
    earliness = (last - iota(len(values))).unsqueeze(1) * wins
    return last - reduce_along(_full(shape, 0, dtypes.int64), index, earliness, 0, "amax")[:count]


@fused()
def _means(totals: Tensor, sizes: Tensor) -> Tensor:
    return totals / maximum(sizes, 1)


def pooled_bags(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    mode: str,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
    sparse: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The four results of the top-level `embedding_bag`."""
    chosen("embedding_bag", "mode", mode, *BAG_MODES)
    rows = flattened(_rows("embedding_bag", input, floating("embedding_bag", weight), RuntimeError))
    owners, count = _bags(input, offsets, include_last_offset)
    padding = padding_row("embedding_bag", padding_idx, weight._data.shape[0])
    if per_sample_weights is not None:
        if mode != "sum":
            raise NotImplementedError(
                f"embedding_bag: per_sample_weights need mode='sum', got {mode!r}"
            )
        if per_sample_weights.shape != input.shape:
            raise ValueError(
                f"embedding_bag: per_sample_weights must have the indices' shape "
                f"{input._data.shape}, got {per_sample_weights._data.shape}"
            )
        promotion.same_dtype("embedding_bag", weight, per_sample_weights)
    if max_norm is not None:
        embedding_renorm_(weight, rows, max_norm, norm_type)
    # What belongs in no bag goes into one more, which is then dropped.
    bags = owners if padding is None else where(rows == padding, count, owners)
    kept = (slice(count), ...)
    sizes = subscript(_tally(bags, count + 1), kept)
    table, places, winners = weight, rows, None
    if sparse or scale_grad_by_freq or weight.dtype.is_half:
        table = widened(embedding(rows, weight, padding, None, 2, scale_grad_by_freq, sparse))
        places = iota(len(rows))
    if mode == "max" and rows.numel():
        first = _first_maxima(table.detach().index_select(0, places), bags, count)
        filled = (sizes > 0).unsqueeze(1)
        result = where(filled, take_along(table, places[first], 0), 0)
        winners = where(filled, rows[first], 0)
    else:
        if per_sample_weights is None:
            scale = _full(rows._data.shape, 1, table.dtype)
        else:
            scale = flattened(widened(per_sample_weights))
        result = subscript(sparse_product(table, scale, places, bags, count + 1), kept)
        if mode == "mean":
            result = _means(result, _reshape(sizes, (count, 1)))
    return narrowed(result, weight), owners, sizes, sizes if winners is None else winners


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag of rows of `weight`; zeros for an empty bag.

    A bag is a row of a 2-d `input`, or the part of a 1-d one from one offset to the next. Indices
    equal to `padding_idx` are left out. The other options are those of `embedding`.
    """
    settings = max_norm, norm_type, scale_grad_by_freq, mode, per_sample_weights
    bags = pooled_bags(input, weight, offsets, *settings, include_last_offset, padding_idx, sparse)
    return bags[0]

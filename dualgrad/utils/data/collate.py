"""Turning samples into tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.shape.joining import stack

__all__ = ["default_collate", "default_convert"]


def _is_numeric(value: Any) -> bool:
    is_numpys = isinstance(value, np.ndarray | np.generic)
    return is_numpys and (value.dtype.kind in "biufc" or value.dtype.name == "bfloat16")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    if not (isinstance(model, MutableMapping) and hasattr(model, "copy")):
        return items
    mapping = model.copy()
    for key, value in items.items():  # A `Counter`'s `update` would add.
        mapping[key] = value
    return mapping


def _sequence_like(model: Sequence[Any], items: Iterable[Any]) -> Any:
    return getattr(model, "_make", list)(items)


def default_convert(data: Any) -> Any:
    """One sample, with tensors in place of NumPy's arrays and numbers."""
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(value) for key, value in data.items()})
    if _is_sequence(data):
        return _sequence_like(data, map(default_convert, data))
    return tensor(data) if _is_numeric(data) else data


def default_collate(batch: Sequence[Any]) -> Any:
    """Samples of one structure as that structure, with each tensor, array or number stacked.

    Plain tuples become lists, Python's floats become float64, and strings stay a sequence.
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric(first):
        _require_alike("shape", map(np.shape, batch))
        return tensor(np.array(batch))
    if isinstance(first, int | float):
        return tensor(batch, dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        columns = {key: default_collate([sample[key] for sample in batch]) for key in first}
        return _mapping_like(first, columns)
    if _is_sequence(first):
        _require_alike("length", map(len, batch))
        return _sequence_like(first, map(default_collate, zip(*batch, strict=True)))
    raise TypeError(
        f"default_collate stacks tensors, numeric arrays and numbers, within dicts and sequences, "
        f"got {type(first).__name__}; convert it in the dataset, or pass a collate_fn"
    )


def _require_alike(what: str, sizes: Iterable[Any]) -> None:
    if len(found := set(sizes)) > 1:
        raise RuntimeError(
            f"default_collate: the samples differ in {what}: {sorted(found)[:3]}; "
            "pad them, or pass a collate_fn"
        )

"""How a tensor reads when printed."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.types import Array

_options: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set the digits shown, the size above which tensors are summarised, and the like."""
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
        "suppress": None if sci_mode is None else not sci_mode,
    }
    _options.update({name: value for name, value in given.items() if value is not None})


def format_tensor(array: Array, notes: list[str]) -> str:
    """The values, followed by whatever they do not show."""
    dtype, default = dtypes.FROM_NUMPY[array.dtype], dtypes.get_default_dtype()
    implied = (default, default.to_complex(), dtypes.int64, dtypes.bool_)
    if dtype not in (implied if array.size else implied[:1]):
        notes = [f"dtype={dtype}", *notes]
    if not array.size and array.shape != (0,):
        notes = [f"size={array.shape}", *notes]
    if dtype.is_half and dtype is not dtypes.float16:  # NumPy cannot format those.
        array = array.astype(dtype.wide.numpy)
    whole_numbers = dtype.is_floating_point and np.array_equal(array, np.trunc(array), True)
    with np.printoptions(floatmode="maxprec" if whole_numbers else "fixed", **_options):
        values = np.array2string(array, separator=", ", prefix="tensor(")
    return f"tensor({', '.join([values, *notes])})"

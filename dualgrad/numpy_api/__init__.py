"""NumPy's functions on tensors, through its dispatch protocols. The tables load at first use."""

from __future__ import annotations

from typing import Any

from dualgrad.core.tensor import Tensor
from dualgrad.ops.registry import operator


@operator(names="Tensor.__array_ufunc__")
def array_ufunc(input: Tensor, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """Run one of NumPy's or SciPy's ufuncs as an operator."""
    from dualgrad.numpy_api.ufuncs import call_ufunc

    return call_ufunc(ufunc, method, inputs, options)


@operator(names="Tensor.__array_function__")
def array_function(input: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Run one of NumPy's functions as an operator."""
    from dualgrad.numpy_api.functions import call_function

    return call_function(function, types, args, kwargs)

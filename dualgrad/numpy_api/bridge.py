"""Values on their way from NumPy's calls to operators, and back to NumPy where there is none."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import dualgrad as dg
from dualgrad.core import dtypes, tree
from dualgrad.core.tensor import Tensor, carries_derivative
from dualgrad.core.types import DType
from dualgrad.ops.promotion import convert

Function = Callable[..., Any]


class Unmapped(Exception):
    """No operator does what the call asks for, which the message names."""


def dtype_of(spec: Any) -> DType:
    """dualgrad's dtype for anything that names one."""
    if isinstance(spec, dg.dtype):
        return spec
    found = dtypes.FROM_NUMPY.get(np.dtype(spec).newbyteorder("="))
    if found is None:
        raise Unmapped(f"dtype {np.dtype(spec)}")
    return found


def as_tensor(value: Any) -> Tensor:
    """What `np.asarray` would make, as a tensor. Tensors inside lists keep their derivatives."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple) and any(isinstance(x, Tensor) for x in tree.leaves(value)):
        return dg.stack(promoted(value))
    if isinstance(value, np.ma.MaskedArray):
        raise Unmapped("a masked array")
    array = np.asarray(value)
    return dg.tensor(array, dtype=dtype_of(array.dtype))


def as_operand(value: Any) -> Any:
    """A tensor, or a number that adapts to the tensors beside it."""
    if isinstance(value, np.number):
        return value.item()
    is_number = isinstance(value, int | float | complex) and not isinstance(value, bool)
    return value if is_number else as_tensor(value)


def type_of(operand: Any) -> Any:
    """A tensor's NumPy dtype, or the Python type of a number."""
    if isinstance(operand, Tensor):
        return operand.dtype.numpy
    return next(kind for kind in (int, float, complex) if isinstance(operand, kind))


def cast(operand: Any, spec: Any) -> Tensor:
    """An operand as a tensor of some dtype, if it is given."""
    if spec is None:
        return as_tensor(operand)
    dtype = dtype_of(spec)
    if isinstance(operand, int) and dtype.numpy.kind in "iu":
        limits = np.iinfo(dtype.numpy)
        if not limits.min <= operand <= limits.max:
            raise Unmapped(f"{operand} as {dtype}")
    return convert(operand, dtype)


def promoted(values: Sequence[Any], floating: bool = False) -> list[Tensor]:
    """Tensors of the dtype that NumPy would compute in. `floating` turns integers to float64."""
    operands = [as_operand(value) for value in values]
    kinds = [type_of(x) if isinstance(x, Tensor) else type_of(x)() for x in operands]
    dtype = np.result_type(*kinds)
    return [cast(x, np.float64 if floating and dtype.kind in "biu" else dtype) for x in operands]


def attempt(mapped: Function | None, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call a table's entry, and write its result to `out` if that is among the options."""
    if mapped is None:
        raise Unmapped("this function")
    options = dict(options)
    out = options.pop("out", None)
    target = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not (target is None or isinstance(target, Tensor)):
        raise Unmapped("a result written into a NumPy array (write `a = a + t` for `a += t`)")
    try:
        result = mapped(*args, **options)
    except NotImplementedError as error:
        raise Unmapped(f"this call ({error})") from None
    except TypeError:
        try:
            inspect.signature(mapped).bind(*args, **options)
        except TypeError as error:
            raise Unmapped(f"these arguments ({error})") from None
        raise
    if target is None:
        return result
    if not np.can_cast(result.dtype.numpy, target.dtype.numpy, "same_kind"):
        raise TypeError(f"out: the result is {result.dtype}, which {target.dtype} cannot hold")
    return target.copy_(result)


def in_numpy(name: str, reason: Unmapped, function: Function, args: Any, options: Any) -> Any:
    """Let NumPy run a call on the tensors' memory, unless that would lose a derivative."""

    def as_array(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if carries_derivative(value):
            raise RuntimeError(
                f"{name}: dualgrad cannot differentiate {reason}, and NumPy would lose a tensor's "
                "derivative; use dualgrad's operators, or call detach() if it is a constant"
            ) from None
        return value.numpy()

    args, options = tree.tree_map(as_array, (args, options))
    # NumPy found a tensor in another kind of sequence if this dispatches to us again.
    return getattr(function, "_implementation", function)(*args, **options)

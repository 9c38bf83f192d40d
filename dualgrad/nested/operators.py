"""Operators on nested tensors.

One that works on each element, or along the regular last dimensions, runs once on all the values.
Any other runs on each component in turn, so none does any work for padding.
"""

from __future__ import annotations

from typing import Any

from dualgrad import functional
from dualgrad.core.shapes import as_ints, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.functional import activations
from dualgrad.nested.tensor import Nested, as_nested, packed
from dualgrad.ops.forms import Function, NotDense
from dualgrad.ops.pointwise import arithmetic
from dualgrad.ops.registry import EXPORTS
from dualgrad.ops.shape.joining import stack

#: Those of the packages' operators that look at no shape; so are their symbols' own functions.
_POINTWISE = [
    export.source
    for path, export in EXPORTS.items()
    if export.source.__module__.startswith(("dualgrad.ops.pointwise.", "dualgrad.ops.special."))
    and ("special." in path or f"Tensor.{path}_" in EXPORTS or path.startswith("is"))
]
_ACTIVATIONS = [
    getattr(functional, name) for name in activations.__all__ if name not in ("glu", "prelu")
]


def _nested_among(args: Any, kwargs: Any) -> list[Nested]:
    return [x for x in (*args, *kwargs.values()) if isinstance(x, Nested)]


def _call(function: Function, args: Any, kwargs: Any, convert: Function) -> Any:
    """Call a function with each tensor among its arguments converted."""
    args = [convert(x) if isinstance(x, Tensor) else x for x in args]
    return function(
        *args, **{k: convert(x) if isinstance(x, Tensor) else x for k, x in kwargs.items()}
    )


def _each(function: Function, *args: Any, **kwargs: Any) -> Nested:
    """Call a function on each component. A dense operand may have a batch dimension, too."""
    name, nested = function.__name__.lstrip("_"), _nested_among(args, kwargs)
    count, ndim = len(nested[0]), nested[0].ndim
    columns = {}
    for x in (*args, *kwargs.values()):
        if isinstance(x, Nested) or (isinstance(x, Tensor) and x.ndim >= ndim):
            if x.ndim != ndim or len(x) not in (count, count if x.is_nested else 1):
                raise RuntimeError(
                    f"{name}: cannot pair shape {tuple(x.shape)} with the components of a nested "
                    f"tensor of shape {tuple(nested[0].shape)}"
                )
            columns[id(x)] = x.unbind() * (count // (len(x) or 1))
    results = [
        _call(function, args, kwargs, lambda x, i=i: columns[id(x)][i] if id(x) in columns else x)
        for i in range(count)
    ]
    return packed(name, results, nested[0].layout)


@Nested._override(
    "where masked_fill positive zeros_like ones_like full_like empty_like rand_like randn_like "
    "dropout",
    *(arithmetic._add, arithmetic._sub, functional.dropout, *_POINTWISE, *_ACTIVATIONS),
)
def _pointwise(function: Function, *args: Any, **kwargs: Any) -> Any:
    first, *others = _nested_among(args, kwargs)
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor) and not x.is_nested]
    if any(x._shapes != first._shapes for x in others) or any(
        x.ndim >= first._stored.ndim for x in tensors
    ):
        return _each(function, *args, **kwargs)
    result = _call(function, args, kwargs, lambda x: x._stored if isinstance(x, Nested) else x)
    if result is first._stored:
        return first
    return (
        tuple(map(first._with_rows, result))
        if isinstance(result, tuple)
        else first._with_rows(result)
    )


@Nested._override("copy_")
def _copy(_: Function, input: Nested, src: Tensor, non_blocking: bool = False) -> Tensor:
    input._stored.copy_(input._aligned(src))
    return input


@Nested._override("zero_ fill_")
def _fill(function: Function, input: Nested, *args: Any, **kwargs: Any) -> Tensor:
    getattr(input._stored, function.__name__.rstrip("_") + "_")(*args, **kwargs)
    return input


def _on_last_dims(
    function: Function, count: int, input: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    nested = as_nested(function.__name__, input)
    if count >= nested.ndim:
        raise RuntimeError(
            f"{function.__name__}: cannot work across the components of a nested tensor"
        )
    if nested._is_regular(-count):
        return nested._with_rows(function(nested._stored, *args, **kwargs))
    results = [function(part, *args, **kwargs) for part in nested._parts]
    return packed(function.__name__, results, nested.layout)


@Nested._override("", functional.linear)
def _linear(function: Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _on_last_dims(function, 1, input, *args, **kwargs)


@Nested._override("layer_norm rms_norm", functional.layer_norm, functional.rms_norm)
def _norm(
    function: Function, input: Tensor, normalized_shape: Any, *args: Any, **kwargs: Any
) -> Tensor:
    count = len(as_ints(function.__name__, normalized_shape))
    return _on_last_dims(function, count, input, normalized_shape, *args, **kwargs)


@Nested._override("", functional.embedding)
def _embedding(function: Function, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _on_last_dims(function, 0, input, *args, **kwargs)


def _from_end(name: str, input: Nested, dim: int, extra: int = 0) -> int:
    """A dimension of the components, as a negative number, which means the same for each."""
    if (dim := wrap_dim(name, dim, input.ndim + extra)) == 0:
        raise RuntimeError(
            f"{name}: cannot work across the components of a nested tensor, at dim 0"
        )
    return dim - input.ndim - extra


@Nested._override("softmax log_softmax")
def _softmax(function: Function, input: Nested, dim: int, *args: Any, **kwargs: Any) -> Tensor:
    dim = _from_end(function.__name__, input, dim)
    return _on_last_dims(function, -dim, input, dim, *args, **kwargs)


@Nested._override("sum mean amax amin")
def _reduce(function: Function, input: Nested, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The result is dense if every dimension in which the components could differ is gone."""
    name = function.__name__
    if dim is None or dim in ((), []):
        return function(input._stored, dim, *args, **kwargs)
    dims = [_from_end(name, input, each) for each in as_ints(name, dim)]
    if {*dims} >= {*range(1 - input.ndim, 1 - input._stored.ndim)}:
        return stack([function(part, dims, *args, **kwargs) for part in input._parts])
    return _on_last_dims(function, -min(dims), input, dims, *args, **kwargs)


@Nested._override("matmul bmm")
def _matmul(_: Function, input: Tensor, other: Tensor) -> Tensor:
    if isinstance(input, Nested) and not other.is_nested and other.ndim <= 2:
        return _on_last_dims(Tensor.matmul, 1, input, other)
    if min(input.ndim, other.ndim) < 3 and other.is_nested and (input.is_nested or other.ndim < 3):
        raise RuntimeError("matmul: the components must be matrices, not vectors; use unsqueeze()")
    return _each(Tensor.matmul, input, other)


@Nested._override("", functional.scaled_dot_product_attention)
def _attention(function: Function, *args: Any, **kwargs: Any) -> Tensor:
    return _each(function, *args, **kwargs)


@Nested._override("transpose")
def _transpose(function: Function, input: Nested, dim0: int, dim1: int) -> Tensor:
    dims = [_from_end("transpose", input, dim) for dim in (dim0, dim1)]
    return _on_last_dims(function, -min(dims), input, *dims)


@Nested._override("mT")
def _matrix_transpose(_: Function, input: Nested) -> Tensor:
    return input.transpose(-2, -1)


@Nested._override("unsqueeze")
def _unsqueeze(function: Function, input: Nested, dim: int) -> Tensor:
    dim = _from_end("unsqueeze", input, dim, 1)
    return _on_last_dims(function, -dim - 1, input, dim)


@Nested._override("unflatten")
def _unflatten(function: Function, input: Nested, dim: int, sizes: Any) -> Tensor:
    dim = _from_end("unflatten", input, dim)
    return _on_last_dims(function, -dim, input, dim, sizes)


@Nested._override("flatten")
def _flatten(function: Function, input: Nested, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    dims = [_from_end("flatten", input, dim) for dim in (start_dim, end_dim)]
    return _on_last_dims(function, -min(dims), input, *dims)


@Nested._override("reshape view")
def _reshape(_: Function, input: Nested, *sizes: Any) -> Tensor:
    """A size of -1 after the first is worked out for each component."""
    count, *rest = as_ints("reshape", sizes[0] if len(sizes) == 1 else sizes)
    if count not in (-1, len(input)):
        raise RuntimeError(
            f"reshape: a nested tensor keeps its {len(input)} components, got {count}"
        )
    shapes = [
        tuple(input._stored.new_zeros(()).expand(x).reshape(rest).shape) for x in input._shapes
    ]
    return Nested(input._stored, shapes, input.layout)


@Nested._override("chunk split")
def _pieces(function: Function, input: Nested, size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    if not input._is_regular(dim := _from_end(function.__name__, input, dim)):
        raise NotDense(input, f"{function.__name__} along a ragged dimension")
    return tuple(map(input._with_rows, function(input._stored, size, dim)))


@Nested._override("unbind")
def _unbind(_: Function, input: Nested, dim: int = 0) -> tuple[Tensor, ...]:
    if wrap_dim("unbind", dim, input.ndim):
        raise RuntimeError(f"unbind: a nested tensor comes apart only along dim 0, got {dim}")
    return tuple(input._parts)


@Nested._override("__getitem__")
def _getitem(_: Function, input: Any, key: Any) -> Tensor:
    first, *rest = key if isinstance(key, tuple) and key else (key,)
    if not isinstance(input, Nested) or type(first) is not int:
        raise RuntimeError("a nested tensor's first index must be an integer; call unbind() first")
    if not -len(input) <= first < len(input):
        raise IndexError(f"index {first} is out of range for {len(input)} components")
    start, length = sum(input._lengths[:first]), input._lengths[first]
    return input._stored[start : start + length].reshape(input._shapes[first])[tuple(rest)]

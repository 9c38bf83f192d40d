"""Families of primitives. A family states once how its members promote, batch and fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.core import dtypes, shapes
from dualgrad.core.codegen import tuple_source
from dualgrad.core.primitive import Family, Params, Primitive
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Operand
from dualgrad.ops import promotion


def batch_size(operands: Sequence[Tensor], batched: Sequence[bool]) -> int:
    """The length of the batch, inside a batching rule."""
    return operands[batched.index(True)].shape[0]


def all_batched(operands: Sequence[Tensor], batched: Sequence[bool]) -> list[Tensor]:
    """The operands, with a batch dimension added to those that have none."""
    size = batch_size(operands, batched)
    return [
        x if has else x.expand(size, *x.shape) for x, has in zip(operands, batched, strict=True)
    ]


def _rounded(result: Tensor, half: DType) -> Tensor:
    """A result that was computed in `half.wide`, in half precision again."""
    if result.dtype is half.wide:
        return result.to(half)
    return result.to(half.to_real()) if result.dtype is dtypes.float32 else result


class Broadcasting(Family):
    """Operands broadcast against each other in their leading dimensions, as in `matmul`."""

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        pairs = list(zip(operands, batched, strict=True))
        ndim = max(x.ndim - has for x, has in pairs)
        aligned = [
            x[(slice(None), *[None] * (ndim + 1 - x.ndim))] if has and x.ndim <= ndim else x
            for x, has in pairs
        ]
        return primitive.bind(aligned, params)


class Pointwise(Broadcasting):
    """Each result depends on the operands' elements at the same place.

    The kernel gets operands of one dtype, whose `kind` is in `kinds`. If no integer kind is,
    integers become floats. Half precision is computed in single, unless `half` is set.
    `conditions` counts leading operands that are boolean and take no part in promotion.
    """

    operand_type, is_pointwise = "Operand", True
    #: The generated preamble reaches it through the family.
    constant = staticmethod(promotion.constant)

    def __init__(self, kinds: str, *, conditions: int = 0, half: bool = False) -> None:
        self.kinds, self.conditions, self.half = kinds, conditions, half
        #: What the kernel takes as it is. `promote` adds half-precision types as they turn up.
        self.accepted = {
            d.numpy for d in dtypes.BY_NAME.values() if d.kind in kinds and not d.is_half
        }
        inexact = {d for d in self.accepted if d.kind in "fc"}
        #: For each type of number, the dtypes that it takes on when it meets a tensor.
        self.holding = {float: inexact, int: inexact | (self.accepted & {dtypes.int64.numpy})}

    def preamble(self, primitive: Primitive) -> list[str]:
        names = primitive.operands[self.conditions :]
        ready = [f"isinstance({name}, Tensor)" for name in names]
        ready += [" is ".join(f"{name}._data.dtype" for name in names) + " in family.accepted"]
        lines = [f"if not ({' and '.join(ready)}):"]
        for number, tensor in (names[::-1], names) if len(names) == 2 else ():
            fits = f"{tensor}._data.dtype in family.holding.get(type({number}), ())"
            lines += [
                f"    {'el' * (len(lines) > 1)}if isinstance({tensor}, Tensor) and {fits}:",
                f"        {number} = family.constant({number}, {tensor}._data.dtype)",
            ]
        arguments = f"{tuple_source(primitive.operands)}, {tuple_source(primitive.params)}"
        general = f"return family.promote(primitive, {arguments})"
        return [*lines, f"    else: {general}" if lines[1:] else f"    {general}"]

    def promote(self, primitive: Primitive, values: Sequence[Any], params: Params) -> Any:
        """Call the primitive on operands that are not yet of one accepted dtype."""
        conditions = values[: self.conditions]
        operands = [promotion.as_operand(primitive.name, x) for x in values[self.conditions :]]
        dtype = self.dtype_for(operands)
        if dtype.kind not in self.kinds:
            raise NotImplementedError(
                f"{primitive.name} is not defined for {dtype}; convert the operands with .to()"
            )
        working = dtype if self.half else dtype.wide
        self.accepted.add(working.numpy)
        if working is not dtype:
            operands = [x.to(dtype) if isinstance(x, Tensor) and x.ndim else x for x in operands]
        converted = [promotion.convert(x, working) for x in operands]
        result = primitive.call(*conditions, *converted, *params)
        if working is dtype:
            return result
        made_pairs = dtype is dtypes.float16 and result.dtype.is_complex
        return _rounded(result, dtypes.complex32 if made_pairs else dtype)

    def dtype_for(self, operands: Sequence[Operand]) -> DType:
        dtype = promotion.common_dtype(operands)
        return promotion.inexact(dtype) if "f" in self.kinds and "i" not in self.kinds else dtype

    def explain(self, primitive: Primitive, arrays: Sequence[Array]) -> None:
        shapes.broadcast(primitive.name, *(array.shape for array in arrays))


class Comparison(Pointwise):
    """Pointwise, with a boolean result."""

    def dtype_for(self, operands: Sequence[Operand]) -> DType:
        dtype = promotion.common_dtype(operands)
        # A number that a narrow integer cannot hold must not wrap around before it is compared.
        narrow = not dtype.is_inexact and not all(isinstance(x, Tensor) for x in operands)
        return dtypes.int64 if narrow else dtype


ANY_NUMBER = Pointwise("biufc")
SIGNED = Pointwise("iufc")
ORDERED = Pointwise("biuf")
REAL = Pointwise("iuf")
INEXACT = Pointwise("fc")
FLOATING = Pointwise("f")
BITWISE = Pointwise("biu")


class AlongDims(Family):
    """Works along the dimensions in its parameter `dim` or `dims`, and leaves the others alone.

    If the first operand is in half precision the kernel runs in single, unless `half` is set.
    """

    #: The generated preamble reaches it through the family.
    halves = dtypes.WIDER

    def __init__(self, *, half: bool = False) -> None:
        self.half = half

    def preamble(self, primitive: Primitive) -> list[str]:
        if self.half or primitive.variadic or not primitive.operands:
            return []
        arguments = f"{tuple_source(primitive.operands)}, {tuple_source(primitive.params)}"
        return [
            f"if {primitive.operands[0]}._data.dtype in family.halves:",
            f"    return family.in_single(primitive, {arguments})",
        ]

    def in_single(self, primitive: Primitive, operands: Sequence[Tensor], params: Params) -> Any:
        """Call the primitive on half-precision operands. See Note [Half precision]."""
        half = operands[0].dtype
        result = primitive.bind([x.to(x.dtype.wide) for x in operands], params)
        if primitive.multiple:
            return tuple([_rounded(each, half) for each in result])
        return _rounded(result, half)

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        shifted = [
            value + 1 if name == "dim" else tuple(d + 1 for d in value) if name == "dims" else value
            for name, value in zip(primitive.params, params, strict=True)
        ]
        return primitive.bind(all_batched(operands, batched), tuple(shifted))


class Reindexing(Family):
    """Moves one operand's elements. `shift(size, *params)` gives the parameters for a batch."""

    def __init__(self, shift: Callable[..., Params] = lambda size, *params: params) -> None:
        self.shift = shift

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        return primitive.bind(operands, self.shift(operands[0].shape[0], *params))


class View(Reindexing):
    """The kernel returns a NumPy view. See Note [Views and writes].

    Where the strides do not allow that, a kernel may copy, and then `inverse(result, shape)` must
    give back the operand. The operator in front of it must have made sure that it need not.
    """

    aliases = True

    def __init__(
        self,
        shift: Callable[..., Params] = lambda size, *params: params,
        inverse: Callable[..., Array] | None = None,
    ) -> None:
        super().__init__(shift)
        self.inverse = inverse


class Shortcut(Family):
    """One eager step for a composite that is hot. A transform or a trace sees its `definition`."""

    def __init__(self, definition: Callable[..., Tensor]) -> None:
        self.definition = definition

    def preamble(self, primitive: Primitive) -> list[str]:
        arguments = ", ".join(primitive.operands + primitive.params)
        return ["if not current_mode().eager:", f"    return family.definition({arguments})"]


class Random(AlongDims):
    """Draws from its parameter `generator`. Without operands, it has a parameter `shape`."""

    has_effect = True


class Dynamic(Family):
    """The result's shape depends on values, so it can be neither batched nor compiled."""

    dynamic_shape = True

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        raise RuntimeError(
            f"vmap: {primitive.name} would give each row of the batch another shape; "
            "keep the shape and mask with where() instead"
        )


ALONG_DIMS = AlongDims()
BROADCASTING = Broadcasting()
DYNAMIC = Dynamic()
FACTORY = Family()
#: For kernels that only move elements, where a wider copy of a large operand would be a waste.
MOVING = AlongDims(half=True)
RANDOM = Random(half=True)

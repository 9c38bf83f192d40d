"""Primitives: the operators that have a kernel, and that every interpreter understands."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualgrad.core.modes import Ground, quiet, unwatched
from dualgrad.core.rows import Fused, Rows, Split, compiler
from dualgrad.core.tensor import Tensor, storage_of, wrap
from dualgrad.core.types import Array

if TYPE_CHECKING:
    from dualgrad.autograd.rule import Rule

Params = tuple[Any, ...]
PRIMITIVES: dict[str, Primitive] = {}


class Family:
    """What a group of primitives has in common. `ops.families` has the members."""

    #: What callers may pass as an operand.
    operand_type = "Tensor"
    #: Whether the result shares the first operand's memory.
    aliases = False
    #: Whether running the kernel matters even if nothing uses the result.
    has_effect = False
    #: Whether the result's shape depends on the operands' values.
    dynamic_shape = False
    #: Whether each result depends only on the operands' elements at the same place.
    is_pointwise = False

    def preamble(self, primitive: Primitive) -> list[str]:
        """Lines of Python that start each call, to bring the operands to what the kernel takes."""
        return []

    def explain(self, primitive: Primitive, arrays: Sequence[Array]) -> None:
        """Raise a better error than the ValueError that the kernel just raised, if there is one."""

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        """Apply the primitive to whole batches. Batched operands and results have theirs first."""
        raise NotImplementedError(f"vmap: {primitive.name} has no batching rule")


class Primitive:
    """A kernel on arrays, whose arguments are tensor operands followed by static parameters."""

    #: The function that operators call; `core.dispatch.entry_point` makes it.
    call: Callable[..., Any]
    #: A user's primitive brings the text of its own table, and the functions that this may name.
    own_table: tuple[str, dict[str, Any]] | None = None
    #: See Note [Eager fusion].
    rows: Rows | None = None

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        family: Family,
        operands: Sequence[str],
        params: Sequence[str] = (),
        *,
        variadic: bool = False,
        multiple: bool = False,
        differentiable: bool = True,
    ) -> None:
        self.name, self.kernel, self.family = name, kernel, family
        self.operands, self.params = tuple(operands), tuple(params)
        #: Whether the one operand is a sequence of tensors.
        self.variadic = variadic
        #: Whether the result is a tuple of tensors.
        self.multiple = multiple
        #: False if results are constants whatever the operands, as with `detach` or a comparison.
        self.differentiable = differentiable

    @classmethod
    def from_kernel(
        cls, kernel: Callable[..., Any], family: Family, differentiable: bool = True
    ) -> Primitive:
        """Read the name and arguments off a kernel. Those annotated as `Array` are operands."""
        code = inspect.unwrap(kernel).__code__
        names = code.co_varnames[: code.co_argcount]
        types = [kernel.__annotations__.get(name) for name in names]
        count = sum(kind in ("Array", "Sequence[Array]") for kind in types)
        return cls(
            kernel.__name__.lstrip("_"),
            kernel,
            family,
            names[:count],
            names[count:],
            variadic="Sequence[Array]" in types,
            multiple=kernel.__annotations__["return"].startswith("tuple"),
            differentiable=differentiable,
        )

    @cached_property
    def rule(self) -> Rule:
        """The derivative, read from the table at first use."""
        from dualgrad.autograd.formula_rule import rule_for

        return unwatched(rule_for, self)

    @cached_property
    def fused(self) -> Fused | None:
        """The native code of a pointwise kernel. See Note [Eager fusion]."""
        if self.family.is_pointwise and not (self.params or self.own_table):
            return Fused(self.name, lambda tensors, _: [self.call(*tensors)], Split())
        return None

    @cached_property
    def eager_kernel(self) -> Callable[..., Any]:
        """The kernel, or its native code where that suits."""
        kernel, rows, fused = self.kernel, self.rows, self.fused

        def pointwise(*args: Any) -> Any:
            result = fused and fused.run(*args)
            return kernel(*args) if result is None else result

        def by_rows(*args: Any) -> Any:
            suits = rows is not None and args[0].size >= rows.least
            result = compiler().run_primitive(self, rows, *args) if suits else None
            return kernel(*args) if result is None else result

        return pointwise if fused else by_rows if rows else kernel

    def bind(self, operands: Sequence[Tensor], params: Params) -> Any:
        """Call the primitive under the current interpreter."""
        return self.call(operands, *params) if self.variadic else self.call(*operands, *params)

    def run(self, arrays: Sequence[Array], params: Params) -> Any:
        """Call the kernel. The result is an array, or a tuple of them."""
        try:
            result = quiet().run(self.kernel, *((arrays,) if self.variadic else arrays), *params)
        except ValueError:
            self.explain(arrays)
            raise
        return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)

    def explain(self, arrays: Sequence[Array]) -> None:
        """Let the family replace the kernel's ValueError, and hide NumPy's message if it does."""
        try:
            self.family.explain(self, arrays)
        except Exception as better:
            better.__suppress_context__ = True
            raise

    def evaluate(self, ground: Ground, operands: Sequence[Tensor], params: Params) -> Any:
        """Compute the result, with no history."""
        data = ground.run(self, [operand._data for operand in operands], params)
        if self.multiple:
            return tuple(map(wrap, data))
        result = wrap(data)
        if self.family.aliases:
            result._storage = storage_of(operands[0])
        return result

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def results_of(result: Any) -> tuple[Tensor, ...]:
    """The one or several results of a primitive."""
    return result if isinstance(result, tuple) else (result,)

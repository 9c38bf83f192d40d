"""`define`: a user's NumPy or SciPy kernel as a primitive, with an entry like the table's."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.dispatch import entry_point
from dualgrad.core.primitive import Family, Params, Primitive, results_of
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import FLOATING, INEXACT, all_batched
from dualgrad.ops.shape.joining import stack

_TABLE_WORDS = {"linear", "multilinear", "holomorphic", "jvp"}


class _RowByRow(Family):
    """Nothing is known of the kernel's dimensions, so a batch is a loop."""

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        rows = zip(*all_batched(operands, batched), strict=True)
        results = [results_of(primitive.bind(row, params)) for row in rows]
        if not results:
            raise RuntimeError(f"vmap: {primitive.name} cannot be mapped over an empty batch")
        stacks = tuple([stack(column) for column in zip(*results, strict=True)])
        return stacks if primitive.multiple else stacks[0]


def define(
    kernel: Callable[..., Any],
    formulas: str,
    *,
    arguments: str | None = None,
    name: str | None = None,
    pointwise: bool | None = None,
    results: int | None = None,
    using: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Make an operator from a function of NumPy arrays and an entry in the table's syntax.

    The operator has both modes, every order, `vmap` and `compile`. `arguments` names the kernel's
    if its signature does not. Those up to the last that has a formula are tensors, and the rest
    are hashable settings. A formula may name the operator itself, and whatever `using` holds.

    A `pointwise` kernel, as a ufunc is, broadcasts and promotes its operands. It takes complex
    ones only if the entry says `holomorphic: true` or `false`. `results` counts a tuple's arrays.
    """
    name = name or getattr(kernel, "__name__", "kernel").strip("<>")
    text = textwrap.dedent(formulas).strip()
    keys = [
        key.strip() for line in re.findall(r"^([\w, ]+):", text, re.M) for key in line.split(",")
    ]
    derived = [key for key in keys if key not in _TABLE_WORDS]
    signature = _signature(kernel, arguments, derived)
    names = list(signature.parameters)
    if not derived or not set(derived) <= set(names):
        raise ValueError(
            f"define: the formulas must be lines of `argument: expression` for some of {names}, "
            f"got {text!r}"
        )
    count = max(map(names.index, derived)) + 1
    is_ufunc = isinstance(kernel, np.ufunc)
    results = results or (kernel.nout if isinstance(kernel, np.ufunc) else 1)
    if pointwise is None:
        pointwise = isinstance(kernel, np.ufunc) and not kernel.signature and results == 1
    if pointwise and results > 1:
        raise ValueError(f"define: a pointwise kernel has one result, got results={results}")

    def run(*values: Any) -> Array:
        # The kernel gets copies and its results are copied, so it cannot disturb a tensor.
        arrays = [x if is_ufunc else np.array(x) for x in values[:count]]
        given = kernel(*arrays, *values[count:])
        if isinstance(given, tuple) != (results > 1) or len(results_of(given)) != results:
            raise RuntimeError(f"{name}: the kernel must return {results} arrays; set results=")
        made = [
            np.array(x, dtypes.from_numpy_dtype(np.asarray(x).dtype).numpy)
            for x in results_of(given)
        ]
        if pointwise:
            if made[0].shape != np.broadcast_shapes(*(x.shape for x in arrays)):
                raise RuntimeError(f"{name}: the kernel is not pointwise; it gave {made[0].shape}")
            if made[0].dtype.kind == arrays[0].dtype.kind:
                return made[0].astype(arrays[0].dtype, copy=False)
        return tuple(made) if results > 1 else made[0]

    family = (INEXACT if "holomorphic" in keys else FLOATING) if pointwise else _RowByRow()
    # No built-in name has a dot, so nothing mistakes this for the primitive of the same name.
    made = Primitive(
        f"user.{name}", run, family, names[:count], names[count:], multiple=results > 1
    )

    def operator(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for key, value in () if pointwise else zip(made.operands, bound.args, strict=False):
            if not isinstance(value, Tensor):
                raise TypeError(f"{name}: {key!r} must be a tensor, got {type(value).__name__}")
        return made.call(*bound.args)

    operator.__name__ = operator.__qualname__ = name
    operator.__doc__ = kernel.__doc__
    made.own_table = (f"{name}:\n{textwrap.indent(text, '  ')}", {name: operator, **(using or {})})
    entry_point(made)
    _ = made.rule  # A mistake in a formula shows now, and not at the first derivative.
    return operator


def _signature(
    kernel: Callable[..., Any], arguments: str | None, derived: list[str]
) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    if arguments is None and not isinstance(kernel, np.ufunc):
        given = inspect.signature(kernel).parameters.values()
        return inspect.Signature([p for p in given if p.kind in (p.POSITIONAL_ONLY, kind)])
    names = derived if arguments is None else arguments.replace(",", " ").split()
    if isinstance(kernel, np.ufunc) and (
        len(names) != kernel.nin or (kernel.nin > 1 and not arguments)
    ):
        raise ValueError(
            f"define: {kernel.__name__} takes {kernel.nin} arrays; name them in arguments="
        )
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])

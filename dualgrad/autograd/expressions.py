"""One formula of the table: the names that it uses, what they stand for, and its native form."""

from __future__ import annotations

import ast
import importlib
import inspect
import math
import pkgutil
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from dualgrad import ops
from dualgrad.autograd import formulas
from dualgrad.autograd.table import Formula
from dualgrad.core import aliasing, shapes
from dualgrad.core.modes import current_mode
from dualgrad.core.rows import Fused, Split, compiler
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array

_METADATA = {"shape": "_data.shape", "ndim": "_data.ndim", "dtype": "dtype"}
#: The attributes that mean the same on an array as on a tensor.
ARRAY_ATTRIBUTES = {"conj", "real", "imag", "mT"}


def _functions_of(module: ModuleType) -> dict[str, Any]:
    return {
        name: function
        for name, function in vars(module).items()
        if inspect.isfunction(function) and function.__module__ == module.__name__
    }


@cache
def fixed_scopes() -> tuple[dict[str, Any], dict[str, Any]]:
    """What a formula may name besides primitives: among tensors, and among arrays."""
    plain = {**_functions_of(shapes), "pi": math.pi, "inf": math.inf}
    on_tensors = {**ops.registry.namespace(""), **plain, "replay": aliasing.replay}
    for found in pkgutil.iter_modules(formulas.__path__, f"{formulas.__name__}."):
        on_tensors |= _functions_of(importlib.import_module(found.name))
    return on_tensors, {**plain, "zeros_like": np.zeros_like}


class Uses(ast.NodeTransformer):
    """Finds the names that a formula uses, and renames `x.shape` to `x_shape`."""

    def __init__(self, formula: Formula, tensors: tuple[str, ...]) -> None:
        self.tensors = tensors
        self.metadata: dict[str, tuple[str, str]] = {}
        expression = self.visit(formula.parse())
        nodes = list(ast.walk(expression))
        variables = [node for node in nodes if isinstance(node, ast.Name)]
        bound = {node.id for node in variables if isinstance(node.ctx, ast.Store)}
        self.names = {node.id for node in variables} - bound
        self.attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        steps = [
            x for x in nodes if isinstance(x, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call)
        ]
        #: How many operators it calls, if its operands are real.
        self.operators = sum(getattr(getattr(x, "func", x), "attr", "") != "conj" for x in steps)
        self.source = f"{ast.unparse(expression)}  # {formula.place}"

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = node.value
        if isinstance(owner, ast.Name) and owner.id in self.tensors and node.attr in _METADATA:
            name = f"{owner.id}_{node.attr}"
            self.metadata[name] = (owner.id, _METADATA[node.attr])
            return ast.Name(name, ast.Load())
        return self.generic_visit(node)


class WholeFormula(Fused):
    """A pointwise formula as one native call. See Note [Eager fusion]."""

    __slots__ = ()

    def __init__(self, name: str, formula: Callable[..., Tensor]) -> None:
        super().__init__(name, lambda tensors, _: [formula(*tensors)], Split(linear=1))

    def recorded(self, *tensors: Tensor) -> Tensor | None:
        """On tensors, the first of which is the gradient. None for the plain way."""
        result: Tensor | None = (
            compiler().call_formula(self, tensors) if current_mode().eager else None
        )
        return result

    def plainly(self, *arrays: Array) -> Array:
        """On arrays, one operator after another."""
        (result,) = self.function([wrap(np.asarray(x)) for x in arrays], ())
        assert result is not None
        return result._data

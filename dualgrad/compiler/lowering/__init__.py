"""Primitives as nodes of the graph."""

from dualgrad.compiler.lowering import basic, products, windows
from dualgrad.compiler.lowering.calls import lower, lower_like, written

__all__ = ["lower", "lower_like", "written"]

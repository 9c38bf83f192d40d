"""Operators that rearrange, copy or convert elements."""

from dualgrad.ops.shape import conversion, diagonals, joining, parts, queries, relayout, repeating, splitting, strided, views

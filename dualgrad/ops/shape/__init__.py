"""Operators that rearrange, copy or convert elements."""

from dualgrad.ops.shape import conversion, diagonals, joining, repeating, splitting, strided, views

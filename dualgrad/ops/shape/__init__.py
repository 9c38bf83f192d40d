"""Operators that rearrange, copy or convert elements."""

from dualgrad.ops.shape import conversion, joining, splitting, views

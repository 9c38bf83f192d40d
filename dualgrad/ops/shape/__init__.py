"""Operators that rearrange, copy or convert elements."""

from dualgrad.ops.shape import (
    conversion,
    diagonals,
    joining,
    queries,
    relayout,
    repeating,
    splitting,
    strided,
    views,
)

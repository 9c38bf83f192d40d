"""Operators that work element by element."""

from dualgrad.ops.pointwise import arithmetic, comparison, elementary, integer

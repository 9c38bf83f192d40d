"""Operators that work element by element."""

from dualgrad.ops.pointwise import (
    arithmetic,
    combinations,
    comparison,
    elementary,
    floating,
    foreach,
    integer,
    logic,
    rounding,
    trigonometry,
)

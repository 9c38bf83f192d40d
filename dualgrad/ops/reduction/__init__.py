"""Operators that combine the elements along dimensions."""

from dualgrad.ops.reduction import extrema, sums

"""Operators that combine the elements along dimensions."""

from dualgrad.ops.reduction import extrema, logic, norms, scans, sorting, statistics, sums

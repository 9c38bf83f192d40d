"""Operators that combine the elements along dimensions."""

from dualgrad.ops.reduction import (
    calculus,
    distances,
    distinct,
    extrema,
    histograms,
    log_space,
    logic,
    norms,
    quantiles,
    scans,
    sorting,
    statistics,
    sums,
)

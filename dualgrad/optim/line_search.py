"""A step length that meets the strong Wolfe conditions.

First grow the step until an interval must hold such a length, then shrink that interval, both by
cubic interpolation (Nocedal and Wright, Numerical Optimization, section 3.5).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from dualgrad.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
#: The share of an interval at each end where a trial teaches little.
_MARGIN = 0.1


class Trial(NamedTuple):
    """The objective at one step length."""

    length: float
    loss: float
    #: The derivative along the direction of search.
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, lower: float, upper: float) -> float:
    """Where the cubic through two trials has its minimum, within bounds; else their middle."""
    a, b = sorted((a, b), key=lambda trial: trial.length)
    width = b.length - a.length
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.sqrt(bend * bend - a.slope * b.slope)
        best = b.length - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (lower + upper) / 2 if math.isnan(best) else min(max(best, lower), upper)


def strong_wolfe(
    evaluate: Callable[[float], Trial], start: Trial, length: float, budget: int, resolution: float
) -> Trial:
    """The first acceptable trial, or the best one once `budget` more than the first are spent.

    Lengths closer than `resolution` count as the same. A loss of NaN counts as too high.
    """

    def decreased(trial: Trial) -> bool:
        return trial.loss <= start.loss + _DECREASE * trial.length * start.slope

    def improves(trial: Trial, rival: Trial) -> bool:
        return decreased(trial) and trial.loss < rival.loss

    def flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    previous, trial, spent = start, evaluate(length), 0
    while spent < budget:
        if not decreased(trial) or (spent > 1 and trial.loss >= previous.loss):
            break
        if flat(trial):
            return trial
        if trial.slope >= 0:
            break
        least = trial.length + 0.01 * (trial.length - previous.length)
        length = _cubic_minimum(previous, trial, least, 10 * trial.length)
        previous, trial, spent = trial, evaluate(length), spent + 1
    else:
        previous = start

    # An acceptable length lies between the two only while `best` has decreased enough.
    best, other = (trial, previous) if improves(trial, previous) else (previous, trial)
    was_near_end = False
    for _ in range(budget - spent):
        lower, upper = sorted((best.length, other.length))
        if upper - lower < resolution:
            break
        length, margin = _cubic_minimum(best, other, lower, upper), _MARGIN * (upper - lower)
        inside = min(max(length, lower + margin), upper - margin)
        # One trial may lie near an end, but not two in a row.
        was_near_end = inside != length and not was_near_end and lower < length < upper
        trial = evaluate(length if was_near_end else inside)
        if not improves(trial, best):
            other = trial
        elif flat(trial):
            return trial
        else:
            overshot = trial.slope * (other.length - best.length) >= 0
            best, other = trial, best if overshot else other
    return other if other.loss < best.loss else best

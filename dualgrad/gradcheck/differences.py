"""Finite differences, and what they can and cannot say against a claimed derivative.

One central difference settles most entries. Where it disagrees with the claim, the step may be
what is wrong, so that direction is tried again along a ladder of steps. Neighbouring rungs give an
estimate and its error, and a claim is called wrong only if the error cannot account for it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dualgrad.core.types import Array
from dualgrad.gradcheck.problem import WORTH_A_BATCH, Problem

DEFAULT_ATOL = 1e-5
#: Each rung's step is this many times the next. A power of two keeps `x + step` exact.
_RATIO = 8
#: How far an estimate may be off, in units of its estimated error.
_MARGIN = 4


class Verdict(IntEnum):
    AGREES = 0
    #: Rounding hides the slope.
    UNRESOLVED = 1
    #: There is no slope: the two sides differ, or one grows without bound.
    KINK = 2
    WRONG = 3


@dataclass(frozen=True)
class Tolerance:
    """None leaves the step or the absolute tolerance to be scaled to the problem."""

    eps: float | None
    atol: float | None
    rtol: float

    @property
    def loosest(self) -> float:
        return DEFAULT_ATOL if self.atol is None else self.atol


class Differences:
    """The central difference along each direction of the inputs, and the means to look closer."""

    def __init__(self, problem: Problem, tolerance: Tolerance) -> None:
        self.problem, self.tolerance = problem, tolerance
        #: How large the input is along each direction. Sampled ones are scaled to it already.
        self.reach = np.ones(problem.inputs.count) if problem.sampled else problem.scale
        if tolerance.eps is not None:
            self.steps = np.full_like(self.reach, tolerance.eps)
        elif problem.rounding > 1e-15:
            self.steps = self.reach * problem.rounding ** (1 / 3)
        else:
            self.steps = np.maximum(1e-6, 1e-9 * self.reach)
        self.slopes = np.empty((problem.inputs.count, problem.outputs.size))
        batched = True
        for number, directions in problem.inputs.chunks(max(1, problem.batch_limit // 2)):
            span = slice(directions.start, directions.stop)
            moves = problem.inputs.vectors(number, directions) * self.steps[span, None]
            moves, values = np.concatenate([moves, -moves]), None
            if batched and len(directions) >= WORTH_A_BATCH:
                values = problem.batched_values_at(number, moves)
                batched = values is not None
            if values is None:
                values = np.array([problem.value_at(number, move) for move in moves])
            ahead, behind = values[: len(directions)], values[len(directions) :]
            self.slopes[span] = (ahead - behind) / (2 * self.steps[span, None])

    def _noise(self, mode: str) -> Array:
        """The rounding error of each column's value."""
        problem = self.problem
        return problem.rounding * problem.seen_by(mode, abs(problem.value), absolute=True)

    def _slack(self, noise: Array, span: slice) -> Array:
        """The absolute tolerance of some rows. Unless it is given, it is what rounding needs."""
        if self.tolerance.atol is not None:
            return self.tolerance.atol / self.reach[span, None]
        return np.minimum(DEFAULT_ATOL, 64 * noise.max() / self.steps[span, None])

    def doubts(self, mode: str, claims: Array, slopes: Array) -> Array:
        """Which claims the central differences do not confirm."""
        noise, doubted = self._noise(mode), np.empty(claims.shape, bool)
        for start in range(0, len(claims), self.problem.batch_limit):
            span = slice(start, start + self.problem.batch_limit)
            relative, steps = self.tolerance.rtol * abs(slopes[span]), self.steps[span, None]
            close = abs(claims[span] - slopes[span]) <= relative + self._slack(noise, span)
            if noise.max() > self.tolerance.loosest * steps.min():  # A step may have been lost.
                close &= noise / steps <= relative + self.tolerance.loosest
            doubted[span] = ~(close & np.isfinite(relative))
        return doubted

    def examine(self, mode: str, row: int, columns: Array, claims: Array) -> tuple[Array, Array]:
        """A verdict on each of some claims along one direction, and the best estimates."""
        problem, inputs = self.problem, self.problem.inputs
        number = next(i for i, block in enumerate(inputs.blocks) if row in block.directions)
        (vector,) = inputs.vectors(number, range(row, row + 1))
        sizes = abs(problem.point[inputs.blocks[number].places][vector != 0])
        tiniest = sizes[sizes > 0].min(initial=1)
        scales = [self.reach[row], *([tiniest] if tiniest < 1e-8 else [])]
        rungs = np.arange(1.0, max(4, -math.log(problem.rounding, _RATIO)))
        centre, noise = problem.seen_by(mode, problem.value)[columns], self._noise(mode)

        def climb(scale: float) -> _Estimates:
            steps = (2.0 ** np.floor(np.log2(scale)) / _RATIO**rungs)[:, None]
            right, left = (
                np.array(
                    [
                        problem.seen_by(mode, problem.value_at(number, h * vector))[columns]
                        for h in hs
                    ]
                )
                for hs in (steps, -steps)
            )
            return _estimate(
                steps, (right - centre) / steps, (centre - left) / steps, noise[columns]
            )

        found = _Estimates(*map(np.concatenate, zip(*map(climb, scales), strict=True)))
        slack = self.tolerance.atol or float(self._slack(noise, slice(row, row + 1)).item())
        # Between floats this far apart, an ordinary function can do anything.
        coarse = sizes.max() * problem.rounding > 2**-10
        return _judge(found, claims, self.tolerance, slack, coarse, min(1e-5, 1e-3 * tiniest))


class _Estimates(NamedTuple):
    """Each has a row for each pair of neighbouring rungs."""

    step: Array
    slope: Array
    error: Array
    #: The part of the error that is due to rounding the outputs.
    floor: Array
    right: Array
    left: Array


def _estimate(steps: Array, right: Array, left: Array, noise: Array) -> _Estimates:
    """From one-sided difference quotients. Where a side leaves the domain, the other is used."""

    def extrapolated(quotients: Array, order: int) -> tuple[Array, Array]:
        change = quotients[1:] - quotients[:-1]
        return quotients[1:] + change / (_RATIO**order - 1), abs(change)

    slope, error = extrapolated((right + left) / 2, 2)
    sides = [extrapolated(quotients, 1) for quotients in (right, left)]
    error += abs(sides[0][0] - sides[1][0])  # A kink within the step fools central differences.
    for side, side_error in sides:
        missing = ~np.isfinite(error)
        slope, error = np.where(missing, side, slope), np.where(missing, side_error, error)
    floor = noise / steps[1:]
    error = np.where(np.isfinite(error), error + floor, np.inf)
    return _Estimates(steps[1:], slope, error, floor, sides[0][0], sides[1][0])


def _judge(
    found: _Estimates,
    claims: Array,
    tolerance: Tolerance,
    slack: float,
    coarse: bool,
    sizeable: float,
) -> tuple[Array, Array]:
    """A step below `sizeable` may be lost to rounding inside the function."""
    slope, error, rtol = found.slope, found.error, tolerance.rtol
    columns, miss = np.arange(len(claims)), abs(claims - slope)

    # A rung is trusted if it knows the slope to several digits, however small that is.
    trusted = (error < np.clip(rtol, 1e-7, 1e-2) / _MARGIN * abs(slope)) & np.isfinite(slope)
    known = trusted.any(0)
    best = np.where(trusted | ~known, error, np.inf).argmin(0)
    estimate, doubt = slope[best, columns], _MARGIN * error[best, columns]
    allowed = rtol * abs(estimate) + np.where(known, slack, tolerance.loosest)
    agrees = np.where(
        known,
        (trusted & (miss <= rtol * abs(slope) + slack)).any(0),
        (miss[best, columns] <= allowed) & (doubt <= _MARGIN * allowed),
    )
    # A staircase looks like a ramp from afar, but is flat under a step that rounding cannot hide.
    flat = (found.right == 0) & (found.left == 0)
    visible = (found.step >= sizeable) | (found.step * abs(estimate) >= 1e-5)
    visible &= found.floor < np.maximum(0.01 * abs(estimate), 1e-3)
    agrees |= (claims == 0) & (flat.all(0) | (flat & visible).any(0))

    kinked, fits, central = _kinks(found, claims, tolerance)
    agrees |= kinked & ~known & central
    telling = _MARGIN * error <= abs(claims) / 2
    excused = miss[best, columns] <= allowed + doubt
    excused |= ~known & (telling & (miss <= _MARGIN * error)).any(0)
    excused |= np.isinf(doubt) | (coarse & ~flat.all(0) & ~known)
    verdicts = np.select(
        [agrees, ~known & fits, excused & (known | ~kinked)],
        [Verdict.AGREES, Verdict.KINK, Verdict.UNRESOLVED],
        Verdict.WRONG,
    )
    return verdicts, estimate


def _kinks(found: _Estimates, claims: Array, tolerance: Tolerance) -> tuple[Array, Array, Array]:
    """Whether there is no slope, whether that explains the claim, and whether it is the mean."""
    right, left, columns = found.right, found.left, np.arange(len(claims))
    gap = abs(right - left)
    clear = gap > 100 * found.floor
    steady = clear[1:] & (abs(gap[1:] - gap[:-1]) < 1e-3 * gap[1:])
    # The gap must last for as long as rounding lets it be seen, or the kink is only nearby.
    finest = len(steady) - 1 - steady[::-1].argmax(0)
    size = gap[1:][finest, columns]
    closes = (np.arange(len(steady))[:, None] > finest) & (
        gap[1:] + 100 * found.floor[1:] < size / 2
    )
    corner = steady.any(0) & ~closes.any(0)
    low, high = np.sort([side[1:][finest, columns] for side in (right, left)], 0)
    allowed = tolerance.rtol * np.maximum(abs(low), abs(high))
    between = (low - allowed <= claims) & (claims <= high + allowed)
    central = corner & (abs(claims - (low + high) / 2) <= allowed)

    # A jump or an infinite slope makes a side's quotients grow with every halving.
    last = slice(len(right) // 2, None)
    grows = [(side[last][1:] / side[last][:-1] > 1.05).all(0) for side in (right, left)]
    unbounded = grows[0] | grows[1]
    return corner | unbounded, (corner & between) | unbounded, central

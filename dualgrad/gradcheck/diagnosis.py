"""Puts a disagreement into words: where it is, how large, and what its pattern suggests."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.types import Array
from dualgrad.gradcheck.differences import Verdict
from dualgrad.gradcheck.outcome import GradcheckError
from dualgrad.gradcheck.problem import Problem
from dualgrad.gradcheck.space import Block

CAUSES = {
    "sign": "a wrong sign",
    "factor": "a constant factor: the derivative is {factor:.6g} times what it should be",
    "transpose": "a missing or extra transpose",
    "conjugate": "a missing or extra conjugate",
    "detached": "a detached path: the derivative is zero where the function does change",
    "nan": "the derivative is not finite; 0 * inf in a branch that where() discards does this",
    "kink": "the function has a kink, a jump or an infinite slope at this point, so it has no "
    "derivative to check; move the input a little",
    "precision": "too little precision: rounding in {dtype} hides the slope; compute in float64 "
    "throughout, rescale the input or loosen the tolerances",
    "random": "the function is random or keeps state: two calls with the same inputs differ; "
    "seed it inside the function",
}
#: The causes that say nothing against any formula.
INNOCENT = ("kink", "precision", "random")


def diagnose(
    problem: Problem,
    mode: str,
    claims: Array,
    slopes: Array,
    failing: Array,
    verdict: Verdict,
    examined: list[int],
) -> GradcheckError:
    """The error for the entries that got a verdict. The worst is sought in the examined rows."""
    misses = np.where(failing[examined], _misses(claims[examined], slopes[examined]), -1)
    position, column = divmod(int(misses.argmax()), claims.shape[1])
    row = examined[position]
    source, rows, _ = problem.inputs.locate(row)
    target, columns, entry = problem.outputs.locate(column, by_place=mode == "forward")
    got, want, differ = (x[rows, columns].T.copy() for x in (claims, slopes, failing))

    cause, factor = _pattern(got, want, differ, target, source, problem.sampled)
    if verdict is not Verdict.WRONG:
        cause = "kink" if verdict is Verdict.KINK else "precision"
    state = "disagrees with" if verdict is Verdict.WRONG else "cannot be confirmed by"
    heading = (
        f"gradcheck: {mode} mode {state} finite differences for {target.name} by {source.name}"
    )
    error = GradcheckError(heading, cause, mode, got, want)
    error.explain(f"worst entry: {entry} by {problem.inputs.locate(row)[2]}")
    error.explain(f"  {f'{mode} mode':18} {claims[row, column]:.10g}")
    error.explain(f"  finite differences {slopes[row, column]:.10g}")
    error.explain(f"{differ.sum()} of {differ.size} entries differ")
    if cause in CAUSES:
        dtype = min(source.dtype, target.dtype, key=lambda dtype: dtypes.limits(dtype).precision)
        error.explain(f"likely cause: {CAUSES[cause].format(factor=factor, dtype=dtype)}")
    return error


def _misses(got: Array, want: Array) -> Array:
    return np.nan_to_num(abs(got - want), nan=np.inf, posinf=np.inf)


def _pattern(
    got: Array, want: Array, differ: Array, target: Block, source: Block, sampled: bool
) -> tuple[str, float]:
    """The likely cause, and the ratio of the entries that differ."""
    if not np.isfinite(got[differ]).all():
        return "nan", math.nan
    if not got[differ].any():
        return "detached", 0
    want = np.nan_to_num(want, posinf=0, neginf=0)

    def is_like(guess: Array) -> bool:
        return bool((abs(got - guess) <= 1e-4 * abs(guess) + 1e-7 * abs(want).max()).all())

    factor = float(np.median(got[differ] / want[differ]))
    if is_like(-want):
        return "sign", factor
    if not sampled:
        flips = [
            np.resize([1, -1 if block.is_complex else 1], size)
            for block, size in zip((target, source), want.shape, strict=True)
        ]
        if any(map(is_like, [want * flips[1], flips[0][:, None] * want, np.outer(*flips) * want])):
            return "conjugate", factor
        guesses = [want[:, _transposed(source)], want[_transposed(target)]]
        guesses += [guesses[0][_transposed(target)], *[want.T] * (len(want) == len(want.T))]
        if any(map(is_like, guesses)):
            return "transpose", factor
    # One entry has a ratio whatever is wrong with it.
    if differ.sum() > 1 and np.allclose(got[differ], factor * want[differ], 1e-4, 0):
        return "sign" if math.isclose(factor, -1, rel_tol=1e-4) else "factor", factor
    return "unknown", factor


def _transposed(block: Block) -> Array:
    """The block's places with its last two dimensions swapped, if it is square."""
    places = np.arange(len(block.directions)).reshape(*block.shape, -1)
    square = len(block.shape) > 1 and block.shape[-1] == block.shape[-2]
    return (places.swapaxes(-2, -3) if square else places).ravel()

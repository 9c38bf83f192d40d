"""One check from start to end: each mode's Jacobian, against differences and against itself."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import numpy as np

from dualgrad.core.grad_mode import inference_mode
from dualgrad.core.types import Array
from dualgrad.gradcheck.diagnosis import CAUSES, diagnose
from dualgrad.gradcheck.differences import Differences, Tolerance, Verdict
from dualgrad.gradcheck.outcome import GradcheckError, Report
from dualgrad.gradcheck.problem import WORTH_A_BATCH, Problem
from dualgrad.gradcheck.subject import Subject

#: A Jacobian of this many entries is cheap enough to compute for a better message.
_AFFORDABLE = 1 << 18
#: How many directions are looked at closely after one has proved wrong, to make out a pattern.
_WITNESSES = 32


@dataclass(frozen=True)
class Options:
    """See `gradcheck`."""

    tolerance: Tolerance
    reverse: bool = True
    #: None checks it if the function allows.
    forward: bool | None = None
    fast: bool = False
    nondet_tol: float = 0.0
    undefined_grad: bool = True
    #: The modes that must work under `vmap`.
    batched: tuple[str, ...] = ()


def examine(subject: Subject, options: Options) -> Report:
    """The report on a check that passes. One that fails raises `GradcheckError`."""
    with inference_mode(False), np.errstate(all="ignore"), subject.started() as leaves:
        problem = Problem(subject, leaves, options.fast)
        _require_entries(problem)
        try:
            return _Examination(problem, options).run()
        except GradcheckError as error:
            if _is_random(problem):
                raise GradcheckError(f"gradcheck: {CAUSES['random']}", "random") from None
            if not options.fast or problem.inputs.size * problem.outputs.size > _AFFORDABLE:
                raise error from None
        return _Examination(Problem(subject, leaves, False), replace(options, fast=False)).run()


def _require_entries(problem: Problem) -> None:
    if not problem.inputs.size:
        raise ValueError(
            "gradcheck: the inputs that require grad are empty, so nothing is compared"
        )
    if problem.outputs.size == len(problem.undefined):
        raise ValueError(
            "gradcheck: the function returns no finite floating-point value, so nothing is "
            "compared; return tensors, and keep the inputs inside its domain"
        )
    needed = 3 * 8 * problem.inputs.count * problem.outputs.size
    memory = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else 2**33
    )
    if not problem.sampled and needed > memory // 2:
        raise RuntimeError(
            f"gradcheck: Jacobians of {problem.outputs.size} outputs by {problem.inputs.size} "
            f"inputs need {needed / 2**30:,.0f} GiB of memory; pass fast_mode=True"
        )


def _is_random(problem: Problem) -> bool:
    again = (problem.value_at(0, np.zeros(())) for _ in range(3))
    limit = 1e3 * problem.rounding * abs(problem.value)
    return not all((abs(value - problem.value) <= limit).all() for value in again)


class _Examination:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem, options
        self.notes: list[str] = []

    def run(self) -> Report:
        problem, options = self.problem, self.options
        # The tape is used first, while whatever it refers to is as the first call left it.
        found = {"reverse": self.jacobian("reverse")} if options.reverse else {}
        try:
            if options.forward is not False:
                found["forward"] = self.jacobian("forward")
        except RuntimeError as error:
            if options.forward or not found or isinstance(error, GradcheckError):
                raise
            self.notes.append(f"forward mode was skipped, because it raised: {error}")
        differences = Differences(problem, options.tolerance)
        if not (differences.slopes.any() or problem.uses_inputs()):
            raise ValueError(
                "gradcheck: the function never uses its inputs, so nothing is compared; move "
                "whatever is computed from them into the function"
            )
        for mode, (claims, flaw) in found.items():
            try:
                self.compare(mode, claims, differences)
            except GradcheckError as error:
                if mode == "forward" and "reverse" in found:
                    error.explain("reverse mode is right")
                raise
            if flaw:
                raise flaw
        return Report(self.summary([*found]), [*found])

    def jacobian(self, mode: str) -> tuple[Array, GradcheckError | None]:
        """A mode's Jacobian, and the error to raise if it turns out to be right in itself."""
        problem, forward = self.problem, mode == "forward"
        source = problem.inputs if forward else problem.outputs
        factors = np.random.default_rng(1).uniform(1.5, 2.5, source.count)
        factors[::2] *= -1
        if not (forward or problem.sampled):
            factors[problem.undefined] = 0
        product = problem.product(mode, factors)

        def consistent(claims: Array) -> bool:
            rows, tolerance = claims if forward else claims.T, self.options.tolerance
            relative = max(tolerance.rtol, 100 * problem.rounding)
            limit = relative * (abs(factors) @ abs(rows)) + tolerance.loosest
            return bool(((abs(factors @ rows - product) <= limit) | ~np.isfinite(limit)).all())

        def flaw(cause: str, text: str) -> GradcheckError:
            return GradcheckError(f"gradcheck: {mode} mode {text}", cause, mode)

        problems = []
        if not forward:
            change = abs(np.nan_to_num(problem.product(mode, factors)) - np.nan_to_num(product))
            if change.max() > self.options.nondet_tol:
                text = (
                    f"differs by {change.max():.3g} between two runs; raise nondet_tol to allow it"
                )
                raise flaw("nondeterministic", text)
        materialize = not self.options.undefined_grad
        required = mode in self.options.batched
        if required or max(len(block.directions) for block in source.blocks) >= WORTH_A_BATCH:
            try:
                claims = problem.jacobian(mode, True, materialize)
                if consistent(claims):
                    return claims, None
                reason = "gives other values"
            except Exception as error:
                reason = f"raises: {error}"
            problems += [flaw("batching", f"under vmap {reason}")] * required
        try:
            claims = problem.jacobian(mode, False, materialize)
        except Exception as error:
            if forward or materialize or len(problem.results) == 1:
                raise
            text = "raises on a gradient of None; handle it, or pass check_undefined_grad=False"
            raise flaw("undefined", text) from error
        if not consistent(claims):
            given = "tangent" if forward else "gradient"
            problems.insert(0, flaw("nonlinear", f"is not linear in the {given} that it is given"))
        return claims, next(iter(problems), None)

    def compare(self, mode: str, claims: Array, differences: Differences) -> None:
        problem = self.problem
        slopes = problem.seen_by(mode, differences.slopes)
        doubted = differences.doubts(mode, claims, slopes)
        if not doubted.any():
            return
        rows = np.flatnonzero(doubted.any(1))
        misses = [np.nan_to_num(abs(claims[i] - slopes[i])[doubted[i]]).max() for i in rows]
        verdicts, slopes = doubted * np.int8(Verdict.WRONG), slopes.copy()
        seen, witnesses = [], _WITNESSES if claims.size <= _AFFORDABLE else 1
        for row in rows[np.argsort(misses, kind="stable")[::-1]].tolist():
            columns = np.flatnonzero(doubted[row])
            examined = differences.examine(mode, row, columns, claims[row, columns])
            verdicts[row, columns], slopes[row, columns] = examined
            seen.append(row)
            witnesses -= Verdict.WRONG in examined[0]
            if not witnesses:
                break
        if np.isinf(claims[verdicts == Verdict.KINK]).any():
            # An infinite slope meets the zeros of the other products, and makes them NaN.
            verdicts[np.isnan(claims)] = Verdict.KINK
        verdict = Verdict(verdicts[seen].max())
        if verdict == Verdict.UNRESOLVED:
            # A few entries that rounding hides are no alarm, unless a tolerance was asked for.
            confirmed = (verdicts == Verdict.AGREES) & (claims != 0)
            if self.options.tolerance.atol is None and problem.rounding < 1e-15 and confirmed.any():
                count = np.count_nonzero(verdicts)
                self.notes.append(f"rounding hides {count} entries of {mode} mode from differences")
                return
        if verdict != Verdict.AGREES:
            raise diagnose(problem, mode, claims, slopes, verdicts == verdict, verdict, seen)

    def summary(self, modes: list[str]) -> str:
        problem, subject = self.problem, self.problem.subject
        extent = "along random directions" if problem.sampled else "on every entry"
        names = ", ".join(subject.names)
        lines = [
            f"gradcheck passed: {' and '.join(modes)} mode, {extent} of the "
            f"{problem.outputs.size} by {problem.inputs.size} Jacobian for {names}"
        ]
        facts = {
            "the inputs were promoted to double precision": subject.promoted,
            "every call drew the same random numbers": subject.drawn,
            f"{len(problem.undefined)} outputs are not finite": len(problem.undefined),
            "no output depends on an input": not any(y.requires_grad for y in problem.results),
        }
        return "\n  ".join([*lines, *(fact for fact, true in facts.items() if true), *self.notes])

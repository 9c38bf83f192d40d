"""Finds the operator at fault, by checking each call inside the function on its own."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dualgrad.autograd.call import Call
from dualgrad.compiler.trace.origin import users_line
from dualgrad.core.grad_mode import inference_mode
from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import PRIMITIVES, Params, Primitive, results_of
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.gradcheck.diagnosis import CAUSES, INNOCENT
from dualgrad.gradcheck.examination import Options, examine
from dualgrad.gradcheck.outcome import GradcheckError
from dualgrad.gradcheck.subject import Subject

#: How many calls of one operator from one line are checked.
_REPEATS = 8


@dataclass
class _Step:
    primitive: Primitive
    operands: list[Tensor]
    params: Params
    location: str

    def __call__(self, *operands: Tensor) -> Any:
        if isinstance(self.primitive, Call):
            return self.primitive.again(operands)
        return self.primitive.bind(operands, self.params)


class _Witness(Interpreter):
    """Notes the calls that derivatives pass through, and the places where they are dropped."""

    name = "gradcheck"

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self.cuts: list[tuple[str, str]] = []
        self.counts: Counter[tuple[str, str]] = Counter()

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        if not any(x._node for x in operands):
            return primitive.bind(operands, params)
        location = users_line(sys._getframe())
        self.counts[primitive.name, location] += 1
        fresh = self.counts[primitive.name, location] <= _REPEATS
        if fresh and grad and primitive.differentiable and not primitive.family.has_effect:
            copies = [wrap(x._data.copy()).requires_grad_(bool(x._node)) for x in operands]
            self.steps.append(_Step(primitive, copies, params, location))
        result = primitive.bind(operands, params)
        if primitive is PRIMITIVES["detach"]:
            self.cuts.append(("detach", location))
        elif not grad and any(y.dtype.is_inexact for y in results_of(result)):
            self.cuts.append(("no_grad", location))
        return result

    def on_read(self, tensor: Tensor) -> None:
        if tensor._node:
            self.cuts.append(("a conversion to Python numbers", users_line(sys._getframe())))


def blame(error: GradcheckError, subject: Subject, options: Options) -> None:
    """Add to the error which operator is at fault, if one can be found."""
    if error.cause == "random":
        return
    with inference_mode(False), subject.started() as leaves, _Witness() as witness:
        subject(leaves)
    alone = replace(
        options, fast=True, reverse=error.mode != "forward", forward=error.mode == "forward"
    )
    found: dict[str, tuple[_Step, GradcheckError]] = {}
    for step in witness.steps:
        if own := _failure(step, alone):
            found.setdefault(own.cause if own.cause in INNOCENT else "guilty", (step, own))
            if "guilty" in found:
                break

    if "guilty" in found:
        step, own = found["guilty"]
        kind = "Function" if isinstance(step.primitive, Call) else "operator"
        fault = (
            "has a derivative that is not finite" if own.cause == "nan" else "is wrong on its own"
        )
        _name(error, step.primitive.name, step.location, f"the {kind} {{}} {fault}")
        if own.cause not in (error.cause, "unknown"):
            error.explain("in its own check, " + str(own).rpartition("\n")[2].strip())
            error.cause = own.cause
    elif witness.cuts and error.cause not in ("nan", *INNOCENT):
        _name(error, *witness.cuts[0], "every operator is right, but {} drops a derivative")
        error.cause = "detached"
    elif "kink" in found:
        step = found["kink"][0]
        _name(error, step.primitive.name, step.location, "{} has no derivative at its input")
        if error.cause != "kink":
            error.explain(f"so no formula need be wrong: {CAUSES['kink']}")
            error.cause = "kink"


def _failure(step: _Step, options: Options) -> GradcheckError | None:
    try:
        examine(Subject(step, step.operands), options)
    except GradcheckError as error:
        return error
    except (RuntimeError, ValueError):  # This step cannot be checked alone.
        pass
    return None


def _name(error: GradcheckError, operator: str, location: str, sentence: str) -> None:
    error.operator, error.location = operator, location
    error.explain(f"{sentence.format(operator)}, at {location}")

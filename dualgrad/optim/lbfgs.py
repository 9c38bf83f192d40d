"""Limited-memory BFGS."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dualgrad.core.grad_mode import enable_grad, no_grad
from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.factories import zeros_like
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.views import view_as_real
from dualgrad.optim.line_search import Trial, strong_wolfe
from dualgrad.optim.optimizer import Group, Optimizer, Params, State

#: A step along which the objective curves less than this says nothing about the Hessian.
_LEAST_CURVATURE = 1e-10


def _real(tensor: Tensor) -> Tensor:
    return view_as_real(tensor) if tensor.is_complex() else tensor


def _flat(tensors: list[Tensor]) -> Tensor:
    return cat([_real(tensor).reshape(-1) for tensor in tensors])


def _largest(vector: Tensor) -> float:
    return float(vector.abs().amax())


class _Objective:
    """A closure as a function of one real vector, which counts its calls."""

    def __init__(self, closure: Callable[[], Any], params: list[Tensor]) -> None:
        self.closure, self.params, self.calls = closure, params, 0

    def evaluate(self) -> tuple[Any, Tensor]:
        with enable_grad():
            loss = self.closure()
        self.calls += 1
        return loss, _flat([zeros_like(p) if p.grad is None else p.grad for p in self.params])

    def move_to(self, point: Tensor) -> None:
        targets = [_real(param) for param in self.params]
        for target, part in zip(targets, point.split([x.numel() for x in targets]), strict=True):
            target.copy_(part.reshape(target.shape))

    def search(self, start: Trial, direction: Tensor, length: float, budget: int) -> Trial:
        origin = _flat(self.params)

        def at(length: float) -> Trial:
            self.move_to(origin + direction * length)
            loss, grad = self.evaluate()
            return Trial(length, float(loss), float(grad @ direction), grad)

        found = start
        try:
            found = strong_wolfe(at, start, length, budget, 1e-9 / _largest(direction))
        finally:  # An error in the closure must not leave the parameters at a trial point.
            self.move_to(origin + direction * found.length)
        return found


class LBFGS(Optimizer):
    """A quasi-Newton method that estimates the curvature from the last `history_size` steps.

    One `step(closure)` makes up to `max_iter` iterations and about `max_eval` calls of the closure.
    Each has length `lr`, unless `line_search_fn` is "strong_wolfe".
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS treats all parameters as one vector; give it one group")
        self._require(group["lr"] >= 0, "lr cannot be negative", group["lr"])
        self._require((size := group["history_size"]) > 0, "history_size must be positive", size)
        if (name := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn is None or 'strong_wolfe', got {name!r}")

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate, and return the first loss. `closure` clears and computes the gradients."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that computes the loss and its gradients")
        (group,) = self.param_groups
        state, objective = self.state[group["params"][0]], _Objective(closure, group["params"])
        first_loss, grad = objective.evaluate()
        loss, tolerance = float(first_loss), group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            direction, length = _direction(state, grad, group["history_size"]), float(group["lr"])
            if "n_iter" not in state:
                length /= max(1.0, float(grad.abs().sum()))
            state.update(n_iter=state.get("n_iter", 0) + 1, prev_flat_grad=grad)
            state.update(d=direction, t=length)
            start = Trial(0.0, loss, float(grad @ direction), grad)
            if start.slope > -tolerance or math.isnan(start.slope):
                break
            if group["line_search_fn"]:
                budget = group["max_eval"] - objective.calls
                state["t"], loss, _, grad = objective.search(start, direction, length, budget)
            else:
                objective.move_to(_flat(group["params"]) + direction * length)
                if remaining:
                    value, grad = objective.evaluate()
                    loss = float(value)
            stalled = _largest(direction) * state["t"] <= tolerance
            if (
                stalled
                or abs(loss - start.loss) < tolerance
                or objective.calls >= group["max_eval"]
            ):
                break
        state["func_evals"] = state.get("func_evals", 0) + objective.calls
        return first_loss


def _direction(state: State, grad: Tensor, history_size: int) -> Tensor:
    """Remember the last step, and apply the estimated inverse Hessian to the negative gradient."""
    if "d" not in state:
        state.update(old_stps=[], old_dirs=[], ro=[], H_diag=1.0)
    else:
        step, change = state["d"] * state["t"], grad - state["prev_flat_grad"]
        if (curvature := float(step @ change)) > _LEAST_CURVATURE:
            for name, new in (("old_stps", step), ("old_dirs", change), ("ro", 1 / curvature)):
                state[name] = [*state[name], new][-history_size:]
            state["H_diag"] = curvature / float(change @ change)
    history = list(zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True))
    direction: Tensor = -grad
    weights = []
    for step, change, inverse in reversed(history):
        weights.append(float(step @ direction) * inverse)
        direction = direction - change * weights[-1]
    direction = direction * float(state["H_diag"])
    for step, change, inverse in history:
        direction = direction + step * (weights.pop() - float(change @ direction) * inverse)
    return direction

"""Rules that scale each gradient by the size of those before it. See Note [Update rules]."""

from __future__ import annotations

from typing import Unpack

from dualgrad.core.tensor import Tensor
from dualgrad.optim.optimizer import Group, Params, State
from dualgrad.optim.rule import RuleOptimizer, Switches, decay_towards

__all__ = ["Adadelta", "Adagrad", "RMSprop"]


class Adagrad(RuleOptimizer):
    """Divides by the root of the sum of all squared gradients (Duchi and others, 2011)."""

    _takes_sparse = "entries"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        **switches: Unpack[Switches],
    ) -> None:
        settings = {"lr_decay": lr_decay, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(params, switches, lr=lr, weight_decay=weight_decay, eps=eps, **settings)

    def _first_state(self, group: Group) -> dict[str, float]:
        return {"step": 0, "sum": group["initial_accumulator_value"]}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        spread = state["sum"].add_(grad * grad).sqrt() + group["eps"]
        rate = ((state["step"] - 1) * group["lr_decay"] + 1).reciprocal() * group["lr"]
        param.sub_(grad / spread * rate)


class Adadelta(RuleOptimizer):
    """Scales by the ratio of the recent steps' size to the recent gradients' (Zeiler, 2012)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        **switches: Unpack[Switches],
    ) -> None:
        super().__init__(params, switches, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)

    def _check(self, group: Group) -> None:
        super()._check(group)
        self._require(0 <= group["rho"] <= 1, "rho must be in [0, 1]", group["rho"])

    def _first_state(self, group: Group) -> dict[str, float]:
        return {"step": 0, "square_avg": 0, "acc_delta": 0}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        rho, eps = group["rho"], group["eps"]
        square = decay_towards(state["square_avg"], grad * grad, rho)
        delta = ((state["acc_delta"] + eps) / (square + eps)).sqrt() * grad
        decay_towards(state["acc_delta"], delta * delta, rho)
        param.sub_(delta * group["lr"])


class RMSprop(RuleOptimizer):
    """Divides by the root of the gradient's average square or, if `centered`, of its variance."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **switches: Unpack[Switches],
    ) -> None:
        settings = {"alpha": alpha, "momentum": momentum, "centered": centered}
        super().__init__(params, switches, lr=lr, eps=eps, weight_decay=weight_decay, **settings)

    def _first_state(self, group: Group) -> dict[str, float]:
        optional = {"momentum_buffer": group["momentum"] > 0, "grad_avg": group["centered"]}
        return {"step": 0, "square_avg": 0} | {name: 0 for name, used in optional.items() if used}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        square = decay_towards(state["square_avg"], grad * grad, group["alpha"])
        if group["centered"]:
            mean = decay_towards(state["grad_avg"], grad, group["alpha"])
            square = (square - mean * mean).relu()  # Rounding can make it negative.
        direction = grad / (square.sqrt() + group["eps"])
        if group["momentum"] > 0:
            direction = state["momentum_buffer"].mul_(group["momentum"]).add_(direction)
        param.sub_(direction * group["lr"])

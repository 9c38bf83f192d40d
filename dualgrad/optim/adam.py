"""Adam and its variants. See Note [Update rules]."""

from __future__ import annotations

from typing import Any, Unpack

from dualgrad.core.tensor import Tensor
from dualgrad.ops.pointwise.arithmetic import pow
from dualgrad.optim.optimizer import Group, Params, State
from dualgrad.optim.rule import RuleOptimizer, Switches, decay_towards

__all__ = ["Adam", "AdamW", "Adamax", "NAdam", "RAdam", "SparseAdam"]


def _correction(beta: float, state: State) -> Tensor:
    """The total weight of the values in a moving average that started from zero."""
    return 1 - pow(beta, state["step"])


class _Moments(RuleOptimizer):
    """Keeps moving averages of the gradient and of its square."""

    def _first_state(self, group: Group) -> dict[str, float]:
        return {"step": 0, "exp_avg": 0, "exp_avg_sq": 0}

    def _moments(self, grad: Tensor, state: State, group: Group) -> tuple[Tensor, Tensor]:
        beta1, beta2 = group["betas"]
        return (
            decay_towards(state["exp_avg"], grad, beta1),
            decay_towards(state["exp_avg_sq"], grad * grad, beta2),
        )


class Adam(_Moments):
    """Steps by the average gradient over the root of the average square (Kingma and Ba, 2015).

    `amsgrad` divides by the largest such root so far. `decoupled_weight_decay` makes it `AdamW`.
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        **switches: Unpack[Switches],
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, switches, lr=lr, betas=betas, eps=eps, amsgrad=amsgrad, **decay)

    def _first_state(self, group: Group) -> dict[str, float]:
        return super()._first_state(group) | ({"max_exp_avg_sq": 0} if group["amsgrad"] else {})

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        mean, square = self._moments(grad, state, group)
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"].copy_(square.maximum(state["max_exp_avg_sq"]))
        spread = square.sqrt() * _correction(beta2, state).sqrt().reciprocal() + group["eps"]
        param.sub_(mean / spread * (_correction(beta1, state).reciprocal() * group["lr"]))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **switches: Unpack[Switches],
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **switches
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a state of its own or of `Adam`'s, with the decay decoupled either way."""
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class SparseAdam(_Moments):
    """Adam for sparse gradients. Only the elements that a gradient lists move, or are averaged."""

    _takes_sparse = "entries"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        **switches: Unpack[Switches],
    ) -> None:
        super().__init__(params, switches, lr=lr, betas=betas, eps=eps, weight_decay=0)

    def _check_gradient(self, grad: Tensor, group: Group) -> None:
        if not grad.is_sparse:
            raise RuntimeError("SparseAdam: got a dense gradient; use Adam, or set sparse=True")
        super()._check_gradient(grad, group)

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        mean, square = self._moments(grad, state, group)
        rate = _correction(beta2, state).sqrt() / _correction(beta1, state) * group["lr"]
        param.sub_(mean / (square.sqrt() + group["eps"]) * rate)


class Adamax(RuleOptimizer):
    """Adam that divides by a decaying maximum of the gradient's magnitude."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        **switches: Unpack[Switches],
    ) -> None:
        super().__init__(params, switches, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _first_state(self, group: Group) -> dict[str, float]:
        return {"step": 0, "exp_avg": 0, "exp_inf": 0}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        mean, peak = decay_towards(state["exp_avg"], grad, beta1), state["exp_inf"]
        peak.copy_((peak * beta2).maximum(grad.abs() + group["eps"]))
        param.sub_(mean / peak * (_correction(beta1, state).reciprocal() * group["lr"]))


class NAdam(_Moments):
    """Adam with Nesterov momentum, which warms up at the rate `momentum_decay` (Dozat, 2016)."""

    _scalars = ("step", "mu_product")

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        **switches: Unpack[Switches],
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(
            params, switches, lr=lr, betas=betas, eps=eps, momentum_decay=momentum_decay, **decay
        )

    def _first_state(self, group: Group) -> dict[str, float]:
        return super()._first_state(group) | {"mu_product": 1}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        mean, square = self._moments(grad, state, group)
        now, ahead = (
            (1 - 0.5 * pow(0.96, step * group["momentum_decay"])) * beta1
            for step in (state["step"], state["step"] + 1)
        )
        product = state["mu_product"].mul_(now)
        direction = grad * ((1 - now) / (1 - product)) + mean * (ahead / (1 - product * ahead))
        spread = (square / _correction(beta2, state)).sqrt() + group["eps"]
        param.sub_(direction / spread * group["lr"])


class RAdam(_Moments):
    """Adam that trusts the average square only as it gains samples (Liu and others, 2020)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        **switches: Unpack[Switches],
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, switches, lr=lr, betas=betas, eps=eps, **decay)

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        mean, square = self._moments(grad, state, group)
        step, weight = state["step"], _correction(beta2, state)
        # The length of the plain average that is as noisy as the moving one: finally, and now.
        limit = 2 / (1 - beta2) - 1
        length = -2 * step * pow(beta2, step) / weight + limit
        trusted = length > 5
        ratio = (length - 4) * (length - 2) * limit / (length * ((limit - 4) * (limit - 2)))
        scale = (ratio.where(trusted, 1) * weight).sqrt() / (square.sqrt() + group["eps"])
        rate = _correction(beta1, state).reciprocal() * group["lr"]
        param.sub_(mean * scale.where(trusted, 1) * rate)

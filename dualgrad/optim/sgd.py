"""Gradient descent."""

from __future__ import annotations

from typing import Unpack

from dualgrad.core.tensor import Tensor
from dualgrad.ops.compound import Compound
from dualgrad.optim.optimizer import Group, Params, State
from dualgrad.optim.rule import RuleOptimizer, Switches

__all__ = ["SGD"]


class SGD(RuleOptimizer):
    """Gradient descent, with plain or Nesterov momentum. The first gradient is not dampened."""

    _splits_complex = False  # The rule is linear.
    _takes_sparse = "whole"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        **switches: Unpack[Switches],
    ) -> None:
        settings = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, switches, lr=lr, weight_decay=weight_decay, **settings)

    def _check(self, group: Group) -> None:
        super()._check(group)
        self._require(
            not group["nesterov"] or (group["momentum"] > 0 and group["dampening"] == 0),
            "nesterov needs a positive momentum and no dampening",
            (group["momentum"], group["dampening"]),
        )

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if (momentum := group["momentum"]) != 0:
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = state["momentum_buffer"] = grad.clone()
            else:
                if isinstance(velocity, Compound) and not isinstance(grad, Compound):
                    velocity = state["momentum_buffer"] = velocity.to_dense()
                dampening = group["dampening"]
                velocity.mul_(momentum).add_(grad * (1 - dampening) if dampening != 0 else grad)
            grad = grad + velocity * momentum if group["nesterov"] else velocity
        param.sub_(grad * group["lr"])

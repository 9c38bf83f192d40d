"""What the optimizers that update each parameter on its own have in common.

Note [Update rules]
A rule is written once, with tensor operators, and serves eager and compiled steps alike. So it
changes no Python state once its tensors exist (a step count is a float64 tensor), it chooses
between values with `where`, and it only does arithmetic and comparisons on its settings, which a
compiled step may replace with stand-ins.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypedDict

from dualgrad.compiler import quietly
from dualgrad.core import dtypes
from dualgrad.core.grad_mode import enable_grad, set_grad_enabled
from dualgrad.core.tensor import Tensor
from dualgrad.ops.compound import Compound
from dualgrad.ops.creation.factories import full, full_like
from dualgrad.ops.shape.views import view_as_real
from dualgrad.optim.optimizer import Group, Optimizer, Params, State

_NOT_NEGATIVE = (
    "lr",
    "eps",
    "weight_decay",
    "momentum",
    "alpha",
    "lr_decay",
    "momentum_decay",
    "initial_accumulator_value",
)


class Switches(TypedDict, total=False):
    """The keywords that every rule takes. The last three are accepted and change nothing."""

    #: Climb the gradient instead of descending it.
    maximize: bool
    #: Record the update on the tape.
    differentiable: bool
    foreach: bool | None
    fused: bool | None
    capturable: bool


class RuleOptimizer(Optimizer):
    """A subclass states its first state and its rule. See Note [Update rules]."""

    #: Whether the rule sees real and imaginary parts as parameters of their own.
    _splits_complex = True
    #: What the rule gets of a sparse gradient: the tensor "whole", or its "entries" with those of
    #: the parameter and the state. None if it needs dense gradients.
    _takes_sparse: Literal["whole", "entries"] | None = None

    def __init__(self, params: Params, switches: Switches, **settings: Any) -> None:
        if unknown := switches.keys() - Switches.__annotations__.keys():
            name = type(self).__name__
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
        super().__init__(
            params, {**settings, "maximize": False, "differentiable": False, **switches}
        )
        self._compiled_update = quietly(type(self)._update_all)

    def _check(self, group: Group) -> None:
        for key in _NOT_NEGATIVE:
            self._require(group.get(key, 0) >= 0, f"{key} cannot be negative", group.get(key))
        if "betas" in group:
            betas = group["betas"]
            valid = len(betas) == 2 and all(0 <= beta < 1 for beta in betas)
            self._require(valid, "betas must be two numbers in [0, 1)", betas)

    def _first_state(self, group: Group) -> dict[str, float]:
        """The name and first value of each tensor that is kept for a parameter."""
        return {}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """Write one parameter and its state. `grad` has the weight decay, and "step" is counted."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the gradients, and its loss is returned."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._compiled_update(self)
        return loss

    def _update_all(self) -> None:
        with set_grad_enabled(self.defaults["differentiable"]):
            for group in self.param_groups:
                for param in group["params"]:
                    if (grad := param.grad) is not None:
                        self._update_one(param, grad, group)

    def _update_one(self, param: Tensor, grad: Tensor, group: Group) -> None:
        self._check_gradient(grad, group)
        state = self.state[param]
        for name, value in self._first_state(group).items():
            if name not in state:
                state[name] = self._filled(param, name, value)
        if "step" in state:
            state["step"].add_(1)
        if group["maximize"]:
            grad = -grad
        if (decay := group["weight_decay"]) != 0:
            if group.get("decoupled_weight_decay"):
                param.mul_(1 - group["lr"] * decay)
            else:
                grad = grad + param * decay
        if isinstance(grad, Compound) and self._takes_sparse == "entries":
            self._update_entries(param, grad.to_sparse().coalesce(), state, group)
        else:
            self._update_parts(param, grad, state, group)

    def _check_gradient(self, grad: Tensor, group: Group) -> None:
        if isinstance(grad, Compound) and (not self._takes_sparse or group["weight_decay"] != 0):
            raise RuntimeError(
                f"{type(self).__name__}: a sparse gradient needs SparseAdam, SGD or Adagrad, with "
                "no weight_decay; or leave out sparse=True"
            )

    def _update_entries(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """Run the rule on the elements that the gradient lists, and leave the others alone."""
        places = tuple(grad.indices())
        parts = {name: x if name in self._scalars else x[places] for name, x in state.items()}
        self._update_parts(part := param[places], grad.values(), parts, group)
        param[places] = part
        for name in parts.keys() - self._scalars:
            state[name][places] = parts[name]

    def _update_parts(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if param.is_complex() and self._splits_complex:
            param, grad = view_as_real(param), view_as_real(grad)
            state = {name: view_as_real(x) if x.is_complex() else x for name, x in state.items()}
        self._update(param, grad, state, group)

    def _filled(self, param: Tensor, name: str, value: float) -> Tensor:
        if name in self._scalars:
            return full((), value, dtype=dtypes.float64)
        return full_like(param, complex(value, value) if param.is_complex() else value)

    def _restored(self, param: Tensor, name: str, value: Any) -> Any:
        if name in self._scalars and not isinstance(value, Tensor):
            return self._filled(param, name, value)
        if name not in self._scalars and isinstance(value, Tensor) and value.shape != param.shape:
            raise ValueError(
                f"load_state_dict: {name} has shape {tuple(value.shape)}, but its parameter has "
                f"{tuple(param.shape)}; list the parameters in the order they were saved in"
            )
        return super()._restored(param, name, value)


def decay_towards(average: Tensor, value: Tensor, keep: float) -> Tensor:
    """Take a value into an exponential moving average, in place."""
    return average.copy_(average * keep + value * (1 - keep))

"""Schedules that multiply the rates. Those that start from the current rates can be chained."""

from __future__ import annotations

import copy
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dualgrad.optim.lr_scheduler.base import LRScheduler
from dualgrad.optim.optimizer import Optimizer

__all__ = [
    "ConstantLR",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "PolynomialLR",
    "StepLR",
]


class _Scaling(LRScheduler):
    #: Whether the epoch after a given `last_epoch` begins with its change, or with the old rates.
    _changes_on_resuming = False

    def _change(self, epoch: int) -> float:
        """What the rates are multiplied by when an epoch begins."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        if self._is_initial and self.last_epoch and not self._changes_on_resuming:
            return self._rates()
        return [rate * self._change(self.last_epoch) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        factor = math.prod(map(self._change, range(int(self.last_epoch) + 1)))
        return [rate * factor for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies by `gamma` every `step_size` epochs."""

    _changes_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, "step_size must be positive", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch and not epoch % self.step_size else 1


class MultiStepLR(_Scaling):
    """Multiplies by `gamma` at each milestone."""

    _changes_on_resuming = True

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Scaling):
    """Multiplies by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch else 1


class _Ramp(_Scaling):
    """A factor that changes over the first `total_iters` epochs, and then stays."""

    total_iters: int

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        if epoch > self.total_iters:
            return 1
        return self._factor(epoch) / (self._factor(epoch - 1) if epoch else 1)


class ConstantLR(_Ramp):
    """Scales by `factor` for the first `total_iters` epochs."""

    _changes_on_resuming = True

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < factor <= 1, "factor must be in (0, 1]", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Ramp):
    """Scales by a factor that goes straight from `start_factor` to `end_factor`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor must be in (0, 1]", start_factor)
        self._require(0 <= end_factor <= 1, "end_factor must be in [0, 1]", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = epoch / self.total_iters if self.total_iters else 1
        return self.start_factor * (1 - done) + self.end_factor * done


class PolynomialLR(_Ramp):
    """Scales by `(1 - epoch / total_iters) ** power`."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(1 - epoch / self.total_iters, self.power) if epoch else 1


class _UserFunctions(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = self._per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[float]) -> list[float]:
        return [rate * f(self.last_epoch) for rate, f in zip(rates, self.lr_lambdas, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """The position, and the attributes of any callable objects. Code is never saved."""
        states = [
            None if inspect.isroutine(f) else getattr(f, "__dict__", None) for f in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": copy.deepcopy(states)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state:
                vars(function).update(copy.deepcopy(state))


class LambdaLR(_UserFunctions):
    """Scales the first rates by `lr_lambda(epoch)`: one function, or one for each group."""

    def get_lr(self) -> list[float]:
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_UserFunctions):
    """Multiplies by `lr_lambda(epoch)` every epoch: one function, or one for each group."""

    def get_lr(self) -> list[float]:
        starting = self._is_initial or not self.last_epoch
        return self._rates() if starting else self._scaled(self._rates())

"""Schedules that follow a cosine down, or up and then down."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

from dualgrad.optim.lr_scheduler.base import LRScheduler
from dualgrad.optim.optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "CosineAnnealingWarmRestarts", "OneCycleLR"]


def _cosine(start: float, end: float, done: float) -> float:
    """Half a wave from `start` to `end`, as `done` goes from 0 to 1."""
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _linear(start: float, end: float, done: float) -> float:
    return start + (end - start) * done


class CosineAnnealingLR(LRScheduler):
    """Falls to `eta_min` along a cosine in `T_max` epochs, and then rises again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, "T_max must be positive", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        # It works from the current rates, so that other changes to them last.
        if self._is_initial or not self.last_epoch:
            return self._rates()
        now, before = (_cosine(1, 0, (self.last_epoch - back) / self.T_max) for back in (0, 1))
        floor, pairs = self.eta_min, zip(self._rates(), self.base_lrs, strict=False)
        if not before:
            return [rate + (base - floor) * now for rate, base in pairs]
        return [floor + (rate - floor) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [_cosine(rate, self.eta_min, self.last_epoch / self.T_max) for rate in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` in `T_0` epochs and starts over, each time for `T_mult` times as long."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            self._require(
                isinstance(value, int) and value > 0, f"{name} must be a positive int", value
            )
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or jump to a given one, which may be a fraction."""
        self._require(epoch is None or epoch >= 0, "the epoch cannot be negative", epoch)
        super().step(cast("int | None", epoch))  # This schedule alone reads a fraction.

    def get_lr(self) -> list[float]:
        self.T_i = self.T_0
        self.T_cur = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        return [_cosine(rate, self.eta_min, self.T_cur / self.T_i) for rate in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and falls far below its start, while the momentum does the opposite.

    Step it after each batch. It starts at `max_lr / div_factor`, peaks after the share `pct_start`
    of the steps, and ends at its start over `final_div_factor` (Smith and Topin, 2018).
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer, last_epoch)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        valid = all(isinstance(count, int) and count > 0 for count in counts)
        self._require(valid, "needs a positive total_steps, or epochs and steps_per_epoch", counts)
        self._require(0 <= pct_start <= 1, "pct_start must be in [0, 1]", pct_start)
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy must be 'cos' or 'linear'", anneal_strategy)
        usable = not cycle_momentum or {"momentum", "betas"} & optimizer.defaults.keys()
        self._require(usable, "cycle_momentum needs momentum or betas", type(optimizer).__name__)
        self.total_steps, self.three_phase = math.prod(counts), three_phase
        self.pct_start, self.anneal_strategy = pct_start, anneal_strategy
        self.cycle_momentum = cycle_momentum
        settings = zip(
            optimizer.param_groups,
            self._per_group(optimizer, "max_lr", max_lr),
            self._per_group(optimizer, "base_momentum", base_momentum),
            self._per_group(optimizer, "max_momentum", max_momentum),
            strict=True,
        )
        for group, peak, low, high in settings if last_epoch == -1 else ():
            start = peak / div_factor
            group.update(initial_lr=start, max_lr=peak, min_lr=start / final_div_factor)
            if cycle_momentum:
                group.update(base_momentum=low, max_momentum=high)
        super().__init__(optimizer, last_epoch)

    def _between(self, start: float, peak: float, end: float) -> float:
        """The value now, on a course through these three."""
        rise = self.pct_start * self.total_steps
        corners = [(0, start), (rise - 1, peak), (2 * rise - 2, start), (self.total_steps - 1, end)]
        if not self.three_phase:
            del corners[2]
        while len(corners) > 2 and self.last_epoch > corners[1][0]:
            del corners[0]
        (first, origin), (last, target) = corners[:2]
        done = (self.last_epoch - first) / (last - first) if last != first else 1
        return (_cosine if self.anneal_strategy == "cos" else _linear)(origin, target, done)

    def get_lr(self) -> list[float]:
        groups = self.optimizer.param_groups
        return [self._between(g["initial_lr"], g["max_lr"], g["min_lr"]) for g in groups]

    def step(self, epoch: int | None = None) -> None:
        """Go on to the next batch, or jump to a given one."""
        position = self.last_epoch + 1 if epoch is None else epoch
        self._require(position <= self.total_steps, f"has {self.total_steps} steps", position)
        super().step(epoch)

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            high = group["max_momentum"]
            momentum = self._between(high, group["base_momentum"], high)
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum

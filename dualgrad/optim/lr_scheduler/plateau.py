"""A schedule that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from dualgrad.optim.lr_scheduler.base import LRScheduler
from dualgrad.optim.optimizer import Optimizer

__all__ = ["ReduceLROnPlateau"]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` once a metric has not improved for more than `patience` epochs.

    An improvement must exceed `threshold`, as a share of the best value's size or, in mode "abs",
    outright. Epochs do not count for `cooldown` after a cut, and no cut below `eps` is made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer, 0)
        self._require(factor < 1, "factor must be below 1", factor)
        self._require(mode in ("min", "max"), "mode must be 'min' or 'max'", mode)
        known = threshold_mode in ("rel", "abs")
        self._require(known, "threshold_mode must be 'rel' or 'abs'", threshold_mode)
        self.mode, self.factor, self.patience, self.eps = mode, factor, patience, eps
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.min_lrs = self._per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, value: float) -> bool:
        relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        margin = self.threshold * (abs(self.best) if relative else 1)
        return value < self.best - margin if self.mode == "min" else value > self.best + margin

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take in this epoch's value of the metric."""
        value = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            for i, floor in enumerate(self._per_group(self.optimizer, "min_lr", given)):
                lower = max(rates[i] * self.factor, floor)
                rates[i] = lower if rates[i] - lower > self.eps else rates[i]
        self._set_rates(rates)

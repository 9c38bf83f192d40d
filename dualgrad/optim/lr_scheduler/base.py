"""The base class of schedulers, and the two ways to combine them."""

from __future__ import annotations

import bisect
import copy
from collections.abc import Sequence
from typing import Any

from dualgrad.core.tensor import Tensor
from dualgrad.optim.optimizer import HasSettings, Optimizer

__all__ = ["ChainedScheduler", "LRScheduler", "SequentialLR", "_LRScheduler"]


class LRScheduler(HasSettings):
    """A subclass defines `get_lr`, from `last_epoch` and either `base_lrs` or the current rates."""

    #: Whether the rates are being set for the first time, by the constructor.
    _is_initial = False
    #: The rates that the constructor replaced, and those that its parts' constructors did.
    _replaced: Sequence[list[float]] = ()

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer, last_epoch)
        for group, rate in zip(optimizer.param_groups, self._rates(), strict=True):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a run, but the "
                    "optimizer has no 'initial_lr'; load its state first"
                )
            group.setdefault("initial_lr", rate)
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self._is_initial = True
        self.step()
        self._is_initial = False

    def _attach(self, optimizer: Optimizer, last_epoch: int) -> None:
        if not isinstance(optimizer, Optimizer):
            name = type(self).__name__
            raise TypeError(f"{name}: expected an Optimizer, got {type(optimizer).__name__}")
        self.optimizer, self.last_epoch, self._step_count = optimizer, last_epoch, 0
        self._last_lr = self._rates()
        self._replaced = [self._last_lr]

    def _per_group(self, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
        count = len(optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(
            len(values) == count, f"{name} needs one value for each of {count} groups", value
        )
        return values

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """Work out each group's rate for `last_epoch`. To read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def _get_closed_form_lr(self) -> list[float]:
        """`get_lr` without regard to the current rates."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rate that this scheduler last gave each group."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Go on to the next epoch, or jump to a given one."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def _restart(self) -> None:
        """Begin the schedule from the optimizer's current rates."""
        self.last_epoch = -1
        self.step()

    def state_dict(self) -> dict[str, Any]:
        """The settings and the position, without the optimizer."""
        unsaved = ("optimizer", "_replaced")
        return {name: copy.copy(x) for name, x in vars(self).items() if name not in unsaved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned. The rates are in the optimizer's state.

        If that was loaded before this scheduler was built, the rates that it brought come back.
        """
        are_own = self._rates() == self._last_lr
        vars(self).update({name: copy.copy(x) for name, x in state_dict.items()})
        if are_own and self._last_lr in self._replaced:
            self._set_rates(self._last_lr)


_LRScheduler = LRScheduler


class _Combination(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], last_epoch: int
    ) -> None:
        self._attach(optimizer, last_epoch)
        for scheduler in schedulers:
            kind = type(scheduler).__name__
            self._require(scheduler.optimizer is optimizer, "all must share one optimizer", kind)
            self._require(hasattr(scheduler, "base_lrs"), "none may need a metric", kind)
        self._schedulers, self.base_lrs = list(schedulers), schedulers[0].base_lrs
        self._replaced = [rates for each in (self, *schedulers) for rates in each._replaced]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        states, count = state_dict["_schedulers"], len(self._schedulers)
        self._require(len(states) == count, f"the state must be of {count} schedulers", len(states))
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler._replaced = ()  # Only the whole knows which rates were in force.
            scheduler.load_state_dict(state)


class SequentialLR(_Combination):
    """Runs schedulers one after the other. Each starts from its first rates at its milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        between = len(milestones) == len(schedulers) - 1
        self._require(
            between, f"needs a milestone between each two of {len(schedulers)}", milestones
        )
        super().__init__(optimizer, schedulers, last_epoch)
        self._milestones = list(milestones)
        self._restart()
        for _ in range(last_epoch + 1):
            self.step()

    def step(self, epoch: int | None = None) -> None:
        """Go on to the next epoch."""
        self._require(epoch is None, "step cannot jump to an epoch", epoch)
        self.last_epoch += 1
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            self._set_rates(current.base_lrs)
            current._restart()
        else:
            current.step()
        self._last_lr = self._rates()


class ChainedScheduler(_Combination):
    """Steps several schedulers together, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._require(schedulers, "needs a scheduler", schedulers)
        super().__init__(optimizer or schedulers[0].optimizer, schedulers, 0)

    def step(self, epoch: int | None = None) -> None:
        """Go on to the next epoch."""
        self._require(epoch is None, "step cannot jump to an epoch", epoch)
        self.last_epoch += 1
        for scheduler in self._schedulers:
            scheduler.step() if self.last_epoch else scheduler._restart()
        self._last_lr = self._rates()

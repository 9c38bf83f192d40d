"""Loss scaling, which keeps small float16 gradients from being rounded to zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from dualgrad.amp.autocast_mode import runs_on
from dualgrad.core import dtypes, tree
from dualgrad.core.grad_mode import no_grad
from dualgrad.core.tensor import Tensor
from dualgrad.ops.compound import stored_of
from dualgrad.ops.creation.factories import full
from dualgrad.optim.optimizer import Optimizer

Outputs = TypeVar("Outputs", bound="Tensor | Sequence[Tensor]")

_FLOAT32 = dtypes.finfo(dtypes.float32)


@dataclass
class _Progress:
    """What became of one optimizer's gradients since the last `update`."""

    finite: bool
    stepped: bool = False


def _check(growth_factor: float, backoff_factor: float) -> None:
    if not growth_factor > 1 > backoff_factor > 0:
        raise AssertionError(
            "GradScaler: growth_factor must be above 1 and backoff_factor between 0 and 1, "
            f"got {growth_factor} and {backoff_factor}"
        )


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it before the optimizer's step.

    A step whose gradients overflow is skipped, and the scale is multiplied by `backoff_factor`.
    After `growth_interval` steps in a row that do not, it is multiplied by `growth_factor`.
    """

    def __init__(
        self,
        device: str = "cpu",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = runs_on("GradScaler", device, enabled)
        _check(growth_factor, backoff_factor)
        self._scale, self._growth_interval = float(init_scale), growth_interval
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        #: The steps since the scale last changed.
        self._growth_tracker = 0
        self._progress: dict[Optimizer, _Progress] = {}

    def scale(self, outputs: Outputs) -> Outputs:
        """A tensor, or each in a list or tuple, times the scale."""
        if not self._enabled:
            return outputs
        if not all(isinstance(x, Tensor) for x in tree.leaves(outputs)):
            raise ValueError(f"GradScaler.scale: expected tensors, got a {type(outputs).__name__}")
        factor = full((), self._scale, dtype=dtypes.float32)
        return cast("Outputs", tree.tree_map(lambda x: x * factor, outputs))

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, as before clipping them."""
        if not self._enabled:
            return
        if optimizer in self._progress:
            raise RuntimeError(
                "GradScaler.unscale_: these gradients are unscaled already; call it at most once "
                "between calls of update(), and before step()"
            )
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = [param.grad for param in params if param.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError(
                "GradScaler.unscale_: float16 gradients would underflow when unscaled; "
                "keep the parameters in float32, and use autocast"
            )
        with no_grad():
            for grad in grads:
                grad.mul_(1 / self._scale)
            finite = all(stored_of(grad).isfinite().all() for grad in grads)
        self._progress[optimizer] = _Progress(finite)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that is still to do, and step unless any is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError(
                "GradScaler.step: a closure's gradients could not be unscaled; "
                "call backward() before the step"
            )
        if optimizer not in self._progress:
            self.unscale_(optimizer)
        progress = self._progress[optimizer]
        if progress.stepped:
            raise RuntimeError("GradScaler.step: this optimizer has stepped; call update() first")
        progress.stepped = True
        return optimizer.step(*args, **kwargs) if progress.finite else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale after every optimizer has stepped, or set it to `new_scale`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._progress:
            raise AssertionError("GradScaler.update: no gradients were checked; call step() first")
        elif not all(progress.finite for progress in self._progress.values()):
            # A scale of 0 could never grow again.
            self._scale = max(self._scale * self._backoff_factor, _FLOAT32.tiny)
            self._growth_tracker = 0
        else:
            self._growth_tracker += 1
            if self._growth_tracker >= self._growth_interval:
                grown, self._growth_tracker = self._scale * self._growth_factor, 0
                self._scale = grown if grown <= _FLOAT32.max else self._scale
        self._progress.clear()

    def is_enabled(self) -> bool:
        """Whether it scales anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The current scale, which is 1 if it is off."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by after a run of good steps."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Set what the scale is multiplied by after a run of good steps."""
        _check(new_factor, self._backoff_factor)
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Set what the scale is multiplied by after an overflow."""
        _check(self._growth_factor, new_factor)
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many good steps in a row make the scale grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Set how many good steps in a row make the scale grow."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale and the settings, or nothing if it is off."""
        state = {
            "scale": self._scale,
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._growth_tracker,
        }
        return state if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned. An error changes nothing."""
        if not self._enabled:
            return
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise RuntimeError(
                f"GradScaler.load_state_dict: the state lacks {missing}; "
                "one that was saved with enabled=False is empty"
            )
        _check(state_dict["growth_factor"], state_dict["backoff_factor"])
        for key in self.state_dict():
            setattr(self, f"_{key.lstrip('_')}", state_dict[key])

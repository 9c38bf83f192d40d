"""What the layers have in common."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType
from dualgrad.nn import init
from dualgrad.nn.module import Module
from dualgrad.nn.parameter import Parameter
from dualgrad.ops.creation.factories import empty


def parameter(*shape: int, device: Device | None, dtype: DType | None) -> Parameter:
    """A parameter whose values are yet to be written."""
    return Parameter(empty(shape, device=device, dtype=dtype))


def draw_within(fan_in: int, *tensors: Tensor | None) -> None:
    """Draw tensors uniformly within ±1/√fan_in."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


def unusual(layer: Module, **usual: object) -> dict[str, Any]:
    """Those of a layer's settings that do not have the given values, for `repr` to show."""
    settings = {name: getattr(layer, name, value) for name, value in usual.items()}
    return {name: value for name, value in settings.items() if value != usual[name]}


class Applies(Module):
    """Calls the `function` of its class statement. Its settings are attributes and keywords."""

    _function: ClassVar[Callable[..., Tensor]]
    #: What `repr` shows: a template in which the attributes' names stand for their values.
    _shown: ClassVar[str] = ""

    def __init_subclass__(
        cls, function: Callable[..., Tensor] | None = None, **options: Any
    ) -> None:
        super().__init_subclass__(**options)
        if function is not None:
            cls._function = staticmethod(function)

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _call(self, *inputs: Any, **named: Any) -> Tensor:
        settings = {name: getattr(self, name) for name in self._settings}
        return type(self)._function(*inputs, **named, **settings)

    def extra_repr(self) -> str:
        return self._shown.format_map(vars(self))


class Unary(Applies):
    """A function of one tensor."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(input)

"""`autocast`: the level that converts operands, and the switches that users see.

The conversions are ordinary `to` calls, made before any other level sees the operator, so the tape,
tangents, `vmap` and a trace all follow them. Derivative formulas run with autocast off: each gets
the dtypes of its forward call, whether or not `backward` is called inside the block.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from contextvars import ContextVar
from types import MethodType
from typing import Any, Self

from dualgrad.amp import policy
from dualgrad.amp.detours import Detours, Handler
from dualgrad.autograd.application import Application
from dualgrad.autograd.engine import Backward
from dualgrad.core import dtypes, tree
from dualgrad.core.modes import Interpreter, current_mode, using
from dualgrad.core.primitive import Params, Primitive
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType
from dualgrad.nn.layers.recurrent import RNNBase
from dualgrad.utils.checkpoint import checkpoint

Function = Callable[..., Any]
#: A float64 tensor was asked for on purpose, and stays as it is.
_CONVERTIBLE = (dtypes.float32, dtypes.float16, dtypes.bfloat16)


class Autocast(Interpreter):
    """One `autocast` block. Being a level, it keeps compiled code from skipping its conversions.

    A block that turns autocast off is no level, so that it slows nothing down.
    """

    name = "autocast"

    def __init__(self, dtype: DType, enabled: bool) -> None:
        super().__init__()
        self.dtype, self.enabled = dtype, enabled

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        return primitive.bind(operands, params)

    def __enter__(self) -> Self:
        self.beneath, self._token = current_mode().beneath, _innermost.set(self)
        if self.enabled:
            _DETOURS.open()
            super().__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        if self.enabled:
            super().__exit__(*error)
            _DETOURS.close()
        _innermost.reset(self._token)


_innermost: ContextVar[Autocast | None] = ContextVar("dualgrad autocast", default=None)


def _lowered_to() -> DType | None:
    """The dtype of products, or None if autocast is off, as it is in the rules of transforms."""
    block = _innermost.get()
    is_on = block is not None and block.live and block.beneath == current_mode().beneath
    return block.dtype if block and is_on else None


def _converted(args: Any, kwargs: dict[str, Any], dtype: DType) -> tuple[Any, dict[str, Any]]:
    def convert(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(dtype) if value.dtype in _CONVERTIBLE else value
        if any(isinstance(leaf, Tensor) for leaf in tree.leaves(value)):
            return tree.tree_map(convert, value)
        return value  # Not rebuilt: a record of settings may be known by its identity.

    return [convert(x) for x in args], {key: convert(x) for key, x in kwargs.items()}


# The handlers. Each gets the operator as it is without autocast, and the arguments of a call.


def _off(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    mode = current_mode()
    while isinstance(level := mode.interpreter, Autocast) and level.parent:  # For the fast path.
        mode = level.parent.mode(mode.grad, mode.inference, mode.beneath)
    token = _innermost.set(None)
    try:
        with using(mode):
            return function(*args, **kwargs)
    finally:
        _innermost.reset(token)


def _in(dtype: DType | None, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Convert the operands, to the block's dtype if none is given."""
    if (half := _lowered_to()) is None:
        return function(*args, **kwargs)
    args, kwargs = _converted(args, kwargs, dtype or half)
    return _off(function, *args, **kwargs)


def _in_widest(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    found = {x.dtype for x in tree.leaves((args, kwargs)) if isinstance(x, Tensor)}
    if _lowered_to() and len(found.intersection(_CONVERTIBLE)) > 1:
        args, kwargs = _converted(args, kwargs, dtypes.float32)
    return function(*args, **kwargs)


def _in_layers_own(forward: Function, /, layer: RNNBase, *args: Any, **kwargs: Any) -> Any:
    """A recurrent layer carries its state in the dtype of its weights."""
    if _lowered_to() and (dtype := layer.all_weights[0][0].dtype) in _CONVERTIBLE:
        args, kwargs = _converted(args, kwargs, dtype)
    return forward(layer, *args, **kwargs)


def _off_given_out(function: Function, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    return function(*args, **kwargs) if out is None else _off(function, *args, out=out, **kwargs)


def _resumed(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A `Function`'s forward pass runs beneath the levels, but is the user's code."""
    block = _innermost.get()
    if block is None or not block.live:
        return function(*args, **kwargs)
    with Autocast(block.dtype, True):
        return function(*args, **kwargs)


def _checkpointed(plain: Function, /, function: Function, *args: Any, **kwargs: Any) -> Any:
    """The function takes the block with it, to be run again after the block has ended."""
    if (half := _lowered_to()) is None:
        return _off(plain, function, *args, **kwargs)

    def call(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        with Autocast(half, True):
            return function(*args, **kwargs)

    # As a method of the same module, it lets `checkpoint` find the buffers.
    return _off(plain, MethodType(call, getattr(function, "__self__", function)), *args, **kwargs)


_HANDLERS: dict[Any, Handler] = {
    **dict.fromkeys(policy.HALF, functools.partial(_in, None)),
    **dict.fromkeys(policy.SINGLE, functools.partial(_in, dtypes.float32)),
    **dict.fromkeys(policy.WIDEST, _in_widest),
    **dict.fromkeys(policy.TAKING_OUT, _off_given_out),
    **dict.fromkeys([*policy.WRITING, Backward.run], _off),
    RNNBase.forward: _in_layers_own,
    Application.forward: _resumed,
    checkpoint: _checkpointed,
}
_DETOURS = Detours(_HANDLERS)


def runs_on(name: str, device_type: str, enabled: bool) -> bool:
    """Whether a feature that was asked for on this kind of device can be turned on."""
    if not isinstance(device_type, str):
        raise ValueError(f"{name}: expected a device type such as 'cpu', got {device_type!r}")
    if device_type not in ("cpu", "cuda"):
        raise RuntimeError(f"{name}: there is no device type {device_type!r}; pass 'cpu'")
    if enabled and device_type == "cuda":
        warnings.warn(f"{name}: there is no CUDA device, so it is off; pass 'cpu'", stacklevel=3)
    return bool(enabled) and device_type == "cpu"


class autocast(ContextDecorator):
    """In this block or function, products run in `dtype` and losses and linear algebra in float32.

    `dtype` is `bfloat16` or `float16`, by default that of the enclosing block or else `bfloat16`.
    It holds in this thread or task alone. `cache_enabled` is accepted and changes nothing.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        enabled = runs_on("autocast", device_type, enabled)
        if enabled and dtype not in (None, dtypes.bfloat16, dtypes.float16):
            warnings.warn(
                f"autocast: {dtype} is neither bfloat16 nor float16, so it is off", stacklevel=2
            )
            enabled, dtype = False, None
        self.device, self.dtype, self.enabled = device_type, dtype, enabled

    def __enter__(self) -> Self:
        dtype, enabled = self.dtype, self.enabled
        if self.device != "cpu":  # Another device's block leaves the CPU's setting as it is.
            dtype, enabled = None, is_autocast_enabled("cpu")
        Autocast(dtype or get_autocast_dtype("cpu"), enabled).__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        block = _innermost.get()
        if block is None:
            raise RuntimeError("autocast: a block must end in the thread or task that began it")
        block.__exit__(*error)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether `autocast` is on for a kind of device."""
    return device_type == "cpu" and _lowered_to() is not None


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype that `autocast` gives products on a kind of device, or would if it were on."""
    if device_type != "cpu":
        return dtypes.float16
    block = _innermost.get()
    return dtypes.bfloat16 if block is None else block.dtype


def custom_fwd(
    fwd: Function | None = None, *, device_type: str, cast_inputs: DType | None = None
) -> Any:
    """Decorates a `Function`'s `forward(ctx, ...)`, to note the autocast setting for `custom_bwd`.

    With `cast_inputs`, under autocast the arguments are converted to it and autocast is turned off.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        ctx._autocast_dtype = _lowered_to()
        if cast_inputs is None or not is_autocast_enabled(device_type):
            return fwd(ctx, *args, **kwargs)
        ctx._autocast_dtype = None
        return _in(cast_inputs, fwd, ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Function | None = None, *, device_type: str) -> Any:
    """Decorates a `Function`'s `backward`, to run with the autocast setting of its `forward`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast("cpu", ctx._autocast_dtype, ctx._autocast_dtype is not None):
            return bwd(ctx, *grads)

    return backward

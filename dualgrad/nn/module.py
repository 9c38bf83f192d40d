"""`Module`: the base class of layers and models."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar

from dualgrad.core import dtypes
from dualgrad.core.grad_mode import no_grad
from dualgrad.core.node import RemovableHandle
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType, MemoryFormat
from dualgrad.nn.hooks import Entry, Hook, ModuleHooks, register
from dualgrad.nn.state import Stateful
from dualgrad.ops.creation.factories import empty

__all__ = ["Module"]

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

#: The functions that hear of each module just before it is called, in this thread or task.
listeners: ContextVar[tuple[Callable[[Module], None], ...]] = ContextVar("listeners", default=())


class _HasForward(Protocol[P, R_co]):
    @property
    def forward(self) -> Callable[P, R_co]: ...


def clear_grads(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    """Drop each parameter's gradient, or fill it with zeros."""
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif (grad := parameter.grad) is not None:
            if grad.requires_grad:
                grad = parameter.grad = grad.detach()
            grad.zero_()


class Module(Stateful):
    """Subclass it, assign parameters and other modules in `__init__`, and define `forward`."""

    forward: Callable[..., Any]

    def __init__(self) -> None:
        super().__init__()
        self.training = True

    if TYPE_CHECKING:

        def __call__(self: _HasForward[P, R_co], /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

        def __getattr__(self, name: str) -> Any: ...  # Members that are registered by name.

    else:

        def __call__(self, /, *args, **kwargs):
            if listeners.get():  # Quicker than an empty loop.
                for listener in listeners.get():
                    listener(self)
            if self._hooks is None:
                return self.forward(*args, **kwargs)
            return self._hooks.call(self, args, kwargs)

        def forward(self, *args, **kwargs):
            """Compute the result. Call the module itself instead, so that its hooks run."""
            raise NotImplementedError(f"{type(self).__name__} must define forward()")

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Set `training`, which dropout and batch norm read, here and in every module below."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        clear_grads(self.parameters(), set_to_none)

    # Conversion

    def _apply(self, fn: Callable[[Tensor], Tensor]) -> Self:
        """Convert every tensor. Parameters stay the same objects, so optimizers keep working."""
        for child in self.children():
            child._apply(fn)
        with no_grad():
            for parameter in self.parameters(recurse=False):
                parameter.data = fn(parameter.detach())
                parameter.grad = None if parameter.grad is None else fn(parameter.grad)
        self._buffers.update({name: fn(x) for name, x in self._buffers.items() if x is not None})
        return self

    def _convert(self, convert: Callable[[Tensor], Tensor]) -> Self:
        buffers, once = set(self.buffers()), functools.cache(convert)  # Tied ones stay tied.
        return self._apply(lambda x: once(x) if x in buffers else convert(x))

    def to(self, *args: Any, memory_format: MemoryFormat | None = None, **kwargs: Any) -> Self:
        """Convert in place, with the arguments of `Tensor.to`. Integer tensors keep their dtype."""
        # Probes of two dtypes agree afterwards only if the arguments name one.
        dtype, other = (empty(0, dtype=d).to(*args, **kwargs).dtype for d in _PROBES)
        if dtype is other and not dtype.is_inexact:
            raise TypeError(f"Module.to: expected a floating-point or complex dtype, got {dtype}")

        def convert(tensor: Tensor) -> Tensor:
            return tensor.to(
                dtype=dtype if dtype is other and tensor.dtype.is_inexact else None,
                memory_format=memory_format if tensor.ndim in (4, 5) else None,
            )

        return self._convert(convert)

    def type(self, dst_type: DType) -> Self:
        """Convert every tensor, integer ones too."""
        return self._convert(lambda tensor: tensor.to(dst_type))

    def _floats_to(self, dtype: DType) -> Self:
        return self._convert(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def half(self) -> Self:
        """Convert the floating-point tensors to `float16`."""
        return self._floats_to(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point tensors to `bfloat16`."""
        return self._floats_to(dtypes.bfloat16)

    def float(self) -> Self:
        """Convert the floating-point tensors to `float32`."""
        return self._floats_to(dtypes.float32)

    def double(self) -> Self:
        """Convert the floating-point tensors to `float64`."""
        return self._floats_to(dtypes.float64)

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: Device | int | None = None) -> Self:
        """`to("cuda")`."""
        return self.to("cuda")

    # Hooks

    def _own_hooks(self) -> ModuleHooks:
        self._hooks = self._hooks or ModuleHooks()
        return self._hooks

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs])` before `forward`. It may return new arguments."""
        return register(self._own_hooks().before_forward, Entry(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs], result)` after `forward`. It may return a new result.

        With `always_call` it runs after an error too.
        """
        entry = Entry(hook, with_kwargs, always_call)
        return register(self._own_hooks().after_forward, entry, prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` in backward. It may return a new `grad_output`."""
        return register(self._own_hooks().before_backward, Entry(hook), prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return a new `grad_input`."""
        return register(self._own_hooks().after_backward, Entry(hook), prepend)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict`."""
        return register(self._own_hooks().before_save, Entry(hook))

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata)`, which may edit the state dict."""
        return register(self._own_hooks().after_save, Entry(hook))

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata, strict, missing, unexpected, errors)`.

        It runs before the module's entries are checked, and may edit them.
        """
        return register(self._own_hooks().before_load, Entry(hook))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return register(self._own_hooks().after_load, Entry(hook))

    # Printing

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        lines, children = self.extra_repr().splitlines(), self._child_lines()
        body = "\n".join(lines + children)
        if children or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{self.__class__.__name__}({body})"


_PROBES = (dtypes.float32, dtypes.float64)

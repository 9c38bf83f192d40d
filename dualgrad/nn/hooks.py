"""Calling a module that has hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dualgrad.autograd.function import Function
from dualgrad.core.grad_mode import is_grad_enabled
from dualgrad.core.node import RemovableHandle
from dualgrad.core.tensor import Tensor

Hook = Callable[..., Any]
Grads = tuple[Tensor | None, ...]


@dataclass(frozen=True)
class Entry:
    """A hook with the options that it was registered with."""

    hook: Hook
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args)


def register(hooks: dict[int, Entry], entry: Entry, prepend: bool = False) -> RemovableHandle:
    """Add a hook after the others, or before them."""
    others = list(hooks) if prepend else []
    handle = RemovableHandle(hooks, entry)
    for key in others:
        hooks[key] = hooks.pop(key)
    return handle


@dataclass
class ModuleHooks:
    """The hooks of one module, each kind in the order of its calls."""

    before_forward: dict[int, Entry] = field(default_factory=dict)
    after_forward: dict[int, Entry] = field(default_factory=dict)
    before_backward: dict[int, Entry] = field(default_factory=dict)
    after_backward: dict[int, Entry] = field(default_factory=dict)
    before_save: dict[int, Entry] = field(default_factory=dict)
    after_save: dict[int, Entry] = field(default_factory=dict)
    before_load: dict[int, Entry] = field(default_factory=dict)
    after_load: dict[int, Entry] = field(default_factory=dict)

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the module's `forward` between its hooks."""
        pending, result = list(self.after_forward.values()), None

        def after(entry: Entry) -> Any:
            given = (args, kwargs) if entry.with_kwargs else (args,)
            changed = entry(module, *given, result)
            return result if changed is None else changed

        try:
            for entry in list(self.before_forward.values()):
                args, kwargs = _before(entry, module, args, kwargs)
            watch = None
            if (self.before_backward or self.after_backward) and is_grad_enabled():
                watch = _BackwardWatch(self, module)
                args = watch.inputs(args)
            result = module.forward(*args, **kwargs)
            while pending:
                result = after(pending.pop(0))
        finally:
            for entry in pending:  # Only an error leaves any.
                if entry.always_call:
                    after(entry)
        return result if watch is None else watch.outputs(result)


def _before(entry: Entry, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    changed = entry(module, args, kwargs) if entry.with_kwargs else entry(module, args)
    if changed is None:
        return args, kwargs
    if not entry.with_kwargs:
        return changed if isinstance(changed, tuple) else (changed,), kwargs
    if not (isinstance(changed, tuple) and len(changed) == 2):
        raise RuntimeError(
            f"a pre-forward hook with kwargs must return None or (args, kwargs), got {changed!r}"
        )
    return changed


class _Tap(Function):
    """The identity, whose gradients pass together through a function."""

    @staticmethod
    def forward(ctx: Any, listener: Callable[[Grads], Grads], *values: Any) -> Any:
        ctx.listener = listener
        ctx.set_materialize_grads(False)
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.listener(grads)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        return tangents


def _tapped(listener: Callable[[Grads], Grads], values: Sequence[Any]) -> list[Any]:
    chosen = [x if _needs_grad(x) else None for x in values]
    tapped = _Tap.apply(listener, *chosen)
    return [old if new is None else new for old, new in zip(values, tapped, strict=True)]


def _needs_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class _BackwardWatch:
    """Brings the gradients of one call's results and positional arguments to the hooks."""

    def __init__(self, hooks: ModuleHooks, module: Any) -> None:
        self.module = module
        self.before = list(hooks.before_backward.values())
        self.after = list(hooks.after_backward.values())
        self.grad_output: Grads | None = None

    def inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.count, self.reaches_inputs = len(args), any(map(_needs_grad, args))
        return tuple(_tapped(self._at_inputs, args)) if self.reaches_inputs else args

    def outputs(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return getattr(result, "_make", type(result))(_tapped(self._at_outputs, result))
        if not isinstance(result, Tensor):
            raise TypeError(
                f"backward hooks need {type(self.module).__name__} to return a tensor or a "
                f"tuple, got {type(result).__name__}"
            )
        return _tapped(self._at_outputs, [result])[0]

    def _at_outputs(self, grads: Grads) -> Grads:
        self.grad_output = grads = self._through(self.before, grads)
        if not self.reaches_inputs:
            self._at_inputs((None,) * self.count)
        return grads

    def _at_inputs(self, grads: Grads) -> Grads:
        # A second derivative can reach the arguments without passing the results.
        grad_output, self.grad_output = self.grad_output, None
        return grads if grad_output is None else self._through(self.after, grads, grad_output)

    def _through(self, hooks: list[Entry], grads: Grads, *others: Grads) -> Grads:
        for hook in hooks:
            changed = hook(self.module, grads, *others)
            if changed is None:
                continue
            if not isinstance(changed, tuple | list) or len(changed) != len(grads):
                raise RuntimeError(
                    f"a backward hook of {type(self.module).__name__} must return None or a "
                    f"tuple of {len(grads)} gradients, got {changed!r}"
                )
            grads = tuple(changed)
        return grads

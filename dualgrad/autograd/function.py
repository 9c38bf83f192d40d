"""`Function`: an operator whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dualgrad.autograd.application import Application, FunctionCtx
from dualgrad.autograd.call import Call, tied
from dualgrad.core.grad_mode import no_grad
from dualgrad.core.primitive import results_of
from dualgrad.core.tensor import Tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class Function:
    """Subclass it with static methods `forward` and `backward`, and call `apply`.

    Either `forward(ctx, *args)` takes the context, or `forward(*args)` is followed by
    `setup_context(ctx, inputs, output)`. Forward mode uses `jvp(ctx, *tangents)` if there is one,
    and otherwise transposes `backward`. `vmap` maps over all of them. A derivative that would need
    a step which was taken outside dualgrad, or without history, raises.
    """

    generate_vmap_rule = True
    forward: Callable[..., Any]
    setup_context: Callable[..., None]
    backward: Callable[..., Any]
    jvp: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Call the operator."""
        takes_context = not hasattr(cls, "setup_context")
        if kwargs or not takes_context:
            bound = inspect.signature(cls.forward).bind(*[None] * takes_context, *args, **kwargs)
            bound.apply_defaults()
            args = bound.args[takes_context:]
        definition = Application(cls, args)
        inputs = [arg for arg in args if isinstance(arg, Tensor)]
        return definition.returned(inputs, Call(definition).bind(inputs, ()))


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Run a `backward` on tensors without history, and make differentiating it raise."""
    reason = f"{backward.__qualname__} is marked once_differentiable, so it has no derivative"

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grads: Any) -> Any:
        sources = [x for x in (*grads, *ctx.saved_tensors) if x is not None]
        ctx.saved_tensors = tuple(x if x is None else x.detach() for x in ctx.saved_tensors)
        with no_grad():
            returned = backward(ctx, *(x if x is None else x.detach() for x in grads))
        return tuple(x if x is None else tied(x, sources, reason) for x in results_of(returned))

    return wrapper

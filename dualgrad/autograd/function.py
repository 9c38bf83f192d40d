"""`Function`: an operator whose derivative the user writes."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.autograd.call import Call, Definition
from dualgrad.core.grad_mode import no_grad
from dualgrad.core.primitive import results_of
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.creation.factories import zeros


class FunctionCtx:
    """Carries what `forward` knows to `backward` and `jvp`. Any attribute may be set on it."""

    #: For each argument, whether its derivative is wanted.
    needs_input_grad: tuple[bool, ...] = ()
    #: What `save_for_backward` was given or, inside `jvp`, `save_for_forward`.
    saved_tensors: tuple[Any, ...] = ()
    _for_backward: tuple[Any, ...] = ()
    _for_forward: tuple[Any, ...] | None = None
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, with their history and safe from later writes."""
        if not all(tensor is None or isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError("save_for_backward takes tensors or None; set other values on ctx")
        self._for_backward = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`. Without this call, it gets those kept for `backward`."""
        self._for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Say which arguments `forward` wrote into. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Say which results have no derivative."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Say whether an absent gradient or tangent arrives as zeros, the default, or as None."""
        self._materialize = value


class Function:
    """Subclass it with static methods `forward` and `backward`, and call `apply`.

    Either `forward(ctx, *args)` takes the context, or `forward(*args)` is followed by
    `setup_context(ctx, inputs, output)`. Forward mode uses `jvp(ctx, *tangents)` if there is one,
    and otherwise transposes `backward`. `vmap` maps over all of them.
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
        definition = _Application(cls, args)
        inputs = [arg for arg in args if isinstance(arg, Tensor)]
        return definition.returned(inputs, Call(definition).bind(inputs, ()))


def _position(tensor: Tensor, among: Sequence[Tensor]) -> int | None:
    return next((i for i, other in enumerate(among) if other is tensor), None)


def _filled(template: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if item is Tensor else item for item in template]


def _template(values: Sequence[Any]) -> list[Any]:
    """The values with a placeholder for each tensor, so that the tape holds none of them."""
    return [Tensor if isinstance(value, Tensor) else value for value in values]


class _Application(Definition):
    """One use of a `Function`, with the tensors told apart from its other arguments and results."""

    def __init__(self, function: type[Function], args: Sequence[Any]) -> None:
        super().__init__(function.__name__, hasattr(function, "jvp"))
        self.function, self.arguments, self.ctx = function, _template(args), FunctionCtx()
        self.ctx.needs_input_grad = tuple(
            isinstance(x, Tensor) and (x.requires_grad or x._tags is not None) for x in args
        )

    def fresh(self) -> Definition:
        other = copy.copy(self)
        other.ctx = FunctionCtx()
        other.ctx.needs_input_grad = self.ctx.needs_input_grad
        return other

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        ctx, args = self.ctx, _filled(self.arguments, inputs)
        if hasattr(self.function, "setup_context"):
            output = self.function.forward(*args)
            self.function.setup_context(ctx, tuple(args), output)
        else:
            output = self.function.forward(ctx, *args)
        self.several, self.results = isinstance(output, tuple), _template(results_of(output))
        outputs = [x for x in results_of(output) if isinstance(x, Tensor)]
        self.input_types = [(x._data.shape, x.dtype) for x in inputs]
        self.output_types = [(x._data.shape, x.dtype) for x in outputs]
        self.dirty = {_position(x, outputs): _position(x, inputs) for x in ctx._dirty}
        if None in self.dirty or None in self.dirty.values():
            raise RuntimeError(f"{self.name}: mark_dirty takes arguments that forward returns")
        self.constant = {
            i for i, x in enumerate(outputs) if _position(x, ctx._constant) is not None
        }
        self.visible = len(outputs)

        known = [None if _position(x, ctx._dirty) is not None else x for x in inputs] + outputs
        self.for_backward = [self._place(x, known) for x in ctx._for_backward]
        forward = ctx._for_backward if ctx._for_forward is None else ctx._for_forward
        self.for_forward = [self._place(x, known) for x in forward]
        self.saved = {place for place in self.for_backward if place is not None}
        ctx._for_backward = ctx._for_forward = ctx._dirty = ctx._constant = ()
        # A result with a history of its own must not share an argument's memory.
        shared = {storage_of(x) for x in inputs}
        results: list[Any] = known[len(inputs) :]
        return [x.clone() if storage_of(x) in shared else x for x in results]

    @staticmethod
    def _place(tensor: Tensor | None, known: list[Any]) -> int | None:
        """Where a saved tensor is among the inputs and results, which an intermediate joins."""
        if tensor is not None and _position(tensor, known) is None:
            known.append(tensor)
        return None if tensor is None else _position(tensor, known)

    def returned(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> Any:
        """What `apply` returns."""
        outputs = list(results[: self.visible])
        for output, argument in self.dirty.items():
            assert output is not None and argument is not None
            outputs[output] = inputs[argument].copy_(outputs[output])
        values = _filled(self.results, outputs)
        return tuple(values) if self.several else values[0]

    def _context(self, needs: Sequence[Any], places: list[int | None], known: Sequence[Any]) -> Any:
        ctx = copy.copy(self.ctx)  # Two threads may go backward through one call.
        ctx.saved_tensors = tuple(None if place is None else known[place] for place in places)
        wanted = iter(needs)
        ctx.needs_input_grad = tuple(
            x is Tensor and next(wanted) is not None for x in self.arguments
        )
        return ctx

    def _spread(self, template: list[Any], given: Sequence[Any], types: list[Any]) -> list[Any]:
        """A derivative for each tensor of a template, and None for everything else."""
        filled = [
            zeros(shape, dtype=dtype) if x is None and self.ctx._materialize else x
            for x, (shape, dtype) in zip(given, types, strict=False)
        ]
        return _filled([item if item is Tensor else None for item in template], filled)

    def _gather(self, method: str, returned: Any, template: list[Any], types: list[Any]) -> Any:
        """The derivatives that a method returned for the tensors of a template."""
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(values) < len(template) or any(x is not None for x in values[len(template) :]):
            raise RuntimeError(
                f"{self.name}.{method} returned {len(values)} values, and must return "
                f"{len(template)}: a tensor or None for each position"
            )
        found = [x for x, item in zip(values, template, strict=False) if item is Tensor]
        for x, (shape, _) in zip(found, types, strict=True):
            if x is None:
                continue
            if not isinstance(x, Tensor):
                raise TypeError(f"{self.name}.{method} returned a {type(x).__name__}, not a tensor")
            sizes = zip(reversed(shape), reversed(x.shape), strict=False)
            summable = method == "backward" and x.ndim >= len(shape)
            if x.shape != shape and not (summable and all(n in (1, m) for n, m in sizes)):
                raise RuntimeError(
                    f"{self.name}.{method} returned shape {x._data.shape} for a tensor of "
                    f"shape {shape}; they must match"
                )
        return found

    def vjp(self, needs: Sequence[Any], grads: Sequence[Any], known: Sequence[Any]) -> Any:
        method = getattr(self.function, "backward", None) or getattr(self.function, "vjp", None)
        if method is None:
            raise NotImplementedError(f"{self.name} has no derivative; give it a backward method")
        own = [None if grad is None else grad.clone() for grad in grads]  # It may write to them.
        ctx = self._context(needs, self.for_backward, known)
        returned = method(ctx, *self._spread(self.results, own, self.output_types))
        return self._gather("backward", returned, self.arguments, self.input_types)

    def jvp(self, tangents: Sequence[Any], known: Sequence[Any]) -> Any:
        own = [None if tangent is None else tangent.clone() for tangent in tangents]
        ctx = self._context(tangents, self.for_forward, known)
        returned = self.function.jvp(ctx, *self._spread(self.arguments, own, self.input_types))
        return self._gather("jvp", returned, self.results, self.output_types)


class _OnlyOnce(Function):
    """Ties values to what they were computed from, and raises if that link is ever followed."""

    @staticmethod
    def forward(ctx: FunctionCtx, value: Tensor, *sources: Tensor) -> Tensor:
        return value

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> Any:
        raise RuntimeError("a backward marked once_differentiable cannot be differentiated")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that leaves dualgrad, so that differentiating it raises."""

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grads: Any) -> Any:
        sources = [x for x in (*grads, *ctx.saved_tensors) if x is not None]
        ctx.saved_tensors = tuple(x if x is None else x.detach() for x in ctx.saved_tensors)
        with no_grad():
            returned = backward(ctx, *(x if x is None else x.detach() for x in grads))
        return tuple(x if x is None else _OnlyOnce.apply(x, *sources) for x in results_of(returned))

    return wrapper

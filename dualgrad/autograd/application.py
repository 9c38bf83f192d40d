"""One call of a `Function`: its context, and what becomes of the values that it keeps."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from dualgrad.autograd.call import Definition, tied
from dualgrad.autograd.severed import Severed
from dualgrad.core import dtypes, tree
from dualgrad.core.batched import Batched
from dualgrad.core.modes import current_mode
from dualgrad.core.primitive import results_of
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.creation.factories import zeros

#: Values of these types cannot vary smoothly with an input.
_DISCRETE = (type(None), int, np.integer, np.bool_, str, slice, range, type, dtypes.dtype)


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


def _position(tensor: Tensor, among: Sequence[Tensor]) -> int | None:
    return next((i for i, other in enumerate(among) if other is tensor), None)


def _same(value: Any, other: Any) -> bool:
    plain = isinstance(value, (*_DISCRETE, float, complex, np.number, np.ndarray))
    return value is other or (plain and np.array_equal(value, other))


def _filled(template: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if item is Tensor else item for item in template]


def _template(values: Sequence[Any]) -> list[Any]:
    """The values with a placeholder for each tensor, so that the tape holds none of them."""
    return [Tensor if isinstance(value, Tensor) else value for value in values]


class Application(Definition):
    """One use of a `Function`, with the tensors told apart from its other arguments and results."""

    #: What the last row of a batch set on the context, and what differs between the rows.
    _last_row: dict[str, Any] | None = None
    _unequal: str | None = None

    def __init__(self, function: Any, args: Sequence[Any]) -> None:
        super().__init__(function.__name__, hasattr(function, "jvp"))
        self.function, self.arguments, self.ctx = function, _template(args), FunctionCtx()
        self.ctx.needs_input_grad = tuple(
            isinstance(x, Tensor) and (x.requires_grad or x._tags is not None) for x in args
        )

    def fresh(self) -> Definition:
        other = copy.copy(self)
        other.ctx, other._last_row, other._unequal = FunctionCtx(), None, None
        other.ctx.needs_input_grad = self.ctx.needs_input_grad
        return other

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        ctx, args = self.ctx, _filled(self.arguments, inputs)
        severed = Severed()
        for x in inputs:
            severed.sever(x)
        with severed if any(ctx.needs_input_grad) else nullcontext():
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
        ctx._for_backward = ctx._for_forward = ctx._dirty = ctx._constant = ()
        self._place_attributes(known, severed)
        self.saved = {p for p in (*self.for_backward, *self.attributes.values()) if p is not None}
        results: list[Any] = known[len(inputs) :]
        self.constant |= {
            i for i in range(self.visible, len(results)) if not severed.lost(results[i])
        }
        #: The place of a result that stands for what the context holds outside any tensor.
        self.stand_in = None
        if any(self._is_untracked(x, severed) for x in tree.leaves(self._settings())):
            self.stand_in = len(known)
            self.saved.add(len(known))
            results.append(zeros(()))
        # A result with a history of its own must share no memory with an argument or another.
        taken = {storage_of(x) for x in inputs}
        for i, result in enumerate(results):
            results[i] = result.clone() if storage_of(result) in taken else result
            taken.add(storage_of(result))
        return results

    def _place_attributes(self, known: list[Any], severed: Severed) -> None:
        """Save the tensors that were set on the context, if their history or batch matters."""
        self.attributes = {
            name: self._place(x, known)
            for name, x in vars(self.ctx).items()
            if isinstance(x, Tensor) and (isinstance(x._data, Batched) or severed.lost(x))
        }

    def _settings(self) -> dict[str, Any]:
        """The rest of what was set on the context."""
        given = vars(self.ctx).items()
        return {k: v for k, v in given if k not in self.attributes and not hasattr(FunctionCtx, k)}

    def _is_untracked(self, value: Any, severed: Severed) -> bool:
        """Whether a value on the context may vary with the inputs."""
        if isinstance(value, Tensor):
            return bool(severed.lost(value))
        if not severed.escaped or isinstance(value, _DISCRETE):
            return False
        if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
            return False
        return not any(value is argument for argument in tree.leaves(self.arguments))

    def end_row(self) -> None:
        before, self._last_row = self._last_row, self._settings()
        for name, value in self._last_row.items() if before is not None else ():
            old, new = tree.leaves((before or {}).get(name)), tree.leaves(value)
            if len(old) != len(new) or not all(map(_same, old, new)):
                self._unequal = name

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
            # The values are there already, so what saved them must not count this as a write.
            storage = storage_of(inputs[argument])
            before = storage.version, storage.saved
            outputs[output] = inputs[argument].copy_(outputs[output])
            storage.version, storage.saved = before
        values = _filled(self.results, outputs)
        return tuple(values) if self.several else values[0]

    def _context(self, needs: Sequence[Any], places: list[int | None], known: Sequence[Any]) -> Any:
        if self._unequal:
            raise RuntimeError(
                f"vmap: {self.name} sets ctx.{self._unequal} differently for each row; keep it as "
                "a tensor with save_for_backward"
            )
        ctx = copy.copy(self.ctx)  # Two threads may go backward through one call.
        for name, place in self.attributes.items():
            if place is not None and (_may_differentiate() or self._last_row is not None):
                setattr(ctx, name, known[place])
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
        for position, (x, (shape, _)) in enumerate(zip(found, types, strict=True)):
            if x is None:
                continue
            if not isinstance(x, Tensor):
                raise TypeError(f"{self.name}.{method} returned a {type(x).__name__}, not a tensor")
            if x._data.shape != shape:
                sizes = zip(reversed(shape), reversed(x.shape), strict=False)
                summable = method == "backward" and x.ndim >= len(shape)
                if not (summable and all(n in (1, m) for n, m in sizes)):
                    raise RuntimeError(
                        f"{self.name}.{method} returned shape {x._data.shape} for a tensor of "
                        f"shape {shape}; they must match"
                    )
                found[position] = x.sum_to_size(shape)
        return found

    def _guarded(
        self, name: str, run: Callable[[], Any], given: Sequence[Any], known: Sequence[Any]
    ) -> Any:
        """Run a method, and tie each derivative that it gives to whatever it lost track of."""
        if not _may_differentiate():
            return run()
        with Severed() as severed:
            found = run()
        reason = (
            f"{self.name}.{name} cannot be differentiated, because it leaves dualgrad or drops "
            "history with detach() or no_grad(); write it in dualgrad's operators"
            + ("" if self.has_jvp else ", or for forward mode alone add a jvp method")
        )
        hidden = [] if self.stand_in is None else [known[self.stand_in]]

        def lost(x: Tensor) -> list[Tensor]:
            untouched = _position(x, given) is not None and not (
                x._version or storage_of(x).exposed
            )
            return [] if untouched else [*severed.lost(x), *hidden]

        return [x if x is None else tied(x, lost(x), reason) for x in found]

    def vjp(self, needs: Sequence[Any], grads: Sequence[Any], known: Sequence[Any]) -> Any:
        method = getattr(self.function, "backward", None) or getattr(self.function, "vjp", None)
        if method is None:
            raise NotImplementedError(f"{self.name} has no derivative; give it a backward method")
        own = [None if grad is None else grad.clone() for grad in grads]  # It may write to them.
        ctx = self._context(needs, self.for_backward, known)
        given = self._spread(self.results, own, self.output_types)

        def run() -> Any:
            return self._gather("backward", method(ctx, *given), self.arguments, self.input_types)

        return self._guarded("backward", run, given, known)

    def jvp(self, tangents: Sequence[Any], known: Sequence[Any]) -> Any:
        own = [None if tangent is None else tangent.clone() for tangent in tangents]
        ctx = self._context(tangents, self.for_forward, known)
        given = self._spread(self.arguments, own, self.input_types)

        def run() -> Any:
            return self._gather(
                "jvp", self.function.jvp(ctx, *given), self.results, self.output_types
            )

        return self._guarded("jvp", run, given, known)


def _may_differentiate() -> bool:
    """Whether a tape or a transform could see what a derivative's rule does."""
    mode = current_mode()
    return mode.grad or bool(mode.interpreter.levels)

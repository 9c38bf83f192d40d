"""`vmap`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.autograd.batching import Batching
from dualgrad.autograd.call import Call
from dualgrad.core import tree
from dualgrad.core.generator import get_rng_state, set_rng_state
from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import Params, Primitive
from dualgrad.core.tensor import Tensor
from dualgrad.ops.families import Random
from dualgrad.ops.shape.joining import cat


class _SameDraws(Interpreter):
    """Hands each later chunk the random numbers that the first one drew, from any generator."""

    name = "vmap"

    def __init__(self) -> None:
        super().__init__()
        self.drawn: list[Tensor] = []
        self.position = 0

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        is_opaque = isinstance(primitive, Call)  # A custom Function draws out of this one's sight.
        if not (is_opaque or isinstance(primitive.family, Random)):
            return primitive.bind(operands, params)
        self.position += 1
        if self.position > len(self.drawn):
            self.drawn.append(get_rng_state() if is_opaque else primitive.bind(operands, params))
            return primitive.bind(operands, params) if is_opaque else self.drawn[-1].clone()
        if not is_opaque:
            return self.drawn[self.position - 1].clone()
        later = get_rng_state()
        set_rng_state(self.drawn[self.position - 1])
        try:
            return primitive.bind(operands, params)
        finally:
            set_rng_state(later)


def _dims_of_leaves(name: str, dims: Any, values: Any) -> list[int | None]:
    """One dim for each leaf of `values`, where a single dim may stand for a whole container."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree.leaves(values))
    if isinstance(dims, dict) and isinstance(values, dict) and dims.keys() == values.keys():
        pairs = [(dims[key], value) for key, value in values.items()]
    else:
        values = values if isinstance(values, tuple | list) else [values]
        if not isinstance(dims, tuple | list) or len(dims) != len(values):
            raise ValueError(f"vmap: {name}={dims!r} does not match the {len(values)} values")
        pairs = list(zip(dims, values, strict=True))
    return [dim for pair in pairs for dim in _dims_of_leaves(name, *pair)]


def _rows_first(value: Any, dim: int) -> Tensor:
    if not isinstance(value, Tensor) or not -value.ndim <= dim < value.ndim:
        found = f"shape {value._data.shape}" if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(f"vmap: cannot map over dim {dim} of {found}; give it None in in_dims")
    return value.movedim(dim, 0) if dim else value


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies `func` to each slice along `in_dims`, and stacks along `out_dims`.

    A dim of None means the same value for every slice, as keyword arguments are. `randomness`
    is "error", "same" or "different". `chunk_size` bounds the number of slices at a time.
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"vmap: randomness is 'error', 'same' or 'different', not {randomness!r}"
        )
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be positive or None, got {chunk_size}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        values = tree.leaves(args)
        dims = _dims_of_leaves("in_dims", in_dims, args)
        wholes = {i: _rows_first(values[i], dim) for i, dim in enumerate(dims) if dim is not None}
        sizes = sorted({len(whole) for whole in wholes.values()})
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dims must have one size, got {sizes}")

        def run(size: int, parts: dict[int, Tensor]) -> tuple[Any, list[Any]]:
            with Batching(size, randomness) as level:
                rows = [level.row(parts[i]) if i in parts else x for i, x in enumerate(values)]
                output = func(*tree.with_leaves(args, rows), **kwargs)
                places = _dims_of_leaves("out_dims", out_dims, output)
                pairs = zip(tree.leaves(output), places, strict=True)
                return output, [(_stacked(level, x, dim), dim) for x, dim in pairs]

        step = min(chunk_size or sizes[0], sizes[0])
        if step == sizes[0]:
            output, stacks = run(step, wholes)
        else:
            chunks, draws = [], _SameDraws()
            with draws if randomness == "same" else contextlib.nullcontext():
                for start in range(0, sizes[0], step):
                    draws.position = 0
                    parts = {i: whole[start : start + step] for i, whole in wholes.items()}
                    output, stacks = run(min(step, sizes[0] - start), parts)
                    chunks.append([stack for stack, _ in stacks])
            stacks = [
                (x if dim is None else cat([chunk[i] for chunk in chunks]), dim)
                for i, (x, dim) in enumerate(stacks)
            ]
        return tree.with_leaves(output, [x.movedim(0, dim) if dim else x for x, dim in stacks])

    return mapped


def _stacked(level: Batching, value: Any, dim: int | None) -> Any:
    if dim is None:
        if isinstance(value, Tensor) and level.whole(value) is not None:
            raise ValueError(
                "vmap: a result differs between slices, so its out_dims cannot be None"
            )
        return value
    if not isinstance(value, Tensor):
        raise ValueError(f"vmap: cannot stack a {type(value).__name__}; give it None in out_dims")
    return level.stacked(value)

"""Whole Jacobians and Hessians: a product with each basis vector, all in one `vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dualgrad.core import tree
from dualgrad.core.tensor import Tensor
from dualgrad.func.derivatives import Argnums, choose_arguments, jvp, vjp
from dualgrad.func.mapping import vmap
from dualgrad.ops.creation.factories import iota


def real_leaves(name: str, values: Any) -> list[Tensor]:
    """The tensors in `values`, which must be of the kind that has a Jacobian."""
    leaves = tree.leaves(values)
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or not leaf.is_floating_point():
            found = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise RuntimeError(f"{name}: expected real floating-point tensors, got {found}")
    return leaves


def basis(name: str, values: Any) -> Any:
    """Like `values` with a leading dimension, along which the 1 visits every element."""
    leaves = real_leaves(name, values)
    rows, start, blocks = iota(sum(leaf.numel() for leaf in leaves))[:, None], 0, []
    for leaf in leaves:
        block = rows == iota(leaf.numel()) + start
        blocks.append(block.to(leaf.dtype).reshape(len(rows), *leaf.shape))
        start += leaf.numel()
    return tree.with_leaves(values, blocks)


def split_like(stacked: Tensor, dim: int, values: Any) -> list[Tensor]:
    """Undo `basis` along one dimension: a block for each leaf of `values`, in its shape."""
    leaves, shape = tree.leaves(values), stacked.shape
    parts = stacked.split([leaf.numel() for leaf in leaves], dim)
    return [
        part.reshape((*shape[:dim], *leaf.shape, *shape[dim + 1 :]))
        for part, leaf in zip(parts, leaves, strict=True)
    ]


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `func` by forward mode, with one call of `func`.

    Each block has the result's dimensions, then the argument's. Best for few inputs.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = choose_arguments("jacfwd", func, argnums, args, kwargs)
        inputs = chosen[0] if isinstance(argnums, int) else chosen

        def column(tangents: Any) -> Any:
            return jvp(partial, chosen, tangents, has_aux=has_aux)[1:]

        def by_input(stacked: Tensor) -> Any:
            return tree.with_leaves(inputs, split_like(stacked, stacked.ndim - 1, inputs))

        out_dims = (-1, None) if has_aux else -1
        columns, *aux = vmap(column, 0, out_dims, randomness)(basis("jacfwd", chosen))
        blocks = tree.tree_map(by_input, columns)
        return (blocks, *aux) if has_aux else blocks

    return jacobian


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `func` by reverse mode, with one call of `func`.

    Each block has the result's dimensions, then the argument's. Best for few outputs.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = choose_arguments("jacrev", func, argnums, args, kwargs)
        inputs = chosen[0] if isinstance(argnums, int) else chosen
        output, pull, *aux = vjp(partial, *chosen, has_aux=has_aux)
        rows = vmap(pull, chunk_size=chunk_size)(basis("jacrev", output))
        by_output = zip(
            *[split_like(stacked, 0, output) for stacked in tree.leaves(rows)], strict=True
        )
        blocks = tree.with_leaves(output, [tree.with_leaves(inputs, row) for row in by_output])
        return (blocks, *aux) if has_aux else blocks

    return jacobian


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `func`, by forward mode over reverse."""
    return jacfwd(jacrev(func, argnums), argnums)

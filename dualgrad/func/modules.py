"""Modules as functions of their parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dualgrad.core.tensor import Tensor
from dualgrad.nn.borrowing import Substitute, reserved, substituted
from dualgrad.nn.module import Module
from dualgrad.ops.shape.joining import stack

Tensors = dict[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in place of the parameters and buffers of those names.

    With `tie_weights`, a tensor that has several names is replaced under all of them. A name that
    the module lacks is an error; if `strict`, so is a name left out. The module holds the tensors
    for the length of the call, so threads that call this on one module take turns.
    """
    given = _merged(parameter_and_buffer_dicts)
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    with reserved(module.modules()):
        own = dict[str, Tensor](module.named_parameters(remove_duplicate=False))
        own.update(module.named_buffers(remove_duplicate=False))
        values = _tied(own, given) if tie_weights else given
        if strict and (odd := own.keys() ^ values.keys()):
            raise RuntimeError(f"functional_call: missing or unexpected keys {sorted(odd)}")
        substitutes = {name: Substitute(*_place(module, name), x) for name, x in values.items()}
        with substituted([*substitutes.values()]):
            result = module(*args, **(kwargs or {}))
            if isinstance(given, dict):  # A buffer that `forward` rebinds goes back to the caller.
                for name, (members, key, tensor) in substitutes.items():
                    if name in given and members[key] is not tensor:
                        given[name] = members[key]
    return result


def _merged(dicts: Any) -> Mapping[str, Tensor]:
    if isinstance(dicts, Mapping):
        return dicts
    if not (isinstance(dicts, list | tuple) and all(isinstance(d, Mapping) for d in dicts)):
        raise ValueError(
            f"functional_call: expected a dict of tensors or a sequence of such dicts, got "
            f"{type(dicts).__name__}; use dict(module.named_parameters())"
        )
    counts = Counter(name for each in dicts for name in each)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"functional_call: {repeated} appear in several dicts; give each once")
    return {name: tensor for each in dicts for name, tensor in each.items()}


def _tied(own: Tensors, given: Mapping[str, Tensor]) -> Tensors:
    chosen: dict[Tensor, Tensor] = {}
    for name, tensor in given.items():
        if name in own and chosen.setdefault(own[name], tensor) is not tensor:
            names = [other for other in own if own[other] is own[name]]
            raise ValueError(
                f"functional_call: the tied {names} got different tensors; "
                "give one of them, or pass tie_weights=False"
            )
    return {**given, **{name: chosen[old] for name, old in own.items() if old in chosen}}


def _place(module: Module, name: str) -> tuple[dict[str, Any], str]:
    """The dict that holds a dotted name's tensor, and its key there."""
    path, _, key = name.rpartition(".")
    owner = module.get_submodule(path)
    for members in (owner._parameters, owner._buffers):
        if key in members:
            return members, key
    if isinstance(vars(owner).get(key), Tensor):
        return vars(owner), key
    raise RuntimeError(
        f"functional_call: {type(module).__name__} has no tensor {name!r}; "
        "take the names from named_parameters() and named_buffers()"
    )


def stack_module_state(models: Sequence[Module]) -> tuple[Tensors, Tensors]:
    """The parameters and the buffers of like modules, stacked into new leaves for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError(
            "stack_module_state: needs one or more modules of one class, all in training mode "
            "or all in evaluation mode"
        )
    return (
        _stacked(model.named_parameters() for model in models),
        _stacked(model.named_buffers() for model in models),
    )


def _stacked(named: Iterable[Iterable[tuple[str, Tensor]]]) -> Tensors:
    states = [dict(pairs) for pairs in named]
    flags = [{name: x.requires_grad for name, x in state.items()} for state in states]
    if any(each != flags[0] for each in flags):
        raise RuntimeError("stack_module_state: the modules differ in names or in requires_grad")
    return {
        name: stack([state[name].detach() for state in states]).requires_grad_(flag)
        for name, flag in flags[0].items()
    }

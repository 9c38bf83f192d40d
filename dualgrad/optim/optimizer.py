"""`Optimizer`: groups of parameters with their settings, and the state kept for each parameter."""

from __future__ import annotations

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from dualgrad.core import dtypes, tree
from dualgrad.core.node import RemovableHandle
from dualgrad.core.tensor import Tensor
from dualgrad.nn.module import clear_grads

Group: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class HasSettings:
    """An optimizer or a scheduler, which names itself when it refuses a setting."""

    def _require(self, holds: object, rule: str, value: object) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {rule}, got {value!r}")


class Optimizer(HasSettings):
    """The base class. A subclass passes its settings as `defaults`, and defines `step`.

    `params` holds tensors, pairs of a name and a tensor, or dicts that each have some of those
    under "params" and override some settings.
    """

    #: State that is one float64 number for each parameter, whatever the parameter's dtype.
    _scalars: tuple[str, ...] = ("step",)

    def __init__(self, params: Params, defaults: Group) -> None:
        self.defaults = defaults
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if isinstance(params, Tensor | set):
            raise TypeError(
                f"{type(self).__name__}: params must be an ordered collection of tensors or of "
                f"dicts, got a {type(params).__name__}; put it in a list"
            )
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError(
                f"{type(self).__name__} got an empty parameter list; an iterator such as "
                "model.parameters() can be used only once"
            )
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Start to optimize more parameters, with settings of their own."""
        name = type(self).__name__
        given = param_group.get("params") if isinstance(param_group, dict) else None
        if given is None or isinstance(given, set):
            raise TypeError(f"{name}: a group must be a dict with a list of tensors under 'params'")
        entries = [given] if isinstance(given, Tensor) else list(given)
        params = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
        seen = {param for group in self.param_groups for param in group["params"]}
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{name} optimizes tensors, got {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad or self.defaults.get("differentiable")):
                raise ValueError(
                    f"{name} cannot optimize a non-leaf tensor, which gets no grad; "
                    "use tensor.detach().requires_grad_()"
                )
            if param in seen:
                raise ValueError(
                    f"{name}: a parameter of shape {tuple(param.shape)} is listed twice, and would "
                    "be updated twice; list it once, in one group"
                )
            seen.add(param)
        self._check(self.defaults | param_group)
        param_group["params"] = params
        if names := [entry[0] for entry in entries if isinstance(entry, tuple)]:
            param_group["param_names"] = names
        for key, default in self.defaults.items():
            param_group.setdefault(key, default)
        self.param_groups.append(param_group)

    def _check(self, group: Group) -> None:
        """Refuse settings that make no sense."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for group in self.param_groups:
            clear_grads(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the gradients, and its loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    # Hooks

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before `step`. It may return `(args, kwargs)`."""
        return RemovableHandle(self._hooked().before, hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after `step`."""
        return RemovableHandle(self._hooked().after, hook)

    def _hooked(self) -> _HookedStep:
        # Shadowing the method serves any subclass, and costs nothing until there is a hook.
        hooked: _HookedStep = vars(self).setdefault("step", _HookedStep(self))
        return hooked

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, with each parameter named by its position."""
        params = [param for group in self.param_groups for param in group["params"]]
        numbers = {param: number for number, param in enumerate(params)}
        return {
            "state": {numbers.get(key, key): dict(own) for key, own in self.state.items() if own},
            "param_groups": [
                group | {"params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a copy of what `state_dict` returned. An error changes nothing."""
        saved = copy.deepcopy(state_dict["param_groups"])
        sizes = [[len(group["params"]) for group in side] for side in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"load_state_dict: the state has groups of {sizes[0]} parameters, and this "
                f"{type(self).__name__} has groups of {sizes[1]}; they must match"
            )
        pairs = list(zip(saved, self.param_groups, strict=True))
        params = {
            number: param
            for theirs, ours in pairs
            for number, param in zip(theirs["params"], ours["params"], strict=True)
        }
        state: defaultdict[Tensor, State] = defaultdict(dict)
        for key, own in state_dict["state"].items():
            param = params.get(key)
            if param is None:
                state[key] = copy.deepcopy(own)
            else:
                state[param] = {name: self._restored(param, name, x) for name, x in own.items()}
        for theirs, ours in pairs:
            theirs["params"] = ours["params"]
            for key in (*self.defaults, "param_names"):
                if key in ours:
                    theirs.setdefault(key, ours[key])
            ours.clear()
            ours.update(theirs)
        self.state = state

    def _restored(self, param: Tensor, name: str, value: Any) -> Any:
        def copied(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return copy.deepcopy(x)
            dtype = param.dtype if x.is_floating_point() and param.is_floating_point() else x.dtype
            return x.detach().to(dtypes.float64 if name in self._scalars else dtype, copy=True)

        return tree.tree_map(copied, value)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [""] * bool(number) + [f"Parameter Group {number}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


class _HookedStep:
    """An optimizer's `step` between its hooks."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.before: dict[int, Callable[..., Any]] = {}
        self.after: dict[int, Callable[..., Any]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        optimizer: Any = self.optimizer()
        args = (optimizer, *args)
        for hook in list(self.before.values()):
            args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
        result = type(optimizer).step(*args, **kwargs)
        for hook in list(self.after.values()):
            hook(optimizer, args, kwargs)
        return result

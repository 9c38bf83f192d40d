"""The part of `Module` that saves and restores its tensors by name."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dualgrad.core.grad_mode import no_grad
from dualgrad.core.tensor import Tensor
from dualgrad.nn.hooks import ModuleHooks
from dualgrad.nn.members import Holder
from dualgrad.nn.parameter import Parameter

_EXTRA = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The names that only the module has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        return f"IncompatibleKeys{tuple(self)}" if any(self) else "<All keys matched successfully>"


class Stateful(Holder):
    """A subclass with state other than tensors defines `get_extra_state` and `set_extra_state`."""

    _hooks: ModuleHooks | None = None

    def _own_state(self) -> dict[str, Tensor]:
        members = {**self._parameters, **self._buffers}
        hidden = self._non_persistent_buffers_set
        return {name: x for name, x in members.items() if x is not None and name not in hidden}

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share the module's memory."""
        destination = OrderedDict() if destination is None else destination
        for hook in self._hooks.before_save.values() if self._hooks else ():
            hook(self, prefix, keep_vars)
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()
        for name, child in self._modules.items():
            if child is not None:
                below = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=below, keep_vars=keep_vars)
        for hook in self._hooks.after_save.values() if self._hooks else ():
            hook(self, destination, prefix, {})
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors in by name or, with `assign`, adopt them. An error changes nothing.

        If `strict`, the names must be exactly those of `state_dict()`.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        keys, errors = IncompatibleKeys([], []), list[str]()
        writes: list[Callable[[], object]] = []
        self._plan_load(dict(state_dict), "", {"assign": assign, "writes": writes}, keys, errors)
        # A hook that runs afterwards may still excuse names.
        hooked = [m for m in self.modules() if m._hooks and m._hooks.after_load]
        self._refuse(keys if strict and not hooked else None, errors)
        with no_grad():
            for write in writes:
                write()
        for module in reversed(hooked):
            for hook in module._hooks.after_load.values():
                hook(module, keys)
        self._refuse(keys if strict else None, [])
        return keys

    def _refuse(self, keys: IncompatibleKeys | None, errors: list[str]) -> None:
        for kind, names in zip(("Missing", "Unexpected"), keys or (), strict=False):
            if names:
                errors = [*errors, f"{kind} keys (strict=False skips them): {names}"]
        if errors:
            heading = f"load_state_dict: the state does not fit {type(self).__name__}"
            raise RuntimeError("\n  ".join([heading, *errors]))

    def _plan_load(
        self,
        state: dict[str, Any],
        prefix: str,
        plan: dict[str, Any],
        keys: IncompatibleKeys,
        errors: list[str],
    ) -> None:
        for hook in self._hooks.before_load.values() if self._hooks else ():
            hook(self, state, prefix, plan, True, *keys, errors)
        self._load_from_state_dict(state, prefix, plan, True, *keys, errors)
        for name, child in self._modules.items():
            if child is not None:
                below = f"{prefix}{name}."
                part = {key: value for key, value in state.items() if str(key).startswith(below)}
                child._plan_load(part, below, plan, keys, errors)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Check this module's own entries, and queue their writes. Override it to adapt them."""
        own: dict[str, Any] = self._own_state()
        if hasattr(self, "set_extra_state"):
            own[_EXTRA] = None
        for name, target in own.items():
            key = prefix + name
            value = state_dict.get(key)
            if key not in state_dict:
                missing_keys.append(key)
            elif target is not None and not isinstance(value, Tensor):
                error_msgs.append(f"{key} must be a tensor, got {type(value).__name__}")
            elif target is not None and isinstance(value, Tensor) and value.shape != target.shape:
                error_msgs.append(
                    f"size mismatch for {key}: the state has shape {tuple(value.shape)}, "
                    f"the module {tuple(target.shape)}"
                )
            else:
                write = functools.partial(self._restore, name, value, local_metadata["assign"])
                local_metadata["writes"].append(write)
        for key in map(str, state_dict):
            head, dot, _ = key.removeprefix(prefix).partition(".")
            if self._modules.get(head) is None if dot else head not in own:
                unexpected_keys.append(key)

    def _restore(self: Any, name: str, value: Any, assign: bool) -> None:
        if name == _EXTRA:
            self.set_extra_state(value)
        elif not assign:
            getattr(self, name).copy_(value)
        elif name in self._parameters:
            setattr(self, name, Parameter(value, self._parameters[name].requires_grad))
        else:
            self._buffers[name] = value

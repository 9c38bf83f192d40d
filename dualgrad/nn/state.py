"""The part of `Module` that saves and restores its tensors by name."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dualgrad.core.grad_mode import no_grad
from dualgrad.core.storage import Storage
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.nn.hooks import ModuleHooks
from dualgrad.nn.members import Holder
from dualgrad.nn.parameter import Parameter
from dualgrad.ops.compound import stored_of

_EXTRA = "_extra_state"
#: The key under which hooks and overrides find `assign`.
_ASSIGN = "assign_to_params_buffers"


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
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                below = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=below, keep_vars=keep_vars)
        for hook in self._hooks.after_save.values() if self._hooks else ():
            hook(self, destination, prefix, {})
        return destination

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Add this module's own entries. Override it to adapt them."""
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors in by name or, with `assign`, adopt them. An error changes nothing.

        If `strict`, the names must be exactly those of `state_dict()`.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        keys, errors = IncompatibleKeys([], []), list[str]()
        targets = [] if assign else [x for m in self.modules() for x in m._own_state().values()]
        with no_grad(), _undone_on_error(self, targets):
            memory = set(map(_memory_of, targets))
            # A value in the module's own memory could be overwritten before it is read.
            state = {
                key: x.clone() if isinstance(x, Tensor) and _memory_of(x) in memory else x
                for key, x in state_dict.items()
            }
            self._load(state, "", assign, keys, errors)
            for kind, names in zip(("Missing", "Unexpected"), keys, strict=True):
                if strict and names:
                    errors.append(f"{kind} keys (strict=False skips them): {names}")
            if errors:
                heading = f"load_state_dict: the state does not fit {type(self).__name__}"
                raise RuntimeError("\n  ".join([heading, *errors]))
        return keys

    def _load(
        self,
        state: dict[str, Any],
        prefix: str,
        assign: bool,
        keys: IncompatibleKeys,
        errors: list[str],
    ) -> None:
        metadata = {_ASSIGN: assign}
        for hook in self._hooks.before_load.values() if self._hooks else ():
            hook(self, state, prefix, metadata, True, *keys, errors)
        self._load_from_state_dict(state, prefix, metadata, True, *keys, errors)
        for name, child in self._modules.items():
            if child is not None:
                below = f"{prefix}{name}."
                part = {key: value for key, value in state.items() if str(key).startswith(below)}
                child._load(part, below, assign, keys, errors)
        for hook in self._hooks.after_load.values() if self._hooks else ():
            hook(self, keys)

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
        """Check and load this module's own entries. Override it to adapt them."""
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
                self._restore(name, value, local_metadata.get(_ASSIGN, False))
        for key in map(str, state_dict):
            head, dot, _ = key.removeprefix(prefix).partition(".")
            if self._modules.get(head) is None if dot else head not in own:
                unexpected_keys.append(key)

    def _restore(self, name: str, value: Any, assign: bool) -> None:
        if name == _EXTRA and hasattr(self, "set_extra_state"):
            self.set_extra_state(value)
        elif not assign:
            getattr(self, name).copy_(value)
        elif name in self._parameters:
            setattr(self, name, Parameter(value, self._parameters[name].requires_grad))
        else:
            self._buffers[name] = value


def _memory_of(tensor: Tensor) -> Storage:
    return storage_of(stored_of(tensor))


@contextlib.contextmanager
def _undone_on_error(root: Stateful, targets: list[Tensor]) -> Iterator[None]:
    """After an error, give modules back their members and extra state, and tensors their values."""
    modules = list(root.modules())
    members = [(each, dict(each)) for m in modules for each in (m._parameters, m._buffers)]
    with_extras = [m for m in modules if hasattr(m, "get_extra_state")]
    extras = [(m, m.get_extra_state()) for m in with_extras if hasattr(m, "set_extra_state")]
    values = [(x, _memory_of(x), x._version, x.clone()) for x in targets]
    try:
        yield
    except BaseException:
        for now, before in members:
            now.update(before)
        for module, extra in extras:
            module.set_extra_state(extra)
        for tensor, memory, version, value in values:
            if _memory_of(tensor) is not memory or memory.version != version:
                tensor.copy_(value)
        raise

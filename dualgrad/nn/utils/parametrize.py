"""Computing a module's tensor from free parameters, through modules of the user's choice."""

from __future__ import annotations

from typing import Any, TypeVar

from dualgrad.core.grad_mode import no_grad
from dualgrad.core.tensor import Tensor
from dualgrad.nn.containers import ModuleDict, ModuleList
from dualgrad.nn.module import Module
from dualgrad.nn.parameter import Buffer, Parameter
from dualgrad.nn.utils.computed import formula_of, set_formula

M = TypeVar("M", bound=Module)


def _inverted(step: Module, value: Any) -> Any:
    with no_grad():
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value


class ParametrizationList(ModuleList):
    """The steps that compute one tensor, and their input: `original`, or `original0` and so on."""

    def __init__(self, first: Module, tensor: Tensor) -> None:
        super().__init__([first])
        free = _inverted(first, tensor)
        if isinstance(free, Tensor):
            parts = {"original": free}
        else:
            parts = {f"original{i}": part for i, part in enumerate(free)}
        for name, part in parts.items():
            setattr(self, name, _like(tensor, part))

    def originals(self) -> list[Tensor]:
        """The free tensors."""
        return [*self._parameters.values(), *self._buffers.values()]

    def forward(self) -> Any:
        values = self.originals()
        for step in self:
            values = [step(*values)]
        return values[0]

    def right_inverse(self, value: Any) -> None:
        """Set the free tensors so that they give this value."""
        for step in reversed(self):
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(f"{type(step).__name__} needs right_inverse() to be assigned to")
            value = _inverted(step, value)
        parts = [value] if isinstance(value, Tensor) else value
        with no_grad():
            for original, part in zip(self.originals(), parts, strict=True):
                original.copy_(part)


def _like(tensor: Tensor, value: Tensor) -> Tensor:
    """A parameter or a buffer, whichever `tensor` is."""
    trained = isinstance(tensor, Parameter)
    return Parameter(value, tensor.requires_grad) if trained else Buffer(value.detach())


class _Parametrized:
    def __init__(self, name: str) -> None:
        self.name = name

    def read(self, module: Module) -> Any:
        return module.parametrizations[self.name]()

    def write(self, module: Module, value: Tensor) -> None:
        module.parametrizations[self.name].right_inverse(value)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether a module has a parametrization, on one tensor or on any."""
    if tensor_name is None:
        return "parametrizations" in module._modules
    return isinstance(formula_of(module, tensor_name), _Parametrized)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Make `module.<tensor_name>` the result of `parametrization`, whenever it is read.

    Its `right_inverse`, if it has one, finds the free tensors for a given value. Unless `unsafe`,
    the result must have the old tensor's shape and dtype.
    """
    stacked = is_parametrized(module, tensor_name)
    if not stacked and (module._parameters | module._buffers).get(tensor_name) is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    tensor = getattr(module, tensor_name)
    parametrization.train(module.training)
    steps = None if stacked else ParametrizationList(parametrization, tensor)
    if not unsafe:
        result = parametrization(tensor) if steps is None else steps()
        if (result.shape, result.dtype) != (tensor.shape, tensor.dtype):
            raise ValueError(
                f"the parametrization turns {tensor.dtype} of shape {tuple(tensor.shape)} into "
                f"{result.dtype} of shape {tuple(result.shape)}; pass unsafe=True to allow that"
            )
    if steps is None:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if hasattr(steps, "original"):  # An optimizer may hold the old tensor already.
        tensor.data = steps.original
        steps.original = tensor
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    set_formula(module, tensor_name, _Parametrized(tensor_name))
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make a tensor plain again, with its computed value or else with that of `original`."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization on {tensor_name!r}")
    steps = module.parametrizations[tensor_name]
    tensor, single = steps.originals()[0], hasattr(steps, "original")
    if not (single or leave_parametrized):
        raise ValueError(f"{tensor_name!r} has several originals; pass leave_parametrized=True")
    if not single:
        tensor = _like(tensor, steps())
    elif leave_parametrized:
        tensor.data = steps().detach()
    set_formula(module, tensor_name, None)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    if isinstance(tensor, Parameter):
        module.register_parameter(tensor_name, tensor)
    else:
        module.register_buffer(tensor_name, tensor)
    return module

"""What sparse, nested and quantized tensors have in common.

Note [Compound tensors]
A compound tensor keeps its elements in one ordinary tensor, `_stored`, beside whatever says where
they belong. So it needs no engine of its own: derivatives and batches are those of `_stored`. It
has no array, and asking for one raises `NotDense`. The public forms of every operator catch that,
which costs a dense call nothing, and hand the call to the kind's table of overrides. An operator
that is not in the table fails before it has done anything, and names the way to a dense tensor.
"""

from __future__ import annotations

import builtins
import copy
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from dualgrad.core.modes import current_mode
from dualgrad.core.printing import format_tensor
from dualgrad.core.shapes import Size, wrap_dim
from dualgrad.core.tensor import Tensor, physical
from dualgrad.core.types import DType
from dualgrad.ops.forms import Function, NotDense
from dualgrad.ops.registry import EXPORTS, attribute
from dualgrad.ops.shape.conversion import SHORT_NAMES

F = TypeVar("F", bound=Function)


def _refuse(tensor: Compound, *_: object) -> NoReturn:
    raise NotDense(tensor)


def _from_stored(name: str) -> Any:
    return property(lambda tensor: getattr(tensor._stored, name))


class Compound(Tensor):
    """A tensor that is made of dense ones. See Note [Compound tensors]."""

    #: For messages: the kind's name, and the method that gives dense tensors.
    _kind: ClassVar[str]
    _remedy: ClassVar[str]
    #: Handlers by the dense operator's defining function, or by the name of an in-place form.
    _overrides: ClassVar[dict[Function | str, Function]]

    _data = _node = _tags = _view = _storage = _grad = property(_refuse, _refuse)
    requires_grad, grad_fn, is_leaf, retains_grad, _version = map(
        _from_stored, ("requires_grad", "grad_fn", "is_leaf", "retains_grad", "_version")
    )
    requires_grad = requires_grad.setter(lambda self, value: self.requires_grad_(value))
    __hash__ = Tensor.__hash__

    def __init__(self, stored: Tensor, shape: tuple[builtins.int, ...]) -> None:
        current_mode().ground.untraceable(f"a {self._kind} tensor")
        self._stored, self._shape = stored, Size(shape)
        self._gathered: Tensor | None = None

    def __init_subclass__(cls, kind: str = "", remedy: str = "") -> None:
        """A new kind gets a table, and methods that consult it."""
        if not kind:
            return
        cls._kind, cls._remedy, cls._overrides = kind, remedy, {}
        for path, export in EXPORTS.items():
            space, _, name = path.partition(".")
            if space == "Tensor" and name not in vars(cls) and name not in vars(Compound):
                member = export.value
                is_property = isinstance(member, property)
                method = _consulting(name, member.fget if is_property else member)
                setattr(cls, name, property(method) if is_property else method)
        cls._override("numel")(lambda _, input: input.numel())
        cls._override("type_as")(lambda _, input, other: input.to(other.dtype))
        for name, dtype in SHORT_NAMES.items():
            cls._override(name)(lambda _, input, dtype=dtype: input.to(dtype))
        cls._override("detach")(lambda _, input: input.detach())
        cls._override("clone")(lambda _, input, **options: input.clone(**options))

    @classmethod
    def _override(cls, names: str, *functions: Function) -> Callable[[F], F]:
        """Have `handler(dense_function, *args, **kwargs)` serve these operators for this kind."""

        def register(handler: F) -> F:
            for name in names.split():
                export = EXPORTS.get(f"Tensor.{name}") or EXPORTS[name]
                if name.endswith("_") and export.value is not export.source:
                    cls._overrides[name] = handler
                else:  # A function may differ from the method of its name.
                    for source in (export.source, EXPORTS.get(name, export).source):
                        cls._overrides[source] = handler
            for function in functions:
                cls._overrides[function] = handler
                cls._overrides[getattr(function, "__wrapped__", function)] = handler
            return handler

        return register

    # What each kind says for itself

    def _holding(self, stored: Tensor) -> Self:
        """A tensor of the same structure with other elements."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        Compound.__init__(twin, stored, self._shape)
        return twin

    def _aligned(self, other: Tensor) -> Tensor:
        """The elements of a tensor of this shape that go with `_stored`, one for one."""
        raise NotDense(self)

    def _size_along(self, dim: builtins.int) -> builtins.int:
        return self._shape[wrap_dim("size", dim, self.ndim)]

    def _gradient(self, gradient: Tensor) -> Tensor:
        """This tensor's gradient, from that of `_stored`."""
        return self._holding(gradient)

    # Shape and type

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return self._shape

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._stored.dtype

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one dimension."""
        return self._shape if dim is None else self._size_along(dim)

    def dim(self) -> builtins.int:
        """The number of dimensions."""
        return self.ndim

    def numel(self) -> builtins.int:
        """The number of elements."""
        return math.prod(self._shape)

    def element_size(self) -> builtins.int:
        """The number of bytes in one element."""
        return self._stored.element_size()

    def __len__(self) -> builtins.int:
        if not self._shape:
            raise TypeError("len: a 0-d tensor has no length; use numel()")
        return self._shape[0]

    # History

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Say whether `backward` should compute this leaf's gradient."""
        self._stored.requires_grad_(requires_grad)
        return self

    def retain_grad(self) -> None:
        """Have `backward` fill in `grad` although this tensor is no leaf."""
        self._stored.retain_grad()

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has computed, as a tensor of this kind."""
        if (fresh := self._stored.grad) is not None:
            total = self._gradient(fresh)
            self.grad = total if self._gathered is None else self._gathered + total
        return self._gathered

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and (value.shape, value.dtype) != (self.shape, self.dtype):
            raise RuntimeError(
                f"grad must be {self.dtype} of shape {tuple(self.shape)} like its tensor, "
                f"got {value.dtype} of shape {tuple(value.shape)}"
            )
        self._gathered, self._stored.grad = value, None

    # Copies

    def detach(self) -> Self:
        """The same memory with no history."""
        return self._holding(self._stored.detach())

    def clone(self, *, memory_format: Any = None) -> Self:
        """A copy that derivatives flow through."""
        return self._holding(self._stored.clone())

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert the elements, as `Tensor.to` does. Copies only when it has to."""
        stored = self._stored.to(*args, **kwargs)
        return self if stored is self._stored else self._holding(stored)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __format__(self, spec: str) -> str:
        return object.__format__(self, spec)

    def _printed(self, parts: dict[str, Tensor], **facts: object) -> str:
        """What `repr` shows: named parts, then facts, then the history."""
        current_mode().ground.untraceable("printing a tensor")
        lines = [
            f"{name}={format_tensor(physical(part)._data, [])}".replace(
                "\n", "\n " + " " * len(name)
            )
            for name, part in parts.items()
        ]
        notes = [f"{name}={value}" for name, value in {"size": tuple(self.shape), **facts}.items()]
        if self.requires_grad:
            node = self.grad_fn
            notes.append(f"grad_fn=<{node.name()}>" if node else "requires_grad=True")
        return "tensor(" + ",\n".join([*lines, ", ".join(notes)]).replace("\n", "\n       ") + ")"


def _consulting(name: str, function: Function) -> Function:
    """A method that looks in the kind's table first, and may yet work as the dense one does."""

    @functools.wraps(function)
    def method(tensor: Compound, *args: Any, **kwargs: Any) -> Any:
        if handler := tensor._overrides.get(function):
            return handler(function, tensor, *args, **kwargs)
        try:
            return function(tensor, *args, **kwargs)
        except NotDense as error:
            return error.redirect(name, function, (tensor, *args), kwargs)

    return method


def stored_of(tensor: Tensor) -> Tensor:
    """The dense tensor that has this one's history."""
    return tensor._stored if isinstance(tensor, Compound) else tensor


@attribute("is_sparse")
def is_sparse(input: Tensor) -> bool:
    """Whether the layout is `sparse_coo`."""
    return input.layout.name == "sparse_coo"


@attribute("is_sparse_csr")
def is_sparse_csr(input: Tensor) -> bool:
    """Whether the layout is `sparse_csr`."""
    return input.layout.name == "sparse_csr"


@attribute("is_nested")
def is_nested(input: Tensor) -> bool:
    """Whether this is a batch of tensors whose shapes may differ."""
    return isinstance(input, Compound) and input._kind == "nested"


@attribute("is_quantized")
def is_quantized(input: Tensor) -> bool:
    """Whether the elements are integers that stand for real numbers."""
    return isinstance(input, Compound) and input._kind == "quantized"

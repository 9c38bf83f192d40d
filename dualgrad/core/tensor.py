"""The tensor: an array, its history, and the tags that transforms put on it."""

from __future__ import annotations

import builtins
import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from dualgrad.core import devices, dtypes
from dualgrad.core.batched import Batched, BatchedValueError
from dualgrad.core.methods import TensorMethods
from dualgrad.core.modes import Interpreter, current_mode
from dualgrad.core.node import Leaf, Node
from dualgrad.core.printing import format_tensor
from dualgrad.core.shapes import Size, wrap_dim
from dualgrad.core.storage import Storage, address, owner
from dualgrad.core.types import Array, DType, Layout, MemoryFormat

if TYPE_CHECKING:
    from dualgrad.core.aliasing import View


class Tensor(TensorMethods):
    """An n-dimensional array that can carry derivatives. Make one with `dualgrad.tensor`.

    Names with a leading underscore are shared by dualgrad's subpackages and hidden from users.
    """

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_data",
        "_grad",
        "_leaf",
        "_node",
        "_storage",
        "_tags",
        "_view",
    )

    #: A NumPy array or, inside `vmap`, a `Batched` that has an array's shape and dtype.
    _data: Array
    #: Where the ordinary tape sends this tensor's gradient; None if it needs none.
    _node: Node | None
    #: See Note [Levels]. Never changed in place, so that tensors can share it.
    _tags: dict[Interpreter, Any] | None
    #: See Note [Views and writes].
    _view: View | None
    #: Made on demand by `storage_of`.
    _storage: Storage | None
    _grad: Tensor | None
    #: Set only once a leaf stops requiring grad, so that it gets the same node when it resumes.
    _leaf: Node

    def __hash__(self) -> builtins.int:
        return id(self)

    # Shape and type

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return Size(self._data.shape)

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return self._data.ndim

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return dtypes.FROM_NUMPY[self._data.dtype]

    @property
    def device(self) -> devices.device:
        """Where the elements live."""
        return devices.CPU

    @property
    def layout(self) -> Layout:
        """How the elements are stored."""
        return devices.layout.strided

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Size | builtins.int:
        """The shape, or the size of one dimension."""
        return self.shape if dim is None else self._data.shape[self._existing_dim("size", dim)]

    def dim(self) -> builtins.int:
        """The number of dimensions."""
        return self._data.ndim

    def element_size(self) -> builtins.int:
        """The number of bytes in one element."""
        return self._data.dtype.itemsize

    @overload
    def stride(self, dim: None = None) -> tuple[builtins.int, ...]: ...
    @overload
    def stride(self, dim: builtins.int) -> builtins.int: ...
    def stride(self, dim: builtins.int | None = None) -> tuple[builtins.int, ...] | builtins.int:
        """The distance in elements between neighbours along each dimension, or along one."""
        strides = tuple(step // self.element_size() for step in self._data.strides)
        return strides if dim is None else strides[self._existing_dim("stride", dim)]

    def storage_offset(self) -> builtins.int:
        """The distance in elements from the start of the memory to the first element."""
        return offset_of(self)

    def data_ptr(self) -> builtins.int:
        """The address of the first element."""
        return address(read(self, "data_ptr()"))

    def is_contiguous(
        self, memory_format: MemoryFormat = devices.memory_format.contiguous_format
    ) -> builtins.bool:
        """Whether the elements lie side by side, in the given order."""
        shape, expected = self._data.shape, self.element_size()
        for dim in reversed(memory_format.order(len(shape))):
            if shape[dim] != 1 and self._data.strides[dim] != expected:
                return 0 in shape
            expected *= shape[dim]
        return True

    def _existing_dim(self, name: str, dim: builtins.int) -> builtins.int:
        if not self._data.ndim:
            raise IndexError(f"{name}: a 0-d tensor has no dim {dim}")
        return wrap_dim(name, dim, self._data.ndim)

    def __len__(self) -> builtins.int:
        if not self._data.ndim:
            raise TypeError("len: a 0-d tensor has no length; use numel() or item()")
        return builtins.int(self._data.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    # Leaving dualgrad

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("item()")

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return read(self, "tolist()").tolist()

    def numpy(self, *, force: builtins.bool = False) -> Array:
        """A NumPy array that shares this tensor's memory."""
        array = self._without_derivative(force)
        storage_of(self).expose(array)
        return array.view()

    def _without_derivative(self, force: builtins.bool = False) -> Array:
        array = read(self, "numpy()")
        if not force and carries_derivative(self):
            raise RuntimeError(
                "numpy: this tensor carries a derivative that NumPy would lose; "
                "call detach() first if that is intended"
            )
        return array

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.array(self._without_derivative() if copy else self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad:
            raise BufferError("__dlpack__: this tensor requires grad; call detach() first")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return physical(self)._data.__dlpack_device__()

    def _only_element(self, what: str, error: type[Exception] = RuntimeError) -> Any:
        array = read(self, what)
        if array.size != 1:
            raise error(
                f"{what} needs a tensor of one element, got shape {array.shape}; "
                "reduce it first, as with sum(), any() or all()"
            )
        return array.item()

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self._only_element("a branch on a tensor's value"))

    def __int__(self) -> builtins.int:
        return builtins.int(self._only_element("int()", ValueError))

    def __float__(self) -> builtins.float:
        return builtins.float(self._only_element("float()", ValueError))

    def __complex__(self) -> complex:
        return complex(self._only_element("complex()", ValueError))

    def __index__(self) -> builtins.int:
        if self.dtype.is_inexact or math.prod(self._data.shape) != 1:
            raise TypeError(
                f"only an integer tensor of one element can stand for an integer, "
                f"got {self.dtype} of shape {self._data.shape}"
            )
        return builtins.int(self._only_element("using a tensor as an integer"))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if not self._data.ndim else object.__format__(self, spec)

    def __repr__(self) -> str:
        node, whole = self.grad_fn, physical(self)
        notes = [f"batched by vmap, shape={self._data.shape}"] if whole is not self else []
        if node is not None:
            notes.append(f"grad_fn=<{node.name()}>")
        elif self.requires_grad:
            notes.append("requires_grad=True")
        current_mode().ground.untraceable("printing a tensor")
        return format_tensor(whole._data, notes)

    # Copies

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        array = read(self, "pickling a tensor").copy("K")
        return _rebuild, (type(self), array, self.requires_grad), self.__dict__ or None

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Self:
        if not self.is_leaf or any(level.live for level in self._tags or ()):
            raise RuntimeError(
                "deepcopy: this tensor has a history, which cannot be copied; "
                "use clone() to extend the history or detach() to drop it"
            )
        twin = _rebuild(type(self), read(self, "deepcopy").copy("K"), self.requires_grad)
        memo[id(self)] = twin
        twin._grad = copy.deepcopy(self._grad, memo)
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin  # type: ignore[return-value]

    @property
    def _version(self) -> builtins.int:
        """How many writes this tensor's memory has seen."""
        return storage_of(self).version


def wrap(data: Any, cls: type[Tensor] = Tensor) -> Tensor:
    """A tensor with no history around an array that nothing else refers to."""
    tensor = object.__new__(cls)
    tensor._data = data
    tensor._node = tensor._tags = tensor._view = tensor._storage = tensor._grad = None
    return tensor


def twin(tensor: Tensor) -> Tensor:
    """The tensor as it is now: the same memory and history, deaf to later changes of history."""
    result = wrap(tensor._data)
    result._node, result._tags, result._storage = tensor._node, tensor._tags, storage_of(tensor)
    return result


def _rebuild(cls: type[Tensor], array: Array, requires_grad: bool) -> Tensor:
    tensor = wrap(array.view(dtypes.from_numpy_dtype(array.dtype).numpy), cls)
    tensor._node = Leaf(tensor) if requires_grad else None
    return tensor


def physical(tensor: Tensor) -> Tensor:
    """The tensor under every layer of `vmap`."""
    data: object = tensor._data
    return physical(data.whole) if isinstance(data, Batched) else tensor


def offset_of(tensor: Tensor) -> int:
    """`storage_offset()`."""
    current_mode().ground.reads_offset()
    array = physical(tensor)._data
    return (address(array) - address(owner(array))) // int(array.itemsize)


def storage_of(tensor: Tensor) -> Storage:
    """The record that all aliases of this tensor share."""
    storage = tensor._storage
    if storage is None:
        storage = tensor._storage = Storage()
    return storage


def read(tensor: Tensor, what: str) -> Array:
    """The values, for Python to look at. The caller must not write to them or hand them out."""
    if not isinstance(tensor._data, np.ndarray):
        raise BatchedValueError(
            f"vmap: {what} needs one value, but this tensor has one for each row of the batch; "
            "choose between values with where()"
        )
    mode = current_mode()
    mode.ground.untraceable(what)
    for level in mode.interpreter.levels:
        level.on_read(tensor)
    return tensor._data


def carries_derivative(tensor: Tensor) -> bool:
    """Whether an operator on this tensor would now be recorded, or be given a tangent."""
    mode = current_mode()
    if tensor.requires_grad and mode.grad:  # This also brings a view's tags up to date.
        return True
    return any(
        level.live and level.has_tangents and (not mode.beneath or level in mode.interpreter.levels)
        for level in tensor._tags or ()
    )


def tag(tensor: Tensor, level: Interpreter, value: Any) -> None:
    """Store what a level knows about a tensor. See Note [Levels]."""
    tags = tensor._tags
    tensor._tags = {level: value} if tags is None else {**tags, level: value}


def tag_of(tensor: Tensor, level: Interpreter) -> Any:
    """What a level knows about a tensor, or None."""
    tags = tensor._tags
    return None if tags is None else tags.get(level)

"""A function of tensors as the compiled functions of arrays that SciPy's solvers take."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dualgrad.compiler import compile
from dualgrad.core import dtypes, tree
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array
from dualgrad.func.derivatives import choose_arguments, grad, grad_and_value, jvp, vjp
from dualgrad.func.jacobians import jacfwd, jacrev
from dualgrad.func.sparse.jacobians import sparse_hessian, sparse_jacobian
from dualgrad.ops.creation.data import as_tensor

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

Function = Callable[[Tensor], Tensor]


def _value(f: Function, x: Tensor) -> Tensor:
    return f(x.clone())  # It may write to its argument, which an operator goes on using.


def _value_and_grad(f: Function, x: Tensor) -> Any:
    return grad_and_value(f)(x)[::-1]


def _grad(f: Function, x: Tensor) -> Any:
    return grad(f)(x)


def _jac(f: Function, x: Tensor) -> Any:
    # Only the shape of this first result is used, so compiled code leaves it out.
    return (jacrev if f(x.clone()).numel() < x.numel() else jacfwd)(f)(x)


def _hess(f: Function, x: Tensor) -> Any:
    return jacfwd(grad(f))(x)


def _hessp(f: Function, x: Tensor, p: Tensor) -> Any:
    return jvp(grad(f), x, p.to(x.dtype))[1]


def _jvp(f: Function, x: Tensor, v: Tensor) -> Any:
    return jvp(f, x.clone(), v.reshape(x.shape).to(x.dtype))[1].reshape(-1)


def _vjp(f: Function, x: Tensor, v: Tensor) -> Any:
    y, pull = vjp(f, x)
    return pull(v.reshape(y.shape).to(y.dtype))[0].reshape(-1)


def _run(
    task: Callable[..., Any], func: Callable[..., Any], argnum: int, args: Any, *vectors: Tensor
) -> Any:
    """The task's results in memory of their own, since solvers keep them and write to them."""
    partial, (x,) = choose_arguments("to_scipy", func, argnum, args, {})

    def checked(x: Tensor) -> Tensor:
        if not isinstance(y := partial(x), Tensor):
            raise TypeError(f"to_scipy: the function must return a tensor, got {type(y).__name__}")
        return y

    return tree.tree_map(lambda y: y.detach().clone(), task(checked, x, *vectors))


def _variable(values: Any) -> Tensor:
    """A copy of a point or a direction, which the solver may go on to change."""
    array = np.array(values, order="C")
    if array.dtype.kind in "biu":
        return wrap(array.astype(np.float64))
    return wrap(array) if array.dtype in dtypes.FROM_NUMPY else as_tensor(array)


def _argument(value: Any) -> Any:
    if isinstance(value, float):
        return wrap(np.array(value))
    return as_tensor(value) if isinstance(value, np.ndarray) else value


class ScipyFunction:
    """What `to_scipy` returns. Its methods take the function's arguments, as arrays."""

    def __init__(self, func: Callable[..., Any], argnum: int, sparse: bool) -> None:
        self._func, self._argnum, self._sparse = func, argnum, sparse
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._sparse_jac = sparse_jacobian(func, argnum, compiled=True)
        self._sparse_hess = sparse_hessian(func, argnum, compiled=True)

    def _tensors(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        at = self._argnum
        return tuple([_variable(x) if i == at else _argument(x) for i, x in enumerate(args)])

    def _call(self, task: Callable[..., Any], args: tuple[Any, ...], *vectors: Tensor) -> Any:
        if task not in self._compiled:
            self._compiled[task] = compile(_run)
        return self._compiled[task](task, self._func, self._argnum, args, *vectors)

    def _array(self, task: Callable[..., Any], args: tuple[Any, ...], *vectors: Tensor) -> Array:
        array: Array = self._call(task, args, *vectors)._data
        return array

    def __call__(self, *args: Any) -> Any:
        """The value: an array, or a number if it has no dimensions."""
        value = self._array(_value, self._tensors(args))
        return value if value.ndim else value[()]

    def value_and_grad(self, *args: Any) -> tuple[float, Array]:
        """A scalar function's value and gradient, for `minimize(..., jac=True)`."""
        value, gradient = self._call(_value_and_grad, self._tensors(args))
        return float(value._data), gradient._data

    def grad(self, *args: Any) -> Array:
        """A scalar function's gradient."""
        return self._array(_grad, self._tensors(args))

    def jac(self, *args: Any) -> Any:
        """The Jacobian, as a sparse array or else by the mode that takes fewer products."""
        args = self._tensors(args)
        return self._sparse_jac(*args) if self._sparse else self._array(_jac, args)

    def hess(self, *args: Any) -> Any:
        """A scalar function's Hessian, dense or sparse."""
        args = self._tensors(args)
        return self._sparse_hess(*args) if self._sparse else self._array(_hess, args)

    def hessp(self, *args: Any) -> Array:
        """A scalar function's Hessian times the vector that follows the point: `(x, p, *args)`."""
        at = self._argnum + 1
        if len(args) <= at:
            raise TypeError("hessp: the vector is missing; it comes right after the point")
        return self._array(_hessp, self._tensors(args[:at] + args[at + 1 :]), _variable(args[at]))

    def operator(self, *args: Any) -> LinearOperator:
        """The Jacobian, never formed: `matvec` is forward mode and `rmatvec` is reverse mode."""
        from scipy.sparse.linalg import LinearOperator

        args = self._tensors(args)
        value, point = self._array(_value, args), args[self._argnum]._data
        dtype = np.result_type(value, point)

        def product(task: Callable[..., Any], vector: Array) -> Array:
            if vector.dtype.kind == "c" and dtype.kind != "c":
                return product(task, vector.real) + 1j * product(task, vector.imag)
            return self._array(task, args, _variable(vector.ravel()))

        matvec, rmatvec = (functools.partial(product, task) for task in (_jvp, _vjp))
        return LinearOperator((value.size, point.size), matvec, rmatvec, dtype=dtype)


def to_scipy(func: Callable[..., Any], argnum: int = 0, *, sparse: bool = False) -> ScipyFunction:
    """`func` and its derivatives by argument `argnum`, from arrays to arrays, for SciPy's solvers.

    Arrays and floats reach `func` as tensors. Each derivative is compiled at its first call.
    With `sparse`, `jac` and `hess` give sparse arrays. For `solve_ivp`, `argnum` is 1.
    """
    if not isinstance(argnum, int) or argnum < 0:
        raise ValueError(f"to_scipy: argnum must be one position, counted from 0, got {argnum!r}")
    return ScipyFunction(func, argnum, sparse)

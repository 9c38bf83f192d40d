"""What sparse, nested and quantized tensors have in common."""

import copy
import pickle
import subprocess
import sys

import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.compiler import CompileError, CompileWarning
from dualgrad.deferred import DEFERRED, resolve
from dualgrad.ops.registry import EXPORTS
from tools.generate import ROOT

#: For each kind: how to make one of a matrix, how to get that back, and what errors suggest.
KINDS = {
    "sparse": (lambda x: x.to_sparse(), lambda y: y.to_dense(), "to_dense"),
    "sparse_csr": (lambda x: x.to_sparse_csr(), lambda y: y.to_dense(), "to_dense"),
    "nested": (
        lambda x: dg.nested.as_nested_tensor(x),
        lambda y: y.to_padded_tensor(0),
        "unbind",
    ),
    "quantized": (
        lambda x: dg.quantize_per_tensor(x, 0.5, 10, dg.quint8),
        lambda y: y.dequantize(),
        "dequantize",
    ),
}
each_kind = pytest.mark.parametrize(("make", "dense", "remedy"), KINDS.values(), ids=KINDS)


def matrix():
    return dg.tensor([[1.0, 0, -2], [0, 0, 1.5], [-0.5, 3, 0]])


def flags(x):
    return [x.is_sparse, x.is_sparse_csr, x.is_nested, x.is_quantized]


def test_each_tensor_is_of_one_kind():
    assert not any(flags(matrix()))
    assert [flags(make(matrix())) for make, _, _ in KINDS.values()] == dg.eye(4).bool().tolist()


def test_the_subpackages_load_at_first_use():
    code = (
        "import sys, dualgrad as dg\n"
        "kinds = 'sparse', 'nested', 'quantized'\n"
        "def show(): print([f'dualgrad.{x}' in sys.modules for x in kinds])\n"
        "dg.ones(2).is_sparse; show(); dg.ones(2).to_sparse(); show()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.splitlines() == [str([False] * 3), str([True, False, False])]


def test_deferred_names_are_documented_and_shadow_nothing():
    assert not DEFERRED.keys() & EXPORTS.keys()
    assert all(resolve(path).__doc__ for path in DEFERRED)


@each_kind
def test_an_operator_without_a_form_names_the_remedy(make, dense, remedy):
    x = make(matrix())
    for call in (dg.cumprod, dg.Tensor.numpy, dg.linalg.inv, lambda x: x.cumsum_(0), float):
        with pytest.raises(NotImplementedError, match=remedy):
            call(x, 0) if call is dg.cumprod else call(x)
    assert dense(x).equal(matrix())


#: These draw random numbers or leave memory as it is; or they tell of the kind, or of its layout.
NOT_COMPARED = ("rand", "empty", "dropout", "is_", "__repr__", "__array")


@each_kind
def test_every_operator_gives_the_dense_result_or_raises(make, dense, remedy):
    """A composite may work on a kind by way of its methods. It must never be silently wrong."""
    compared = 0
    for path, export in EXPORTS.items():
        name = path.removeprefix("Tensor.")
        if any(word in name for word in NOT_COMPARED) or isinstance(export.value, property):
            continue
        for second in ((), (2,), (-1,), (matrix,), (lambda: make(matrix()),)):
            try:
                dg.manual_seed(0)
                want = export.value(matrix(), *[matrix() if callable(y) else y for y in second])
            except Exception:  # Most of these arguments suit no tensor of any kind.
                continue
            x = make(matrix())
            function = getattr(type(x), name) if name != path else export.value
            try:
                dg.manual_seed(0)
                got = function(x, *[y() if callable(y) else y for y in second])
            except (RuntimeError, TypeError):
                assert dense(x).equal(matrix()), path
                continue
            if isinstance(got, dg.Tensor):
                got = dense(got) if type(got) is type(x) else got
                dg.testing.assert_close(got, want, equal_nan=True, msg=f"{path}{second}")
                compared += 1
    assert compared > 30


@each_kind
def test_copies_stand_alone(make, dense, remedy):
    x = make(matrix())
    copies = [x.clone(), dg.clone(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x.copy_(make(matrix() * 2))
    assert dense(x).equal(matrix() * 2)
    for twin in copies:
        assert (twin.dtype, twin.layout, twin.shape) == (x.dtype, x.layout, (3, 3))
        assert dense(twin).equal(matrix())
    assert repr(x).startswith("tensor(") and "size=(3, 3)" in f"{x}"


@each_kind
def test_compile_steps_aside(make, dense, remedy):
    held = nn.Module()
    held.register_buffer("table", make(matrix()))

    def stores(x):
        held.table = make(x)
        return x + 1

    calls = [
        (lambda x: dense(x.relu()), lambda x: make(x), lambda x: x.relu()),
        (lambda x: dense(held.table) + x, dg.clone, lambda x: matrix() + x),
        (lambda x: dense(make(x)), dg.clone, dg.clone),
        (make, dg.clone, dg.clone),
        (stores, dg.clone, lambda x: x + 1),
    ]
    for function, argument, expected in calls:
        compiled = dg.compile(function)
        with pytest.warns(CompileWarning):
            results = [compiled(argument(matrix() * k)) for k in (1, 2, -1)]
        for k, got in zip((1, 2, -1), results, strict=True):
            assert (got if type(got) is dg.Tensor else dense(got)).equal(expected(matrix() * k))
        with pytest.raises(CompileError):
            dg.compile(function, fullgraph=True)(argument(matrix()))


@each_kind
def test_a_function_compiled_for_dense_tensors_takes_the_others_too(make, dense, remedy):
    compiled = dg.compile(dg.relu)
    assert compiled(matrix()).equal(matrix().relu())
    with pytest.warns(CompileWarning):
        assert dense(compiled(make(matrix()))).equal(matrix().relu())

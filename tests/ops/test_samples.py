"""What every operator must do, on its samples."""

import inspect
import warnings
from pathlib import Path

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.core import tree
from dualgrad.core.tensor import storage_of
from dualgrad.ops import forms
from dualgrad.ops.registry import EXPORTS, OUT
from tests.helpers import as_array, assert_close
from tests.samples import ELSEWHERE, OPS
from tests.samples.record import with_dtypes


def test_every_operator_has_samples():
    def source(path):
        if path.startswith("nn.functional."):
            function = getattr(dg.functional, path.rpartition(".")[2])
            return next((e.source for e in EXPORTS.values() if e.value is function), function)
        return EXPORTS[path].source

    functions = [name for name, f in vars(dg.functional).items() if inspect.isfunction(f)]
    paths = [*EXPORTS, *(f"nn.functional.{name}" for name in functions)]
    covered = {source(path) for path in (*(op.name for op in OPS), *ELSEWHERE)}
    assert [path for path in paths if source(path) not in {*covered, forms.symbol_signature}] == []


@pytest.mark.parametrize(("path", "file"), ELSEWHERE.items())
def test_operators_without_samples_are_tested_where_they_say(path, file):
    name = path.rpartition(".")[2].replace("__init__", "Tensor(")
    assert name in (Path(__file__).parent.parent / file).read_text()


@pytest.mark.parametrize(("op", "letter"), with_dtypes(OPS, "fscib"))
def test_values(op, letter):
    for sample in op.samples(letter):
        before = [as_array(x) for x in sample.tensors()]
        got = op.run(sample)
        assert_close(sample.tensors(), before)
        for y in op.outputs(sample):
            assert type(y._data) is np.ndarray
            for x in sample.tensors():  # The tape must hear of a write through any alias.
                assert storage_of(x) is storage_of(y) or not np.shares_memory(x._data, y._data)
        if op.reference:
            arrays = sample.mapped(as_array)
            assert_close(got, op.reference(*arrays.args, **arrays.kwargs))


@pytest.mark.parametrize(("op", "letter"), with_dtypes([op for op in OPS if not op.through], "f"))
def test_in_place_and_out_forms(op, letter):
    export, in_place = EXPORTS.get(op.name), getattr(dg.Tensor, f"{op.name}_", None)
    for sample in op.samples(letter):
        want = op.run(sample)
        if export and OUT in export.form:
            out = tree.tree_map(lambda y: y.new_zeros(0), want)
            op.function()(*sample.args, **sample.kwargs, out=out)
            assert_close(out, want)
        first = sample.args[0] if sample.args else None
        tensors = isinstance(first, dg.Tensor) and isinstance(want, dg.Tensor)
        if in_place and tensors and (want.shape, want.dtype) == (first.shape, first.dtype):
            target = first.clone()
            assert in_place(target, *sample.args[1:], **sample.kwargs) is target
            assert_close(target, want)


def _differentiable(op, letter):
    """For each sample that has a derivative, a function of its variables, and their values."""
    for sample in op.samples(letter):
        variables = sample.variables()

        def function(*values, sample=sample, variables=variables):
            return [y for y in op.outputs(sample.replaced(variables, values)) if y.dtype.is_inexact]

        leaves = [x.detach().requires_grad_() for x in variables]
        if any(x.numel() for x in leaves) and any(
            y.requires_grad and y.numel() for y in function(*leaves)
        ):
            yield function, leaves


def _with_derivatives():
    found = with_dtypes(OPS, "fc")
    return [
        case for case in found if any(s.variables() for s in case.values[0].samples(case.values[1]))
    ]


STRICT = {"atol": 1e-6, "rtol": 1e-5}


@pytest.mark.parametrize(("op", "letter"), _with_derivatives())
def test_first_derivatives(op, letter):
    for function, leaves in _differentiable(op, letter):
        assert dg.gradcheck(function, leaves, check_forward_ad=True, **STRICT)


@pytest.mark.parametrize(("op", "letter"), _with_derivatives())
def test_second_derivatives(op, letter):
    for function, leaves in _differentiable(op, letter):
        directions = tuple(dg.randn(x.shape, dtype=x.dtype) for x in leaves)

        def pushed(*values, function=function, directions=directions):
            return dg.func.jvp(function, values, directions)[1]

        assert dg.gradgradcheck(function, leaves, check_fwd_over_rev=True, fast_mode=True, **STRICT)
        assert dg.gradcheck(pushed, leaves, check_forward_ad=True, fast_mode=True, **STRICT)


def _as_function(op, sample):
    """The operator's results, then a tangent and the gradients, from the sample's tensors."""
    tensors = sample.tensors()
    moving = [i for i, x in enumerate(tensors) if any(x is v for v in sample.variables())]

    def function(*values):
        def inexact(*variables):
            given = sample.replaced(tensors, values).replaced(
                [values[i] for i in moving], variables
            )
            return [y for y in op.outputs(given) if y.dtype.is_inexact]

        results = op.outputs(sample.replaced(tensors, values))
        variables = tuple(values[i] for i in moving)
        if variables and any(y.dtype.is_inexact for y in results):
            outputs, pull = dg.func.vjp(inexact, *variables)
            results += [*dg.func.jvp(inexact, variables, variables)[1], *pull(outputs)]
        return results

    return function


@pytest.mark.parametrize(("op", "letter"), with_dtypes([op for op in OPS if not op.dynamic], "fi"))
def test_vmap_agrees_with_a_loop(op, letter):
    for sample, other in zip(op.samples(letter), op.samples(letter, seed=1), strict=True):
        tensors, function = sample.tensors(), _as_function(op, sample)
        if not tensors or not op.outputs(sample):
            continue
        rows = [tensors, other.tensors()]
        wholes = [dg.stack(pair) for pair in zip(*rows, strict=True)]
        want = [dg.stack(pair) for pair in zip(*(function(*row) for row in rows), strict=True)]
        assert_close(dg.vmap(function)(*wholes), want, 1e-8)
        if len(tensors) > 1 and not op.through:  # The others stay the same for every row.
            looped = [function(row[0], *tensors[1:]) for row in rows]
            in_dims = (0, *[None] * (len(tensors) - 1))
            got = dg.vmap(function, in_dims)(wholes[0], *tensors[1:])
            assert_close(got, [dg.stack(pair) for pair in zip(*looped, strict=True)], 1e-8)


@pytest.mark.parametrize(("op", "letter"), with_dtypes(OPS, "fi"))
def test_compiled_agrees_with_eager(op, letter):
    functions = [_as_function(op, sample) for sample in op.samples(letter)]

    def all_samples(inputs):
        return [function(*tensors) for function, tensors in zip(functions, inputs, strict=True)]

    compiled = dg.compile(all_samples, fullgraph=not op.dynamic)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compile: ")
        for seed in (0, 1):
            inputs = [sample.tensors() for sample in op.samples(letter, seed)]
            assert_close(compiled(inputs), all_samples(inputs), 1e-8)

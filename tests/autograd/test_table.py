"""The table's own invariants."""

import functools
import re
from importlib import resources

import pytest

import dualgrad as dg
from dualgrad.autograd.engine import fit
from dualgrad.autograd.formula_rule import FormulaRule
from dualgrad.autograd.table import Entry, TableError, parse_table, table
from dualgrad.core.dispatch import dispatch
from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import PRIMITIVES, results_of
from dualgrad.sparse.gradients import looked_up_rows
from tests.helpers import as_array, doubles, leaf
from tests.samples import OPS

DIFFERENTIABLE = [p for p in PRIMITIVES.values() if p.differentiable and p.operands]


class Spy(Interpreter):
    """Keeps a few calls of each primitive."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def apply(self, primitive, operands, params, grad):
        seen = self.calls.setdefault(primitive.name, {})
        if any(x.numel() > 1 and x.dtype in (dg.float64, dg.complex128) for x in operands):
            seen.setdefault(
                tuple(x.dtype for x in operands), ([x.detach().clone() for x in operands], params)
            )
        return primitive.bind(operands, params)


@functools.cache
def sample_calls():
    with Spy() as spy:
        for op in OPS:
            for letter in sorted(set(op.dtypes) & set("fc")):
                for sample in op.samples(letter):
                    variables = tuple(sample.variables())

                    def function(*values, op=op, sample=sample, variables=variables):
                        outputs = op.outputs(sample.replaced(variables, values))
                        return [y for y in outputs if y.dtype.is_inexact]

                    outputs, pull = dg.func.vjp(function, *variables)
                    pull(outputs)
        dg._standard_gamma(doubles([0.5, 3.0]))  # A random draw has no samples.
        looked_up_rows(doubles([[0.5, 3.0]]), dg.tensor([0, 0]), None)
        layer = [dg.randn(shape, dtype=dg.float64) for shape in ((2, 2, 3), (4, 3), (4,))]
        # A shortcut's own entry would show the spy its definition.
        dispatch(PRIMITIVES["affine"], layer, ())
        dispatch(PRIMITIVES["matvec"], [layer[0], layer[1][0]], ())
    return spy.calls


def check_linear(rule, operands, params):
    """Raise unless every formula of the rule is linear in `grad`, naming the first that is not."""
    result = rule.primitive.bind(operands, params)

    def draw():
        return [
            dg.randn(y.shape, dtype=y.dtype) if y.dtype.is_inexact else None
            for y in results_of(result)
        ]

    first, second = draw(), draw()
    mixed = [a if a is None else b - 1.5 * a for a, b in zip(first, second, strict=True)]
    for formula in rule.entry.formulas:
        names = rule.primitive.operands * (len(operands) if rule.primitive.variadic else 1)
        needs = [
            x if name in formula.operands and x.dtype.is_inexact else None
            for name, x in zip(names, operands, strict=True)
        ]
        saved = rule.capture(needs, operands, params, result, lambda x: x)
        grads = [
            rule.vjp(needs, tuple(g) if rule.primitive.multiple else g[0], saved, lambda x: x)
            for g in (first, second, mixed)
        ]
        for x, *three in zip(needs, *grads, strict=True):
            if x is not None and three[0] is not None:
                a, b, both = (as_array(fit(g, x.shape, x.dtype)) for g in three)
                if both != pytest.approx(b - 1.5 * a, rel=1e-7, abs=1e-7, nan_ok=True):
                    raise TableError(f"{formula.place}: the formula is not linear in grad")


def check_has_entry(primitive, entries):
    if primitive.name not in entries:
        code = primitive.kernel.__code__
        raise TableError(f"{code.co_filename}:{code.co_firstlineno}: {primitive.name} has no entry")


@pytest.mark.parametrize("primitive", DIFFERENTIABLE, ids=lambda p: p.name)
def test_entry_exists_and_is_linear(primitive):
    rule = primitive.rule  # Raises on an unknown name.
    check_has_entry(rule.primitive, table())
    calls = sample_calls().get(primitive.name)
    assert calls, f"no operator's samples reach {primitive.name}"
    for operands, params in calls.values():
        check_linear(rule, operands, params)


def test_every_entry_has_a_primitive():
    assert table().keys() <= {primitive.name for primitive in DIFFERENTIABLE}


def test_handwritten_tangents_are_few_and_explained():
    lines = resources.files("dualgrad").joinpath("derivatives.yaml").read_text().splitlines()
    handwritten = [i for i, line in enumerate(lines) if re.match(r"\s+jvp:", line)]
    assert len(handwritten) <= 10
    assert all("#" in lines[i] or "#" in lines[i - 1] for i in handwritten)


def planted(text):
    ((name, entry),) = parse_table(text, "planted.yaml")
    return FormulaRule(PRIMITIVES[name], entry)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("input: grad * cosine(input)", "unknown name 'cosine'"),
        ("x: grad * cos(input)", "there is no operand named 'x'"),
        ("input: grad * (", "'\\(' was never closed"),
    ],
)
def test_malformed_formula_is_named(formula, message):
    with pytest.raises(TableError, match=f"planted.yaml:3: sin: {message}"):
        planted(f"\nsin:\n  {formula}")


@pytest.mark.parametrize("formula", ["grad * grad", "grad + cos(input)", "abs(grad)", "cos(input)"])
def test_nonlinear_formula_is_named(formula):
    with pytest.raises(TableError, match="planted.yaml:2: sin: the formula is not linear"):
        check_linear(planted(f"sin:\n  input: {formula}"), [doubles([1.0, 2.0, 3.0])], ())


def test_missing_entry_is_named():
    with pytest.raises(TableError, match=r"\.py:\d+: sin has no entry"):
        check_has_entry(PRIMITIVES["sin"], {})


def test_missing_derivative_raises_in_both_modes(monkeypatch):
    sine = PRIMITIVES["sin"]
    monkeypatch.setattr(sine, "rule", FormulaRule(sine, Entry("sin")))
    with pytest.raises(NotImplementedError, match="sin has no derivative for 'input'"):
        leaf(1.0).sin().backward()
    with pytest.raises(NotImplementedError, match="sin has no derivative for 'input'"):
        dg.func.jvp(dg.sin, doubles(1.0), doubles(1.0))


@pytest.mark.parametrize("forward", [False, True])
def test_gradcheck_catches_a_wrong_formula(monkeypatch, forward):
    options = {"check_forward_ad": forward, "check_backward_ad": not forward}
    x = leaf([0.3, 1.1])
    assert dg.gradcheck(dg.sin, x, **options)
    monkeypatch.setattr(PRIMITIVES["sin"], "rule", planted("sin:\n  input: -grad * cos(input)"))
    with pytest.raises(dg.gradcheck.GradcheckError):
        dg.gradcheck(dg.sin, x, **options)

"""Count the planted faults that gradcheck catches, and its false alarms, beside PyTorch's.

    python -m benchmarks.gradcheck_mutations [--verbose]

The functions are the operator suite's samples. PyTorch gets each as a custom Function whose
forward and backward run in dualgrad, so both checkers judge the same derivatives, with no options.
"""

import ast
import contextlib
import dataclasses
import sys
import warnings
from collections import Counter, defaultdict

import numpy as np
import torch

import dualgrad as dg
from dualgrad.autograd import transpose
from dualgrad.autograd.formula_rule import FormulaRule
from dualgrad.autograd.table import table
from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.ops.families import Pointwise
from tests.samples import OPS

CASES_PER_DTYPE = 2
MAX_ELEMENTS = 40
EDGES = [edge + side * 1e-8 for edge in (-1, 0, 1) for side in (-1, 1)]
VERBOSE = "--verbose" in sys.argv


@dataclasses.dataclass
class Case:
    name: str
    function: object
    arrays: list

    def leaves(self):
        return [dg.tensor(array, requires_grad=True) for array in self.arrays]

    def gradients(self):
        """One fixed product with the Jacobian, or None if that fails or is not finite."""
        try:
            outputs = self.function(*(leaves := self.leaves()))
            source = dg.Generator()
            seeds = [dg.randn(y.shape, dtype=y.dtype, generator=source) for y in outputs]
            found = pull(outputs, leaves, seeds)
        except Exception:
            return None
        finite = all(x.isfinite().all() for x in (*outputs, *found))
        return np.concatenate([x.numpy().ravel() for x in found]) if finite else None


def pull(outputs, leaves, seeds):
    pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
    results, given = zip(*pairs, strict=True)
    return dg.autograd.grad(results, leaves, given, retain_graph=True, materialize_grads=True)


class Reached(Interpreter):
    """Lists the primitives that a gradient will pass through."""

    def __init__(self):
        super().__init__()
        self.names = []

    def apply(self, primitive, operands, params, grad):
        if primitive.differentiable and any(x.requires_grad for x in operands):
            self.names.append("view_scatter" if primitive.name == "assign" else primitive.name)
        return primitive.bind(operands, params)


def cases_by_primitive():
    """For each primitive, the real and the complex samples that reach it most directly."""
    found = defaultdict(list)
    for op in OPS:
        for letter in sorted(set(op.dtypes) & set("fc")):
            for sample in op.samples(letter):
                variables = sample.variables()

                def function(*values, op=op, sample=sample, variables=variables):
                    outputs = op.outputs(sample.replaced(variables, values))
                    return [y for y in outputs if y.dtype.is_inexact]

                case = Case(str(op), function, [x.numpy().copy() for x in variables])
                size = sum(x.numel() for x in variables)
                if not 1 < size <= MAX_ELEMENTS or case.gradients() is None:
                    continue
                with Reached() as reached:
                    outputs = function(*case.leaves())
                if all(y.dtype in (dg.float64, dg.complex128) and y.numel() for y in outputs):
                    for name in set(reached.names):
                        found[name, letter].append((len(reached.names), case))
    chosen = defaultdict(list)
    for (name, _), cases in sorted(found.items()):
        cases.sort(key=lambda pair: pair[0])
        chosen[name] += [case for _, case in cases[:CASES_PER_DTYPE]]
    return chosen


def passes_dualgrad(case):
    return dg.gradcheck.report(case.function, case.leaves(), raise_exception=False)


def passes_pytorch(case):
    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.leaves = [dg.tensor(x.detach().numpy(), requires_grad=True) for x in inputs]
            ctx.outputs = case.function(*ctx.leaves)
            return tuple(torch.tensor(y.detach().numpy().copy()) for y in ctx.outputs)

        @staticmethod
        def backward(ctx, *grads):
            seeds = [dg.tensor(g.resolve_conj().numpy()) for g in grads]
            return tuple(torch.tensor(g.numpy()) for g in pull(ctx.outputs, ctx.leaves, seeds))

    inputs = [torch.tensor(array, requires_grad=True) for array in case.arrays]
    try:
        return torch.autograd.gradcheck(Wrapped.apply, inputs, raise_exception=False)
    except (RuntimeError, ValueError):  # A step left the function's domain.
        return False


CHECKERS = {"dualgrad": passes_dualgrad, "PyTorch": passes_pytorch}


class Replace(ast.NodeTransformer):
    def __init__(self, position, choose):
        self.position, self.choose = position, choose

    def visit(self, node):
        return self.choose(node) if where(node) == self.position else self.generic_visit(node)


def where(node):
    return type(node), getattr(node, "col_offset", None), getattr(node, "end_col_offset", None)


def mutations(formula, several):
    """The kind and the text of each mutant of a formula."""
    if formula.text == "0":
        return
    for kind, factor in (("Flip the sign", -1), ("Scale by 1.01", 1.01)):
        each = f"[g if g is None else {factor} * g for g in ({formula.text})]"
        yield kind, each if several else f"{factor} * ({formula.text})"
    for node in ast.walk(formula.parse()):
        edits = []
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            edits = [("Drop a term", lambda n: n.left), ("Drop a term", lambda n: n.right)]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "conj":
            edits = [("Drop a conjugate", lambda n: n.func.value)]
        elif isinstance(node, ast.Attribute) and node.attr == "mH":
            edits = [("Drop a conjugate", lambda n: ast.Attribute(n.value, "mT", ast.Load()))]
        for kind, choose in edits:
            yield kind, ast.unparse(Replace(where(node), choose).visit(formula.parse()))


@contextlib.contextmanager
def planted(primitive, entry):
    own, primitive.rule = primitive.rule, FormulaRule(primitive, entry)
    transpose._slot_for.cache_clear()
    try:
        yield
    finally:
        primitive.rule = own
        transpose._slot_for.cache_clear()


def count_catches(chosen):
    """A mutant is a real fault if it changes a gradient by more than 0.2% of its largest entry."""
    counts = defaultdict(Counter)
    for name, cases in chosen.items():
        primitive, entry = PRIMITIVES[name], table()[name]
        pairs = [(case, case.gradients()) for case in cases]
        for position, formula in enumerate(entry.formulas):
            for kind, text in mutations(formula, primitive.variadic or len(formula.operands) > 1):
                formulas = list(entry.formulas)
                formulas[position] = dataclasses.replace(formula, text=text)
                with planted(primitive, dataclasses.replace(entry, formulas=formulas)):
                    affected = [
                        case
                        for case, right in pairs
                        if (wrong := case.gradients()) is not None
                        and abs(wrong - right).max() > 2e-3 * abs(right).max()
                    ]
                    counts[kind]["faults"] += bool(affected)
                    for checker, passes in CHECKERS.items():
                        caught = not all(map(passes, affected))
                        counts[kind][checker] += caught
                        if VERBOSE and affected and not caught:
                            print(f"{checker} misses {formula.place}: {text}")
    return counts


def regimes(chosen):
    """The unmutated cases at each kind of input, wherever their values and gradients are finite."""
    cases = list({id(case): case for cases in chosen.values() for case in cases}.values())

    def moved(case, move):
        return dataclasses.replace(case, arrays=[np.asarray(move(x)) for x in case.arrays])

    unary = [
        cases[-1]
        for name, cases in chosen.items()
        if isinstance(PRIMITIVES[name].family, Pointwise) and len(cases[-1].arrays) == 1
    ]
    candidates = {
        "Ordinary": cases,
        "Huge (times 1e8)": [moved(case, lambda x: x * 1e8) for case in cases],
        "Tiny (times 1e-8)": [moved(case, lambda x: x * 1e-8) for case in cases],
        "1e-8 from -1, 0 or 1": [
            moved(case, lambda x, edge=edge: np.full_like(x, edge))
            for case in unary
            for edge in EDGES
        ],
    }
    return {k: [c for c in cases if c.gradients() is not None] for k, cases in candidates.items()}


def count_alarms(chosen):
    counts = defaultdict(Counter)
    for regime, cases in regimes(chosen).items():
        counts[regime]["functions"] = len(cases)
        for case in cases:
            counts[regime]["PyTorch"] += not passes_pytorch(case)
            report = passes_dualgrad(case)
            if not report:
                excused = report.error.cause in ("kink", "precision")
                counts[regime]["dualgrad, cannot check" if excused else "dualgrad"] += 1
                if VERBOSE:
                    print(regime, case.name, case.arrays[0].ravel()[:2], report)
    return counts


def show(title, counts, columns):
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row, found in counts.items():
        print(f"| {row} | {' | '.join(str(found[column]) for column in columns)} |")


def main():
    warnings.simplefilter("ignore")
    chosen = cases_by_primitive()
    print(f"{len(chosen)} of the table's {len(table())} entries are reached by a small sample")
    show("Mutation", count_catches(chosen), ["faults", *CHECKERS])
    show(
        "Inputs",
        count_alarms(chosen),
        ["functions", "dualgrad", "dualgrad, cannot check", "PyTorch"],
    )


if __name__ == "__main__":
    main()

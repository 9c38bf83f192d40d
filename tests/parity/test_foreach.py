"""Every `_foreach` operator beside PyTorch's, with each kind of argument that it takes."""

import numpy as np
import pytest
import torch

import dualgrad as dg
from tests.helpers import assert_close

SHAPES = [(2, 3), (), (4,)]
UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc""".split()  # noqa: SIM905
#: "list" is a list of tensors, "one" a 0-d tensor, and "vector" has a number for each tensor.
SECOND = [("list",), (0.4,), ([0.3, 2, 0.6],)]
THIRD = [("list", "list", *value) for value in [(), (0.4,), ([0.3, 2, 0.6],), ("vector",)]]
PAIRED = {
    **{name: [()] for name in UNARY},
    **dict.fromkeys(("sub", "pow", "clamp_min", "clamp_max", "maximum", "minimum"), SECOND),
    **{name: [*SECOND, ("one",)] for name in ("add", "mul", "div")},
    "lerp": [("list", *weight) for weight in SECOND],
}
CALLS = {
    **{f"_foreach_{name}{end}": calls for name, calls in PAIRED.items() for end in ("", "_")},
    "_foreach_addcmul": THIRD,
    "_foreach_addcmul_": THIRD,
    "_foreach_addcdiv": THIRD,
    "_foreach_addcdiv_": THIRD,
    "_foreach_copy_": [("list",)],
    "_foreach_zero_": [()],
    "_foreach_clone": [()],
    "_foreach_max": [()],
    "_foreach_norm": [(), (1,), (3,), (np.inf,)],
}
NO_ORACLE_FOR_GRADIENTS = (
    "_foreach_addc",
    "_foreach_copy_",
    "_foreach_maximum_",
    "_foreach_minimum_",
)


def run(library, name, kinds, **kwargs):
    """The results, the first list afterwards, and the gradients of the tensors in every list."""
    rng, leaves = np.random.default_rng(0), []
    tracked = not name.startswith(NO_ORACLE_FOR_GRADIENTS)

    def make(kind):
        if kind == "list":
            made = [
                library.tensor(rng.uniform(0.1, 0.9, s)).requires_grad_(tracked) for s in SHAPES
            ]
            leaves.extend(made)
            return [x.clone() for x in made]
        if kind in ("one", "vector"):
            return library.tensor(rng.uniform(0.1, 0.9, () if kind == "one" else len(SHAPES)))
        return kind

    args = [make(kind) for kind in kinds]
    results = getattr(library, name)(*args, **kwargs)
    if not tracked:
        return list(results), args[0]
    loss = sum((y + 1).square().sum() for y in results)
    grads = library.autograd.grad(loss, leaves, allow_unused=True)
    grads = [x * 0 if g is None else g for g, x in zip(grads, leaves, strict=True)]
    return list(results), args[0], grads


def test_every_name_is_covered():
    assert {name for name in vars(dg) if name.startswith("_foreach_")} == set(CALLS)


@pytest.mark.parametrize("name", CALLS)
def test_values_writes_and_gradients(name):
    for kinds in CALLS[name]:
        assert_close(run(dg, name, ("list", *kinds)), run(torch, name, ("list", *kinds)), 1e-8)


@pytest.mark.parametrize(
    ("name", "kinds", "kwargs"),
    [
        ("_foreach_pow", (2.5, "list"), {}),
        ("_foreach_add_", ("list", "list"), {"alpha": -0.5}),
        ("_foreach_addcmul_", ("list", "list", "list"), {"value": 0.3}),
        ("_foreach_addcdiv", ("list", "list", "list"), {"scalars": [1, 2, 3]}),
        ("_foreach_lerp", ("list", "list"), {"weight": [0.1, 0.5, 0.9]}),
        ("_foreach_norm", ("list",), {"ord": 1}),
    ],
)
def test_other_spellings(name, kinds, kwargs):
    assert_close(run(dg, name, kinds, **kwargs), run(torch, name, kinds, **kwargs))


@pytest.mark.parametrize(
    "name", [name for name in CALLS if name.startswith(NO_ORACLE_FOR_GRADIENTS)]
)
def test_gradients_that_pytorch_lacks(name):
    def function(*tensors):
        return getattr(dg, name)(*([x.clone()] for x in tensors))[0]

    count = 1 + len(CALLS[name][0])
    leaves = [(dg.rand(3, dtype=dg.float64) + 0.5).requires_grad_() for _ in range(count)]
    assert dg.gradcheck(function, leaves, check_forward_ad=True)


@pytest.mark.parametrize("library", [dg, torch])
def test_lists_must_match(library):
    x = library.ones(2)
    for args in (([], 1), ([x, x], [x]), ([x], [1, 2])):
        with pytest.raises(RuntimeError):
            library._foreach_add_(*args)
    with pytest.raises(TypeError):
        library._foreach_neg(x)
    assert x.tolist() == [1, 1]

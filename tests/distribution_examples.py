"""One batch of every distribution, which can be built in either library."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Example:
    name: str
    #: From `library.distributions` and tensors of numbers between 0.2 and 3, of these shapes.
    make: Callable
    shapes: tuple

    def __str__(self):
        return self.name

    def parameters(self, library, seed=0):
        rng = np.random.default_rng(seed)
        return [library.tensor(rng.uniform(0.2, 3, shape)) for shape in self.shapes]

    def build(self, library, seed=0):
        """The distribution, and the leaves that it depends on."""
        leaves = [x.requires_grad_() for x in self.parameters(library, seed)]
        return self.make(library.distributions, *leaves), leaves


def _gram(x):
    return x.tril() @ x.tril().mT + x.diagonal(0, -2, -1).diag_embed()


ONE, TWO = ((2, 3),), ((2, 1), (3,))
EXAMPLES = [
    Example("Normal", lambda d, a, b: d.Normal(a - 1, b), TWO),
    Example("LogNormal", lambda d, a, b: d.LogNormal(a - 1, b / 6), TWO),
    Example("Uniform", lambda d, a, b: d.Uniform(a / 4 - 0.1, a / 4 + b / 8), TWO),
    Example("Exponential", lambda d, a: d.Exponential(a), ONE),
    Example("Gamma", lambda d, a, b: d.Gamma(a, b), TWO),
    Example("Beta", lambda d, a, b: d.Beta(a, b), TWO),
    Example("Dirichlet", lambda d, a: d.Dirichlet(a), ONE),
    Example("Bernoulli-probs", lambda d, a: d.Bernoulli(a / 3.2), ONE),
    Example("Bernoulli-logits", lambda d, a: d.Bernoulli(logits=a - 1), ONE),
    Example("Categorical-probs", lambda d, a: d.Categorical(a), ONE),
    Example("Categorical-logits", lambda d, a: d.Categorical(logits=a), ONE),
    Example("Poisson", lambda d, a: d.Poisson(a), ONE),
    Example(
        "MultivariateNormal-covariance",
        lambda d, a, b: d.MultivariateNormal(a, _gram(b)),
        ((2, 3), (3, 3)),
    ),
    Example(
        "MultivariateNormal-precision",
        lambda d, a, b: d.MultivariateNormal(a, None, _gram(b)),
        ((3,), (2, 3, 3)),
    ),
    Example(
        "MultivariateNormal-factor",
        lambda d, a, b: d.MultivariateNormal(a, scale_tril=b.tril()),
        ((2, 3), (2, 1, 3, 3)),
    ),
    Example("Independent", lambda d, a, b: d.Independent(d.Normal(a, b), 1), TWO),
]

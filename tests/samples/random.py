_FUNCTIONS = "rand randn randint randperm rand_like randn_like randint_like normal bernoulli"
_FUNCTIONS += " binomial poisson multinomial _standard_gamma _sample_dirichlet"
_FILLS = "uniform_ normal_ log_normal_ exponential_ cauchy_ geometric_ bernoulli_ random_"
ELSEWHERE = dict.fromkeys(
    [*_FUNCTIONS.split(), *(f"Tensor.{name}" for name in _FILLS.split())], "ops/test_random.py"
)

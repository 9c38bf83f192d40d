ELSEWHERE = dict.fromkeys(
    ["rand", "randn", "randint", "randperm", "Tensor.uniform_", "Tensor.normal_"],
    "ops/test_random.py",
)

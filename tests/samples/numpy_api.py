import dualgrad.numpy_api  # noqa: F401

ELSEWHERE = dict.fromkeys(
    ["Tensor.__array_ufunc__", "Tensor.__array_function__"], "numpy_api/test_protocols.py"
)

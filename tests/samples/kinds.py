"""Sparse, nested and quantized tensors are no arrays, so samples do not suit them."""

ELSEWHERE = {
    f"Tensor.is_{kind}": "kinds/test_compound.py"
    for kind in ("sparse", "sparse_csr", "nested", "quantized")
}

"""What sparse, nested and quantized tensors have in common."""

import dualgrad as dg


def test_a_dense_tensor_is_of_no_other_kind():
    x = dg.ones(2)
    assert not (x.is_sparse or x.is_sparse_csr or x.is_nested or x.is_quantized)

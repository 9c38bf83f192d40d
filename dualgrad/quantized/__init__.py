"""Quantized tensors and fake quantization, whose names are at the top level of `dualgrad`.

See Note [Compound tensors].
"""

from dualgrad.quantized import members as members

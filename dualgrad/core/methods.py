"""The operators, as methods of `Tensor`."""


class TensorMethods:
    """`ops.registry` derives the methods from the operators; `methods.pyi` lists them."""

    __slots__ = ()

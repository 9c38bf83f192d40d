"""Tables of learnt vectors."""

from __future__ import annotations

from typing import Any, Self

from dualgrad import functional as F
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType
from dualgrad.functional.embeddings import padding_row
from dualgrad.nn import init
from dualgrad.nn.layers.base import Applies, parameter, unusual
from dualgrad.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]

#: The settings that `repr` shows unless they have these values.
_USUAL = {"max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}


class _Table(Applies):
    def __init__(
        self,
        shape: tuple[int, int],
        weight: Tensor | None,
        device: Device | None,
        dtype: DType | None,
        padding_idx: int | None,
        **settings: Any,
    ) -> None:
        name = type(self).__name__
        super().__init__(padding_idx=padding_row(name, padding_idx, shape[0]), **settings)
        self.num_embeddings, self.embedding_dim = shape
        if weight is None:
            self.weight = parameter(*shape, device=device, dtype=dtype)
            self.reset_parameters()
        elif weight.shape == shape:
            self.weight = Parameter(weight, weight.dtype.is_inexact)
        else:
            raise AssertionError(
                f"{name}: needs a weight of shape {shape}, got {weight._data.shape}"
            )

    def reset_parameters(self) -> None:
        """Draw the rows from the standard normal distribution; that of padding is zero."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    @classmethod
    def _holding(cls, embeddings: Tensor, freeze: bool, *args: Any, **settings: Any) -> Self:
        if embeddings.ndim != 2:
            raise AssertionError(
                f"{cls.__name__}.from_pretrained: needs a matrix, got {embeddings._data.shape}"
            )
        make: Any = cls
        layer: Self = make(*embeddings.shape, *args, _weight=embeddings, **settings)
        return layer.requires_grad_(not freeze)

    def _described(self, **usual: Any) -> str:
        settings = [f"{name}={value!r}" for name, value in unusual(self, **usual).items()]
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *settings])


class Embedding(_Table, function=F.embedding):
    """Looks up a learnt vector for each index. `nn.functional.embedding` describes the settings."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        table = (num_embeddings, embedding_dim), _weight, device, dtype, padding_idx
        super().__init__(
            *table,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )
        if _freeze:
            self.requires_grad_(False)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer on the memory of the given rows, which are not trained if `freeze` is set."""
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls._holding(embeddings, freeze, *settings)

    def forward(self, input: Tensor) -> Tensor:
        return self._call(input, self.weight)

    def extra_repr(self) -> str:
        return self._described(padding_idx=None, **_USUAL, sparse=False)


class EmbeddingBag(_Table, function=F.embedding_bag):
    """Pools the learnt vectors of each bag of indices. See `nn.functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        table = (num_embeddings, embedding_dim), _weight, device, dtype, padding_idx
        super().__init__(
            *table,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer on the memory of the given rows, which are not trained if `freeze` is set."""
        leading = embeddings, freeze, max_norm, norm_type, scale_grad_by_freq, mode, sparse
        return cls._holding(
            *leading, include_last_offset=include_last_offset, padding_idx=padding_idx
        )

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self._call(input, self.weight, offsets, per_sample_weights=per_sample_weights)

    def extra_repr(self) -> str:
        return self._described(**_USUAL, mode=None, padding_idx=None)

"""Attention with several heads."""

from __future__ import annotations

import functools

from dualgrad import functional as F
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType
from dualgrad.nn import init
from dualgrad.nn.layers.base import parameter
from dualgrad.nn.layers.linear import Linear
from dualgrad.nn.module import Module

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in several heads, and projects the result.

    Sequences have shape (L, N, features), or (N, L, features) with `batch_first`, or lack N.
    `nn.functional.multi_head_attention_forward` describes the masks and the results.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            error = ValueError if min(embed_dim, num_heads) <= 0 else AssertionError
            raise error(
                f"MultiheadAttention: {embed_dim} features do not split into {num_heads} heads"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        joint = self.kdim == self.vdim == embed_dim
        new = functools.partial(parameter, device=device, dtype=dtype)
        for name, wanted, shape in (
            ("in_proj_weight", joint, (3 * embed_dim, embed_dim)),
            ("q_proj_weight", not joint, (embed_dim, embed_dim)),
            ("k_proj_weight", not joint, (embed_dim, self.kdim)),
            ("v_proj_weight", not joint, (embed_dim, self.vdim)),
            ("in_proj_bias", bias, (3 * embed_dim,)),
            ("bias_k", add_bias_kv, (1, 1, embed_dim)),
            ("bias_v", add_bias_kv, (1, 1, embed_dim)),
        ):
            self.register_parameter(name, new(*shape) if wanted else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for each in self.parameters(recurse=False):
            {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}[each.ndim](each)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        swap = self.batch_first and query.ndim == key.ndim == value.ndim == 3
        if swap:  # One tensor in several roles stays one, so that it is projected in one product.
            swapped = {x: x.transpose(0, 1) for x in dict.fromkeys((query, key, value))}
            query, key, value = swapped[query], swapped[key], swapped[value]
        result, weights = F.multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            in_proj_weight=self.in_proj_weight,
            in_proj_bias=self.in_proj_bias,
            use_separate_proj_weight=self.in_proj_weight is None,
            q_proj_weight=self.q_proj_weight,
            k_proj_weight=self.k_proj_weight,
            v_proj_weight=self.v_proj_weight,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
            attn_mask=attn_mask,
            key_padding_mask=key_padding_mask,
            is_causal=is_causal,
            dropout_p=self.dropout,
            training=self.training,
            out_proj_weight=self.out_proj.weight,
            out_proj_bias=self.out_proj.bias,
            need_weights=need_weights,
            average_attn_weights=average_attn_weights,
        )
        return result.transpose(0, 1) if swap else result, weights

"""Functions that take other arguments at the top level than in `nn.functional`.

A loss's `reduction` is a number here: 0 for none, 1 for the mean and 2 for the sum. The flags that
choose cuDNN in PyTorch have no effect.
"""

from __future__ import annotations

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims
from dualgrad.functional import embeddings, losses, norms
from dualgrad.functional.common import REDUCTIONS, chosen
from dualgrad.functional.losses.ctc import Lengths
from dualgrad.ops.registry import operator


def _named(name: str, reduction: int) -> str:
    chosen(name, "reduction", reduction, 0, 1, 2)
    return REDUCTIONS[reduction]


@operator()
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = 0,
) -> Tensor:
    """The binary cross-entropy of logits. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("binary_cross_entropy_with_logits", reduction)
    return losses.binary_cross_entropy_with_logits(
        input, target, weight, reduction=how, pos_weight=pos_weight
    )


@operator()
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    """A hinge loss on the cosine of two rows. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("cosine_embedding_loss", reduction)
    return losses.cosine_embedding_loss(input1, input2, target, margin, reduction=how)


@operator()
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: int = 0,
    zero_infinity: bool = False,
) -> Tensor:
    """The loss of unaligned sequences. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("ctc_loss", reduction)
    lengths = input_lengths, target_lengths
    return losses.ctc_loss(log_probs, targets, *lengths, blank, how, zero_infinity)


@operator()
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 0
) -> Tensor:
    """A hinge loss on distances. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("hinge_embedding_loss", reduction)
    return losses.hinge_embedding_loss(input, target, margin, reduction=how)


@operator()
def kl_div(
    input: Tensor, target: Tensor, reduction: int = 0, *, log_target: bool = False
) -> Tensor:
    """`target * (log(target) - input)`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("kl_div", reduction)
    return losses.kl_div(input, target, reduction=how, log_target=log_target)


@operator()
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    """A hinge loss on the order of two scores. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("margin_ranking_loss", reduction)
    return losses.margin_ranking_loss(input1, input2, target, margin, reduction=how)


@operator()
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    """Minus the log-likelihood of counts. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("poisson_nll_loss", reduction)
    return losses.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=how)


@operator()
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 0,
) -> Tensor:
    """A hinge loss on two distances. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    how = _named("triplet_margin_loss", reduction)
    return losses.triplet_margin_loss(
        anchor, positive, negative, margin, p, eps, swap, reduction=how
    )


@operator()
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.batch_norm`, with the weight and the bias first."""
    return norms.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


@operator()
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.instance_norm`, with the weight and the bias first."""
    running = running_mean, running_var
    return norms.instance_norm(input, *running, weight, bias, use_input_stats, momentum, eps)


@operator()
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Normalise each sample's groups of channels, then scale and shift each channel."""
    return norms.group_norm(input, num_groups, weight, bias, eps)


@operator()
def layer_norm(
    input: Tensor,
    normalized_shape: Dims,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """Bring the last dimensions to mean 0 and variance 1, then scale and shift each element."""
    return norms.layer_norm(input, normalized_shape, weight, bias, eps)


@operator()
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding`, with the table first. A negative `padding_idx` means none."""
    padding = None if padding_idx < 0 else padding_idx
    return embeddings.embedding(indices, weight, padding, None, 2, scale_grad_by_freq, sparse)


@operator()
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The sum (`mode=0`), mean (1) or maximum (2) of each bag of rows, and three tensors more.

    They are the bag of each index, the size of each bag, and the first row that has each maximum,
    or in the other modes the sizes again.
    """
    chosen("embedding_bag", "mode", mode, 0, 1, 2)
    settings = scale_grad_by_freq, embeddings.BAG_MODES[mode], per_sample_weights
    return embeddings.pooled_bags(
        indices, weight, offsets, None, 2, *settings, include_last_offset, padding_idx, sparse
    )

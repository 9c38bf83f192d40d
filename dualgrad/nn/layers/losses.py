"""Loss functions as layers. `nn.functional` describes their settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dualgrad import functional as F
from dualgrad.core.tensor import Tensor
from dualgrad.functional.common import chosen, reduction_of
from dualgrad.functional.losses.ctc import Lengths
from dualgrad.nn.layers.base import Applies
from dualgrad.nn.layers.pairs import PairwiseDistance

__all__ = [
    "L1Loss", "MSELoss", "SoftMarginLoss", "MultiLabelMarginLoss", "BCELoss",
    "MultiLabelSoftMarginLoss", "MarginRankingLoss", "CosineEmbeddingLoss", "SmoothL1Loss",
    "HuberLoss", "NLLLoss", "CrossEntropyLoss", "BCEWithLogitsLoss", "KLDivLoss", "PoissonNLLLoss",
    "GaussianNLLLoss", "HingeEmbeddingLoss", "MultiMarginLoss", "TripletMarginLoss",
    "TripletMarginWithDistanceLoss", "CTCLoss",
]  # fmt: skip


class _Reducing(Applies):
    def __init__(
        self,
        *,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str,
        **settings: Any,
    ) -> None:
        super().__init__(reduction=reduction_of(reduction, size_average, reduce), **settings)
        for name, value in settings.items():
            if name.endswith("weight"):  # As a buffer, it is saved and converted with the layer.
                delattr(self, name)
                self.register_buffer(name, value)


class _Loss(_Reducing):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._call(input, target)


class _Plain(_Loss):
    """A loss without settings of its own."""

    def __init__(
        self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average=size_average, reduce=reduce, reduction=reduction)


class _Weighted(_Loss):
    """A loss with a weight for each element or class."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            weight=weight, size_average=size_average, reduce=reduce, reduction=reduction
        )


class _PairLoss(_Reducing):
    """A loss on two inputs and a target of 1 or -1."""

    def __init__(
        self,
        margin: float = 0.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            margin=margin, size_average=size_average, reduce=reduce, reduction=reduction
        )

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return self._call(input1, input2, target)


class _TripletLoss(_Reducing):
    def __init__(self, *, margin: float, **settings: Any) -> None:
        if margin <= 0:
            raise ValueError(f"{type(self).__name__}: the margin must be positive, got {margin}")
        super().__init__(margin=margin, **settings)

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return self._call(anchor, positive, negative)


class L1Loss(_Plain, function=F.l1_loss):
    """The absolute error."""


class MSELoss(_Plain, function=F.mse_loss):
    """The squared error."""


class SoftMarginLoss(_Plain, function=F.soft_margin_loss):
    """The logistic loss `log(1 + exp(-target * input))`, for targets of 1 and -1."""


class MultiLabelMarginLoss(_Plain, function=F.multilabel_margin_loss):
    """A hinge loss for several target classes, listed in each row up to its first -1."""


class BCELoss(_Weighted, function=F.binary_cross_entropy):
    """The binary cross-entropy of probabilities."""


class MultiLabelSoftMarginLoss(_Weighted, function=F.multilabel_soft_margin_loss):
    """The binary cross-entropy of logits, averaged over the labels."""


class MarginRankingLoss(_PairLoss, function=F.margin_ranking_loss):
    """A hinge loss on the order of two scores."""


class CosineEmbeddingLoss(_PairLoss, function=F.cosine_embedding_loss):
    """A hinge loss on the cosine of two rows."""


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    """The absolute error, rounded off within `beta` of zero."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        beta: float = 1.0,
    ) -> None:
        super().__init__(size_average=size_average, reduce=reduce, reduction=reduction, beta=beta)


class HuberLoss(_Loss, function=F.huber_loss):
    """Half the squared error up to `delta`, continued in a straight line beyond."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction, delta=delta)


class NLLLoss(_Loss, function=F.nll_loss):
    """Minus the log-probability of each target class."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            weight=weight,
            size_average=size_average,
            ignore_index=ignore_index,
            reduce=reduce,
            reduction=reduction,
        )


class CrossEntropyLoss(_Loss, function=F.cross_entropy):
    """The cross-entropy of logits, for targets that are class indices or probabilities."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            weight=weight,
            size_average=size_average,
            ignore_index=ignore_index,
            reduce=reduce,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    """The binary cross-entropy of logits. `pos_weight` scales the term of target 1."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(
            weight=weight,
            size_average=size_average,
            reduce=reduce,
            reduction=reduction,
            pos_weight=pos_weight,
        )


class KLDivLoss(_Loss, function=F.kl_div):
    """`target * (log(target) - input)`; with "batchmean", the Kullback-Leibler divergence."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        super().__init__(
            size_average=size_average, reduce=reduce, reduction=reduction, log_target=log_target
        )


class PoissonNLLLoss(_Reducing, function=F.poisson_nll_loss):
    """Minus the log-likelihood of counts, given the logarithms of their rates, or the rates."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: bool | None = None,
        eps: float = 1e-8,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            log_input=log_input,
            full=full,
            size_average=size_average,
            eps=eps,
            reduce=reduce,
            reduction=reduction,
        )

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return self._call(log_input, target)


class GaussianNLLLoss(_Reducing, function=F.gaussian_nll_loss):
    """Minus the log-density of the targets, given normal means and variances."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(full=full, eps=eps, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return self._call(input, target, var)


class HingeEmbeddingLoss(_Loss, function=F.hinge_embedding_loss):
    """A distance where the target is 1, and its shortfall from the margin at -1."""

    def __init__(
        self,
        margin: float = 1.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            margin=margin, size_average=size_average, reduce=reduce, reduction=reduction
        )


class MultiMarginLoss(_Loss, function=F.multi_margin_loss):
    """How far the target class is from leading each other by the margin, to the power `p`."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            p=p,
            margin=margin,
            weight=weight,
            size_average=size_average,
            reduce=reduce,
            reduction=reduction,
        )
        chosen("MultiMarginLoss", "p", p, 1, 2)


class TripletMarginLoss(_TripletLoss, function=F.triplet_margin_loss):
    """How far the positive is from being nearer to the anchor than the negative, by the margin."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            margin=margin,
            p=p,
            eps=eps,
            swap=swap,
            size_average=size_average,
            reduce=reduce,
            reduction=reduction,
        )


class TripletMarginWithDistanceLoss(_TripletLoss, function=F.triplet_margin_with_distance_loss):
    """`TripletMarginLoss` for any distance."""

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            distance_function=PairwiseDistance()
            if distance_function is None
            else distance_function,
            margin=margin,
            swap=swap,
            reduction=reduction,
        )


class CTCLoss(_Reducing, function=F.ctc_loss):
    """Minus the log-probability that the frames spell the targets, once repeats and blanks go."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(blank=blank, reduction=reduction, zero_infinity=zero_infinity)

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        return self._call(log_probs, targets, input_lengths, target_lengths)

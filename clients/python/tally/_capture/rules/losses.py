from typing import Any

import torch

from tally._capture.rules.elementwise import clamp, log_sigmoid
from tally._capture.rules.reductions import log_softmax, logsumexp
from tally._capture.rules.table import lowers
from tally._capture.values import (
    Value,
    apply,
    check,
    check_range,
    gather,
    reduce,
    take,
    total,
    where,
)

NONE, MEAN, SUM = range(3)


def reduced(losses: Value, reduction: int, count: "Value | None" = None) -> Value:
    if reduction == NONE:
        return losses
    return total(losses) if reduction == SUM else total(losses) / (count or losses.size)


def by_class(weights: Value, scores: Value) -> Value:
    return weights.reshape([-1] + [1] * (scores.rank - 2))


class Labels:
    """With the classes' dimension, as a size of 1."""

    def __init__(self, scores: Value, labels: Value, weights: Value | None, ignored: int) -> None:
        self.dim = min(scores.rank - 1, 1)
        labels = labels.unsqueeze(self.dim)
        self._is_ignored = apply("equal", labels, ignored)
        self._labels = check_range(where(self._is_ignored, 0, labels), scores.shape[self.dim])
        self.weights = self.counted(1.0 if weights is None else take(weights, 0, self._labels))

    def counted(self, losses: "Value | float") -> Value:
        return where(self._is_ignored, 0.0, losses)

    def of(self, scores: Value) -> Value:
        return gather(scores, self.dim, self._labels)


@lowers("nll_loss_nd", "nll_loss")
def negative_likelihood(
    logs: Value, given: Value, weights: Any = None, reduction: int = MEAN, ignored: int = -100
) -> Value:
    labels = Labels(logs, given, weights, ignored)
    losses = labels.counted(-labels.of(logs) * labels.weights)
    return reduced(losses, reduction, total(labels.weights))


@lowers("cross_entropy_loss", is_costly=True)
def cross_entropy(
    logits: Value,
    target: Value,
    weights: Value | None = None,
    reduction: int = MEAN,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> Value:
    dim = min(logits.rank - 1, 1)
    classes = logits.shape[dim]

    def weighted_logs() -> Value:
        logs = log_softmax(logits, dim)
        return logs if weights is None else logs * by_class(weights, logits)

    if target.element == torch.float32:
        target = target * (1 - smoothing) + smoothing / classes if smoothing else target
        return reduced(-reduce("sum", weighted_logs() * target, [dim]).select(dim, 0), reduction)
    labels = Labels(logits, target, weights, ignored)
    # In this order the gather's gradient is added to the other, which spares a pass.
    own = labels.of(logits)
    losses = (logsumexp(logits, dim) - own) * labels.weights
    if smoothing:
        spread = reduce("sum", weighted_logs(), [dim])
        losses = losses * (1 - smoothing) - spread * (smoothing / classes)
    return reduced(labels.counted(losses).select(dim, 0), reduction, total(labels.weights))


@lowers("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    logits: Value,
    target: Value,
    weights: Value | None = None,
    positive_weights: Value | None = None,
    reduction: int = MEAN,
) -> Value:
    logs = log_sigmoid(logits)
    if positive_weights is not None:
        logs = logs * ((positive_weights - 1) * target + 1)
    losses = (1 - target) * logits - logs
    return reduced(losses if weights is None else losses * weights, reduction)


@lowers("binary_cross_entropy", is_costly=True)
def binary_cross_entropy(
    shares: Value, target: Value, weights: Value | None = None, reduction: int = MEAN
) -> Value:
    """As in PyTorch, the logarithms stop at -100, and the gradient's divisor at 1e-12."""
    fixed = shares.detach()
    for each in (fixed, target.detach()):
        check(apply("equal", each, clamp(each, 0, 1)))
    yes, no = (clamp(each, -100) for each in (apply("log", fixed), apply("log1p", -fixed)))
    slope = ((fixed - target) / clamp((1 - fixed) * fixed, 1e-12)).detach()
    losses = (target - 1) * no - target * yes + (shares - fixed) * slope
    return reduced(losses if weights is None else losses * weights, reduction)

"""What a function for `Job.run` returns: its loss, that one's weight, and any metrics."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tally._errors import UsageError
from tally._patches import replaced

LossFunction = Callable[[Any], Tensor | Mapping[str, Any]]

MEAN = 1  # As ATen numbers its reductions.


class Figures(NamedTuple):
    loss: Tensor
    weight: Tensor | float | None  # Default: the slice's examples.
    metrics: dict[str, Tensor | float]


def figures_of(function: LossFunction, batch: Any) -> Figures:
    """A cross-entropy that is returned as it is weighs as much as its own denominator."""
    means: list[tuple[Tensor, tuple[Any, ...]]] = []

    def noted(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def call(*arguments: Any) -> Tensor:
            result = loss(*arguments)
            if arguments[3] == MEAN:
                means.append((result, arguments))
            return result

        return call

    with ExitStack() as undo:
        for name in ("cross_entropy_loss", "nll_loss_nd"):
            undo.enter_context(replaced(torch._C._nn, name, noted(getattr(torch._C._nn, name))))
        found = function(batch)
    metrics: dict[str, Any] = dict(found) if isinstance(found, Mapping) else {"loss": found}
    loss, weight = metrics.pop("loss", None), metrics.pop("weight", None)
    for name, value in ({"loss": loss} | metrics).items():
        is_number = isinstance(value, int | float) and name != "loss"
        if not (is_number or (isinstance(value, Tensor) and value.numel() == 1)):
            raise UsageError(
                "the function of job.run returns its mean loss, or a dict of single numbers with "
                f"'loss' among them, but '{name}' is not one; of a model's outputs, return .loss"
            )
    assert loss is not None
    for mean, arguments in means:
        if mean is loss and weight is None:
            weight = denominator(*arguments[:5])
    return Figures(loss, weight, metrics)


def denominator(
    scores: Tensor, target: Tensor, weights: Tensor | None, _: int, ignored: int
) -> Tensor | float:
    if target.is_floating_point():
        return target.numel() // scores.shape[min(scores.dim() - 1, 1)]
    counts = target != ignored
    return counts.sum() if weights is None else (weights[target * counts] * counts).sum()

"""A slice's loss and weight, such that a step's mean is the loss that Trainer accumulates.

Trainer has three ways with the batches of a step. If it counts no labels, it takes the mean of
their losses. If it does, it hands each batch the step's count as `num_items_in_batch`, and adds the
losses: that is the mean over labels if the loss divides by the count, and a plain sum if it ignores
it. No lane knows the step's count, so a trial before the loop tells those two apart.
"""

import math
from typing import Any

import torch
from torch import Tensor

from tally import _random
from tally._errors import Warnings
from tally.hf._batches import Batches


class Loss:
    def __init__(self, trainer: Any, batches: Batches) -> None:
        self._trainer, self._batches = trainer, batches
        self._divides_by_count = batches.accumulated > 1 and self._try_counts()

    def of(self, given: tuple[Any, int]) -> dict[str, Tensor | float]:
        """Takes a batch, and how many its step has."""
        batch, batches = given
        count = self._count(batch)
        if count is not None and self._divides_by_count:
            return {"loss": self._compute(batch, count.clamp(min=1)), "weight": count}
        loss = self._compute(batch, count)
        is_added = count is not None or self._trainer.compute_loss_func is not None
        # In a logged loss, a short step weighs as much as any.
        weight = self._batches.accumulated / batches
        return {"loss": loss * batches if is_added else loss, "weight": weight}

    def _count(self, batch: Any) -> Tensor | None:
        count: Tensor | None
        _, count = self._trainer.get_batch_samples(iter([batch]), 1, self._trainer.args.device)
        return count

    def _compute(self, batch: Any, count: Tensor | None) -> Tensor:
        trainer = self._trainer
        inputs = trainer._prepare_inputs(batch)
        with trainer.compute_loss_context_manager():
            loss: Tensor = trainer.compute_loss(trainer.model, inputs, num_items_in_batch=count)
        return loss

    @torch.no_grad()
    def _try_counts(self) -> bool:
        self._trainer.model.eval()  # So that no buffer moves.
        losses = []
        for pretended in (1, 2):
            with _random.Private(0, None).swapped_in():
                batch = self._batches.sample()
                if (count := self._count(batch)) is None:
                    return False
                losses.append(float(self._compute(batch, torch.full_like(count, pretended))))
        if math.isclose(losses[0], 2 * losses[1], rel_tol=1e-4):
            return True
        if math.isclose(losses[0], losses[1], rel_tol=1e-4):
            return False
        Warnings()(
            "only a part of the loss is divided by num_items_in_batch. transformers.Trainer adds "
            "up the rest over a step's batches, and tally takes its mean"
        )
        return True

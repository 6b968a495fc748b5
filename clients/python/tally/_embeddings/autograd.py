"""Joins fetched rows to autograd, as if F.embedding had taken them from the weight."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Takes the gradient of the rows, and their ids. It returns the weight's gradient, if any.
Backward = Callable[[Tensor, Tensor], Tensor | None]


class LookedUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, _: Tensor, ids: Tensor, rows: list[Tensor], back: Backward) -> Tensor:
        context.back = back
        context.save_for_backward(ids)
        return rows[0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None, None]:
        return context.back(gradients[0], *context.saved_tensors), None, None, None


def looked_up(weight: Tensor, ids: Tensor, rows: Tensor, back: Backward) -> Tensor:
    # In a list the rows are no input, so the result is no view, and may be changed in place.
    hidden = [rows.to(weight.device)]
    return LookedUp.apply(weight, ids, hidden, back)  # type: ignore[no-any-return,no-untyped-call]


def is_plain(options: dict[str, Any]) -> bool:
    """Whether F.embedding would give `sparse_gradient`."""
    others = options.get("max_norm") is not None or options.get("scale_grad_by_freq")
    return bool(options.get("sparse")) and not others


def sparse_gradient(rows: int, padding: int | None, gradient: Tensor, ids: Tensor) -> Tensor:
    padding = -1 if padding is None else padding % rows
    found: Tensor = torch.ops.aten.embedding_sparse_backward(gradient, ids, rows, padding, False)
    return found


def is_transformed() -> bool:
    """By torch.func, whose tensors have no memory to look at."""
    return torch._C._are_functorch_transforms_active()

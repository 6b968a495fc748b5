"""The optimizer for large tables that torch.optim lacks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import optim
from torch.optim.optimizer import ParamsT


class RowWiseAdagrad(optim.Optimizer):
    """Adagrad with one accumulator for each row of an embedding: the mean of its squares."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        lr_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "maximize": maximize}
        super().__init__(
            params, defaults | {"initial_accumulator_value": initial_accumulator_value}
        )

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """For a script that runs without a job. In one, the servers take the steps."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                if not state:
                    start = group["initial_accumulator_value"]
                    state |= {"step": 0, "sum": weight.new_full([len(weight), 1], start)}
                gradient = weight.grad.coalesce()
                ids, rows = gradient.indices()[0], gradient.values()
                state["sum"][ids] += rows.square().mean(dim=1, keepdim=True)
                rate = group["lr"] / (1 + state["step"] * group["lr_decay"])
                strides = rows / (state["sum"][ids].sqrt() + group["eps"])
                weight.index_add_(0, ids, strides, alpha=rate if group["maximize"] else -rate)
                state["step"] += 1
        return loss

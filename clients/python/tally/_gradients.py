"""Finds a slice's gradient, and sees to it that the loop does not go on to change it."""

import sys
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn, optim

from tally._errors import UsageError
from tally._optimizer import Optimizers
from tally._patches import overridden
from tally._vectors.layout import Layout, bits

GRAD: Any = Tensor.grad
get_grad, set_grad = GRAD.__get__, GRAD.__set__  # These pass the watch by.
ONLY_A_SLICE = "but it is only one slice's; to clip, give the job clip_grad_norm="


class Gradients:
    def __init__(self, layout: Layout, optimizers: Optimizers) -> None:
        self._layout, self._optimizers = layout, optimizers
        self._found: dict[int, Tensor] = {}  # By entry.
        self._shown: set[int] = set()  # The loop has had these, and `_found` has a copy.
        self._trained = {id(layout.parameters[index]): index for index in layout.trained}
        self._is_watching = False  # From backward to the end of the loop's body.
        for index in layout.trained:
            self._check_hooks(index)

    def clear(self) -> None:
        self._is_watching = False
        for parameter in self._layout.parameters:
            set_grad(parameter, None)

    def backward(self, loss: Tensor, weight: float) -> None:
        """Finds the gradient of the summed loss."""
        parameters, trained = self._layout.parameters, self._layout.trained
        self._found, self._shown = {}, set()
        if any(get_grad(parameters[index]) is not None for index in trained):
            raise UsageError("backward has run already; add the losses, and call only job.backward")
        if weight > 0 and loss.requires_grad:
            torch.autograd.backward(loss, constant(weight, loss.shape, loss.dtype, loss.device))
        for index in trained:
            if (values := get_grad(parameters[index])) is not None:
                self._found[index] = self._densify(index, values) if values.is_sparse else values
        self._is_watching = True

    def zero(self) -> None:
        """In place of a backward pass that has failed, for a loop that goes on to read them."""
        for index in self._layout.trained:
            self._layout.parameters[index].grad = torch.zeros_like(self._layout.parameters[index])

    def watch(self, undo: ExitStack) -> None:
        """A write through `.data` leaves no trace, so this notes which gradients are looked at."""
        undo.enter_context(overridden(nn.Parameter, "grad", property(self._show, self._replace)))

    def _is_watched(self, parameter: Tensor) -> bool:
        return self._is_watching and id(parameter) in self._trained

    def _note(self, parameter: Tensor) -> None:
        index = self._trained[id(parameter)]
        if index not in self._shown:
            self._shown.add(index)
            if index in self._found:
                self._found[index] = self._found[index].clone()

    def _show(self, parameter: Tensor) -> Any:
        if not self._is_watched(parameter):
            return get_grad(parameter)
        if sys._getframe(1).f_code.co_name == "zero_grad":  # It is harmless, and needs no copy.
            set_grad(parameter, None)
        else:
            self._note(parameter)
        return get_grad(parameter)

    def _replace(self, parameter: Tensor, values: Tensor | None) -> None:
        if self._is_watched(parameter):
            self._note(parameter)
        set_grad(parameter, values)

    def take(self) -> dict[int, Tensor]:
        """Returns them by entry, once the loop's body has ended."""
        self._is_watching = False
        found, self._found = self._found, {}
        if not self._shown:
            return found
        left = {index: self._layout.parameters[index].grad for index in self._layout.trained}
        if all(values is None or not values.to_dense().any() for values in left.values()):
            return found  # As zero_grad would leave them.
        for index in sorted(self._shown):
            before, after = found.get(index), left[index]
            if before is None or after is None:
                is_same = before is after
            else:
                is_same = torch.equal(bits(before), bits(after.to_dense()))
            if not is_same:
                name = self._layout.entries[index].name
                raise UsageError(
                    f"the gradient of '{name}' is changed after backward, {ONLY_A_SLICE}"
                )
        return found

    def _densify(self, index: int, values: Tensor) -> Tensor:
        entry = self._layout.entries[index]
        group = entry.description["group"] - 1
        optimizer = self._optimizers.owners[group]
        kind = type(optimizer).__name__
        if not isinstance(optimizer, optim.SGD | optim.Adagrad):
            problem = f"{kind} does not support sparse gradients"
        elif self._optimizers.param_groups[group]["weight_decay"]:
            problem = f"{kind}'s weight_decay is not compatible with sparse gradients"
        else:
            return values.to_dense()
        raise UsageError(f"{problem}, and '{entry.name}' has one; give its module sparse=False")

    def _check_hooks(self, index: int) -> None:
        """Only a linear hook, such as a mask, does to a sum of slices what it does to each."""
        parameter = self._layout.parameters[index]
        for hook in list((parameter._backward_hooks or {}).values()):
            small, large = (hook(torch.full_like(parameter, value)) for value in (1, -(2.0**20)))
            if small is None and large is None:
                continue
            if small is None or large is None or not torch.allclose(small * -(2.0**20), large):
                name = self._layout.entries[index].name
                raise UsageError(
                    f"a hook on '{name}' does more than scale its gradient, {ONLY_A_SLICE}"
                )


@lru_cache(maxsize=8)
def constant(value: float, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full(shape, value, dtype=dtype, device=device)

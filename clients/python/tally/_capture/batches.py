"""Takes a batch of any structure apart."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tally._capture.errors import Unsupported
from tally._capture.graph import element_of

PLAIN = (bool, int, float, str, bytes, type(None))


@dataclass
class Parts:
    tensors: list[Tensor] = field(default_factory=list)  # Each once.
    # All else, and the tensors' shapes and types. Batches that agree on it have the same graph.
    outline: list[Hashable] = field(default_factory=list)
    plain: dict[str, Any] = field(default_factory=dict)  # Python's values, by where they are.

    @classmethod
    def of(cls, batch: Any) -> "Parts":
        parts = cls()
        parts._add("batch", batch)
        return parts

    def _add(self, name: str, part: Any) -> None:
        if isinstance(part, Tensor):
            if part.layout != torch.strided or part.is_nested:
                raise Unsupported(f"{name} is a sparse or nested tensor")
            places = [place for place, each in enumerate(self.tensors) if each is part]
            self.tensors += [] if places else [part]
            self.outline.append((name, tuple(part.shape), part.dtype, *places))
            return
        if isinstance(part, PLAIN):
            self.plain[name] = part
            self.outline.append((name, type(part), part))
            return
        if isinstance(part, Mapping):
            members = [(f"{name}[{key!r}]", each) for key, each in part.items()]
        elif isinstance(part, list | tuple):
            members = [(f"{name}[{place}]", each) for place, each in enumerate(part)]
        elif hasattr(part, "__dict__"):
            members = [(f"{name}.{key}", each) for key, each in vars(part).items()]
        else:
            raise Unsupported(f"{name} is a {type(part).__name__}, and not a tensor")
        self.outline.append((name, type(part).__name__))
        for member in members:
            self._add(*member)

    def of_kind(self, *, floats: bool) -> list[Tensor]:
        """Those of the graph's `input`, or of its `tokens`, in the order that they have there."""
        return [
            each
            for each in self.tensors
            if each.numel() and (element_of(each.dtype) == torch.float32) == floats
        ]


def copy_of(batch: Any) -> Any:
    """For a function that may change it. Each tensor has all of its storage to itself."""
    clones = {id(each): each.detach().clone() for each in Parts.of(batch).tensors}
    return copy.deepcopy(batch, clones)

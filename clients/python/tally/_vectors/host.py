"""The weights and gradients of a model on the CPU, which computes on the shared vectors."""

from functools import cache

import torch
from torch import Tensor

from tally._vectors.layout import Contents, SharedVectors, bits
from tally._vectors.pages import CopiedPages

SOLE_OWNER = 2  # References to a storage: its tensor's, and that of the object that asks.


class HostVectors:
    """`private` maps the same vectors as `shared`, but a write there copies its page."""

    def __init__(self, contents: Contents, shared: SharedVectors, private: SharedVectors) -> None:
        self._contents, self._offsets = contents, shared.offsets
        self._views = cache(shared.views)
        private.map = cache(private.map)
        self._private, self._private_views = private, cache(private.views)
        self._pages = CopiedPages()
        self._weights = 0
        # A view that the script has made before the loop must go on showing the weights.
        self._viewed = {index for index, each in enumerate(contents.weights) if has_views(each)}
        self._is_fresh = False

    def load(self, weights: int, *, with_frozen: bool = True) -> None:
        """Frozen ones cost nothing here, so they always come."""
        self._weights, self._is_fresh = weights, True
        views = self._private_views(weights)
        for index, parameter in enumerate(self._contents.weights):
            if index in self._viewed:
                parameter.data.copy_(views[index])
            else:
                parameter.data = views[index]
        for index, buffer in self._contents.saved_buffers.items():
            buffer.start.copy_(views[index])

    def reload(self) -> None:
        """Undoes all writes."""
        self._pages.discard(self._private.map(self._weights))
        self.load(self._weights)

    def written(self, *, thorough: bool = False) -> list[int]:
        """The parameters that have changed, or if none has, those beside a write that did nothing.

        Unless it is `thorough`, it compares those that lie apart only once after each load.
        """
        suspects = sorted(self._viewed) if thorough or self._is_fresh else []
        self._is_fresh = False
        pages = self._pages.within(self._private.map(self._weights))
        if pages == [] and not suspects:
            return []
        beside = [
            index
            for index, entry in enumerate(self._contents.entries[: len(self._contents.weights)])
            if pages is None or self._pages.overlap(pages, self._offsets[index], entry.size)
        ]
        views, parameters = self._views(self._weights), self._contents.weights
        changed = [
            index
            for index in suspects + beside
            if not torch.equal(bits(parameters[index].data), bits(views[index]))
        ]
        return changed if changed or pages is None else beside

    def changed_buffers(self) -> list[int]:
        return [
            index
            for index, buffer in self._contents.saved_buffers.items()
            if not torch.equal(bits(buffer.value()), bits(buffer.start))
        ]

    def store(self, found: dict[int, Tensor], gradient: int) -> None:
        views = self._views(gradient)
        for index, values in found.items():
            views[index].copy_(values)

    def synchronize(self) -> None:
        """Nothing is under way."""

    def close(self) -> None:
        """Gives the parameters memory of their own again."""
        for index, parameter in enumerate(self._contents.weights):
            if index not in self._viewed:
                parameter.data = parameter.data.clone()


def has_views(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > SOLE_OWNER

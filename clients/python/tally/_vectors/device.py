"""The weights and gradients of a model on a GPU, in flat vectors that move in large copies."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from tally._vectors import cuda
from tally._vectors.layout import Contents, SharedVectors, bits
from tally._vectors.transfers import Transfers, round_up

WORD = 8  # Bytes.


class Vector(NamedTuple):
    data: Tensor  # Bytes.
    tensors: dict[int, Tensor]  # Those that are not frozen, by entry.
    floats: dict[int, Tensor]  # Those that go up the sum tree, flat, and as it sees them.


class DeviceVectors:
    """The model keeps its own tensors, so that cuDNN's packed weights and the like stay valid."""

    def __init__(self, contents: Contents, shared: SharedVectors, device: torch.device) -> None:
        self._contents, self._shared, self._device = contents, shared, device
        self._transfers = Transfers(shared, device)
        self._buffers = BufferWatch(contents, device)
        self._weights = self._new_vector()
        self._at = 0
        self._checked = [i for i, each in enumerate(contents.weights) if each.is_floating_point()]
        self._lengths = torch.empty(0)
        self._is_fresh = False
        self._sums: dict[int, Vector] = {}
        self._spare: list[Vector] = []

    @torch.no_grad()
    def load(self, weights: int, *, with_frozen: bool) -> None:
        starts = [buffer.start for buffer in self._contents.saved_buffers.values()]
        targets = self._contents.weights + starts
        if with_frozen:
            for index, view in enumerate(self._shared.views(weights)):
                if self._contents.entries[index].frozen:
                    targets[index].copy_(view)
        self._transfers.upload(weights, self._weights.data)
        copy_all((targets[index], view) for index, view in self._weights.tensors.items())
        self._at, self._lengths, self._is_fresh = weights, self._measure(), True

    def reload(self) -> None:
        """Undoes all writes."""
        self.load(self._at, with_frozen=True)

    def _measure(self) -> Tensor:
        parameters = [self._contents.weights[index].data for index in self._checked]
        return torch.stack(torch._foreach_norm(parameters)) if parameters else torch.empty(0)

    def written(self, *, thorough: bool = False) -> list[int]:
        """The parameters whose length has changed. Unless `thorough`, it looks once for a load."""
        if not (self._checked and (thorough or self._is_fresh)):
            return []
        self._is_fresh = False
        differ = (bits(self._measure()) != bits(self._lengths)).view(len(self._checked), -1).any(1)
        return [
            index for index, differs in zip(self._checked, differ.tolist(), strict=True) if differs
        ]

    def changed_buffers(self) -> list[int]:
        return self._buffers.changed()

    def store(self, found: dict[int, Tensor], gradient: int) -> None:
        vector = self._gather(found)
        self._transfers.download(vector.data, gradient)
        self._spare.append(vector)

    def keep(self, found: dict[int, Tensor], number: int, examples: int) -> None:
        """Makes a slice's results a leaf of the sum tree, as the worker does after `store`."""
        self._sums[number] = vector = self._gather(found)
        roles = defaultdict(list)
        for index, floats in vector.floats.items():
            roles[self._contents.entries[index].role if index in found else "absent"].append(floats)
        if statistics := roles["statistic"]:
            torch._foreach_mul_(statistics, examples)
        if zeros := roles["counter"] + roles["absent"]:
            torch._foreach_zero_(zeros)
        if absent := roles["absent"]:
            torch._foreach_neg_(absent)  # Only -0.0 leaves every sum as it is.

    def add(self, left: int, right: int, *, rounded: bool) -> None:
        total, addend = (self._sums[each].data.view(torch.float32) for each in (left, right))
        if rounded:
            total.copy_(total.bfloat16().add_(addend.bfloat16()))
        else:
            total.add_(addend)

    def write(self, number: int, gradient: int) -> None:
        self._transfers.download(self._sums[number].data, gradient)

    def drop(self, number: int) -> None:
        self._spare.append(self._sums.pop(number))

    def synchronize(self) -> None:
        cuda.synchronize(self._device)

    def close(self) -> None:
        self.synchronize()
        self._transfers.close()

    def _gather(self, found: dict[int, Tensor]) -> Vector:
        vector = self._spare.pop() if self._spare else self._new_vector()
        copy_all((vector.tensors[index], values) for index, values in found.items())
        return vector

    def _new_vector(self) -> Vector:
        data = torch.zeros(self._transfers.size, dtype=torch.uint8, device=self._device)
        vector = Vector(data, {}, {})
        for index, offset in self._transfers.offsets.items():
            entry = self._contents.entries[index]
            vector.tensors[index] = entry.view(data[offset:])
            if entry.role != "discrete":
                vector.floats[index] = data.narrow(0, offset, entry.size).view(torch.float32)
        return vector


class BufferWatch:
    """Finds the buffers that a slice has changed, with one wait for the device.

    It moves every saved buffer's `start` into one flat vector, to compare that with another.
    """

    def __init__(self, contents: Contents, device: torch.device) -> None:
        self._buffers = contents.saved_buffers
        entries = [contents.entries[index] for index in self._buffers]
        bounds = list(accumulate((round_up(entry.size, WORD) for entry in entries), initial=0))
        before, after = torch.zeros(2, bounds[-1], dtype=torch.uint8, device=device)
        self._before, self._after = before, after
        self._values = []
        for buffer, entry, offset in zip(self._buffers.values(), entries, bounds, strict=False):
            buffer.start = entry.view(before[offset:])
            self._values.append(entry.view(after[offset:]))
        self._last_words = torch.tensor([end // WORD - 1 for end in bounds[1:]], device=device)

    def changed(self) -> list[int]:
        if not self._buffers:
            return []
        copy_all(zip(self._values, (each.value() for each in self._buffers.values()), strict=True))
        differ = self._before.view(torch.int64) != self._after.view(torch.int64)
        counts = [0, *differ.cumsum(0)[self._last_words].tolist()]
        return [index for i, index in enumerate(self._buffers) if counts[i + 1] > counts[i]]


def copy_all(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Copies each pair's second to its first. On a GPU that is a few launches for each type."""
    groups = defaultdict(list)
    for target, source in pairs:
        groups[target.dtype].append((target, source))
    for group in groups.values():
        targets, sources = zip(*group, strict=True)
        torch._foreach_copy_(targets, sources)

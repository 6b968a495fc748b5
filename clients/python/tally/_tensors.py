"""Gives a model each slice's weights and buffers, and takes what the slice has left in it."""

import base64
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tally._changes import Changes
from tally._errors import UsageError, some
from tally._vectors.device import DeviceVectors, copy_all
from tally._vectors.host import HostVectors
from tally._vectors.layout import MOST_DISCRETE_BYTES, Contents, Layout, SharedVectors, bits
from tally._vectors.own import own_vector


class Tensors:
    def __init__(self, model: nn.Module, layout: Layout) -> None:
        self._model, self._layout = model, layout
        self._parameters = layout.parameters
        entries = layout.entries[: len(layout.weights)] + layout.left_out.entries
        self._names = [entry.name for entry in entries]  # Of those.
        self.device = next(
            (each.device for each in self._parameters if not shares_memory(each)), None
        )
        self.vectors: HostVectors | DeviceVectors  # Once it is placed.
        self._left_out: HostVectors | DeviceVectors | None = None
        self._stamp: int | None = None
        self._may_be_own = True
        self._marks: list[tuple[int, int, bool]] = []
        self._members = [
            members.values()
            for module in model.modules()
            for members in (module._parameters, module._modules)
            if members
        ]
        self._structure = self._read_structure()
        self._all_parameters = dict(model.named_parameters())

    def place(self, map_vector: Callable[..., mmap.mmap], offsets: list[int], at: int) -> None:
        """Learns where each tensor lies in a vector, and writes the first weights to one."""
        self.vectors = self._place(self._layout, map_vector, offsets, at)
        if (left_out := self._layout.left_out).entries:
            self._left_out = self._place(left_out, *own_vector(left_out.entries), at=0)

    def _place(
        self, contents: Contents, map_vector: Callable[..., mmap.mmap], offsets: list[int], at: int
    ) -> HostVectors | DeviceVectors:
        shared = SharedVectors(contents.entries, offsets, map_vector)
        for view, entry in zip(shared.views(at), contents.entries, strict=True):
            view.copy_(entry.tensor.detach())
        if self.device is not None:
            return DeviceVectors(contents, shared, self.device)
        private = SharedVectors(shared.entries, offsets, partial(map_vector, private=True))
        return HostVectors(contents, shared, private)

    def begin_slice(self, weights: int, stamp: int, *, may_be_own: bool) -> None:
        """The first step's weights `may_be_own`: this worker's, which need not be the servers'."""
        if stamp != self._stamp:
            self.vectors.load(weights, with_frozen=may_be_own or self._may_be_own)
            if self._left_out:
                self._left_out.load(0, with_frozen=False)
            self._may_be_own = may_be_own
            self._stamp = stamp
            self._marks = self._mark()
        if self._layout.buffers:
            self._restore_buffers()

    @torch.no_grad()
    def _restore_buffers(self) -> None:
        copy_all((buffer.tensor, buffer.start) for buffer in self._layout.buffers)
        for buffer in self._layout.buffers:
            buffer.reinstate()

    def _mark(self) -> list[tuple[int, int, bool]]:
        return [(each.data_ptr(), each._version, each.requires_grad) for each in self._parameters]

    def _read_structure(self) -> list[int]:
        return list(map(id, chain.from_iterable(self._members)))

    def check_untouched(self) -> None:
        if self._read_structure() != self._structure:
            self._check_same_parameters()
        if (marks := self._mark()) != self._marks:
            self._explain(marks)
        if written := self._find_written():
            raise self._written(written)

    def _find_written(self, *, thorough: bool = False) -> list[int]:
        written = self.vectors.written(thorough=thorough)
        if self._left_out:
            first = len(self._layout.weights)
            written += [first + index for index in self._left_out.written(thorough=thorough)]
        return written

    def _check_same_parameters(self) -> None:
        """A forward pass may make modules anew, so long as they have no parameters."""
        now = dict(self._model.named_parameters())
        for name in [*self._all_parameters, *now]:
            if now.get(name) is not self._all_parameters.get(name):
                raise UsageError(
                    f"the loop adds, replaces or removes the weight '{name}'; finish the model "
                    "before the loop, or use a job for each stage"
                )

    def _explain(self, marks: list[tuple[int, int, bool]]) -> None:
        for index, (before, after) in enumerate(zip(self._marks, marks, strict=True)):
            name = self._names[index]
            if after[0] != before[0]:
                raise UsageError(
                    f"'{name}' was moved or converted in the loop, or given other .data, and only "
                    "the servers may change a weight; call .to() before the loop"
                )
            if after[1] != before[1]:
                raise self._written([index])
            if after[2] != before[2]:
                raise UsageError(
                    f"'{name}' was frozen or thawed in the loop; use a job for each stage"
                )

    def _written(self, indices: list[int]) -> UsageError:
        names = [self._names[index] for index in indices]
        beside = f" (or one beside it: {some(names[1:])})" if names[1:] else ""
        return UsageError(
            f"the loop changes the weight '{names[0]}' in place{beside}, and only the servers may; "
            "remove what does, such as clamp_(), a second optimizer or an Embedding's max_norm. To "
            "bound a weight, clamp it in forward"
        )

    @contextmanager
    def switched(self, there: Callable[[], object], back: Callable[[], object]) -> Iterator[None]:
        """For a model whose eval() may change weights, if its train() undoes that."""
        there()
        written = self._find_written(thorough=True)
        yield
        back()
        if not written:
            return
        left = [self._parameters[index].detach().clone() for index in written]
        self.vectors.reload()
        if self._left_out:
            self._left_out.reload()
        self._marks = self._mark()
        for index, values in zip(written, left, strict=True):
            # Taking something out again leaves rounding behind.
            rounding = 64 * torch.finfo(values.dtype).eps * values.abs().max().clamp(min=1)
            if (values - self._parameters[index].data).abs().max() > rounding:
                raise self._written([index])

    def changed_buffers(self, changes: Changes) -> dict[int, Tensor]:
        """Returns the floats by entry, and adds the integers to `changes`."""
        found, counters = {}, []
        # The mean of a constant would not be that constant, so an unchanged buffer is absent.
        for index in self.vectors.changed_buffers():
            entry, buffer = self._layout.entries[index], self._layout.saved_buffers[index]
            if entry.frozen:
                raise UsageError(
                    f"the buffer '{entry.name}' changes, but it is {entry.tensor.dtype}; the "
                    f"servers keep float32 buffers, and without staleness integers of up to "
                    f"{MOST_DISCRETE_BYTES >> 10} KiB. Make it one of those"
                )
            if entry.role == "discrete":
                changes.writes[index] = write_between(buffer.start, buffer.value())
                continue
            found[index] = buffer.value()
            if entry.role == "counter":
                counters.append(index)
        if counters:
            starts = [self._layout.saved_buffers[index].start for index in counters]
            counts = torch.stack(starts + [found[index] for index in counters]).tolist()
            for index, start, end in zip(counters, counts, counts[len(counters) :], strict=False):
                changes.increments[index] = end - start
        return found

    def absent(self, found: set[int]) -> list[int]:
        entries = self._layout.entries
        return [i for i, each in enumerate(entries) if i not in found and not each.frozen]

    def detach(self) -> None:
        if hasattr(self, "vectors"):
            self.vectors.close()
            del self.vectors  # The job outlives its loop, and a GPU's memory is scarce.
        if self._left_out:
            self._left_out.close()
            self._left_out = None


def write_between(start: Tensor, end: Tensor) -> dict[str, Any]:
    """A Write of proto/totals.proto: the bytes from the first that differs to the last."""
    before, after = bits(start).cpu(), bits(end).cpu()
    first, last = (before != after).nonzero()[[0, -1], 0].tolist()
    data = bytes(after[first : last + 1].tolist())
    return {"offset": first, "data": base64.b64encode(data).decode()}


def shares_memory(parameter: Tensor) -> bool:
    """Whether it can lie in the shared vector itself. On any other device it is a copy."""
    return parameter.is_cpu

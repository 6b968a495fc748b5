"""Moves what is not frozen between the shared vectors and flat vectors on a device."""

import mmap
from typing import NamedTuple

import torch
from torch import Tensor

from tally._vectors import cuda
from tally._vectors.layout import SharedVectors

ALIGNMENT = 256  # As in the shared vectors.


class Span(NamedTuple):
    """Neighbouring tensors, with the padding between them. In bytes."""

    shared: int
    flat: int
    size: int


class Transfers:
    """A flat vector is a shared one without its frozen tensors, which may be most of it.

    A copy has ended only once the device has been synchronized.
    """

    def __init__(self, shared: SharedVectors, device: torch.device) -> None:
        self._shared, self._device = shared, device
        self._spans: list[Span] = []
        self._pieces: dict[int, list[Tensor]] = {}  # Of each shared vector, by span.
        self._pinned: list[Tensor] = []
        self.offsets: dict[int, int] = {}  # In a flat vector, by entry.
        self.size = 0
        for index, (entry, offset) in enumerate(zip(shared.entries, shared.offsets, strict=True)):
            if entry.frozen:
                continue
            if index - 1 not in self.offsets:
                self._spans.append(Span(offset, round_up(self.size, ALIGNMENT), 0))
            span = self._spans[-1]
            self._spans[-1] = span._replace(size=offset + entry.size - span.shared)
            self.offsets[index] = span.flat + offset - span.shared
            self.size = round_up(self.offsets[index] + entry.size, torch.float32.itemsize)

    def upload(self, at: int, flat: Tensor) -> None:
        for span, piece in zip(self._spans, self._pieces_of(at), strict=True):
            flat.narrow(0, span.flat, span.size).copy_(piece, non_blocking=True)

    def download(self, flat: Tensor, at: int) -> None:
        for span, piece in zip(self._spans, self._pieces_of(at), strict=True):
            piece.copy_(flat.narrow(0, span.flat, span.size), non_blocking=True)

    def close(self) -> None:
        while self._pinned:
            cuda.unpin(self._pinned.pop())
        self._pieces.clear()

    def _pieces_of(self, at: int) -> list[Tensor]:
        if at not in self._pieces:
            memory = torch.frombuffer(self._shared.map(at), dtype=torch.uint8)
            for start, end in self._pages():
                if cuda.pin(pages := memory[start:end], self._device):
                    self._pinned.append(pages)
            self._pieces[at] = [memory.narrow(0, each.shared, each.size) for each in self._spans]
        return self._pieces[at]

    def _pages(self) -> list[tuple[int, int]]:
        """Those of the spans, in runs: no page may be locked twice, and no copy cross two locks."""
        runs: list[tuple[int, int]] = []
        for span in self._spans:
            start = span.shared - span.shared % mmap.PAGESIZE
            if runs and start <= runs[-1][1]:
                start = runs.pop()[0]
            runs.append((start, round_up(span.shared + span.size, mmap.PAGESIZE)))
        return runs


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple

"""A lane's use of its worker's engines. docs/lanes.md has the requests."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tally._capture.batches import Parts
from tally._capture.graph import bytes_of
from tally._capture.lookups import SliceLookups
from tally._capture.slices import Captured, Summary
from tally._embeddings.lookups import Lookups
from tally._link import Link
from tally._vectors.layout import Entry, Layout, SharedVectors
from tally._vectors.transfers import round_up

TENSOR_ALIGNMENT = 256
VECTOR_ALIGNMENT = 64 << 10
MOST_SUMMARIES = 512


class Vectors(NamedTuple):
    """Where a slice's weights and gradient are."""

    weights: int
    stamp: int
    gradient: int


def digest_of(*things: object) -> str:
    digest = hashlib.sha256()
    for each in things:
        digest.update(bytes_of(each) if isinstance(each, Tensor) else repr(each).encode())
    return digest.hexdigest()


class Engine:
    def __init__(self, link: Link, layout: Layout, lookups: Lookups) -> None:
        self._link, self._layout, self._lookups = link, layout, lookups
        self._summaries: OrderedDict[str, Summary] = OrderedDict()
        self._room = torch.empty(0, dtype=torch.uint8)  # For a batch and the outputs.
        self._at = self._left_out = 0
        self.description, self.is_on_gpu = "", False  # Of what has computed last.

    def recall(self, key: str) -> Any:
        """The note that a lane has left, or None."""
        reply = self._link.ask(recall=key)
        return None if reply["unknown"] else json.loads(reply["note"])

    def leave_note(self, key: str, note: Any) -> None:
        self._link.ask(define={"key": key, "note": json.dumps(note)})

    def define(self, key: str, captured: Captured) -> Summary:
        definition = {
            "key": key,
            "note": json.dumps(asdict(captured.summary)),
            "graph": captured.graph,
            "precision": "bf16" if captured.summary.is_bf16 else "fp32",
            "recompute": captured.recomputes,
            "stored_tensors": len(self._layout.entries),
        }
        self._link.ask(define=definition)
        return captured.summary

    def summary(self, key: str, capture: Callable[[], Captured]) -> Summary:
        """It captures only a graph that no lane of the worker has."""
        if key not in self._summaries:
            note = self.recall(key)
            self._summaries[key] = Summary(**note) if note else self.define(key, capture())
            if len(self._summaries) > MOST_SUMMARIES:
                self._summaries.popitem(last=False)
        return self._summaries[key]

    def share_left_out(self) -> None:
        """Hands over the frozen weights that the servers lack. All lanes have the same."""
        if entries := self._layout.left_out.entries:
            self._left_out, vectors, _ = self._reserve_vectors(
                entries, 1, 0, self._layout.fingerprint
            )
            write_vector(vectors, self._left_out)

    def compute_on_own(
        self, key: str, summary: Summary, parts: Parts
    ) -> tuple[Tensor, list[Tensor]]:
        """With the model's own weights. Returns the outputs, and the slice's result by tensor."""
        room = room_for(parts, summary)
        at, vectors, size = self._reserve_vectors(self._layout.entries, 2, room, "")
        self._take_room(at + 2 * size, room)
        write_vector(vectors, at)
        outputs = self.compute(key, summary, parts, Vectors(at, 0, at + size), seed=0)
        assert outputs is not None
        found = outputs.clone(), [each.clone() for each in vectors.views(at + size)]
        self._lookups.gradients = [each.cloned() for each in self._lookups.gradients]
        self._room = self._room[:0]  # The next reservation gives all this back.
        return found

    def compute(
        self, key: str, summary: Summary, parts: Parts, vectors: Vectors, seed: int
    ) -> Tensor | None:
        """Returns the outputs, until the next call; or nothing if the graph has been forgotten."""
        if (room := room_for(parts, summary)) > len(self._room):
            room = round_up(2 * room, VECTOR_ALIGNMENT)
            self._take_room(self._link.ask(reserve={"bytes": room})["at"], room)
        end = 0
        for element in (torch.int64, torch.float32):
            for tensor in parts.of_kind(floats=element == torch.float32):
                start, end = end, end + tensor.numel() * element.itemsize
                self._room[start:end].view(element).view(tensor.shape).copy_(tensor.detach())
        tokens = self._room[: len(self._room) // 8 * 8].view(torch.int64)
        start, end = end, end + 4 * summary.row_floats
        rows = self._room[start:end].view(torch.float32)
        lookups = SliceLookups(self._lookups, summary.lookups, tokens, rows)
        places = {"left_out": self._left_out, "batch": self._at, **vectors._asdict()}
        reply = self._link.ask(compute={"key": key, "seed": seed, **places})
        if reply["unknown"]:
            del self._summaries[key]
            return None
        self.description, self.is_on_gpu = reply["description"], reply["on_gpu"]
        self._lookups.gradients = lookups.gradients()
        return self._room[end : end + 4 * summary.outputs].view(torch.float32)

    def _take_room(self, at: int, size: int) -> None:
        self._at, self._room = at, torch.frombuffer(self._link.map(at, size), dtype=torch.uint8)

    def _reserve_vectors(
        self, entries: Sequence[Entry], count: int, more: int, name: str
    ) -> tuple[int, SharedVectors, int]:
        """Returns where they begin, and how far apart they are."""
        sizes = (round_up(entry.size, TENSOR_ALIGNMENT) for entry in entries)
        *offsets, end = accumulate(sizes, initial=0)
        size = round_up(max(end, 1), VECTOR_ALIGNMENT)
        at = self._link.ask(reserve={"bytes": count * size + more, "shared_as": name})["at"]
        return at, SharedVectors(list(entries), offsets, partial(self._link.map, size=size)), size


def write_vector(vectors: SharedVectors, at: int) -> None:
    for view, entry in zip(vectors.views(at), vectors.entries, strict=True):
        view.copy_(entry.tensor.detach())


def room_for(parts: Parts, summary: Summary) -> int:
    return 4 * (summary.outputs + summary.row_floats) + sum(
        each.numel() * (4 if each.is_floating_point() else 8) for each in parts.tensors
    )

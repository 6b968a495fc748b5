"""Fetches in one request the rows that a loop looks up one table at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tally._embeddings.tables import Table

Fetch = Callable[[Sequence[tuple[int, Tensor]]], list[Tensor]]


class View(NamedTuple):
    """A lookup's table, and where its ids lie in the memory of their tensor."""

    table: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    memory_bytes: int


class Prefetcher:
    """Lookups that took their ids from one tensor, such as its columns, will probably do so again.

    So the first of them fetches for all. Each then checks that its ids are the expected ones, and a
    wrong guess costs only time.
    """

    def __init__(self, tables: Sequence[Table], fetch: Fetch) -> None:
        self._tables, self._fetch = tables, fetch
        self._companions: dict[View, list[View]] = {}  # By the first of them.
        # These two are of the present order.
        self._seen: defaultdict[int, list[View]] = defaultdict(list)  # By their memory's address.
        self._fetched: dict[View, tuple[Tensor, Tensor]] = {}

    def begin_order(self) -> None:
        if self._seen:
            self._companions = {first: others for first, *others in self._seen.values()}
        self._seen.clear()
        self._fetched.clear()

    def rows_of(self, table: int, ids: Tensor) -> Tensor | None:
        """A new tensor on the CPU, with a row for each id; or nothing, if one is out of range."""
        memory = ids.untyped_storage()
        view = View(
            table, ids.shape, ids.stride(), int(ids.storage_offset()), ids.dtype, memory.nbytes()
        )
        self._seen[memory.data_ptr()].append(view)
        expected, rows = self._fetched.pop(view, (None, None))
        if expected is not None and torch.equal(expected, ids.cpu()):
            return rows

        wanted = {view: ids} | {
            each: ids.as_strided(each.shape, each.strides, each.offset)
            for each in self._companions.get(view, [])
            if (each.dtype, each.memory_bytes) == (view.dtype, view.memory_bytes)
        }
        copies = {each: own.to("cpu", copy=True) for each, own in wanted.items()}
        copies = {each: own for each, own in copies.items() if self._has(each.table, own)}
        if view not in copies:
            return None
        found = self._fetch([(each.table, own.reshape(-1)) for each, own in copies.items()])
        for (each, own), rows in zip(copies.items(), found, strict=True):
            self._fetched[each] = own, rows.view(*each.shape, rows.shape[1]).clone()
        return self._fetched.pop(view)[1]

    def _has(self, table: int, ids: Tensor) -> bool:
        if not (rows := self._tables[table].rows) or not ids.numel():
            return True
        least, most = ids.aminmax()
        return int(least) >= 0 and int(most) < rows

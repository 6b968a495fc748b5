"""A lane's requests for rows, and its answers with their gradients. See docs/lanes.md."""

import mmap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tally._embeddings.tables import Table
from tally._link import Link
from tally._vectors.transfers import round_up

PAGE = 64 << 10


class Rows(NamedTuple):
    """A row, or a row's gradient, for each id. An id may recur."""

    table: int
    ids: Tensor  # Flat.
    values: Tensor

    def cloned(self) -> "Rows":
        return Rows(self.table, self.ids.clone(), self.values.clone())


class Places(NamedTuple):
    """Where some lookups are in the shared file."""

    shape: list[tuple[int, int]]  # Each one's table and count of ids.
    lookups: list[dict[str, Any]]
    ids: list[Tensor]
    rows: list[Tensor]


class Traffic:
    def __init__(self, link: Link, tables: Sequence[Table]) -> None:
        self._link, self._tables = link, tables
        self._features = [table.features for table in tables]
        self._at, self._room = 0, torch.empty(0, dtype=torch.uint8)
        self._ids, self._floats = self._room, self._room  # The same bytes.
        self._places: Places | None = None  # The next lookups are often like the last.
        self.is_gone = False  # The latest rows were, and zeros have stood in for them.

    def fetch(self, wanted: Sequence[tuple[int, Tensor]]) -> list[Tensor]:
        """Takes tables and their flat ids. The rows that it returns last until its next call."""
        lookups, rows = self._lay_out(wanted)
        self.is_gone = self._link.ask(rows={"lookups": lookups})["gone"]
        return rows

    def hand_over(self, gradients: Sequence[Rows]) -> list[dict[str, Any]]:
        """Returns the `row_gradients` of a slice's answer."""
        lookups, rows = self._lay_out([(each.table, each.ids) for each in gradients])
        torch._foreach_copy_(rows, [each.values for each in gradients])
        return lookups

    def bounded_tables(self, at: int) -> Iterator[tuple[Table, Tensor]]:
        """Each with its rows in the shared file, from the position of a `tables` order on."""
        for table in (each for each in self._tables if each.rows):
            count, skipped = table.rows * table.features, at % mmap.ALLOCATIONGRANULARITY
            memory = self._link.map(at - skipped, skipped + 4 * count)
            rows = torch.frombuffer(memory, dtype=torch.float32, offset=skipped, count=count)
            yield table, rows.view(table.rows, table.features)
            at += 4 * count

    def _lay_out(
        self, wanted: Sequence[tuple[int, Tensor]]
    ) -> tuple[list[dict[str, Any]], list[Tensor]]:
        shape = [(table, ids.numel()) for table, ids in wanted]
        if self._places is None or self._places.shape != shape:
            # They must stay writable after a lookup under torch.inference_mode.
            with torch.inference_mode(False):
                self._places = self._find_places(shape)
        torch._foreach_copy_(self._places.ids, [ids for _, ids in wanted])
        return self._places.lookups, self._places.rows

    def _find_places(self, shape: list[tuple[int, int]]) -> Places:
        """All the ids come first, and then room for all the rows."""
        count_of_all = sum(count for _, count in shape)
        self._make_room(sum(count * (8 + 4 * self._features[table]) for table, count in shape))
        places, first_id, first_float = Places(shape, [], [], []), 0, 2 * count_of_all
        for table, count in shape:
            features = self._features[table]
            ids = self._ids[first_id : first_id + count]
            rows = self._floats[first_float : first_float + count * features]
            at = {"ids": self._at + 8 * first_id, "rows": self._at + 4 * first_float}
            places.lookups.append({"table": table, "count": count, **at})
            places.ids.append(ids)
            places.rows.append(rows.view(count, features))
            first_id, first_float = first_id + count, first_float + count * features
        return places

    def _make_room(self, size: int) -> None:
        if size >= len(self._room):
            size = round_up(size + size // 4 + 1, PAGE)
            self._at = self._link.ask(reserve={"bytes": size, "purpose": "rows"})["at"]
            self._room = torch.frombuffer(self._link.map(self._at, size), dtype=torch.uint8)
            self._ids, self._floats = self._room.view(torch.int64), self._room.view(torch.float32)

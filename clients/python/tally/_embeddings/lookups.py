"""Gives a model the rows that it looks up, and takes their gradients."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from tally._embeddings.autograd import is_plain, is_transformed, looked_up, sparse_gradient
from tally._embeddings.module import Embedding
from tally._embeddings.prefetch import Prefetcher
from tally._embeddings.tables import ONLY_FOR_ROWS, Table
from tally._embeddings.traffic import Rows, Traffic
from tally._embeddings.watch import not_compiled, unwatched, watched
from tally._errors import UsageError, Warnings
from tally._gradients import ONLY_A_SLICE
from tally._link import Link
from tally._optimizer import Optimizers
from tally._patches import replaced


class RowsGone(BaseException):
    """The job has moved past the version that a hook is looking at."""


class Trace(Protocol):
    """Takes the lookups of a function that is being captured."""

    def look_up(
        self, table: int, ids: Tensor, function: Callable[..., Tensor], options: dict[str, Any]
    ) -> Tensor: ...

    def refuse(self, obstacle: str) -> None: ...


class Lookups:
    """Until it is connected, rows are the script's own; or made up, if the table has no bounds."""

    def __init__(self, tables: Sequence[Table], optimizers: Optimizers, warn: Warnings) -> None:
        self.tables, self.warn, self._optimizers = tables, warn, optimizers
        self.trace: Trace | None = None
        self.in_hooks = self.is_training = False
        self.stamp = 0  # Of the weights in hand.
        self._traffic: Traffic | None = None
        self._bounded = {i: OwnCopy(self, i) for i, table in enumerate(tables) if table.rows}
        self.prefetcher = Prefetcher(tables, self.fetch)
        self._collected: list[Rows] = []  # From tables without bounds, as backward runs.
        self.gradients: list[Rows] = []  # Of the latest slice.
        self._left: list[tuple[Table, Tensor]] = []  # What backward has left in each `.grad`.

    def watch(self, undo: ExitStack) -> None:
        for index, table in enumerate(self.tables):
            if isinstance(table.module, Embedding):
                undo.enter_context(
                    replaced(table.module, "_look_up", partial(self._look_up, index))
                )
            else:
                undo.enter_context(watched(table.weight, self._bounded[index]))
        undo.callback(self._bounded.clear)
        undo.callback(self.clear)

    def connect(self, link: Link) -> None:
        self._traffic = Traffic(link, self.tables)

    def exchange_tables(self, at: int, *, is_final: bool) -> None:
        """Writes the bounded tables' first rows to the shared file, or takes their last."""
        assert self._traffic is not None
        with unwatched(), torch.no_grad():
            for table, rows in self._traffic.bounded_tables(at):
                table.weight.copy_(rows) if is_final else rows.copy_(table.weight)

    def fetch(self, wanted: Sequence[tuple[int, Tensor]]) -> list[Tensor]:
        """As Traffic.fetch."""
        if self._traffic is None:
            return [self._own_rows(*each) for each in wanted]
        rows = self._traffic.fetch(wanted)
        if self._traffic.is_gone and self.in_hooks:
            raise RowsGone
        return rows

    @property
    def is_connected(self) -> bool:
        return self._traffic is not None

    @property
    def is_gone(self) -> bool:
        return self._traffic is not None and self._traffic.is_gone

    def _own_rows(self, table: int, ids: Tensor) -> Tensor:
        if table in self._bounded:
            return self._bounded[table].rows[ids].cpu()
        return 0.1 * torch.sin(
            ids.cpu()[:, None] % 1009 + torch.arange(self.tables[table].features)
        )

    @not_compiled
    def _look_up(self, table: int, ids: Tensor) -> Tensor:
        if self.trace is not None:
            return self.trace.look_up(table, ids, F.embedding, {})
        weight, rows = self.tables[table].weight, self.prefetcher.rows_of(table, ids)
        assert rows is not None

        def collect(gradient: Tensor, own: Tensor) -> None:
            values = gradient.reshape(-1, weight.shape[1]).clone()
            self._collected.append(Rows(table, own.reshape(-1), values))

        return looked_up(weight, ids, rows, collect)

    def begin_order(self, stamp: int) -> None:
        self.stamp = stamp
        self.prefetcher.begin_order()
        for copy in self._bounded.values():
            copy.forget_reads()
        self.clear()

    def clear(self) -> None:
        self._collected, self.gradients, self._left = [], [], []
        with unwatched():
            for table in self.tables:
                table.weight.grad = None

    def check_before_backward(self) -> None:
        with unwatched():
            if self._collected or any(each.weight.grad is not None for each in self.tables):
                raise UsageError(
                    "backward has run already; add the losses, and call only job.backward"
                )

    def find_gradients(self) -> None:
        """Just after the backward pass."""
        self.gradients = self.take_collected()
        with unwatched():
            for index in self._bounded:
                table = self.tables[index]
                if (gradient := table.weight.grad) is not None:
                    self.gradients.append(rows := self.rows_of(index, gradient))
                    self._left.append(
                        (table, rows.values if gradient.is_sparse else gradient.clone())
                    )

    def take_collected(self) -> list[Rows]:
        collected, self._collected = self._collected, []
        return collected

    def rows_of(self, index: int, gradient: Tensor) -> Rows:
        table = self.tables[index]
        if gradient.is_sparse:
            return Rows(index, gradient._indices()[0], gradient._values().clone())
        if isinstance(table.optimizer, ONLY_FOR_ROWS):
            raise UsageError(
                f"{type(table.optimizer).__name__} does not support dense gradients, and "
                f"'{table.name}' has one; use the weight only through its module"
            )
        ids = gradient.ne(0).any(dim=1).nonzero()[:, 0]
        return Rows(index, ids, gradient[ids])

    def check_untouched(self) -> None:
        """Once the script's code has run."""
        with unwatched():
            for copy in self._bounded.values():
                copy.check_untouched()
            for table, before in self._left:
                after = None if table.weight.grad is None else values_of(table.weight.grad)
                if after is None or have_same_bits(after, before) or not after.any():
                    continue
                raise UsageError(
                    f"the gradient of '{table.name}' is changed after backward, {ONLY_A_SLICE}"
                )

    def answer(self, gradients: list[Rows]) -> dict[str, Any]:
        """What they add to a slice's answer."""
        if not gradients:
            return {}
        assert self._traffic is not None
        groups = self._optimizers.param_groups
        for table in self.tables:
            for setting in ("momentum", "weight_decay"):
                if groups[table.group].get(setting):
                    raise UsageError(
                        f"the loop gives '{table.name}' a {setting}, which would change every row; "
                        "remove that, or give the job sparse_embeddings=False"
                    )
        return {"row_gradients": self._traffic.hand_over(gradients)}


class OwnCopy:
    """A lane's copy of a bounded table. Only the rows that have just been fetched are right."""

    def __init__(self, lookups: Lookups, index: int) -> None:
        self._lookups, self._index, self._table = lookups, index, lookups.tables[index]
        self.rows = self._table.weight.data  # Writes to this leave the weight's version alone.
        self._mark = self._take_mark()
        self._whole_at: int | None = None  # The stamp for which all rows are right.
        self._before: Tensor | None = None  # All rows, once the script has got at them.

    def before_lookup(
        self, function: Callable[..., Tensor], ids: Tensor, options: dict[str, Any]
    ) -> Tensor | None:
        if (trace := self._lookups.trace) is not None:
            return trace.look_up(self._index, ids, function, options)
        if ids.is_nested or ids.dtype not in (torch.int64, torch.int32) or is_transformed():
            self.before_reading()
        if not self._lookups.is_connected or self._before is not None:
            return None
        rows = self._lookups.prefetcher.rows_of(self._index, ids)
        if rows is None or ids.device != self.rows.device:
            return None  # PyTorch is to refuse these ids, in its own words.
        if function is F.embedding and is_plain(options):
            gradient = partial(sparse_gradient, len(self.rows), options.get("padding_idx"))
            return looked_up(self._table.weight, ids, rows, gradient)
        self.rows.index_copy_(
            0, ids.reshape(-1).long(), rows.view(-1, rows.shape[-1]).to(ids.device)
        )
        if self._whole_at != self._lookups.stamp or self._lookups.is_training:
            self._whole_at = None
        return None

    def before_reading(self) -> None:
        lookups, name = self._lookups, self._table.name
        if lookups.trace is not None:
            return lookups.trace.refuse(f"it reads all of the embedding table '{name}'")
        if self._before is not None or not lookups.is_connected:
            return None
        if lookups.is_training:
            lookups.warn(
                f"the loop reads all of '{name}', so each slice fetches the whole table; look rows "
                "up through its module, or give the job sparse_embeddings=False"
            )
        # An audit gets only what its slice has fetched, so a slice cannot rely on an earlier fetch.
        if lookups.is_training or self._whole_at != lookups.stamp:
            self._whole_at = None
            self.rows.copy_(lookups.fetch([(self._index, torch.arange(len(self.rows)))])[0])
            self._whole_at = None if lookups.is_training or lookups.is_gone else lookups.stamp
        self._before = self.rows.clone()
        return None

    def check_untouched(self) -> None:
        before, self._before = self._before, None
        is_written = before is not None and not have_same_bits(before, self.rows)
        if is_written or self._take_mark() != self._mark:
            raise UsageError(
                f"the loop changes, moves or freezes the weight '{self._table.name}', and only the "
                "servers may; remove what does"
            )

    def forget_reads(self) -> None:
        self._before = None

    def _take_mark(self) -> tuple[int, int, bool]:
        weight = self._table.weight
        return weight.data_ptr(), weight._version, weight.requires_grad


def values_of(gradient: Tensor) -> Tensor:
    return gradient._values() if gradient.is_sparse else gradient


def have_same_bits(one: Tensor, other: Tensor) -> bool:
    """Of float32s."""
    return torch.equal(one.view(torch.int32), other.view(torch.int32))

"""Asks a sampler for each epoch's order of examples."""

import hashlib
import operator
from array import array
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from torch.utils.data import BatchSampler

from tally._epoch import TO_REPEAT, Epoch, length_of
from tally._errors import UsageError

ONE_BY_ONE = (
    "the job cuts its own batches; give it a sampler that yields one index at a time, such as the "
    "one inside a BatchSampler, with global_batch= and drop_last="
)


class Sampler:
    def __init__(self, sampler: Any, examples: int, seed: int) -> None:
        self._name = f"the {type(sampler).__name__} given as sampler="
        if isinstance(sampler, BatchSampler):
            raise UsageError(f"{self._name} yields batches, but {ONE_BY_ONE}")
        if (replicas := getattr(sampler, "num_replicas", 1)) not in (None, 1):
            raise UsageError(
                f"{self._name} gives one share of {replicas}, but the job divides each batch among "
                "its lanes itself; remove it, or make it with num_replicas=1 and rank=0"
            )
        length = length_of(sampler)
        if not length or not isinstance(sampler, Iterable):
            raise UsageError(
                f"{self._name} has no indices, or does not say how many; it needs __iter__, and a "
                "__len__ that gives an epoch's length"
            )
        self.length = length
        self._sampler, self._examples, self._seed = sampler, examples, seed
        # Loaders may be in the next epoch, and an audit in an earlier one.
        self._order = lru_cache(maxsize=3)(self._checked_order)

    def indices(self, positions: Iterable[int]) -> tuple[int, ...]:
        """Positions are counted through all epochs."""
        places = (divmod(position, self.length) for position in positions)
        return tuple(self._order(epoch)[place] for epoch, place in places)

    def fingerprint(self) -> bytes:
        return digest(self._order(0)) + digest(self._order(1))

    @cached_property
    def _first_digest(self) -> bytes:
        return digest(self._ask(0))

    def _checked_order(self, epoch: int) -> "array[int]":
        """Asking for the first epoch again shows a sampler with state, or one that was changed."""
        known = self._first_digest
        first = self._ask(0)
        if digest(first) != known:
            raise UsageError(
                f"{self._name} gives two orders for one epoch, or has been changed; {TO_REPEAT}"
            )
        return first if epoch == 0 else self._ask(epoch)

    def _ask(self, epoch: int) -> "array[int]":
        with Epoch(self._sampler, self._seed, epoch).reading() as items:
            order = array("q", map(self._index, islice(items, self.length + 1)))
        if len(order) != self.length:
            found = "more" if len(order) > self.length else len(order)
            raise UsageError(
                f"{self._name} has the length {self.length}, but yields {found} indices in epoch "
                f"{epoch}; every epoch must have that length"
            )
        return order

    def _index(self, item: Any) -> int:
        try:
            index = operator.index(item)
        except TypeError:
            raise UsageError(
                f"{self._name} yields a {type(item).__name__}, but {ONE_BY_ONE}"
            ) from None
        if not -self._examples <= index < self._examples:
            raise UsageError(
                f"{self._name} yields the index {index}, but the data set has {self._examples} "
                "examples; make it for the data set that the job gets"
            )
        return index % self._examples


def digest(order: "array[int]") -> bytes:
    return hashlib.sha256(order).digest()

"""One pass over a sampler or an iterable data set, which is the same in every lane."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tally import _random

TO_REPEAT = (
    "each lane reads it on its own, so it must follow from the epoch alone. Have __iter__ start "
    "afresh and draw from the global generators, or from one that set_epoch(epoch) seeds"
)


class Epoch:
    """Its draws follow from the seed and its number, whatever happens between two reads."""

    def __init__(self, source: Any, seed: int, number: int) -> None:
        own = getattr(source, "generator", None)
        self._generators = _random.Private(
            _random.derive(seed, number), own if isinstance(own, torch.Generator) else None
        )
        with self._generators.swapped_in():
            if set_epoch := getattr(source, "set_epoch", None):
                set_epoch(number)
            self._items = iter(source)

    @contextmanager
    def reading(self) -> Iterator[Iterator[Any]]:
        """Gives the items that are left."""
        with self._generators.swapped_in():
            yield self._items


def length_of(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError):  # Wrappers have __len__, whatever they wrap.
        return None

"""The global generators, which are all that a slice may draw from."""

import hashlib
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

job_seed = 0
_came_first: bool | None = None  # Whether the first call of `seed` came before any draw.


def seed(value: int) -> None:
    """Seeds torch, `random` and NumPy, and the job's order of examples.

    Call it before making the model or splitting the data, so that every lane gets the same.
    """
    global job_seed, _came_first
    if not 0 <= value < 2**64:
        raise ValueError(f"a seed is from 0 to 2**64 - 1, not {value}")
    if _came_first is None:
        unused = torch.Generator().manual_seed(torch.initial_seed())
        _came_first = is_seeded() or torch.equal(unused.get_state(), torch.get_rng_state())
    job_seed = value
    reseed(value)
    torch.manual_seed(value)


def is_seeded() -> bool:
    """Whether the script has chosen its seed. PyTorch's own choice has 64 random bits."""
    return torch.initial_seed() < 2**32 if _came_first is None else _came_first


def reseed(value: int) -> None:
    torch.default_generator.manual_seed(value)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed_all(value)
    random.seed(value)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value % 2**32)


def derive(*numbers: int) -> int:
    """A seed that is unrelated to that of any other numbers."""
    return int.from_bytes(hashlib.sha256(repr(numbers).encode()).digest()[:8], "little") >> 1


class Private:
    """A state of the global generators, and perhaps of one more, that only some code advances."""

    def __init__(self, value: int, generator: torch.Generator | None) -> None:
        self._seed = value
        self._generator = None if generator is torch.default_generator else generator
        self._state: list[tuple[Callable[[Any], object], Any]] = []

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        outside = self._save()
        if not self._state:
            reseed(self._seed)
            if self._generator is not None:
                self._generator.manual_seed(derive(self._seed, self._generator.initial_seed()))
        for restore, state in self._state:
            restore(state)
        try:
            yield
        finally:
            self._state = self._save()
            for restore, state in outside:
                restore(state)

    def _save(self) -> list[tuple[Callable[[Any], object], Any]]:
        saved: list[tuple[Callable[[Any], object], Any]] = [
            (torch.set_rng_state, torch.get_rng_state()),
            (random.setstate, random.getstate()),
        ]
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            saved.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
        if numpy := sys.modules.get("numpy"):
            saved.append((numpy.random.set_state, numpy.random.get_state()))
        if self._generator is not None:
            saved.append((self._generator.set_state, self._generator.get_state()))
        return saved

"""Keeps the attributes of callbacks in `job.state`, so that any lane can run the next hook."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

# job.state holds floats, so a value's kind ends its name.
KINDS: dict[str, Callable[[float], Any]] = {
    "none": lambda _: None,
    "nan": lambda _: math.nan,
    "bool": bool,
    "int": int,
    "float": float,
}


class Carried:
    """The attributes of some objects that are single numbers or None, as far as they change."""

    def __init__(self, owners: Mapping[str, object]) -> None:
        """The owners' names have no dot."""
        self._owners = owners
        self._first = self._read()
        self._restored: dict[str, float] = {}

    def store(self, state: dict[str, float]) -> None:
        state.clear()
        state |= {name: now for name, now in self._read().items() if self._first.get(name) != now}
        self._restored = dict(state)

    def restore(self, state: dict[str, float]) -> None:
        if state == self._restored:
            return
        changed = {name.rpartition(":")[0] for name in [*self._restored, *state]}
        for name, value in [*self._first.items(), *state.items()]:
            place, _, kind = name.rpartition(":")
            owner, _, attribute = place.partition(".")
            # A parent run may have had other callbacks.
            if place in changed and owner in self._owners:
                setattr(self._owners[owner], attribute, KINDS[kind](value))
        self._restored = dict(state)

    def _read(self) -> dict[str, float]:
        found = {}
        for name, owner in self._owners.items():
            for attribute, value in vars(owner).items():
                if getattr(value, "shape", None) == ():  # NumPy's, or a tensor.
                    value = value.item()
                if kind := kind_of(value):
                    found[f"{name}.{attribute}:{kind}"] = 0 if kind in ("none", "nan") else value
        return found


def kind_of(value: object) -> str | None:
    if value is None:
        return "none"
    if not isinstance(value, numbers.Real):
        return None
    if isinstance(value, int):
        return "bool" if isinstance(value, bool) else "int"
    return "nan" if math.isnan(value) else "float"

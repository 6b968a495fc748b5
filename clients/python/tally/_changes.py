"""What a slice has changed, besides tensors of floats. See Changes in proto/totals.proto."""

from dataclasses import dataclass, field
from typing import Any

from tally._link import number
from tally._vectors.layout import Layout

State = dict[str, float]


@dataclass
class Changes:
    settings: State = field(default_factory=dict)
    state: State = field(default_factory=dict)
    increments: dict[int, int] = field(default_factory=dict)  # Of all counters that have moved.
    writes: dict[int, dict[str, Any]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.settings or self.state or self.increments or self.writes)

    def message(self) -> dict[str, Any]:
        """Its fields in the answer to a slice."""
        increments = {index: by for index, by in self.increments.items() if by != 1}
        if not (self.settings or self.state or increments or self.writes):
            return {}
        return {
            "changes": {
                "settings": {name: number(value) for name, value in self.settings.items()},
                "state": {name: number(value) for name, value in self.state.items()},
                "increments": increments,
                "writes": self.writes,
            }
        }

    def by_name(self, layout: Layout, *, ones: bool) -> dict[str, Any]:
        """Without batch norm's counters, or unless `ones` those that have gone up by 1."""
        found: dict[str, Any] = {
            name: (self.settings.get(name), self.state.get(name))
            for name in self.settings | self.state
        }
        for index, write in self.writes.items():
            found[f"the buffer '{layout.entries[index].name}'"] = write
        for index, by in self.increments.items():
            name = layout.entries[index].name
            if (by != 1 or ones) and not name.endswith("num_batches_tracked"):
                found[f"the buffer '{name}'"] = by
        return found

"""Watches what a function could keep in Python between calls, which a graph would freeze."""

import builtins
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from torch import Tensor

from tally._capture.errors import Unsupported
from tally._capture.memory import LEFT_OVER
from tally._capture.tracer import refuse_if_tracing
from tally._objects import LIBRARIES, Seen, script_variables, summarize, walk
from tally._patches import replaced


class PythonState:
    """All that the script's variables, `roots` and its own modules reach, but for `hidden` ids."""

    def __init__(self, hidden: Callable[[], set[int]], **roots: object) -> None:
        self._hidden, self._roots = hidden, roots
        self._seen: dict[str, Seen] = {}

    def changes(self) -> list[str]:
        """The names of what has changed since the last call, the shortest first."""
        before, self._seen = self._seen, {}
        for name, value in self._walk():
            is_result = issubclass(type(value), Tensor) and LEFT_OVER in vars(value)
            if not is_result and (seen := summarize(value)) is not None:
                self._seen[name] = seen
        changed = (name for name, seen in self._seen.items() if before.get(name, seen) != seen)
        return sorted(changed, key=len)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Refuses a change."""
        self.changes()
        yield
        for name in self.changes():
            raise Unsupported(f"it changes the Python variable '{name}'")

    @contextmanager
    def iterators_kept(self) -> Iterator[None]:
        """Most iterators do not show where they stand, so it refuses a trace that moves one."""
        lasting = {
            id(value): (name, value)
            for name, value in self._walk()
            if hasattr(type(value), "__next__")
        }
        advance = builtins.next

        def guarded(iterator: Any, *default: Any) -> Any:
            if id(iterator) in lasting:
                refuse_if_tracing(f"it takes the next value of '{lasting[id(iterator)][0]}'")
            return advance(iterator, *default)

        with replaced(builtins, "next", guarded):
            yield

    def _walk(self) -> Iterator[tuple[str, Any]]:
        visited = self._hidden()
        yield from walk([*script_variables(), *self._roots.items()], visited)
        yield from walk(variables_of_own_modules(), visited)


def variables_of_own_modules() -> Iterator[tuple[str, Any]]:
    for name, module in list(sys.modules.items()):
        fields = vars(module) if issubclass(type(module), ModuleType) else {}
        if isinstance(file := fields.get("__file__"), str) and not file.startswith(LIBRARIES):
            yield from ((f"{name}.{key}", each) for key, each in fields.items() if key[:2] != "__")

"""Looks through a script's variables, to name the state that its loop keeps outside the model."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from torch import Tensor, optim
from torch.optim.lr_scheduler import LRScheduler

from tally._errors import UsageError, Warnings, some
from tally._objects import MOST_ITEMS, Seen, script_variables, summarize, walk
from tally._optimizer import Optimizers
from tally._vectors.layout import Layout


class Variables:
    """All that the script's frames reach, but for what tally keeps alike in every lane."""

    def __init__(self, layout: Layout, optimizers: Optimizers, *hidden: object) -> None:
        self._layout, self._optimizers = layout, optimizers
        self._hidden = [optimizers, *optimizers.each, *hidden, *layout.parameters]
        self._hidden += [buffer.tensor for buffer in layout.buffers]
        self._hidden += [table.weight for table in layout.tables]
        self._remembered: dict[str, Seen] = {}
        self._has_compared = False

    def schedulers(self) -> dict[str, LRScheduler]:
        """Those of the job's optimizers, by name. They are hidden from then on."""
        found = {
            name: value
            for name, value in self._walk()
            if issubclass(type(value), LRScheduler)
            and vars(value).get("optimizer") in self._optimizers
        }
        self._hidden += found.values()
        return found

    def remember(self) -> None:
        self._remembered = self._look()

    def arrays_of_the_model(self) -> list[str]:
        """The names of NumPy's views of its tensors."""
        numpy = sys.modules.get("numpy")
        tensors = [*self._layout.parameters, *(each.tensor for each in self._layout.buffers)]
        places = {each.untyped_storage().data_ptr() for each in tensors}

        def is_view(value: Any) -> bool:
            while numpy and type(value) is numpy.ndarray:
                if isinstance(value := value.base, Tensor):
                    return value.untyped_storage().data_ptr() in places
            return False

        return [name for name, value in self._walk() if is_view(value)]

    def hidden(self) -> set[int]:
        """The ids of the objects that it leaves out."""
        return {*map(id, self._hidden), *(id(each.current()) for each in self._layout.buffers)}

    def compare(self, warn: Warnings) -> dict[str, list[str]]:
        """Answers `audit again`. The slice is the same, so what differs follows earlier ones."""
        now = self._look()
        changed = {
            name: seen for name, seen in now.items() if self._remembered.get(name, seen) != seen
        }
        self._refuse_models(changed)
        # A rare use of one, such as `if i % 100 == 99`, would pass most audits.
        counts = [
            name for name, seen in changed.items() if name.isidentifier() and seen.kind == "integer"
        ]
        if counts and not self._has_compared:
            warn(
                f"the loop counts batches in {some(counts)}, but those are slices, and some come "
                "twice; unless it only serves a log, use job.step"
            )
        self._has_compared = True
        generators = [name for name, seen in changed.items() if seen.kind == "generator"]
        return {
            "variables": [name for name in changed if name not in generators][:MOST_ITEMS],
            "generators": generators[:MOST_ITEMS],
        }

    def _refuse_models(self, changed: dict[str, Seen]) -> None:
        """Another model comes out wrong even if the loss does not depend on it."""
        names = [name for name, seen in changed.items() if seen.kind == "parameter"]
        shapes = Counter(tuple(self._layout.parameters[i].shape) for i in self._layout.trained)
        copies = {
            name: seen.summary[0]
            for name, seen in changed.items()
            if seen.kind == "tensor" and seen.summary[0] in shapes
        }
        if not names and not shapes - Counter(copies.values()):
            names = list(copies)
        if not names:
            return
        values = dict(self._walk())
        for name, other in values.items():
            if issubclass(type(other), optim.Optimizer) and any(
                each is values[names[0]] for group in other.param_groups for each in group["params"]
            ):
                raise UsageError(
                    f"the loop trains '{names[0]}' with an optimizer of its own, '{name}', which "
                    "would step once for each slice, in each lane apart. What works is one module "
                    "that holds both models, both optimizers in a list for the job, and the sum of "
                    "their losses, with detach() where a loss must not reach the other model"
                )
        raise UsageError(
            f"the loop changes '{names[0]}', which is outside the job's model, once for each slice "
            "and in each lane apart. For averaged weights, give the job ema=0.999 instead; keep a "
            "teacher in float32 buffers of the model"
        )

    def _look(self) -> dict[str, Seen]:
        found = ((name, summarize(value)) for name, value in self._walk())
        return {name: seen for name, seen in found if seen is not None}

    def _walk(self) -> Iterator[tuple[str, Any]]:
        return walk(script_variables(), self.hidden())

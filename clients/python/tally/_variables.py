"""Looks through a script's variables, to name the state that its loop keeps outside the model."""

import random
import sys
import sysconfig
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler

from tally._errors import UsageError, Warnings, some
from tally._optimizer import Optimizers
from tally._vectors.layout import Layout, bits

MOST_OBJECTS = 20_000
MOST_ITEMS = 1_000  # Of one container.
MOST_VALUES = 1_024  # Of one tensor.
LIBRARIES = (
    str(Path(__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)
MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
PLAIN = (bool, int, float, str, bytes, type(None))


class Seen(NamedTuple):
    kind: str  # "parameter", "tensor", "generator", "integer" or "other".
    summary: Any  # Differs if the value does, as far as it can tell.


class Variables:
    """All that the script's frames reach, but for what tally keeps alike in every lane."""

    def __init__(self, layout: Layout, optimizers: Optimizers, *hidden: object) -> None:
        self._layout, self._optimizers = layout, optimizers
        self._hidden = [optimizers, *optimizers.each, *hidden, *layout.parameters]
        self._hidden += [buffer.tensor for buffer in layout.buffers]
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

    def plain_values(self) -> dict[str, Any]:
        """Numbers, texts, the lengths of containers, and the states of generators."""
        found = (
            (name, value) for name, value in self._walk() if not issubclass(type(value), Tensor)
        )
        return {name: seen for name, value in found if (seen := summarize(value)) is not None}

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
        """Breadth first, so that each object gets its shortest name."""
        visited = set(map(id, self._hidden))
        visited |= {id(buffer.current()) for buffer in self._layout.buffers}
        queue = deque(roots())
        for _ in range(MOST_OBJECTS):
            if not queue:
                return
            name, value = queue.popleft()
            if type(value) not in PLAIN:
                if id(value) in visited:
                    continue
                visited.add(id(value))
                if len(queue) < MOST_OBJECTS:
                    queue.extend(members(name, value))
            yield name, value


def roots() -> Iterator[tuple[str, Any]]:
    """The variables of the script's own frames, the innermost first."""
    found: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_code.co_filename.startswith(LIBRARIES):
            found = frame.f_globals | dict(frame.f_locals) | found
        frame = frame.f_back
    return ((name, found[name]) for name in sorted(found) if not name.startswith("_"))


def members(name: str, value: Any) -> list[tuple[str, Any]]:
    """It runs none of an object's own code, which a proxy would answer by loading things."""
    kind = type(value)
    if issubclass(kind, dict):
        items = list(islice(dict.items(value), MOST_ITEMS))
        return [(f"{name}[{key!r}]", each) for key, each in items if type(key) in PLAIN]
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            items = list(enumerate(islice(sequence.__iter__(value), MOST_ITEMS)))
            return [(f"{name}[{place}]", each) for place, each in items]
    if issubclass(kind, FunctionType):
        return list(captured(name, value))
    if issubclass(kind, ModuleType | Tensor) or (issubclass(kind, type) and not is_own(value)):
        return []
    try:
        fields = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return []
    if issubclass(kind, nn.Module):
        own = {key: each for key, each in fields.items() if key not in MODULE_INTERNALS}
        fields = {**fields["_parameters"], **fields["_buffers"], **fields["_modules"], **own}
    return [(f"{name}.{key}", each) for key, each in fields.items() if not key.startswith("__")]


def captured(name: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
    for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty.
            yield f"{name}.{key}", cell.cell_contents


def is_own(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (file is not None and not file.startswith(LIBRARIES))


def summarize(value: Any) -> Seen | None:
    kind = type(value)
    numpy = sys.modules.get("numpy")
    if kind in PLAIN or (numpy and issubclass(kind, numpy.number)):
        return Seen("integer" if kind is int else "other", value if value == value else "NaN")
    if issubclass(kind, Tensor):
        return summarize_tensor(value)
    if kind in (list, dict, set, deque):
        return Seen("other", len(value))
    if issubclass(kind, torch.Generator):
        return Seen("generator", value.get_state().tolist())
    if kind is random.Random:
        return Seen("generator", value.getstate())
    if numpy and kind is numpy.ndarray and not value.dtype.hasobject:
        return Seen("other", value.flat[:: 1 + value.size // MOST_VALUES].tobytes())
    if numpy and kind in (numpy.random.Generator, numpy.random.RandomState):
        source = value.bit_generator if kind is numpy.random.Generator else value._bit_generator
        return Seen("generator", repr(source.state))
    return None


def summarize_tensor(tensor: Tensor) -> Seen | None:
    """Nothing for a result of the slice, or a tensor whose values are not simply there."""
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.grad_fn is not None:
        return None
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        return None
    count = tensor.numel()
    places = torch.arange(0, count, 1 + count // MOST_VALUES, device=tensor.device)
    sample = tensor.detach() if tensor.dim() else tensor.detach()[None]
    sample = sample[torch.unravel_index(places, sample.shape)] if count else sample
    kind = "parameter" if isinstance(tensor, nn.Parameter) else "tensor"
    return Seen(kind, (tuple(tensor.shape), bytes(bits(sample.cpu()).tolist())))

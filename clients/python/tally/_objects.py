"""Walks through the objects that a script reaches, and tells whether one has changed."""

import random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tally._vectors.layout import bits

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


def walk(roots: Iterable[tuple[str, Any]], visited: set[int]) -> Iterator[tuple[str, Any]]:
    """Breadth first, so that each object gets its shortest name. It adds their ids to `visited`."""
    queue = deque(roots)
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


def script_variables() -> Iterator[tuple[str, Any]]:
    """Those of the script's own frames, the innermost first."""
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
        return list(kept_by(name, value))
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


def kept_by(name: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
    yield f"{name}.__defaults__", function.__defaults__
    yield from ((f"{name}.{key}", each) for key, each in vars(function).items())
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

"""Writes a model as a file that a job file can name. docs/capture.md has the format."""

import hashlib
import json
import math
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tally._capture.errors import Unsupported
from tally._capture.graph import Graph, Node, bytes_of, in_order, messages_of, reached
from tally._capture.model import TracedModel
from tally._capture.python_state import PythonState
from tally._capture.tracer import Tracer
from tally._capture.trial import Calm, distance, size_of
from tally._capture.values import Value, map_node
from tally._errors import UsageError, Warnings
from tally._patches import replaced
from tally._vectors.layout import TYPES, Layout, describe

VERSION = "1"
DIGITS = 64  # Of the checksum.


def save_model(model: nn.Module, example_inputs: Any, path: str | os.PathLike[str]) -> None:
    """Captures a model with its present weights, for `model: {file: PATH}` in a job file.

    Args:
        model: Takes one tensor. For floats, it returns a row of outputs for each example; and for
            tokens of [examples, positions], the logits of each one's successor.
        example_inputs: A batch of any size, alone or in a tuple.
    """
    if not isinstance(model, nn.Module):
        raise UsageError(f"save_model takes a torch.nn.Module, and not a {type(model).__name__}")
    is_several = isinstance(example_inputs, tuple | list)
    given = list(example_inputs) if is_several else [example_inputs]
    batch = given[0] if len(given) == 1 else None
    if (
        not isinstance(batch, Tensor)
        or batch.dim() not in (2, 4)
        or 0 in batch.shape
        or (batch.dim() == 4 and not batch.is_floating_point())
    ):
        raise UsageError(
            "a job file gives a model one tensor: floats of [examples, features] or [examples, "
            "channels, height, width], or tokens of [examples, positions]; wrap the model in a "
            "module that takes one of those, or train it with job.run"
        )
    try:
        with replaced(nn.functional, "_verify_batch_size", lambda _: None):
            saved = SavedModel(model, batch)
    except Unsupported as error:
        raise UsageError(f"the model cannot be saved, since {error}") from None
    write_file(Path(path), saved.graph, {entry.name: entry.tensor for entry in saved.entries})


class SavedModel:
    """The graph is that of one example, which the engine then runs for each."""

    def __init__(self, model: nn.Module, batch: Tensor) -> None:
        self._model, self._example = model, batch[:1].detach()
        trainable = [each for each in model.parameters() if each.requires_grad]
        if not trainable:
            raise UsageError("the model has nothing to train; thaw some of its parameters")
        layout = Layout(model, torch.optim.SGD(trainable), store_frozen=True)
        self.entries = layout.entries
        for entry in self.entries:  # In a job file's model, each tensor is row-major.
            entry.strides = describe("", torch.empty(entry.tensor.shape, device="meta")).strides
        self._traced = TracedModel(model, self.entries, layout.buffers)
        self._traced.check_hooks()
        if not model.training:
            Warnings()("the model is in eval mode, so it is saved to train as after model.train()")

        tensors = [entry.tensor for entry in self.entries]
        self._state = PythonState(lambda: set(map(id, tensors)), model=model)
        with in_mode(model, training=False):
            _, evaluation, _ = self._capture_steadily()
        with in_mode(model, training=None if model.training else True):
            graph, nodes, output = self._capture_steadily()
        used = {
            name for each in reached([output], by_gradient=True) for name in each.tensors.values()
        }
        described = self._traced.describe(graph)
        for entry, tensor in zip(self.entries, described, strict=True):
            if entry.role == "parameter" and entry.name not in used:
                tensor["frozen"] = True
            if entry.role == "discrete":
                tensor["role"] = "statistic"
        self.graph = {
            "layout": {"tensors": described},
            "initializers": [initializer_like(entry.tensor) for entry in self.entries],
            "nodes": nodes,
            "evaluation_nodes": evaluation,
        }

    def _output(self, batch: Tensor) -> Tensor:
        found = self._model(batch)
        found = getattr(found, "logits", found)
        if isinstance(found, tuple | list) and sum(each is not None for each in found) == 1:
            found = next(each for each in found if each is not None)
        wanted = batch.shape[:1] if batch.is_floating_point() else batch.shape
        if not isinstance(found, Tensor):
            raise Unsupported("it does not return one tensor")
        if found.shape[: len(wanted)] != wanted:
            raise Unsupported(
                f"for a batch of shape {list(batch.shape)} it returns {list(found.shape)}, and not "
                f"a row for each {'example' if batch.is_floating_point() else 'token'}"
                + ("; give squeeze() its dimension" if len(batch) == 1 else "")
            )
        return found

    @torch.no_grad()
    def _check_examples_are_apart(self) -> None:
        first = self._example
        other = (first.flip(-1) + 1) if first.is_floating_point() else (first == 0).to(first.dtype)
        with (
            self._traced.buffers_kept(),
            replaced(torch, "batch_norm", partial(by_running_statistics, torch.batch_norm)),
            Calm(),
        ):
            found = [self._output(torch.cat([first, other, other]))[:2]]
            if first.is_floating_point():  # NaN gets even through weights that are still 0.
                with suppress(RuntimeError, IndexError, ValueError):  # The model may refuse it.
                    found.append(self._output(torch.cat([first, other * torch.nan]))[:1])
            apart = torch.cat([self._output(each.clone()) for each in (first, other)])
        for together in found:
            if not distance(together, apart[: len(together)]) <= 1e-3 * size_of(apart) + 1e-6:
                raise Unsupported("its result for an example depends on the others in the batch")

    def _capture_steadily(self) -> tuple[Graph, list[dict[str, Any]], Node]:
        self._check_examples_are_apart()
        with self._state.iterators_kept():
            self._capture()  # It may fill caches.
        with self._state.kept():
            return self._capture()

    def _capture(self) -> tuple[Graph, list[dict[str, Any]], Node]:
        graph, (source, output), effects = self._traced.trace(self._run)
        counted = {node.tensors["num_batches_tracked"] for node in graph.batch_norms}
        for name in sorted({*effects.updates, *effects.increments} - counted):
            raise Unsupported(
                f"it changes the buffer '{name}', and only a batch norm that is used once, and "
                "trains, can do that in a job file"
            )
        if graph.draws and not self._model.training:
            raise Unsupported("it draws random numbers in eval mode")
        last = map_node("copy", [output.floats()], torch.float32)
        nodes = in_order([source, last, *graph.batch_norms])
        if source.op == "tokens":
            source.attributes["vocabulary"] = output.shape[-1]
            tables = (
                each.attributes["rows"]
                for each in nodes
                if each.op == "embedding" and source in each.inputs
            )
            if min(tables, default=math.inf) < output.shape[-1]:
                raise Unsupported("it has logits for more tokens than it has embeddings")
        return graph, messages_of(nodes), last

    def _run(self, tracer: Tracer) -> tuple[tuple[Node, Value], list[Value]]:
        batch = self._example.clone()
        op, element = (
            ("input", torch.float32) if batch.is_floating_point() else ("tokens", torch.int64)
        )
        source = Node(
            tracer.graph, op, [], batch.numel(), element, {"shape": list(batch.shape[1:])}
        )
        tracer.memory.bind(
            batch, Value.of(source, batch.shape, (0, 2, 3, 1) if batch.dim() == 4 else None)
        )
        tracer.memory.allow_writes(batch)
        with tracer.tracing():
            found = self._output(batch)
        output = tracer.value_of(found)
        return (source, output), [output]


def by_running_statistics(batch_norm: Callable[..., Tensor], *given: Any) -> Tensor:
    """The engine normalises over a whole slice, which is the one way for examples to meet."""
    x, weight, bias, mean, variance, training, *rest = given
    return batch_norm(x, weight, bias, mean, variance, training and mean is None, *rest)


@contextmanager
def in_mode(model: nn.Module, *, training: bool | None) -> Iterator[None]:
    """None leaves each module's as it is."""
    before = [(module, module.training) for module in model.modules()]
    if training is not None:
        model.train(training)
    try:
        yield
    finally:
        for module, mode in before:  # Parents first.
            if module.training != mode:
                module.train(mode)


def initializer_like(tensor: Tensor) -> dict[str, float]:
    """For a new head. It has three digits, so that it does not follow the processor."""
    if not tensor.is_floating_point():
        return {}
    values = tensor.detach().double()
    spread = values.std(correction=0) * math.sqrt(3) if isinstance(tensor, nn.Parameter) else 0
    return {"center": float(f"{values.mean():.3g}"), "spread": float(f"{spread:.3g}")}


def write_file(path: Path, graph: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise UsageError(
                f"'{name}' holds NaN or infinity; if it is a mask, give it persistent=False"
            )
    compact = partial(json.dumps, separators=(",", ":"))
    metadata = {"tally_model": VERSION, "sha256": "", "graph": compact(graph)}
    header: dict[str, Any] = {"__metadata__": metadata}
    ends = accumulate(each.nbytes for each in tensors.values())
    for (name, tensor), end in zip(tensors.items(), ends, strict=True):
        kind = TYPES.get(tensor.dtype, "F32")
        header[name] = {
            "dtype": kind,
            "shape": list(tensor.shape),
            "data_offsets": [end - tensor.nbytes, end],
        }
    text = compact(header).encode()
    text += b" " * (-len(text) % 8)
    place = text.index(b'"sha256":"') + len(b'"sha256":"')
    start = struct.pack("<Q", len(text) + DIGITS) + text[:place]
    rest = [text[place:], *map(bytes_of, tensors.values())]
    digest = hashlib.sha256(start)
    for part in rest:
        digest.update(part)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            file.writelines([start, digest.hexdigest().encode(), *rest])
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)

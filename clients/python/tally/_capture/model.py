"""A model's tensors in a trace: which are the graph's, and what the function does to them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn

from tally._capture.errors import Unsupported
from tally._capture.graph import Graph, Node, reached
from tally._capture.memory import address_of
from tally._capture.rules.patterns import number_in
from tally._capture.tracer import Tracer
from tally._capture.values import Value
from tally._embeddings.watch import WatchedWeight
from tally._vectors.layout import Buffer, Entry, bits

Result = TypeVar("Result")

# These keep a tensor's gradient in an order of their own, or write it going forward.
EXCLUSIVE = ("conv", "batch_norm")


@dataclass
class Effects:
    """Of one call on the model's buffers, by name."""

    updates: dict[str, Value]
    increments: dict[str, int]


def is_constant(entry: Entry) -> bool:
    """A graph holds its values, and not its name: it is of integers, or a mask."""
    tensor = entry.tensor
    if tensor.dtype != torch.float32:
        return entry.role != "counter"
    if isinstance(tensor, nn.Parameter) or tensor.dim() < 2:
        return False
    is_zero = tensor == 0
    is_mask = (is_zero | (tensor == 1) | (tensor == -torch.inf)).all()
    return bool(is_mask and is_zero.any() and not is_zero.all())


class TracedModel:
    def __init__(
        self, model: nn.Module, entries: Sequence[Entry], buffers: Sequence[Buffer]
    ) -> None:
        self._model, self._entries, self._buffers = model, entries, buffers
        self.constants = [entry for entry in entries if is_constant(entry)]
        held = set(map(id, self.constants))
        self._variables = [entry for entry in entries if id(entry) not in held]
        self.trained = {
            each.name for each in entries if each.role == "parameter" and not each.frozen
        }

    def check_hooks(self) -> None:
        for name, module in self._model.named_modules():
            if module._backward_hooks or module._backward_pre_hooks:
                raise Unsupported(f"the module '{name or 'model'}' has a backward hook")
        for name, parameter in self._model.named_parameters():
            if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
                raise Unsupported(f"'{name}' has a hook on its gradient")

    def trace(
        self, run: Callable[[Tracer], tuple[Result, list[Value]]], *, is_calm: bool = False
    ) -> tuple[Graph, Result, Effects]:
        """`run` calls the function, and also returns the values that count. It may run twice."""
        shared: set[str] = set()
        while True:
            graph = Graph(self.trained, shared, is_calm=is_calm)
            tracer = Tracer(graph)
            first = {entry.name: self._bind(tracer, entry) for entry in self._variables}
            with self.buffers_kept(), self._weights_kept():
                try:
                    result, outputs = run(tracer)
                    effects = self._effects(tracer, first)
                finally:
                    tracer.memory.mark_left_over(
                        {address_of(each.tensor) for each in self._entries}
                    )
            roots = [each.node for each in [*outputs, *effects.updates.values()]]
            clashes = clashes_among(reached([*roots, *graph.batch_norms]), effects.updates)
            if not clashes:
                return graph, result, effects
            shared = shared | clashes

    @contextmanager
    def buffers_kept(self) -> Iterator[None]:
        before = [buffer.tensor.detach().clone() for buffer in self._buffers]
        try:
            yield
        finally:
            for buffer, values in zip(self._buffers, before, strict=True):
                buffer.tensor.data.copy_(values)
                buffer.reinstate()

    @contextmanager
    def _weights_kept(self) -> Iterator[None]:
        """No op is called when a weight is given other `.data`, or is frozen or replaced."""
        weights = dense_parameters(self._model)
        before = {name: (each.data, each.requires_grad) for name, each in weights.items()}
        try:
            yield
        finally:
            now, changed = dense_parameters(self._model), []
            for name, (data, is_trained) in before.items():
                own = weights[name]
                if (now.get(name) is own, own.data_ptr(), own.requires_grad) != (
                    True,
                    data.data_ptr(),
                    is_trained,
                ):
                    changed.append(name)
                    own.data, own.requires_grad = data, is_trained
        for name in [*changed, *(now.keys() - weights.keys())]:
            raise Unsupported(f"it changes the weight '{name}'")

    def _bind(self, tracer: Tracer, entry: Entry) -> Value:
        graph, size = tracer.graph, entry.tensor.numel()
        if entry.role == "counter":
            graph.counters.add(entry.name)
            node = Node(graph, "counter", [], 1, torch.int64, {"name": entry.name})
        else:
            attributes = {"shape": size, "stored": size}
            node = Node(
                graph, "parameter", [], size, torch.float32, attributes, {"weight": entry.name}
            )
        value = Value(node, tuple(entry.tensor.shape), tuple(entry.strides))
        tracer.memory.bind(entry.tensor, value)
        if entry.role != "parameter":
            tracer.memory.allow_writes(entry.tensor)
        return value

    def _effects(self, tracer: Tracer, first: dict[str, Value]) -> Effects:
        memory, effects = tracer.memory, Effects({}, {})
        for buffer in self._buffers:
            now, start = buffer.current(), first.get(buffer.name)
            if now is buffer.tensor and not memory.was_written(now):
                continue
            if start is None:
                is_cache = now is not None and memory.is_fixed(now)
                if now is not None and is_cache and now.shape == buffer.tensor.shape:
                    is_cache = torch.equal(bits(now.detach()), bits(buffer.tensor))
                if is_cache:
                    continue
                raise Unsupported(
                    f"it changes '{buffer.name}', a buffer that is not of floats or not persistent"
                )
            if now is None or now.shape != buffer.tensor.shape:
                raise Unsupported(f"the buffer '{buffer.name}' changes its shape")
            if start.node.op == "counter":
                effects.increments[buffer.name] = increment(buffer.name, memory.read(now), start)
            else:
                effects.updates[buffer.name] = memory.read(now).floats().detach()
        return effects

    def describe(self, graph: Graph) -> list[dict[str, Any]]:
        """The graph's layout. It trains no buffer but the statistics of its own batch norms."""
        momenta = {
            node.tensors[role]: float(momentum)
            for node, momentum in graph.batch_norms.items()
            for role in ("running_mean", "running_var", "num_batches_tracked")
        }
        return [
            {key: each for key, each in entry.description.items() if key not in ("group", "order")}
            | {
                "frozen": entry.name not in self.trained and entry.name not in momenta,
                "momentum": momenta.get(entry.name, 0) if entry.role == "statistic" else 0,
            }
            for entry in self._entries
        ]


def dense_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    named = model.named_parameters()
    return {name: each for name, each in named if not isinstance(each, WatchedWeight)}


def increment(name: str, value: Value, start: Value) -> int:
    by = 0
    while value.node is not start.node:
        kind, *given = value.origin
        if kind != "add" or (number := number_in(given[1])) is None:
            raise Unsupported(f"it does more to the counter '{name}' than add a constant")
        value, by = given[0], by + int(number)
    return by


def clashes_among(nodes: Iterable[Node], updated: Iterable[str]) -> set[str]:
    nodes = list(nodes)
    uses = Counter([*updated, *(name for node in nodes for name in node.tensors.values())])
    return {
        name
        for node in nodes
        if node.op in EXCLUSIVE and any(uses[each] > 1 for each in node.tensors.values())
        for name in node.tensors.values()
    }

"""Captures a loss function, for the slices of one outline."""

import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from tally._arguments import given
from tally._capture.batches import Parts, copy_of
from tally._capture.graph import Node, element_of, in_order, messages_of, reached
from tally._capture.lookups import Lookup, LookupTrace
from tally._capture.model import TracedModel
from tally._capture.tracer import Tracer
from tally._capture.values import Value, concat, full, total
from tally._embeddings.lookups import Lookups
from tally._figures import LossFunction, figures_of
from tally._patches import replaced
from tally._vectors.layout import Layout

# The graph's first outputs. Then come the metrics, and then the buffers' new values.
SUMMED_LOSS, LOSS, WEIGHT, FAILED_CHECKS, FIRST_METRIC = range(5)


@dataclass
class Summary:
    """All that a lane must know of a graph to use it. Tensors go by their place in the layout."""

    digest: str
    outputs: int
    draws: bool
    is_bf16: bool
    metrics: list[str]
    present: list[int]  # The tensors for which a slice has a result.
    updated: list[int]  # The buffers among the outputs.
    counters: list[int]
    increments: list[int]  # Of those.
    lookups: list[Lookup]  # In the order of the graph's `rows`.

    @property
    def row_floats(self) -> int:
        return sum(each["floats"] for each in self.lookups)


@dataclass
class Captured:
    summary: Summary
    graph: dict[str, Any]
    recomputes: bool


class LossTracer:
    """`around` gives the context in which the function runs on a slice of so many examples."""

    def __init__(
        self,
        function: LossFunction,
        model: torch.nn.Module,
        layout: Layout,
        lookups: Lookups,
        around: Callable[[int], AbstractContextManager[None]],
    ) -> None:
        self.function, self.lookups, self.around = function, lookups, around
        self._places = {entry.name: place for place, entry in enumerate(layout.entries)}
        self.model = TracedModel(model, layout.entries + layout.left_out.entries, layout.buffers)

    def capture(self, batch: Any, examples: int, *, is_calm: bool = False) -> Captured:
        graph, (names, figures, found), effects = self.model.trace(
            lambda tracer: self._run(tracer, copy_of(batch), examples), is_calm=is_calm
        )
        loss, weight, *metrics = (each.floats().reshape([1]) for each in figures)
        counts = [Value.of(each, [1]) for each in graph.checks]
        wrong = total(concat(counts, 0)) if counts else full(graph, [], 0.0, torch.float32)
        others = [loss, weight, wrong, *metrics, *effects.updates.values()]
        flat = [each.detach().reshape([-1]) for each in others]
        outputs = concat([loss * weight.detach(), *flat], 0).dense()
        objective = Node(graph, "objective", [outputs], 1, shapes=[(outputs.size, 1)])
        tables = [table.describe() for table in self.lookups.tables]
        message = {
            "layout": {"tensors": self.model.describe(graph)} | given(embeddings=tables or None),
            "nodes": messages_of(in_order([objective, *graph.batch_norms, *graph.inputs])),
        }

        with_gradient = reached([outputs], by_gradient=True)
        lookups = found.finish(with_gradient)
        present = {
            name for node in with_gradient for name in node.tensors.values()
        } & self.model.trained
        for node in graph.batch_norms:
            present |= {node.tensors["running_mean"], node.tensors["running_var"]}
        increments = {name: by for name, by in effects.increments.items() if by}
        summary = Summary(
            digest=hashlib.sha256(
                json.dumps([message, names, increments, lookups]).encode()
            ).hexdigest(),
            outputs=outputs.size,
            draws=graph.draws > 0,
            is_bf16=graph.is_bf16,
            metrics=names,
            present=sorted(
                self._places[name] for name in {*present, *effects.updates, *increments}
            ),
            updated=[self._places[name] for name in effects.updates],
            counters=[self._places[name] for name in increments],
            increments=list(increments.values()),
            lookups=lookups,
        )
        return Captured(summary, message, graph.recomputes)

    def _run(
        self, tracer: Tracer, batch: Any, examples: int
    ) -> tuple[tuple[list[str], list[Value], LookupTrace], list[Value]]:
        bind_batch(tracer, Parts.of(batch))
        found = LookupTrace(tracer, self.lookups.tables)
        with self.around(examples), replaced(self.lookups, "trace", found), tracer.tracing():
            loss, weight, metrics = figures_of(self.function, batch)
        numbers = [loss, examples if weight is None else weight, *metrics.values()]
        figures = [tracer.value_of(each) for each in numbers]
        return (list(metrics), figures, found), figures


def bind_batch(tracer: Tracer, parts: Parts) -> None:
    graph = tracer.graph
    for op, element in (("input", torch.float32), ("tokens", torch.int64)):
        tensors = parts.of_kind(floats=element == torch.float32)
        if not tensors:
            continue
        size, offset = sum(each.numel() for each in tensors), 0
        attributes = {"shape": size} | ({"vocabulary": 1} if op == "tokens" else {})
        graph.inputs.append(Node(graph, op, [], size, element, attributes))
        for tensor in tensors:
            own = Value.of(graph.inputs[-1], [size]).narrow(0, offset, tensor.numel())
            tracer.memory.bind(tensor, own.reshape(tensor.shape).to(element_of(tensor.dtype)))
            tracer.memory.allow_writes(tensor)
            offset += tensor.numel()

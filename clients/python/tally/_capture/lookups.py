"""Embedding tables in a captured function.

Rows must be fetched before a graph runs. So each lookup becomes an input of the graph, and its ids
a *recipe*: the few steps that lead to them from the batch, which the lane carries out itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._python_dispatch import _disable_current_modes

from tally._capture.errors import Unsupported
from tally._capture.graph import Node
from tally._capture.tracer import Tracer
from tally._capture.values import Value
from tally._embeddings.lookups import Lookups
from tally._embeddings.tables import Table
from tally._embeddings.traffic import Rows

# As JSON can hold them, since lanes share what one has captured.
Lookup = dict[str, Any]
Recipe = dict[str, Any]

MOST_STEPS = 64
# Those of model/ops/function.h that take integers.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "copy": lambda x: x,
    "abs": torch.abs,
    "add": torch.add,
    "subtract": torch.subtract,
    "multiply": torch.multiply,
    "divide": torch.floor_divide,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "less": torch.lt,
    "less_equal": torch.le,
    "equal": torch.eq,
    "where": lambda mask, one, other: torch.where(mask != 0, one, other),
    "clamp": torch.clamp,
}


class LookupTrace:
    def __init__(self, tracer: Tracer, tables: Sequence[Table]) -> None:
        self._tracer, self._tables = tracer, tables
        self._found: list[tuple[Node, Lookup]] = []
        self._floats = self._steps = 0

    def refuse(self, obstacle: str) -> None:
        raise self._tracer.fail(Unsupported(obstacle))

    def look_up(
        self, table: int, ids: Tensor, function: Callable[..., Tensor], options: dict[str, Any]
    ) -> Tensor:
        if options.get("scale_grad_by_freq") or not options.get("sparse", True):
            self.refuse(f"it takes a dense gradient for '{self._tables[table].name}'")
        padding = options.get("padding_idx")
        if padding is not None and padding < 0:
            padding += self._tables[table].rows
        if function is F.embedding:
            return self._rows(table, ids, padding)
        if ids.dim() != 2 or options["mode"] == "max":
            self.refuse("an EmbeddingBag takes offsets, where a padded 2-D input could be captured")
        rows = self._rows(table, ids, padding)
        if (weights := options.get("per_sample_weights")) is not None:
            rows = rows * weights.unsqueeze(-1)
        if padding is None:
            return rows.mean(dim=1) if options["mode"] == "mean" else rows.sum(dim=1)
        counts = ids.ne(padding).unsqueeze(-1)
        sums = torch.where(counts, rows, 0).sum(dim=1)
        return sums / counts.sum(dim=1).clamp(min=1) if options["mode"] == "mean" else sums

    def _rows(self, table: int, ids: Tensor, padding: int | None) -> Tensor:
        graph, memory, own = self._tracer.graph, self._tracer.memory, self._tables[table]
        with _disable_current_modes():
            rows = torch.zeros(*ids.shape, own.features, device=own.weight.device)
            if ids.numel() == 0:
                return rows
            self._steps = 0
            value = memory.read(ids)
            recipe = self._view(value.node, value.shape, value.strides, value.offset)
            attributes = {"shape": rows.numel(), "offset": self._floats}
            node = Node(graph, "rows", [], rows.numel(), attributes=attributes)
            graph.inputs.append(node)
            self._found.append((node, {"table": table, "ids": recipe, "padding": padding}))
            self._floats += node.size
            value = Value.of(node, rows.shape)
            memory.bind(rows, value if torch.is_grad_enabled() else value.detach())
            memory.allow_writes(rows)
        return rows

    def _view(self, node: Node, shape: Sequence[int], strides: Sequence[int], at: int) -> Recipe:
        self._steps += 1
        view: Recipe = {"view": [list(shape), list(strides), at]}
        if node.op == "tokens":
            return view
        function = node.attributes.get("function")
        if node.element != torch.float32 and node.op == "constant":
            return view | {"constant": node.attributes["data"].long().tolist()}
        if (
            node.element == torch.float32
            or function not in FUNCTIONS
            or min(node.attributes["strides"] + list(strides), default=0) < 0
            or self._steps > MOST_STEPS
        ):
            self.refuse("a table's ids take more than a little arithmetic on the batch's integers")
        own, rank = node.attributes, len(node.attributes["shape"])
        operands = [
            self._view(each, own["shape"], own["strides"][i * rank :][:rank], own["offsets"][i])
            for i, each in enumerate(node.inputs)
        ]
        return view | {"function": function, "of": operands, "is_bool": node.element == torch.bool}

    def finish(self, with_gradient: set[Node]) -> list[Lookup]:
        return [
            lookup | {"floats": node.size, "trains": node in with_gradient}
            for node, lookup in self._found
        ]


def ids_from(recipe: Recipe, tokens: Tensor) -> Tensor:
    """`tokens` are the batch's integers, as the graph has them."""
    flat = tokens
    if "constant" in recipe:
        flat = recipe["constant"] = torch.as_tensor(recipe["constant"])
    elif "function" in recipe:
        flat = FUNCTIONS[recipe["function"]](*(ids_from(each, tokens) for each in recipe["of"]))
        flat = (flat != 0 if recipe["is_bool"] else flat).long().contiguous()
    shape, strides, at = recipe["view"]
    return flat.as_strided(shape, strides, flat.storage_offset() + at)


class SliceLookups:
    """Fills in a graph's `rows` for one slice. The engine leaves their gradient in their place."""

    def __init__(
        self, lookups: Lookups, wanted: list[Lookup], tokens: Tensor, room: Tensor
    ) -> None:
        self._wanted = wanted
        self._ids = [ids_from(each["ids"], tokens).reshape(-1) for each in wanted]
        self._parts = room.split_with_sizes([each["floats"] for each in wanted])
        if wanted:
            tables = [each["table"] for each in wanted]
            rows = lookups.fetch(list(zip(tables, self._ids, strict=True)))
            torch.cat([each.view(-1) for each in rows], out=room)

    def gradients(self) -> list[Rows]:
        found = []
        for lookup, ids, part in zip(self._wanted, self._ids, self._parts, strict=True):
            if lookup["trains"]:
                kept = slice(None) if lookup["padding"] is None else ids != lookup["padding"]
                found.append(Rows(lookup["table"], ids[kept], part.view(len(ids), -1)[kept]))
        return found

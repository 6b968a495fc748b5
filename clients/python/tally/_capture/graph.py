"""The nodes of proto/graph.proto, while they are being written. Each makes one flat array."""

import base64
import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tally._capture.errors import Unsupported

MOST_VALUES = 2**31 - 1
MOST_NODES = 200_000
MOST_CONSTANT_BYTES = 64 << 20

BATCH = ("input", "tokens", "rows")  # The ops that read it.

# The types that the engine has, with their names in a graph.
ELEMENTS = {torch.float32: "", torch.int64: "int64", torch.bool: "bool"}


class Image(tuple[int, ...]):
    """A shape of [channels, height, width], whose channels lie last."""


@dataclass(eq=False)
class Node:
    graph: "Graph"
    op: str
    inputs: Sequence["Node"]
    size: int
    element: torch.dtype = torch.float32
    attributes: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, str] = field(default_factory=dict)
    examples: int = 1
    shapes: Sequence[tuple[int, ...]] = ()

    def __post_init__(self) -> None:
        graph, inputs = self.graph, self.inputs
        graph.count += 1
        if self.size > MOST_VALUES or graph.count > MOST_NODES:
            raise Unsupported(f"it passes the limit of {MOST_NODES:,} ops, of 2^31 numbers each")
        self.number = graph.count
        self.needs_gradient: bool = (
            self.element == torch.float32
            and self.attributes.get("function") != "detach"
            and (
                self.op == "rows"
                or any(each.needs_gradient for each in inputs)
                or not graph.trained.isdisjoint(self.tensors.values())
            )
        )
        self.follows_batch: bool = self.op in BATCH or any(each.follows_batch for each in inputs)
        # Whether it follows from constants alone.
        self.is_fixed: bool = self.op == "constant" or (
            bool(inputs)
            and not self.tensors
            and "layer" not in self.attributes
            and all(each.is_fixed for each in inputs)
        )
        # Whether each number is 0 or minus infinity, as a mask that is added to scores has them.
        self.is_mask = False

    def message(self, names: dict["Node", str]) -> dict[str, Any]:
        message: dict[str, Any] = {"op": self.op, "inputs": [names[each] for each in self.inputs]}
        if self.op != "objective":
            message["outputs"] = [names[self]]
        if self.op not in BATCH:
            message["examples"] = self.examples
        if self.shapes:
            message["shapes"] = [
                {"sizes": list(shape), "image": isinstance(shape, Image)} for shape in self.shapes
            ]
        if self.tensors:
            module = next(iter(self.tensors.values()))
            message |= {"tensors": self.tensors, "kind": self.op}
            message["module"] = module if self.op == "parameter" else module.rpartition(".")[0]
        attributes = {name: attribute(value) for name, value in self.attributes.items()}
        return message | {"attributes": attributes}


def attribute(value: Any) -> dict[str, Any]:
    if isinstance(value, Tensor):
        return {"data": base64.b64encode(bytes_of(value)).decode()}
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, float):
        return {"reals": [value]}
    return {"ints": [int(each) for each in (value if isinstance(value, Sequence) else [value])]}


def bytes_of(tensor: Tensor) -> bytes:
    values = tensor.detach().cpu().contiguous()
    return ctypes.string_at(values.data_ptr(), values.nbytes)


def element_of(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        raise Unsupported("it computes with complex numbers")
    if dtype.is_floating_point:
        return torch.float32
    return torch.bool if dtype == torch.bool else torch.int64


class Graph:
    """Args:
    trained: The names of the tensors that have gradients.
    shared: Those that a `conv` or a `batch_norm` cannot have to itself.
    is_calm: Each random draw gives its mean.
    """

    def __init__(self, trained: set[str], shared: set[str], *, is_calm: bool) -> None:
        self.trained, self.shared, self.is_calm = trained, shared, is_calm
        self.count = 0  # Of nodes.
        self.draws = 0
        self.is_bf16 = False
        self.recomputes = False  # The function has asked for that, with torch.utils.checkpoint.
        self.checks: list[Node] = []  # Each counts the places where PyTorch would raise an error.
        # The engine moves these running statistics itself, with the nodes' momentum.
        self.batch_norms: dict[Node, float] = {}
        self.counters: set[str] = set()  # The names of the model's.
        self.inputs: list[Node] = []
        # What the op in hand writes to its own arguments: each one's value, and its next.
        self.updates: list[tuple[Any, Any]] = []
        self._constants: dict[tuple[torch.dtype, bytes], Node] = {}

    def constant(self, flat: Tensor) -> Node:
        key = (flat.dtype, bytes_of(flat))
        if key not in self._constants:
            attributes = {"element": ELEMENTS[flat.dtype], "data": flat}
            node = Node(self, "constant", [], flat.numel(), flat.dtype, attributes)
            if flat.dtype == torch.float32:
                node.is_mask = bool(((flat == 0) | (flat == -torch.inf)).all())
            self._constants[key] = node
        return self._constants[key]

    def next_draw(self) -> int:
        self.draws += 1
        return self.draws


def reached(roots: Iterable[Node], *, by_gradient: bool = False) -> set[Node]:
    found: set[Node] = set()
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        if node not in found and (node.needs_gradient or not by_gradient):
            found.add(node)
            waiting += node.inputs
    return found


def in_order(roots: Sequence[Node]) -> list[Node]:
    """All that they need, as it was written; but a node without inputs waits for its first use."""
    ordered: dict[Node, None] = {}
    for node in sorted(reached(roots), key=lambda node: node.number):
        if node.inputs or node in roots:
            ordered |= dict.fromkeys([*node.inputs, node])
    return list(ordered)


def messages_of(nodes: Sequence[Node]) -> list[dict[str, Any]]:
    for node in nodes:
        if node.op == "counter":
            raise Unsupported(f"it computes with the counter '{node.attributes['name']}'")
    constants = (node.attributes["data"].nbytes for node in nodes if node.op == "constant")
    if sum(constants) > MOST_CONSTANT_BYTES:
        raise Unsupported(
            f"it uses over {MOST_CONSTANT_BYTES >> 20} MiB of tensors from outside the model, "
            "which could be frozen parameters of it"
        )
    names = {node: str(place) for place, node in enumerate(nodes)}
    return [node.message(names) for node in nodes]

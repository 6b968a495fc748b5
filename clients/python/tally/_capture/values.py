"""Tensors of a graph, and the few things that the engine can do with any of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tally._capture.errors import Unsupported
from tally._capture.graph import ELEMENTS, Graph, Node, element_of

MOST_DIMENSIONS = 8
COMPARISONS = ("less", "less_equal", "equal")

Operand: TypeAlias = "Value | float"


@dataclass(frozen=True, eq=False)
class Value:
    """A strided view of a node's array, so that a view costs nothing until an op needs it dense.

    It never changes. Its strides are its own, and need not be those that PyTorch would have.
    """

    node: Node
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    origin: tuple[Any, ...] = ("",)  # The name of what has made it, and that one's operands.

    @classmethod
    def of(cls, node: Node, shape: Sequence[int], order: Sequence[int] | None = None) -> "Value":
        """All of the node's array. `order` has the dimensions from the outermost."""
        strides, step = [0] * len(shape), 1
        for dim in reversed(range(len(shape)) if order is None else order):
            strides[dim], step = step, step * shape[dim]
        return cls(node, tuple(shape), tuple(strides))

    @property
    def graph(self) -> Graph:
        return self.node.graph

    @property
    def element(self) -> torch.dtype:
        return self.node.element

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def made_by(self, *origin: Any) -> "Value":
        return replace(self, origin=origin)

    def known(self) -> Tensor | None:
        """Its numbers, if it is a constant."""
        if self.node.op != "constant":
            return None
        data: Tensor = self.node.attributes["data"]
        return data.as_strided(self.shape, self.strides, self.offset)

    def meta(self) -> Tensor:
        """For PyTorch to work out a view's strides on."""
        whole = torch.empty(self.node.size, device="meta")
        return whole.as_strided(self.shape, self.strides, self.offset)

    def like(self, meta: Tensor) -> "Value":
        return Value(self.node, tuple(meta.shape), meta.stride(), int(meta.storage_offset()))

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Value":
        return self.like(view(self.meta()))

    def permute(self, order: Sequence[int]) -> "Value":
        shape, strides = (tuple(each[dim] for dim in order) for each in (self.shape, self.strides))
        return Value(self.node, shape, strides, self.offset)

    def unpermute(self, order: Sequence[int]) -> "Value":
        return self.permute([list(order).index(dim) for dim in range(self.rank)])

    def transpose(self, one: int = -2, other: int = -1) -> "Value":
        return self.viewed(lambda meta: meta.transpose(one, other))

    def narrow(self, dim: int, start: int, length: int) -> "Value":
        return self.viewed(lambda meta: meta.narrow(dim, start, length))

    def select(self, dim: int, index: int) -> "Value":
        return self.viewed(lambda meta: meta.select(dim, index))

    def unsqueeze(self, dim: int) -> "Value":
        return self.viewed(lambda meta: meta.unsqueeze(dim))

    def expand(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else self.viewed(lambda meta: meta.expand(shape))

    def reshape(self, shape: Sequence[int]) -> "Value":
        if tuple(shape) == self.shape:
            return self
        meta = self.meta()
        if torch._C._is_alias_of(view := meta.reshape(shape), meta):  # type: ignore[attr-defined]
            return self.like(view)
        return Value.of(self.dense(), view.shape)

    def order(self) -> list[int]:
        """Its dimensions as they lie, from the outermost."""
        moving = [dim for dim in range(self.rank) if self.shape[dim] > 1 and self.strides[dim]]
        by_stride = iter(sorted(moving, key=lambda dim: -self.strides[dim]))
        return [next(by_stride) if dim in moving else dim for dim in range(self.rank)]

    def is_dense(self) -> bool:
        """Whether it is all of its array, in row-major order."""
        wanted = Value.of(self.node, self.shape).strides
        return self.size == self.node.size and all(
            size == 1 or own == other
            for size, own, other in zip(self.shape, self.strides, wanted, strict=True)
        )

    def dense(self) -> Node:
        """An array that has it in row-major order."""
        if self.is_dense():
            return self.node
        if (known := self.known()) is not None and distinct_places(self) == self.size:
            return self.graph.constant(known.reshape(-1).clone())
        return map_node("copy", [self], self.element)

    def tensor_name(self) -> str | None:
        """That of the model's tensor which it is, whole and in order."""
        is_tensor = self.node.op == "parameter" and self.is_dense()
        return self.node.tensors["weight"] if is_tensor else None

    def to(self, element: torch.dtype) -> "Value":
        if element == self.element:
            return self
        if (known := self.known()) is not None:
            return constant(self.graph, known.to(element))
        return apply("copy", self, element=element)

    def floats(self) -> "Value":
        return self.to(torch.float32)

    def detach(self) -> "Value":
        return apply("detach", self) if self.node.needs_gradient else self

    def __add__(self, other: Operand) -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Value":
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return apply("divide", self.floats(), other)

    def __rtruediv__(self, other: float) -> "Value":
        return apply("divide", float(other), self)

    def __neg__(self) -> "Value":
        return self * -1

    def __lt__(self, other: Operand) -> "Value":
        return apply("less", self, other)

    def __gt__(self, other: Operand) -> "Value":
        return apply("less", other, self)

    def __invert__(self) -> "Value":
        return apply("equal", self, 0)


def constant(graph: Graph, tensor: Tensor) -> Value:
    if tensor.numel() == 0 or tensor.layout != torch.strided:
        raise Unsupported("it computes with a tensor that is empty or sparse")
    once = tensor.detach()[tuple(slice(None if step else 1) for step in tensor.stride())]
    flat = once.to("cpu", element_of(once.dtype)).reshape(-1).clone()
    return Value.of(graph.constant(flat), once.shape).expand(tensor.shape)


def full(graph: Graph, shape: Sequence[int], number: float, element: torch.dtype) -> Value:
    wide = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else torch.int64)
    return constant(graph, wide.to(element)).expand(shape)


def arange(graph: Graph, count: int) -> Value:
    return constant(graph, torch.arange(count))


def map_node(function: str, operands: Sequence[Value], element: torch.dtype) -> Node:
    """They all have one shape, and the result is row-major."""
    sizes: list[int] = []
    strides: list[list[int]] = []  # By dimension, and then by operand.
    for dim, size in enumerate(operands[0].shape):
        own = [each.strides[dim] for each in operands]
        if sizes and strides[-1] == [size * stride for stride in own]:
            sizes[-1], strides[-1] = sizes[-1] * size, own
        elif size > 1:
            sizes.append(size)
            strides.append(own)
    if len(sizes) > MOST_DIMENSIONS:
        raise Unsupported(f"it has a view of over {MOST_DIMENSIONS} dimensions")
    attributes = {
        "function": function,
        "shape": sizes or [1],
        "strides": [own[i] for i in range(len(operands)) for own in strides] or [0] * len(operands),
        "offsets": [each.offset for each in operands],
        "element": ELEMENTS[element],
    }
    nodes = [each.node for each in operands]
    node = Node(operands[0].graph, "map", nodes, prod(sizes), element, attributes)
    masks = {"copy": nodes, "add": nodes, "minimum": nodes, "where": nodes[1:]}.get(function)
    node.is_mask = masks is not None and all(each.is_mask for each in masks)
    return node


def apply(function: str, *given: Operand, element: torch.dtype | None = None) -> Value:
    """A function of model/ops/function.h, with broadcasting. The result lies as an operand does."""
    values = [each for each in given if isinstance(each, Value)]
    graph = values[0].graph
    has_floats = any(
        each.element == torch.float32 if isinstance(each, Value) else isinstance(each, float)
        for each in given
    )
    computed = torch.float32 if has_floats else torch.int64
    element = element or (torch.bool if function in COMPARISONS else computed)
    shape = tuple(torch.broadcast_shapes(*(each.shape for each in values)))  # type: ignore[no-untyped-call]
    operands = [
        each.expand(shape) if isinstance(each, Value) else full(graph, shape, each, computed)
        for each in given
    ]
    # What all of them repeat is computed once.
    once = tuple(
        size if any(each.strides[dim] for each in operands) else 1 for dim, size in enumerate(shape)
    )
    operands = [Value(each.node, once, each.strides, each.offset) for each in operands]
    order = max(operands, key=distinct_places).order()
    operands = [each.permute(order) for each in operands]
    is_plain = all(
        each.element == element == torch.float32 and each.is_dense() for each in operands
    )
    if function in ("add", "multiply") and is_plain:
        # The engine fuses an addition with what makes its first input.
        nodes = sorted((each.node for each in operands), key=lambda node: -node.number)
        node = Node(graph, function, nodes, nodes[0].size)
        node.is_mask = function == "add" and all(each.is_mask for each in nodes)
    else:
        node = map_node(function, operands, element)
    return Value.of(node, once, order).expand(shape).made_by(function, *given)


def distinct_places(value: Value) -> int:
    return prod(size for size, stride in zip(value.shape, value.strides, strict=True) if stride)


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    return apply("where", condition, chosen, other)


def each_number(op: str, x: Value, **attributes: Any) -> Value:
    """An op that takes a flat array of floats, and gives another."""
    order = x.order()
    node = x.floats().permute(order).dense()
    return Value.of(Node(x.graph, op, [node], node.size, attributes=attributes), x.shape, order)


def activate(function: str, x: Value, **attributes: Any) -> Value:
    return each_number("activation", x, function=function, **attributes).made_by(function, x)


def order_with_last(x: Value, last: Sequence[int]) -> list[int]:
    """Its other dimensions stay in the order in which they lie."""
    return [dim for dim in x.order() if dim not in last] + list(last)


def around(x: Value, dims: Sequence[int]) -> tuple[list[int], tuple[int, int, int]]:
    """An order in which `dims` are neighbours, and x's [outer, length, inner] in that order."""
    order = [dim for dim in x.order() if dim in dims or x.shape[dim] > 1]
    first = min(map(order.index, dims))
    if sorted(order[first : first + len(dims)]) != sorted(dims):
        order = order_with_last(x, [dim for dim in order if dim in dims])
        first = len(order) - len(dims)
    sizes = [x.shape[dim] for dim in order]
    end = first + len(dims)
    order += [dim for dim in range(x.rank) if dim not in order]
    return order, (prod(sizes[:first]), prod(sizes[first:end]), prod(sizes[end:]))


def reduce(function: str, x: Value, dims: Sequence[int]) -> Value:
    """A function of model/ops/reduction.h. It keeps the dimensions."""
    if x.rank == 0:
        return reduce(function, x.unsqueeze(0), [0]).reshape([])
    x = x.to(torch.int64) if x.element == torch.bool else x
    dims = [dim % x.rank for dim in dims]
    order, lines = around(x, dims)
    if function == "logsumexp" and lines[2] > 1:
        order, lines = order_with_last(x, dims), (x.size // lines[1], lines[1], 1)
    keeps = function == "cumsum"
    shape = [size if keeps or dim not in dims else 1 for dim, size in enumerate(x.shape)]
    element = torch.int64 if function == "argmax" else x.element
    inputs = [x.permute(order).dense()]
    node = Node(
        x.graph, "reduce", inputs, prod(shape), element, {"function": function}, shapes=[lines]
    )
    return Value.of(node, shape, order)


def total(x: Value) -> Value:
    return reduce("sum", x, range(x.rank)).reshape([])


def mean(x: Value, dims: Sequence[int]) -> Value:
    sums = reduce("sum", x.floats(), dims)
    return (sums / (x.size // sums.size)).made_by(
        "mean", x, sorted(dim % max(x.rank, 1) for dim in dims)
    )


def take(x: Value, dim: int, index: Value) -> Value:
    """As index_select, but the index's shape takes the dimension's place."""
    if x.element == torch.bool:
        return take(x.to(torch.int64), dim, index).to(torch.bool)
    order, lines = around(x, [dim])
    shape = [*x.shape[:dim], index.size, *x.shape[dim + 1 :]]
    inputs = [x.permute(order).dense(), index.dense()]
    node = Node(x.graph, "gather", inputs, prod(shape), x.element, shapes=[lines, (1, index.size)])
    return Value.of(node, shape, order).reshape([*shape[:dim], *index.shape, *shape[dim + 1 :]])


def gather(x: Value, dim: int, index: Value) -> Value:
    """As torch.gather, where the two differ only along `dim`."""
    if x.element == torch.bool:
        return gather(x.to(torch.int64), dim, index).to(torch.bool)
    order = order_with_last(x, [dim])
    tables = x.size // x.shape[dim]
    inputs = [each.permute(order).dense() for each in (x, index)]
    shapes = [(tables, x.shape[dim], 1), (tables, index.shape[dim])]
    node = Node(x.graph, "gather", inputs, index.size, x.element, shapes=shapes)
    return Value.of(node, index.shape, order)


def check(condition: Value) -> None:
    """For an error that PyTorch raises unless this holds everywhere."""
    condition.graph.checks.append(total(~condition).floats().dense())


def check_range(index: Value, end: int) -> Value:
    """The engine takes zeros for an index that is out of range, so it must tell of one."""
    if index.known() is None:
        check((index > -1) * (index < end))
    return index


def concat(parts: Sequence[Value], dim: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    has_floats = any(each.element == torch.float32 for each in parts)
    parts = [each.to(torch.float32 if has_floats else torch.int64) for each in parts]
    dim %= parts[0].rank
    largest = max(parts, key=distinct_places)
    order = largest.order()
    outer = prod(largest.shape[each] for each in order[: order.index(dim)])
    shape = list(largest.shape)
    shape[dim] = sum(each.shape[dim] for each in parts)
    node = Node(
        largest.graph,
        "concat",
        [each.permute(order).dense() for each in parts],
        prod(shape),
        largest.element,
        examples=outer,
        shapes=[(each.size // outer, 1) for each in parts],
    )
    return Value.of(node, shape, order)


def pad(x: Value, dim: int, before: int, after: int, number: float = 0) -> Value:
    """A negative width cuts."""
    cut = max(-before, 0)
    x = x.narrow(dim, cut, x.shape[dim] - cut - max(-after, 0))

    def border(width: int) -> list[Value]:
        shape = list(x.shape)
        shape[dim] = width
        return [full(x.graph, shape, number, x.element)] if width > 0 else []

    return concat([*border(before), x, *border(after)], dim)


def flip(x: Value, dims: Sequence[int]) -> Value:
    strides, offset = list(x.strides), x.offset
    for dim in dims:
        offset += (x.shape[dim] - 1) * strides[dim]
        strides[dim] *= -1
    order = x.order()
    turned = Value(x.node, x.shape, tuple(strides), offset).permute(order)
    return Value.of(map_node("copy", [turned], x.element), x.shape, order)

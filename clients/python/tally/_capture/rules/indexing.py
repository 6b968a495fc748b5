from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from tally._capture import values
from tally._capture.errors import Unsupported
from tally._capture.graph import Node
from tally._capture.rules.table import lowers, moves
from tally._capture.values import (
    Operand,
    Value,
    apply,
    arange,
    check_range,
    concat,
    constant,
    reduce,
    take,
    where,
)

Indices = Sequence[Value | None]


@moves("embedding")
def embedding(
    table: Value, index: Value, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Value:
    if table.node.needs_gradient and (by_frequency or sparse):
        raise Unsupported(
            "an embedding has scale_grad_by_freq=True, or sparse=True and travels whole"
        )
    rows, features = table.shape
    check_range(index, rows)
    if name := table.tensor_name():
        node = Node(
            table.graph,
            "embedding",
            [index.dense()],
            index.size * features,
            attributes={"rows": rows, "features": features},
            tensors={"weight": name},
        )
        found = Value.of(node, [*index.shape, features])
    else:
        found = take(table, 0, index)
    if padding < 0 or not found.node.needs_gradient:
        return found
    return where(apply("equal", index, padding).unsqueeze(-1), found.detach(), found)


@moves("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    return take(x, dim % x.rank, check_range(index, x.shape[dim]).reshape([-1]))


@moves("gather")
def gather(x: Value, dim: int, index: Value, **_: Any) -> Value:
    dim %= x.rank
    for other, size in enumerate(index.shape):
        x = x if other == dim else x.narrow(other, 0, size)
    return values.gather(x, dim, check_range(index, x.shape[dim]))


def without_masks(indices: Indices) -> list[Value | None]:
    plain: list[Value | None] = []
    for index in indices:
        if index is None or index.element != torch.bool:
            plain.append(index)
        elif (known := index.known()) is not None:
            plain += [constant(index.graph, each) for each in known.nonzero(as_tuple=True)]
        else:
            raise Unsupported("a mask picks from a tensor, whose shape then depends on the data")
    return plain


def from_start(index: Value, size: int) -> Value:
    if (known := index.known()) is not None:
        return constant(index.graph, known % size)
    return check_range(where(index < 0, index + size, index), size)


@moves("index", "_unsafe_index")
def pick(x: Value, indices: Indices) -> Value:
    given = {dim: each for dim, each in enumerate(without_masks(indices)) if each is not None}
    dims = list(given)
    flat = from_start(given[dims[0]], x.shape[dims[0]])
    for dim in dims[1:]:
        flat = flat * x.shape[dim] + from_start(given[dim], x.shape[dim])
    # Unless the indexed dimensions are neighbours, the result has the index's first.
    first = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    others = [dim for dim in range(x.rank) if dim not in given]
    x = x.permute(others[:first] + dims + others[first:])
    end = first + len(dims)
    joined = x.reshape([*x.shape[:first], prod(x.shape[first:end]), *x.shape[end:]])
    return take(joined, first, flat)


@lowers("index_put", is_exact=True)
def put(x: Value, indices: Indices, new: Value, accumulate: bool = False) -> Value:
    mask = indices[-1]
    is_masked = mask is not None and mask.element == torch.bool and not any(indices[:-1])
    if mask is not None and is_masked and new.size == 1:
        mask = mask.reshape([*mask.shape] + [1] * (x.rank - len(indices) + 1 - mask.rank))
        number = new.reshape([])
        return where(mask, x + number if accumulate else number, x)
    known = [each and each.known() for each in indices]
    rows, columns = known[0], indices[-1]
    if (
        x.rank == len(indices) == 2
        and isinstance(rows, torch.Tensor)
        and columns is not None
        and columns.element == torch.int64
        and columns.shape == x.shape[:1]
        and rows.tolist() == list(range(x.shape[0]))
    ):  # One place in each row, as labels give them.
        new = new.expand(columns.shape).unsqueeze(-1)
        marked = marks(from_start(columns, x.shape[1]), x.shape[1])
        return where(marked, x + new if accumulate else new, x)
    if accumulate:
        raise Unsupported("it adds to a list of places")
    if any(a is None and b is not None for a, b in zip(known, indices, strict=True)):
        raise Unsupported("it writes to places that depend on the data")
    sources = torch.arange(x.size + new.size)
    places = torch.ops.aten.index_put(
        sources[: x.size].view(x.shape), known, sources[x.size :].view(new.shape)
    )
    both = concat([x.reshape([-1]), new.reshape([-1])], 0)
    return take(both, 0, constant(x.graph, places))


def marks(index: Value, count: int) -> Value:
    """Along a new last dimension."""
    return apply("equal", check_range(index, count).unsqueeze(-1), arange(index.graph, count))


@lowers("one_hot", is_exact=True)
def one_hot(index: Value, classes: int = -1) -> Value:
    if classes < 0:
        raise Unsupported("one_hot has no num_classes, so its shape depends on the data")
    return marks(index, classes)


def spread(x: Value, dim: int, index: Value, source: Operand) -> tuple[Value, Operand]:
    """Both with the index's places along `dim`, and x's places along a new last dimension."""
    if any(
        a != b
        for other, (a, b) in enumerate(zip(x.shape, index.shape, strict=True))
        if other != dim
    ):
        raise Unsupported("it scatters to a part of a tensor")
    if isinstance(source, Value):
        source = source.viewed(lambda meta: meta[tuple(map(slice, index.shape))]).unsqueeze(-1)
    return marks(index, x.shape[dim]), source


@lowers("scatter_add")
def scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    dim %= x.rank
    marked, terms = spread(x, dim, index, source)
    return x + reduce("sum", where(marked, terms, 0), [dim]).transpose(dim, -1).select(-1, 0)


@lowers("scatter", is_exact=True)
def scatter(x: Value, dim: int, index: Value, source: Operand, **reduces: str) -> Value:
    if reduces:
        raise Unsupported("scatter has reduce=")
    dim %= x.rank
    marked, new = spread(x, dim, index, source)
    x = x.unsqueeze(-1).transpose(dim, -1)
    for place in range(index.shape[dim]):
        own = new.narrow(dim, place, 1) if isinstance(new, Value) else new
        x = where(marked.narrow(dim, place, 1), own, x)
    return x.transpose(dim, -1)

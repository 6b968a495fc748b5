"""Random numbers, which the engine draws from the slice's seed."""

import math
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from tally._capture.errors import Unsupported
from tally._capture.graph import Graph, Node
from tally._capture.rules.table import IN_PLACE, lowers
from tally._capture.values import Operand, Value, apply, each_number, full


def check_generator(options: dict[str, Any]) -> None:
    if options.get("generator") is not None:
        raise Unsupported("it draws from a generator of its own")


@lowers("rand", takes_graph=True)
def uniform(graph: Graph, shape: Sequence[int], **options: Any) -> Value:
    check_generator(options)
    if graph.is_calm:
        return full(graph, shape, 0.5, torch.float32)
    attributes = {"size": prod(shape), "layer": graph.next_draw()}
    return Value.of(Node(graph, "random", [], prod(shape), attributes=attributes), shape).made_by(
        "uniform"
    )


@lowers("randn", takes_graph=True)
def normal(graph: Graph, shape: Sequence[int], **options: Any) -> Value:
    """Box and Muller's method."""
    if graph.is_calm:
        return full(graph, shape, 0.0, torch.float32)
    radius = apply("sqrt", apply("log", 1 - uniform(graph, shape, **options)) * -2)
    return radius * apply("cos", uniform(graph, shape) * (2 * math.pi))


@lowers("rand_like")
def uniform_like(x: Value, **options: Any) -> Value:
    return uniform(x.graph, x.shape, **options)


@lowers("randn_like")
def normal_like(x: Value, **options: Any) -> Value:
    return normal(x.graph, x.shape, **options)


@lowers("randint", takes_graph=True)
def whole(graph: Graph, *given: Any, **options: Any) -> Value:
    low, high = map(int, (0, *given[:-1])[-2:])
    if high - low > 2**16:
        raise Unsupported("it draws integers from a range of over 65,536")
    return (uniform(graph, given[-1], **options) * (high - low)).to(torch.int64) + low


@lowers("bernoulli", is_costly=True)
def bernoulli(x: Value, share: "Operand | None" = None, **options: Any) -> Value:
    share = x if share is None else share
    if not x.graph.is_calm:
        return uniform(x.graph, x.shape, **options) < share
    mean = share.detach() if isinstance(share, Value) else full(x.graph, [], share, torch.float32)
    return mean.expand(x.shape)


@lowers("dropout", is_costly=True)
def dropout(x: Value, rate: float, train: bool) -> Value:
    if not train or rate == 0:
        return x
    if rate == 1:
        return x * 0
    if x.graph.is_calm:
        return x.made_by("dropout", x, rate)
    dropped = each_number("dropout", x, rate=float(rate), layer=x.graph.next_draw())
    return dropped.made_by("dropout", x, rate)


def drawn(target: Tensor, share: Tensor | float = 0.5, **options: Any) -> Tensor:
    result: Tensor = torch.ops.aten.bernoulli(target, share, **options)
    return result


IN_PLACE["bernoulli_"] = drawn
IN_PLACE["uniform_"] = lambda target, low=0.0, high=1.0, **options: (
    torch.rand(target.shape, device=target.device, **options) * (high - low) + low
)
IN_PLACE["normal_"] = lambda target, mean=0.0, std=1.0, **options: (
    torch.randn(target.shape, device=target.device, **options) * std + mean
)

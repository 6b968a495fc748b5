from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from tally._capture.errors import Unsupported
from tally._capture.graph import Image, Node
from tally._capture.rules.table import lowers
from tally._capture.values import Value, apply, mean, order_with_last


def names_of(**tensors: Value | None) -> dict[str, str] | None:
    """By role, if each that is given is one of the model's tensors."""
    names = {role: each.tensor_name() for role, each in tensors.items() if each is not None}
    known = {role: name for role, name in names.items() if name is not None}
    return known if len(set(known.values())) == len(names) else None


def affine(x: Value, weight: Value | None, bias: Value | None, shape: Sequence[int]) -> Value:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def by_channel(x: Value) -> list[int]:
    return [x.shape[1]] + [1] * (x.rank - 2)


def moments(x: Value, dims: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and their mean square."""
    center = mean(x, dims)
    deviation = x - center
    return center, deviation, mean(deviation * deviation, dims)


def inverse_root(variance: Value, eps: float) -> Value:
    return 1 / apply("sqrt", variance + eps)


def normalize_rows(
    x: Value, rank: int, weight: Value | None, bias: Value | None, eps: float, *, rms: bool = False
) -> Value:
    last = range(x.rank - rank, x.rank)
    names = names_of(weight=weight, bias=bias)
    if names and "weight" in names:
        order, width = order_with_last(x, last), prod(x.shape[-rank:])
        node = Node(
            x.graph,
            "layer_norm",
            [x.permute(order).dense()],
            x.size,
            attributes={"eps": float(eps), "rms": rms},
            tensors=names,
            shapes=[(x.size // width, width)],
        )
        return Value.of(node, x.shape, order)
    deviation, variance = (x, mean(x * x, last)) if rms else moments(x, last)[1:]
    return affine(deviation * inverse_root(variance, eps), weight, bias, x.shape[-rank:])


@lowers("layer_norm", is_costly=True)
def layer_norm(
    x: Value, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Value:
    return normalize_rows(x, len(shape), weight, bias, eps)


@lowers("rms_norm", is_costly=True)
def rms_norm(x: Value, shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Value:
    eps = torch.finfo().eps if eps is None else eps
    return normalize_rows(x, len(shape), weight, None, eps, rms=True)


@lowers("group_norm", is_costly=True)
def group_norm(
    x: Value, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Value:
    examples, channels = x.shape[:2]
    if x.size == examples * groups:
        return affine(x - x, weight, bias, by_channel(x))
    names = names_of(weight=weight, bias=bias) or {}
    order = [0, *(dim for dim in x.order() if dim > 1), 1]
    node = Node(
        x.graph,
        "group_norm",
        [x.permute(order).dense()],
        x.size,
        attributes={"groups": groups, "eps": float(eps)},
        tensors=names if len(names) == 2 else {},
        examples=examples,
        shapes=[Image((channels, prod(x.shape[2:]), 1))],
    )
    normal = Value.of(node, x.shape, order)
    return normal if node.tensors else affine(normal, weight, bias, by_channel(x))


@lowers("instance_norm", is_costly=True)
def instance_norm(x: Value, weight: Any, bias: Any, running_mean: Any, *rest: Any) -> Value:
    if running_mean is not None:
        raise Unsupported("an instance norm has track_running_stats=True")
    return group_norm(x, x.shape[1], weight, bias, rest[3])


@lowers("batch_norm", is_costly=True)
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> Value:
    graph, channels = x.graph, x.shape[1]
    names = names_of(weight=weight, bias=bias, running_mean=running_mean, running_var=running_var)
    # The engine's takes the batch's statistics just if it trains.
    if (
        names is not None
        and len(names) == 4
        and graph.shared.isdisjoint(names.values())
        and training != graph.trained.isdisjoint(names.values())
        and (counter := names["running_mean"].rpartition("running_mean")[0] + "num_batches_tracked")
        in graph.counters
    ):
        order = order_with_last(x, [1])
        node = Node(
            graph,
            "batch_norm",
            [x.permute(order).dense()],
            x.size,
            attributes={"eps": float(eps)},
            tensors=names | {"num_batches_tracked": counter},
            shapes=[Image((channels, x.size // channels, 1))],
        )
        if training:
            graph.batch_norms[node] = momentum
        return Value.of(node, x.shape, order)

    if not training:
        assert running_mean is not None
        assert running_var is not None
        scale = affine(inverse_root(running_var, eps), weight, None, [channels])
        shift = affine(-running_mean * scale, None, bias, [channels])
        return affine(x, scale, shift, by_channel(x))
    center, deviation, variance = moments(x, [0, *range(2, x.rank)])
    count = x.size // channels
    for running, own in ((running_mean, center), (running_var, variance * (count / (count - 1)))):
        if running is not None:
            moved = running * (1 - momentum) + own.detach().reshape([channels]) * momentum
            graph.updates.append((running, moved))
    scale = affine(inverse_root(variance, eps), weight, None, by_channel(x))
    return affine(deviation * scale, None, bias, by_channel(x))

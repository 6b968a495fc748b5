"""Convolutions and pooling. The engine's have two dimensions, and their channels last."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import torch

from tally._capture.errors import Unsupported
from tally._capture.graph import Image, Node
from tally._capture.rules.norms import by_channel, names_of
from tally._capture.rules.products import linear
from tally._capture.rules.reductions import extreme_along
from tally._capture.rules.table import lowers
from tally._capture.values import Value, arange, constant, flip, gather, pad

CHANNELS_LAST = (0, 2, 3, 1)

Sizes = Sequence[int]


class Spacing(NamedTuple):
    """Of a convolution's windows, by dimension."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes


def for_each(sizes: "Sizes | int", rank: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * rank if len(sizes) == 1 else sizes


def slide(length: int, kernel: int, stride: int, padding: int, dilation: int = 1) -> int:
    return (length + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1


def every(x: Value, dim: int, start: int, count: int, step: int) -> Value:
    part = x.narrow(dim, start, (count - 1) * step + 1)
    return part.viewed(lambda meta: meta[(slice(None),) * dim + (slice(None, None, step),)])


def convolve(x: Value, weight: Value, bias: Value | None, spacing: Spacing, groups: int) -> Value:
    stride, padding, dilation = spacing
    if x.rank == 3:
        x, weight = x.unsqueeze(2), weight.unsqueeze(2)
        rows = convolve(
            x, weight, bias, Spacing([1, *stride], [0, *padding], [1, *dilation]), groups
        )
        return rows.select(2, 0)
    if x.rank == 5:
        return convolve_volumes(x, weight, bias, spacing, groups)
    examples, channels, *lengths = x.shape
    outputs, _, *kernel = weight.shape
    shape = [examples, outputs, *map(slide, lengths, kernel, stride, padding, dilation)]
    attributes = {"channels": outputs, "kernel": kernel, "groups": groups, **spacing._asdict()}
    images = x.permute(CHANNELS_LAST)
    names = names_of(weight=weight, bias=bias)
    if names and x.graph.shared.isdisjoint(names.values()):
        node = Node(
            x.graph,
            "conv",
            [images.dense()],
            prod(shape),
            attributes=attributes,
            tensors=names,
            examples=examples,
            shapes=[Image((channels, *lengths))],
        )
        return Value.of(node, shape, CHANNELS_LAST)
    inputs, shapes = [images.dense(), weight.dense()], [images.shape, weight.shape]
    node = Node(x.graph, "convolve", inputs, prod(shape), attributes=attributes, shapes=shapes)
    return biased(Value.of(node, shape, CHANNELS_LAST), bias)


def biased(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias.reshape(by_channel(x))


def convolve_volumes(
    x: Value, weight: Value, bias: Value | None, spacing: Spacing, groups: int
) -> Value:
    """A sum of convolutions of planes, with one for each of the filters' planes."""
    stride, padding, dilation = spacing
    flat = Spacing(*(each[1:] for each in spacing))
    depth = slide(x.shape[2], weight.shape[2], stride[0], padding[0], dilation[0])
    x = pad(x, 2, padding[0], padding[0])
    terms = []
    for tap in range(weight.shape[2]):
        planes = every(x, 2, tap * dilation[0], depth, stride[0]).transpose(1, 2)
        images = planes.reshape([-1, *planes.shape[2:]])
        filters = weight.select(2, tap)
        terms.append(convolve(images, filters, None, flat, groups))
    planes = reduce(Value.__add__, terms)
    return biased(planes.reshape([-1, depth, *planes.shape[1:]]).transpose(1, 2), bias)


def convolve_transposed(
    x: Value, weight: Value, spacing: Spacing, extra: Sizes, groups: int
) -> Value:
    stride, padding, dilation = spacing
    rank, (inputs, outputs, *kernel) = x.rank - 2, weight.shape
    dims = range(2, x.rank)
    if list(stride) == kernel and groups == prod(dilation) == 1 and not any([*padding, *extra]):
        # The windows lie side by side, so each pixel gives one by a product.
        pixels = linear(x.permute([0, *dims, 1]), weight.reshape([inputs, -1]).transpose())
        windows = pixels.reshape([*pixels.shape[:-1], outputs, *kernel])
        pairs = [each for i in range(rank) for each in (1 + i, 2 + rank + i)]
        lengths = [length * size for length, size in zip(x.shape[2:], kernel, strict=True)]
        joined = windows.permute([0, *pairs, 1 + rank]).reshape([-1, *lengths, outputs])
        return joined.unpermute([0, *dims, 1])
    for i, dim in enumerate(dims):
        spaced = pad(x.unsqueeze(dim + 1), dim + 1, 0, stride[i] - 1)
        x = spaced.reshape([*x.shape[:dim], -1, *x.shape[dim + 1 :]])
        border = dilation[i] * (kernel[i] - 1) - padding[i]
        x = pad(x, dim, border, border + extra[i] - (stride[i] - 1))
    grouped = flip(weight, dims).reshape([groups, -1, outputs, *kernel]).transpose(1, 2)
    filters = grouped.reshape([groups * outputs, -1, *kernel])
    return convolve(x, filters, None, Spacing([1] * rank, [0] * rank, dilation), groups)


@lowers("convolution", "_convolution", is_costly=True)
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    extra: Sizes,
    groups: int,
    *_: bool,
) -> Value:
    spacing = Spacing(*(for_each(each, x.rank - 2) for each in (stride, padding, dilation)))
    if not is_transposed:
        return convolve(x, weight, bias, spacing, groups)
    extra = for_each(extra, x.rank - 2)
    return biased(convolve_transposed(x, weight, spacing, extra, groups), bias)


def pool_planes(op: str, x: Value, lengths: Sizes, **attributes: Sizes) -> Value:
    """Over the last two dimensions, or the last one if only one length is given."""
    if len(lengths) == 1:
        flat = {name: [0 if name == "padding" else 1, *each] for name, each in attributes.items()}
        return pool_planes(op, x.unsqueeze(-2), [1, *lengths], **flat).select(-2, 0)
    images = x if x.rank == 4 else x.reshape([-1, *x.shape[-3:]])
    shape = [*images.shape[:2], *lengths]
    node = Node(
        x.graph,
        op,
        [images.permute(CHANNELS_LAST).dense()],
        prod(shape),
        attributes=attributes,
        examples=shape[0],
        shapes=[Image(images.shape[1:])],
    )
    return Value.of(node, shape, CHANNELS_LAST).reshape([*x.shape[:-2], *lengths])


def pool(op: str, x: Value, lengths: Sizes, **attributes: Sizes) -> Value:
    if len(lengths) < 3:
        return pool_planes(op, x, lengths, **attributes)
    planes = pool_planes(
        op, x, lengths[1:], **{name: each[1:] for name, each in attributes.items()}
    )
    first = {name: each[:1] for name, each in attributes.items()}
    return pool_planes(op, planes.transpose(-3, -1), lengths[:1], **first).transpose(-3, -1)


def overhangs(x: Value, kernel: Sizes, stride: Sizes, padding: Sizes) -> list[int]:
    """How far the last windows of `ceil_mode` reach past the padding."""
    found = []
    for length, size, step, border in zip(
        x.shape[-len(kernel) :], kernel, stride, padding, strict=True
    ):
        short = -(length + 2 * border - size) % step
        starts_inside = length + 2 * border + short - size < length + border
        found.append(short if starts_inside else 0)
    return found


def pool_windows(
    op: str, x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, more: Sizes, filler: float
) -> Value:
    rank = len(kernel)
    if any(more):
        for i in range(rank):
            x = pad(x, x.rank - rank + i, padding[i], padding[i] + more[i], filler)
        padding = [0] * rank
    lengths = list(map(slide, x.shape[-rank:], kernel, stride, padding))
    return pool(op, x, lengths, kernel=kernel, stride=stride, padding=padding)


def max_pool(
    rank: int,
    x: Value,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Value:
    if prod(dilation) > 1:
        raise Unsupported("a pooling has a dilation")
    kernel, stride, padding = (for_each(each, rank) for each in (kernel, stride or kernel, padding))
    more = overhangs(x, kernel, stride, padding) if ceil_mode else []
    return pool_windows("max_pool", x, kernel, stride, padding, more, -math.inf)


def avg_pool(
    rank: int,
    x: Value,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    kernel, stride, padding = (for_each(each, rank) for each in (kernel, stride or kernel, padding))
    more = overhangs(x, kernel, stride, padding) if ceil_mode else [0] * rank
    means = pool_windows("avg_pool", x, kernel, stride, padding, more, 0)
    if divisor is not None:
        return means * (prod(kernel) / divisor)
    if not any(more) and (counts_padding or not any(padding)):
        return means
    counts = torch.ones(())
    for i, length in enumerate(x.shape[-rank:]):
        reach = padding[i] if counts_padding else 0
        starts = torch.arange(means.shape[i - rank]) * stride[i] - padding[i]
        own = (starts + kernel[i]).clamp(max=length + reach) - starts.clamp(min=-reach)
        counts = counts[..., None] * own
    return means * constant(x.graph, prod(kernel) / counts)


def adaptive_avg_pool(rank: int, x: Value, size: Sizes) -> Value:
    size = for_each(size, rank)
    return x if tuple(size) == x.shape[-rank:] else pool("avg_pool", x, size, size=size)


def adaptive_max_pool(rank: int, x: Value, size: Sizes) -> Any:
    """For windows of one size."""
    size, lengths = for_each(size, rank), x.shape[-rank:]
    if any(length % count for length, count in zip(lengths, size, strict=True)):
        raise Unsupported("an adaptive max pooling has windows of several sizes")
    split = [each for a, b in zip(lengths, size, strict=True) for each in (b, a // b)]

    def windows(of: Value) -> Value:
        outer = of.rank - rank
        order = [
            *range(outer),
            *range(outer, outer + 2 * rank, 2),
            *range(outer + 1, outer + 2 * rank, 2),
        ]
        parts = of.reshape([*of.shape[:outer], *split]).permute(order)
        return parts.reshape([*of.shape[:outer], *size, -1])

    largest, place = extreme_along(1, windows(x), -1)
    places = windows(arange(x.graph, prod(lengths)).reshape(lengths))
    return largest, gather(places.expand([*x.shape[:-rank], *places.shape]), x.rank, place)


for each in (1, 2, 3):
    lowers(f"max_pool{each}d", is_costly=True)(partial(max_pool, each))
    lowers(f"avg_pool{each}d", is_costly=True)(partial(avg_pool, each))
    lowers(f"adaptive_avg_pool{each}d", is_costly=True)(partial(adaptive_avg_pool, each))
    lowers(f"adaptive_max_pool{each}d")(partial(adaptive_max_pool, each))

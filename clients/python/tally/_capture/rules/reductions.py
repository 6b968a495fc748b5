import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from tally._capture import values
from tally._capture.graph import Node, element_of
from tally._capture.rules.elementwise import power
from tally._capture.rules.table import lowers
from tally._capture.values import (
    Value,
    apply,
    arange,
    concat,
    gather,
    order_with_last,
    reduce,
    where,
)

Dims: TypeAlias = "int | Sequence[int] | None"

MOST_OF_TOP = 32


def dims_of(x: Value, dims: Dims) -> list[int]:
    given = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [dim % max(x.rank, 1) for dim in given]


def cast(x: Value, dtype: torch.dtype | None) -> Value:
    return x if dtype is None else x.to(element_of(dtype))


@lowers("sum")
def add_up(x: Value, dims: Dims = None, _: bool = False, dtype: Any = None) -> Value:
    return reduce("sum", cast(x, dtype), dims_of(x, dims))


@lowers("cumsum")
def cumsum(x: Value, dim: int, dtype: Any = None) -> Value:
    return reduce("cumsum", cast(x, dtype), [dim])


@lowers("mean")
def mean(x: Value, dims: Dims = None, *_: Any, **__: Any) -> Value:
    return values.mean(x, dims_of(x, dims))


@lowers("var")
def variance(
    x: Value, dims: Dims = None, unbiased: bool = True, *_: Any, correction: Any = None, **__: Any
) -> Value:
    if isinstance(dims, bool):
        return variance(x, None, dims)
    deviation = x - mean(x, dims)
    squares = add_up(deviation * deviation, dims)
    return squares / (x.size // squares.size - (unbiased if correction is None else correction))


def root(squares: Value) -> Value:
    """Its gradient at 0 is 0."""
    is_zero = apply("equal", squares, 0)
    return where(is_zero, 0, apply("sqrt", where(is_zero, 1, squares)))


@lowers("std")
def deviation(x: Value, *args: Any, **kwargs: Any) -> Value:
    return root(variance(x, *args, **kwargs))


@lowers("var_mean")
def variance_and_mean(x: Value, *args: Any, **kwargs: Any) -> tuple[Value, Value]:
    dims = None if not args or isinstance(args[0], bool) else args[0]
    return variance(x, *args, **kwargs), mean(x, dims)


@lowers("linalg_vector_norm")
def vector_norm(x: Value, order: float = 2, dims: Dims = None, *_: Any, **__: Any) -> Any:
    if order == 2:
        return root(add_up(x * x, dims))
    if math.isinf(order):
        return extreme(1 if order > 0 else -1, apply("abs", x), dims)
    return (
        power(add_up(power(apply("abs", x), order), dims), 1 / order) if order else NotImplemented
    )


@lowers("any", is_exact=True)
def has_any(x: Value, dims: Dims = None, _: bool = False) -> Value:
    return add_up(x.to(torch.bool), dims) > 0


@lowers("all", is_exact=True)
def has_all(x: Value, dims: Dims = None, _: bool = False) -> Value:
    return ~has_any(~x, dims)


def place_of_extreme(sign: int, x: Value, dim: int | None = None, _: bool = False) -> Value:
    x = x.reshape([-1]) if dim is None else x
    return reduce("argmax", x if sign > 0 else -x, [dim or 0])


def extreme(sign: int, x: Value, dims: Dims = None, _: bool = False) -> Value:
    """Equals share its gradient."""
    x = x if x.rank else x.unsqueeze(0)
    best = x.detach()
    for dim in dims_of(x, dims):
        best = gather(best, dim, place_of_extreme(sign, best, dim))
    if not x.node.needs_gradient:
        return best
    is_best = apply("equal", x, best)
    share = add_up(where(is_best, x, 0), dims) / add_up(is_best, dims)
    return where(apply("abs", best) < math.inf, best + (share - share.detach()), best)


def extreme_along(sign: int, x: Value, dim: "int | Value | None" = None, _: bool = False) -> Any:
    if dim is None:
        return extreme(sign, x)
    if isinstance(dim, Value):
        return apply("maximum" if sign > 0 else "minimum", x, dim)
    place = place_of_extreme(sign, x, dim)
    return gather(x, dim % x.rank, place), place


for name, sign in (("max", 1), ("min", -1)):
    lowers(name, is_exact=True)(partial(extreme_along, sign))
    lowers(f"a{name}", is_exact=True)(partial(extreme, sign))
    lowers(f"arg{name}", is_exact=True)(partial(place_of_extreme, sign))


@lowers("topk", is_exact=True)
def top(x: Value, count: int, dim: int = -1, largest: bool = True, *__: bool) -> Any:
    if count > MOST_OF_TOP or x.element != torch.float32:
        return NotImplemented
    dim %= x.rank
    along = arange(x.graph, x.shape[dim]).reshape([-1] + [1] * (x.rank - 1 - dim))
    rest = apply("maximum", x.detach() if largest else -x.detach(), torch.finfo().min)
    places = []
    for _ in range(count):
        places.append(reduce("argmax", rest, [dim]))
        rest = where(apply("equal", along, places[-1]), -math.inf, rest)
    found = concat(places, dim)
    return gather(x, dim, found), found


@lowers("logsumexp")
def logsumexp(x: Value, dims: Dims, _: bool = False) -> Value:
    return reduce("logsumexp", x.floats(), dims_of(x, dims))


@lowers("log_softmax", "_log_softmax")
def log_softmax(x: Value, dim: int, *_: Any) -> Value:
    return x - logsumexp(x, dim)


@lowers("softmax", "_softmax")
def softmax(x: Value, dim: int, *_: Any) -> Value:
    dim %= x.rank
    order, width = order_with_last(x, [dim]), x.shape[dim]
    rows = x.floats().permute(order).dense()
    node = Node(x.graph, "softmax", [rows], x.size, shapes=[(x.size // width, width)])
    return Value.of(node, x.shape, order).made_by("softmax", x, dim)

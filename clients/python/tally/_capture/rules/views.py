"""Views, copies and casts, which mostly need no node."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map

from tally._capture import values
from tally._capture.errors import Unsupported
from tally._capture.rules.table import IN_PLACE, moves
from tally._capture.values import Value, concat, constant, take

VIEWS = (
    *("permute", "transpose", "t", "expand", "slice", "select", "squeeze", "unsqueeze"),
    *("split", "split_with_sizes", "unsafe_split", "unbind", "diagonal"),
)
VIEWS_IN_PLACE = ("transpose_", "t_", "squeeze_", "unsqueeze_")


def view(name: str, x: Value, *args: Any, **kwargs: Any) -> Any:
    return tree_map(x.like, getattr(torch.ops.aten, name)(x.meta(), *args, **kwargs))


for each in VIEWS + VIEWS_IN_PLACE:
    moves(each)(partial(view, each.removesuffix("_")))


@moves("view", "_unsafe_view", "_reshape_alias")
def reshape(x: Value, shape: Sequence[int] | torch.dtype, *_: Any) -> Value:
    if isinstance(shape, torch.dtype):
        raise Unsupported("it takes a tensor's bytes for another type")
    return x.reshape(shape)


@moves("clone", "alias", "detach", "lift_fresh", "lift_fresh_copy", "_to_copy")
def same(x: Value, **_: Any) -> Value:
    return x


@moves("unfold")
def unfold(x: Value, dim: int, size: int, step: int) -> Value:
    if size <= step:
        return x.viewed(lambda meta: meta.unfold(dim, size, step))
    dim %= x.rank
    windows = constant(x.graph, torch.arange(x.shape[dim]).unfold(0, size, step))
    return take(x, dim, windows).viewed(lambda meta: meta.movedim(dim + 1, -1))


@moves("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    return values.flip(x, dims)


@moves("cat", skips_empty=True)
def cat(parts: Sequence[Value | None], dim: int = 0) -> Value:
    return concat([each for each in parts if each is not None], dim)


@moves("stack")
def stack(parts: Sequence[Value], dim: int = 0) -> Value:
    return concat([each.unsqueeze(dim) for each in parts], dim)


@moves("repeat")
def repeat(x: Value, times: Sequence[int]) -> Value:
    shape = [1] * (len(times) - x.rank) + list(x.shape)
    pairs = list(zip(times, shape, strict=True))
    spaced = x.reshape([each for size in shape for each in (1, size)])
    return spaced.expand([each for pair in pairs for each in pair]).reshape(
        [a * b for a, b in pairs]
    )


@moves("constant_pad_nd")
def pad(x: Value, widths: Sequence[int], number: float = 0) -> Value:
    for place in range(len(widths) // 2):
        x = values.pad(x, x.rank - 1 - place, widths[2 * place], widths[2 * place + 1], number)
    return x


def filled(target: torch.Tensor, number: torch.Tensor | float) -> torch.Tensor:
    return number if isinstance(number, torch.Tensor) else target.new_full((), number)


def with_diagonal(target: torch.Tensor, number: float, wrap: bool = False) -> torch.Tensor:
    if target.dim() != 2 or wrap:
        raise Unsupported("it fills a diagonal that is not that of a matrix")
    rows, columns = (torch.arange(size, device=target.device) for size in target.shape)
    return target.masked_fill(rows[:, None] == columns, number)


IN_PLACE["fill_diagonal_"] = with_diagonal
IN_PLACE["copy_"] = lambda _, source, *__: source
IN_PLACE["fill_"] = filled
IN_PLACE["zero_"] = lambda target: target.new_zeros(())

"""Gets attention to the engine's kernel for it, whether PyTorch's op or the model has said it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tally._capture.graph import Node
from tally._capture.rules.patterns import number_in, operands
from tally._capture.values import Value, apply, constant

# A score with this added, or in its place, has a share of exactly 0 beside one that is not masked.
LEAST_MASKING = -1e4


def causal_mask(query: Value, key: Value) -> Value:
    return constant(query.graph, lower_triangle(query.shape[-2], key.shape[-2]))


def lower_triangle(queries: int, keys: int) -> Tensor:
    return torch.ones(queries, keys, dtype=torch.bool).tril()


def repeat_heads(x: Value, heads: int) -> Value:
    *outer, own, length, width = x.shape
    copies = x.unsqueeze(-3).expand([*outer, own, heads // own, length, width])
    return copies.reshape([*outer, heads, length, width])


def keys_seen(mask: Value) -> Value | None:
    """As booleans, if it does no more than hide keys."""
    if mask.element == torch.bool:
        return mask
    known = mask.known()
    if known is None:
        return apply("equal", mask, 0) if mask.node.is_mask else None
    seen = known == 0
    hides = bool((seen | (known <= LEAST_MASKING)).all() and seen.any(-1).all())
    return constant(mask.graph, seen) if hides or mask.node.is_mask else None


def attend(
    query: Value, key: Value, value: Value, masks: Sequence[Value], scale: float, rate: float
) -> Value | None:
    """Nothing, unless the kernel can do it."""
    if query.rank == key.rank == value.rank == 3:
        masks = [each.unsqueeze(-3) if each.rank == 3 else each for each in masks]
        query, key, value = (each.unsqueeze(1) for each in (query, key, value))
        found = attend(query, key, value, masks, scale, rate)
        return found and found.select(1, 0)
    if query.rank != 4 or key.shape != value.shape or key.rank != 4 or rate >= 1:
        return None
    examples, heads, queries, width = query.shape
    kv_heads, keys = key.shape[1:3]
    if key.shape[0] != examples or heads % kv_heads:
        return None

    graph, is_causal = query.graph, False
    seen: Value | None = None
    hidden = [keys_seen(each) for each in masks]
    masks = [each for each in hidden if each is not None]
    if len(masks) < len(hidden):
        return None
    for own in masks:
        own = own.expand([examples, heads, queries, keys])
        if heads > 1 and own.strides[1]:
            return attend_by_head(query, key, value, masks, scale, rate)
        own = own.select(1, 0)
        known = own.known()
        if known is not None and bool((known == lower_triangle(queries, keys)).all()):
            is_causal = True
        elif known is None or not known.all():
            seen = own if seen is None else (seen * own).to(torch.bool)

    if not math.isclose(scale, 1 / math.sqrt(width), rel_tol=1e-6):
        query = query * (scale * math.sqrt(width))
    inputs = side_by_side([each.transpose(1, 2) for each in (query, key, value)])
    attributes: dict[str, float] = {
        "heads": heads,
        "kv_heads": kv_heads,
        "packed": len(inputs) == 1,
    }
    attributes |= {"causal": is_causal}
    if rate > 0 and not graph.is_calm:
        attributes |= {"rate": float(rate), "layer": graph.next_draw()}
    if seen is not None:
        inputs.append(seen if seen.strides[1] else seen.select(1, 0))
    node = Node(
        graph,
        "attention",
        [each.dense() for each in inputs],
        query.size,
        attributes=attributes,
        examples=examples,
        shapes=[each.shape[1:] for each in inputs],
    )
    return Value.of(node, query.shape, [0, 2, 1, 3])


def attend_by_head(
    query: Value, key: Value, value: Value, masks: Sequence[Value], scale: float, rate: float
) -> Value | None:
    """The kernel has one mask for all heads of an example, so each head counts as an example."""
    examples, heads = query.shape[:2]

    def apart(x: Value) -> Value:
        return x.reshape([examples * heads, 1, *x.shape[2:]])

    wide = [each.expand([examples, heads, *([1, *each.shape][-2:])]) for each in masks]
    key, value = (apart(repeat_heads(each, heads)) for each in (key, value))
    found = attend(apart(query), key, value, list(map(apart, wide)), scale, rate)
    return found and found.reshape(query.shape)


def side_by_side(parts: Sequence[Value]) -> list[Value]:
    """Each of [example, position, head, width] as rows; or all as one, if they lie so."""
    rows = [each.reshape([*each.shape[:2], -1]) for each in parts]
    widths = [each.shape[2] for each in rows]
    whole = Value.of(rows[0].node, [*rows[0].shape[:2], sum(widths)])
    for place, own in enumerate(rows):
        wanted = whole.offset + sum(widths[:place])
        lies_there = all(
            size == 1 or a == b
            for size, a, b in zip(own.shape, own.strides, whole.strides, strict=True)
        )
        if (own.node, own.offset, own.shape[1]) != (
            whole.node,
            wanted,
            whole.shape[1],
        ) or not lies_there:
            return rows
    return [whole] if whole.is_dense() else rows


def written_out(shares: Value, value: Value) -> Value | None:
    """dropout(softmax(q @ k.T, scaled and masked)) @ value"""
    rate = 0.0
    if shares.origin[0] == "dropout":
        _, shares, rate = shares.origin
    if shares.origin[::2] != ("softmax", shares.rank - 1):
        return None
    scores, scale = shares.origin[1], 1.0
    masks: list[Value] = []
    while scores.origin[0] != "matmul":
        kind, *given = scores.origin
        if kind == "divide" and (number := number_in(given[1])) and number > 0:
            scores, scale = given[0], scale / number
        elif found := [
            (one, number)
            for one, other in operands(scores, "multiply")
            if (number := number_in(other) or 0) > 0
        ]:
            scores, scale = found[0][0], scale * found[0][1]
        elif kind == "where" and (hidden := hiding(given, scale)):
            scores = hidden[0]
            masks.append(hidden[1])
        elif kind == "add" and scale == 1 and all(isinstance(each, Value) for each in given):
            scores, mask = given if keys_seen(given[1]) else given[::-1]
            masks.append(mask)
        else:
            return None
        if not isinstance(scores, Value) or scores.shape != shares.shape:
            return None
    _, query, key = scores.origin
    return attend(query, key.transpose(), value, masks, scale, rate)


def hiding(choice: Sequence[Any], scale: float) -> tuple[Value, Value] | None:
    """The scores and the keys that are seen, if this choice is a mask's."""
    condition, chosen, other = choice
    for scores, filler, is_inverted in ((chosen, other, False), (other, chosen, True)):
        number = number_in(filler)
        if not isinstance(scores, Value) or number is None or number * scale > LEAST_MASKING:
            continue
        if (known := condition.known()) is None:
            # If a query saw no key, a finite number would give all keys equal shares.
            seen = ~condition if is_inverted else condition
            return (scores, seen) if number == -math.inf else None
        known = ~known if is_inverted else known
        return (scores, constant(scores.graph, known)) if known.any(-1).all() else None
    return None

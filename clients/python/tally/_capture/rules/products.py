import math
from math import prod
from typing import Any

import torch

from tally._capture.errors import Unsupported
from tally._capture.graph import Node
from tally._capture.rules import attention
from tally._capture.rules.elementwise import scaled
from tally._capture.rules.random import dropout
from tally._capture.rules.reductions import has_all, softmax
from tally._capture.rules.table import lowers
from tally._capture.values import Value, apply, order_with_last, where


@lowers("linear", is_costly=True)
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank == 1:
        return linear(x, weight.unsqueeze(0), bias).select(-1, 0)
    if torch.float32 not in (x.element, weight.element):
        raise Unsupported("it multiplies matrices of integers")
    features, inputs = weight.shape
    order, count = order_with_last(x, [x.rank - 1]), x.size // inputs
    rows = x.permute(order).dense()
    if name := weight.tensor_name() or weight.transpose().tensor_name():
        tensors = {"weight": name}
        if bias is not None and bias.shape == (features,) and (own := bias.tensor_name()):
            tensors["bias"], bias = own, None
        attributes = {"features": features, "transposed": weight.tensor_name() is None}
        node = Node(
            x.graph, "linear", [rows], count * features, torch.float32, attributes, tensors, count
        )
    elif weight.node.follows_batch:
        node = batched(Value.of(rows, [count, inputs]), weight.transpose()).node
    else:
        node = Node(
            x.graph,
            "convolve",
            [rows, weight.dense()],
            count * features,
            attributes={"channels": features},
            shapes=[(count, 1, 1, inputs), (features, inputs, 1, 1)],
        )
    product = Value.of(node, [*x.shape[:-1], features], order)
    return product if bias is None else product + bias


def batched(left: Value, right: Value) -> Value:
    if torch.float32 not in (left.element, right.element):
        raise Unsupported("it multiplies matrices of integers")
    outer = tuple(torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]))  # type: ignore[no-untyped-call]
    shape = (*outer, left.shape[-2], right.shape[-1])
    is_transposed = right.strides[-2] < right.strides[-1]
    given = [left, right.transpose() if is_transposed else right]
    node = Node(
        left.graph,
        "matmul",
        [each.expand(outer + each.shape[-2:]).dense() for each in given],
        prod(shape),
        attributes={"transposed": is_transposed},
        shapes=[(prod(outer), *each.shape[-2:]) for each in given],
    )
    return Value.of(node, shape)


@lowers("matmul", "mm", "bmm", "mv", "dot", is_costly=True)
def matmul(left: Value, right: Value) -> Value:
    if right.rank <= 2:
        return linear(left, right.transpose() if right.rank == 2 else right)
    if left.rank == 1:
        return matmul(left.unsqueeze(0), right).select(-2, 0)
    if left.rank == 2 and not left.node.follows_batch:
        return linear(right.transpose(), left).transpose()
    return attention.written_out(left, right) or batched(left, right).made_by("matmul", left, right)


@lowers("addmm", "baddbmm", "addmv", is_costly=True)
def add_product(bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Any:
    if right.rank == 2 and alpha == beta == 1:
        return linear(left, right.transpose(), bias)
    product = scaled(matmul(left, right), alpha)
    return product + scaled(bias, beta) if beta else product


@lowers("scaled_dot_product_attention", is_costly=True)
def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    rate: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    masks = [] if mask is None else [mask]
    if is_causal:
        masks.append(attention.causal_mask(query, key))
    if found := attention.attend(query, key, value, masks, scale, rate):
        return found
    if enable_gqa:
        key, value = (attention.repeat_heads(each, query.shape[-3]) for each in (key, value))
    scores = batched(query * scale, key.transpose())
    for each in masks:
        scores = where(each, scores, -math.inf) if each.element == torch.bool else scores + each
    if mask is None:
        return batched(dropout(softmax(scores, -1), rate, True), value)
    # A query that sees no key gives zeros.
    is_blind = has_all(apply("equal", scores, -math.inf), -1)
    shares = where(is_blind, 0.0, softmax(where(is_blind, 0.0, scores), -1))
    return batched(dropout(shares, rate, True), value)

"""Finds ops that a model has written out by hand, from the origins of values."""

import math
from collections.abc import Iterator
from typing import Any

from tally._capture.rules.norms import normalize_rows
from tally._capture.values import Value, activate


def number_in(operand: Any) -> float | None:
    if not isinstance(operand, Value):
        return float(operand)
    known = operand.known()
    return float(known) if known is not None and operand.size == 1 else None


def operands(value: Any, function: str) -> Iterator[tuple[Any, Any]]:
    """Both ways round, if that function has made it."""
    if isinstance(value, Value) and value.origin[0] == function:
        _, one, other = value.origin
        yield from ((one, other), (other, one))


def beside(value: Any, function: str, number: float) -> Any:
    """The other operand, if that function has made it of one that is about that number."""
    for one, other in operands(value, function):
        if math.isclose(number_in(other) or 0, number, rel_tol=1e-6):
            return one
    return None


def factors(value: Any, depth: int = 4) -> tuple[float, list[Value]]:
    """It as a product of a number and of values."""
    if (number := number_in(value)) is not None:
        return number, []
    kind, *given = value.origin
    if kind == "power" and given[1] in (2, 3):
        return 1, [given[0]] * int(given[1])
    if kind != "multiply" or depth == 0:
        return 1, [value]
    (a, left), (b, right) = (factors(each, depth - 1) for each in given)
    return a * b, left + right


def is_product(value: Any, number: float, wanted: list[Value]) -> bool:
    own, found = factors(value)
    return math.isclose(own, number, rel_tol=1e-6) and found == wanted


def gelu(product: Value) -> Value | None:
    """0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x³)))"""
    number, found = factors(product)
    if number != 0.5 or len(found) != 2:
        return None
    for x, gate in (found, found[::-1]):
        tanh = beside(gate, "add", 1)
        if not isinstance(tanh, Value) or tanh.origin[0] != "tanh":
            continue
        cubic = beside(tanh.origin[1], "multiply", math.sqrt(2 / math.pi))
        if any(
            one is x and is_product(other, 0.044715, [x] * 3)
            for one, other in operands(cubic, "add")
        ):
            return activate("gelu_tanh", x)
    return None


def rms_norm(product: Value) -> Value | None:
    """weight * (x * rsqrt(mean(x²) + eps)), along the last dimension."""
    for weight, scaled in operands(product, "multiply"):
        for x, inverse in operands(scaled, "multiply"):
            if not all(isinstance(each, Value) for each in (weight, x, inverse)):
                continue
            if inverse.origin[::2] != ("power", -0.5) or weight.shape != x.shape[-1:]:
                continue
            for square, eps in operands(inverse.origin[1], "add"):
                if (
                    isinstance(square, Value)
                    and square.origin[::2] == ("mean", [x.rank - 1])
                    and square.rank == x.rank
                    and is_product(square.origin[1], 1, [x, x])
                    and (number := number_in(eps)) is not None
                ):
                    return normalize_rows(x, 1, weight, None, number, rms=True)
    return None

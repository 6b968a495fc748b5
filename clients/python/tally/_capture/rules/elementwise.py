import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tally._capture.errors import Unsupported
from tally._capture.rules import patterns
from tally._capture.rules.table import lowers
from tally._capture.values import Operand, Value, activate, apply, full, where

exact = partial(lowers, is_exact=True)


def of_floats(function: str, x: Value) -> Value:
    return apply(function, x.floats())


for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "erf", "hardsigmoid", "hardswish"):
    lowers(name)(partial(of_floats, name))
for name in ("tanh", "sigmoid", "silu"):
    lowers(name)(partial(activate, name))
for name in ("abs", "maximum", "minimum"):
    exact(name)(partial(apply, name))
exact("sqrt")(partial(of_floats, "sqrt"))
exact("neg")(Value.__neg__)


@exact("lt")
def less(a: Value, b: Operand) -> Value:
    """Many models skip a layer `if torch.rand([]) < rate`, and mostly have a rate of 0."""
    is_never = a.origin == ("uniform",) and not isinstance(b, Value) and b <= 0
    return full(a.graph, a.shape, False, torch.bool) if is_never else a < b


def fitted(number: Operand, x: Value) -> Operand:
    """A Python number, in the type of x."""
    if isinstance(number, Value):
        return number
    return float(number) if x.element == torch.float32 else int(number)


def scaled(x: Any, alpha: float) -> Any:
    return x if alpha == 1 else x * alpha


@exact("add")
def add(a: Value, b: Operand, alpha: float = 1) -> Value:
    return apply("add", a, scaled(b, alpha))


@exact("sub")
def subtract(a: Value, b: Operand, alpha: float = 1) -> Value:
    return apply("subtract", a, scaled(b, alpha))


@exact("rsub")
def subtract_from(a: Value, b: Operand, alpha: float = 1) -> Value:
    return apply("subtract", b, scaled(a, alpha))


@exact("mul")
def multiply(a: Operand, b: Operand) -> Value:
    product = apply("multiply", a, b)
    return patterns.gelu(product) or patterns.rms_norm(product) or product


@exact("div")
def divide(a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    quotient = apply("divide", a, b)
    if rounding_mode is None:
        return quotient if quotient.element == torch.float32 else apply("divide", a * 1.0, b)
    if rounding_mode == "floor":
        return floor(quotient)
    if quotient.element == torch.float32:
        return truncate(quotient)
    return quotient + (quotient < 0) * ~apply("equal", quotient * b, a)


@exact("floor_divide")
def floor_divide(a: Operand, b: Operand) -> Value:
    return divide(a, b, "floor")


@exact("remainder")
def remainder(a: Operand, b: Operand) -> Value:
    return apply("subtract", a, divide(a, b, "floor") * b)


@exact("fmod")
def fmod(a: Operand, b: Operand) -> Value:
    return apply("subtract", a, divide(a, b, "trunc") * b)


@exact("floor")
def floor(x: Value) -> Value:
    return apply("floor", x) if x.element == torch.float32 else x


@exact("trunc")
def truncate(x: Value) -> Value:
    return where(x < 0, -floor(-x), floor(x))


@exact("round")
def round_to_even(x: Value, decimals: int = 0) -> Any:
    if decimals:
        return NotImplemented
    below = floor(x)
    is_up = (x - below > 0.5) + apply("equal", x - below, 0.5) * remainder(below, 2)
    return below + is_up.detach()


@exact("where")
def choose(condition: Value, *choices: Operand) -> Any:
    return where(condition, *choices) if choices else NotImplemented


@exact("clamp")
def clamp(x: Value, least: "Operand | None" = None, most: "Operand | None" = None) -> Value:
    bound = math.inf if x.element == torch.float32 else 2**63 - 1
    return apply("clamp", x, -bound if least is None else least, bound if most is None else most)


@exact("hardtanh")
def hardtanh(x: Value, least: float = -1, most: float = 1) -> Value:
    return apply("hardtanh", x, least, most)


@lowers("pow")
def power(base: Operand, exponent: Operand) -> Value:
    if not isinstance(base, Value) or isinstance(exponent, Value):
        result = apply("power", base * 1.0, exponent)
    elif exponent in (1, 2, 3):
        result = base if exponent == 1 else power(base, exponent - 1) * base
    elif exponent in (0.5, -0.5):
        root = of_floats("sqrt", base)
        result = root if exponent > 0 else 1 / root
    else:
        result = apply("power", base.floats(), exponent)
    return result.made_by("power", base, exponent)


@lowers("rsqrt")
def rsqrt(x: Value) -> Value:
    return power(x, -0.5)


@lowers("log2")
def log2(x: Value) -> Value:
    return of_floats("log", x) / 0.6931471805599453


@lowers("log10")
def log10(x: Value) -> Value:
    return of_floats("log", x) / 2.302585092994046


@lowers("relu")
def relu(x: Value) -> Value:
    return activate("relu", x) if x.element == torch.float32 else apply("maximum", x, 0)


@lowers("leaky_relu")
def leaky_relu(x: Value, slope: float = 0.01) -> Value:
    return activate("relu", x, slope=float(slope)) if slope >= 0 else where(x > 0, x, x * slope)


@lowers("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    return activate("gelu" if approximate == "none" else "gelu_tanh", x)


@lowers("softplus")
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    z = x * beta
    smooth = apply("log1p", apply("exp", clamp(z, None, threshold))) / beta
    return where(z > threshold, x, smooth)


@lowers("log_sigmoid")
def log_sigmoid(x: Value) -> Value:
    return -softplus(-x)


@lowers("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    below = apply("expm1", clamp(x, None, 0) * input_scale) * (alpha * scale)
    return where(x > 0, scaled(x, scale), below)


SIMPLE: dict[str, Callable[..., Value]] = {
    "eq": lambda a, b: apply("equal", a, b),
    "ne": lambda a, b: ~apply("equal", a, b),
    "le": lambda a, b: apply("less_equal", a, b),
    "gt": lambda a, b: apply("less", b, a),
    "ge": lambda a, b: apply("less_equal", b, a),
    "isnan": lambda x: ~apply("equal", x, x),
    "isinf": lambda x: apply("equal", apply("abs", x), math.inf),
    "logical_not": lambda x: ~x,
    "logical_and": lambda a, b: a.to(torch.bool) * b.to(torch.bool),
    "logical_or": lambda a, b: a.to(torch.bool) + b.to(torch.bool),
    "logical_xor": lambda a, b: a.to(torch.bool) - b.to(torch.bool),
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: (x > 0) - (x < 0),
    "sgn": lambda x: (x > 0) - (x < 0),
    "ceil": lambda x: -floor(-x),
    "clamp_min": lambda x, least: clamp(x, least),
    "clamp_max": lambda x, most: clamp(x, None, most),
    "masked_fill": lambda x, mask, number: where(mask, fitted(number, x), x),
}
for name, function in SIMPLE.items():
    exact(name)(function)


def of_booleans(logical: str, *operands: Operand) -> Value:
    graph = next(each.graph for each in operands if isinstance(each, Value))
    given = [
        full(graph, [], each, torch.bool) if isinstance(each, bool) else each for each in operands
    ]
    if not all(isinstance(each, Value) and each.element == torch.bool for each in given):
        raise Unsupported("it computes with the bits of integers")
    return SIMPLE[logical](*given)


for name in ("not", "and", "or", "xor"):
    exact(f"bitwise_{name}")(partial(of_booleans, f"logical_{name}"))

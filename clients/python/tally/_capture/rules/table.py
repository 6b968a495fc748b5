from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

Lower = TypeVar("Lower", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    """`lower` gets an op's arguments, with values for its tensors, and returns its results.

    They are then cast and reshaped as PyTorch's are. NotImplemented has the op decomposed instead.
    """

    lower: Callable[..., Any]
    is_exact: bool = False  # Every processor rounds it alike, so PyTorch may compute constants.
    only_moves: bool = False
    is_costly: bool = False  # PyTorch need not run it. Its results have its first tensor's type.
    takes_graph: bool = False  # Before those arguments.
    skips_empty: bool = False  # An empty tensor comes as None.


RULES: dict[str, Rule] = {}  # By the op's name, for all its overloads.
# For ops in place that have no twin without the underscore: what they write.
IN_PLACE: dict[str, Callable[..., Tensor]] = {}


def lowers(*names: str, **traits: bool) -> Callable[[Lower], Lower]:
    def add(lower: Lower) -> Lower:
        RULES.update(dict.fromkeys(names, Rule(lower, **traits)))
        return lower

    return add


def moves(*names: str, **traits: bool) -> Callable[[Lower], Lower]:
    return lowers(*names, is_exact=True, only_moves=True, **traits)

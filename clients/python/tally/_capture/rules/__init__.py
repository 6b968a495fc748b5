"""The ATen ops that have a rule. PyTorch's own decompositions bring the others down to these."""

from tally._capture.rules import (  # noqa: F401
    convolutions,
    elementwise,
    indexing,
    losses,
    norms,
    products,
    random,
    recurrent,
    reductions,
    views,
)
from tally._capture.rules.table import RULES

__all__ = ["RULES"]

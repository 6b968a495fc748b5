"""What an evaluation returns for each example, on its way from the lanes to `score=`."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tally._errors import UsageError

Rows = Tensor | list[Any]


def split(found: object, examples: int) -> tuple[dict[str, Any], str]:
    """Parts the single numbers, which are means, from the rows. Returns those as one word."""
    if not isinstance(found, Mapping):
        raise UsageError(
            "with score=, the evaluate= function must return a dict of tensors with a row for each "
            "example, as in {'logits': model(x), 'labels': y}"
        )
    means, rows = {}, {}
    for name, value in found.items():
        if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
            rows[name] = plain(value, name)
        else:
            means[name] = value
    if "loss" in rows:
        means["loss"] = torch.as_tensor(rows["loss"]).double().mean()
    if "loss" not in means:
        for name in means:
            raise UsageError(
                f"the evaluate= function returns the mean '{name}', but no 'loss'; add that, or "
                "compute the mean in score="
            )
        means = {"loss": 0.0, "weight": 0}
    means.setdefault("weight", examples)
    file = io.BytesIO()
    torch.save(rows, file)
    return means, base64.b64encode(file.getvalue()).decode()


def plain(value: Any, name: str) -> Any:
    """In a form that can be loaded without running code."""
    if isinstance(value, list | tuple):
        return [plain(each, name) for each in value]
    if type(value) in (str, bool, int, float):
        return value
    if isinstance(value, Tensor):
        return value.detach().cpu().clone()  # A view would be saved with all that it is cut from.
    if hasattr(value, "dtype"):  # NumPy's.
        return value.tolist() if value.dtype.kind == "U" else torch.tensor(value)
    raise UsageError(
        f"the evaluate= function returns a {type(value).__name__} in '{name}'; return tensors, or "
        "lists of numbers or strings"
    )


class Outputs:
    """Collects the slices of an evaluation, which come in order."""

    def __init__(self) -> None:
        self._slices: dict[str, list[dict[str, Rows]]] = defaultdict(list)

    def add(self, weights: str, word: str) -> None:
        rows = torch.load(io.BytesIO(base64.b64decode(word)), weights_only=True)
        self._slices[weights].append(rows)

    def take(self, weights: str) -> dict[str, Rows] | None:
        slices = self._slices.pop(weights, None)
        if slices is None:
            return None
        names = dict.fromkeys(name for rows in slices for name in rows)
        return {name: join([rows[name] for rows in slices if name in rows]) for name in names}


def join(pieces: list[Rows]) -> Rows:
    """One tensor; or a list of rows, if slices have been padded to several lengths."""
    tensors = [each for each in pieces if isinstance(each, Tensor)]
    if len(tensors) == len(pieces) and len({each.shape[1:] for each in tensors}) == 1:
        return torch.cat(tensors)
    return [row for piece in pieces for row in piece]

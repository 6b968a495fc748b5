"""An embedding table without bounds."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tally._arguments import check_counts
from tally._errors import UsageError

SPREAD = 0x9E3779B97F4A7C15 - 2**64  # An id's key is the product; see EmbeddingTable::KeyOf.

Stored = tuple[Tensor, Tensor]  # The keys, in ascending order, and their rows.


class Embedding(nn.Module):
    """Gives any int64 id a row of its own. The rows lie on the servers, and no lane holds them all.

    In training, a new id starts with a random row. Elsewhere, an id without a row gives zeros.
    Its `weight` is empty, and stands for the rows in an optimizer.

    Args:
        deviation: Of a new row's values.
        min_count: An id gets a row once training has met it so often.
        expire_after_steps: An id's row is forgotten after so many steps without it.
    """

    def __init__(
        self,
        features: int,
        *,
        deviation: float = 0.01,
        min_count: int = 1,
        expire_after_steps: int | None = None,
    ) -> None:
        super().__init__()
        check_counts(
            1, features=features, min_count=min_count, expire_after_steps=expire_after_steps
        )
        if not 0 <= deviation < math.inf:
            raise UsageError(f"deviation must be a number of 0 or more, not {deviation!r}")
        self.features, self.deviation = features, deviation
        self.min_count, self.expire_after_steps = min_count, expire_after_steps
        self.weight = nn.Parameter(torch.empty(0, features))
        # A job sets the first while it runs, and the second as it ends.
        self._look_up: Callable[[Tensor], Tensor] | None = None
        self._stored: Callable[[], Stored] | None = None

    def extra_repr(self) -> str:
        return str(self.features)

    def forward(self, ids: Tensor) -> Tensor:
        """Takes ids of any shape, and adds a last dimension for their rows."""
        if ids.dtype not in (torch.int64, torch.int32):
            raise UsageError(f"tally.Embedding takes ids of int64, not of {ids.dtype}")
        if self._look_up is not None:
            return self._look_up(ids)
        keys, rows = self._keys_and_rows()
        found = torch.zeros(*ids.shape, self.features)
        if len(keys):
            wanted = (ids.cpu().long() * SPREAD).contiguous()
            places = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
            found = torch.where((keys[places] == wanted).unsqueeze(-1), rows[places], found)
        return found.to(self.weight.device)

    def _keys_and_rows(self) -> Stored:
        if self._stored is None:
            return torch.empty(0, dtype=torch.int64), torch.empty(0, self.features)
        return self._stored()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the rows, so none can be made while the servers have them."""
        self._refuse_during_job()
        return vars(self) | {"_stored": self._stored and Held(*self._stored())}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._refuse_during_job()
        destination[f"{prefix}keys"], destination[f"{prefix}weight"] = self._keys_and_rows()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        _metadata: object,
        _strict: bool,
        missing: list[str],
        _unexpected: list[str],
        errors: list[str],
    ) -> None:
        names = [f"{prefix}keys", f"{prefix}weight"]
        if absent := [name for name in names if name not in state_dict]:
            missing += absent
            return
        keys, rows = (state_dict[name].cpu() for name in names)
        if rows.shape != (len(keys), self.features):
            errors.append(f"{names[1]} has the shape {list(rows.shape)}, for {len(keys)} keys")
        else:
            self._stored = Held(keys, rows) if len(keys) else None

    def _refuse_during_job(self) -> None:
        if self._look_up is not None:
            raise UsageError(
                "while the job runs, the rows of a tally.Embedding are on the servers; to save "
                "them, use `tally export`, or give the job checkpoint_every="
            )


class Held:
    """Rows that a module has been given. Unlike a closure, it can be pickled."""

    def __init__(self, keys: Tensor, rows: Tensor) -> None:
        self._stored = keys, rows

    def __call__(self) -> Stored:
        return self._stored

"""Buffers that are not persistent. The servers have no tensor for one, and no file holds it."""

import torch
from torch import Tensor

from tally._changes import State
from tally._errors import UsageError
from tally._vectors.layout import Buffer, bits

MOST_CARRIED = 64  # Numbers in one buffer.


class UnsavedBuffers:
    """One that a slice only writes is scratch. One that it reads too goes into the loop's state."""

    def __init__(self, buffers: list[Buffer]) -> None:
        self._buffers = {buffer.name: buffer for buffer in buffers}
        self._versions: dict[str, int] = {}
        self._carried: set[str] = set()

    def begin_slice(self, state: State) -> None:
        """They have been restored."""
        for name, buffer in self._buffers.items():
            if f"{name}[0]" in state:
                self._carried.add(name)
                values = [state[f"{name}[{i}]"] for i in range(buffer.tensor.numel())]
                self.set(name, torch.tensor(values, dtype=torch.float64))
            self._versions[name] = buffer.tensor._version

    @torch.no_grad()
    def set(self, name: str, values: Tensor) -> None:
        tensor = self._buffers[name].tensor
        tensor.copy_(values.view(tensor.shape))

    def changed(self) -> dict[str, Tensor]:
        """Copies of those that differ from their first values. One of another shape is a cache."""
        found = {}
        for name, buffer in self._buffers.items():
            now = buffer.current()
            if now is None or now.shape != buffer.start.shape:
                continue
            is_touched = now is not buffer.tensor or now._version != self._versions[name]
            is_cheap = now.is_cpu and now.numel() <= MOST_CARRIED  # `.data` leaves no version.
            if (is_touched or is_cheap or name in self._carried) and not torch.equal(
                bits(now.detach()), bits(buffer.start)
            ):
                found[name] = now.detach().clone()
        return found

    def is_carried(self, name: str) -> bool:
        return name in self._carried

    def decide(self, name: str, *, is_read: bool) -> None:
        if not is_read:
            del self._buffers[name]
        elif self._buffers[name].tensor.numel() <= MOST_CARRIED:
            self._carried.add(name)
        else:
            raise UsageError(
                f"the buffer '{name}' keeps state from one batch to the next, but it is not "
                "persistent, so the servers lack it; register it with persistent=True"
            )

    def state(self, changed: dict[str, Tensor]) -> State:
        return {
            f"{name}[{i}]": float(value)
            for name, values in changed.items()
            if name in self._carried
            for i, value in enumerate(values.flatten().tolist())
        }

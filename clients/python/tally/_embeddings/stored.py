"""The rows that a job has left for a tally.Embedding, mapped from its model's file."""

import hashlib
import json
import mmap
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from tally._embeddings.module import Embedding, Stored
from tally._embeddings.tables import Table
from tally._errors import UsageError

LENGTH_BYTES = 8  # Of a safetensors file's header.


def point_to_model(tables: Sequence[Table], folder: Path, digest: str) -> None:
    """`folder` is that of server 0. A script that wants no row need not be able to see it."""
    model = None
    with suppress(OSError), (folder / "model.safetensors").open("rb") as file:
        model = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    @cache
    def checked() -> mmap.mmap:
        if model is None or hashlib.sha256(model).hexdigest() != digest:
            raise UsageError(
                f"the rows of a tally.Embedding are in {folder}/model.safetensors on the host of "
                "server 0; share that folder with the workers, or load_state_dict the file there"
            )
        return model

    for table in tables:
        if isinstance(table.module, Embedding):
            table.module._stored = cache(lambda name=table.name: rows_in(checked(), name))


def refuse_to_lose_rows(tables: Sequence[Table]) -> None:
    for table in tables:
        if isinstance(table.module, Embedding) and table.module._stored is not None:
            raise UsageError(
                f"'{table.name}' has rows already, and this job would start without them; give it "
                "start_from= the run that has trained them, or make the model anew"
            )


def rows_in(model: mmap.mmap, name: str) -> Stored:
    start = LENGTH_BYTES + int.from_bytes(model[:LENGTH_BYTES], "little")
    index = json.loads(model[LENGTH_BYTES:start])

    def tensor(name: str, dtype: torch.dtype) -> torch.Tensor:
        (first, end), shape = index[name]["data_offsets"], index[name]["shape"]
        if first == end:
            return torch.empty(shape, dtype=dtype)
        count = (end - first) // dtype.itemsize
        return torch.frombuffer(model, dtype=dtype, count=count, offset=start + first).view(shape)

    return tensor(name.removesuffix("weight") + "keys", torch.int64), tensor(name, torch.float32)

"""Outlines and a few sums that stand for a data set's examples. See Probe in proto/plan.proto."""

import math
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Subset, TensorDataset

from tally import _random

BLOCK = 32
PIECE = 1 << 20  # Values that are taken at once.
MOST_VALUES = 1 << 27  # Of one tensor.
SECONDS = 0.5
PRIME = 2_147_483_647


def outline(example: Any) -> str:
    """Tells examples apart. Floats count roughly, since other hosts may round differently."""
    if isinstance(example, Mapping):
        return str([(key, outline(value)) for key, value in example.items()])
    if isinstance(example, str | bytes | int):
        return repr(example)
    if isinstance(example, float):
        return f"{example:.3g}"
    if isinstance(example, Sequence):
        return str([outline(each) for each in example])
    if isinstance(example, Tensor) and example.layout == torch.strided:
        values = example.detach().cpu()
    elif getattr(getattr(example, "dtype", None), "kind", "O") in "biuf":  # NumPy's numbers.
        values = torch.tensor(example.astype("float64", order="C"))
    else:
        return type(example).__name__
    flat = values.reshape(-1).abs().double() if values.dtype != torch.bool else values.reshape(-1)
    weighted = (flat * torch.linspace(1, 2, len(flat), dtype=torch.float64)).sum().item()
    return f"{list(values.shape)} {weighted:.3g}"


def sketch(data_sets: Iterable[Any]) -> list[float]:
    """Tensors in memory count whole. Of other data, it takes as much as it can load in a moment.

    Its blocks come in a fixed order, so two sketches compare as far as the shorter one goes.
    """
    sums, others = [], []
    for examples in data_sets:
        is_subset = type(examples) is Subset
        whole = examples.dataset if is_subset else examples
        if type(whole) is not TensorDataset:
            others.append(examples)
            continue
        rows = torch.as_tensor(examples.indices) if is_subset else torch.arange(len(whole))
        for tensor in whole.tensors:
            sums += block_of(pieces(tensor, rows))
    with suppress(Exception):  # An example that cannot be loaded is for its own slice to report.
        for block in blocks_in_time(others):
            sums += block
    return sums


def pieces(tensor: Tensor, rows: Tensor) -> Iterator[Tensor]:
    if tensor.layout == torch.strided:
        width = max(1, tensor[0].numel())
        rows = rows[:: 1 + len(rows) * width // MOST_VALUES]
        yield from (tensor[some] for some in torch.split(rows, max(1, PIECE // width)))


def blocks_in_time(data_sets: list[Any]) -> Iterator[list[float]]:
    deadline = time.monotonic() + SECONDS
    longest = max(map(len, data_sets), default=0)
    start, count = 0, 8
    while start < longest:
        began = time.monotonic()
        for examples in data_sets:
            places = range(start, min(start + count, len(examples)))
            indices = [place * PRIME % len(examples) for place in places]
            block = block_of(load(examples, indices))
            if block != block_of(load(examples, indices)):  # It has noise of its own.
                return
            yield block
        if 3 * time.monotonic() - 2 * began > deadline:  # The next would take twice as long.
            return
        start, count = start + count, 2 * count


def load(examples: Any, indices: list[int]) -> Iterator[Tensor]:
    for index in indices:
        _random.reseed(index)
        yield from numbers_in(examples[index])


def numbers_in(example: Any) -> Iterator[Tensor]:
    if isinstance(example, str):
        example = example.encode(errors="replace")
    if isinstance(example, bytes):
        yield torch.tensor(zlib.crc32(example) % 65_521)
    elif isinstance(example, int | float):
        yield torch.tensor(float(example), dtype=torch.float64)
    elif isinstance(example, Mapping | Sequence):
        for each in example.values() if isinstance(example, Mapping) else example:
            yield from numbers_in(each)
    elif isinstance(example, Tensor) and example.layout == torch.strided:
        yield example
    elif getattr(getattr(example, "dtype", None), "kind", "O") in "biuf":  # NumPy's numbers.
        yield torch.tensor(example.astype("float64", order="C"))


def block_of(tensors: Iterable[Tensor]) -> list[float]:
    """Each row of values gets a weight of its own, so that their order counts."""
    sums = torch.zeros(BLOCK, dtype=torch.float64)
    row = 1
    for tensor in tensors:
        values = tensor.detach().cpu().reshape(-1)
        values = (values.abs() if values.is_complex() else values).double().nan_to_num(0, 0, 0)
        rows = math.ceil(len(values) / BLOCK)
        padded = torch.nn.functional.pad(values, (0, rows * BLOCK - len(values)))
        weights = torch.arange(row, row + rows, dtype=torch.float64).sin()
        sums += weights @ padded.view(rows, BLOCK)
        row += rows
    return sums.nan_to_num(0, 0, 0).tolist()

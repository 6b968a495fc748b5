"""The clicks workload in PyTorch. As a program, it trains under tally in a `loop` or `captured`."""

import sys

import numpy as np
import tally
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

COLUMNS, ROWS, FEATURES = 26, 100_000, 16
WIDTHS = (256, 128, 2)
BATCH, STEPS, RATE = 2048, 300, 0.01


def examples() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Log-uniform ids, and clicks."""
    random, count = np.random.default_rng(1), 100 * BATCH
    ids = ((ROWS + 1) ** random.random((count, COLUMNS))).astype(np.int64) - 1
    return ids, random.integers(0, 2, count)


def dataset() -> TensorDataset:
    return TensorDataset(*map(torch.from_numpy, examples()))


def mlp() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in zip((COLUMNS * FEATURES, *WIDTHS), WIDTHS, strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Clicks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        tables = (nn.Embedding(ROWS, FEATURES, sparse=True) for _ in range(COLUMNS))
        self.tables, self.mlp = nn.ModuleList(tables), mlp()
        for weight in self.tables.parameters():
            nn.init.normal_(weight, std=0.01)

    def forward(self, ids: Tensor) -> Tensor:
        rows = [table(ids[:, column]) for column, table in enumerate(self.tables)]
        logits: Tensor = self.mlp(torch.cat(rows, dim=1))
        return logits


def main() -> None:
    tally.seed(0)
    model = Clicks()
    optimizer = torch.optim.Adagrad(model.parameters(), RATE)
    job = tally.Job(
        model, optimizer, dataset(), global_batch=BATCH, slice_size=BATCH // 2, steps=STEPS
    )
    if sys.argv[1] == "captured":
        job.run(lambda batch: F.cross_entropy(model(batch[0]), batch[1]), engine="tally")
        return
    for ids, clicks in job:
        job.backward(F.cross_entropy(model(ids), clicks))


if __name__ == "__main__":
    main()

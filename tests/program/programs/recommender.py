"""A bounded table, bags, and a table without bounds. Takes the engine, and steps to wait at."""

import sys
import time
from pathlib import Path

import tally
import torch
from torch import nn
from torch.nn import functional as F


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = tally.Embedding(4, deviation=0.3, min_count=2, expire_after_steps=9)
        self.items = nn.Embedding(300, 4, sparse=True)
        self.tags = nn.EmbeddingBag(20, 4, sparse=True, padding_idx=0)
        self.head = nn.Linear(8, 1)

    def forward(self, ids):
        liking = self.users(ids[:, 0] * 10**15) * self.items(ids[:, 1])
        return self.head(torch.cat([liking, self.tags(ids[:, 2:])], 1))[:, 0]


def loss(batch):
    return F.mse_loss(model(batch[0]), batch[1])


def wait():
    if str(job.step) in sys.argv[2:]:
        Path(f"at{job.step}").touch()
        while not Path(f"go{job.step}").exists():
            time.sleep(0.01)


tally.seed(1)
model = Recommender()
ids = torch.cat([torch.randint(size, (200, 1)) for size in (60, 300, 20, 20, 20)], 1)
data = torch.utils.data.TensorDataset(ids, torch.randn(200))
optimizers = [
    tally.RowWiseAdagrad(model.users.parameters(), 0.1),
    torch.optim.SparseAdam([model.items.weight, model.tags.weight], 0.01),
    torch.optim.AdamW(model.head.parameters(), 0.01),
]
job = tally.Job(
    model, optimizers, data, global_batch=32, slice_size=8, steps=30, evaluate=(data, loss)
)
job.every(steps=5)(wait)
job.run(loss, sys.argv[1])
if job.is_main:
    Path("final_loss").write_text(str(loss(data[:]).item()))

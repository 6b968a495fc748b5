"""Trains on a sampler's examples or a stream's. It takes its settings as NAME=VALUE."""

import os
import random
import sys
from pathlib import Path

import numpy as np
import tally
import torch
from torch.utils.data import IterableDataset, TensorDataset, WeightedRandomSampler

settings = dict(argument.split("=") for argument in sys.argv[1:])


class Noisy(IterableDataset):
    """Its passes differ in length."""

    def __iter__(self):
        for index in np.random.permutation(len(inputs)):
            if random.random() < 0.8:
                yield inputs[index] + 0.1 * torch.randn(3), targets[index]


def loss_of(batch):
    return torch.nn.functional.mse_loss(model(batch[0]), batch[1])


tally.seed(3)
inputs, targets = torch.randn(45, 3), torch.randn(45, 1)
model = torch.nn.Linear(3, 1)
if settings["from"] == "stream":
    data, options = Noisy(), {}
else:
    weights = torch.arange(45.0) + int(settings.get("floor", 1))
    sampler = WeightedRandomSampler(weights, 30, generator=torch.Generator().manual_seed(1))
    data, options = TensorDataset(inputs, targets), {"sampler": sampler, "drop_last": True}
job = tally.Job(
    model,
    torch.optim.Adam(model.parameters(), 0.01),
    data,
    global_batch=12,
    slice_size=2,
    steps=int(settings.get("steps", 30)),
    num_workers=int(settings.get("loaders", 0)),
    evaluate=(Noisy(), loss_of),
    **options,
)
for batch in job:
    if str(job.step) == settings.get("crash") and not Path("crashed").exists():
        Path("crashed").touch()
        os.kill(os.getpid(), 9)
    job.backward(loss_of(batch))

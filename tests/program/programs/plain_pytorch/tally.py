"""What a script means: tally's API as a plain PyTorch loop over whole batches."""

import random

import numpy as np
import torch
from torch.utils.data import DataLoader


def seed(value):
    random.seed(value)
    np.random.seed(value)
    torch.manual_seed(value)


class Job:
    is_main = True

    def __init__(self, model, optimizer, data, *, global_batch, steps, scheduler=None, **options):
        assert options.pop("shuffle") is False
        self.model, self.optimizer, self.scheduler = model, optimizer, scheduler
        self.batches, self.steps = list(DataLoader(data, global_batch)), steps
        self.limit = options.pop("clip_grad_norm", None)
        self.evaluate = options.pop("evaluate", None)
        assert set(options) <= {"slice_size"}

    def __iter__(self):
        for step in range(self.steps):
            self.step = step
            self.epoch, place = divmod(step, len(self.batches))
            self.optimizer.zero_grad()
            yield self.batches[place]
            if self.scheduler:
                self.scheduler.step()
            if self.evaluate and place + 1 == len(self.batches):
                self.model.eval()
                with torch.no_grad():
                    self.evaluate[1](self.evaluate[0][:])
                self.model.train()

    def run(self, function):
        for batch in self:
            self.backward(function(batch))

    def backward(self, loss):
        loss.backward()
        if self.limit:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.limit)
        self.optimizer.step()

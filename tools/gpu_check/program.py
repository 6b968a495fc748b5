"""The attached program that the checks train: python -m tools.gpu_check.program DEVICE."""

import argparse

import numpy as np
import tally
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from tools.gpu_check import jobs


class Nondeterministic(nn.Module):
    """Pools as torchvision's VGG does. That repeats on a CPU, so there it uses put_ too."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cuda:
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        return nn.functional.adaptive_avg_pool2d(x, 13)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    parser.add_argument("--nondeterministic", action="store_true")
    parser.add_argument("--captured", action="store_true")
    arguments = parser.parse_args()

    tally.seed(1)
    images, labels = (torch.from_numpy(np.load(path)) for path in jobs.fashion("train").values())
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        Nondeterministic() if arguments.nondeterministic else nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(16 * 13 * 13, 10),
    ).to(arguments.device)
    optimizer = torch.optim.AdamW(model.parameters())
    data = TensorDataset(images.unsqueeze(1) / 255, labels.long())
    job = tally.Job(model, optimizer, data, global_batch=80, slice_size=16, steps=10)

    def loss_of(batch: list[Tensor]) -> Tensor:
        x, y = (each.to(arguments.device) for each in batch)
        return nn.functional.cross_entropy(model(x), y)

    if arguments.captured:
        job.run(loss_of, engine="tally")
        return
    for batch in job:
        job.backward(loss_of(batch))


if __name__ == "__main__":
    main()

"""Fine-tunes timm's ResNet-18 on Fashion-MNIST, with mixup, averaged weights and a cosine schedule.

tally train -- python timm_mixup.py /usr/share/datasets/fashion-mnist  # dataset-fashion-mnist
"""

import argparse
import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
import tally
import timm
import torch
from timm.data import Mixup
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch.utils.data import TensorDataset

BATCH = 64
DECAY = 0.95  # For a run of a hundred steps or so. A long one wants 0.999.

parser = argparse.ArgumentParser()
parser.add_argument("images", type=Path)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--held-out", type=int, default=2000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--save", default="averaged.pt")


def read(folder: Path, part: str, count: int) -> TensorDataset:
    def values(name: str, header: int, size: int) -> Tensor:
        with gzip.open(folder / f"{part}-{name}-ubyte.gz") as file:
            return torch.tensor(np.frombuffer(file.read(header + size), np.uint8, offset=header))

    images = values("images-idx3", 16, count * 28 * 28).view(-1, 1, 28, 28)
    return TensorDataset((images - 73.0) / 90, values("labels-idx1", 8, count).long())


class Mixed(TensorDataset):
    """Mixes each batch as it is loaded. A loss that drew from NumPy could not be captured."""

    mixup = Mixup(mixup_alpha=0.2, label_smoothing=0.1, num_classes=10)

    def __getitems__(self, places: list[int]) -> list[tuple[Tensor, ...]]:
        return list(zip(*self.mixup(*(each[places] for each in self.tensors)), strict=True))


class Recipe:
    def __init__(self, arguments: argparse.Namespace) -> None:
        examples = min(60_000, arguments.steps * BATCH)
        self.train_set = Mixed(*read(arguments.images, "train", examples).tensors)
        self.eval_set = read(arguments.images, "t10k", arguments.held_out)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model: nn.Module = timm.create_model(
            "hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=10, in_chans=1
        ).to(self.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=2e-3, weight_decay=0.05)
        self.scheduler = CosineAnnealingLR(self.optimizer, arguments.steps)

    def loss(self, batch: list[Tensor]) -> Tensor:
        images, targets = (each.to(self.device) for each in batch)
        return functional.cross_entropy(self.model(images), targets)

    def measure(self, batch: list[Tensor]) -> dict[str, Any]:
        images, labels = (each.to(self.device) for each in batch)
        logits = self.model(images)
        return {
            "loss": functional.cross_entropy(logits, labels).item(),
            "accuracy": (logits.argmax(1) == labels).float().mean().item(),
        }


if __name__ == "__main__":
    arguments = parser.parse_args()
    tally.seed(arguments.seed)
    recipe = Recipe(arguments)
    job = tally.Job(
        recipe.model,
        recipe.optimizer,
        recipe.train_set,
        global_batch=BATCH,
        steps=arguments.steps,
        drop_last=True,  # Mixup needs an even number of examples.
        scheduler=recipe.scheduler,
        evaluate=(recipe.eval_set, recipe.measure),
        ema=DECAY,
    )
    job.run(recipe.loss)
    if job.is_main:
        torch.save(job.ema, arguments.save)
        averaged = job.result["eval"]["ema"]
        print("held out:", json.dumps({name: averaged[name] for name in ("loss", "accuracy")}))

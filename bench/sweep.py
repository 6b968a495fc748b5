"""Measures a sweep of eight variants beside their solo runs, and beside one PyTorch loader."""

import copy
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import yaml
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from bench.compare import CORES, ratio, train
from bench.parts import Rows, run_parts
from bench.workloads import Job, example
from tools import torch_twin

RATES = [0.0003, 0.001, 0.003, 0.01]
SEEDS = [1, 2]
ROUNDS = 3
SIDE = 64
BATCH = 128


def augmented(folder: Path) -> Job:
    """Five augmentations of colour images, for a small network."""
    random = np.random.default_rng(1)
    np.save(folder / "x.npy", random.integers(0, 256, (8192, 3, SIDE, SIDE), np.uint8))
    np.save(folder / "y.npy", random.integers(0, 10, 8192))
    layers = [
        {"conv": {"channels": 16, "kernel": 8, "stride": 8}},
        "relu",
        "flatten",
        {"linear": {"features": 10}},
    ]
    return {
        "model": {"input": [3, SIDE, SIDE], "layers": layers},
        "loss": "cross_entropy",
        "data": {
            "train": {"inputs": "x.npy", "targets": "y.npy"},
            "augment": [
                {"random_resized_crop": {"scale": [0.3, 1]}},
                "random_flip",
                {"random_rotation": {"degrees": 15}},
                {"color_jitter": {"brightness": 0.3, "contrast": 0.3}},
                {"cutout": {"size": 16}},
            ],
            "normalize": {"mean": [0.5], "std": [0.25]},
        },
        "batch": {"global": BATCH, "slice": 32},
        "optimizer": {"kind": "adamw"},
        "epochs": 2,
    }


class Pictures(Dataset[tuple[torch.Tensor, int]]):
    """The same augmentations, as torchvision does them."""

    def __init__(self, folder: Path) -> None:
        self.pixels: NDArray[np.uint8] = np.load(folder / "x.npy").transpose(0, 2, 3, 1).copy()
        self.labels = np.load(folder / "y.npy")
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(SIDE, (0.3, 1)),
                transforms.RandomHorizontalFlip(),
                transforms.RandomRotation(15, transforms.InterpolationMode.BILINEAR),
                transforms.ColorJitter(0.3, 0.3),
                transforms.ToTensor(),
                transforms.RandomErasing(1, (1 / 16, 1 / 16), (1, 1), 0.5),
                transforms.Normalize([0.5], [0.25]),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), int(self.labels[index])


def one_loader(job: Job, folder: Path) -> float:
    """Seconds for eight PyTorch models, without the start of Python."""
    torch.set_num_threads(1)
    loader = DataLoader(
        Pictures(folder), BATCH, shuffle=True, num_workers=CORES, persistent_workers=True
    )
    models = [torch_twin.build_model(job) for _ in range(len(RATES) * len(SEEDS))]
    optimizers = [torch_twin.build_optimizer(job, each.parameters(), fused=True) for each in models]
    loss = torch_twin.loss_function(job)
    start = time.perf_counter()
    for _ in range(job["epochs"]):
        for inputs, targets in loader:
            for model, optimizer in zip(models, optimizers, strict=True):
                optimizer.zero_grad()
                torch.autograd.backward(loss(model(inputs), targets))
                optimizer.step()
    return time.perf_counter() - start


def timed(job: Path, *assignments: str) -> float:
    """Seconds for the whole command."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        train(Path(out), job, *(f"--set={each}" for each in assignments))
        return time.perf_counter() - start


def race(job: Job, folder: Path) -> dict[str, list[float]]:
    path = folder / "job.yaml"
    path.write_text(yaml.safe_dump(job))
    seconds: dict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        seconds["sweep"].append(timed(path, f"sweep.grid={{optimizer.lr: {RATES}, seed: {SEEDS}}}"))
        solos = [
            timed(path, f"optimizer.lr={lr}", f"seed={seed}") for lr in RATES for seed in SEEDS
        ]
        seconds["solos"].append(sum(solos))
        if "augment" in job["data"]:
            seconds["plain"].append(len(solos) * timed(path, "data.augment="))
    return seconds


def row(what: str, theirs: list[float], sweep: list[float]) -> list[str]:
    medians = [f"{statistics.median(each):.1f} s" for each in (theirs, sweep)]
    return [what, *medians, ratio(theirs, sweep)]


def solo_row(seconds: dict[str, list[float]]) -> list[str]:
    share = 1 - statistics.median(seconds["plain"]) / statistics.median(seconds["solos"])
    return row(f"8 solo runs, {share:.0%} of each augmentation", seconds["solos"], seconds["sweep"])


def augmentation(folder: Path) -> Rows:
    seconds = race(augmented(folder), folder)
    yield solo_row(seconds)
    train(folder / "resolved", folder / "job.yaml")
    peer = [one_loader(torch_twin.read_job(folder / "resolved"), folder) for _ in range(ROUNDS)]
    yield row("one PyTorch loader feeding 8 models", peer, seconds["sweep"])


def heavy(folder: Path) -> Rows:
    """Each augmentation three times over."""
    job = augmented(folder)
    job["epochs"] = 1
    job["data"]["augment"] = [copy.deepcopy(step) for step in 3 * job["data"]["augment"]]
    yield solo_row(race(job, folder))


def compute(folder: Path) -> Rows:
    seconds = race(example("cnn") | {"steps": 60, "data": {"dataset": "fashion-mnist"}}, folder)
    yield row("8 solo runs of the cnn, without augmentation", seconds["solos"], seconds["sweep"])


if __name__ == "__main__":
    parts = {"augmentation": augmentation, "heavy": heavy, "compute": compute}
    run_parts("sweep", __doc__, parts, ["beside", "that takes", "the sweep takes", "sooner by"])

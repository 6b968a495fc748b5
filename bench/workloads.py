"""The jobs that are measured. Those on CIFAR-10 get seeded images in its format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

ROOT = Path(__file__).resolve().parents[1]
FLAT = ("contiguous_format",)
IMAGES = ("contiguous_format", "channels_last")

Job = dict[str, Any]


def example(name: str) -> Job:
    job: Job = yaml.safe_load((ROOT / f"examples/{name}.yaml").read_text())
    del job["epochs"]
    return job


def mlp(_: Path) -> Job:
    job = example("mlp")
    files = {key: str(ROOT / "examples" / path) for key, path in job["data"]["train"].items()}
    return job | {"data": {"train": files}}


def on_cifar(name: str, folder: Path) -> Job:
    records = np.random.default_rng(1).integers(0, 256, (2560, 3073), np.uint8)
    records[:, 0] %= 10
    records.tofile(folder / "batch.bin")
    job = example(name)
    del job["data"]["dataset"]
    job["data"]["train"] = {"cifar10": "batch.bin"}
    return job


def on_noise(folder: Path, shape: list[int], model: Job, batch: int) -> Job:
    random = np.random.default_rng(1)
    np.save(folder / "x.npy", random.integers(0, 256, (10 * batch, *shape), np.uint8))
    np.save(folder / "y.npy", random.integers(0, 10, 10 * batch))
    return {
        "model": {"input": shape, **model},
        "loss": "cross_entropy",
        "data": {"train": {"inputs": "x.npy", "targets": "y.npy"}},
        "batch": {"global": batch, "slice": 32},
        "optimizer": {"kind": "adamw"},
    }


def resnet50(folder: Path) -> Job:
    return on_noise(folder, [3, 64, 64], {"preset": {"name": "resnet50", "classes": 10}}, 128)


def mobilenet(folder: Path) -> Job:
    import tally  # Importing PyTorch takes seconds, and the other workloads do without.
    import torchvision

    tally.seed(0)
    model = torchvision.models.mobilenet_v3_small(num_classes=10)
    example = next(model.parameters()).new_zeros(1, 3, 96, 96)
    tally.save_model(model, example, folder / "mobilenet_v3_small.tally")
    return on_noise(folder, [3, 96, 96], {"file": "mobilenet_v3_small.tally"}, 64)


def wide(folder: Path) -> Job:
    layers = [{"linear": {"features": 2048}}, "relu"] * 3 + [{"linear": {"features": 10}}]
    return on_noise(folder, [1024], {"layers": layers}, 256)


def large_products(folder: Path) -> Job:
    """Nearly all of its time goes into products of matrices that are 1,024 a side."""
    layers = [{"linear": {"features": size, "bias": False}} for size in [1024] * 6 + [10]]
    return on_noise(folder, [1024], {"layers": layers}, 1024) | {
        "batch": {"global": 1024, "slice": 1024}
    }


def gpt(folder: Path, batch: int, slice_size: int, **sizes: int) -> Job:
    count = 100 * batch * sizes["context"] + 1
    tokens = np.random.default_rng(1).integers(0, sizes["vocabulary"], count, np.uint8)
    np.save(folder / "tokens.npy", tokens)
    return {
        "model": {"preset": {"name": "gpt2", "dropout": 0, **sizes}},
        "data": {"train": {"tokens": "tokens.npy"}},
        "batch": {"global": batch, "slice": slice_size},
        "optimizer": {"kind": "adamw"},
    }


def tiny_gpt(folder: Path) -> Job:
    return gpt(folder, 12, 6, vocabulary=65, context=64, width=128, heads=4, depth=4)


def larger_gpt(folder: Path) -> Job:
    return gpt(folder, 16, 4, vocabulary=256, context=256, width=384, heads=6, depth=6)


@dataclass(frozen=True)
class Workload:
    make: Callable[[Path], Job]
    steps: int
    layouts: tuple[str, ...]  # PyTorch's memory formats. The faster one counts.
    may_compile: bool = False  # torch.compile counts too, if it is faster.

    def write(self, folder: Path) -> Path:
        path = folder / "job.yaml"
        path.write_text(yaml.safe_dump(self.make(folder) | {"steps": self.steps}))
        return path


WORKLOADS = {
    "mlp": Workload(mlp, 1500, FLAT),
    "cnn": Workload(lambda _: example("cnn"), 120, IMAGES),
    "vgg": Workload(lambda folder: on_cifar("vgg", folder), 4, IMAGES),
    "resnet": Workload(lambda folder: on_cifar("resnet", folder), 8, IMAGES),
    "resnet50": Workload(resnet50, 4, IMAGES),
    "resnet50-bf16": Workload(lambda folder: resnet50(folder) | {"precision": "bf16"}, 4, IMAGES),
    "mobilenet": Workload(mobilenet, 40, IMAGES),
    "wide": Workload(wide, 30, FLAT),
    "gpt-tiny": Workload(tiny_gpt, 200, FLAT, may_compile=True),
    "gpt": Workload(larger_gpt, 5, FLAT, may_compile=True),
    "gpt-bf16": Workload(
        lambda folder: larger_gpt(folder) | {"precision": "bf16"}, 5, FLAT, may_compile=True
    ),
}

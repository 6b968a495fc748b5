"""Builds in PyTorch what a job describes, for the tests and the benchmark to compare with.

It takes the job.yaml of a run's folder, in which every default is filled in.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional

Job = dict[str, Any]


def read_job(run: Path) -> Job:
    job: Job = yaml.safe_load((run / "job.yaml").read_text())
    return job


def _layer(kind: str, settings: dict[str, Any], shape: torch.Size) -> nn.Module:
    window = [settings.get(key) for key in ("kernel", "stride", "padding")]
    norm = nn.BatchNorm1d if len(shape) == 1 else nn.BatchNorm2d
    makers: dict[str, Callable[..., nn.Module]] = {
        "linear": lambda: nn.Linear(shape[0], settings["features"], bias=settings["bias"]),
        "conv": lambda w=window: nn.Conv2d(
            shape[0], settings["channels"], w[0], w[1], w[2], bias=settings["bias"]
        ),
        "max_pool": lambda w=window: nn.MaxPool2d(w[0], w[1], w[2]),
        "batch_norm": lambda: norm(shape[0], **settings),
        "dropout": lambda: nn.Dropout(settings["rate"]),
        "flatten": nn.Flatten,
        "relu": nn.ReLU,
        "sigmoid": nn.Sigmoid,
        "tanh": nn.Tanh,
    }
    return makers[kind]()


def build_model(job: Job) -> nn.Sequential:
    model = nn.Sequential()
    value = torch.zeros(1, *job["model"]["input"])
    for entry in job["model"]["layers"]:
        kind, settings = (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
        model.append(_layer(kind, settings, value.shape[1:]))
        value = model[-1].eval()(value)
    return model.train()


def build_optimizer(job: Job, model: nn.Module, *, fused: bool = False) -> torch.optim.Optimizer:
    settings = dict(job["optimizer"])
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    if "betas" in settings:
        settings["betas"] = tuple(float(beta) for beta in settings["betas"])
    optimizer: torch.optim.Optimizer = kinds[settings.pop("kind")](
        model.parameters(), fused=fused, **settings
    )
    return optimizer


def prepare_inputs(job: Job, raw: Tensor) -> Tensor:
    """Scales and normalises inputs as they are stored."""
    inputs = (raw / 255 if raw.dtype == torch.uint8 else raw.float()).reshape(
        -1, *job["model"]["input"]
    )
    normalize = job["data"].get("normalize", {"mean": [0.0], "std": [1.0]})
    per_channel = [-1] + [1] * (inputs.dim() - 2)
    mean, std = (torch.tensor(normalize[key]).reshape(per_channel) for key in ("mean", "std"))
    return (inputs - mean) / std


def prepare_targets(job: Job, raw: Tensor) -> Tensor:
    """Turns targets as they are stored into what `loss_function` takes."""
    if job["loss"] == "cross_entropy":
        return raw.long()
    if raw.is_floating_point():
        return raw.float()
    return functional.one_hot(raw.long()).float()


def loss_function(job: Job) -> Callable[[Tensor, Tensor], Tensor]:
    losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "cross_entropy": functional.cross_entropy,
        "mse": functional.mse_loss,
        "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    }
    return losses[job["loss"]]

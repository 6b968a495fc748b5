"""Builds in PyTorch what a job describes, for the tests and the benchmark to compare with.

It takes the job.yaml of a run's folder, in which every default is filled in.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional

from tools.torch_gpt2 import Gpt2

Job = dict[str, Any]


def read_job(run: Path) -> Job:
    job: Job = yaml.safe_load((run / "job.yaml").read_text())
    return job


def takes_tokens(job: Job) -> bool:
    return "context" in job["model"].get("preset", {})


class Residual(nn.Module):
    def __init__(self, layers: nn.Sequential, shortcut: nn.Sequential) -> None:
        super().__init__()
        self.layers, self.shortcut = layers, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.layers(x), self.shortcut(x))


def _layer(kind: str, settings: dict[str, Any], shape: torch.Size) -> nn.Module:
    window: list[Any] = [settings.get(key) for key in ("kernel", "stride", "padding")]
    filter_: list[Any] = [*window, *(settings.get(key) for key in ("dilation", "groups", "bias"))]
    norm = nn.BatchNorm1d if len(shape) == 1 else nn.BatchNorm2d
    makers: dict[str, Callable[[], nn.Module]] = {
        "linear": lambda: nn.Linear(shape[0], settings["features"], bias=settings["bias"]),
        "conv": lambda: nn.Conv2d(shape[0], settings["channels"], *filter_),
        "residual": lambda: Residual(
            _chain(settings["layers"], shape), _chain(settings.get("shortcut", []), shape)
        ),
        "max_pool": lambda: nn.MaxPool2d(*window),
        "avg_pool": lambda: nn.AvgPool2d(*window),
        "adaptive_avg_pool": lambda: nn.AdaptiveAvgPool2d(settings["size"]),
        "batch_norm": lambda: norm(shape[0], **settings),
        "instance_norm": lambda: nn.InstanceNorm2d(shape[0], **settings),
        "group_norm": lambda: nn.GroupNorm(
            settings["groups"], shape[0], settings["eps"], settings["affine"]
        ),
        "layer_norm": lambda: nn.LayerNorm(shape, settings["eps"], settings["affine"]),
        "dropout": lambda: nn.Dropout(settings["rate"]),
        "leaky_relu": lambda: nn.LeakyReLU(settings["slope"]),
        "flatten": nn.Flatten,
        "gelu": nn.GELU,
        "relu": nn.ReLU,
        "sigmoid": nn.Sigmoid,
        "tanh": nn.Tanh,
    }
    return makers[kind]()


def _chain(layers: list[Any], shape: torch.Size) -> nn.Sequential:
    chain = nn.Sequential()
    value = torch.zeros(1, *shape)
    for entry in layers:
        kind, settings = (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
        chain.append(_layer(kind, settings, value.shape[1:]))
        value = chain[-1].eval()(value)
    return chain.train()


def build_model(job: Job) -> nn.Module:
    if takes_tokens(job):
        return Gpt2(job["model"]["preset"])
    preset = job["model"].get("preset")
    if file := job["model"].get("file"):  # The benchmark's is named after torchvision's model.
        preset = {"name": Path(file).stem, "classes": 10}
    if preset:
        import torchvision  # Only presets need it, and a GPU host may lack it.

        model: nn.Module = torchvision.models.get_model(
            preset["name"], num_classes=preset["classes"]
        )
        return model
    return _chain(job["model"]["layers"], torch.Size(job["model"]["input"]))


def build_optimizer(job: Job, parameters: Iterable[Any], **more: Any) -> torch.optim.Optimizer:
    """Leaves the job's groups, schedule and clipping to the caller."""
    settings = job["optimizer"] | more
    for key in ("groups", "schedule", "clip_grad_norm"):
        settings.pop(key, None)
    if "betas" in settings:
        settings["betas"] = tuple(float(beta) for beta in settings["betas"])
    if "eps2" in settings:
        settings["eps"] = (settings.get("eps"), settings.pop("eps2"))
    kinds: dict[str, Callable[..., torch.optim.Optimizer]] = {
        name.lower(): kind for name, kind in vars(torch.optim).items() if isinstance(kind, type)
    }
    return kinds[settings.pop("kind")](parameters, **settings)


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
    if takes_tokens(job):
        return lambda logits, tokens: functional.cross_entropy(
            logits.flatten(0, 1), tokens.flatten()
        )
    losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "cross_entropy": partial(
            functional.cross_entropy,
            weight=torch.tensor(job["class_weights"]).float() if "class_weights" in job else None,
            label_smoothing=job.get("label_smoothing", 0),
        ),
        "mse": functional.mse_loss,
        "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    }
    return losses[job["loss"]]

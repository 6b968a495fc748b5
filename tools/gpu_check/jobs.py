"""The jobs that the checks train, as arguments of `tally train`."""

import json
import math
import random
import struct
from pathlib import Path
from typing import Any

from tools.gpu_check.host import BUNDLE, Host

PRECISIONS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "tf32": {"tf32": True},
    "bf16": {"precision": "bf16"},
}
WORKLOADS = ("resnet", "vgg", "resnet50", "cnn", "mlp", "gpt2")


def write_npy(path: Path, shape: tuple[int, ...], data: bytes) -> None:
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data)


def changed(example: str, changes: dict[str, Any]) -> list[str]:
    """A value of None removes the field."""
    arguments = [str(BUNDLE / f"examples/{example}.yaml")]
    for key, value in changes.items():
        arguments += ["--set", f"{key}={'' if value is None else json.dumps(value)}"]
    return arguments


def fashion(split: str) -> dict[str, str]:
    return {"inputs": f"{BUNDLE}/data/{split}_x.npy", "targets": f"{BUNDLE}/data/{split}_y.npy"}


def noise(host: Host, examples: int, side: int) -> dict[str, str]:
    inputs, targets = (host.scratch / f"noise_{side}_{name}.npy" for name in "xy")
    if not targets.exists():
        draws = random.Random(1)
        shape = (examples, 3, side, side)
        write_npy(inputs, shape, draws.randbytes(math.prod(shape)))
        write_npy(targets, (examples,), bytes(draws.randrange(10) for _ in range(examples)))
    return {"inputs": str(inputs), "targets": str(targets)}


def quickstart(host: Host, **more: Any) -> list[str]:
    """On the images that come with the bundle."""
    data = {"data.dataset": None, "data.train": fashion("train"), "data.eval": fashion("eval")}
    batch = {"global": 32, "slice": 8} if host.small else {"global": 128, "slice": 32}
    return changed("quickstart", data | {"batch": batch, "steps": 12 if host.small else 100} | more)


def gpt2(host: Host, **more: Any) -> list[str]:
    """GPT-2 small without dropout, on random bytes as tokens."""
    tiny = {"vocabulary": 256, "context": 16, "width": 16, "heads": 2, "depth": 2}
    tokens = host.scratch / "tokens.npy"
    count = 64 * 1024 + 1
    write_npy(tokens, (count,), random.Random(1).randbytes(count))
    changes = {
        "model.preset": {"name": "gpt2", "dropout": 0} | (tiny if host.small else {}),
        "data": {"train": {"tokens": str(tokens)}},
        "batch": {"global": 8, "slice": 8},
        "optimizer": {"kind": "adamw", "lr": 1e-4},
        "eval_every": None,
        "steps": 3 if host.small else 40,
    }
    return changed("gpt", changes | more)


def workload(host: Host, name: str, **more: Any) -> list[str]:
    """At a size that fills an H100, in one slice a step; the cnn and the mlp stay as they are."""
    if name == "gpt2":
        return gpt2(host, **more)
    changes: dict[str, Any]
    if name == "mlp":
        changes = {"data.eval": None, "steps": 3000}
    elif name == "cnn":
        changes = {"data.dataset": None, "data.train": fashion("train"), "steps": 1000}
    else:
        side, batch, steps = (224, 128, 60) if name == "resnet50" else (32, 512, 100)
        if host.small:
            side, batch = 32, 4
        changes = {
            "data.dataset": None,
            "data.train": noise(host, 8 * batch, side),
            "model.input": [3, side, side],
            "batch": {"global": batch, "slice": batch},
            "steps": steps,
        }
        if name == "resnet50":
            changes["model.preset.name"] = name
    if host.small:
        changes["steps"] = 3
    return changed("resnet" if name == "resnet50" else name, changes | more)

"""Measures what capturing a model adds to the start of a job."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tally
import torch
from tally._capture.choice import CapturedFunction
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from bench.compare import PROGRAM, print_table, use_two_cores

Model = tuple[nn.Module, TensorDataset, Callable[[Any], torch.Tensor]]
SLICES = 2


def resnet50(side: int, examples: int) -> Model:
    import torchvision

    model = torchvision.models.resnet50()
    data = TensorDataset(torch.randn(examples, 3, side, side), torch.randint(1000, (examples,)))
    return model, data, lambda batch: functional.cross_entropy(model(batch[0]), batch[1])


def gpt2(context: int, examples: int) -> Model:
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    data = TensorDataset(torch.randint(50257, (examples, context)))
    return model, data, lambda batch: model(batch[0], labels=batch[0]).loss


MODELS: dict[str, Callable[[], Model]] = {
    "ResNet-50, 32 images of 64x64": lambda: resnet50(64, SLICES * 32),
    "ResNet-50, 4 images of 224x224": lambda: resnet50(224, SLICES * 4),
    "GPT-2 small, 128 tokens": lambda: gpt2(128, SLICES),
    "GPT-2 small, 1,024 tokens": lambda: gpt2(1024, SLICES),
}


def run_lane(name: str, log: Path) -> None:
    """Adds a line with the seconds that this lane takes to choose its engine."""
    choose = CapturedFunction.choose

    def timed(*arguments: Any) -> bool:
        start = time.perf_counter()
        chosen = choose(*arguments)
        with log.open("a") as file:
            print(time.perf_counter() - start, file=file)
        return chosen

    CapturedFunction.choose = timed  # type: ignore[assignment,method-assign]
    tally.seed(0)
    model, data, loss = MODELS[name]()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    sizes: dict[str, Any] = {"global_batch": len(data), "slice_size": len(data) // SLICES}
    tally.Job(model, optimizer, data, steps=1, **sizes).run(loss, engine="tally")


def measure(name: str) -> list[str]:
    print(name, file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "seconds")
        program = [sys.executable, "-m", "bench.capture", "--lane", name, str(log)]
        command = [PROGRAM, "train", "--out", f"{folder}/run", "--device", "cpu", "--", *program]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [name, *(f"{float(each):.2f}" for each in log.read_text().split())]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench capture", description=__doc__)
    parser.add_argument("--lane", nargs=2, help=argparse.SUPPRESS)
    if lane := parser.parse_args().lane:
        run_lane(lane[0], Path(lane[1]))
        return
    machine = use_two_cores(parser)
    rows = [measure(name) for name in MODELS]
    print(f"\n{machine}\nSeconds to capture a model, and to compare its first slice\n")
    print_table(["model and slice", "first lane", "second lane"], rows)


if __name__ == "__main__":
    main()

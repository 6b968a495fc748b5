"""The peer's model and data as an attached program: in a loop, or captured."""

import argparse
from collections.abc import Callable
from pathlib import Path

import tally
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from bench import peer
from bench.ddp import RANKS
from tools import torch_twin


def make_job(
    run: Path, layout_name: str, *, captured: bool = False
) -> tuple[tally.Job, Callable[[Tensor, Tensor], Tensor]]:
    """Returns the job that the run had, and the loss of a batch.

    A loop has a slice for each of DDP's ranks, and a captured model has those of the job file.
    """
    tally.seed(0)
    settings = torch_twin.read_job(run)
    layout = getattr(torch, layout_name)
    model = torch_twin.build_model(settings).to(memory_format=layout)  # type: ignore[call-overload]
    loss = torch_twin.loss_function(settings)
    job = tally.Job(
        model,
        torch_twin.build_optimizer(settings, model.parameters()),
        TensorDataset(*peer.read_training_data(settings)),
        global_batch=settings["batch"]["global"],
        slice_size=settings["batch"]["slice"] if captured else settings["batch"]["global"] // RANKS,
        steps=settings["steps"],
    )

    def loss_of(inputs: Tensor, targets: Tensor) -> Tensor:
        with peer.precision_of(settings, "cpu"):
            return loss(model(inputs.to(memory_format=layout)), targets)

    return job, loss_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("layout", choices=peer.LAYOUTS)
    parser.add_argument("--captured", action="store_true")
    arguments = parser.parse_args()
    job, loss = make_job(arguments.run, arguments.layout, captured=arguments.captured)
    if arguments.captured:
        job.run(lambda batch: loss(*batch), engine="tally")
        return
    for inputs, targets in job:
        job.backward(loss(inputs, targets))


if __name__ == "__main__":
    main()

"""One rank of the peer: PyTorch DistributedDataParallel over Gloo, on the job of a tally run."""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from tools import torch_twin

RANKS = 2


def read_training_data(job: torch_twin.Job) -> tuple[Tensor, Tensor]:
    if "train" in job["data"]:
        inputs, targets = (np.load(job["data"]["train"][key]) for key in ("inputs", "targets"))
    else:
        # The tally run has left the files in its cache, unpacked. Their IDX headers are skipped.
        folder = Path(os.environ["TALLY_CACHE"], "datasets", job["data"]["dataset"])
        inputs = np.fromfile(folder / "train-images-idx3-ubyte", np.uint8, offset=16)
        targets = np.fromfile(folder / "train-labels-idx1-ubyte", np.uint8, offset=8)
    return (
        torch_twin.prepare_inputs(job, torch.from_numpy(inputs)),
        torch_twin.prepare_targets(job, torch.from_numpy(targets)),
    )


def shuffled_shares(examples: int, global_batch: int, rank: int) -> Iterator[Tensor]:
    while True:
        for batch in torch.split(torch.randperm(examples), global_batch):
            if len(batch) == global_batch:
                yield batch.chunk(RANKS)[rank]


def examples_per_second(job: torch_twin.Job, rank: int, layout: torch.memory_format) -> float:
    """Times whole steps after the first tenth of the run, as tally does."""
    inputs, targets = read_training_data(job)
    model = torch_twin.build_model(job).to(memory_format=layout)  # type: ignore[call-overload]
    wrapped = DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch_twin.build_optimizer(job, model, fused=True)
    loss = torch_twin.loss_function(job)
    shares = shuffled_shares(len(inputs), job["batch"]["global"], rank)

    def run(steps: int) -> None:
        for _ in range(steps):
            share = next(shares)
            optimizer.zero_grad()
            outputs = wrapped(inputs[share].to(memory_format=layout))
            torch.autograd.backward(loss(outputs, targets[share]))
            optimizer.step()

    warm_up = job["steps"] // 10
    run(warm_up)
    start = time.perf_counter()
    run(job["steps"] - warm_up)
    return float((job["steps"] - warm_up) * job["batch"]["global"] / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("rank", type=int)
    parser.add_argument("layout", choices=["contiguous_format", "channels_last"])
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    meeting = f"file://{arguments.run}/ddp-{arguments.layout}"
    distributed.init_process_group("gloo", meeting, rank=arguments.rank, world_size=RANKS)
    job = torch_twin.read_job(arguments.run)
    print(examples_per_second(job, arguments.rank, getattr(torch, arguments.layout)))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()

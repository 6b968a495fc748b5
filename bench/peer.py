"""Times PyTorch on the job of a tally run."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from tools import torch_twin

LAYOUTS = ("contiguous_format", "channels_last")


def read_training_data(job: torch_twin.Job) -> tuple[Tensor, Tensor]:
    if torch_twin.takes_tokens(job):
        context = job["model"]["preset"]["context"]
        tokens = torch.from_numpy(np.load(job["data"]["train"]["tokens"])).long()
        examples = tokens.unfold(0, context + 1, context)
        return examples[:, :-1], examples[:, 1:]
    if batches := job["data"].get("train", {}).get("cifar10"):
        records = np.fromfile(batches[0], np.uint8).reshape(-1, 3073)
        inputs, targets = records[:, 1:], records[:, 0]
    elif "train" in job["data"]:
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


def shuffled_batches(examples: int, global_batch: int, device: torch.device) -> Iterator[Tensor]:
    while True:
        for batch in torch.split(torch.randperm(examples).to(device), global_batch):
            if len(batch) == global_batch:
                yield batch


def precision_of(job: torch_twin.Job, device: str) -> AbstractContextManager[object]:
    return torch.autocast(device, torch.bfloat16) if job["precision"] == "bf16" else nullcontext()


def make_trainer(
    job: torch_twin.Job,
    layout: torch.memory_format,
    device: torch.device,
    rank: int = 0,
    ranks: int = 1,
    *,
    compiled: bool = False,
) -> Callable[[int], None]:
    """Returns a function that takes so many whole steps. The data is on `device`."""
    inputs, targets = (tensor.to(device) for tensor in read_training_data(job))
    model = torch_twin.build_model(job).to(device, memory_format=layout)  # type: ignore[call-overload]
    wrapped = DistributedDataParallel(model, gradient_as_bucket_view=True) if ranks > 1 else model
    forward = torch.compile(wrapped, mode="reduce-overhead") if compiled else wrapped
    optimizer = torch_twin.build_optimizer(job, model.parameters(), fused=True)
    loss = torch_twin.loss_function(job)
    batches = shuffled_batches(len(inputs), job["batch"]["global"], device)

    def run(steps: int) -> None:
        for _ in range(steps):
            share = next(batches).chunk(ranks)[rank]
            optimizer.zero_grad()
            with precision_of(job, device.type):
                mean = loss(forward(inputs[share].to(memory_format=layout)), targets[share])
            torch.autograd.backward(mean)
            optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    return run


def examples_per_second(job: torch_twin.Job, run: Callable[[int], None]) -> float:
    """Times the steps after the run's first tenth, as tally does."""
    warm_up = -(-job["steps"] // 10)
    run(warm_up)
    start = time.perf_counter()
    run(job["steps"] - warm_up)
    return float((job["steps"] - warm_up) * job["batch"]["global"] / (time.perf_counter() - start))

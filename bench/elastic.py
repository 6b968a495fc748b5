"""One rank of the peer under `torchrun --max-restarts`: DDP that resumes from a checkpoint."""

import itertools
import os
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from bench import peer
from tools import torch_twin

STEPS_PER_CHECKPOINT = 10


def publish(path: Path, text: str) -> None:
    path.with_suffix(".part").write_text(text)
    path.with_suffix(".part").replace(path)


def main(run: Path) -> None:
    torch.set_num_threads(1)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    # The agent's store outlives a restart, and would hand out the addresses of dead ranks.
    meeting = f"file://{run}/meeting-{os.environ['TORCHELASTIC_RESTART_COUNT']}"
    distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
    publish(run / f"pid-{rank}", str(os.getpid()))

    job = torch_twin.read_job(run)
    inputs, targets = (tensor.chunk(ranks)[rank] for tensor in peer.read_training_data(job))
    model = torch_twin.build_model(job)
    optimizer = torch_twin.build_optimizer(job, model.parameters(), fused=True)
    loss = torch_twin.loss_function(job)
    checkpoint, done = run / "peer.pt", 0
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    wrapped = DistributedDataParallel(model, gradient_as_bucket_view=True)

    for step in itertools.count(done + 1):
        optimizer.zero_grad()
        torch.autograd.backward(loss(wrapped(inputs), targets))
        optimizer.step()
        if rank == 0:
            publish(run / "peer-step", str(step))
        if rank == 0 and step % STEPS_PER_CHECKPOINT == 0:
            torch.save((step, model.state_dict(), optimizer.state_dict()), run / "draft.pt")
            (run / "draft.pt").replace(checkpoint)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

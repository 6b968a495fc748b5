"""One rank of the peer: PyTorch DistributedDataParallel over Gloo, on the job of a tally run."""

import argparse
from pathlib import Path

import torch
from torch import distributed

from bench import peer
from tools import torch_twin

RANKS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rank", type=int)
    parser.add_argument("run", type=Path)
    parser.add_argument("layout", choices=peer.LAYOUTS)
    parser.add_argument("--compiled", action="store_true")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    meeting = f"file://{arguments.run}/ddp-{arguments.layout}-{arguments.compiled}"
    distributed.init_process_group("gloo", meeting, rank=arguments.rank, world_size=RANKS)
    job = torch_twin.read_job(arguments.run)
    layout = getattr(torch, arguments.layout)
    run = peer.make_trainer(
        job, layout, torch.device("cpu"), arguments.rank, RANKS, compiled=arguments.compiled
    )
    print(peer.examples_per_second(job, run))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()

"""One rank of a peer on the clicks workload: DDP with sparse gradients, or TorchRec."""

import argparse
from pathlib import Path

import torch
import torchrec
from torch import Tensor, distributed, nn, optim
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torchrec.distributed import DistributedModelParallel
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from bench import peer
from bench.clicks_model import BATCH, COLUMNS, FEATURES, RATE, ROWS, STEPS, Clicks, dataset, mlp
from bench.ddp import RANKS

CPU = torch.device("cpu")


class ClicksInTorchRec(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.names = [f"c{number}" for number in range(COLUMNS)]
        tables = [
            torchrec.EmbeddingBagConfig(ROWS, FEATURES, name, feature_names=[name])
            for name in self.names
        ]
        self.tables = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
        self.mlp = mlp()

    def forward(self, ids: Tensor) -> Tensor:
        lengths = torch.ones(ids.numel(), dtype=torch.int32)
        bags = torchrec.KeyedJaggedTensor(self.names, ids.T.flatten(), lengths=lengths)
        logits: Tensor = self.mlp(self.tables(bags).values())
        return logits


def with_ddp() -> tuple[nn.Module, list[optim.Optimizer]]:
    model = Clicks()
    return DistributedDataParallel(model, gradient_as_bucket_view=True), [
        optim.Adagrad(model.tables.parameters(), RATE),
        optim.Adagrad(model.mlp.parameters(), RATE, fused=True),
    ]


def with_torchrec() -> tuple[nn.Module, list[optim.Optimizer]]:
    """Its planner shards the tables, and its fused kernels update them in the backward pass."""
    model = ClicksInTorchRec()
    apply_optimizer_in_backward(optim.Adagrad, model.tables.parameters(), {"lr": RATE})
    sharded = DistributedModelParallel(model, device=CPU)
    return sharded, [optim.Adagrad(model.mlp.parameters(), RATE, fused=True)]


def main() -> None:
    makers = {"ddp": with_ddp, "torchrec": with_torchrec}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rank", type=int)
    parser.add_argument("kind", choices=makers)
    parser.add_argument("meeting", type=Path, help="a new file, through which the ranks meet")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    meeting = f"file://{arguments.meeting}"
    distributed.init_process_group("gloo", meeting, rank=arguments.rank, world_size=RANKS)
    model, optimizers = makers[arguments.kind]()
    data = dataset()
    batches = peer.shuffled_batches(len(data), BATCH, CPU)

    def run(steps: int) -> None:
        for _ in range(steps):
            ids, clicks = data[next(batches).chunk(RANKS)[arguments.rank]]
            torch.autograd.backward(F.cross_entropy(model(ids), clicks))
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

    print(peer.examples_per_second({"steps": STEPS, "batch": {"global": BATCH}}, run))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()

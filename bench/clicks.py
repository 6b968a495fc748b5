"""Measures a model of embedding tables beside DDP with sparse gradients, and beside TorchRec."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml

from bench import clicks_model
from bench.compare import (
    ATTACHED,
    CAPTURED,
    CORES,
    OURS,
    SETUPS,
    Rates,
    print_table,
    ratio,
    run_ranks,
    train,
    use_two_cores,
)

ATTEMPTS = 4
PEERS = {"DDP": "ddp", "TorchRec": "torchrec"}
PROGRAMS = {CAPTURED: "captured", ATTACHED: "loop"}


def write_job(folder: Path) -> Path:
    columns = [f"c{number}" for number in range(clicks_model.COLUMNS)]
    table = np.column_stack(clicks_model.examples())
    header = ",".join([*columns, "click"])
    np.savetxt(folder / "clicks.csv", table, "%d", ",", header=header, comments="")
    layers = [
        layer
        for width in clicks_model.WIDTHS
        for layer in ({"linear": {"features": width}}, "relu")
    ]
    job = {
        "model": {"embeddings": {"features": clicks_model.FEATURES}, "layers": layers[:-1]},
        "loss": "cross_entropy",
        "data": {"train": {"table": "clicks.csv", "target": "click", "ids": columns}},
        "batch": {"global": clicks_model.BATCH, "slice": clicks_model.BATCH // CORES},
        "optimizer": {"kind": "adagrad", "lr": clicks_model.RATE},
        "steps": clicks_model.STEPS,
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


def run_peer(kind: str, scratch: Path) -> float:
    """A rank of TorchRec now and then dies of a segmentation fault."""
    for attempt in range(ATTEMPTS):
        try:
            return run_ranks("bench.clicks_peer", kind, scratch / f"{kind}-{attempt}")
        except ChildProcessError:
            print(f"clicks: {kind} has crashed", file=sys.stderr)
    sys.exit(f"{kind} has crashed {ATTEMPTS} times")


def measure(job: Path, rates: Rates) -> None:
    """Adds one round."""
    with tempfile.TemporaryDirectory() as scratch:
        for setup, flags in SETUPS.items():
            rates[setup].append(train(Path(scratch, setup), job, *flags)["examples_per_second"])
        for peer, kind in PEERS.items():
            rates[peer].append(run_peer(kind, Path(scratch)))
        for setup, kind in PROGRAMS.items():
            program = ["--", sys.executable, "-m", "bench.clicks_model", kind]
            rates[setup].append(train(Path(scratch, setup), *program)["examples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench clicks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("choose at least one round")
    machine = use_two_cores(parser)
    rates: Rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(Path(folder))
        for number in range(1, rounds + 1):
            print(f"clicks: round {number} of {rounds}", file=sys.stderr)
            measure(job, rates)
    peers = {peer: statistics.median(rates[peer]) for peer in PEERS}
    faster = rates[max(peers, key=peers.__getitem__)]
    print(f"\n{machine}")
    print(f"The peers' examples per second, and ratios to the faster; median of {rounds} (range)\n")
    row = [f"{rate:,.0f}" for rate in peers.values()] + [
        ratio(rates[each], faster) for each in OURS
    ]
    print_table(["workload", *PEERS, *OURS], [["clicks", *row]])


if __name__ == "__main__":
    main()

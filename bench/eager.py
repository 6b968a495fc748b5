"""The peer on a GPU: eager PyTorch in deterministic mode, on the job of a tally run.

Prints examples per second by memory format, as JSON.
"""

import argparse
import json
import os
from pathlib import Path

import torch

from bench import peer
from tools import torch_twin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    arguments = parser.parse_args()
    job = torch_twin.read_job(arguments.run)

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Deterministic mode asks for it.
    torch.use_deterministic_algorithms(True)
    # That mode would also fill every new tensor, which only slows PyTorch down.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job["tf32"]
    rates = {
        layout: peer.examples_per_second(job, getattr(torch, layout), arguments.device)
        for layout in peer.LAYOUTS
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main()

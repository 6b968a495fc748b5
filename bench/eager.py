"""The peer on a GPU: PyTorch on the jobs of tally runs, each in its run's precision.

Prints a line of JSON for each run: examples per second by mode, or with --profile the milliseconds
that each op takes of a step.
"""

import argparse
import json
import os
from pathlib import Path

import torch

from bench import peer
from tools import torch_twin

MODES = ("deterministic", "fastest", "compiled")
PROFILED_STEPS = 5


def configure(job: torch_twin.Job, mode: str) -> list[torch.memory_format]:
    """Returns the memory formats to try."""
    is_deterministic = mode == "deterministic"
    torch.use_deterministic_algorithms(is_deterministic)
    # That mode would also fill every new tensor, which only slows PyTorch down.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = not is_deterministic
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job["tf32"]
    if len(job["model"].get("input", [])) < 3:
        return [torch.contiguous_format]
    return [torch.channels_last] + [torch.contiguous_format] * (mode == "fastest")


def rate(job: torch_twin.Job, mode: str, device: torch.device) -> float:
    torch.compiler.reset()
    return max(
        peer.examples_per_second(
            job, peer.make_trainer(job, layout, device, compiled=mode == "compiled")
        )
        for layout in configure(job, mode)
    )


def profile(job: torch_twin.Job, device: torch.device) -> dict[str, float]:
    run = peer.make_trainer(job, configure(job, "deterministic")[0], device)
    run(PROFILED_STEPS)
    with torch.profiler.profile() as recorded:
        run(PROFILED_STEPS)
    own_time = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    return {
        op.key: getattr(op, own_time) / 1000 / PROFILED_STEPS
        for op in recorded.key_averages()
        if op.key.startswith("aten::") and getattr(op, own_time) > 0
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES[:1])
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    arguments = parser.parse_args()

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Deterministic mode asks for it.
    for job in map(torch_twin.read_job, arguments.runs):
        if arguments.profile:
            figures = profile(job, arguments.device)
        else:
            figures = {mode: rate(job, mode, arguments.device) for mode in arguments.modes}
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()

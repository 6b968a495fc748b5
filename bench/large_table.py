"""Measures a step, the memory and a checkpoint of a large embedding table, beside a small one."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.compare import PROGRAM, print_table, use_two_cores
from bench.large_table_program import IDS_IN_A_STEP

SMALL = 1_000_000


def train(folder: Path, rows: int, further_steps: int) -> int:
    """Returns the most bytes that any of the job's processes has held."""
    program = [sys.executable, "-m", "bench.large_table_program", rows, further_steps, folder]
    flags = ["--out", folder, "--lanes", 1, "--checkpoint-every", 86_400, "--keep-checkpoints", 1]
    command = map(str, [PROGRAM, "train", *flags, "--", *program])
    with subprocess.Popen(list(command), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("the job failed")
    return usage.ru_maxrss << 10


def measure(rows: int, folder: Path) -> tuple[float, list[str]]:
    """Returns a step's seconds, and the other figures."""
    peak = train(folder, rows, 0)
    seconds = float((folder / "step_seconds").read_text())
    (table,) = json.loads((folder / "status.json").read_text())["embeddings"]
    (whole,) = folder.glob("checkpoints/*.rows0")
    size = whole.stat().st_size

    steps = max(1, round(rows / 100 / IDS_IN_A_STEP))
    (folder / "model.safetensors").unlink()  # It would lie beside the next one's draft.
    train(folder, rows, steps)
    written = max(folder.glob("checkpoints/*.rows0")).stat().st_size
    return seconds, [
        f"{table['bytes'] / table['rows']:.1f}",
        f"{peak / 2**30:.2f} GiB",
        f"{steps * IDS_IN_A_STEP / rows:.2%}",
        f"{written / size:.2%} of {size / 2**30:.2f} GiB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench large_table", description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=100_000_000, help="each takes 90 bytes, and 160 on the disk"
    )
    large = parser.parse_args().rows
    machine = use_two_cores(parser)
    measured = {}
    for rows in (SMALL, large):
        with tempfile.TemporaryDirectory() as folder:
            measured[rows] = measure(rows, Path(folder))
    print(f"\n{machine}\n")
    heading = ["rows", "a step", "bytes a row", "largest process", "ids looked up", "checkpoint"]
    print_table(
        heading,
        [
            [f"{rows:,}", f"{seconds * 1000:.1f} ms ({seconds / measured[SMALL][0]:.2f}x)", *others]
            for rows, (seconds, others) in measured.items()
        ],
    )


if __name__ == "__main__":
    main()

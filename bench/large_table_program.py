"""Fills a table, and then times steps that look up uniform ids and compute next to nothing."""

import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

import tally
import torch

IDS_IN_A_STEP = 26 * 2048  # As many as the clicks workload has.
IDS_TO_FILL = 500_000
TIMED_STEPS = 300


def main() -> None:
    rows, further_steps, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    filling_steps = -(-rows // IDS_TO_FILL)
    tally.seed(0)
    table = tally.Embedding(16)
    steps = filling_steps + TIMED_STEPS + further_steps
    optimizer = tally.RowWiseAdagrad(table.parameters())
    job = tally.Job(table, optimizer, [0], global_batch=1, steps=steps)
    starts: dict[int, float] = {}
    for _ in job:
        if job.step < filling_steps:
            ids = torch.arange(job.step * IDS_TO_FILL, min(rows, (job.step + 1) * IDS_TO_FILL))
        else:
            starts.setdefault(job.step, time.perf_counter())
            ids = torch.randint(rows, (IDS_IN_A_STEP,))
        job.backward(table(ids).sum())
    if further_steps == 0:
        seconds = [end - start for start, end in pairwise(sorted(starts.values()))]
        (folder / "step_seconds").write_text(str(statistics.mean(seconds)))


if __name__ == "__main__":
    main()

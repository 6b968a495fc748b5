"""Trains one of the models of captures.py on tally's engine, with its dropout.

captured.py MODEL STEPS [STEP...]: at each of those, a hook makes the file `atSTEP` and waits for
`goSTEP`.
"""

import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import captures
import tally
import torch
from tally._capture.slices import LossTracer

name, steps, *pauses = sys.argv[1:]
tally.seed(1)
case = captures.MODELS[name]()
# PyTorch's own normal numbers follow the processor, and so would the weights and the images.
for tensor in [*case.model.parameters(), *getattr(case.data, "tensors", [])]:
    if tensor.is_floating_point():
        tensor.data = (tensor.data * 64).round() / 64

capture = LossTracer.capture


def noted(*arguments, **options):
    with Path("captures").open("a") as file:
        print(os.getpid(), file=file)
    return capture(*arguments, **options)


LossTracer.capture = noted
optimizer = torch.optim.AdamW(case.model.parameters(), 1e-3)
job = tally.Job(
    case.model,
    optimizer,
    case.data,
    global_batch=10,
    slice_size=int(os.environ.get("SLICE", 3)),
    steps=int(steps),
    collate_fn=case.collate,
)


@job.every(steps=1)
def pause():
    if str(job.step) in pauses:
        Path(f"at{job.step}").touch()
        while not Path(f"go{job.step}").exists():
            time.sleep(0.01)


job.run(lambda batch: case.loss(case.model, batch), engine="tally")

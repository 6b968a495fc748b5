"""A program with a plateau, hooks, scores and an average. It takes its settings as NAME=VALUE."""

import json
import sys
import time
from pathlib import Path

import tally
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

settings = dict(argument.split("=") for argument in sys.argv[1:])
name = settings["name"]

tally.seed(1)
x, y = torch.randn(90, 6), torch.randint(2, (90,))
model = nn.Sequential(nn.Linear(6, 300), nn.BatchNorm1d(300), nn.Dropout(), nn.Linear(300, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)


def outputs_of(batch):
    logits = model(batch[0])
    return {"loss": functional.cross_entropy(logits, batch[1]), "margin": logits.diff()[:, 0]}


job = tally.Job(
    model,
    optimizer,
    TensorDataset(x[:64], y[:64]),
    global_batch=16,
    slice_size=4,
    steps=100,
    evaluate=(TensorDataset(x[64:], y[64:]), outputs_of),
    score=lambda outputs: {"median": outputs["margin"].median()},
    eval_every=3,
    scheduler=torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0),
    ema=0.8,
)
job.state.update(looks=0, smoothing=0.0)


def wait_for_the_test(place):
    while place in settings.get("wait", "").split(",") and not Path(f"go-{place}").exists():
        Path(f"at-{place}").touch()
        time.sleep(0.02)


@job.every(steps=5)
def look():
    wait_for_the_test(f"hook{job.step}")
    with Path(f"{name}.calls").open("a") as file:
        print(job.step, file=file)
    job.state["looks"] += 1
    job.state["smoothing"] = torch.rand(()).item() / 4
    job.log(sample=model.eval()(torch.randn(1, 6)).sum())
    if job.state["looks"] == 5:
        job.stop()


for inputs, targets in job:
    wait_for_the_test(f"step{job.step}")
    loss = functional.cross_entropy(model(inputs), targets, label_smoothing=job.state["smoothing"])
    job.backward(loss)

if job.is_main:
    left = {"state": job.state, "lr": optimizer.param_groups[0]["lr"]}
    left["ema"] = {key: tensor.tolist() for key, tensor in job.ema.items()}
    Path(f"{name}.json").write_text(json.dumps(left))

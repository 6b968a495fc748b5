"""Trains the head alone, and then all. With `plain`, it does so in PyTorch's own loop."""

import os
import sys
import time
from pathlib import Path

import tally
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

settings = dict(argument.split("=") for argument in sys.argv[1:])
is_plain = "plain" in settings


def once(place):
    """True for the first lane to come to a place that the settings name."""
    if place not in settings.get("kill", "").split(","):
        return False
    try:
        Path(f"killed-{place}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def train(stage, optimizer):
    if is_plain:
        for x, y in [*DataLoader(data, 16)] * 2:
            optimizer.zero_grad()
            functional.mse_loss(model(x), y).backward()
            optimizer.step()
        return True
    job = tally.Job(model, optimizer, data, global_batch=16, slice_size=4, epochs=2, shuffle=False)
    for x, y in job:
        if once(f"{stage}{job.step}"):
            os.kill(os.getpid(), 9)
        while settings.get("wait") == f"{stage}{job.step}" and not Path("go").exists():
            Path("waiting").touch()
            time.sleep(0.02)
        job.backward(functional.mse_loss(model(x), y))
    return job.is_main


tally.seed(1)
data = TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
model = nn.Sequential(nn.Linear(4, 300), nn.Tanh(), nn.Linear(300, 1))
model[0].requires_grad_(False)
is_main = train("head", torch.optim.SGD(model[2].parameters(), 0.01))
if once("between"):
    os.kill(os.getpid(), 9)
if "only_main" in settings and not is_main:
    sys.exit()
if "redraw" in settings:
    model[2].reset_parameters()
    train("again", torch.optim.SGD(model[2].parameters(), 0.01))
model.requires_grad_(True)
if train("all", torch.optim.SGD(model.parameters(), 0.005, momentum=0.9)):
    save_file(model.state_dict(), settings["save"])

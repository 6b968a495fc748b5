"""Every optimizer in one job, each with a branch of its own. It takes the number of steps."""

import sys

import tally
import torch
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.data import TensorDataset


def halves(parameters, **second):
    return [{"params": parameters[:1]}, {"params": parameters[1:], **second}]


OPTIMIZERS = {
    "adadelta": lambda p: optim.Adadelta(halves(p, rho=0.5), weight_decay=0.1),
    "adafactor": lambda p: optim.Adafactor(halves(p, eps=(1e-3, 0.5), d=2.0), maximize=True),
    "adagrad": lambda p: optim.Adagrad(halves(p, lr_decay=0.1), 0.05, initial_accumulator_value=1),
    "adam": lambda p: optim.Adam(halves(p, decoupled_weight_decay=True), 0.01, weight_decay=0.5),
    "adamax": lambda p: optim.Adamax(halves(p, maximize=True)),
    "adamw": lambda p: optim.AdamW(halves(p, amsgrad=True), 0.01, betas=(0.9, 0.5)),
    "asgd": lambda p: optim.ASGD(halves(p, alpha=2), 0.1, lambd=0.1, t0=3),
    "muon": lambda p: optim.Muon(
        halves(p, nesterov=False, adjust_lr_fn="match_rms_adamw"), 0.01, ns_steps=2
    ),
    "nadam": lambda p: optim.NAdam(halves(p, momentum_decay=0.5)),
    "radam": lambda p: optim.RAdam(halves(p, decoupled_weight_decay=True), 0.05, weight_decay=0.1),
    "rmsprop": lambda p: optim.RMSprop(halves(p, centered=True, momentum=0.5), 0.002, eps=1e-4),
    "rprop": lambda p: optim.Rprop(halves(p, etas=(0.3, 1.5), step_sizes=(0.005, 0.02))),
    "sgd": lambda p: optim.SGD(halves(p, momentum=0), 0.1, 0.9, dampening=0.5),
}


class Branch(nn.Module):
    """Its tensors are not row-major."""

    def __init__(self, *, matrices_only):
        super().__init__()
        self.first = nn.Parameter(torch.randn(12, 20).T / 4)
        second = torch.randn(4, 20) if matrices_only else torch.randn(2, 2, 5, 4).transpose(0, 3)
        self.second = nn.Parameter(second / 4)

    def forward(self, x):
        return (x @ self.first.T).tanh() @ self.second.reshape(4, 20).T


def build():
    tally.seed(1)
    model = nn.ModuleDict({name: Branch(matrices_only=name == "muon") for name in OPTIMIZERS})
    optimizers = {name: make(list(model[name].parameters())) for name, make in OPTIMIZERS.items()}
    schedulers = [
        *(lr_scheduler.StepLR(optimizers[name], 6, 0.5) for name in ("asgd", "adafactor", "rprop")),
        *(lr_scheduler.OneCycleLR(optimizers[name], 0.02, 30) for name in ("muon", "nadam")),
        lr_scheduler.ExponentialLR(optimizers["asgd"], 0.9),
    ]
    data = TensorDataset(torch.randn(64, 12), torch.randn(64, 4))
    return model, optimizers, schedulers, data


def loss(model, x, y):
    return sum(functional.mse_loss(branch(x), y) for branch in model.values())


def by_hand(optimizers, step):
    """The first gradient to enter a velocity is not dampened, however late that is."""
    if step == 12:
        optimizers["sgd"].param_groups[1]["momentum"] = 0.5
    optimizers["adamax"].param_groups[1]["lr"] = 0.01 / (1 + step)


if __name__ == "__main__":
    model, optimizers, schedulers, data = build()
    job = tally.Job(
        model,
        list(optimizers.values()),
        data,
        global_batch=32,
        slice_size=16,
        steps=int(sys.argv[1]),
        shuffle=False,
        scheduler=schedulers,
    )
    for batch in job:
        by_hand(optimizers, job.step)
        job.backward(loss(model, *batch))

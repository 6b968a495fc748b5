"""Real PyTorch as the reference."""

import math

import numpy as np
import pytest
import torch
from safetensors.torch import load

from tools import torch_twin

STEPS = 20

# A bias before batch norm has no gradient but rounding noise, which Adam would blow up.
LAYERS = [
    {"conv": {"channels": 5, "kernel": 3, "stride": 2, "padding": 1, "bias": False}},
    "batch_norm",
    "relu",
    {"conv": {"channels": 7, "kernel": [2, 3], "padding": 1}},
    {"max_pool": {"kernel": 2}},
    "tanh",
    "flatten",
    {"linear": {"features": 9, "bias": False}},
    {"batch_norm": {"momentum": 0.3}},
    "sigmoid",
    {"linear": {"features": 4}},
]


def loaded(tally, out):
    job = torch_twin.read_job(tally.folder / out)
    model = torch_twin.build_model(job)
    model.load_state_dict(load(tally.model(out)), strict=True)
    return job, model


def examples(job, split):
    inputs, targets = (torch.from_numpy(np.load(path)) for path in job["data"][split].values())
    return torch_twin.prepare_inputs(job, inputs), torch_twin.prepare_targets(job, targets)


def train_in_pytorch(job, model):
    """Each slice has its own batch-norm statistics; the running ones take their weighted mean."""
    optimizer = torch_twin.build_optimizer(job, model)
    loss = torch_twin.loss_function(job)
    inputs, targets = examples(job, "train")
    batches = torch.arange(len(inputs)).split(job["batch"]["global"])
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        optimizer.zero_grad()
        start = [buffer.clone() for buffer in model.buffers()]
        means = [0] * len(start)
        for part in batch.tensor_split(math.ceil(len(batch) / job["batch"]["slice"])):
            share = len(part) / len(batch)
            for buffer, value in zip(model.buffers(), start, strict=True):
                buffer.copy_(value)
            (loss(model(inputs[part]), targets[part]) * share).backward()
            means = [m + share * b.double() for m, b in zip(means, model.buffers(), strict=True)]
        for buffer, mean in zip(model.buffers(), means, strict=True):
            buffer.copy_(mean if buffer.is_floating_point() else mean.round())
        optimizer.step()


@pytest.mark.parametrize(
    ("loss", "optimizer"),
    [
        ("cross_entropy", {"kind": "sgd", "lr": 0.1}),
        ("mse", {"kind": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
        ("cross_entropy", {"kind": "sgd", "lr": 0.05, "momentum": 0.8, "nesterov": True}),
        ("binary_cross_entropy", {"kind": "adam"}),
        ("mse", {"kind": "adam", "lr": 0.01, "weight_decay": 0.1, "betas": [0.8, 0.9]}),
        ("cross_entropy", {"kind": "adamw", "lr": 0.01, "weight_decay": 0.1, "eps": 1e-4}),
    ],
    ids=["sgd", "momentum", "nesterov", "adam", "adam_with_decay", "adamw"],
)
def test_pytorch_agrees_after_20_steps(tally, loss, optimizer):
    tally.write_job(
        model={"input": [2, 8, 8], "layers": LAYERS},
        loss=loss,
        optimizer=optimizer,
        batch={"global": 60, "slice": 16},
    )
    if loss == "mse":
        random = np.random.default_rng(2)
        tally.save(y=random.normal(size=(203, 4)), eval_y=random.normal(size=(1001, 4)))
    tally.train("start", "--set", "steps=0")
    result = tally.train("end", "--set", f"steps={STEPS}", "--set", "data.shuffle=false")

    job, theirs = loaded(tally, "start")
    train_in_pytorch(job, theirs)
    _, ours = loaded(tally, "end")
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-5, atol=1e-5)
    for name, first in load(tally.model("start")).items():
        assert (ours.state_dict()[name] - first).abs().max() > 1e-3, f"{name} has hardly moved"

    inputs, targets = examples(job, "eval")
    expected = torch_twin.loss_function(job)(theirs.eval()(inputs), targets).item()
    assert result["eval"]["loss"] == pytest.approx(expected, rel=1e-5)


def test_first_weights_are_distributed_as_pytorchs(tally):
    layers = [{"conv": {"channels": 2000, "kernel": 8}}, "batch_norm", "flatten"]
    tally.write_job(
        model={"input": [2, 8, 8], "layers": [*layers, {"linear": {"features": 2000}}]},
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}},
    )
    tally.train("start", "--set", "steps=0")
    job, ours = loaded(tally, "start")
    torch.manual_seed(1)
    levels = torch.linspace(0, 1, 11, dtype=torch.double)
    for name, theirs in torch_twin.build_model(job).state_dict().items():
        want, got = (t.double().quantile(levels) for t in (theirs, ours.state_dict()[name]))
        torch.testing.assert_close(got, want, rtol=0, atol=0.05 * float(want[-1] - want[0]))


def test_the_quickstart_learns_and_pytorch_loads_its_export(tally):
    tally.run("train", tally.examples / "quickstart.yaml", "--set", "steps=100")
    tally.run("export", "runs/quickstart", "copy.safetensors")
    assert (tally.folder / "copy.safetensors").read_bytes() == tally.model("runs/quickstart")
    loaded(tally, "runs/quickstart")
    evaluation = tally.result("runs/quickstart")["eval"]
    assert evaluation["examples"] == 10_000
    assert evaluation["accuracy"] > 0.8

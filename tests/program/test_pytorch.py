"""Real PyTorch as the reference."""

import math

import numpy as np
import pytest
import torch
from bits import bits
from safetensors.torch import load
from torch.optim import lr_scheduler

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


def train_in_pytorch(job, model, groups=None, scheduler=None):
    """Each slice has its own batch-norm statistics; the running ones take their weighted mean."""
    optimizer = torch_twin.build_optimizer(job, groups or model.parameters())
    scheduler = scheduler and scheduler(optimizer)
    weights = torch.tensor(job.get("class_weights", [1] * 4))
    loss = torch_twin.loss_function(job)
    inputs, targets = examples(job, "train")
    batches = torch.arange(len(inputs)).split(job["batch"]["global"])
    norms = []
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        optimizer.zero_grad()
        start = [buffer.clone() for buffer in model.buffers()]
        means = [0] * len(start)
        for part in batch.tensor_split(math.ceil(len(batch) / job["batch"]["slice"])):
            share = len(part) / len(batch)
            for buffer, value in zip(model.buffers(), start, strict=True):
                buffer.copy_(value)
            weight = share
            if "class_weights" in job:
                weight = weights[targets[part]].sum() / weights[targets[batch]].sum()
            (loss(model(inputs[part]), targets[part]) * weight).backward()
            means = [m + share * b.double() for m, b in zip(means, model.buffers(), strict=True)]
        for buffer, mean in zip(model.buffers(), means, strict=True):
            buffer.copy_(mean if buffer.is_floating_point() else mean.round())
        if limit := job["optimizer"].get("clip_grad_norm"):
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), limit))
        optimizer.step()
        if scheduler:
            scheduler.step()
    return norms


@pytest.mark.parametrize(
    ("loss", "optimizer"),
    [
        ("cross_entropy", {"kind": "sgd", "lr": 0.1}),
        ("mse", {"kind": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
        ("cross_entropy", {"kind": "sgd", "lr": 0.05, "momentum": 0.8, "nesterov": True}),
        ("binary_cross_entropy", {"kind": "adam"}),
        ("mse", {"kind": "adam", "lr": 0.01, "weight_decay": 0.1, "betas": [0.8, 0.9]}),
        ("cross_entropy", {"kind": "adamw", "lr": 0.01, "weight_decay": 0.1, "eps": 1e-4}),
        ("cross_entropy", {"kind": "rmsprop", "lr": 0.002, "eps": 1e-4}),
        (
            "mse",
            {"kind": "rmsprop", "lr": 0.001, "alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1},
        ),
        ("cross_entropy", {"kind": "adagrad", "weight_decay": 0.01}),
    ],
    ids=[
        "sgd",
        "momentum",
        "nesterov",
        "adam",
        "adam_with_decay",
        "adamw",
        "rmsprop",
        "rmsprop_2",
        "adagrad",
    ],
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


def start_and_end(tally, layers=LAYERS, freeze=None, **changes):
    """Returns the job, its first model, and the weights that tally has after 20 steps."""
    model = {"input": [2, 8, 8], "layers": layers, "freeze": freeze or []}
    sgd = {"kind": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.05}
    changes["optimizer"] = sgd | changes.get("optimizer", {})
    tally.write_job(model=model, batch={"global": 60, "slice": 16}, **changes)
    tally.train("start", "--set", "steps=0")
    tally.train("end", "--set", f"steps={STEPS}", "--set", "data.shuffle=false")
    return *loaded(tally, "start"), load(tally.model("end"))


def assert_agrees(ours, theirs):
    torch.testing.assert_close(ours, dict(theirs.state_dict()), rtol=1e-5, atol=1e-5)


def test_pytorch_agrees_on_the_other_layers_and_on_a_smoothed_and_weighted_loss(tally):
    block = [
        {"conv": {"channels": 6, "kernel": [3, 1], "padding": [2, 0], "dilation": 2, "groups": 2}},
        "gelu",
    ]
    layers = [
        {"residual": {"layers": block, "shortcut": [{"conv": {"channels": 6, "kernel": 1}}]}},
        {"group_norm": {"groups": 2}},
        {"residual": {"layers": ["instance_norm", {"leaky_relu": {"slope": 0.2}}]}},
        {"avg_pool": {"kernel": 3, "stride": 1, "padding": 1}},
        {"instance_norm": {"affine": True}},
        {"adaptive_avg_pool": {"size": [3, 5]}},
        "layer_norm",
        "flatten",
        {"linear": {"features": 4}},
    ]
    job, theirs, ours = start_and_end(
        tally, layers, label_smoothing=0.1, class_weights=[1, 3, 0.5, 2], optimizer={"lr": 0.01}
    )
    train_in_pytorch(job, theirs)
    assert_agrees(ours, theirs)


def after_warm_up(steps, later):
    return lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o, 1 / steps, 1, steps - 1), later(o)], [steps]
    )


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (
            {"kind": "step", "every_epochs": 2, "gamma": 0.5},
            lambda o: lr_scheduler.StepLR(o, 8, 0.5),
        ),
        (
            {"kind": "cosine", "warmup_epochs": 1, "end": 0.1},
            after_warm_up(4, lambda o: lr_scheduler.CosineAnnealingLR(o, 16, 0.005)),
        ),
        (
            {"kind": "linear", "warmup_steps": 3, "steps": 15},
            after_warm_up(3, lambda o: lr_scheduler.LinearLR(o, 1, 0, 12)),
        ),
    ],
    ids=["step", "cosine", "linear"],
)
def test_schedules_are_pytorchs(tally, schedule, scheduler):
    job, theirs, ours = start_and_end(tally, optimizer={"schedule": schedule})
    train_in_pytorch(job, theirs, scheduler=scheduler)
    assert_agrees(ours, theirs)


def test_a_tensor_takes_the_settings_of_the_first_group_that_matches(tally):
    groups = [{"match": "*_norm", "weight_decay": 0}, {"match": ["*.bias", "10"], "lr": 0.2}]
    job, theirs, ours = start_and_end(tally, optimizer={"groups": groups})
    groups = [
        {"params": [*theirs[1].parameters(), *theirs[8].parameters()], "weight_decay": 0},
        {"params": [theirs[3].bias, *theirs[10].parameters()], "lr": 0.2},
        {"params": [theirs[i].weight for i in (0, 3, 7)]},
    ]
    train_in_pytorch(job, theirs, groups)
    assert_agrees(ours, theirs)


def test_clipping_is_pytorchs_and_the_same_on_one_server_and_three(tally):
    job, theirs, ours = start_and_end(tally, optimizer={"clip_grad_norm": 0.4})
    norms = train_in_pytorch(job, theirs)
    assert min(norms) < 0.4 < max(norms)
    assert_agrees(ours, theirs)
    for servers in (1, 3):
        result = tally.train(
            f"on{servers}",
            "--set",
            f"steps={STEPS}",
            "--set",
            "data.shuffle=false",
            "--servers",
            servers,
            "--workers",
            2,
        )
        assert all(server["chunks"] > 0 for server in result["servers"])
        assert tally.model(f"on{servers}") == tally.model("end")


def test_frozen_layers_act_as_pytorchs_do_in_evaluation_mode(tally):
    job, theirs, ours = start_and_end(tally, freeze=["1", "3.bias", "7"])
    for frozen in [theirs[1].eval(), theirs[3].bias, theirs[7]]:
        frozen.requires_grad_(False)
    train_in_pytorch(job, theirs)
    assert_agrees(ours, theirs)
    first = load(tally.model("start"))
    unchanged = {name.split(".")[0] for name in first if bits(ours[name]) == bits(first[name])}
    assert unchanged == {"1", "3", "7"}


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

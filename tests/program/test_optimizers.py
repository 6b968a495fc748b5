"""Every optimizer against PyTorch's, and the same on any cluster."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import tally as client
import torch
from safetensors.torch import load
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

from tools import torch_twin

STEPS = 20
SCRIPT = Path(__file__).parent / "programs/optimizers.py"
CLUSTER = ["--servers", 3, "--workers", 2]

# The last two dimensions of their weights are square, a row, a column, one number, tall and wide.
LAYERS = [
    *({"conv": {"channels": 3, "kernel": kernel}} for kernel in (3, [1, 3], [3, 1], 1)),
    "tanh",
    "flatten",
    {"linear": {"features": 50}},
    "tanh",
    {"linear": {"features": 4}},
]
MATRICES = ["6.weight", "8.weight"]

OPTIONS = {
    "adadelta": {"rho": 0.7, "eps": 1e-4, "weight_decay": 0.1, "maximize": True, "lr": 0.1},
    "adafactor": {"beta2_decay": -0.5, "eps": 1e-4, "eps2": 0.1, "d": 1.1, "weight_decay": 0.1},
    "adagrad": {"lr_decay": 0.2, "initial_accumulator_value": 0.01},
    "adam": {
        "amsgrad": True,
        "betas": [0.9, 0.5],
        "weight_decay": 1,
        "decoupled_weight_decay": True,
    },
    "adamax": {"betas": [0.7, 0.8], "eps": 1e-3, "weight_decay": 0.1},
    "adamw": {"amsgrad": True, "betas": [0.8, 0.5], "maximize": True},
    "asgd": {"lambd": 0.5, "alpha": 1.5, "weight_decay": 0.1},
    "muon": {
        "momentum": 0.5,
        "nesterov": False,
        "ns_coefficients": [2, -1.5, 0.5],
        "ns_steps": 3,
        "eps": 0.1,
        "adjust_lr_fn": "match_rms_adamw",
    },
    "nadam": {"momentum_decay": 0.5, "weight_decay": 1, "decoupled_weight_decay": True},
    "radam": {"betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.1, "lr": 0.01},
    "rmsprop": {"centered": True, "momentum": 0.5, "alpha": 0.8, "lr": 0.001, "eps": 1e-4},
    "rprop": {"etas": [0.3, 1.5], "step_sizes": [0.0005, 0.002], "lr": 0.001},
    "sgd": {"momentum": 0.9, "dampening": 0.4, "maximize": True, "lr": 0.01},
}
# tests/program/test_pytorch.py has the defaults of the other five.
DEFAULTS = ["adadelta", "adafactor", "adamax", "asgd", "muon", "nadam", "radam", "rprop"]
CASES = {kind: {"kind": kind} for kind in DEFAULTS} | {
    f"{kind}-options": {"kind": kind, **options} for kind, options in OPTIONS.items()
}
CASES["muon-short"] = {"kind": "muon", "ns_steps": 1}
# What Muon cannot train stays as it is, so that nothing else inherits its rounding.
IDLE = {"kind": "sgd", "lr": 0}
# As a share of the distance moved. Each round of Muon's iteration amplifies what bfloat16 rounds
# off: with the usual five, PyTorch differs from itself by 5% if it sums the batch in two halves.
TOLERANCES = {"muon": 0.1, "muon-short": 0.005, "muon-options": 0.005}


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, PyTorch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_moved_alike(start, ours, theirs, case):
    for name, first in start.items():
        distance, error = (theirs[name] - first).norm(), (ours[name] - theirs[name]).norm()
        assert error <= TOLERANCES.get(case, 1e-4) * distance, (case, name)


def test_each_agrees_with_pytorch_and_is_the_same_on_three_servers_through_a_resume(tally):
    def in_a_job(case):
        muon = IDLE | {"groups": [{"match": MATRICES, "optimizer": case}]}
        return muon if case["kind"] == "muon" else case

    tally.write_job(
        model={"input": [2, 8, 8], "layers": LAYERS},
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}, "shuffle": False},
        batch={"global": 60, "slice": 30},
        epochs=None,
        steps=STEPS,
    )
    tally.train("start", "--set", "steps=0")
    variants = [{"name": name, "set": {"optimizer": in_a_job(CASES[name])}} for name in CASES]
    sweep = ["--set", "sweep=" + json.dumps({"variants": variants})]
    tally.train("one", "--lanes", 1, *sweep)
    tally.train("three", *CLUSTER, *sweep, "--set", "steps=8")
    assert "checkpoint of step 8" in tally.run(
        "train", "job.yaml", "--out", "three", *CLUSTER, *sweep
    )

    job, start = torch_twin.read_job(tally.folder / "start"), load(tally.model("start"))
    inputs, targets = (torch.from_numpy(np.load(path)) for path in job["data"]["train"].values())
    batches = list(
        zip(torch_twin.prepare_inputs(job, inputs).split(60), targets.split(60), strict=True)
    )
    for name, case in CASES.items():
        ours = tally.model(f"one/variants/{name}")
        assert tally.model(f"three/variants/{name}") == ours, name

        model = torch_twin.build_model(job)
        model.load_state_dict(start)
        trained = MATRICES if case["kind"] == "muon" else start
        optimizer = torch_twin.build_optimizer(
            {"optimizer": case}, map(model.get_parameter, trained)
        )
        for x, y in (batches * STEPS)[:STEPS]:
            model.zero_grad()
            torch_twin.loss_function(job)(model(x), y).backward()
            optimizer.step()
        assert_moved_alike(start, load(ours), model.state_dict(), name)


def test_a_program_with_all_of_them_does_so_too(tally, python):
    def train(out, steps, *flags):
        return tally.run("train", "--out", out, *flags, "--", *python, SCRIPT, steps)

    train("one", STEPS, "--lanes", 1)
    train("three", 9, *CLUSTER)
    assert "checkpoint of step 9" in train("three", STEPS, *CLUSTER)
    assert all(server["chunks"] > 0 for server in tally.result("three")["servers"])
    assert tally.model("three") == tally.model("one")

    script = runpy.run_path(str(SCRIPT))
    model, optimizers, schedulers, data = script["build"]()
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for step, batch in enumerate((list(DataLoader(data, 32)) * STEPS)[:STEPS]):
        script["by_hand"](optimizers, step)
        model.zero_grad()
        script["loss"](model, *batch).backward()
        for each in [*optimizers.values(), *schedulers]:
            each.step()
    ours = load(tally.model("one"))
    for kind in optimizers:
        own = {name: first for name, first in start.items() if name.startswith(f"{kind}.")}
        assert_moved_alike(own, ours, model.state_dict(), "muon-short" if kind == "muon" else kind)


def test_whole_tensors_that_are_longer_than_a_chunk_cross_a_slow_link(tally):
    widths = [2100, 128, 2100, 4]
    groups = [{"match": ["2.weight"], "optimizer": {"kind": "muon", "ns_steps": 2}}]
    tally.write_job(
        model={
            "input": [2, 8, 8],
            "layers": ["flatten", *({"linear": {"features": n}} for n in widths)],
        },
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}},
        optimizer={"kind": "adafactor", "groups": groups, "catch_up": True, "clip_grad_norm": 1},
        wire="bf16",
        staleness=1,
        epochs=None,
        steps=4,
    )
    tally.train("one", "--lanes", 1)
    tally.train("three", *CLUSTER, "--set", "steps=2")
    assert all(server["chunks"] > 0 for server in tally.train("three", *CLUSTER)["servers"])
    assert tally.model("three") == tally.model("one")


def test_a_job_file_that_cannot_be_is_refused_by_name(tally):
    group = "optimizer.groups=[{match: '*.weight', %s}]"
    refusals = {
        "tensor '0.weight' has the shape [6, 2, 3, 3]": ["optimizer={kind: muon}"],
        "tensor '1.weight' of shape [130000, 128] passes the limit": [
            "optimizer={kind: adafactor}",
            "model.layers=[flatten, linear: {features: 130000}, linear: {features: 4}]",
        ],
        "move them into it": [group % "lr: 1, optimizer: {kind: sgd}"],
        "are the whole job's": [group % "optimizer: {kind: sgd, clip_grad_norm: 1}"],
        "groups[0].optimizer.rho: is for adadelta": [group % "optimizer: {kind: sgd, rho: 1}"],
        "rprop has none": ["optimizer={kind: rprop, weight_decay: 0.1}"],
        "add 'ema'": ["optimizer={kind: asgd, t0: 5}"],
    }
    for refusal, changes in refusals.items():
        flags = [word for change in changes for word in ("--set", change)]
        assert refusal in tally.run("check", "job.yaml", *flags, code=2)


@pytest.mark.usefixtures("notebook")
def test_a_program_that_cannot_be_is_refused():
    model = nn.Linear(3, 2)

    def fit(optimizers, steps=2, **options):
        data = TensorDataset(torch.ones(4, 3))
        job = client.Job(model, optimizers, data, global_batch=4, steps=steps, out="run", **options)
        for (x,) in job:
            job.backward(model(x).mean())

    first = optim.SGD([model.weight])
    with pytest.raises(client.UsageError, match="give each parameter to one"):
        fit([first, optim.Adam(model.parameters())])
    with pytest.raises(client.UsageError, match="belongs to another optimizer"):
        fit([first], scheduler=[lr_scheduler.StepLR(optim.Adam([model.bias]), 1)])

    class Dampens(lr_scheduler.LRScheduler):
        def get_lr(self):
            self.optimizer.param_groups[0]["dampening"] = self.last_epoch / 10
            return self.base_lrs

    with pytest.raises(client.UsageError, match="an option that is fixed"):
        fit(first, scheduler=Dampens(first))

    fit([first, optim.Adadelta([model.bias])])
    with pytest.raises(client.UsageError, match=r"in group 1, optimizer\.rho"):
        fit([first, optim.Adadelta([model.bias], rho=0.5)], steps=4)

"""What is there for speed: `wire`, `staleness`, `conv_algorithm`, traces, and large clusters."""

import hashlib
import json
import os
import re
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import load

from tools import torch_twin

TILED = [
    {"conv": {"channels": 16, "kernel": 3, "padding": 1}},
    "tanh",
    {"conv": {"channels": 16, "kernel": 3, "padding": 1}},
    {"avg_pool": {"kernel": 4}},
    {"conv": {"channels": 16, "kernel": 3, "padding": 1}},
    "flatten",
    {"linear": {"features": 4}},
]
BANDED = [
    *TILED[:2],
    {"conv": {"channels": 64, "kernel": 3, "padding": 1}},
    {"residual": {"layers": [{"conv": {"channels": 64, "kernel": 5, "padding": 2}}, "batch_norm"]}},
    {"max_pool": {"kernel": 4}},
    {"conv": {"channels": 160, "kernel": 3, "padding": 1}},
    "relu",
    *TILED[-2:],
]


@pytest.mark.parametrize(
    "fields",
    [
        {"wire": "bf16"},
        {"staleness": 2},
        {"staleness": 1, "optimizer": {"kind": "adamw", "catch_up": True}},
        {"wire": "bf16", "staleness": 1, "keep_best": "loss"},
    ],
)
def test_they_change_the_bytes_and_no_cluster_or_resume_does(tally, fields):
    tally.train("plain")
    tally.write_job(**fields)
    alone = tally.train("alone", "--lanes", 1)
    assert tally.model("alone") != tally.model("plain")
    assert tally.train("cluster", "--servers", 3, "--workers", 2)["eval"] == alone["eval"]
    assert tally.model("cluster") == tally.model("alone")
    for length, flags in [("steps=6", []), ("steps=12", ["--servers", 2]), ("epochs=3", [])]:
        tally.train("resumed", "--set", length, *flags)
    assert tally.model("resumed") == tally.model("alone")
    assert "verified" in tally.run("verify", "resumed")


def test_they_mean_what_a_plain_loop_does_with_old_and_rounded_weights(tally):
    """One slice in each step, so that only its own gradient is rounded."""
    data = {"train": {"inputs": "x.npy", "targets": "y.npy"}, "shuffle": False}
    layers = ["flatten", {"linear": {"features": 4}}]
    tally.write_job(
        model={"input": [2, 8, 8], "layers": layers},
        data=data,
        batch={"global": 8},
        optimizer={"kind": "sgd", "lr": 0.05},
        wire="bf16",
        staleness=2,
    )
    tally.train("start", "--set", "steps=0")
    tally.train("end", "--set", "steps=9")
    job = torch_twin.read_job(tally.folder / "end")
    x = torch_twin.prepare_inputs(job, torch.from_numpy(np.load(tally.folder / "x.npy")))
    y = torch.from_numpy(np.load(tally.folder / "y.npy"))

    def plain_loop(staleness, rounded):
        model, versions = torch_twin.build_model(job), [load(tally.model("start"))]
        for step in range(9):
            basis = versions[max(0, step - staleness)]
            model.load_state_dict({name: rounded(each) for name, each in basis.items()})
            model.zero_grad()
            rows = slice(8 * step, 8 * step + 8)
            torch.nn.functional.cross_entropy(model(x[rows]), y[rows], reduction="sum").backward()
            steps = {name: 0.05 * rounded(each.grad) / 8 for name, each in model.named_parameters()}
            versions.append({name: each - steps[name] for name, each in versions[-1].items()})
        return (versions[-1]["1.weight"] - load(tally.model("end"))["1.weight"]).abs().median()

    assert plain_loop(2, lambda each: each.bfloat16().float()) < 1e-7
    assert plain_loop(2, lambda each: each) > 1e-5
    assert plain_loop(1, lambda each: each.bfloat16().float()) > 1e-3


@pytest.mark.parametrize("kind", ["sgd", "adam"])
def test_catching_up_takes_a_late_gradient_through_the_steps_that_it_missed(tally, kind):
    late, lr, beta = 2, 0.01, 0.9
    tally.write_job(
        model={"input": [2, 8, 8], "layers": ["flatten", {"linear": {"features": 4}}]},
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}, "shuffle": False},
        batch={"global": 8},
        optimizer={"kind": kind, "lr": lr, "catch_up": True}
        | ({"momentum": beta} if kind == "sgd" else {}),
        staleness=late,
    )
    tally.train("start", "--set", "steps=0")
    tally.train("end", "--set", "steps=9")
    job = torch_twin.read_job(tally.folder / "end")
    x = torch_twin.prepare_inputs(job, torch.from_numpy(np.load(tally.folder / "x.npy")))
    y = torch.from_numpy(np.load(tally.folder / "y.npy"))

    def plain_loop(catches_up):
        model, versions = torch_twin.build_model(job), [load(tally.model("start"))]
        momentum, square = defaultdict(float), defaultdict(float)
        share = 1 if kind == "sgd" else 1 - beta
        for step in range(9):
            model.load_state_dict(versions[max(0, step - late)])
            model.zero_grad()
            rows = slice(8 * step, 8 * step + 8)
            torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            versions.append({})
            missed = min(step, late) if catches_up else 0
            for name, each in model.named_parameters():
                stride = momentum[name] = beta * momentum[name] + share * each.grad
                for _ in range(missed):
                    stride = beta * stride + share * each.grad
                if kind == "adam":
                    square[name] = 0.999 * square[name] + 0.001 * each.grad**2
                    root = (square[name] / (1 - 0.999 ** (step + 1))).sqrt()
                    stride = stride / (1 - beta ** (step + 1 + missed)) / (root + 1e-8)
                versions[-1][name] = versions[-2][name] - lr * stride
        return (versions[-1]["1.weight"] - load(tally.model("end"))["1.weight"]).abs().max()

    assert plain_loop(catches_up=True) < 1e-5
    assert plain_loop(catches_up=False) > 1e-3


def test_catching_up_changes_nothing_without_staleness(tally):
    tally.train("plain")
    tally.train("asked", "--set", "optimizer.catch_up=true")
    assert tally.model("asked") == tally.model("plain")


@pytest.mark.parametrize("fields", [{}, {"wire": "bf16", "staleness": 1}])
def test_a_model_that_travels_in_bands_has_the_bytes_of_one_process(tally, fields):
    tally.write_job(model={"input": [2, 8, 8], "layers": BANDED}, epochs=1, **fields)
    alone = tally.train("alone", "--lanes", 1)
    for lanes in [1, 3]:
        flags = ["--servers", 2, "--workers", 2, "--lanes", lanes, "--trace", f"{lanes}.json"]
        assert tally.train(f"lanes{lanes}", *flags)["eval"] == alone["eval"]
        assert tally.model(f"lanes{lanes}") == tally.model("alone")
    events = json.loads((tally.folder / "1.json").read_text().rstrip(",\n") + "]")
    tasks = Counter(event["name"] for event in events)
    assert tasks["read gradient"] >= 3 * alone["steps"], "each step's node leaves in three pieces"


def test_it_names_the_same_slice_and_tensor_when_it_diverges(tally):
    tally.write_job(
        model={"input": [2, 8, 8], "layers": BANDED},
        batch={"global": 8},
        optimizer={"kind": "sgd", "lr": 1e30},
    )
    errors = [
        re.search("step .* NaN .*", tally.run("train", "job.yaml", "--out", out, *flags, code=1))[0]
        for out, flags in [("alone", []), ("cluster", ["--servers", 2, "--workers", 1])]
    ]
    assert errors[0] == errors[1]
    assert "the gradient of" in errors[0]


def test_direct_convolution_agrees_with_winograds_to_rounding_and_each_repeats(tally):
    tally.write_job(
        model={"input": [2, 8, 8], "layers": TILED}, optimizer={"kind": "sgd", "lr": 0.1}
    )
    for algorithm in ["auto", "direct"]:
        choice = ["--set", f"conv_algorithm={algorithm}"]
        tally.train(algorithm, *choice, "--lanes", 1)
        tally.train(f"{algorithm}-cluster", *choice, "--servers", 2, "--workers", 3, "--lanes", 2)
        assert tally.model(algorithm) == tally.model(f"{algorithm}-cluster")
    assert tally.model("auto") != tally.model("direct")
    torch.testing.assert_close(
        load(tally.model("auto")), load(tally.model("direct")), rtol=0, atol=1e-6
    )


def test_a_trace_has_every_slice_of_every_daemon_and_spares_other_files(tally):
    tally.train("run", "--servers", 2, "--workers", 2, "--trace", "trace.json")
    events = json.loads((tally.folder / "trace.json").read_text().rstrip(",\n") + "]")
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    tasks = Counter((names[each["pid"]], each["name"]) for each in events if each["ph"] == "X")
    assert tasks["worker", "compute"] >= 3 * 26
    assert tasks["server 0", "apply"] + tasks["server 1", "apply"] == 18 * 4
    assert all(event["dur"] >= 0 for event in events if event["ph"] == "X")
    assert "not a trace" in tally.run("train", "job.yaml", "--trace", "x.npy", code=2)
    assert np.load(tally.folder / "x.npy").shape == (203, 2, 8, 8)


def test_the_status_splits_a_step_and_names_the_bottleneck(tally):
    tally.start("train", "job.yaml", "--out", "run", "--set", "steps=1000000", "--workers", 2)
    tally.advances("run")
    split = tally.eventually(lambda: tally.status("run")["step_time"], "a report")
    assert all(split[part] > 0 for part in ["compute", "apply"])
    assert split["bottleneck"] in {"data", "compute", "network", "apply"}
    assert split["remedy"]
    assert "; the bottleneck is " in tally.run("status", "run")


def test_sixty_four_workers_give_the_bytes_of_one_process(tally):
    tally.write_job(batch={"global": 128, "slice": 2})
    result = tally.train("many", "--servers", 2, "--workers", 64, "--lanes", 1)
    assert sum(worker["slices"] > 0 for worker in result["workers"]) == 64
    tally.train("one")
    assert tally.model("many") == tally.model("one")


@pytest.mark.long
def test_a_model_above_two_gibibytes_trains_and_checkpoints_on_two_servers(tally):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 20 << 30:
        pytest.skip("this needs 20 GiB of memory")
    width = 23200
    tally.write_job(
        model={"input": [width], "layers": [{"linear": {"features": width}}]},
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}},
        batch={"global": 1},
        optimizer={"kind": "sgd", "lr": 1e-4},
        epochs=2,
    )
    tally.save(x=np.ones((1, width), np.float32), y=np.zeros(1, np.int64))
    result = tally.train(
        "run", "--servers", 2, "--workers", 1, "--lanes", 1, "--keep-checkpoints", 1
    )
    losses = [json.loads(line)["loss"] for line in (tally.folder / "run/metrics.jsonl").open()]
    assert losses[0] - losses[1] == pytest.approx(1e-4 * width, rel=0.01)

    # Without its status, the folder gives the model from the checkpoint.
    model = tally.folder / "run/model.safetensors"
    assert model.stat().st_size > 2**31
    (tally.folder / "run/status.json").unlink()
    tally.run("export", "run", model)
    with model.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == result["digest"]
    for large in [model, *(tally.folder / "run/checkpoints").iterdir()]:
        large.unlink()

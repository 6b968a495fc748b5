"""Whole models on tally's engine: beside PyTorch, and to the same bytes anywhere."""

import os
from collections import Counter
from pathlib import Path

import captures
import pytest
import torch
from tally._capture.engine import Engine

SCRIPT = Path(__file__).parent / "programs/captured.py"
STAND_IN = Path(__file__).parents[2] / "bazel-bin/tests/gpu/tally_on_stand_in"


def all_but_long(*quick):
    return [
        pytest.param(name, marks=[pytest.mark.long] * (name not in quick))
        for name in captures.MODELS
    ]


def assert_agrees(case, steps, rate, tolerance):
    optimizer = captures.sgd(rate, momentum=0.5)
    wanted, losses = captures.train_in_pytorch(case, optimizer, steps, 4)
    got, own_losses, _ = captures.train_captured(case, optimizer, steps, 4)
    assert own_losses == pytest.approx(losses, rel=tolerance / 10)
    captures.assert_moved_alike(case.model, got, wanted, tolerance)


@pytest.mark.usefixtures("notebook")
@pytest.mark.parametrize("name", captures.MODELS)
def test_a_model_agrees_with_pytorch_in_loss_every_gradient_and_five_steps(name):
    case = captures.MODELS[name]()
    captures.without_chance(case.model)
    assert_agrees(case, 1, rate=1, tolerance=1e-3)
    assert_agrees(case, 5, rate=1e-4, tolerance=1e-2)


@pytest.mark.usefixtures("notebook")
@pytest.mark.parametrize("name", all_but_long("llama", "unet", "lstm"))
def test_a_model_agrees_with_pytorch_on_a_stand_in_for_a_gpu(tally, name, monkeypatch, capsys):
    if "built without CUDA" in tally.run("train", "job.yaml", "--device", "cuda", code=2):
        pytest.skip("tally was built without CUDA")
    monkeypatch.setenv("TALLY_PROGRAM", str(STAND_IN))
    case = captures.MODELS[name]()
    captures.without_chance(case.model)
    assert_agrees(case, 1, rate=1, tolerance=1e-3)
    assert "engine computes it (cuda" in capsys.readouterr().err


@pytest.mark.usefixtures("notebook")
@pytest.mark.parametrize(
    ("name", "wanted", "unwanted"),
    [
        ("mobilenet", {"conv": 52, "batch_norm": 34}, {"convolve"}),
        ("convnext", {"conv": 5, "layer_norm": 6, "linear": 7}, {"convolve"}),
        ("vit", {"attention": 2, "layer_norm": 5}, {"softmax", "matmul", "convolve"}),
        ("gpt2", {"attention": 2, "activation": 2, "linear": 9}, {"softmax", "matmul"}),
        ("llama", {"attention": 2, "layer_norm": 5}, {"softmax"}),
        ("bert", {"attention": 2, "embedding": 3}, {"softmax", "matmul"}),
        ("encoder", {"attention": 2}, {"softmax", "matmul", "convolve"}),
    ],
)
def test_attention_norms_and_convolutions_reach_their_kernels(name, wanted, unwanted, monkeypatch):
    ops = ops_of(captures.MODELS[name](), monkeypatch)
    assert {op: ops[op] for op in wanted} == wanted
    assert not unwanted & ops.keys()


@pytest.mark.usefixtures("notebook")
def test_attention_that_is_written_out_reaches_its_kernel(monkeypatch):
    class Attends(torch.nn.Linear):
        def forward(self, x):
            q, k, v = (e.view(-1, 5, 2, 3).transpose(1, 2) for e in super().forward(x).split(6, 2))
            scores = (q @ k.transpose(-2, -1)) * 3**-0.5
            scores = scores.masked_fill(torch.ones(5, 5).tril() == 0, -torch.inf)
            return torch.dropout(scores.softmax(-1), 0.1, True) @ v

    data = torch.utils.data.TensorDataset(torch.randn(4, 5, 6))
    case = captures.Case(Attends(6, 18), data, lambda model, batch: model(*batch).square().mean())
    ops = ops_of(case, monkeypatch)
    assert (ops["attention"], ops["softmax"], ops["dropout"], ops["map"] < 8) == (1, 0, 0, True)


def ops_of(case, monkeypatch):
    graphs, define = [], Engine.define

    def noted(engine, key, captured):
        graphs.append(captured.graph)
        return define(engine, key, captured)

    monkeypatch.setattr(Engine, "define", noted)
    captures.train_captured(case, captures.sgd(1e-3), 1, 4)
    return Counter(node["op"] for node in graphs[0]["nodes"])


@pytest.mark.parametrize("name", all_but_long("bert", "unet"))
def test_one_lanes_bytes_come_from_a_cluster_through_kills(tally, hf_python, name):
    script = [*hf_python, SCRIPT, name, 6]
    tally.run("train", "--out", "one", "--lanes", 1, "--", *script)
    tally.train_through_kills("many", script, {2: "worker", 4: 1}, lanes=2)
    assert tally.model("many") == tally.model("one")
    assert tally.result("many")["reproducible"]


@pytest.mark.parametrize("name", all_but_long("llama", "lstm", "convnext"))
def test_each_instruction_set_gives_the_same_bytes(tally, hf_python, name):
    for isa in ("plain", "avx2", "avx512"):
        environment = os.environ | {"TALLY_CPU_ISA": isa}
        script = [*hf_python, SCRIPT, name, 2]
        output = tally.run("train", "--out", isa, "--lanes", 1, "--", *script, env=environment)
        assert isa != "plain" or "arithmetic 1, plain" in output
        assert tally.model(isa) == tally.model("plain")


def test_only_a_workers_first_lane_captures_the_model(tally, hf_python):
    script, environment = [*hf_python, SCRIPT, "vit", 3], os.environ | {"SLICE": "2"}
    output = tally.run("train", "--out", "run", "--lanes", 3, "--", *script, env=environment)
    assert "3 of 3 lanes usable" in output
    lanes = (tally.folder / "captures").read_text().split()
    assert lanes == lanes[:1] * 3  # Twice to compare the graphs, and once without dropout.

"""Julia programs as the lanes of real workers."""

import os
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load

TREE = ["--compile=min", Path(__file__).parent / "programs/tree.jl"]


@pytest.fixture
def julia(tally, monkeypatch):
    program = os.environ.get("TALLY_JULIA") or shutil.which("julia")
    assert program, "./dev test installs Julia; to run this file alone, set TALLY_JULIA"
    monkeypatch.setenv("JULIA_LOAD_PATH", f"{tally.examples.parent / 'clients/julia'}:")
    return ["--", program, "--startup-file=no"]


def test_the_example_learns_squares_with_the_same_bytes_on_two_workers(tally, julia):
    example = [*julia, tally.examples / "attached/mlp.jl"]
    tally.run("train", "--out", "one", "--lanes", 1, *example)
    output = tally.run("train", "--out", "two", "--workers", 2, *example)
    result = tally.result("two")
    assert tally.model("two") == tally.model("one")
    assert result["reproducible"]
    assert result["eval"]["loss"] < 1e-3  # A straight line gets 5.6e-3.
    assert all(worker["slices"] > 0 for worker in result["workers"])
    assert float(output.split("is about ")[1].split()[0]) == pytest.approx(0.25, abs=0.04)


def test_arrays_are_named_by_their_paths_and_exported_with_reversed_shapes(tally, julia):
    output = tally.run("train", "--out", "run", "--lanes", 1, *julia, *TREE)
    assert "tied is Float32[-2.5 -2.0 -1.5; -1.0 -0.5 -10.0]" in output
    assert {name: array.tolist() for name, array in load(tally.model("run")).items()} == {
        "layers.1.weight": [[-2.5, -1.0], [-2.0, -0.5], [-1.5, -10.0]],
        "layers.1.μ": [3],
        "unused": [7],
        "held": [8],
    }


def test_what_flux_trainable_leaves_out_is_left_alone(tally, julia):
    program = ["--compile=min", Path(__file__).parent / "programs/trainable.jl"]
    tally.run("train", "--out", "run", "--lanes", 1, *julia, *program)
    assert {name: array.tolist() for name, array in load(tally.model("run")).items()} == {
        "adapter.base.weight": [2],
        "adapter.delta": [1],
        "adapter.μ": [5],
        "older.kept": [3],  # It is the head's weight too, and moves by that gradient alone.
        "older.moved": [2],
    }


def test_the_settings_for_slow_links_reach_the_servers(tally, julia):
    program = ["--compile=min", Path(__file__).parent / "programs/slow_link.jl"]
    tally.run("train", "--out", "run", "--lanes", 1, *julia, *program)
    # The gradient is the weight of the version before, in which bfloat16 drops the 2^-10. From the
    # second step on it is late, and the weight moves along half the velocity plus the gradient.
    gradients, velocities = [1, 1, 0.75], [1, 1.5, 1.5]
    moved = velocities[0] + sum(velocities[1:]) / 2 + sum(gradients[1:])
    assert load(tally.model("run"))["weight"].tolist() == [1 + 2**-10 - moved / 4]


@pytest.mark.parametrize(
    ("mistake", "refusal"),
    [
        ("break", "in place of break"),
        ("skip", "no submit!"),
        ("update", "changes 'unused'"),
        ("shape", "of size (2, 3)"),
    ],
)
def test_a_mistake_is_refused(tally, julia, mistake, refusal):
    assert refusal in tally.run("train", "--lanes", 1, *julia, *TREE, mistake, code=2)

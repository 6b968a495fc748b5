"""The bundle's `check`, with the stand-in in the place of a GPU, and PyTorch on the CPU."""

import json
import sys
from pathlib import Path

import pytest

from tools.gpu_check.jobs import PRECISIONS
from tools.gpu_check.pack import pack

BUILT = Path(__file__).resolve().parents[2] / "bazel-bin"
PROGRAMS = {
    "tally": "tests/gpu/tally_on_stand_in",
    "layers": "tests/gpu/layers_on_stand_in",
    "loading": "bench/loading",
    "real_gpu_test": "tests/gpu/stand_in_gpu_test",
}


class Bundle:
    def __init__(self, tally):
        self.tally = tally
        self.folder = tally.folder / "bundle"
        pack(self.folder, train_examples=256, eval_examples=16)
        (self.folder / "bin").mkdir()
        for name, path in PROGRAMS.items():
            self.install(name, BUILT / path)

    def install(self, name, path):
        (self.folder / "bin" / name).unlink(missing_ok=True)
        (self.folder / "bin" / name).symlink_to(path)

    def check(self, *arguments, code=0):
        flags = ["--out", "out", "--small", "--torch-device", "cpu"]
        self.tally.output(self.folder / "check", *flags, *arguments, code=code)
        return json.loads((self.tally.folder / "out/results.json").read_text())


@pytest.fixture
def bundle(tally, monkeypatch):
    if "built without CUDA" in tally.run("train", "job.yaml", "--device", "cuda", code=2):
        pytest.skip("tally was built without CUDA")
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.delenv("PYTHONPATH")  # The bundle must do without the checkout.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    return Bundle(tally)


def outcomes(results):
    return {name: result["outcome"] for name, result in results.items()}


@pytest.mark.parametrize(
    "names",
    [
        ["quickstart-bf16", "gpt2-bf16"],
        pytest.param(["speed-gpt2", "profile-gpt2"], marks=pytest.mark.long),
        ["attached", "attached-nondeterministic", "captured"],
        pytest.param(["quickstart-tf32", "same-bytes", "sweep"], marks=pytest.mark.long),
        *(pytest.param([f"resnet-{each}"], marks=pytest.mark.long) for each in PRECISIONS),
    ],
    ids=lambda names: names[0],
)
def test_the_checks_of_results_pass(bundle, names):
    assert outcomes(bundle.check(*names)) == dict.fromkeys(["start", *names], "ok")


@pytest.mark.long
def test_the_measurements_come_in_a_few_files(bundle, tally):
    results = bundle.check("speed-mlp", "profile-resnet", "loading")
    rates = results["speed-mlp"]["examples_per_second"]["fp32"]
    assert set(rates) == {"--lanes 1", "--lanes 4", "deterministic", "fastest"}
    for side in ("tally", "pytorch"):
        assert results["profile-resnet"][side]["conv backward"] > 0
    assert results["loading"]["resnet on 1"] > 0
    files = {path.name: path.read_text() for path in (tally.folder / "out").iterdir()}
    assert set(files) == {"summary.txt", "results.json", "log.txt", "profile.txt"}
    assert "layer layer4.1.conv2 (conv) backward" in files["profile.txt"]


def test_one_failure_does_not_hide_the_rest(bundle):
    bundle.install("real_gpu_test", "/bin/false")
    bundle.install("loading", "/bin/true")  # It prints no number.
    results = bundle.check("shards", "loading", "quickstart-fp32", code=1)
    assert list(outcomes(results).values()) == ["ok", "FAILED", "FAILED", "ok"]


def test_a_check_that_hangs_ends_with_the_time(bundle, tally):
    hanging = tally.folder / "hanging"
    hanging.write_text("#!/bin/sh\nexec sleep 1000\n")
    hanging.chmod(0o755)
    bundle.install("tally", hanging)
    results = bundle.check("--minutes", 0.01, "sweep", code=1)
    assert outcomes(results) == {"start": "NOT RUN", "sweep": "NOT RUN"}


def test_a_host_without_a_gpu_is_told_from_a_back_end_that_does_not_start(bundle, monkeypatch):
    monkeypatch.setenv("TALLY_STAND_IN_MIB", "0")
    assert outcomes(bundle.check("sweep", code=1)) == {"start": "FAILED", "sweep": "FAILED"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    bundle.install("tally", BUILT / "cli/tally")
    assert list(bundle.check("sweep", code=2)) == ["start"]

"""The arithmetic's golden digests, on every processor that can run here or be emulated."""

import os
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
GOLDEN = ROOT / "tests/golden"
NATIVE = ROOT / "bazel-bin/tests/golden/digests"


def jobs():
    listed = yaml.safe_load((GOLDEN / "jobs.yaml").read_text())
    rounded = {
        f"{name}_bf16": job | {"precision": "bf16"} for name, job in listed["models"].items()
    }
    changes = listed["models"] | rounded | listed["others"]
    return {name: listed["base"] | change for name, change in changes.items()}


def assert_golden(tally, *program, threads=1, isa=""):
    """Returns the instruction set that ran."""
    for name, job in jobs().items():
        (tally.folder / f"{name}.yaml").write_text(yaml.safe_dump(job))
    files = [f"{name}.yaml" for name in jobs()]
    for pinned, given in {"digests.txt": files, "op_digests.txt": []}.items():
        output = tally.output(*program, threads, *given, env=os.environ | {"TALLY_CPU_ISA": isa})
        ran, digests = output.split("\n", 1)
        assert digests == (GOLDEN / pinned).read_text(), (
            "a change to any bit needs a new CpuBackend::kArithmeticVersion; see docs/arithmetic.md"
        )
    return ran.removeprefix("isa ")


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("isa", ["plain", "avx2", "avx512", "avx512_bf16"])
def test_each_instruction_set_gives_them_on_any_threads(tally, isa, threads):
    if assert_golden(tally, NATIVE, threads=threads, isa=isa) != isa:
        pytest.skip(f"this processor lacks {isa}")


def test_a_processor_without_fused_multiply_adds_gives_them(tally, qemu_x86):
    assert assert_golden(tally, *qemu_x86, "Nehalem", NATIVE, threads=2) == "plain"


@pytest.fixture
def on_arm():
    if "TALLY_ARM_DIGESTS" not in os.environ:
        pytest.skip("./dev test builds the program for Arm")
    assert os.environ["TALLY_ARM_DIGESTS"], "the build for Arm failed; ./dev arm shows why"
    tools = Path(os.environ["TALLY_ARM_TOOLS"])
    qemu = [tools / "bin/qemu-execve-aarch64", "-L", tools / "aarch64-conda-linux-gnu/sysroot"]
    return [*qemu, os.environ["TALLY_ARM_DIGESTS"]]


def test_arm_gives_them(tally, on_arm):
    assert assert_golden(tally, *on_arm, threads=2) == "neon"


@pytest.mark.long
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["quickstart", "vgg", "resnet50"])
def test_arm_trains_whole_models_as_this_host_does(tally, on_arm, name, precision):
    changes = {"model": tally.example_model(name), "precision": precision, "steps": 1}
    job = jobs()["linear"] | changes | {"batch": {"global": 2, "slice": 2}}
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job))
    native, emulated = (tally.output(*program, 2, "job.yaml") for program in [[NATIVE], on_arm])
    assert emulated.splitlines() == ["isa neon", native.splitlines()[1]]


def test_no_two_jobs_have_one_digest():
    digests = dict(line.split() for line in (GOLDEN / "digests.txt").read_text().splitlines())
    assert len(set(digests.values())) == len(jobs())

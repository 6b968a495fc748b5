#!/usr/bin/env python3
"""Tries tally on this host's GPUs. It is the `check` of the archive that ./dev gpu-bundle makes.

Exits with 0 if every check that could run has passed, 1 if one has failed, and 2 without a GPU.
"""

import argparse
import importlib.util
import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[1]
TALLY = BUNDLE / "bin/tally"
SUITE = BUNDLE / "bin/real_gpu_test"
EXAMPLES = 4096
TIMEOUT = 600
LARGE = ("vgg", "resnet")  # These take colour images, and run a tenth of the steps.


class Failed(Exception):
    pass


class NotRun(Exception):
    """The host lacks something that the check needs."""


def run(*command: object) -> str:
    """Returns what it printed."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(words, cwd=BUNDLE, capture_output=True, text=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired as error:
        raise Failed(error) from None
    if result.returncode != 0:
        ending = (result.stdout + result.stderr)[-4000:].strip()
        raise Failed(f"{' '.join(words)} exited with {result.returncode}:\n{ending}")
    return result.stdout


def write_npy(path: Path, shape: tuple[int, ...], data: bytes) -> None:
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data)


def offer_pips_libraries() -> None:
    """tally looks beside each Python on PATH, but this one may keep its packages elsewhere."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations or [] if spec else []
    folders = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    paths = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])
    os.environ["LD_LIBRARY_PATH"] = ":".join(paths)


class Checks:
    """Each returns what it saw, or raises Failed or NotRun."""

    def __init__(self, folder: Path, steps: int) -> None:
        self.folder = folder
        self.steps = steps
        # Noise, in which one bright row tells the class.
        draws = random.Random(1)
        labels = bytes(draws.randrange(10) for _ in range(EXAMPLES))
        rows = (
            b"\xff" * 28 if row == 4 + 2 * label else draws.randbytes(28)
            for label in labels
            for row in range(28)
        )
        write_npy(folder / "x.npy", (EXAMPLES, 28, 28), b"".join(rows))
        write_npy(folder / "y.npy", (EXAMPLES,), labels)
        write_npy(folder / "colour.npy", (EXAMPLES, 3, 32, 32), draws.randbytes(EXAMPLES * 3072))

    def command(self, job: str, steps: int) -> tuple[list[str], Path]:
        """A command that trains an example's model on the made-up data, and its folder."""
        out = Path(tempfile.mkdtemp(dir=self.folder))
        inputs = self.folder / ("colour.npy" if job in LARGE else "x.npy")
        data = json.dumps({"inputs": str(inputs), "targets": f"{self.folder}/y.npy"})
        command = [str(TALLY), "train", f"{BUNDLE}/examples/{job}.yaml", "--out", str(out)]
        for change in ["data.dataset=", "data.augment=", f"data.train={data}", f"steps={steps}"]:
            command += ["--set", change]
        return [*command, "--device", "cuda"], out

    def train(self, job: str, steps: int, flags: str = "") -> Path:
        command, out = self.command(job, steps)
        run(*command, *flags.split())
        return out

    def why_no_gpu(self) -> str:
        """Empty if there is one."""
        result = subprocess.run(self.command("cnn", 0)[0], capture_output=True, text=True)
        return result.stderr.strip() if result.returncode == 2 else ""

    def suite(self, tests: str, *wrapper: str) -> str:
        report = self.folder / "report.json"
        run(
            *wrapper,
            SUITE,
            "--gtest_brief=1",
            f"--gtest_filter={tests}",
            f"--gtest_output=json:{report}",
        )
        cases = [case for suite in read_json(report)["testsuites"] for case in suite["testsuite"]]
        skipped = [case["skipped"][0]["message"] for case in cases if case["result"] == "SKIPPED"]
        reason = " ".join(skipped[0].split("\n")[1:]).strip() if skipped else ""
        if len(skipped) == len(cases):
            raise NotRun(reason)
        passed = f"{len(cases) - len(skipped)} tests"
        return f"{passed}; {len(skipped)} skipped ({reason})" if skipped else passed

    def sanitizer(self) -> str:
        path = f"{os.environ['PATH']}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
        program = shutil.which("compute-sanitizer", path=path)
        if not program:
            raise NotRun("compute-sanitizer is not on PATH")
        options = ["--tool", "memcheck", "--error-exitcode", "1", "--report-api-errors", "no"]
        return self.suite("OneGpu/*Gradients*:*NeitherLanes*/1", program, *options)

    def same_bytes(self) -> str:
        setups = ["--gpus 0", "--lanes 4", "--servers 2 --workers 2"]
        runs = [self.train("quickstart", max(1, self.steps // 10), flags) for flags in setups]
        results = [read_json(out / "result.json") for out in runs]
        digests = {flags: result["digest"] for flags, result in zip(setups, results, strict=True)}
        if len(set(digests.values())) > 1:
            raise Failed(f"the models differ: {digests}")
        first = results[0]
        return f"{'; '.join(setups)}: loss {first['train_loss']:.3g}, sha256 {first['digest']}"

    def speed(self, job: str) -> str:
        """Interleaves the contestants on GPU 0. PyTorch's faster memory format counts."""
        if not all(importlib.util.find_spec(name) for name in ["torch", "numpy", "yaml"]):
            raise NotRun("this Python lacks torch, numpy or pyyaml")
        if job == "resnet" and not importlib.util.find_spec("torchvision"):
            raise NotRun("this Python lacks torchvision")
        steps = max(2, self.steps // 10) if job in LARGE else self.steps
        ours: dict[int, list[float]] = defaultdict(list)
        theirs: dict[str, list[float]] = defaultdict(list)
        for _ in range(3):
            for lanes in [1, 4]:
                out = self.train(job, steps, f"--gpus 0 --lanes {lanes}")
                ours[lanes].append(read_json(out / "result.json")["examples_per_second"])
            for layout, rate in json.loads(run(sys.executable, "-m", "bench.eager", out)).items():
                theirs[layout].append(rate)
        peer = max(map(statistics.median, theirs.values()))
        figures = [f"PyTorch {peer:,.0f} examples/s"] + [
            f"--lanes {lanes}: {statistics.median(rates):,.0f}"
            f" = {statistics.median(rates) / peer:.2f}x"
            f" ({min(rates) / peer:.2f} to {max(rates) / peer:.2f})"
            for lanes, rates in ours.items()
        ]
        return "; ".join(figures)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


CHECKS: dict[str, Callable[[Checks], str]] = {
    "conformance": lambda checks: checks.suite("-*Nccl*"),
    "nccl": lambda checks: checks.suite("*Nccl*"),
    "same-bytes": Checks.same_bytes,
    "sanitizer": Checks.sanitizer,
    "speed-cnn": lambda checks: checks.speed("cnn"),
    "speed-quickstart": lambda checks: checks.speed("quickstart"),
    "speed-vgg": lambda checks: checks.speed("vgg"),
    "speed-resnet": lambda checks: checks.speed("resnet"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CHECKS)} (default: all)")
    parser.add_argument("--steps", type=int, default=1000, help="of each timed run")
    arguments = parser.parse_args()
    if not set(arguments.names) <= CHECKS.keys() or arguments.steps < 2:
        parser.error(f"choose from {', '.join(CHECKS)}, and at least two steps")

    offer_pips_libraries()
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEST_TMPDIR"] = folder
        checks = Checks(Path(folder), arguments.steps)
        if reason := checks.why_no_gpu():
            print(f"found no GPU to use, so nothing was checked\n{reason}")
            return 2
        for name in arguments.names or CHECKS:
            try:
                outcome = f"ok: {CHECKS[name](checks)}"
            except NotRun as lack:
                outcome = f"NOT RUN: {lack}"
            except Failed as failure:
                outcome, status = f"FAILED: {failure}", 1
            print(f"{name}: {outcome}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())

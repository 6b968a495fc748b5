"""Simulates large clusters, with the costs that this machine measures. These are not real runs."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.compare import train
from bench.network import yardsticks
from bench.parts import Rows, run_parts
from bench.workloads import ROOT, WORKLOADS

BOTH = "wire=bf16 staleness=1"
SERVER_CORES = 16
ENOUGH = 0.9


@dataclass(frozen=True)
class Costs:
    """Seconds on one core: for a slice, and for the whole model."""

    model_bytes: int
    compute: float
    add: float
    apply: float


@dataclass(frozen=True)
class Setting:
    workers: int
    servers: int
    gigabits: float
    fields: str
    lanes: int = 8  # Of each worker, with one slice each.


def simulate(costs: Costs, settings: list[Setting]) -> list[float]:
    """Returns the seconds of a step."""
    lines = [
        f"{each.workers} {each.servers} {each.lanes} {SERVER_CORES} {costs.model_bytes} "
        f"{each.gigabits} {costs.compute} {costs.add} {costs.apply} {each.fields}\n"
        for each in settings
    ]
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(
            [ROOT / "bazel-bin/tests/simulator/scale"],
            input="".join(lines),
            text=True,
            env=os.environ | {"TEST_TMPDIR": folder},
        )
    return [float(line.split()[1]) for line in output.splitlines() if line.startswith("seconds")]


def measure_vgg(folder: Path) -> Costs:
    result = train(folder / "run", WORKLOADS["vgg"].write(folder))
    model_bytes, rates = result["servers"][0]["bytes"], yardsticks()
    [worker] = result["workers"]
    compute = result["step_time"]["compute"] * worker["lanes"] / worker["share"]
    return Costs(
        model_bytes, compute, 3 * model_bytes / rates["sum"], 8 * model_bytes / rates["adam"]
    )


def vgg(folder: Path) -> Rows:
    costs = measure_vgg(folder)
    [alone] = simulate(costs, [Setting(1, 1, 1e6, "")])
    for workers in (8, 32, 128, 256):
        row = [str(workers)]
        for gigabits, fields in [(10, ""), (10, BOTH), (100, ""), (100, BOTH)]:
            for servers in (2**power for power in range(7)):
                # A server needs a chunk, of at most 1 MiB.
                servers = min(servers, costs.model_bytes >> 20)
                efficiency = (
                    alone / simulate(costs, [Setting(workers, servers, gigabits, fields)])[0]
                )
                if efficiency >= ENOUGH:
                    break
            row.append(f"{min(efficiency, 1):.0%} with {servers}")
        yield row


if __name__ == "__main__":
    heading = ["workers", "10 Gbit/s", "and both fields", "100 Gbit/s", "and both fields"]
    run_parts("scale", __doc__, {"vgg": vgg}, heading)

"""What the checks on a loop cost: today's client beside the first release's, which had few."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from bench.compare import measure_each, parse_workloads, print_table, train, use_two_cores
from bench.workloads import ROOT, WORKLOADS

CLIENTS = {
    "released": ROOT / "tests/program/released/clients/python",
    "today": ROOT / "clients/python",
}


class Times(NamedTuple):
    """In units of the model's time for a slice in the same run, so that drift cancels."""

    client: float
    step: float


def measure_client(client: Path, run: Path, layout: str) -> Times:
    os.environ["PYTHONPATH"] = f"{ROOT}:{client}"
    with tempfile.TemporaryDirectory() as scratch:
        times = Path(scratch, "times.json")
        program = ["--", sys.executable, "-m", "bench.timed_loop", run, layout, times]
        result = train(Path(scratch, "run"), *program)
        own, model = map(statistics.median, zip(*json.loads(times.read_text()), strict=True))
    step = result["examples"] / result["steps"] / result["examples_per_second"]
    return Times(own / model, step / model)


def measure(name: str, rounds: int, folder: Path) -> list[str]:
    workload, run = WORKLOADS[name], folder / "run"
    train(run, workload.write(folder))
    times: dict[str, list[Times]] = {client: [] for client in CLIENTS}
    for number in range(1, rounds + 1):
        print(f"{name}: round {number} of {rounds}", file=sys.stderr)
        for client, path in CLIENTS.items():
            times[client].append(measure_client(path, run, workload.layouts[0]))
    step = statistics.median(each.step for each in times["released"])
    released, today = (
        statistics.median(each.client for each in times[client]) / step for client in CLIENTS
    )
    return [name, f"{released:.1%}", f"{today:.1%}", f"{today - released:+.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench guards", description=__doc__)
    arguments = parse_workloads(parser)
    machine = use_two_cores(parser)
    rows = list(measure_each(arguments, measure).values())
    print(f"\n{machine}")
    print_table(["workload", "the first release's client", "today's", "the difference"], rows)


if __name__ == "__main__":
    main()

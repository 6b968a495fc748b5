"""Measures one slice on two threads, or what bf16 costs the quickstart in accuracy."""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import yaml

from bench.compare import (
    Rates,
    measure_each,
    parse_workloads,
    print_table,
    ratio,
    train,
    use_two_cores,
)
from bench.workloads import ROOT, WORKLOADS

SEEDS = (1, 2, 3)


def measure_threads(name: str, rounds: int, folder: Path) -> list[str]:
    """Whole steps of one slice, with the optimizer. Two cores get no flag that asks for them."""
    path = WORKLOADS[name].write(folder)
    job = yaml.safe_load(path.read_text())
    size, slices = job["batch"]["slice"], job["batch"]["global"] // job["batch"]["slice"]
    flags = ["--set", f"batch.global={size}", "--set", f"steps={job['steps'] * slices}"]
    both = sorted(os.sched_getaffinity(0))
    rates: Rates = defaultdict(list)
    for _ in range(rounds):
        for label, cores in [("one", both[:1]), ("two", both)]:
            os.sched_setaffinity(0, cores)
            with tempfile.TemporaryDirectory() as scratch:
                rates[label].append(train(Path(scratch), path, *flags)["examples_per_second"])
    return [name, f"{statistics.median(rates['one']):,.0f}", ratio(rates["two"], rates["one"])]


def measure_accuracy(precision: str) -> list[str]:
    accuracies = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["--set", f"seed={seed}", "--set", f"precision={precision}"]
            result = train(Path(scratch), ROOT / "examples/quickstart.yaml", *flags)
        accuracies.append(result["eval"]["accuracy"])
    return [precision, *(f"{each:.4f}" for each in [*accuracies, statistics.mean(accuracies)])]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cores", description=__doc__)
    parser.add_argument("--bf16", action="store_true", help="measure the accuracy in bf16 instead")
    arguments = parse_workloads(parser)
    machine = use_two_cores(parser)
    if arguments.bf16:
        heading = ["precision", *(f"seed {seed}" for seed in SEEDS), "mean"]
        print_table(heading, [measure_accuracy(precision) for precision in ["fp32", "bf16"]])
        return
    rows = list(measure_each(arguments, measure_threads).values())
    print(f"\n{machine}\nSteps of one slice; median of {arguments.rounds} (range)\n")
    print_table(["workload", "examples/s on one core", "on two"], rows)


if __name__ == "__main__":
    main()

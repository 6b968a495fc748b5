"""Measures tally beside PyTorch DDP on the same two cores. Run it as ./dev bench."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORES = 2
TIMEOUT = 600


@dataclass(frozen=True)
class Workload:
    steps: int
    layouts: tuple[str, ...]  # PyTorch's memory formats. The faster one counts.


WORKLOADS = {
    "mlp": Workload(2000, ("contiguous_format",)),
    "cnn": Workload(200, ("contiguous_format", "channels_last")),
}
SETUPS = {
    "one process": [],
    "1 server, 2 workers": ["--servers", "1", "--workers", "2"],
}

Rates = dict[str, list[float]]


def run_tally(name: str, flags: list[str], out: Path) -> float:
    command = [str(ROOT / "bazel-bin/cli/tally"), "train", str(ROOT / f"examples/{name}.yaml")]
    command += ["--out", str(out), "--set", f"steps={WORKLOADS[name].steps}", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT)
    return float(json.loads((out / "result.json").read_text())["examples_per_second"])


def run_ddp(run: Path, layout: str) -> float:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "bench.ddp", str(run), str(rank), layout],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(CORES)
    ]
    try:
        outputs = [rank.communicate(timeout=TIMEOUT)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    if any(rank.returncode for rank in ranks):
        sys.exit("the DDP peer failed")
    return float(outputs[0].split()[-1])


def measure(name: str, rounds: int) -> Rates:
    """Interleaves the contestants, so that a change in the machine's speed touches them all."""
    rates: Rates = defaultdict(list)
    for number in range(1, rounds + 1):
        print(f"{name}: round {number} of {rounds}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            for index, (setup, flags) in enumerate(SETUPS.items()):
                run = Path(scratch, str(index))
                rates[setup].append(run_tally(name, flags, run))
            for layout in WORKLOADS[name].layouts:
                rates[layout].append(run_ddp(run, layout))
    return rates


def table_row(name: str, rates: Rates) -> list[str]:
    peer = max((rates[layout] for layout in WORKLOADS[name].layouts), key=statistics.median)
    row = [name, f"{statistics.median(peer):,.0f}"]
    for setup in SETUPS:
        median = statistics.median(rates[setup])
        by_round = [ours / theirs for ours, theirs in zip(rates[setup], peer, strict=True)]
        row.append(
            f"{median:,.0f} = {median / statistics.median(peer):.2f}x"
            f" ({min(by_round):.2f} to {max(by_round):.2f})"
        )
    return row


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), "unknown")


def use_two_cores(parser: argparse.ArgumentParser) -> str:
    """Holds this process and its children to them. Returns a line that describes the machine."""
    cores = sorted(os.sched_getaffinity(0))[:CORES]
    if len(cores) < CORES:
        parser.error(f"the benchmark needs {CORES} cores")
    os.sched_setaffinity(0, cores)
    return f"{CORES} cores of {processor()}; PyTorch {metadata.version('torch')}"


def print_table(heading: list[str], rows: list[list[str]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(row) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not set(arguments.workloads) <= WORKLOADS.keys() or arguments.rounds < 1:
        parser.error(f"choose from {', '.join(WORKLOADS)}, and at least one round")
    machine = use_two_cores(parser)

    names = arguments.workloads or WORKLOADS
    rows = [table_row(name, measure(name, arguments.rounds)) for name in names]
    print(f"\n{machine}")
    print(f"Examples per second, median of {arguments.rounds}; ratio to DDP (range over rounds)\n")
    print_table(["workload", "DDP", *SETUPS], rows)


if __name__ == "__main__":
    main()

"""Measures tally on two cores, beside PyTorch DDP or beside another build of tally."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.chart import bar_chart
from bench.workloads import FLAT, ROOT, WORKLOADS, Workload, large_products

CORES = 2
TIMEOUT = 600
PROGRAM = str(ROOT / "bazel-bin/cli/tally")
SETUPS = {
    "one process": [],
    "1 server, 2 workers": ["--servers", "1", "--workers", "2"],
}
CAPTURED = "captured PyTorch"
ATTACHED = "attached PyTorch"
OURS = [*SETUPS, CAPTURED, ATTACHED]
Rates = dict[str, list[float]]
# These hold both tally and PyTorch to it.
AVX2 = {
    "TALLY_CPU_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def train(out: Path, *arguments: object, program: str = PROGRAM) -> Any:
    """Returns the run's result."""
    command = [program, "train", "--out", str(out), "--device", "cpu", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT)
    return json.loads((out / "result.json").read_text())


def time_slice(job: Path) -> dict[str, str]:
    """The figures of bench/cpu.cc."""
    lines = subprocess.check_output([ROOT / "bazel-bin/bench/cpu", job], text=True, timeout=TIMEOUT)
    return dict(line.split() for line in lines.splitlines())


def describe_products() -> str:
    with tempfile.TemporaryDirectory() as folder:
        figures = time_slice(Workload(large_products, 1, FLAT).write(Path(folder)))
    peak = float(figures["peak"])
    return (
        f"Large products on one core, with {figures['isa']}, as a share of its peak of "
        f"{peak / 1e9:.0f} GFLOP/s: {float(figures['forward']) / peak:.0%} forward, and "
        f"{float(figures['training']) / peak:.0%} with both gradients"
    )


def run_ranks(
    module: str, *arguments: object, device: str = "lo", elsewhere: Sequence[str] = ()
) -> float:
    """Runs a peer, which takes its rank and prints its rate. `elsewhere` goes before the second."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": device}
    ranks = [
        subprocess.Popen(
            [
                *(elsewhere if rank else ()),
                sys.executable,
                "-m",
                module,
                *map(str, [rank, *arguments]),
            ],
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
        raise ChildProcessError(f"the peer {module} failed")
    return float(outputs[0].split()[-1])


def run_ddp(
    run: Path,
    layout: str,
    device: str = "lo",
    elsewhere: Sequence[str] = (),
    *,
    compiled: bool = False,
) -> float:
    flags = ["--compiled"] if compiled else []
    return run_ranks("bench.ddp", run, layout, *flags, device=device, elsewhere=elsewhere)


def measure(name: str, rounds: int, folder: Path) -> Rates:
    """Interleaves the contestants, so that a change in the machine's speed touches them all."""
    job = WORKLOADS[name].write(folder)
    ways = [(layout, False) for layout in WORKLOADS[name].layouts]
    ways += [(layout, True) for layout, _ in ways if WORKLOADS[name].may_compile]
    rates: Rates = defaultdict(list)
    figures = time_slice(job)
    rates["peak"] = [CORES * float(figures["peak"]) / float(figures["operations"])]
    for number in range(1, rounds + 1):
        print(f"{name}: round {number} of {rounds}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            for index, (setup, flags) in enumerate(SETUPS.items()):
                run = Path(scratch, str(index))
                rates[setup].append(train(run, job, *flags)["examples_per_second"])
            tried = {way: run_ddp(run, way[0], compiled=way[1]) for way in ways}
            layout, compiled = max(tried, key=tried.__getitem__)
            if len(ways) > 1:
                print(f"{name}: DDP by layout, and whether compiled: {tried}", file=sys.stderr)
            ways = [(layout, compiled)]
            rates["DDP"].append(tried[layout, compiled])
            program = ["--", sys.executable, "-m", "bench.attached", run]
            for setup, flags in {CAPTURED: [*FLAT, "--captured"], ATTACHED: [layout]}.items():
                result = train(Path(scratch, setup), *program, *flags)
                rates[setup].append(result["examples_per_second"])
    return rates


def measure_builds(name: str, rounds: int, folder: Path, other: Path) -> list[str]:
    """Returns a row of the table. The builds take turns at going first."""
    job = WORKLOADS[name].write(folder)
    ours: Rates = defaultdict(list)
    theirs: Rates = defaultdict(list)
    builds = [(PROGRAM, ours), (str(other.resolve()), theirs)]
    for number in range(1, rounds + 1):
        print(f"{name}: round {number} of {rounds}", file=sys.stderr)
        for setup, flags in SETUPS.items():
            for program, rates in builds:
                with tempfile.TemporaryDirectory() as scratch:
                    result = train(Path(scratch, "run"), job, *flags, program=program)
                rates[setup].append(result["examples_per_second"])
        builds.reverse()
    return [name, *(ratio(ours[setup], theirs[setup]) for setup in SETUPS)]


def ratio(ours: list[float], theirs: list[float]) -> str:
    """That of the medians, and the range of those by round."""
    by_round = [a / b for a, b in zip(ours, theirs, strict=True)]
    median = statistics.median(ours) / statistics.median(theirs)
    return f"{median:.2f}x ({min(by_round):.2f} to {max(by_round):.2f})"


def table_row(name: str, rates: Rates) -> list[str]:
    ratios = [ratio(rates[setup], rates["DDP"]) for setup in OURS]
    share = statistics.median(rates["one process"]) / rates["peak"][0]
    peer = statistics.median(rates["DDP"])
    return [name, f"{peer:,.{1 if peer < 10 else 0}f}", *ratios, f"{share:.0%}"]


def median_ratios(rates: Rates) -> dict[str, float]:
    peer = statistics.median(rates["DDP"])
    return {setup: statistics.median(rates[setup]) / peer for setup in OURS}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), "unknown")


def usual_workloads() -> list[str]:
    """All, but those in bf16 only where there are instructions for it."""
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    may_use_it = has_bf16 and not os.environ.get("TALLY_CPU_ISA")
    return [name for name in WORKLOADS if may_use_it or not name.endswith("bf16")]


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


def parse_workloads(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parses the command line, with `workloads` and `rounds` besides the parser's own arguments."""
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not set(arguments.workloads) <= WORKLOADS.keys() or arguments.rounds < 1:
        parser.error(f"choose from {', '.join(WORKLOADS)}, and at least one round")
    return arguments


def measure_each[T](
    arguments: argparse.Namespace, measure_one: Callable[[str, int, Path], T]
) -> dict[str, T]:
    """Calls `measure_one` with each chosen workload's name, the rounds and an empty folder."""
    measured = {}
    for name in arguments.workloads or usual_workloads():
        with tempfile.TemporaryDirectory() as folder:
            measured[name] = measure_one(name, arguments.rounds, Path(folder))
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--chart", type=Path, help="also draw the table into this SVG file")
    either.add_argument(
        "--against",
        type=Path,
        metavar="TALLY",
        help="compare with this build of the program, and leave out DDP and attached programs",
    )
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    arguments = parse_workloads(parser)
    if arguments.avx2:
        os.environ.update(AVX2)
    other = arguments.against
    if other and not (other.is_file() and os.access(other, os.X_OK)):
        parser.error(f"{other} is no program; --against takes the path of a build of tally")
    machine = use_two_cores(parser)
    spread = f"median of {arguments.rounds} (range)"

    if other:
        rows = measure_each(arguments, partial(measure_builds, other=other))
        print(f"\n{machine}\nExamples per second over those of {other}; {spread}\n")
        print_table(["workload", *SETUPS], list(rows.values()))
        return
    measured = measure_each(arguments, measure)
    if arguments.chart:
        ratios = {name: median_ratios(rates) for name, rates in measured.items()}
        arguments.chart.write_text(bar_chart("Examples per second over PyTorch DDP's", ratios))
    print(f"\n{machine}\nDDP's examples per second, and ratios to it; {spread}\n")
    heading = ["workload", "DDP", *OURS, "one process, of the peak"]
    print_table(heading, [table_row(*each) for each in measured.items()])
    print(f"\n{describe_products()}")


if __name__ == "__main__":
    main()

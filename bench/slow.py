"""Measures `wire: bf16` and `staleness: 1` on the quickstart, across a slow link."""

import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from bench import link, scale
from bench.compare import PROGRAM, TIMEOUT, ratio, run_ddp, train
from bench.parts import Rows, run_parts
from bench.workloads import ROOT

JOB = ROOT / "examples/quickstart.yaml"
BOTH = ["--set", "wire=bf16", "--set", "staleness=1"]
ROUNDS = 3
BATCH = 128


def across(hosts: link.Link, out: Path, *flags: str) -> Any:
    """The server and a worker on one host, and a worker on the other."""
    address = f"{link.ADDRESSES[0]}:7070"
    server = [PROGRAM, "server", str(JOB), "--cluster", address, "--out", str(out), "--linger", "0"]
    server += ["--min-workers", "2", "--set", "steps=100", *flags]
    worker = [PROGRAM, "worker", "--join", address, "--lanes=1", "--threads=1", "--device", "cpu"]
    commands = [server, worker, [*hosts.on(1), *worker]]
    daemons = [
        subprocess.Popen([*each, "--insecure"], stdout=subprocess.DEVNULL) for each in commands
    ]
    try:
        for daemon in daemons:
            daemon.wait(TIMEOUT)
    finally:
        for daemon in daemons:
            daemon.kill()
    return json.loads((out / "result.json").read_text())


def speed(folder: Path) -> Rows:
    rates: dict[str, list[float]] = defaultdict(list)
    with link.Link() as hosts:
        first = across(hosts, folder / "first")
        compute, model_bytes = first["step_time"]["compute"], first["servers"][0]["bytes"]
        # A push and a pull, one after the other, take as long as the compute.
        bits = 2 * 8 * model_bytes / compute
        for _ in range(ROUNDS):
            for speed_name, rate in {"fast": None, "slow": bits}.items():
                hosts.throttle(rate)
                with tempfile.TemporaryDirectory() as scratch:
                    run = Path(scratch, "fp32")
                    rates[speed_name].append(across(hosts, run)["examples_per_second"])
                    if rate:
                        rates["both"].append(
                            across(hosts, Path(scratch, "both"), *BOTH)["examples_per_second"]
                        )
                    rates[f"{speed_name} DDP"].append(
                        run_ddp(run, "channels_last", link.DEVICE, hosts.on(1))
                    )

    def row(what: str, name: str, unthrottled: str) -> list[str]:
        return [
            what,
            f"{statistics.median(rates[name]):,.0f} examples/s",
            ratio(rates[name], rates[unthrottled]),
        ]

    yield ["tally, unthrottled", f"{statistics.median(rates['fast']):,.0f} examples/s", ""]
    yield row(f"at {bits / 1e6:.0f} Mbit/s", "slow", "fast")
    yield row("with both fields", "both", "fast")
    yield ["DDP, unthrottled", f"{statistics.median(rates['fast DDP']):,.0f} examples/s", ""]
    yield row(f"at {bits / 1e6:.0f} Mbit/s", "slow DDP", "fast DDP")

    # The worker across the link sets the pace, and has the link to itself.
    fast_step = BATCH / statistics.median(rates["fast"])
    costs = scale.Costs(model_bytes, fast_step, add=0, apply=0)
    for name, fields in {"slow": "", "both": scale.BOTH}.items():
        step = scale.simulate(costs, [scale.Setting(1, 1, bits / 1e9, fields, lanes=1)])[0]
        what = f"simulated, {'with both fields' if fields else 'throttled'}"
        yield [
            what,
            f"{BATCH / step:,.0f} examples/s",
            f"{BATCH / step / statistics.median(rates[name]):.2f}x of the measured",
        ]


def accuracy(folder: Path) -> Rows:
    caught_up = [*BOTH, "--set", "optimizer.catch_up=true"]
    for name, flags in {"fp32": [], "both fields": BOTH, "catch_up too": caught_up}.items():
        results = [
            train(folder / f"{name}{seed}", JOB, "--set", f"seed={seed}", *flags)
            for seed in (1, 2, 3)
        ]
        found = [result["eval"]["accuracy"] for result in results]
        yield [
            f"accuracy with {name}",
            ", ".join(f"{each:.4f}" for each in found),
            f"mean {statistics.mean(found):.4f}",
        ]


if __name__ == "__main__":
    link.enter_own_network()
    run_parts(
        "slow", __doc__, {"speed": speed, "accuracy": accuracy}, ["what", "measured", "ratio"]
    )

"""Measures what faults cost, on real processes. Run it as ./dev bench faults."""

import math
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import yaml

from bench.cluster import Cluster, wait_for
from bench.parts import Rows, run_parts
from bench.workloads import ROOT

BATCH, SLICE = 512, 32
TRIALS = 5
CHURN_EVERY, CHURN_KILLS = 15, 4
MIB = 1 << 20


def write_job(folder: Path, **changes: Any) -> None:
    """The cnn on one batch of noise. It learns so slowly that every step costs the same."""
    dice = np.random.default_rng(0)
    np.save(folder / "x.npy", dice.integers(0, 256, (BATCH, 1, 28, 28), np.uint8))
    np.save(folder / "y.npy", np.arange(BATCH) % 10)
    job = yaml.safe_load((ROOT / "examples/cnn.yaml").read_text()) | {
        "data": {"train": {"inputs": "x.npy", "targets": "y.npy"}},
        "batch": {"global": BATCH, "slice": SLICE},
        "optimizer": {"kind": "adam", "lr": 1e-6},
        "epochs": 1_000_000,
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job | changes))


def row(fault: str, measured: str, goal: str, met: bool) -> list[str]:
    return [fault, measured, goal, "yes" if met else "NO"]


def strike_a_worker(folder: Path, blow: signal.Signals) -> tuple[float, float, float]:
    """Returns the usual step's seconds, the struck step's, and those of the steps after it."""
    with Cluster(folder, 1, 2) as cluster:
        usual = median(cluster.step_times(20))
        start = time.monotonic()
        time.sleep(random.uniform(0, 0.8 * usual))
        random.choice(cluster.workers).send_signal(blow)
        first = cluster.await_step()  # It may have pushed its share of this one already.
        struck = max(first - start, cluster.await_step() - first)
        return usual, struck, median(cluster.step_times(30))


def lose_a_worker(folder: Path) -> Rows:
    write_job(folder)
    trials: dict[signal.Signals, list[tuple[float, float, float]]] = {
        signal.SIGKILL: [],
        signal.SIGSTOP: [],
    }
    for _ in range(TRIALS):  # In turns, so that a change in the machine's speed touches both.
        for blow, results in trials.items():
            results.append(strike_a_worker(folder, blow))
    for blow, fault, steps, seconds in [
        (signal.SIGKILL, "a worker is killed", 2, 0.5),
        (signal.SIGSTOP, "a worker hangs", 3, 2),
    ]:
        usual, struck, _ = zip(*trials[blow], strict=True)
        goal = steps * median(usual) + seconds
        measured = f"that step takes {max(struck):.2f} s; others {median(usual):.2f} s"
        yield row(fault, measured, f"{goal:.2f} s", max(struck) <= goal)
    dead, hung = (median(later for _, _, later in each) for each in trials.values())
    measured = f"{hung:.3f} s each; {dead:.3f} s with that worker dead"
    yield row("the steps after a hang", measured, "within 5%", hung <= 1.05 * dead)


def share_kept(step: Callable[[], int], replace_one: Callable[[], None]) -> float:
    """The rate under churn, over the mean of the undisturbed rates before and after it."""

    def rate(periods: int, act: Callable[[], None]) -> float:
        start, first = time.monotonic(), step()
        for _ in range(periods):
            act()
            time.sleep(CHURN_EVERY)
        return (step() - first) / (time.monotonic() - start)

    wait_for(lambda: step() > 10)
    before = rate(1, lambda: None)
    churned = rate(CHURN_KILLS, replace_one)
    return 2 * churned / (before + rate(1, lambda: None))


def torchrun_share_kept(run: Path) -> float:
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", "--max-restarts=100", "-m", "bench.elastic", str(run)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    agent = subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    progress = run / "peer-step"
    try:
        return share_kept(
            lambda: int(progress.read_text()) if progress.exists() else 0,
            lambda: os.kill(int((run / "pid-1").read_text()), signal.SIGKILL),
        )
    finally:
        agent.terminate()
        agent.wait()


def churn(folder: Path) -> Rows:
    write_job(folder)
    with Cluster(folder, 1, 2) as cluster:

        def replace_one() -> None:
            cluster.workers[-2].kill()
            cluster.workers.append(cluster.start_worker())

        ours = share_kept(cluster.step, replace_one)
    measured = (
        f"{ours:.1%} of the undisturbed rate; torchrun {torchrun_share_kept(cluster.out):.1%}"
    )
    yield row(f"a worker is replaced every {CHURN_EVERY} s", measured, "90%", ours >= 0.9)


def lose_a_server(folder: Path) -> Rows:
    write_job(folder)
    with Cluster(folder, 2, 2, "--checkpoint-every", "2s") as cluster:
        for shard in range(2):
            seconds = []
            for _ in range(TRIALS):
                cluster.step_times(10)
                cluster.servers[shard].kill()
                time.sleep(random.uniform(1, 3))  # The others' retries grow rarer meanwhile.
                start = time.monotonic()
                cluster.servers[shard] = cluster.start_server(shard)
                seconds.append(cluster.await_step() - start)
            measured = f"a step ends {max(seconds):.2f} s after its start"
            yield row(f"server {shard} is killed and restarted", measured, "3 s", max(seconds) <= 3)


def memory_cap(shard: int, slices: int, spare: int) -> int:
    """The formula of docs/clusters.md, for Adam on a lone server."""
    gradients = (math.ceil(math.log2(slices)) + 1) * shard + min(spare, slices * shard)
    return 8 * shard + 2 * gradients + 16 * MIB + 64 * MIB


def memory(folder: Path) -> Rows:
    layers = ["flatten", {"linear": {"features": 19_000}}, "relu", {"linear": {"features": 10}}]
    write_job(folder, model={"input": [1, 28, 28], "layers": layers})
    for spare in (512, 0):
        peaks = []
        for workers in (2, 16):
            flags = ["--spare-memory", str(spare), "--checkpoint-every", "2s"]
            with Cluster(folder, 1, workers, *flags) as cluster:
                cluster.step_times(12)
                (server,) = cluster.status()["servers"]
                peaks.append(server["memory"])
        cap = memory_cap(server["bytes"], BATCH // SLICE, spare * MIB)
        yield row(
            f"2 workers, then 16, on {server['bytes'] / 1e6:.0f} MB; `--spare-memory {spare}`",
            f"the server peaks at {peaks[0] // MIB:,} MiB, then {peaks[1] // MIB:,} MiB",
            f"{cap // MIB:,} MiB",
            max(peaks) <= cap,
        )


if __name__ == "__main__":
    parts = {"worker": lose_a_worker, "churn": churn, "server": lose_a_server, "memory": memory}
    run_parts("faults", __doc__, parts, ["fault", "measured", "goal", "met"])

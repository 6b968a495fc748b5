"""Measures nodes, S3 and Parquet, on real processes. Run it as ./dev bench nodes."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import yaml
from pyarrow import fs, parquet

from bench.cluster import wait_for
from bench.compare import PROGRAM, SETUPS, ratio, train
from bench.faults import row, write_job
from bench.parts import Rows, run_parts
from bench.workloads import WORKLOADS
from tools.local_network import Network
from tools.local_s3 import BUCKET, Store

LOSSES, ROUNDS, STEPS = 5, 3, 80
DEFAULT_INTERVAL = 30
MIB = 1 << 20


def status_of(*target: str, prefix: list[str] | None = None) -> Any:
    command = [*(prefix or []), PROGRAM, "status", *target, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout or "{}")


class SpotMachines:
    """Nodes at their default settings, each with a network and a disk of its own."""

    def __init__(self, folder: Path, network: Network) -> None:
        self._folder, self._network = folder, network
        subprocess.run([PROGRAM, "certs", folder / "tls"], check=True, stdout=subprocess.DEVNULL)
        self._tls = f"--tls={folder / 'tls'}"
        self.nodes: dict[str, tuple[int, subprocess.Popen[bytes]]] = {}  # By address.

    def add(self) -> None:
        host, prefix = self._network.add_host()
        command = [*prefix, PROGRAM, "node", "job.yaml", f"--out=s3://{BUCKET}/run", "--servers=2"]
        command += ["--listen=0.0.0.0:7070", self._tls, "--lanes=1", "--device=cpu"]
        variables = os.environ | {"TALLY_CACHE": str(self._folder / f"disk{host}")}
        node = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=subprocess.DEVNULL)
        self.nodes[f"10.78.0.{host}:7070"] = host, node

    def remove(self, address: str) -> None:
        host, node = self.nodes.pop(address)
        self._network.cut_off(host)
        node.kill()
        node.wait()
        shutil.rmtree(self._folder / f"disk{host}", ignore_errors=True)

    def await_steps(self) -> list[str]:
        """Until the live nodes have done two steps. Returns the holders of the shards."""
        lowest = None
        while True:
            for address in self.nodes:
                status = status_of(address, self._tls, prefix=self._network.hub)
                holders = [each["address"] for each in status.get("servers", [])]
                if status.get("state") != "training" or not set(holders) <= self.nodes.keys():
                    continue
                lowest = status["step"] if lowest is None else min(lowest, status["step"])
                if status["step"] >= lowest + 2:
                    return holders
            time.sleep(0.05)


def losses(folder: Path) -> Rows:
    write_job(folder)
    seconds: dict[str, list[float]] = {"shard 0": [], "shard 1": [], "no shard": []}
    with Network() as network, Store(folder / "store", network.HUB, network.hub) as store:
        os.environ.update(store.environment)
        machines = SpotMachines(folder, network)

        def settle() -> list[str]:
            wait_for(lambda: len(set(machines.await_steps())) == 2)
            time.sleep(2 + np.random.default_rng().random())
            return machines.await_steps()

        try:
            for _ in range(3):
                machines.add()
            for _ in range(LOSSES):
                for place, times in enumerate(seconds.values()):
                    holders = settle()
                    victims = [*holders, *(machines.nodes.keys() - holders)]
                    machines.remove(victims[place])
                    start = time.monotonic()
                    machines.add()
                    machines.await_steps()
                    times.append(time.monotonic() - start)
        finally:
            for address in list(machines.nodes):
                machines.remove(address)
    for held, times in seconds.items():
        measured = f"training goes on after {median(times):.1f} s; at worst {max(times):.1f} s"
        yield row(f"a node with {held} is lost", measured, "10 s", max(times) <= 10)


def on_two_nodes(job: Path, out: str, *flags: str) -> Any:
    """Each has one core. Returns the last status."""
    command = [PROGRAM, "node", str(job), f"--out={out}", "--servers=2", "--min-workers=2"]
    nodes = [
        subprocess.Popen(
            ["taskset", "--cpu-list", str(core), *command, "--device=cpu", *flags],
            stdout=subprocess.DEVNULL,
        )
        for core in os.sched_getaffinity(0)
    ]
    assert [node.wait() for node in nodes] == [0, 0]
    return status_of(out)


def newest_checkpoint(store: Store, run: str) -> int:
    """Its number."""
    files = fs.S3FileSystem(endpoint_override=store.endpoint, scheme="http")
    listed = files.get_file_info(fs.FileSelector(f"{BUCKET}/{run}/checkpoints"))
    return max(int(each.base_name.partition("-")[0]) for each in listed)


def speed(folder: Path) -> Rows:
    """A checkpoint's cost is too small to see at the default interval, so one run takes many."""
    job, length = WORKLOADS["resnet"].write(folder), f"--set=steps={STEPS}"
    rates: dict[str, list[float]] = {"alone": [], "daemons": [], "nodes": []}
    costs = []
    with Store(folder / "store") as store:
        os.environ.update(store.environment)
        for number in range(ROUNDS):
            for name, flags in zip(["alone", "daemons"], SETUPS.values(), strict=False):
                result = train(folder / f"{name}{number}", job, length, *flags)
                rates[name].append(result["examples_per_second"])
            usual = on_two_nodes(job, f"s3://{BUCKET}/usual{number}", length)
            assert usual["digest"] == result["digest"]
            rates["nodes"].append(usual["examples_per_second"])

            busy = on_two_nodes(job, f"s3://{BUCKET}/busy{number}", length, "--checkpoint-every=1s")
            # The first and the last fall outside of training.
            checkpoints = newest_checkpoint(store, f"busy{number}") - 2
            seconds = [each["examples"] / each["examples_per_second"] for each in (usual, busy)]
            costs.append((seconds[1] - seconds[0]) / checkpoints)
    nodes, daemons = (ratio(rates[name], rates["alone"]) for name in ["nodes", "daemons"])
    measured = f"{nodes} of one process's rate; a server and two workers {daemons}"
    is_met = median(rates["nodes"]) >= 0.75 * median(rates["alone"])
    yield row("resnet on two nodes of one core", measured, "0.75", is_met)
    share = median(costs) / DEFAULT_INTERVAL
    measured = f"{1000 * median(costs):.0f} ms of training each, or {share:.2%}"
    yield row("its checkpoints in S3", measured, "3%", share < 0.03)


def private_peak(folder: Path, megabytes: int) -> tuple[float, float]:
    """Of a job that converts such a table, and trains on it. Returns MiB, and seconds."""
    random, rows = np.random.default_rng(1), 100_000
    columns = [f"c{number}" for number in range(32)]
    schema = pa.schema([(name, pa.float64()) for name in columns])
    with parquet.ParquetWriter(folder / "t.parquet", schema, use_dictionary=False) as writer:
        while (folder / "t.parquet").stat().st_size < megabytes * 1e6:
            writer.write_table(
                pa.table(list(random.normal(size=(len(columns), rows))), schema=schema)
            )
    job = {
        "model": {"layers": [{"linear": {"features": 1}}]},
        "loss": "mse",
        "data": {"train": {"table": "t.parquet", "target": columns[-1]}},
        "batch": {"global": 256},
        "optimizer": {"kind": "adam"},
        "steps": 2000,
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    command = [PROGRAM, "train", "job.yaml", f"--out=run{megabytes}", "--device=cpu"]
    variables = os.environ | {"TALLY_CACHE": str(folder / "cache")}
    peak, start = 0, time.monotonic()
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.02)
    assert process.returncode == 0
    return peak * 1024 / MIB, time.monotonic() - start


def memory(folder: Path) -> Rows:
    (small, _), (large, seconds) = (private_peak(folder, size) for size in (200, 2000))
    measured = f"{small:.1f} MiB, then {large:.1f} MiB; the second is read in {seconds:.0f} s"
    yield row(
        "private memory for Parquet of 200 MB, then 2 GB", measured, "no more", large <= small
    )


if __name__ == "__main__":
    parts = {"losses": losses, "speed": speed, "memory": memory}
    run_parts("nodes", __doc__, parts, ["what", "measured", "goal", "met"])

"""Real daemons on loopback, for a benchmark to strike and to time."""

import itertools
import json
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from bench.workloads import ROOT

TIMEOUT = 120
POLL = 0.002


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the job stands still")
        time.sleep(POLL)


class Cluster:
    """Runs `folder`/job.yaml. Its epochs are one step each, so metrics.jsonl shows every step."""

    def __init__(self, folder: Path, servers: int, workers: int, *server_flags: str) -> None:
        self.folder = folder
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(servers)]
        self.addresses = ["{}:{}".format(*each.getsockname()) for each in listeners]
        for each in listeners:
            each.close()
        self.out = folder / f"run-{time.monotonic_ns()}"
        self.server_flags = ["--min-workers", str(workers), *server_flags]
        self.servers = [self.start_server(shard) for shard in range(servers)]
        self.workers = [self.start_worker() for _ in range(workers)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for daemon in self.servers + self.workers:
            daemon.kill()
            daemon.wait()

    def start_server(self, shard: int) -> subprocess.Popen[bytes]:
        place = ["--shard", str(shard), "--cluster", ",".join(self.addresses)]
        return self._start("server", "job.yaml", *place, "--out", str(self.out), *self.server_flags)

    def start_worker(self) -> subprocess.Popen[bytes]:
        return self._start(
            "worker", "--join", self.addresses[0], "--lanes=1", "--threads=1", "--device", "cpu"
        )

    def _start(self, *arguments: str, output: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        command = [str(ROOT / "bazel-bin/cli/tally"), *arguments]
        return subprocess.Popen(command, cwd=self.folder, stdout=output)

    def status(self) -> Any:
        asking = self._start("status", self.addresses[0], "--json", output=subprocess.PIPE)
        return json.loads(asking.communicate(timeout=TIMEOUT)[0])

    def step(self) -> int:
        metrics = self.out / "metrics.jsonl"
        return metrics.read_bytes().count(b"\n") if metrics.exists() else 0

    def await_step(self) -> float:
        """Returns when the next step ends. Steps that a rollback takes away are not waited for."""
        lowest = self.step()

        def has_risen() -> bool:
            nonlocal lowest
            step = self.step()
            lowest = min(lowest, step)
            return step > lowest

        wait_for(has_risen)
        return time.monotonic()

    def step_times(self, steps: int) -> list[float]:
        ends = [self.await_step() for _ in range(steps + 1)]
        return [end - start for start, end in itertools.pairwise(ends)]

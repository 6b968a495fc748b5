"""Two hosts, as network namespaces, and a link between them that can be throttled."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Self

from bench.cluster import wait_for

ADDRESSES = ("10.77.0.1", "10.77.0.2")
DEVICE = "wire0"


def enter_own_network() -> None:
    """Starts this module again in a namespace of its own, so that it touches no real network."""
    if os.environ.get("TALLY_BENCH_NAMESPACE") != "own":
        os.environ["TALLY_BENCH_NAMESPACE"] = "own"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *sys.orig_argv])


class Link:
    """Host 0 is this process's namespace."""

    def __init__(self) -> None:
        self._holder = subprocess.Popen(["unshare", "--net", "sleep", "3600"])
        own, other = (Path(f"/proc/{pid}/ns/net") for pid in ("self", self._holder.pid))
        wait_for(lambda: own.readlink() != other.readlink())
        self._run(
            0, f"ip link add name {DEVICE} type veth peer name {DEVICE} netns {self._holder.pid}"
        )
        for host, address in enumerate(ADDRESSES):
            self._run(host, f"ip address add {address}/24 dev {DEVICE}")
            for device in (DEVICE, "lo"):
                self._run(host, f"ip link set dev {device} up")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.kill()
        self._holder.wait()
        self._run(0, f"ip link delete dev {DEVICE}", check=False)

    def on(self, host: int) -> list[str]:
        """What to put before a command."""
        return ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"] if host else []

    def throttle(self, bits_per_second: float | None) -> None:
        """In each direction."""
        for host in range(len(ADDRESSES)):
            queue = (
                f"tbf rate {bits_per_second:.0f} burst 128k limit 8m"
                if bits_per_second
                else "pfifo"
            )
            self._run(host, f"tc qdisc replace dev {DEVICE} root {queue}")

    def _run(self, host: int, command: str, *, check: bool = True) -> None:
        subprocess.run(
            [*self.on(host), *command.split()],
            check=check,
            stderr=None if check else subprocess.DEVNULL,
        )

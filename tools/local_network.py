"""Hosts, as network namespaces on a bridge, that reach nothing but each other."""

import subprocess
from typing import Self

LONGEST_LIFE = "3600"


def hold(*command: str) -> subprocess.Popen[bytes]:
    """Starts a process that keeps the namespaces which `command` makes."""
    script = f"echo && exec sleep {LONGEST_LIFE}"
    holder = subprocess.Popen([*command, "sh", "-c", script], stdout=subprocess.PIPE)
    assert holder.stdout is not None
    with holder.stdout as output:
        if not output.readline():
            raise PermissionError("this host does not let users make network namespaces")
    return holder


def inside(holder: subprocess.Popen[bytes]) -> list[str]:
    return ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


def ip(prefix: list[str], *commands: str) -> None:
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network:
    """`hub` is what to put before a command to run it at the bridge, which has the address HUB."""

    HUB = "10.78.0.254"

    def __init__(self) -> None:
        self._holders = [hold("unshare", "--map-root-user", "--net")]
        self.hub = inside(self._holders[0])
        # Otherwise the bridge takes the address of one of its ports, which may go.
        bridge = "link add name hub address 02:00:00:00:00:01 type bridge"
        up = ["link set dev hub up", "link set dev lo up"]
        ip(self.hub, bridge, f"address add {self.HUB}/24 dev hub", *up)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for holder in self._holders:
            holder.kill()
            holder.wait()

    def add_host(self) -> tuple[int, list[str]]:
        """Returns its number, and what to put before a command."""
        number = len(self._holders)
        self._holders.append(holder := hold(*self.hub, "unshare", "--net"))
        pair = f"link add name port{number} type veth peer name wire netns {holder.pid}"
        ip(self.hub, pair, f"link set dev port{number} master hub up")
        up = ["link set dev wire up", "link set dev lo up"]
        ip(inside(holder), f"address add 10.78.0.{number}/24 dev wire", *up)
        return number, inside(holder)

    def cut_off(self, host: int) -> None:
        """What is sent to it is lost without a word, as when a machine is taken away."""
        ip(self.hub, f"link set dev port{host} nomaster")

"""Runs a container's command as a real process, in namespaces, with the built program as its image.

Containers share the host's network. Each has an address of its own on loopback.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SYSTEM = ["/bin", "/lib", "/lib64", "/usr", "/etc"]


def sandbox(*visible):
    """The start of a command that sees only the system and `visible`, and is not root."""
    command = ["bwrap", "--die-with-parent", "--unshare-user", "--uid", "65532", "--gid", "65532"]
    command += ["--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--clearenv"]
    for path in [*SYSTEM, *visible]:
        command += ["--ro-bind-try", str(path), str(path)]
    if subprocess.run([*command, "/bin/true"], check=False).returncode != 0:
        pytest.skip("this host does not let users make namespaces")
    return command


class Runtime:
    def __init__(self, tally):
        self.tally = tally
        self.hosts = tally.folder / "hosts"
        self.hosts.touch()
        self.names = {}
        resolver = tally.folder / "resolv.conf"
        resolver.write_text("nameserver 127.0.0.77\n")
        client = tally.examples.parent / "clients/python"
        # The toolchain's libraries lie beside this Python.
        self.command = sandbox(Path(sys.prefix).parent)
        for source, target in [
            (tally.program, "/opt/tally/bin/tally"),
            (Path(tally.program).with_name("libtally_s3.so"), "/opt/tally/lib/libtally_s3.so"),
            (client, "/opt/tally/python"),
            (self.hosts, "/etc/hosts"),
            (resolver, Path("/etc/resolv.conf").resolve()),
        ]:
            self.command += ["--ro-bind", source, target]

    def name(self, name, ip):
        self.names[name] = ip
        self.hosts.write_text("".join(f"{ip} {name}\n" for name, ip in self.names.items()))

    def start(self, command, mounts, environment, folder):
        """`mounts` are (source, target, is read-only). The result has `terminate`."""
        path = f"/opt/tally/bin:{sys.prefix}/bin:/usr/bin:/bin"
        flags = ["--as-pid-1", "--chdir", folder]
        for name, value in {"PATH": path, "PYTHONPATH": "/opt/tally/python", **environment}.items():
            flags += ["--setenv", name, value]
        for source, target, is_read_only in mounts:
            flags += ["--ro-bind" if is_read_only else "--bind", source, target]
        reading, writing = os.pipe()
        flags += ["--remount-ro", "/", "--info-fd", writing]
        daemon = self.tally.spawn([*self.command, *flags, *command], pass_fds=[writing])
        os.close(writing)
        with os.fdopen(reading) as info:
            pid = json.load(info)["child-pid"]
        daemon.terminate = lambda: os.kill(pid, signal.SIGTERM)
        return daemon

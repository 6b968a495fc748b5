"""Runs awkward.py through the client's path for a GPU, on CPU tensors.

Each call on the device leaves a file in calls/. With kill=METHOD:N,... the lane that makes the Nth
such call dies in it. With unsaid=1 it registers as the first release of the client did.
"""

import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tally import Job, _tensors
from tally._variables import Variables
from tally._vectors.device import DeviceVectors

settings = dict(argument.split("=") for argument in sys.argv[1:])


def take_number(method):
    Path("calls").mkdir(exist_ok=True)
    number = 0
    while True:
        number += 1
        with suppress(FileExistsError):
            Path(f"calls/{method}.{number}").touch(exist_ok=False)
            return number


def counted(method):
    def call(*arguments, **options):
        name = method.__name__
        if f"{name}:{take_number(name)}" in settings.get("kill", "").split(","):
            os.kill(os.getpid(), signal.SIGKILL)
        return method(*arguments, **options)

    return call


def without_device(registration):
    return lambda job: {k: v for k, v in registration(job).items() if k not in {"device", "sums"}}


_tensors.shares_memory = lambda _: False
for name in ("store", "keep", "add", "write"):
    setattr(DeviceVectors, name, counted(getattr(DeviceVectors, name)))
for name in ("remember", "compare"):  # One of these follows each slice of an audit.
    setattr(Variables, name, counted(getattr(Variables, name)))
if "unsaid" in settings:
    Job._registration = without_device(Job._registration)
runpy.run_path(str(Path(__file__).with_name("awkward.py")), run_name="__main__")

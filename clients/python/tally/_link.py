"""The program's end of docs/lanes.md: a socket, and a shared file."""

import ctypes
import json
import math
import mmap
import os
import shutil
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from types import TracebackType
from typing import Any

from tally._arguments import url_of
from tally._determinism import doubt_from
from tally._errors import Error, UsageError

PROTOCOL = 1
WRONG_INPUT = 2
MFD_CLOEXEC = 1


class RequestError(Error):
    """The worker cannot do what is asked."""


def number(value: float) -> float | str:
    """As JSON can carry it."""
    return value if math.isfinite(value) else json.dumps(value)


class Link:
    def __init__(self, connection: socket.socket, memory: int) -> None:
        self._socket = connection
        self._lines = connection.makefile("rb")
        self._memory = memory

    def send(self, message: dict[str, Any]) -> None:
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError:
            raise self._ended() from None

    def receive(self) -> tuple[str, str]:
        """Returns an order, and the rest of its line."""
        try:
            line = self._lines.readline()
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            raise self._ended()
        order, _, rest = line.decode().partition(" ")
        return order, rest

    def ask(self, **request: Any) -> dict[str, Any]:
        self.send({"request": request})
        reply: dict[str, Any] = json.loads(self.receive()[1])
        if reply["error"]:
            raise RequestError(reply["error"])
        return reply

    def map(self, offset: int, size: int, *, private: bool = False) -> mmap.mmap:
        access = mmap.ACCESS_COPY if private else mmap.ACCESS_WRITE
        return mmap.mmap(self._memory, size, access=access, offset=offset)

    def close(self, *, done: bool) -> None:
        """The loop has ended."""

    def _ended(self) -> BaseException:
        return SystemExit(1)  # The worker has said why.


class LaneLink(Link):
    """To the worker that has started this process. It gets any exception that ends the program."""

    def __init__(self, setting: str) -> None:
        protocol, connection, memory, main = map(int, setting.split())
        if protocol != PROTOCOL:
            sys.exit(
                f"tally speaks lane protocol {protocol}, and this package {PROTOCOL}; "
                "install both from one release"
            )
        for descriptor in (connection, memory):
            os.set_inheritable(descriptor, False)
        super().__init__(socket.socket(fileno=connection), memory)
        self.is_main = bool(main)
        self.after_doubt = os.environ.get("TALLY_AFTER_DOUBT") == "1"
        # That of the program's first job, if this host knows it.
        self.folder = Path(out) if (out := os.environ.get("TALLY_OUT")) else None
        self.taken = False  # By a loop that has not ended, or that was left.
        self._has_failed = False
        sys.excepthook = self._on_exception

    def close(self, *, done: bool) -> None:
        self.taken, self.folder = not done, None

    def fail(self, message: str, *, refusal: bool = False, doubt: bool = False) -> None:
        if not self._has_failed:
            self._has_failed = True
            self.send(
                {"failed": {"message": printable(message), "refusal": refusal, "doubt": doubt}}
            )

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        frames = traceback.extract_tb(trace)
        package = Path(__file__).parent
        theirs = [frame for frame in frames if not Path(frame.filename).is_relative_to(package)]
        if isinstance(error, UsageError) and theirs:
            self.fail(f"{theirs[-1].filename}:{theirs[-1].lineno}: {error}", refusal=True)
        elif self.taken and (doubt := doubt_from(error)):
            self.fail(doubt, doubt=True)  # From the loop's own code, where the job cannot catch it.
        else:
            self.fail("".join(traceback.format_exception(kind, error, trace)))


class OwnLink(Link):
    """To a tally that this process starts for itself, with itself as the one lane."""

    def __init__(self, out: Path) -> None:
        program = find_program()
        ours, theirs = socket.socketpair()
        super().__init__(ours, new_shared_file())
        with theirs:
            inherited = (theirs.fileno(), self._memory)
            self._process = subprocess.Popen(
                [
                    program,
                    "train",
                    f"--out={url_of(out) or out}",
                    "--inherit={},{}".format(*inherited),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
                pass_fds=inherited,
                start_new_session=True,  # Ctrl-C is for this process, which then stops the job.
            )
        # A notebook shows only what passes through sys.stdout.
        self._echo = threading.Thread(target=self._echo_output, daemon=True)
        self._echo.start()

    def _echo_output(self) -> None:
        with self._process.stdout as lines:  # type: ignore[union-attr]
            for line in lines:
                print(line, end="", flush=True)

    def close(self, *, done: bool) -> None:
        if not done:
            self._process.terminate()  # It takes a checkpoint.
        self._wait()
        self._lines.close()
        self._socket.close()
        self._process.stderr.close()  # type: ignore[union-attr]
        os.close(self._memory)

    def _wait(self) -> int:
        code = self._process.wait()
        self._echo.join()
        return code

    def _ended(self) -> BaseException:
        errors = self._process.stderr.read()  # type: ignore[union-attr]
        kind = UsageError if self._wait() == WRONG_INPUT else Error
        message = errors.strip().removeprefix("tally: ") or "the job was stopped"
        return kind(message.replace("--out", "out="))


def new_shared_file() -> int:
    # conda's Python has no os.memfd_create.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"tally", MFD_CLOEXEC)
    if descriptor < 0:
        raise Error(f"cannot create shared memory: {os.strerror(ctypes.get_errno())}")
    return descriptor


def printable(text: str) -> str:
    """Without the lone surrogates that a file's name may have, and JSON may not."""
    return text.encode(errors="replace").decode()


def find_program() -> str:
    """The one that is asked for; or that came with this package, is on PATH, or has been built."""
    beside = Path(__file__).resolve().parents[1]
    in_wheel, in_archive = beside / "tally_program/bin/tally", beside.parent / "bin/tally"
    usual = [in_wheel, in_archive, "tally", beside / "../../bazel-bin/cli/tally"]
    wanted = os.environ.get("TALLY_PROGRAM")
    for place in [wanted] if wanted else map(str, usual):
        if program := shutil.which(place):
            return program
    raise Error("cannot find the tally program; put it on PATH, or name it in TALLY_PROGRAM")


# Taken out of the environment, so that no child of this process believes itself a lane.
lane = LaneLink(setting) if (setting := os.environ.pop("TALLY_LANE", None)) else None

"""Runs the real program, on loopback, in a folder of each test's own."""

import csv
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from tools.local_s3 import Store

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = str(ROOT / "bazel-bin/cli/tally")
TIMEOUT = 120

# A shell starts its background jobs with Ctrl-C ignored, and the daemons would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def eventually(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


class Daemon:
    """A running tally whose output goes to a file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file, "cwd": log.parent} | options
            self.process = subprocess.Popen(list(map(str, command)), **options)

    @property
    def output(self):
        return self.log.read_text()

    def says(self, pattern):
        def search():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, f"it ended without {pattern!r}:\n{self.output}"
            return match

        return eventually(search, pattern)

    def wait(self):
        return self.process.wait(TIMEOUT)


class Workspace:
    program = PROGRAM
    examples = ROOT / "examples"
    eventually = staticmethod(eventually)

    def __init__(self, folder):
        self.folder = folder
        self.daemons = []

    def run(self, *arguments, code=0, **options):
        """Returns what it printed."""
        return self.output(self.program, *arguments, code=code, **options)

    def start(self, *arguments, **options):
        return self.spawn([self.program, *arguments], **options)

    def spawn(self, command, **options):
        log = self.folder / f"{len(self.daemons)}.log"
        self.daemons.append(Daemon(command, log, **options))
        return self.daemons[-1]

    def output(self, *command, code=0, **options):
        """Runs any program, and returns what it printed."""
        daemon = self.spawn(command, **options)
        assert daemon.wait() == code, daemon.output
        return daemon.output

    def start_server(self, *flags, out="run", at=None):
        """Starts a lone server on job.yaml, and returns it with its address."""
        at = at or self.free_addresses(1)[0]
        server = self.start("server", "job.yaml", "--cluster", at, "--out", out, *flags)
        server.says("parameters")
        return server, server.says(r"listens on (\S+)")[1]

    def train(self, out, *flags):
        self.run("train", "job.yaml", "--out", out, *flags)
        return self.result(out)

    def result(self, out):
        return json.loads((self.folder / out / "result.json").read_text())

    def model(self, out):
        return (self.folder / out / "model.safetensors").read_bytes()

    def predict(self, out, source, *flags):
        """Returns the rows."""
        self.run("predict", out, source, "--out", "predictions.csv", *flags)
        return list(csv.DictReader(io.StringIO((self.folder / "predictions.csv").read_text())))

    def logits(self, out, source, *flags):
        rows = self.predict(out, source, "--logits", *flags)
        return np.array([[float(row[k]) for k in row if k.startswith("logit")] for row in rows])

    def status(self, target, *flags):
        return json.loads(self.run("status", target, "--json", *flags))

    def export(self, target):
        """Returns the step, and the file."""
        output = self.run("export", target, "export.safetensors")
        step = int(re.search(r"after ([\d,]+) step", output)[1].replace(",", ""))
        return step, (self.folder / "export.safetensors").read_bytes()

    def advances(self, target, *flags, steps=10):
        """Waits until the job at `target` trains, and has then done so many more steps."""

        def status():
            asking = self.start("status", target, "--json", *flags)
            return json.loads(asking.output) if asking.wait() == 0 else {"state": "unreachable"}

        start = eventually(lambda: (s := status())["state"] == "training" and s, "training")
        eventually(lambda: status().get("step", 0) >= start["step"] + steps, "more steps")

    def assert_ends_as_one_process(self, out, *flags):
        """Takes an endless job that has ended a little further, and compares all its outputs."""
        length = ["--set", f"steps={self.export(out)[0] + 8}"]
        result = self.train(out, *length, *flags)
        alone = self.train("alone", *length)
        assert self.model(out) == self.model("alone")
        for figure in ["steps", "examples", "train_loss", "eval", "reproducible"]:
            assert result[figure] == alone[figure]
        metrics = [(self.folder / each / "metrics.jsonl").read_text() for each in [out, "alone"]]
        assert metrics[0] == metrics[1]
        return result

    def train_through_kills(self, out, program, kills, lanes=1):
        """On two servers and two workers, which must run `program` to its end.

        `kills` has by step "worker", or a server's number; that one is then started again. At each
        such step the program makes the file `atSTEP`, and waits for `goSTEP`.
        """
        addresses = self.free_addresses(2)

        def server(shard, workers=1):
            place = ["--shard", shard, "--cluster", ",".join(addresses), "--out", out]
            return self.start(
                "server", *place, "--checkpoint-every", "0.05", "--min-workers", workers
            )

        servers = [server(0, workers=2), server(1)]
        join = ["worker", "--join", addresses[0], "--lanes", lanes, "--", *program, *kills]
        workers = [self.start(*join) for _ in range(2)]
        for step, which in kills.items():
            eventually((self.folder / f"at{step}").exists, f"step {step}")
            victim = workers.pop(0) if which == "worker" else servers[which]
            victim.process.kill()
            victim.wait()
            if which != "worker":
                servers[which] = server(which)
            (self.folder / f"go{step}").touch()
        assert {daemon.wait() for daemon in [*servers, *workers]} == {0}

    @staticmethod
    def free_addresses(count):
        # Few others use this loopback address, so the ports stay free once they are let go.
        sockets = [socket.create_server(("127.0.0.77", 0)) for _ in range(count)]
        addresses = ["{}:{}".format(*each.getsockname()) for each in sockets]
        for each in sockets:
            each.close()
        return addresses

    def own_mounts(self, script):
        """Runs `script` in a mount namespace. Returns the pid of a process that holds that."""
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
        if subprocess.run([*command, script], cwd=self.folder, check=False).returncode != 0:
            pytest.skip("this host does not let users make mount namespaces")
        holder = self.spawn([*command, f"{script} && echo ready && exec sleep {10 * TIMEOUT}"])
        holder.says("ready")
        return holder.process.pid

    def example_model(self, name):
        if name == "resnet50":
            return {"input": [3, 32, 32], "preset": {"name": "resnet50", "classes": 10}}
        return yaml.safe_load((self.examples / f"{name}.yaml").read_text())["model"]

    def save(self, **arrays):
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def write_job(self, **changes):
        """Batch norm and dropout on small images: 5 slices a step, and a short last batch."""
        random = np.random.default_rng(1)
        self.save(
            x=random.integers(0, 256, (203, 2, 8, 8), np.uint8),
            y=random.integers(0, 4, 203),
            eval_x=random.integers(0, 256, (1001, 2, 8, 8), np.uint8),
            eval_y=random.integers(0, 4, 1001),
        )
        layers = [
            {"conv": {"channels": 6, "kernel": 3, "padding": 1}},
            "batch_norm",
            "relu",
            {"max_pool": {"kernel": 2}},
            "flatten",
            {"dropout": {"rate": 0.25}},
            {"linear": {"features": 32}},
            "tanh",
            {"linear": {"features": 4}},
        ]
        job = {
            "seed": 1,
            "model": {"input": [2, 8, 8], "layers": layers},
            "loss": "cross_entropy",
            "data": {
                "train": {"inputs": "x.npy", "targets": "y.npy"},
                "eval": {"inputs": "eval_x.npy", "targets": "eval_y.npy"},
                "normalize": {"mean": [0.5, 0.4], "std": [0.3, 0.2]},
            },
            "batch": {"global": 40, "slice": 8},
            "optimizer": {"kind": "adamw", "lr": 0.01},
            "epochs": 3,
        }
        job = {key: value for key, value in (job | changes).items() if value is not None}
        (self.folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))


@pytest.fixture
def operator(monkeypatch):
    """Puts helm, kubectl and the others of tools/env/operator.yml on PATH."""
    monkeypatch.setenv("PATH", os.environ["TALLY_OPERATOR"], prepend=":")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one, so that what a test converts does not stay in the user's."""
    monkeypatch.setenv("TALLY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("s3") / "store") as running:
        yield running


@pytest.fixture
def bucket(store, cache, monkeypatch):
    """A folder of the test's own in a real S3 server. `bucket / NAME` is a URL."""
    from buckets import Folder  # Importing Arrow takes a while, and most tests do without.

    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    return Folder(store)


@pytest.fixture
def tally(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # Tests that want a GPU undo this.
    workspace = Workspace(tmp_path)
    workspace.write_job()
    yield workspace
    for daemon in workspace.daemons:
        daemon.process.kill()
        daemon.process.wait()


@pytest.fixture
def notebook(tally, monkeypatch):
    """Lets the Python client run jobs in this process, each with a tally of its own."""
    import tally as client  # Importing PyTorch takes seconds, and most tests do without.

    monkeypatch.chdir(tally.folder)
    monkeypatch.setenv("TALLY_PROGRAM", tally.program)
    # A loop that is left early fails its process at exit, and here that process is pytest.
    monkeypatch.setattr(client.Job, "_refuse_to_exit", lambda _: None)
    client.seed(1)


@pytest.fixture(scope="session")
def python():
    """A command that acts as `python`, but has PyTorch imported already."""
    yield from warm_python()


@pytest.fixture(scope="session")
def hf_python():
    """The same, with transformers too."""
    yield from warm_python("transformers.trainer")


def warm_python(*modules):
    script = Path(__file__).parent / "programs/warm_python.py"
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        settings = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        settings["WARM_MODULES"] = " ".join(modules)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [script, f"{folder}/socket"]
        with subprocess.Popen(
            [sys.executable, *command], env=os.environ | settings, **pipes
        ) as warm:
            assert warm.stdout.readline() == b"ready\n"
            yield [sys.executable, "-S", *command]


@pytest.fixture
def qemu_x86():
    """The start of a command that emulates the x86-64 processor whose name comes next."""
    if not os.environ.get("TALLY_QEMU"):
        pytest.skip("./dev test finds qemu-x86_64")
    return [os.environ["TALLY_QEMU"], "-cpu"]

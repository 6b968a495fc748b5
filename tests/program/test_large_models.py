"""Models that are larger than what any one server holds."""

import hashlib
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

MIB = 1 << 20


def write_job(tally, mebibytes):
    """Square layers of 16 MiB each."""
    random = np.random.default_rng(1)
    layers = [{"linear": {"features": 2048, "bias": False}}] * (mebibytes // 16)
    tally.write_job(
        model={"input": [2048], "layers": layers},
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}},
        batch={"global": 2, "slice": 2},
        optimizer={"kind": "sgd"},
        epochs=None,
        steps=1,
    )
    tally.save(x=random.normal(size=(4, 2048)).astype("f4"), y=np.arange(4))


def start_servers(tally, count, *flags):
    """Returns server 0's address once they wait for a worker."""
    addresses = tally.free_addresses(count)
    cluster = ["--cluster", ",".join(addresses), "--out", "run"]
    first = tally.start("server", "job.yaml", *cluster, *flags)
    for shard in range(1, count):
        tally.start("server", "--shard", shard, *cluster)
    first.says("parameters")

    def is_waiting():
        asking = tally.start("status", addresses[0], "--json")
        return asking.wait() == 0 and json.loads(asking.output)["waiting_for"] == "a worker"

    tally.eventually(is_waiting, "the first checkpoint")
    return addresses[0]


def digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def peaks(tally, servers):
    """The most that each has held, from the kernel."""
    running = [daemon.process for daemon in tally.daemons if daemon.process.poll() is None]
    assert len(running) == servers
    statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in running]
    return [int(status.split("VmHWM:")[1].split()[0]) << 10 for status in statuses]


@pytest.mark.parametrize("mebibytes", [256, pytest.param(2048, marks=pytest.mark.long)])
@pytest.mark.parametrize("source", ["seed", "file"])
def test_server_0_starts_and_exports_a_model_without_holding_it(tally, mebibytes, source):
    write_job(tally, mebibytes)
    wanted = tally.train("alone", "--set", "steps=0", "--lanes", 1)["digest"]
    from_file = ["--set", "model.init_from=alone/model.safetensors", "--set", "seed=9"]

    address = start_servers(tally, 8, *(from_file if source == "file" else []))
    tally.run("export", address, "export.safetensors")

    assert digest(tally.folder / "export.safetensors") == wanted
    first, *others = peaks(tally, 8)
    assert first < max(others) + 48 * MIB
    assert max(others) < (mebibytes // 8 + 64) * MIB


def test_a_client_that_stops_reading_makes_way_for_the_next_export(tally):
    write_job(tally, 128)
    address = start_servers(tally, 2)
    command = ["grpcurl", "-plaintext", "-max-time", "120", address, "tally.proto.Tally/Export"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as stalled:
        assert stalled.stdout.read(1) == b"{"
        step, _ = tally.export(address)
        rest = stalled.stdout.read()

    assert step == 0
    assert b"while others waited for it" in rest[-1000:]

"""A real S3 server, SeaweedFS, for the tests and the benchmarks."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

BUCKET, KEY_ID, SECRET = "test", "tester", "secret-that-no-log-may-show"
TIMEOUT = 120


def environment(endpoint: str) -> dict[str, str]:
    """No file of the user's is read, and the SDK does not ask the metadata address."""
    return {
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


def free_ports() -> Iterator[int]:
    """Below those that Linux gives to connections, so they stay free."""
    for port in random.SystemRandom().sample(range(20_000, 30_000), 1000):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


class Store:
    """It keeps its data in the new folder `folder`. `prefix` runs a command in another network."""

    def __init__(self, folder: Path, host: str = "127.0.0.1", prefix: Sequence[str] = ()) -> None:
        folder.mkdir()
        identity = {
            "name": KEY_ID,
            "actions": ["Admin", "Read", "Write", "List"],
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        }
        (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
        ports = free_ports()
        parts = ["master", "volume", "filer", "s3"]
        flags = {f"{part}.port{kind}": next(ports) for part in parts for kind in ["", ".grpc"]} | {
            "dir": folder,
            "ip": host,
            "ip.bind": host,
            "master.telemetry": "false",
            "master.peers": "none",
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
            "s3.config": folder / "identities.json",
            "s3.port.iceberg": 0,
        }
        weed = f"{os.environ['TALLY_OPERATOR']}/weed"
        command = [*prefix, weed, "server", "-s3", *(f"-{k}={v}" for k, v in flags.items())]
        self._folder, self._prefix = folder, prefix
        self.endpoint = f"{host}:{flags['s3.port']}"
        self.environment = environment(self.endpoint)
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
        deadline = time.monotonic() + TIMEOUT
        # Its second write stalls for some 13 s.
        while not all(self.put(key, folder / "identities.json") for key in ["first", "second"]):
            self._request("", "-X", "PUT")
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError((folder / "log").read_text())
            time.sleep(0.2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self._folder)

    def put(self, key: str, file: Path) -> bool:
        return self._request(key, "--upload-file", str(file))

    def _request(self, key: str, *flags: str) -> bool:
        command = [*self._prefix, "curl", "-sf", "--noproxy", "*", "--max-time", str(TIMEOUT)]
        command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", *flags]
        url = f"http://{self.endpoint}/{BUCKET}/{key}"
        return subprocess.run([*command, url], capture_output=True, check=False).returncode == 0

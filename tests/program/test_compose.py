"""The Compose file, as Compose reads it, with namespaces in place of a Docker engine."""

import json
import os

from containers import Runtime


def test_its_services_give_the_bytes_of_one_process(tally, operator):
    environment = os.environ | {"JOB_FOLDER": str(tally.folder), "JOB": "job.yaml"}
    file = tally.examples.parent / "deploy/compose.yaml"
    resolved = tally.output(
        "docker-compose", "-f", file, "config", "--format=json", env=environment
    )
    services = json.loads(resolved)["services"]
    runtime = Runtime(tally)
    runtime.name("server", "127.0.79.200")

    def start(name, *flags):
        mounts = []
        for volume in services[name]["volumes"]:
            source = tally.folder / volume["source"]
            source.mkdir(exist_ok=True)
            mounts.append((source, volume["target"], volume.get("read_only")))
        return runtime.start(["tally", *services[name]["command"], *flags], mounts, {}, "/")

    for _ in range(2):  # As at every `up`.
        assert start("certs").wait() == 0
    # It would listen on every interface, and here those are the host's.
    daemons = [start("server", "--listen=127.0.79.200:7070", "--min-workers=2")]
    daemons += [start("worker") for _ in range(services["worker"]["scale"])]
    assert [daemon.wait() for daemon in daemons] == [0, 0, 0]
    tally.train("alone")
    assert tally.model("state/run") == tally.model("alone")


def test_its_nodes_need_only_a_bucket(tally, operator, bucket):
    settings = {"JOB_FOLDER": str(tally.folder), "JOB": "job.yaml", "OUT": bucket / "run"}
    file = tally.examples.parent / "deploy/compose.nodes.yaml"
    resolved = tally.output(
        "docker-compose", "-f", file, "config", "--format=json", env=os.environ | settings
    )
    (service,) = json.loads(resolved)["services"].values()
    (volume,) = service["volumes"]
    mounts = [(volume["source"], volume["target"], volume["read_only"])]
    environment = {name: value for name, value in service["environment"].items() if value}
    # It would listen on every interface, and here those are the host's.
    command = [word.replace("0.0.0.0", "127.0.0.1") for word in service["command"]]
    command = ["tally", *command, f"--min-workers={service['scale']}"]
    runtime = Runtime(tally)
    nodes = [runtime.start(command, mounts, environment, "/") for _ in range(service["scale"])]
    assert [node.wait() for node in nodes] == [0, 0, 0]
    tally.train("alone")
    assert bucket.read("run/model.safetensors") == tally.model("alone")

"""`tally node`, on real processes that share only a bucket or a folder."""

import json
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import yaml

from tools.local_network import Network
from tools.local_s3 import BUCKET, Store

STAGES = Path(__file__).parent / "programs/two_stages.py"
QUICK = ["--lanes", 1, "--lease", "1s", "--checkpoint-every", "0.2s"]


def start(tally, out, *flags, servers=2):
    return tally.start("node", "job.yaml", "--out", out, "--servers", servers, *flags)


def digest_alone(tally, steps):
    return tally.train("alone", "--set", f"steps={steps}")["digest"]


def address_of(node):
    return node.says(r"listens on (?:\S+, as )?(\S+)")[1]


def await_status(tally, target, condition, what, *flags, prefix=()):
    def matching():
        asking = tally.spawn([*prefix, tally.program, "status", target, "--json", *flags])
        return asking.wait() == 0 and condition(status := json.loads(asking.output)) and status

    return tally.eventually(matching, what)


def holders(status):
    """By shard, while the job trains."""
    return [each["address"] for each in status["servers"]] if status["state"] == "training" else []


def test_nodes_that_are_lost_one_after_another_give_the_bytes_of_one_process(tally, monkeypatch):
    tally.write_job(epochs=1_000_000)
    tally.run("certs", "tls")
    out, tls = f"s3://{BUCKET}/run", ["--tls", tally.folder / "tls"]
    try:
        network = Network()
    except PermissionError as error:
        pytest.skip(str(error))
    with network, Store(tally.folder / "store", network.HUB, network.hub) as store:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        job = yaml.safe_load((tally.folder / "job.yaml").read_text())
        for split in (job["data"]["train"], job["data"]["eval"]):
            assert all(store.put(name, tally.folder / name) for name in split.values())
            split |= {key: f"s3://{BUCKET}/{name}" for key, name in split.items()}
        nodes = {}

        def add_node(*flags):
            host, prefix = network.add_host()
            (disk := tally.folder / f"host{host}").mkdir()
            (disk / "job.yaml").write_text(yaml.safe_dump(job))
            command = [*prefix, "env", f"TALLY_CACHE={disk}", tally.program, "node", "job.yaml"]
            command += ["--out", out, "--servers", 2, "--listen", "0.0.0.0:7070", *tls, *QUICK]
            node = tally.spawn([*command, *flags], cwd=disk)
            assert address_of(node) == f"10.78.0.{host}:7070"
            nodes[address_of(node)] = host, node

        def trains(after):
            def condition(status):
                alive = holders(status) and set(holders(status)) <= nodes.keys()
                return alive and status["checkpoint"] > after

            return await_status(tally, out, condition, "training", *tls, prefix=network.hub)

        def has_coordinator():
            return any("and the coordinator" in node.output for _, node in nodes.values())

        for _ in range(3):
            add_node()
        first_three, status = list(nodes), trains(after=0)
        while first_three:
            # Those that matter most go first.
            victim = next((a for a in holders(status) if a in first_three), first_three[0])
            first_three.remove(victim)
            host, node = nodes.pop(victim)
            network.cut_off(host)
            node.process.kill()
            node.wait()
            shutil.rmtree(tally.folder / f"host{host}")
            add_node()
            if victim == holders(status)[0]:  # Asking it would take ten seconds to fail.
                tally.eventually(has_coordinator, "a new coordinator")
            status = trains(after=status["step"])
        assert status["rollbacks"] >= 2

        stopped = tally.output(*network.hub, tally.program, "stop", out, *tls)
        assert [node.wait() for _, node in nodes.values()] == [0, 0, 0]
        steps = int(re.search(r"from step (\d+)", stopped)[1]) + 20
        add_node("--set", f"steps={steps}")
        _, last = list(nodes.values())[-1]
        assert last.wait() == 0
        assert "resuming from" in last.output
    assert f"sha256: {digest_alone(tally, steps)}" in last.output


@pytest.mark.parametrize("place", ["bucket", "folder"])
def test_a_coordinator_that_wakes_after_its_lease_changes_nothing(tally, bucket, place):
    def contents():
        if place == "bucket":
            return bucket.contents("run")
        run = tally.folder / "run"
        return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}

    def run_files():
        return {name: data for name, data in contents().items() if ".leases" not in str(name)}

    out = bucket / "run" if place == "bucket" else "run"
    tally.write_job(epochs=1_000_000)
    # It is nearly always in the middle of a checkpoint.
    sleeper = start(tally, out, "--lanes", 1, "--lease", "1s", "--checkpoint-every", 0)
    tally.advances(out)
    sleeper.process.send_signal(signal.SIGSTOP)
    successor = start(tally, out, *QUICK)
    successor.says("rolled back")
    tally.advances(out)
    tally.run("stop", out)
    assert successor.wait() == 0

    before = run_files()
    sleeper.process.send_signal(signal.SIGCONT)
    assert sleeper.wait() == 0
    assert "another node has taken shard 0" in sleeper.output
    assert run_files() == before
    steps, model = tally.export(out)
    digest_alone(tally, steps)
    assert model == tally.model("alone")


@pytest.mark.parametrize("seconds", [0, pytest.param(60, marks=pytest.mark.long)])
def test_while_the_store_is_away_the_status_says_so_and_nothing_is_lost(tally, bucket, seconds):
    tally.write_job(epochs=1_000_000)
    out = bucket / "run"
    nodes = [start(tally, out, "--lanes", 1, "--checkpoint-every", "0.2s") for _ in range(2)]
    before = await_status(tally, out, lambda s: len(set(holders(s))) == 2, "two holders")
    (tally.folder / "token").write_bytes(bucket.read("run/.leases/token"))
    first = [holders(before)[0], "--token-file", "token"]

    bucket.store.process.send_signal(signal.SIGSTOP)
    try:
        away = await_status(tally, first[0], lambda s: s["waiting_for"], "trouble", *first[1:])
        assert away["waiting_for"].startswith("the store (")
        time.sleep(seconds)
        assert "waiting for the store" in tally.run("status", *first)
    finally:
        bucket.store.process.send_signal(signal.SIGCONT)

    after = await_status(
        tally, out, lambda s: holders(s) and s["checkpoint"] > away["step"], "a checkpoint"
    )
    assert (holders(after), after["rollbacks"]) == (holders(before), before["rollbacks"])
    tally.run("stop", out)
    assert [node.wait() for node in nodes] == [0, 0]
    steps, model = tally.export(out)
    digest_alone(tally, steps)
    assert model == tally.model("alone")


def test_shards_move_to_a_newcomer_and_from_a_node_that_is_told_to_exit_without_a_rollback(tally):
    tally.write_job(epochs=1_000_000)
    first = start(tally, "run", "--lanes", 1)
    alone = await_status(tally, "run", holders, "training")
    assert holders(alone) == [address_of(first)] * 2
    second = start(tally, "run", "--lanes", 1)
    both = [address_of(first), address_of(second)]
    await_status(tally, "run", lambda s: holders(s) == both, "a shard on each")

    join = ["node", "job.yaml", "--out", "run", "--lease", "0.5s", "--servers"]
    assert "--servers 3, but the job's nodes have 2" in tally.run(*join, 3, code=2)
    assert "runs another job" in tally.run(*join, 2, "--set", "seed=2", code=2)
    assert "another tally is running" in tally.run("train", "job.yaml", "--out", "run", code=2)

    first.process.terminate()
    assert first.wait() == -signal.SIGTERM
    moved = await_status(tally, "run", lambda s: holders(s) == both[1:] * 2, "a handover")
    assert moved["rollbacks"] == 0
    tally.run("stop", "run")
    assert second.wait() == 0
    tally.assert_ends_as_one_process("run")


def test_a_program_of_several_jobs_outlives_the_node_that_began_it(tally, bucket, python):
    program = ["--", *python, STAGES, "redraw=1"]
    tally.run("train", "--out", "alone", "--lanes", 1, *program, "save=alone.saved")

    def node():
        flags = ["--out", bucket / "run", "--servers", 2, *QUICK]
        return tally.start("node", *flags, *program, "wait=all2", "save=nodes.saved")

    first = node()
    tally.eventually((tally.folder / "waiting").exists, "the last job")
    first.process.kill()
    (tally.folder / "go").touch()
    others = [node(), node()]
    assert [each.wait() for each in others] == [0, 0]
    assert "rolled back" in others[0].output + others[1].output
    for name in ["model.safetensors", "stage-2/model.safetensors", "stage-3/model.safetensors"]:
        assert bucket.read(f"run/{name}") == (tally.folder / "alone" / name).read_bytes()
    saved = [(tally.folder / f"{each}.saved").read_bytes() for each in ["nodes", "alone"]]
    assert saved[0] == saved[1]


def test_every_node_prints_the_result_and_one_that_comes_later_trains_nothing(tally, bucket):
    nodes = [start(tally, bucket / "run", "--min-workers", 3, "--lanes", 1) for _ in range(3)]
    assert [node.wait() for node in nodes] == [0, 0, 0]
    late = start(tally, bucket / "run")
    assert late.wait() == 0
    assert "already holds this job's result" in late.output
    digest = tally.train("alone")["digest"]
    assert all(f"sha256: {digest}" in node.output for node in [*nodes, late])
    for name in ["model.safetensors", "metrics.jsonl"]:
        assert bucket.read(f"run/{name}") == (tally.folder / "alone" / name).read_bytes()


def test_a_node_is_closed_to_others_unless_it_is_told_otherwise(tally):
    def refusal(*flags):
        return tally.run("node", "job.yaml", "--out", "run", *flags, code=2)

    assert "--tls" in refusal("--listen", "0.0.0.0:0")
    assert "--tls" in refusal("--advertise", "node7")
    assert "--lease" in refusal("--lease", "0")
    assert "either" in refusal("--", sys.executable, "train.py")
    assert not (tally.folder / "run").exists()

    tally.write_job(epochs=1_000_000)
    node = start(tally, "run", servers=1)
    assert address_of(node).startswith("127.0.0.1:")
    tally.advances("run")
    assert "token" in tally.run("status", address_of(node), code=2)
    assert (tally.folder / "run/.leases/token").stat().st_mode & 0o077 == 0
    worker = tally.start("worker", "--join", "run", "--lanes", 1)
    worker.says("joined")
    tally.run("stop", "run")
    assert [node.wait(), worker.wait()] == [0, 0]


def test_nodes_keep_out_of_a_folder_that_is_locked_or_no_runs(tally):
    tally.write_job(epochs=1_000_000)
    tally.start("train", "job.yaml", "--out", "run").says("parameters")
    assert "another tally is running" in tally.run("node", "job.yaml", "--out", "run", code=2)
    assert "is not from a run" in tally.run("node", "job.yaml", "--out", ".", code=2)
    assert not list(tally.folder.rglob(".leases"))

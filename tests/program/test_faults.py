"""Real daemons that are killed, frozen and evicted, in endless jobs whose end nothing races."""

import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

UNFUSED = Path(__file__).resolve().parents[2] / "bazel-bin/tests/support/unfused_fma.so"
FAULTY_HOST = {"TALLY_CPU_ISA": "plain", "LD_PRELOAD": str(UNFUSED), "CUDA_VISIBLE_DEVICES": ""}
ROUNDS_DIFFERENTLY = {"env": os.environ | FAULTY_HOST}


class Cluster:
    """Two servers, each with a folder of its own, and some workers."""

    def __init__(self, tally, workers=2, every="0.2s"):
        tally.write_job(epochs=1_000_000)
        self.tally = tally
        self.address, second = tally.free_addresses(2)
        server = ["server", "--cluster", f"{self.address},{second}", "--checkpoint-every", every]
        self.commands = {
            "server 0": [*server, "job.yaml", "--out", "run"],
            "server 1": [*server, "--shard", 1, "--out", "second"],
        }
        for number in range(workers):
            self.commands[f"worker {number}"] = ["worker", "--join", self.address, "--lanes", 1]
        self.daemons = {}
        for name in self.commands:
            self.start(name)
        self.advances()

    def start(self, name):
        self.daemons[name] = self.tally.start(*self.commands[name])

    def strike(self, name, blow):
        """Returns how it ended, unless it is only frozen."""
        self.daemons[name].process.send_signal(blow)
        return None if blow in (signal.SIGSTOP, signal.SIGCONT) else self.daemons[name].wait()

    def advances(self):
        self.tally.advances(self.address)

    def status(self):
        return self.tally.status(self.address)

    def waits_for(self, what):
        self.tally.eventually(lambda: what in self.status()["waiting_for"], what)

    def stop_and_compare(self):
        self.advances()
        self.tally.eventually(
            lambda: (
                sum(worker["connected"] for worker in self.status()["workers"])
                == len(self.daemons) - 2
            ),
            "all workers",
        )
        self.tally.run("stop", self.address)
        assert {daemon.wait() for daemon in self.daemons.values()} == {0}
        folder = self.tally.folder
        shutil.copytree(
            folder / "second/checkpoints", folder / "run/checkpoints", dirs_exist_ok=True
        )
        return self.tally.assert_ends_as_one_process("run")


@pytest.mark.parametrize("seed", [1, 2])
def test_every_signal_to_every_kind_of_daemon_changes_no_byte(tally, seed):
    cluster = Cluster(tally, workers=3)
    blows = [
        (name, blow)
        for name in ["server 0", "server 1", "worker 0", "worker 2"]
        for blow in [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM]
    ]
    dice = random.Random(seed)
    dice.shuffle(blows)
    for name, blow in blows:
        if blow == signal.SIGSTOP:
            cluster.strike(name, blow)
            time.sleep(dice.choice([0.1, 1.5]))
            cluster.strike(name, signal.SIGCONT)
        else:
            assert cluster.strike(name, blow) == -blow
            cluster.start(name)
        if dice.random() < 0.7:  # Otherwise the next lands on a cluster that is still recovering.
            cluster.advances()
    assert cluster.stop_and_compare()["rollbacks"] > 0


def test_the_job_goes_on_without_a_frozen_worker_and_takes_it_back(tally):
    cluster = Cluster(tally)
    tally.eventually(
        lambda: [w["share"] > 0 for w in cluster.status()["workers"]] == [True] * 2, "shares"
    )
    cluster.strike("worker 0", signal.SIGSTOP)
    cluster.advances()
    frozen = f"pid {cluster.daemons['worker 0'].process.pid}"
    (worker,) = (w for w in cluster.status()["workers"] if w["name"].endswith(frozen))
    assert (worker["benched"], worker["share"]) == (True, 0)
    cluster.strike("worker 0", signal.SIGCONT)
    cluster.daemons["server 0"].says("gets slices again")
    assert cluster.stop_and_compare()["rollbacks"] == 0


def test_sigterm_loses_no_step_on_a_server_and_is_a_failure_for_a_worker(tally):
    cluster = Cluster(tally, every="1h")
    assert cluster.strike("worker 0", signal.SIGTERM) == -signal.SIGTERM
    cluster.start("worker 0")
    for name in ["server 1", "server 0"]:
        cluster.advances()
        step = cluster.status()["step"]
        assert cluster.strike(name, signal.SIGTERM) == -signal.SIGTERM
        cluster.start(name)
        cluster.advances()
        assert cluster.status()["checkpoint"] >= step
    assert cluster.stop_and_compare()["rollbacks"] == 0


def test_status_explains_a_job_that_stands_still(tally):
    cluster = Cluster(tally, workers=1)
    tally.eventually(lambda: cluster.status()["workers"][0]["examples_per_second"], "a rate")
    status = cluster.status()
    assert "cpu, arithmetic 1" in status["workers"][0]["class"]
    assert all(server["memory"] > server["bytes"] > 0 for server in status["servers"])

    cluster.strike("worker 0", signal.SIGSTOP)
    cluster.waits_for("from worker 1")
    cluster.strike("worker 0", signal.SIGKILL)
    cluster.waits_for("a worker")
    cluster.strike("server 1", signal.SIGSTOP)
    cluster.waits_for("server 1, silent for")
    cluster.strike("server 1", signal.SIGKILL)
    tally.eventually(lambda: "lost the link to server 1" in tally.run("status", "run"), "the event")


@pytest.mark.parametrize(("name", "folder"), [("server 0", "run"), ("server 1", "second")])
def test_a_server_that_restarts_with_an_empty_folder_is_an_error(tally, name, folder):
    cluster = Cluster(tally)
    cluster.strike(name, signal.SIGKILL)
    shutil.rmtree(tally.folder / folder)
    cluster.start(name)
    first = cluster.daemons["server 0"]
    assert first.wait() == 1
    first.says("had no checkpoint of it" if name == "server 0" else "there is no older one")
    assert not (tally.folder / "run/model.safetensors").exists()


def test_a_server_that_comes_back_at_a_new_ip_under_its_old_name_is_found(tally):
    tally.write_job(epochs=1_000_000)
    hosts = tally.folder / "hosts"
    hosts.touch()
    (tally.folder / "resolv.conf").write_text("nameserver 127.0.0.77\n")
    holder = tally.own_mounts("mount -B hosts /etc/hosts && mount -B resolv.conf /etc/resolv.conf")
    port = tally.free_addresses(1)[0].split(":")[1]
    enter = ["nsenter", "--target", holder, "--user", "--mount", "--preserve-credentials"]
    worker = None
    for ip in ["127.0.0.77", "127.0.0.78"]:
        hosts.write_text(f"{ip} first.test\n")
        server = tally.start("server", "job.yaml", "--cluster", f"{ip}:{port}", "--out", "run")
        patience = "--patience=20s"  # Less than gRPC by itself would keep the old answer.
        worker = worker or tally.spawn(
            [
                *enter,
                tally.program,
                "worker",
                "--join",
                f"first.test:{port}",
                "--insecure",
                patience,
            ]
        )
        server.says("joined")
        tally.advances(f"{ip}:{port}")
        server.process.kill()
        server.wait()
    assert worker.process.poll() is None


def test_a_worker_follows_the_folder_to_a_server_at_a_new_port(tally):
    tally.write_job(epochs=1_000_000)
    worker = tally.start("worker", "--join", "run")
    first, _ = tally.start_server(at="127.0.0.1:0")
    tally.advances("run")
    first.process.kill()
    first.wait()
    tally.start_server(at="127.0.0.1:0")
    tally.advances("run")
    tally.run("stop", "run")
    assert worker.wait() == 0


def test_a_worker_of_another_class_gets_a_warning_and_the_run_is_not_reproducible(tally):
    server, address = tally.start_server("--min-workers", 2, "--linger", 0)
    tally.start("worker", "--join", address)
    tally.start("worker", "--join", address, **ROUNDS_DIFFERENTLY)
    assert server.wait() == 0
    server.says("warning: worker . .* rounds differently")
    assert not tally.result("run")["reproducible"]
    assert "cannot check" in tally.run("verify", "run", code=1)


def test_a_job_that_requires_its_class_refuses_such_a_worker(tally):
    tally.write_job(reproducible="require")
    server, address = tally.start_server("--min-workers", 2, "--linger", 0)
    tally.start("worker", "--join", address)
    server.says("joined")
    assert "reproducible: require" in tally.run(
        "worker", "--join", address, code=1, **ROUNDS_DIFFERENTLY
    )
    tally.start("worker", "--join", address)
    assert server.wait() == 0
    assert tally.result("run")["reproducible"]


def test_on_another_class_verify_cannot_check_and_a_resume_is_not_reproducible(tally):
    tally.train("run")
    output = tally.run("verify", "run", code=1, **ROUNDS_DIFFERENTLY)
    assert "cannot check this run: its class is" in output
    tally.run("train", "job.yaml", "--out", "run", "--set", "epochs=4", **ROUNDS_DIFFERENTLY)
    assert not tally.result("run")["reproducible"]

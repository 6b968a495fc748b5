"""A local cluster: `tally train --servers S --workers W`, and what becomes of its children."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

CLUSTER = ["--out", "run", "--servers", 2, "--workers", 2]


def children_of(launcher):
    pid = launcher.process.pid
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def kill_child(launcher, arguments):
    """Returns whether one had these arguments."""
    for pid in children_of(launcher):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if arguments in Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "):
                os.kill(int(pid), signal.SIGKILL)
                return True
    return False


def start_endless_cluster(tally, *flags):
    tally.write_job(epochs=1_000_000)
    launcher = tally.start("train", "job.yaml", *CLUSTER, *flags, start_new_session=True)
    launcher.says("epoch|lanes usable")
    tally.advances("run")
    children = children_of(launcher)
    assert len(children) == 4
    return launcher, children


def test_ctrl_c_takes_a_checkpoint_and_leaves_no_child_behind(tally):
    launcher, children = start_endless_cluster(tally)
    os.killpg(launcher.process.pid, signal.SIGINT)
    assert launcher.wait() == -signal.SIGINT
    assert not any(map(is_running, children))
    status = tally.status("run")
    assert (status["state"], status["checkpoint"]) == ("stopped", status["step"])
    assert tally.assert_ends_as_one_process("run")["rollbacks"] == 0


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGKILL])
def test_children_die_with_the_launcher(tally, blow):
    launcher, children = start_endless_cluster(tally)
    launcher.process.send_signal(blow)
    assert launcher.wait() == -blow
    tally.eventually(lambda: not any(map(is_running, children)), "the children to end")


@pytest.mark.parametrize(
    ("wrapper", "cluster"),
    [("", []), ("", ["--servers", 1, "--workers", 1]), ("timeout 300", [])],
    ids=["alone", "cluster", "in_another_group"],
)
def test_a_wrapped_program_and_its_loader_die_with_the_launcher(tally, wrapper, cluster):
    program = Path(__file__).parent / "programs/long_slice.py"
    (tally.folder / "start.sh").write_text(f"{wrapper} '{sys.executable}' '{program}'\necho done\n")
    launcher = tally.start("train", "--lanes", 1, *cluster, "--", "bash", "start.sh")
    (ready,) = tally.eventually(lambda: list(tally.folder.glob("*.ready")), "the slice")
    processes = ready.read_text().split()
    assert all(map(is_running, processes))
    launcher.process.kill()
    tally.eventually(lambda: not any(map(is_running, processes)), "the program to end")


def test_children_that_die_are_started_again(tally):
    launcher, _ = start_endless_cluster(tally, "--checkpoint-every", "0.1s")
    for arguments, name in [
        ("--shard 1", "server-1"),
        (" --join ", "worker-."),
        ("--shard 0", "server-0"),
    ]:
        assert kill_child(launcher, arguments)
        launcher.says(f"{name} was ended by a signal .*; starting it again")
        tally.advances("run")
    tally.run("stop", "run")
    assert launcher.wait() == 0
    assert tally.assert_ends_as_one_process("run")["rollbacks"] == 2


def test_it_gives_up_on_a_child_that_keeps_dying(tally):
    launcher, _ = start_endless_cluster(tally, "--checkpoint-every", "1h")

    def has_given_up():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            kill_child(launcher, "--shard 1")
        return launcher.process.poll() is not None

    tally.eventually(has_given_up, "the launcher to give up")
    assert launcher.wait() == 1
    assert "gave up on server-1, which died 5 times" in launcher.output


def test_a_second_cluster_on_a_folder_in_use_leaves_the_first_alone(tally):
    start_endless_cluster(tally)
    assert "another tally is running" in tally.run("train", "job.yaml", *CLUSTER, code=2)
    assert len(tally.status("run")["workers"]) == 2
    assert "listens" in (tally.folder / "run/logs/server-1.log").read_text()


def test_a_token_that_can_be_read_only_once_reaches_every_daemon(tally):
    command = '"$0" train job.yaml --out run --servers 2 --token-file <(echo secret)'
    tally.output("bash", "-c", command, tally.program)
    assert tally.result("run")["steps"] == 18

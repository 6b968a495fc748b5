"""The batch script, with stand-ins for srun and scontrol, and loopback addresses as its nodes."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

STAND_INS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; echo "$$ $*" >>steps; exec "$@"',
    "scontrol": """case $1 in show) tr , '\\n' <<<"$3" ;; *) echo "$*" >>asked ;; esac""",
}


@pytest.fixture
def sbatch(tally):
    programs = tally.folder / "bin"
    programs.mkdir()
    (programs / "tally").symlink_to(tally.program)
    for name, script in STAND_INS.items():
        (programs / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (programs / name).chmod(0o755)
    batches = []

    def start(*arguments, nodes="127.0.0.1,127.0.0.2", servers=2, script="tally"):
        environment = os.environ | {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NODELIST": nodes,
            "TALLY_SERVERS": str(servers),
        }
        script = tally.examples.parent / f"deploy/{script}.sbatch"
        batches.append(tally.spawn([script, *arguments], env=environment, start_new_session=True))
        return batches[-1]

    yield start
    for batch in batches:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(batch.process.pid, signal.SIGKILL)


def test_a_job_survives_a_killed_server_and_a_requeue_onto_other_nodes(tally, sbatch):
    tally.write_job(epochs=1_000_000)
    batch = sbatch("shared run", "job.yaml")
    tls = ["--tls", "shared run/tls"]
    tally.advances("shared run", *tls)
    steps = (tally.folder / "steps").read_text().splitlines()
    os.kill(int(next(each for each in steps if "--shard=1" in each).split()[0]), signal.SIGKILL)
    batch.says("rolled back")
    tally.advances("shared run", *tls)

    batch.process.send_signal(signal.SIGUSR1)
    batch.wait()
    assert (tally.folder / "asked").read_text() == "requeue 7\n"
    batch.says("stopped; run the same command")
    length = ["--set", f"steps={tally.status('shared run')['step'] + 50}"]
    again = sbatch("shared run", "job.yaml", *length, nodes="127.0.0.3", servers=3)
    assert again.wait() == 0, again.output
    assert "resuming from" in again.output
    tally.train("alone", *length)
    assert tally.model("shared run") == tally.model("alone")


def test_a_program_may_finish_after_its_job(tally, sbatch):
    program = [sys.executable, Path(__file__).parent / "programs/awkward.py", "save=saved.json"]
    assert sbatch("run", "--", *program, nodes="127.0.0.1", servers=1).wait() == 0
    assert (tally.folder / "saved.json").exists()


def test_a_wrong_job_fails_the_batch_at_once(sbatch):
    batch = sbatch("run", "absent.yaml")
    assert batch.wait() == 2
    assert "absent.yaml" in batch.output
    assert sbatch("run").wait() == 2


def test_nodes_that_share_only_a_bucket_are_requeued_onto_others(tally, sbatch, bucket):
    tally.write_job(epochs=1_000_000)
    batch = sbatch(bucket / "run", "job.yaml", "--servers=2", "--lanes=1", script="nodes")
    batch.says("epoch")
    batch.process.send_signal(signal.SIGUSR1)
    batch.wait()
    assert (tally.folder / "asked").read_text() == "requeue 7\n"
    length = ["--set", f"steps={tally.status(bucket / 'run')['step'] + 50}"]
    again = sbatch(bucket / "run", "job.yaml", *length, nodes="127.0.0.3", script="nodes")
    assert again.wait() == 0, again.output
    assert "resuming from" in again.output
    tally.train("alone", *length)
    assert bucket.read("run/model.safetensors") == tally.model("alone")
    assert sbatch(bucket / "run", "absent.yaml", script="nodes").wait() == 2

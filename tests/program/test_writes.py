"""A run writes only into the folder that it has locked, and no failed write passes for success."""

import contextlib
import itertools
import re
import resource
import shutil
import signal
import stat
from pathlib import Path

import pytest

TRAIN = ["train", "job.yaml", "--out", "run"]
MODES = pytest.mark.parametrize("mode", [[], ["--servers", 2, "--workers", 1]], ids=["one", "2x1"])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def start_endless(tally, *flags):
    job = tally.start(*TRAIN, "--set", "epochs=1000000", "--checkpoint-every", "0.1s", *flags)
    tally.advances("run", steps=1)
    return job


@MODES
def test_a_run_keeps_to_its_folder_when_that_is_moved(tally, mode):
    first = start_endless(tally, *mode)
    (tally.folder / "run").rename(tally.folder / "moved")
    tally.train("run", "--set", "seed=2")
    second = contents(tally.folder / "run")
    before = tally.status("moved")["checkpoint"]
    tally.eventually(lambda: tally.status("moved")["checkpoint"] > before, "a checkpoint")
    tally.run("stop", "moved")
    assert first.wait() == 0
    assert contents(tally.folder / "run") == second
    assert (tally.folder / "moved/report.html").exists()
    assert not (tally.folder / "moved/address").exists()
    tally.assert_ends_as_one_process("moved")


def test_a_run_that_ends_in_a_moved_folder_says_where_its_model_is(tally):
    tally.write_job(sweep={"grid": {"seed": [1, 2]}})
    first, address = tally.start_server("--linger", 0)
    (tally.folder / "run").rename(tally.folder / "moved")
    tally.train("run", "--set", "epochs=1")
    second = contents(tally.folder / "run")
    tally.run("worker", "--join", address)
    assert first.wait() == 0
    assert f"model: {tally.folder}/moved/model.safetensors" in first.output
    assert tally.train("alone")["digest"] in first.output
    assert tally.model("moved") == tally.model("alone")
    assert contents(tally.folder / "run") == second


def test_a_local_cluster_starts_no_daemon_in_a_folder_that_is_not_its_own(tally):
    first = start_endless(tally, "--workers", 1)
    worker = int(tally.status("run")["workers"][0]["name"].split()[-1])
    (tally.folder / "run").rename(tally.folder / "moved")
    tally.output("sh", "-c", f"kill -9 {worker}")
    assert first.wait() == 1
    assert "run has been moved or deleted" in first.output
    assert not (tally.folder / "run").exists()


@pytest.mark.parametrize("only_its_files", [False, True], ids=["folder", "files"])
def test_a_run_whose_folder_is_deleted_stops_and_leaves_the_next_alone(tally, only_its_files):
    first = start_endless(tally)
    first.process.send_signal(signal.SIGSTOP)
    tasks = Path(f"/proc/{first.process.pid}/task")
    tally.eventually(
        lambda: all(") T" in path.read_text() for path in tasks.glob("*/stat")), "a standstill"
    )
    for path in (tally.folder / "run").iterdir() if only_its_files else [tally.folder / "run"]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    tally.train("run", "--set", "seed=2")
    model = tally.model("run"), tally.status("run")
    first.process.send_signal(signal.SIGCONT)
    assert first.wait() == 1
    assert "was deleted while the job ran" in first.output
    assert (tally.model("run"), tally.status("run")) == model


def limit_files(job, size):
    resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_stop_is_refused_while_the_disk_is_full(tally):
    (tally.folder / "disk").mkdir()
    holder = tally.own_mounts("mount -t tmpfs -o size=16m none disk")
    (tally.folder / "small").symlink_to(f"/proc/{holder}/root{tally.folder}/disk")
    tally.write_job(epochs=1_000_000)
    job = tally.start("train", "job.yaml", "--out", "small/run", "--checkpoint-every", "1h")
    tally.advances("small/run")
    filler = tally.folder / "small/filler"
    with filler.open("wb", buffering=0) as file, contextlib.suppress(OSError):
        file.writelines(itertools.repeat(bytes(4096)))
    # Metrics that fail may free a little room, but not as much as a checkpoint takes.
    tally.eventually(lambda: "the lines will be written" in job.output, "the metrics to fail")
    with filler.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        file.writelines(itertools.repeat(bytes(4096)))

    output = tally.run("stop", "small/run", code=1)
    assert re.search("trains on.*No space left.*--force.*after step 0", output)
    tally.advances("small/run")
    filler.unlink()
    assert "without" not in tally.run("stop", "small/run")
    assert job.wait() == 0
    assert tally.status("small/run")["checkpoint"] == tally.status("small/run")["step"] > 0
    assert tally.assert_ends_as_one_process("small/run")["rollbacks"] == 0


@pytest.mark.parametrize(
    "blow", [signal.SIGINT, signal.SIGTERM, None], ids=["int", "term", "force"]
)
def test_an_end_without_a_checkpoint_says_what_is_lost(tally, blow):
    tally.write_job(epochs=1_000_000)
    job = tally.start(*TRAIN, "--checkpoint-every", "1h")
    tally.advances("run")
    limit_files(job, 30_000)  # A checkpoint has more.
    if blow:
        job.process.send_signal(blow)
    else:
        assert re.search(r"which loses \d+ steps.* step 0", tally.run("stop", "run", "--force"))
    assert job.wait() == (-blow if blow else 0)
    lost = job.says(r"stopped without a checkpoint.*too large.*loses (\d+) steps.*from step 0")
    assert int(lost[1]) >= 10


@MODES
def test_a_limit_on_the_size_of_files_is_an_error_that_says_so(tally, mode):
    output = tally.output("prlimit", "--fsize=4000", tally.program, *TRAIN, *mode, code=1)
    assert re.search(r"tally: .*run/checkpoints/.*too large \(see ulimit -f\)", output)
    assert tally.train("run")["digest"] == tally.train("alone")["digest"]


def test_output_into_a_full_disk_is_an_error(tally):
    commands = [
        TRAIN,
        TRAIN,
        ["status", "run", "--json"],
        ["status", "run", "--watch"],
        ["predict", "run", "x.npy"],
        ["verify", "run"],
        ["stop", "run"],
        ["check", "job.yaml"],
        ["completion", "bash"],
        ["--help"],
    ]
    with Path("/dev/full").open("w") as full:
        for command in commands:
            assert "cannot write to standard output" in tally.run(*command, stdout=full, code=1)
        tally.write_job(epochs=1_000_000)
        tally.start("train", "job.yaml", "--out", "live")
        tally.advances("live", steps=1)
        assert "standard output" in tally.run("status", "live", "--watch", stdout=full, code=1)


def test_a_file_that_cannot_be_written_whole_is_not_left_behind(tally):
    tally.train("run")
    for command in [["export", "run", "out"], ["predict", "run", "eval_x.npy", "--out", "out"]]:
        assert "too large" in tally.output(
            "prlimit", "--fsize=999", tally.program, *command, code=1
        )
        assert not list(tally.folder.glob("out*"))
        tally.output("mkfifo", "out")
        assert "give the name of a file" in tally.run(*command, code=2)
        assert stat.S_ISFIFO((tally.folder / "out").stat().st_mode)
        (tally.folder / "out").unlink()


def test_a_trace_that_is_cut_short_says_so(tally):
    flags = ["--trace", "trace.json", "--set", "epochs=40"]
    output = tally.output("prlimit", "--fsize=100000", tally.program, *TRAIN, *flags)
    assert output.count("cannot write trace.json") == 1


def test_a_name_that_promises_another_format_is_refused(tally):
    tally.train("run")
    for name in ["m.tflite", "m.pt", "m.PTH"]:
        assert "name it m.safetensors" in tally.run("export", "run", name, code=2)
    assert "name it m.csv" in tally.run("predict", "run", "x.npy", "--out", "m.xlsx", code=2)
    assert not list(tally.folder.glob("m.*"))
    tally.run("export", "run", "m.step18")
    assert (tally.folder / "m.step18").read_bytes() == tally.model("run")

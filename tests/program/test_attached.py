"""PyTorch programs as the lanes of real workers."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from bits import bits
from PIL import Image
from safetensors.numpy import load

PROGRAMS = Path(__file__).parent / "programs"
AWKWARD = ["--", sys.executable, PROGRAMS / "awkward.py"]
AS_IF_ON_GPU = ["--", sys.executable, PROGRAMS / "as_if_on_gpu.py"]


def outputs(tally, out):
    """The model, the metrics, and what the main lane has saved under the name of its run."""
    saved = json.loads((tally.folder / f"{out}.json").read_text())
    metrics = (tally.folder / out / "metrics.jsonl").read_text()
    assert saved["history"] == [json.loads(line) for line in metrics.splitlines()]
    for name, array in load(tally.model(out)).items():
        assert bits(np.array(saved["state"][name], float)) == bits(array.astype(float))
    return tally.model(out), metrics, saved


def calls(tally, method):
    """How often as_if_on_gpu.py has seen it, in all lanes."""
    return len(list(tally.folder.glob(f"calls/{method}.*")))


def test_the_same_bytes_on_any_lanes_and_through_every_fault(tally):
    one = tally.run("train", "--out", "one", "--lanes", 1, *AWKWARD, "save=one.json")
    wanted = outputs(tally, "one")
    assert tally.result("one")["reproducible"], one

    two = tally.run("train", "--out", "two", "--lanes", 2, *AWKWARD, "save=two.json", "loaders=2")
    assert two.count("preamble") == 1
    assert outputs(tally, "two") == wanted

    addresses = ",".join(tally.free_addresses(2))

    def server(shard):
        place = ["--shard", shard, "--cluster", addresses, "--out", "many"]
        return tally.start("server", *place, "--checkpoint-every", "0.1", "--min-workers", 2)

    def reaches(step):
        tally.eventually((tally.folder / f"at{step}").exists, f"step {step}")

    servers = [server(0), server(1)]
    servers[0].says("listens on")
    assert "program registers" in tally.eventually(
        lambda: (tally.folder / "many/address").exists() and tally.run("status", "many"), "a status"
    )
    faults = ["crash=2", "throw=4", "wait=7,11,15", "save=many.json"]
    workers = [
        tally.start("worker", "--join", "many", "--lanes", 1, *AWKWARD, *faults) for _ in range(3)
    ]
    reaches(7)
    tally.eventually(lambda: servers[0].output.count("joined with") == 3, "all workers")
    workers[0].process.kill()
    (tally.folder / "go7").touch()
    for shard, step in [(1, 11), (0, 15)]:
        reaches(step)
        servers[shard].process.kill()
        servers[shard].wait()
        servers[shard] = server(shard)
        (tally.folder / f"go{step}").touch()
    assert [daemon.wait() for daemon in servers + workers[1:]] == [0] * 4
    assert outputs(tally, "many") == wanted
    result = tally.result("many")
    assert result["reproducible"]
    assert result["rollbacks"] >= 1
    logs = "".join(worker.output for worker in workers)
    assert "it was ended by a signal (Killed); starting it again" in logs
    assert "KeyError: 'throw'; starting it again" in logs


def test_a_local_cluster_and_plain_python_agree_whatever_the_threads(tally, monkeypatch):
    flags = ["--servers", 2, "--workers", 2, "--lane-timeout", 2]
    output = tally.run("train", *flags, *AWKWARD, "save=runs/awkward.json", "hang=3")
    assert output.count("preamble") in {1, 2}  # The main lane may be the one that hung.
    logs = "".join(path.read_text() for path in (tally.folder / "runs/awkward/logs").iterdir())
    assert "it hangs; starting it again" in logs
    wanted = outputs(tally, "runs/awkward")

    (tally.folder / "runs").rename(tally.folder / "before")
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    plain = tally.spawn([*AWKWARD[1:], "save=runs/awkward.json"])
    assert plain.wait() == 0, plain.output
    assert outputs(tally, "runs/awkward") == wanted


def test_an_exception_that_repeats_stops_the_job_and_is_shown_once(tally):
    output = tally.run("train", "--workers", 2, *AWKWARD, "fail=2", code=1)
    assert output.count("Traceback") == output.count("ValueError: a lasting mistake") == 1
    assert re.search(r"keeps failing in slice \d of step 3", output)


def test_mistakes_around_the_loop_are_named(tally):
    def train(*words, code):
        return tally.run("train", "--lanes", 1, *words, code=code)

    assert "in place of break" in train(*AWKWARD, "leave=1", code=2)
    output = train(*AWKWARD, "spoil=1", "epochs=1", code=1)
    assert "the job is done" in output
    assert output.count("OSError: the disk is full") == 1
    assert "cannot run 'no-such-program'" in train("--", "no-such-program", code=2)
    assert "never began a loop" in train("--", "true", code=2)
    assert "said:\n  oops" in train(
        "--show-output", "none", "--", "sh", "-c", "echo oops >&2; exit 3", code=2
    )
    garbage = 'set -- $TALLY_LANE; echo "{1" >&$2; sleep 60'
    assert "docs/lanes.md" in train("--", "bash", "-c", garbage, code=2)
    assert "remove JOB" in train("job.yaml", *AWKWARD, code=2)
    assert "attached program" in tally.run("predict", "runs/awkward", "x.npy", code=2)


def test_a_worker_with_another_program_is_refused_and_the_job_goes_on(tally):
    server = tally.start("server", "--cluster", "127.0.0.1:0", "--out", "run")
    server.says("without a JOB file")
    join = ["worker", "--join", "run", "--lanes", 1]
    assert "give this worker '-- PROGRAM'" in tally.run(*join, code=2)
    first = tally.start(*join, *AWKWARD, "wait=1")
    tally.eventually((tally.folder / "at1").exists, "a step")
    assert "add '-- PROGRAM'" in tally.run(*join, code=2)
    others = {
        "width=13": "tensor 4 is 'first.weight' of shape [13, 64]",
        "lr=0.02": "optimizer.lr: 0.01 -> 0.02",
        "data=1": "other data: its examples differ",
    }
    for other, refusal in others.items():
        assert refusal in tally.run(*join, *AWKWARD, other, code=2)
    assert tally.status("run")["reproducible"]

    unseeded = tally.start(*join, *AWKWARD, "width=12", "unseeded=1")
    assert "seed: 1 -> 0" in unseeded.says("tally: .*")[0]
    (tally.folder / "go1").touch()
    assert server.wait() == first.wait() == 0


def test_lanes_that_start_differently_get_a_warning_and_each_its_gpu(tally, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7")
    flags = ["--out", "run", "--show-output", "all"]
    output = tally.run("train", *flags, *AS_IF_ON_GPU, "unseeded=1", "epochs=1")
    assert sorted(re.findall("preamble on GPU '(.*)'", output)) == ["5", "GPU-7"]
    assert re.search("warning: .*different weights .*tally.seed", output)
    assert not tally.result("run")["reproducible"]


def test_only_a_model_on_the_cpu_gets_a_lane_for_each_core_beside_a_gpu(tally, monkeypatch):
    def lanes(out, *words):
        output = tally.run("train", "--out", out, *words, "epochs=1", f"save={out}.json")
        return [int(count) for count in re.findall(r"joined with (\d+) lane", output)]

    alone, shared = lanes("alone", *AWKWARD), lanes("shared", "--workers", 2, *AWKWARD)
    if alone == [1]:
        pytest.skip("this host has one core")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert lanes("cpu", *AWKWARD) == alone
    assert set(lanes("workers", "--workers", 2, *AWKWARD)) == set(shared)
    assert lanes("unsaid", *AS_IF_ON_GPU, "unsaid=1") == [1]
    assert calls(tally, "keep") == 0
    assert lanes("gpu", *AS_IF_ON_GPU) == [1]
    assert tally.model("gpu") == tally.model("unsaid") == tally.model("cpu")


@pytest.mark.parametrize(
    ("cluster", "settings", "kills"),
    [
        # In the third addition of a step, then with a whole step in hand, then in the recovery.
        (["--lanes", 1], [], "add:3,write:6,store:7"),
        (["--servers", 2, "--lanes", 2], ["wire=bf16", "staleness=1", "loaders=1"], "add:9"),
    ],
)
def test_sums_on_a_device_give_the_same_bytes_though_their_lane_is_killed(
    tally, cluster, settings, kills
):
    def train(out, *words):
        return tally.run("train", "--out", out, *words, *settings, "epochs=4", f"save={out}.json")

    train("host", "--lanes", 1, *AWKWARD)
    log = train("device", *cluster, *AS_IF_ON_GPU, f"kill={kills}")
    log += "".join(path.read_text() for path in tally.folder.glob("device/logs/worker*"))
    assert log.count("(Killed); starting it again") == len(kills.split(","))
    audited = calls(tally, "remember") + calls(tally, "compare")
    assert calls(tally, "store") > audited + kills.count(
        "store"
    )  # Lost slices were computed again.
    assert outputs(tally, "device") == outputs(tally, "host")
    assert tally.result("device")["reproducible"]


def test_each_lane_of_a_worker_adds_up_a_run_of_slices(tally):
    tally.run("train", "--lanes", 2, *AS_IF_ON_GPU, "epochs=2")
    # An epoch has two steps of [0, 4), [4, 7), and one of a slice.
    assert calls(tally, "keep") == 2 * (7 + 7 + 1)
    assert calls(tally, "write") == 2 * (2 + 2 + 1)


def test_an_operation_that_cannot_repeat_gets_one_warning_from_a_whole_cluster(tally):
    for place in ("forward", "backward"):
        words = ["--out", place, "--workers", 2, *AWKWARD, f"put={place}", f"save={place}.json"]
        output = tally.run("train", *words, "epochs=2")
        assert re.findall("(?i)warning: ([^;\n]*)", output) == [
            "PyTorch has no deterministic form of put_"
        ]
        assert not tally.result(place)["reproducible"]
    assert tally.model("forward") == tally.model("backward")

    strict = [*AWKWARD, "put=forward", "reproducible=require"]
    assert "form of put_; the job has 'reproducible: require'" in tally.run(
        "train", *strict, code=2
    )


def test_lanes_end_with_a_worker_that_is_killed_and_need_no_dev_shm(tally):
    holder = tally.own_mounts("mount -t tmpfs -o size=16k tmpfs /dev/shm")
    inside = [
        "nsenter",
        "--target",
        holder,
        "--user",
        "--mount",
        "--preserve-credentials",
        f"--wd={tally.folder}",
    ]
    running = tally.spawn(
        [*inside, tally.program, "train", "--lanes", 1, *AWKWARD, "wait=2", "width=300"]
    )
    tally.eventually(lambda: (tally.folder / "at2").exists() or running.process.poll(), "a step")
    lane = tally.eventually((tally.folder / "at2").read_text, "its process id")
    running.process.kill()
    stat = Path(f"/proc/{lane}/stat")
    tally.eventually(lambda: not stat.exists() or ") Z " in stat.read_text(), "its end")


@pytest.mark.parametrize("script", ["vgg_before.py", "vgg_after.py"])
def test_the_vgg_examples_run(tally, script):
    random = np.random.default_rng(1)
    for label in range(10):
        (tally.folder / f"images/{label}").mkdir(parents=True)
        image = Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8))
        image.save(tally.folder / f"images/{label}/0.png")
    run = tally.spawn([sys.executable, tally.examples / "attached" / script, "images", 1])
    assert run.wait() == 0, run.output
    assert (tally.folder / "vgg.pt").stat().st_size == pytest.approx(4 * 15.25e6, rel=0.01)


def test_fields_that_this_release_does_not_know_are_accepted_and_logged_once(tally):
    manual = (tally.examples.parent / "docs/lanes.md").read_text()
    example = manual.split("```python")[1].split("```")[0]
    (tally.folder / "plain.py").write_text(example)
    newer = example.replace('"done": done}', '"done": done | {"colour": 1}}')
    (tally.folder / "newer.py").write_text(newer.replace('"group": 1', '"group": 1, "tag": "a"'))

    plain = tally.run("train", "--lanes", 2, "--", sys.executable, "plain.py")
    output = tally.run("train", "--lanes", 2, "--", sys.executable, "newer.py")

    assert "does not know" not in plain
    assert output.count("does not know") == 2
    assert "'done.colour'" in output
    assert "'register.plan.layout.tensors.tag'" in output
    assert tally.model("runs/newer") == tally.model("runs/plain")

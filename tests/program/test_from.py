"""A run that starts from another's checkpoint. See docs/stages.md."""

import copy
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tally as client
import torch
from bits import bits
from safetensors.numpy import load
from torch import nn, optim
from torch.nn import functional
from torch.utils.data import TensorDataset

SCRIPT = Path(__file__).parent / "released/program.py"


def sets(*assignments):
    return [word for each in assignments for word in ("--set", each)]


def train(tally, out, *flags, code=0):
    """Returns what it printed."""
    return tally.run("train", "job.yaml", "--out", out, *flags, code=code)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_run(tally, first, second):
    for name in ["model.safetensors", "metrics.jsonl"]:
        files = [(tally.folder / out / name).read_bytes() for out in (first, second)]
        assert files[0] == files[1], name


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"keep_best": "loss", "staleness": 2, "optimizer": {"kind": "nadam", "lr": 0.05}},
        {"ema": {"decay": 0.9}, "optimizer": {"kind": "adafactor", "lr": 0.05}},
    ],
    ids=["plain", "best_and_stale", "ema_and_whole"],
)
def test_unchanged_settings_give_the_bytes_of_an_unbroken_run(tally, changes):
    tally.write_job(**changes)
    unbroken = tally.train("unbroken")
    tally.train("parent", *sets("stop_at_step=8"), "--servers", 2)
    before = contents(tally.folder / "parent")
    for out, flags in [("alone", []), ("cluster", ["--servers", 3, "--workers", 2])]:
        output = train(tally, out, "--from", "parent", *flags)
        assert f"starting from {tally.folder}/parent@8" in output
        assert "from:" not in output
        assert_same_run(tally, out, "unbroken")
        result = tally.result(out)
        assert (result["rollbacks"], result["reproducible"]) == (0, True)
        assert result.get("ema_digest") == unbroken.get("ema_digest")
    assert contents(tally.folder / "parent") == before
    recorded = json.loads((tally.folder / "alone/parent.json").read_text())
    assert (recorded["folder"], recorded["step"]) == (f"{tally.folder}/parent", 8)
    assert "verified: steps 8 to 18" in tally.run("verify", "cluster")


def test_a_step_is_chosen_among_those_that_are_kept(tally):
    tally.write_job(checkpoint_every={"steps": 4})
    tally.train("parent", "--keep-checkpoints", 1)
    output = train(tally, "run", "--from", "parent@5", code=2)
    assert "4, 8, 12, 16, 18" in output
    assert "@4" in train(tally, "run", "--from", "parent@4")
    assert_same_run(tally, "run", "parent")


def test_the_same_command_resumes_whatever_becomes_of_the_parent(tally):
    def go(steps, *flags, code=0):
        return train(tally, "run", *sets("optimizer.lr=0.002", f"steps={steps}"), *flags, code=code)

    tally.train("parent", *sets("epochs=1"))
    tally.train("straight", "--from", "parent", *sets("optimizer.lr=0.002", "steps=16"))
    go(8, "--from", "parent")
    tally.train("parent", *sets("epochs=2"))
    assert "checkpoint of step 8" in go(10, "--from", "parent")
    for other in [["--from", "parent@12"], ["--from", "straight"], []]:
        assert f"give --from {tally.folder}/parent@6" in go(10, *other, code=2)
    (tally.folder / "parent").rename(tally.folder / "moved")
    go(12, "--from", "moved@6")
    shutil.rmtree(tally.folder / "moved")
    go(16, "--from", "parent", "--servers", 2)
    assert_same_run(tally, "run", "straight")

    shutil.rmtree(tally.folder / "run/checkpoints")
    assert "already holds" in go(16, "--from", "parent")
    assert "started from another" in go(16, code=2)


def test_a_running_parent_is_not_disturbed_and_a_killed_child_resumes(tally):
    tally.write_job(epochs=1_000_000)
    parent = tally.start("train", "job.yaml", "--out", "parent", "--checkpoint-every", "0.2s")
    tally.eventually(lambda: tally.advances("parent") or tally.status("parent")["checkpoint"], "it")
    child = tally.start("train", "job.yaml", "--out", "run", "--from", "parent")
    step = int(child.says(r"starting from \S+@(\d+)")[1])
    child.process.kill()
    child.wait()
    tally.advances("parent")
    parent.process.send_signal(signal.SIGTERM)
    parent.wait()
    assert "warning" not in parent.output
    assert tally.export("run")[0] >= step > 0
    tally.assert_ends_as_one_process("run", "--from", "parent")


def test_tensors_are_frozen_and_thawed(tally):
    tally.write_job(keep_best="loss", staleness=1)
    tally.train("parent", *sets("steps=8"))
    freeze = sets("model.freeze=['0', '6']", "steps=10")
    assert "keep_best starts afresh" in train(tally, "frozen", "--from", "parent", *freeze)
    tally.train("last", *sets("steps=8", "keep_best=null"))
    start = load(tally.model("last"))
    for name, values in load(tally.model("frozen")).items():
        assert (bits(values) == bits(start[name])) == name.startswith(("0.", "6.")), name

    thaw = ["--from", "frozen", *sets("keep_best=null")]
    assert "afresh for what was frozen: 0.weight, 0.bias, 6.weight" in train(tally, "one", *thaw)
    assert not np.array_equal(load(tally.model("one"))["6.weight"], start["6.weight"])
    tally.train("three", *thaw, "--servers", 3, "--workers", 2)
    assert_same_run(tally, "one", "three")


def test_the_average_and_the_chunks_may_change_without_touching_the_rest(tally):
    tally.train("plain")
    tally.train("first", *sets("steps=5"))
    output = train(tally, "second", "--from", "first", *sets("steps=6", "ema.decay=0.75"))
    assert "the average of the weights starts from the present ones" in output
    start, end = (load(tally.model(out))["6.weight"] for out in ["first", "second"])
    average = load((tally.folder / "second/model.ema.safetensors").read_bytes())["6.weight"]
    np.testing.assert_allclose(average, 0.75 * start + 0.25 * end, atol=1e-7)
    tally.train("third", "--from", "second")
    assert tally.model("third") == tally.model("plain")
    assert not (tally.folder / "third/model.ema.safetensors").exists()

    # Muon takes its matrix whole, which moves the bounds of all chunks.
    muon = "optimizer.groups=[{match: ['6.weight'], optimizer: {kind: muon}}]"
    output = train(tally, "muon", "--from", "first", *sets("steps=6", muon))
    assert "starts afresh for 6.weight\n" in output
    ours, theirs = (load(tally.model(out)) for out in ["muon", "second"])
    assert [name for name in ours if bits(ours[name]) != bits(theirs[name])] == ["6.weight"]


def test_what_starts_afresh_is_said(tally):
    plateau = {"kind": "plateau", "factor": 0.5, "patience": 0}
    optimizer = {"kind": "sgd", "lr": 0.3, "schedule": plateau}
    tally.write_job(epochs=50, keep_best="loss", patience=3, optimizer=optimizer)
    ended = tally.train("parent")["steps"]
    assert ended < 300
    assert tally.train("same", "--from", "parent")["steps"] == ended
    output = train(tally, "slower", "--from", "parent", *sets("optimizer.lr=0.001"))
    assert "patience starts afresh" in output
    assert "without the cuts of the parent's plateau" in output
    assert tally.result("slower")["steps"] >= ended + 3 * 6

    tally.save(x=np.load(tally.folder / "x.npy")[:100], y=np.load(tally.folder / "y.npy")[:100])
    flags = sets("batch.global=20", f"steps={ended + 2}")
    output = train(tally, "other", "--from", "parent", *flags)
    assert "the data is not the parent's" in output
    assert "keep_best starts afresh" in output
    assert f"at step {ended % 5 + 1} of 5 in epoch {ended // 5 + 1}" in output


def test_what_cannot_go_on_is_refused_with_a_remedy(tally):
    def refusal(*flags, out="run", code=2):
        return train(tally, out, *flags, code=code)

    tally.train("parent", *sets("epochs=1"), "--servers", 2)
    before = contents(tally.folder / "parent")
    slower = sets("optimizer.lr=0.001")
    assert "give --from parent and another --out" in refusal(*slower, out="parent")
    assert "own folder" in refusal("--from", "parent", out="parent")
    assert contents(tally.folder / "parent") == before
    assert "has no checkpoint" in refusal("--from", "nowhere")
    assert "'last' is no step" in refusal("--from", "parent@last")
    assert "more epochs or steps" in refusal("--from", "parent", *sets("epochs=1"))
    tally.write_job(sweep={"grid": {"optimizer.lr": [0.1, 0.01]}})
    assert "a sweep starts at step 0" in refusal("--from", "parent")
    tally.write_job()

    (piece,) = (tally.folder / "parent/checkpoints").glob("*step6*.shard1")
    piece.unlink()
    assert "gather all of its servers' checkpoints" in refusal("--from", "parent", code=1)
    assert not list((tally.folder / "run/checkpoints").iterdir())

    for layers, cause in [
        ([{"conv": {"channels": 5, "kernel": 8}}, "flatten"], "of shape [6, 2, 3, 3], and this"),
        (["flatten", "tanh", {"linear": {"features": 4}}], "it has no tensor '2.weight'"),
    ]:
        tally.write_job(model={"input": [2, 8, 8], "layers": layers})
        output = refusal("--from", "parent")
        assert cause in output
        assert "init_from" in output


def test_a_program_goes_on_with_the_bytes_of_an_unbroken_run(tally, python):
    def run(out, steps, *flags, code=0):
        program = ["--lanes", 1, "--", *python, SCRIPT, steps]
        return tally.run("train", "--out", out, *flags, *program, code=code)

    run("unbroken", 7)
    run("parent", 3)
    run("alone", 7, "--from", "parent")
    run("cluster", 7, "--from", "parent@3", "--servers", 2, "--workers", 2)
    assert_same_run(tally, "alone", "unbroken")
    assert_same_run(tally, "cluster", "unbroken")
    assert "it is a run of a program" in train(tally, "file", "--from", "parent", code=2)


def points():
    x = torch.randn(16, 4, generator=torch.Generator().manual_seed(1))
    return TensorDataset(x, 3 * x[:, :1])


def fit(model, optimizer, after=lambda job: None, **options):
    job = client.Job(model, optimizer, points(), global_batch=16, slice_size=8, **options)
    for x, y in job:
        job.backward(functional.mse_loss(model(x), y))
        after(job)


def step_plainly(model, optimizer, steps):
    x, y = points()[:]
    for _ in range(steps):
        optimizer.zero_grad()
        functional.mse_loss(model(x), y).backward()
        optimizer.step()


@pytest.mark.usefixtures("notebook")
def test_pytorch_agrees_with_a_tenth_of_the_rate_a_thawed_layer_and_another_optimizer():
    theirs = nn.Sequential(nn.Linear(4, 300), nn.Tanh(), nn.Linear(300, 1))
    first = copy.deepcopy(theirs)

    def assert_agrees(kind, lr, *, steps, frozen, **options):
        ours = copy.deepcopy(first)
        ours[0].requires_grad_(not frozen)
        fit(ours, kind(ours.parameters(), lr), steps=steps, **options)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=3e-6)

    adam = optim.Adam(theirs.parameters(), 0.01)
    theirs[0].requires_grad_(False)
    step_plainly(theirs, adam, 5)
    assert_agrees(optim.Adam, 0.01, steps=5, frozen=True, out="a")

    adam.param_groups[0]["lr"] = 0.001
    theirs[0].requires_grad_(True)
    step_plainly(theirs, adam, 5)
    assert_agrees(optim.Adam, 0.001, steps=10, frozen=False, out="b", start_from="a@5")

    theirs[0].requires_grad_(False)
    step_plainly(theirs, optim.RMSprop(theirs.parameters(), 1e-4), 3)
    assert_agrees(optim.RMSprop, 1e-4, steps=13, frozen=True, out="c", start_from="b")


@pytest.mark.usefixtures("notebook")
def test_a_rate_that_the_parents_loop_has_set_holds_until_the_program_has_another():
    first = nn.Linear(4, 1)

    def rates(lr, steps, **options):
        model, seen = copy.deepcopy(first), {}
        optimizer = optim.SGD(model.parameters(), lr)

        def halve(job):
            seen[job.step] = optimizer.param_groups[0]["lr"]
            optimizer.param_groups[0]["lr"] /= 2

        fit(model, optimizer, halve, steps=steps, **options)
        return seen[steps - 1]

    assert rates(0.25, 2, out="a") == 0.125
    assert rates(0.25, 4, out="b", start_from="a") == 0.25 / 8
    assert rates(0.01, 4, out="c", start_from="a") == 0.01 / 2


@pytest.mark.usefixtures("notebook")
def test_a_scheduler_replaces_the_rate_that_the_parents_loop_has_set():
    model, seen = nn.Linear(4, 1), {}
    optimizer = optim.SGD(model.parameters(), 0.25)
    fit(model, optimizer, lambda _: optimizer.param_groups[0].update(lr=0.5), steps=2, out="a")

    optimizer = optim.SGD(model.parameters(), 0.25)
    scheduler = optim.lr_scheduler.MultiStepLR(optimizer, [3], 0.5)

    def look(job):
        seen[job.step] = optimizer.param_groups[0]["lr"]

    fit(model, optimizer, look, steps=4, scheduler=scheduler, out="b", start_from="a")
    assert (seen[2], seen[3]) == (0.25, 0.125)


@pytest.mark.usefixtures("notebook")
def test_a_programs_plateau_carries_over_unless_the_evaluation_is_another():
    first = nn.Linear(4, 1)

    def last_rate(steps, examples, **options):
        model, seen = copy.deepcopy(first), {}
        optimizer = optim.SGD(model.parameters(), 0.25)
        fit(
            model,
            optimizer,
            lambda job: seen.update({job.step: optimizer.param_groups[0]["lr"]}),
            steps=steps,
            evaluate=(TensorDataset(*points()[:examples]), lambda _: torch.tensor(1.0)),
            scheduler=optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0),
            **options,
        )
        return seen[steps - 1]

    # Each evaluation but a scheduler's first is a cut.
    assert last_rate(4, 16, out="a") == 0.25 / 4
    assert last_rate(6, 16, out="b", start_from="a") == 0.25 / 16
    assert last_rate(6, 8, out="c", start_from="a") == 0.25 / 2

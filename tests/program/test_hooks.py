"""What happens between steps: evaluations, lines, checkpoints, plateaus, averages and hooks."""

import copy
import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tally as client
import torch
from safetensors.numpy import load_file
from sklearn.metrics import f1_score, roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from timm.utils import ModelEmaV3
from torch import nn, optim
from torch.nn import functional
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

HOOKED = Path(__file__).parent / "programs/hooked.py"


def lines(tally, out):
    text = (tally.folder / out / "metrics.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


def files(tally, out):
    names = ["model.safetensors", "model.ema.safetensors", "metrics.jsonl"]
    return [(tally.folder / out / name).read_bytes() for name in names]


def test_a_job_file_evaluates_logs_and_saves_by_steps_with_the_same_bytes_anywhere(tally):
    plateau = {"kind": "plateau", "factor": 0.5, "patience": 1, "cooldown": 1, "end": 0.2}
    tally.write_job(
        optimizer={"kind": "adamw", "lr": 0.01, "schedule": plateau},
        epochs=7,
        eval_every={"steps": 4},
        log_every=1,
        checkpoint_every={"steps": 10},
        ema={"decay": 0.9},
        metrics=["f1"],
        keep_best="f1",
    )
    output = tally.run("train", "job.yaml", "--out", "one", "--keep-checkpoints", 1)
    assert re.search(r"step 4/42: train loss .*; averaged: eval loss", output)
    history = lines(tally, "one")
    assert [line["step"] for line in history] == list(range(1, 43))
    evaluations = [line["eval"] for line in history if "eval" in line]
    assert [each["step"] for each in evaluations] == [*range(4, 42, 4), 42]
    assert all(each["ema"]["loss"] != each["loss"] for each in evaluations)
    best = max(evaluations, key=lambda each: each["metrics"]["f1"])
    assert tally.result("one")["eval"]["step"] == best["step"]
    kept = (tally.folder / "one/checkpoints").glob("*.manifest")
    assert sorted(int(re.search(r"step(\d+)", each.name)[1]) for each in kept) == [
        10,
        20,
        30,
        40,
        42,
    ]

    twin = optim.SGD([torch.zeros(1)], 0.01)
    scheduler = ReduceLROnPlateau(twin, factor=0.5, patience=1, cooldown=1, min_lr=0.002)
    for line in history:
        assert line["lr"] == pytest.approx(twin.param_groups[0]["lr"])
        if "eval" in line:
            scheduler.step(line["eval"]["loss"])
    assert len({line["lr"] for line in history}) >= 3

    tally.train("many", "--servers", 3, "--workers", 2)
    tally.train("resumed", "--set", "stop_at_step=22")
    tally.train("resumed", "--servers", 2)
    assert files(tally, "many") == files(tally, "resumed") == files(tally, "one")


def test_intervals_that_cannot_be_are_refused(tally):
    refusals = {
        "eval_every={steps: 0}": "eval_every.steps: must be at least 1",
        "checkpoint_every={}": "say how often",
        "log_every=0": "log_every: must be at least 1",
        "ema={decay: 2}": "ema.decay: must be from 0 to 1",
        "keep_best=auc": "needs 'auc' in 'metrics'",
        "optimizer.schedule={kind: cosine, patience: 2}": "are for 'kind: plateau'",
        "optimizer.schedule={kind: plateau, factor: 1}": "must be at least 0 and below 1",
    }
    for setting, refusal in refusals.items():
        assert refusal in tally.run("check", "job.yaml", "--set", setting, code=2)


def points(count=32):
    x = torch.randn(count, 4, generator=torch.Generator().manual_seed(count))
    return TensorDataset(x, (x[:, 0] + x[:, 1].sin() * 3 > 0.8).long())


def make_job(model, optimizer=None, **options):
    optimizer = optimizer or optim.SGD(model.parameters(), 0.05)
    usual = {"global_batch": 16, "slice_size": 4, "steps": 10, "shuffle": False, "out": "run"}
    return client.Job(model, optimizer, points(), **usual | options)


def loss_of(model):
    return lambda batch: functional.cross_entropy(model(batch[0]), batch[1])


def fit(job, model):
    for batch in job:
        job.backward(loss_of(model)(batch))


@pytest.mark.usefixtures("notebook")
def test_hooks_plateau_and_average_give_pytorchs_weights_and_figures(tally):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    twin, held_out = copy.deepcopy(model), points(21)
    noise = TensorDataset(held_out.tensors[0], 1 - held_out.tensors[1])

    def parts(of):
        optimizer = optim.SGD(of.parameters(), 0.2, momentum=0.5)
        return optimizer, ReduceLROnPlateau(optimizer, factor=0.5, patience=1)

    optimizer, scheduler = parts(twin)
    average, wanted, seen = ModelEmaV3(twin, decay=0.7), [], {}
    for step, batch in enumerate([*DataLoader(points(), 16)] * 7, start=1):
        optimizer.zero_grad()
        loss_of(twin)(batch).backward()
        norm = nn.utils.get_total_norm([each.grad for each in twin.parameters()])
        wanted.append({"lr": optimizer.param_groups[0]["lr"], "gradient_norm": norm.item()})
        optimizer.step()
        average.update(twin)
        if step % 3 == 0:
            scheduler.step(loss_of(twin.eval())(noise.tensors).item())
            twin.train()
        if step % 4 == 0:
            seen[step] = twin[0].weight.detach().clone()
            optimizer.param_groups[0]["weight_decay"] += 0.01
    assert len({each["lr"] for each in wanted}) > 1

    own, own_scheduler = parts(model)
    job = make_job(
        model,
        own,
        slice_size=16,
        steps=14,
        scheduler=own_scheduler,
        evaluate=(noise, loss_of(model)),
        eval_every=3,
        log_every=1,
        ema=0.7,
    )

    @job.every(epochs=2)
    def look():
        assert_close(model[0].weight, seen.pop(job.step))
        assert (job.evaluation is None) == (job.step % 3 != 0)
        assert job.latest["step"] == job.step
        own.param_groups[0]["weight_decay"] += 0.01
        job.log({"look/epoch": job.epoch})

    for batch in job:
        job.log(twice=2 * job.step)
        job.backward(loss_of(model)(batch))
    assert not seen
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(job.ema, dict(average.module.state_dict()))
    assert own.param_groups[0]["lr"] == optimizer.param_groups[0]["lr"]
    assert own_scheduler.num_bad_epochs == scheduler.num_bad_epochs
    for line, figures in zip(job.history, wanted, strict=True):
        assert {name: line[name] for name in figures} == pytest.approx(figures, rel=1e-4)
        assert line["metrics"]["twice"] == 2 * (line["step"] - 1)
    wanted_loss = loss_of(average.module)(noise.tensors).item()
    assert job.result["eval"]["ema"]["loss"] == pytest.approx(wanted_loss, rel=1e-5)
    saved = load_file(tally.folder / "run/model.ema.safetensors")
    assert all(np.array_equal(saved[name], tensor) for name, tensor in job.ema.items())

    assert re.search(
        r"lr \S+, gradient norm \S+, look/epoch 6, twice 26", tally.run("status", "run")
    )
    board = EventAccumulator(str(tally.folder / "run")).Reload()
    assert [each.value for each in board.Scalars("train/look/epoch")] == [2, 4, 6]
    assert {"train/lr", "train/gradient_norm", "eval/ema/loss"} < set(board.Tags()["scalars"])
    report = (tally.folder / "run/report.html").read_text()
    assert all(
        f'"name":"{name}"' in report.replace(" ", "") for name in ["train/lr", "train/twice"]
    )


@pytest.mark.usefixtures("notebook")
def test_scores_are_those_of_the_whole_set_and_choose_the_best():
    model, held_out = nn.Linear(4, 2), points(45)
    x, y = held_out.tensors

    def outputs_of(batch):
        padded = torch.ones(len(batch[0]), len(batch[0]))
        return {"logits": model(batch[0]), "truth": batch[1].tolist(), "padded": padded}

    def score(outputs):
        assert outputs["truth"] == y.tolist()
        assert [len(row) for row in outputs["padded"]] == [4] * 36 + [3] * 9
        logits = outputs["logits"]
        return {"f1": f1_score(y, logits.argmax(1)), "auc": roc_auc_score(y, logits.diff())}

    job = make_job(
        model, evaluate=(held_out, outputs_of), score=score, keep_best="max:auc", ema=0.5
    )
    fit(job, model)
    result = job.result["eval"]
    assert result["loss"] is None
    assert result["metrics"]["auc"] == max(line["eval"]["metrics"]["auc"] for line in job.history)
    with torch.no_grad():
        assert result["metrics"]["f1"] == f1_score(y, model(x).argmax(1))
        model.load_state_dict(job.ema)
        assert job.history[-1]["eval"]["ema"]["metrics"]["f1"] == f1_score(y, model(x).argmax(1))


@pytest.mark.usefixtures("notebook")
def test_a_stop_ends_the_job_there_and_holds_when_it_is_run_again():
    calls = []

    def run(out, steps, stop_at):
        client.seed(1)
        model = nn.Linear(4, 2)
        job = make_job(model, steps=steps, out=out)

        @job.every(steps=3)
        def look():
            calls.append(job.step)
            if job.step == stop_at:
                job.stop()

        fit(job, model)
        return job.result

    stopped = run("stopped", 100, stop_at=9)
    assert (stopped["steps"], stopped["stopped_by_hook"], calls) == (9, True, [3, 6, 9])
    assert run("stopped", 100, stop_at=None)["digest"] == stopped["digest"]
    assert calls == [3, 6, 9]
    assert run("short", 9, stop_at=None)["digest"] == stopped["digest"]


@pytest.mark.usefixtures("notebook")
def test_a_job_made_longer_forgets_what_followed_its_last_evaluation():
    def run(out, steps):
        client.seed(1)
        model = nn.Linear(4, 2)
        optimizer = optim.SGD(model.parameters(), 0.05)
        evaluate = (points(5), loss_of(model))
        job = make_job(model, optimizer, steps=steps, out=out, evaluate=evaluate, eval_every=3)
        job.every(steps=2)(lambda: job.log(seen=1))

        @job.after_evaluation
        def cut():
            optimizer.param_groups[0]["lr"] /= 2

        fit(job, model)
        return job.result["digest"], job.history

    run("extended", 4)
    assert run("extended", 8) == run("unbroken", 8)


def write_weight(_, model, __):
    model.weight.data.zero_()


def set_rate(_, __, optimizer):
    optimizer.param_groups[0]["lr"] = 1.0


@pytest.mark.usefixtures("notebook")
@pytest.mark.parametrize(
    ("hook", "options", "refusal"),
    [
        (write_weight, {}, "changes the weight 'weight' in place"),
        (set_rate, {"staleness": 1}, "with staleness"),
        (set_rate, {"scheduler": lambda each: StepLR(each, 2)}, "scheduler sets too"),
        (lambda job, *_: job.state.update(seen=[1]), {}, "single numbers .* 'seen' is a list"),
        (lambda job, *_: job.state.update(best=np.nan), {}, "'best'. is NaN"),
        (lambda job, *_: job.log(text="a"), {}, "single numbers .* 'text' is a str"),
    ],
)
def test_what_a_hook_cannot_do_is_refused(hook, options, refusal):
    model = nn.Linear(4, 2)
    optimizer = optim.SGD(model.parameters(), 0.05)
    made = {key: each(optimizer) if callable(each) else each for key, each in options.items()}
    job = make_job(model, optimizer, **made)
    job.every(steps=2)(lambda: hook(job, model, optimizer))
    with pytest.raises(client.UsageError, match=refusal):
        fit(job, model)


@pytest.mark.usefixtures("notebook")
def test_what_needs_a_hook_or_an_evaluation_says_so():
    model = nn.Linear(4, 2)
    optimizer = optim.SGD(model.parameters(), 0.05)
    refusals = {
        "belongs in a hook": lambda: make_job(model).stop(),
        "job.log belongs inside": lambda: make_job(model).log(a=1),
        "after_evaluation needs evaluation": lambda: make_job(model).after_evaluation(print),
        "need evaluation": lambda: make_job(model, scheduler=ReduceLROnPlateau(optimizer)),
        "either steps= or epochs=": lambda: make_job(model).every(),
        "ema must be a decay": lambda: make_job(model, ema=True),
        "a number of steps or": lambda: make_job(model, checkpoint_every={"hours": 1}),
        "keeps no averaged weights": lambda: make_job(model).ema,
    }
    for refusal, call in refusals.items():
        with pytest.raises(client.UsageError, match=refusal):
            call()
    scheduler = ReduceLROnPlateau(optimizer, mode="max")
    job = make_job(model, optimizer, scheduler=scheduler, evaluate=(points(5), loss_of(model)))
    with pytest.raises(client.UsageError, match=r"has no 'accuracy', only \['loss'\]"):
        fit(job, model)


def test_the_same_bytes_and_decisions_when_a_worker_and_server_0_die_around_hooks(tally, python):
    def outputs(out):
        return files(tally, out), (tally.folder / f"{out}.json").read_text()

    def calls(out):
        return list(map(int, (tally.folder / f"{out}.calls").read_text().split()))

    output = tally.run("train", "--out", "one", "--lanes", 1, "--", *python, HOOKED, "name=one")
    assert "a hook has stopped the job" in output
    assert len({line["lr"] for line in lines(tally, "one")}) >= 3
    assert calls("one") == [5, 10, 15, 20, 25]

    addresses = ",".join(tally.free_addresses(2))

    def server(shard):
        return tally.start("server", "--shard", shard, "--cluster", addresses, "--out", "many")

    def worker():
        program = [sys.executable, HOOKED, "name=many", "wait=hook10,step15,hook20"]
        return tally.start("worker", "--join", "many", "--lanes", 1, "--", *program)

    def strike(place, *daemons):
        tally.eventually((tally.folder / f"at-{place}").exists, place)
        for daemon in daemons:
            daemon.process.kill()
            daemon.wait()
        (tally.folder / f"go-{place}").touch()

    servers, workers = [server(0), server(1)], [worker()]
    servers[0].says("joined with")
    workers.append(worker())
    strike("hook10", workers[0])  # In the hook.
    strike("step15", servers[0], workers[1])  # Just after it.
    servers[0], workers = server(0), [worker()]
    strike("hook20", servers[0])  # While it runs on.
    servers[0] = server(0)
    assert [daemon.wait() for daemon in servers + workers] == [0] * 3
    assert outputs("many") == outputs("one")
    assert tally.result("many")["rollbacks"] == 2
    assert calls("many") == calls("one")


def test_a_sweep_ranks_by_the_metric_that_it_keeps_its_best_by(tally):
    sweep = {"grid": {"seed": [1, 2, 3, 4, 5]}}
    tally.write_job(sweep=sweep, epochs=1, metrics=["auc"], keep_best="auc")
    scores = [each["eval"]["metrics"]["auc"] for each in tally.train("run")["variants"]]
    assert scores == sorted(set(scores), reverse=True)
    with (tally.folder / "run/ranking.csv").open() as ranking:
        assert [float(row["auc"]) for row in csv.DictReader(ranking)] == pytest.approx(scores)
    output = tally.run("check", "job.yaml", "--set", "sweep.rank_by=f1", code=2)
    assert "needs 'f1' in 'metrics'" in output


@pytest.mark.usefixtures("notebook")
def test_an_optimizer_that_a_second_job_starts_afresh_gets_a_warning(capsys):
    model = nn.Linear(4, 2)
    optimizer = optim.Adam(model.parameters())
    fit(make_job(model, optimizer, steps=1), model)
    assert "an earlier job" not in capsys.readouterr().err
    fit(make_job(model, optimizer, steps=1, out="second"), model)
    assert "an earlier job has used this Adam" in capsys.readouterr().err

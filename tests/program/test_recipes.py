"""What decides a run's course: schedules, the best version, patience, and steps that blow up."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load

CLUSTER = ["--servers", 3, "--workers", 2]
COSINE = {"kind": "adamw", "lr": 0.01, "schedule": {"kind": "cosine", "warmup_steps": 4}}


def evaluations(tally, out):
    lines = (tally.folder / out / "metrics.jsonl").read_text().splitlines()
    return [record["eval"] for record in map(json.loads, lines) if "eval" in record]


def test_a_schedule_follows_the_step_across_a_resume_on_other_workers(tally):
    tally.write_job(optimizer=COSINE)
    tally.train("whole")
    horizon = ["--set", "optimizer.schedule.steps=18"]
    tally.train("run", "--set", "steps=7", *horizon, "--workers", 3)
    tally.train("run", *CLUSTER)
    assert tally.model("run") == tally.model("whole")

    refusal = tally.run("train", "job.yaml", "--out", "run", "--set", "epochs=4", code=2)
    assert "'optimizer.schedule.steps' to 18" in refusal
    tally.train("run", "--set", "epochs=4", *horizon)
    assert "verified: steps 18 to 24" in tally.run("verify", "run")


def test_augmentation_changes_the_model_and_no_cluster_does(tally):
    plain = tally.train("plain")["digest"]
    augment = (
        "data.augment=[random_flip, random_crop: {padding: 1}, random_resized_crop, "
        "random_rotation: {degrees: 20}, color_jitter: {brightness: 0.3, contrast: 0.3}, "
        "cutout: {size: 3}]"
    )
    alone = tally.train("alone", "--set", augment, "--lanes", 1)["digest"]
    assert tally.train("cluster", "--set", augment, *CLUSTER)["digest"] == alone != plain


@pytest.mark.parametrize(("measure", "pick"), [("loss", min), ("accuracy", max)])
def test_the_model_is_the_best_version_even_across_a_resume(tally, measure, pick):
    tally.write_job(keep_best=measure, epochs=12)
    result = tally.train("run")
    best = pick(evaluations(tally, "run"), key=lambda each: each[measure])
    assert result["eval"] == best | {"confusion": [], "ema": None}
    assert best["step"] < 66
    tally.train("then", "--set", "keep_best=", "--set", f"steps={best['step']}")
    assert tally.model("run") == tally.model("then")
    assert tally.export("run") == (best["step"], tally.model("then"))

    tally.train("resumed", "--set", "steps=68", *CLUSTER)
    tally.train("resumed", "--servers", 2)
    assert tally.model("resumed") == tally.model("run")
    tally.run("verify", "resumed")


def test_patience_ends_the_job_at_the_same_step_on_any_cluster(tally):
    tally.write_job(patience=2, epochs=1000)
    alone, cluster = tally.train("alone"), tally.train("cluster", *CLUSTER)
    assert alone["steps"] == cluster["steps"] == alone["eval"]["step"] + 2 * 6
    assert alone["digest"] == cluster["digest"]
    assert "patience ran out" in tally.run("train", "job.yaml", "--out", "alone")


def write_job_with_a_spike(tally, **changes):
    """Example 21, in slice 1 of the second step, overflows its gradient and not its loss."""
    x = np.random.default_rng(1).normal(size=(48, 600)).astype("f4")
    x[21, 0] = 1e30
    tally.write_job(
        model={"input": [600], "layers": [{"linear": {"features": 2}}]},
        loss="mse",
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}, "shuffle": False},
        batch={"global": 16, "slice": 4},
        **changes,
    )
    tally.save(x=x, y=x[:, 1:3])


@pytest.mark.parametrize("flags", [[], CLUSTER], ids=["alone", "cluster"])
def test_a_gradient_that_is_not_finite_stops_the_job_naming_step_slice_and_tensor(tally, flags):
    write_job_with_a_spike(tally)
    output = tally.run("train", "job.yaml", *flags, code=1)
    assert re.search(r"step 2: slice 1 has NaN or infinity in the gradient of '0.weight'", output)


def test_or_the_step_is_skipped_on_every_shard(tally):
    write_job_with_a_spike(tally, on_nonfinite="skip")
    results = [
        tally.train(f"after{steps}", "--set", f"steps={steps}", *CLUSTER) for steps in (1, 2, 9)
    ]
    assert [result["skipped_steps"] for result in results] == [0, 1, 3]
    assert tally.model("after2") == tally.model("after1") != tally.model("after9")
    assert results[1]["train_loss"] == results[0]["train_loss"]
    assert "warning: skipped step 2" in tally.run("train", "job.yaml", "--out", "alone")
    assert tally.model("alone") == tally.model("after9")
    assert all(np.isfinite(each).all() for each in load(tally.model("alone")).values())


def test_check_shows_layers_data_and_memory_and_writes_nothing(tally):
    output = tally.run("check", "job.yaml", "--set", "model.freeze=0", "--lanes", 3, "--servers", 2)
    assert re.search(r"^0 +conv +\[6, 8, 8\] +114 +frozen$", output, re.MULTILINE)
    assert re.search(r"^6 +linear +\[32\] +3,104$", output, re.MULTILINE)
    assert "203 training and 1,001 evaluation examples; 18 steps" in output
    assert re.search(
        r"3 lanes needs about .* MiB.*\neach of 2 servers needs at most .* MiB", output
    )
    assert not (tally.folder / "runs").exists()
    assert "job.yaml:" in tally.run("check", "job.yaml", "--set", "model.input=[2, 9, 8]", code=2)

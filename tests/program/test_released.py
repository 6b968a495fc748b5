"""Runs that the release stored, and its clients, with today's program. See released/README.md."""

import csv
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

pytestmark = pytest.mark.usefixtures("cache")

SAMPLES = Path(__file__).parent / "released"
EXPECTED = SAMPLES / "expected"
PROGRAM = ["--lanes", 1, "--", sys.executable, SAMPLES / "batch_norm.py"]


def assert_as_released(model, name):
    """This host may round otherwise. Lost moments or counts would move far more."""
    found, expected = load(model), load((EXPECTED / f"{name}.safetensors").read_bytes())
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        np.testing.assert_allclose(found[key], tensor, atol=2e-5, err_msg=key, strict=True)


@pytest.mark.parametrize("name", ["table", "sweep"])
def test_a_finished_run_opens_and_predicts(tally, name):
    shutil.copytree(SAMPLES / f"{name}_run", tally.folder / "run")
    model = tally.model("run")
    status = tally.status("run")
    assert (status["state"], status["step"]) == ("done", 4)
    assert tally.export("run") == (4, model)

    expected = list(csv.DictReader((EXPECTED / f"{name}.csv").read_text().splitlines()))
    found = tally.predict("run", SAMPLES / "table.csv", "--logits")
    for row, wanted in zip(found, expected, strict=True):
        assert row.keys() == wanted.keys()
        for key, value in wanted.items():
            assert row[key] == value or float(row[key]) == pytest.approx(float(value), abs=1e-5)

    tally.run("train", SAMPLES / f"{name}.yaml", "--out", "run")
    assert tally.model("run") == model


@pytest.mark.parametrize("name", ["table", "sweep"])
def test_a_finished_run_trains_on(tally, name):
    shutil.copytree(SAMPLES / f"{name}_run", tally.folder / "run")
    output = tally.run("train", SAMPLES / f"{name}.yaml", "--out", "run", "--set", "epochs=3")
    assert "resuming from the checkpoint of step 4" in output
    assert_as_released(tally.model("run"), name)


def test_a_run_of_format_2_opens_and_trains_on(tally):
    shutil.copytree(SAMPLES / "frozen_format2", tally.folder / "run")
    assert tally.export("run") == (4, tally.model("run"))
    further = ["train", SAMPLES / "frozen.yaml", "--set", "epochs=3"]
    tally.run(*further, "--out", "child", "--from", "run")
    output = tally.run(*further, "--out", "run")
    assert "resuming from the checkpoint of step 4" in output
    assert "written anew" not in output
    for out in ["run", "child"]:
        assert_as_released(tally.model(out), "frozen")


def test_a_run_of_format_3_opens_and_trains_on(tally):
    shutil.copytree(SAMPLES / "embeddings_format3", tally.folder / "run")
    assert tally.export("run")[1] == tally.model("run")
    further = ["train", SAMPLES / "embeddings.yaml", "--set", "steps=9"]
    tally.run(*further, "--out", "child", "--from", "run")
    assert "resuming from the checkpoint of step 5" in tally.run(*further, "--out", "run")
    for out in ["run", "child"]:
        assert_as_released(tally.model(out), "embeddings")


def test_a_new_run_starts_from_one_of_format_1(tally):
    flags = ["--out", "run", "--from", SAMPLES / "table_run", "--set", "epochs=3"]
    tally.run("train", SAMPLES / "table.yaml", *flags)
    assert_as_released(tally.model("run"), "table")
    tally.run("train", "--out", "program", "--from", SAMPLES / "batch_norm_run", *PROGRAM)
    assert_as_released(tally.model("program"), "batch_norm")


def test_a_sweeps_halved_variant_opens(tally):
    shutil.copytree(SAMPLES / "sweep_run", tally.folder / "run")
    ranking = [(each["name"], each["state"]) for each in tally.status("run")["variants"]]
    assert ranking == [("lr-0.3", "done"), ("lr-0.001", "halved")]
    tally.run("export", "run", "halved.safetensors", "--variant", "lr-0.001")
    halved = "run/variants/lr-0.001"
    assert (tally.folder / "halved.safetensors").read_bytes() == tally.model(halved)
    assert len(tally.predict(halved, SAMPLES / "table.csv")) == 40


@pytest.mark.parametrize("client", ["todays", "released"])
def test_a_programs_stopped_run_opens_and_resumes_with_a_note(tally, monkeypatch, client):
    if client == "released":
        monkeypatch.setenv("PYTHONPATH", str(SAMPLES / "clients/python"))
    shutil.copytree(SAMPLES / "batch_norm_run", tally.folder / "run")
    status = tally.status("run")
    assert (status["state"], status["checkpoint"]) == ("stopped", 5)
    assert tally.export("run") == (5, (EXPECTED / "batch_norm_stopped.safetensors").read_bytes())

    output = tally.run("train", "--out", "run", *PROGRAM)
    assert "resuming from the checkpoint of step 5" in output
    assert "stored no probe" in output
    assert_as_released(tally.model("run"), "batch_norm")


def test_the_released_python_client_trains_on_a_cluster_and_by_itself(tally, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SAMPLES / "clients/python"))
    tally.run("train", "--out", "run", "--servers", 2, *PROGRAM)
    assert_as_released(tally.model("run"), "batch_norm")
    assert tally.result("run")["reproducible"]

    monkeypatch.setenv("TALLY_PROGRAM", tally.program)
    tally.output(sys.executable, SAMPLES / "batch_norm.py")
    (own,) = tally.folder.glob("runs/*")
    assert tally.model(own) == tally.model("run")


def test_the_released_julia_client_trains(tally, monkeypatch):
    monkeypatch.setenv("JULIA_LOAD_PATH", f"{SAMPLES / 'clients/julia'}:")
    julia = [os.environ.get("TALLY_JULIA", "julia"), "--startup-file=no", "--compile=min"]
    tally.run("train", "--out", "run", "--lanes", 1, "--", *julia, SAMPLES / "line.jl")
    assert_as_released(tally.model("run"), "line")

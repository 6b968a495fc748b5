"""ONNX Runtime gives what `tally predict` does."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
# Their first weights or data come from elsewhere; these have the same models and normalisation.
WITHOUT_FILES = {"model": ["init_from", "new_head"], "data": ["dataset", "train", "eval"]}
ONE_STEP = ["--set=epochs=", "--set=steps=2", "--set=batch={global: 4, slice: 2}"]


def session_of(tally, run="run", *flags):
    tally.run("export", run, "model.onnx", *flags)
    return onnxruntime.InferenceSession(tally.folder / "model.onnx")


def outputs_of(session, inputs):
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(got, want, what=""):
    tolerance = 2e-5 * max(1, np.abs(want).max())
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=what)


def assert_predicts_alike(tally, source, *flags):
    session = session_of(tally, "run", *flags)
    x = np.load(tally.folder / source)
    x = x.reshape(-1, *session.get_inputs()[0].shape[1:]).astype(np.float32)
    rows = tally.predict("run", source, "--logits", *flags)
    want = np.array([[float(row[k]) for k in row if k.startswith("logit")] for row in rows])
    for count in [1, len(x)]:  # The batch's size is free.
        outputs = outputs_of(session, {"input": x[:count]})
        assert_close(outputs.get("logits", outputs.get("predictions")), want[:count])
    if "probabilities" in outputs:
        assert_close(outputs["probabilities"].max(1), [float(row["probability"]) for row in rows])


def examples():
    """Those that take arrays or images. The others have tests of their own."""
    return sorted({path.stem for path in EXAMPLES.glob("*.yaml")} - {"table", "ratings", "gpt"})


@pytest.mark.parametrize("name", examples())
def test_each_example(tally, name):
    job = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
    for section, keys in WITHOUT_FILES.items():
        job[section] = {key: value for key, value in job[section].items() if key not in keys}
    random = np.random.default_rng(1)
    x = random.integers(0, 256, (5, *job["model"]["input"]), np.uint8)
    is_regression = job["loss"] == "mse"
    tally.save(x=x / 255 if is_regression else x, y=random.integers(0, 10, 5))
    arrays = {"inputs": "x.npy", "targets": "y.npy"}
    job["data"] |= {"train": arrays, "eval": arrays}
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job))
    tally.run("train", "job.yaml", "--out", "run", *ONE_STEP)
    assert_predicts_alike(tally, "x.npy")


def test_every_kind_of_layer_and_the_averaged_weights(tally):
    conv = {"channels": 4, "kernel": [3, 2], "padding": [2, 1], "dilation": [2, 1], "groups": 2}
    layers = [
        {"conv": conv},
        {"group_norm": {"groups": 2}},
        {"leaky_relu": {"slope": 0.2}},
        {"residual": {"layers": ["instance_norm", "gelu"], "shortcut": ["layer_norm"]}},
        {"avg_pool": {"kernel": 3, "stride": [1, 2], "padding": 1}},
        {"max_pool": {"kernel": 2, "stride": 1, "padding": 1}},
        {"adaptive_avg_pool": {"size": [4, 7]}},
        "sigmoid",
        "flatten",
        "batch_norm",
        "dropout",
        {"linear": {"features": 4, "bias": False}},
    ]
    tally.write_job(model={"input": [2, 8, 8], "layers": layers}, ema={"decay": 0.5})
    tally.train("run")
    assert_predicts_alike(tally, "x.npy", "--ema")


def test_each_conformance_case_gives_the_outputs_of_its_reference(tally):
    exporter = ROOT / "bazel-bin/tests/conformance/onnx_test"
    tally.output(exporter, env=os.environ | {"TEST_TMPDIR": str(tally.folder)})
    paths = sorted(tally.folder.rglob("*.onnx"))
    assert len(paths) > 100
    for path in paths:
        session = onnxruntime.InferenceSession(path)
        case = json.loads(path.with_suffix(".json").read_text())
        inputs = {}
        for each in session.get_inputs():
            shape = each.shape[1:]
            values = np.array(case[each.name], np.int64 if each.name == "tokens" else np.float32)
            if each.name == "input" and len(shape) == 3:  # A batch has its channels last.
                values = values.reshape(3, -1, shape[0]).transpose(0, 2, 1)
            inputs[each.name] = values.reshape(3, *shape)
        assert_close(session.run(None, inputs)[0].ravel(), case["outputs"], path.stem)


def test_a_vit(tally):
    preset = {"name": "vit", "patch": 4, "width": 12, "heads": 3, "depth": 2, "classes": 4}
    tally.write_job(model={"input": [2, 8, 8], "preset": preset})
    tally.train("run")
    assert_predicts_alike(tally, "x.npy")


@pytest.mark.parametrize("changes", [[], ["name=llama", "kv_heads=2"]], ids=["gpt", "llama"])
def test_a_language_model(tally, changes):
    shutil.copy(EXAMPLES / "gpt.yaml", tally.folder / "job.yaml")
    shutil.copy(ROOT / "README.md", tally.folder / "text.txt")
    flags = [f"--set=model.preset.{each}" for each in changes]
    tally.train("run", "--set=steps=5", "--set=optimizer={kind: adam, lr: 0.01}", *flags)
    lengths = [64, 1, 33]
    tokens = np.random.default_rng(1).integers(0, 256, (3, 64))
    tokens[np.arange(64) >= np.array(lengths)[:, None]] = -1
    tally.save(prompts=tokens)
    logits = outputs_of(session_of(tally), {"tokens": tokens})["logits"]
    assert_close(logits[range(3), np.array(lengths) - 1], tally.logits("run", "prompts.npy"))


def columns_of(session, path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return {
        each.name: np.array([row[each.name] for row in rows], object)
        if each.type == "tensor(string)"
        else np.array([float(row[each.name] or "nan") for row in rows])
        for each in session.get_inputs()
    }


def test_the_example_of_a_table_takes_its_columns_and_gives_its_targets_units(tally):
    flats = EXAMPLES / "data/flats.csv"
    tally.run("train", EXAMPLES / "table.yaml", "--out", "run", "--set", "epochs=5")
    session = session_of(tally)
    got = outputs_of(session, columns_of(session, flats))["predictions"]
    assert_close(got[:, 0], [float(row["prediction"]) for row in tally.predict("run", flats)])


def test_a_table_with_blanks_and_categories_that_are_numbers_or_new(tally):
    lines = [
        f"{i / 4 if i % 5 else ''},{i % 3 or ''},{'ab'[i % 2] * (i % 3)},{'xyz'[i % 3]}"
        for i in range(40)
    ]
    (tally.folder / "t.csv").write_text("\n".join(["logits,zone,kind,class", *lines]))
    (tally.folder / "new.csv").write_text("\n".join(["logits,zone,kind,class", *lines, "1,7,c,x"]))
    train = {"table": "t.csv", "target": "class", "categorical": "zone"}
    tally.write_job(model={"layers": [{"linear": {"features": 3}}]}, data={"train": train})
    tally.train("run")
    session = session_of(tally)
    outputs = outputs_of(session, columns_of(session, tally.folder / "new.csv"))
    assert_close(outputs["logits_"], tally.logits("run", "new.csv"))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["x", "y", "z"]


def test_an_address_is_refused_and_leaves_no_file(tally):
    assert "--out folder" in tally.run("export", "127.0.0.1:1", "model.onnx", code=2)
    assert not list(tally.folder.glob("model.*"))

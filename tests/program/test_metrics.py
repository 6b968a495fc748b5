"""Metrics of the whole set, `tally eval`, and the weights that it and `predict` take."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy.special import softmax
from sklearn import metrics as sk

pytestmark = pytest.mark.usefixtures("cache")

TRAIN = ["train", "job.yaml", "--out", "run"]
ARRAYS = {"inputs": "x.npy", "targets": "y.npy"}
ALL = ["precision", "recall", "f1", "auc", "top2", "confusion"]


def evaluate(tally, *arguments):
    path = tally.folder / "scores.json"
    with path.open("w") as file:
        tally.run("eval", *arguments, "--json", stdout=file)
    return json.loads(path.read_text())


def matrix(scores):
    return [row["counts"] for row in scores["confusion"]]


def assert_same_figures(scores, recorded):
    for name in ["step", "examples", "loss", "accuracy"]:
        assert scores[name] == recorded[name]
    assert recorded.get("metrics", {}).items() <= scores["metrics"].items()


def write_identity_job(tally, outputs, targets, loss, names):
    """Its model gives its inputs back, and is evaluated without any training."""
    width = outputs.shape[1]
    save_file({"0.weight": np.eye(width, dtype="f4")}, tally.folder / "identity")
    layers = [{"linear": {"features": width, "bias": False}}]
    tally.write_job(
        model={"input": width, "layers": layers, "init_from": "identity"},
        loss=loss,
        data={"train": ARRAYS, "eval": ARRAYS},
        metrics=names,
        epochs=None,
        steps=0,
    )
    tally.save(x=outputs, y=targets)


def tied_outputs(width):
    """Rows recur, so that scores tie."""
    random = np.random.default_rng(width)
    return random.normal(0, 2, (40, width)).astype("f4")[random.integers(0, 40, 301)]


def noisy(outputs):
    return outputs + np.random.default_rng(0).normal(0, 2, outputs.shape)


def shares(truth, predicted, average):
    found = sk.precision_recall_fscore_support(truth, predicted, average=average, zero_division=0)
    return dict(zip(["precision", "recall", "f1"], found[:3], strict=True))


def assert_scores(tally, want, confusion=()):
    recorded = tally.train("run")["eval"]
    scores = evaluate(tally, "run")
    assert recorded["metrics"] == pytest.approx(want, rel=1e-12)
    assert_same_figures(scores, recorded)
    assert matrix(scores) == np.asarray(confusion).tolist()
    assert recorded.get("confusion", []) == scores["confusion"]


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_several_classes_are_scored_as_by_scikit_learn(tally, loss):
    outputs = tied_outputs(7)
    # Class 5 is predicted but does not occur, and class 6 does neither.
    outputs[:, 6] -= 30
    truth, predicted = noisy(outputs)[:, :5].argmax(1), outputs.argmax(1)
    assert set(predicted) == set(range(6))
    write_identity_job(tally, outputs, truth, loss, ALL)
    scores = softmax(outputs.astype("f8"), axis=1) if loss == "cross_entropy" else outputs
    want = shares(truth, predicted, "macro") | {
        "auc": sk.roc_auc_score(np.eye(5)[truth], scores[:, :5]),
        "top2": sk.top_k_accuracy_score(truth, outputs, k=2, labels=range(7)),
    }
    assert_scores(tally, want, sk.confusion_matrix(truth, predicted, labels=range(7)))


@pytest.mark.parametrize(("loss", "width"), [("cross_entropy", 2), ("binary_cross_entropy", 1)])
def test_of_two_classes_the_second_is_positive(tally, loss, width):
    # The probabilities of many of these round to 1.
    outputs = 30 * tied_outputs(width)
    odds = outputs[:, -1] - (outputs[:, 0] if width == 2 else 0)
    truth = (noisy(odds / 30) > 1).astype(int)
    write_identity_job(tally, outputs, truth, loss, [name for name in ALL if name != "top2"])
    want = shares(truth, odds > 0, "binary") | {"auc": sk.roc_auc_score(truth, odds)}
    assert_scores(tally, want, sk.confusion_matrix(truth, odds > 0))


def test_several_labels_are_scored_as_by_scikit_learn(tally):
    outputs = tied_outputs(4)
    outputs[:, 3] -= 30  # This label neither occurs nor is predicted.
    truth = (noisy(outputs) > 0).astype(int)
    write_identity_job(tally, outputs, truth, "binary_cross_entropy", ALL[:4])
    auc = sk.roc_auc_score(truth[:, :3], outputs[:, :3])
    assert_scores(tally, shares(truth, outputs > 0, "macro") | {"auc": auc})
    assert "needs one class for each" in tally.run(
        "check", "job.yaml", "--set", "metrics=confusion", code=2
    )


def write_table(tally, name, rows):
    lines = [",".join(map(str, row)) + "\n" for row in rows]
    (tally.folder / name).write_text("".join(lines), encoding="utf-8")


@pytest.mark.parametrize("targets", [["price"], ["price", "days"]])
def test_errors_are_in_the_units_of_a_tables_targets(tally, targets):
    x = np.random.default_rng(1).normal(size=(90, 2))
    y = (noisy(x) * [50_000, 3] + [300_000, 20])[:, : len(targets)]
    rows = np.column_stack([x, y]).tolist()
    write_table(tally, "t.csv", [["a", "b", *targets], *rows[:60]])
    write_table(tally, "new.csv", [["a", "b", *targets], *rows[60:]])
    tally.write_job(
        model={"layers": [{"linear": {"features": len(targets)}}]},
        loss="mse",
        data={"train": {"table": "t.csv", "target": targets}, "eval": {"fraction": 0.3}},
        metrics=["mae", "rmse"],
    )
    recorded = tally.train("run")["eval"]
    assert evaluate(tally, "run")["metrics"] == recorded["metrics"]

    write_table(tally, "t.csv", [["a", "b", *targets], *rows[1:60]])
    assert "t.csv has changed since the run" in tally.run("eval", "run", code=2)

    cells = [list(row.values())[1:] for row in tally.predict("run", "new.csv")]
    want = {}
    for name, error in [("mae", sk.mean_absolute_error), ("rmse", sk.root_mean_squared_error)]:
        each = error(y[60:], np.array(cells, float), multioutput="raw_values")
        want[name] = each.mean()
        if len(targets) > 1:
            want |= {f"{name}_{target}": each[i] for i, target in enumerate(targets)}
    assert evaluate(tally, "run", "new.csv")["metrics"] == pytest.approx(want, rel=1e-5)


def test_a_new_table_is_scored_by_the_names_of_the_runs_classes(tally):
    rows = [[i - 19.5, "größer" if i >= 20 else "small"] for i in range(40)]
    write_table(tally, "t.csv", [["x", "size"], *rows])
    tally.write_job(
        model={"layers": [{"linear": {"features": 2}}]},
        data={"train": {"table": "t.csv", "target": "size"}},
        optimizer={"kind": "adam", "lr": 0.1},
        epochs=30,
    )
    tally.train("run")
    (tally.folder / "t.csv").unlink()
    rows = [["größer", 15], ["small", -15], ["", 0], ["small", 12], ["größer", 11]]
    write_table(tally, "new.csv", [["size", "x"], *rows])
    output = tally.run("eval", "run", "new.csv")
    assert "left out 1 row with a blank target" in output
    assert "scored 4 examples with the weights after 30 steps" in output
    assert re.search(r"\naccuracy +0.7500\n(.*\n)*f1 +0.6667\n", output)
    assert output.splitlines()[-3:] == [
        "true \\ predicted  größer  small",
        "größer                 2      0",
        "small                  1      1",
    ]

    write_table(tally, "one.csv", [["x", "size"], [1, "small"]])
    assert "left out auc" in tally.run("eval", "run", "one.csv")
    write_table(tally, "other.csv", [["x", "size"], [1, "small"], [2, "huge"]])
    write_table(tally, "bare.csv", [["x"], [1]])
    write_table(tally, "blank.csv", [["x", "size"], [1, ""]])
    for arguments, advice in [
        (["other.csv"], "line 3, column 'size': 'huge' is not a class of the training data"),
        (["bare.csv"], "use 'tally predict'"),
        (["blank.csv"], "blank.csv"),
        (["new.csv", "--targets", "y.npy"], "--targets is for arrays"),
        (["new.csv", "--ema"], "no averaged weights"),
        ([], "has no evaluation data"),
    ]:
        assert advice in tally.run("eval", "run", *arguments, code=2)


def test_a_folder_of_images_keeps_the_numbers_of_the_runs_classes(tally):
    def draw(name, shade):
        (tally.folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * np.eye(4)[shade].reshape(2, 2))).save(tally.folder / name)

    for shade, name in enumerate(["ant", "bee", "cat"]):
        draw(f"images/{name}/1.png", shade)
    tally.write_job(
        model={"input": [1, 2, 2], "layers": ["flatten", {"linear": {"features": 3}}]},
        data={"train": {"images": "images"}},
        optimizer={"kind": "adam", "lr": 0.1},
        epochs=30,
    )
    tally.train("run")
    draw("new/cat/1.png", 2)
    draw("new/cat/2.png", 0)
    scores = evaluate(tally, "run", "new")
    assert scores["classes"] == ["ant", "bee", "cat"]
    assert matrix(scores) == [[0, 0, 0], [0, 0, 0], [1, 0, 1]]
    assert "one image has no class" in tally.run("eval", "run", "new/cat/1.png", code=2)
    draw("new/cats/1.png", 2)
    assert "did you mean 'cat'" in tally.run("eval", "run", "new", code=2)


def test_arrays_are_scored_as_the_run_scored_them_on_any_cluster(tally):
    tally.write_job(metrics=ALL)
    recorded = tally.train("run", "--lanes", 1)["eval"]
    assert set(recorded["metrics"]) == set(ALL) - {"confusion"}
    tally.train("cluster", "--servers", 2, "--workers", 2)
    lines = [(tally.folder / each / "metrics.jsonl").read_text() for each in ["run", "cluster"]]
    assert lines[0] == lines[1]

    (tally.folder / "x.npy").unlink()
    scores = evaluate(tally, "run")
    assert_same_figures(scores, recorded)
    x, y = (np.load(tally.folder / f"eval_{name}.npy") for name in "xy")
    np.savez(tally.folder / "d.npz", a=x, b=y)
    assert evaluate(tally, "run", "eval_x.npy", "--targets", "eval_y.npy") == scores
    assert evaluate(tally, "run", "d.npz", "--array", "a", "--targets", "b") == scores
    tally.save(beyond=y + 1)
    for arguments, advice in [
        (["eval_x.npy"], "add --targets FILE"),
        (["d.npz"], "--array x --targets y"),
        (["d.npz", "--array", "a", "--targets", "c"], "no array 'c'"),
        (["eval_x.npy", "--targets", "y.npy"], "has 203 targets"),
        (["eval_x.npy", "--targets", "beyond.npy"], "has the label 4"),
        (["--targets", "y.npy"], "DATA"),
    ]:
        assert advice in tally.run("eval", "run", *arguments, code=2)


def test_metrics_that_cannot_be_had_are_refused_before_training(tally):
    wide = "model.layers=[flatten, {linear: {features: 10000}}]"
    tally.save(same=np.zeros(1001, int))
    for settings, advice in [
        (["metrics=[f2]"], "there is no metric 'f2'"),
        (["metrics=[top0]"], "there is no metric 'top0'"),
        (["metrics=[f1, f1]"], "twice"),
        (["metrics=[mae]"], "mae is for 'loss: mse'"),
        (["metrics=[f1]", "loss=mse"], "take mae or rmse"),
        (["metrics=[f1]", "data.eval="], "needs evaluation"),
        (["metrics=[top4]"], "always 1 with 4 classes"),
        (["metrics=[confusion]", wide], "at most 100 classes"),
        (["metrics=[auc]", wide], "at most 10,000,000 scores"),
        (["metrics=[auc]", "data.eval.targets=same.npy"], "are of the same one"),
    ]:
        assert advice in tally.run(*TRAIN, *(f"--set={each}" for each in settings), code=2)
        assert not (tally.folder / "run").exists()

    tally.train("run", "--set", wide, "--set", "steps=0")
    output = tally.run("eval", "run")
    assert "left out auc: " in output
    assert "left out confusion: " in output
    assert re.search(r"\ntop5 +0\.", output)


def test_a_large_matrix_is_shown_by_its_commonest_mistakes(tally):
    truth = np.array([*range(30), 7, 7, 3])
    outputs = np.eye(30, dtype="f4")[[*range(30), 1, 1, 29]]
    write_identity_job(tally, outputs, truth, "cross_entropy", None)
    tally.train("run")
    assert re.search(r"examples\n7 +1 +2\n3 +29 +1\n.*--json", tally.run("eval", "run"))


def logits_and_step(tally, *flags):
    logits = tally.logits("run", "x.npy", *flags)
    return logits, int(re.sub(r"\D", "", tally.daemons[-1].says(r"after [\d,]+ step")[0]))


def test_a_running_killed_or_stopped_run_is_used_at_the_step_that_is_named(tally):
    data = {"train": ARRAYS, "eval": ARRAYS}
    tally.write_job(data=data, metrics=ALL, ema={"decay": 0.5}, epochs=1_000_000)
    job = tally.start(*TRAIN, "--checkpoint-every", "0.02", "--lanes", 1)
    tally.advances("run")
    scored = [([], evaluate(tally, "run"))]
    assert "from the running job" in tally.daemons[-1].output
    tally.eventually(lambda: tally.status("run")["checkpoint"], "a checkpoint")
    scored.append((["--ema"], evaluate(tally, "run", "--ema")))
    logits, step = logits_and_step(tally)
    address = (tally.folder / "run/address").read_text().strip()
    assert "give the job's folder" in tally.run("export", address, "x", "--ema", code=2)
    job.process.kill()
    job.wait()
    scored.append(([], evaluate(tally, "run")))
    assert "from the newest checkpoint" in tally.daemons[-1].output

    job = tally.start(*TRAIN, "--lanes", 1)
    tally.advances("run", steps=1)
    tally.run("stop", "run")
    assert job.wait() == 0
    scored.append(([], evaluate(tally, "run")))
    assert scored[-1][1]["step"] == tally.status("run")["checkpoint"]

    # One run is taken to each of those steps in turn.
    for at in sorted({step} | {scores["step"] for _, scores in scored}):
        tally.train("whole", "--set", f"steps={at}")
        for flags, scores in scored:
            assert scores["step"] != at or scores == evaluate(tally, "whole", *flags)
        if at == step:
            assert np.array_equal(logits, tally.logits("whole", "x.npy"))
    tally.assert_ends_as_one_process("run")


def test_an_unfinished_sweep_gives_each_variant_its_own_model(tally):
    write_table(tally, "t.csv", [["x", "size"], *([i, "ab"[i % 2]] for i in range(40))])
    last = {"linear": {"features": 2}}
    deep = {"model.layers": [{"linear": {"features": 3}}, "tanh", last]}
    tally.write_job(
        model={"layers": [last]},
        data={"train": {"table": "t.csv", "target": "size"}},
        sweep={"variants": [{"name": "flat", "set": {"seed": 1}}, {"name": "deep", "set": deep}]},
        epochs=1_000_000,
    )
    job = tally.start(*TRAIN)
    tally.advances("run", steps=1)
    assert re.search("variant (flat|deep), from the running", tally.run("eval", "run", "t.csv"))
    tally.run("stop", "run")
    assert job.wait() == 0
    scores = evaluate(tally, "run", "t.csv", "--variant", "deep")
    tally.train("run", "--set", f"epochs={scores['step']}")
    assert scores == evaluate(tally, "run/variants/deep", "t.csv")


def test_ema_takes_the_averaged_weights_of_a_finished_run(tally):
    tally.write_job(metrics=["f1", "auc"], ema={"decay": 0.9})
    recorded = tally.train("run")["eval"]
    assert recorded["ema"]["loss"] != recorded["loss"]
    assert_same_figures(evaluate(tally, "run", "--ema"), recorded["ema"])
    averaged = tally.logits("run", "x.npy", "--ema")
    assert not np.allclose(averaged, tally.logits("run", "x.npy"))
    path = tally.folder / "run/model.ema.safetensors"
    assert "averaged weights after 18 steps" in tally.run("export", "run", "copy", "--ema")
    assert (tally.folder / "copy").read_bytes() == path.read_bytes()

    # The last checkpoint has the same.
    shutil.copytree(tally.folder / "run", tally.folder / "killed")
    (tally.folder / "killed/status.json").unlink()
    assert np.array_equal(averaged, tally.logits("killed", "x.npy", "--ema"))

    path.write_bytes(tally.model("run"))
    assert "model.ema.safetensors has changed" in tally.run("eval", "run", "--ema", code=1)


def test_a_copy_without_its_status_and_checkpoints_still_predicts(tally):
    tally.train("run")
    wanted = tally.predict("run", "eval_x.npy")
    (tally.folder / "run/status.json").unlink()
    shutil.rmtree(tally.folder / "run/checkpoints")
    assert tally.predict("run", "eval_x.npy") == wanted

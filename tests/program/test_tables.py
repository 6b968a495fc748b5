"""From a CSV file to predictions."""

import csv
import shutil

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

pytestmark = pytest.mark.usefixtures("cache")


def write_table(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)


def test_a_public_table_is_predicted_as_well_as_by_ridge_regression(tally):
    data = load_diabetes(scaled=False)
    rows = np.column_stack([data.data, data.target]).tolist()
    write_table(tally.folder / "train.csv", [[*data.feature_names, "progress"], *rows[:342]])
    write_table(tally.folder / "new.csv", [data.feature_names, *data.data[342:].tolist()])
    shutil.copy(tally.examples / "table.yaml", tally.folder / "job.yaml")
    tally.train("run", "--set", "data.train={table: train.csv, target: progress}")

    ours = r2_score(
        data.target[342:], [float(row["prediction"]) for row in tally.predict("run", "new.csv")]
    )
    ridge = make_pipeline(StandardScaler(), Ridge()).fit(data.data[:342], data.target[:342])
    theirs = ridge.score(data.data[342:], data.target[342:])
    print(f"R2: tally {ours:.3f}, ridge {theirs:.3f}")
    assert ours >= theirs - 0.05


def test_the_example_gives_the_same_bytes_from_a_spreadsheets_file_on_a_cluster(tally):
    job = tally.examples / "table.yaml"
    output = tally.run("train", job, "--out", "clean")
    assert "column 'town': 4 categories" in output
    assert "already holds" in tally.run("train", job, "--out", "clean")
    with (tally.examples / "data/flats.csv").open(encoding="utf-8") as file:
        rows = [[cell.replace(".", ",") for cell in row] for row in csv.reader(file)]
    write_table(tally.folder / "saved.csv", [["Flats"], [], *rows], "cp1252", delimiter=";")
    table = f"data.train.table={tally.folder / 'saved.csv'}"
    tally.run("train", job, "--out", "saved", "--set", table, "--servers", 2, "--workers", 3)
    assert tally.model("saved") == tally.model("clean")


@pytest.mark.parametrize(("loss", "outputs"), [("cross_entropy", 2), ("binary_cross_entropy", 1)])
def test_predictions_name_their_classes_and_no_text_becomes_a_formula(tally, loss, outputs):
    rows = [[f"@row{i}", i - 19.5, "=big()" if i >= 20 else "small, é"] for i in range(40)]
    write_table(tally.folder / "t.csv", [["id", "x", "size"], *rows])
    tally.write_job(
        model={"layers": [{"linear": {"features": outputs}}]},
        loss=loss,
        data={"train": {"table": "t.csv", "target": "size", "ignore": "id"}},
        optimizer={"kind": "adam", "lr": 0.1},
        epochs=30,
    )
    tally.train("run")
    (tally.folder / "t.csv").unlink()
    write_table(tally.folder / "new.csv", [["x", "id"], [15, "+a"], [], [-15, "b"]])
    predictions = tally.predict("run", "new.csv")
    assert [(row["line"], row["id"], row["prediction"]) for row in predictions] == [
        ("2", "'+a", "'=big()"),
        ("4", "b", "small, é"),
    ]
    assert all(0.9 < float(row["probability"]) <= 1 for row in predictions)

    assert "write over" in tally.run("predict", "run", "new.csv", "--out", "new.csv", code=2)
    write_table(tally.folder / "bad.csv", [["x"], [1], ["one"]])
    refusal = tally.run("predict", "run", "bad.csv", "--out", "predictions.csv", code=2)
    assert "line 3, column 'x'" in refusal
    assert "small" in (tally.folder / "predictions.csv").read_text()
    assert "no model" in tally.run("predict", ".", "new.csv", code=2)

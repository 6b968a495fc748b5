"""A table gives the same model as Parquet as it does as CSV."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def frame():
    """Shuffled, so that pandas stores its index."""
    random, rows = np.random.default_rng(1), 300
    table = pd.DataFrame(
        {
            "area": random.normal(80, 20, rows),
            "ratio": random.random(rows, np.float32),
            "tiny": random.random(rows) * 1e-9,
            "rooms": pd.array(random.choice([1, 2, 3, None], rows), "Int64"),
            "lift": random.random(rows) > 0.5,
            "town": pd.Categorical(random.choice(["Malmö", 'a "b", c', "x\ny", None], rows)),
            "built": pd.to_datetime(random.choice(["2020-01-31", "2021-06-01"], rows)),
            "agent": random.choice([100000.0, 7.0, np.nan], rows),
            "price": random.normal(3, 1, rows),
        }
    )
    return table.sample(frac=1, random_state=1)


def write_job(tally, **split):
    tally.write_job(
        model={"layers": [{"linear": {"features": 1}}]},
        loss="mse",
        optimizer={"kind": "adagrad", "lr": 0.1},
        data={"train": {"table": "t.csv", "target": "price", **split}, "eval": {"fraction": 0.2}},
    )


def digest(tally, table):
    out = f"run{len(tally.daemons)}"
    return tally.train(out, "--set", f"data.train.table={table}")["digest"]


def refusal(tally, table):
    return tally.run("check", "job.yaml", "--set", f"data.train.table={table}", code=2)


def test_a_shuffled_table_gives_one_model_in_every_form_and_place(tally, bucket, frame):
    write_job(tally, ids="agent")
    frame.to_csv(tally.folder / "t.csv", index=False)
    frame.to_parquet(tally.folder / "t.parquet")
    frame.to_parquet(tally.folder / "groups.pq", row_group_size=7, compression="zstd", index=False)
    (parts := tally.folder / "parts").mkdir()
    for number in range(12):  # As Dask and Spark leave them, with part.10 after part.9.
        part = frame[25 * number : 25 * (number + 1)]
        (part[part.columns[::-1]] if number == 3 else part).to_parquet(
            parts / f"part.{number}.parquet"
        )
    for name in ["_SUCCESS", ".part.0.parquet.crc", "README"]:
        (parts / name).write_text("no table")

    wanted = tally.train("csv")["digest"]
    for name in ["t.parquet", "groups.pq", "parts"]:
        assert digest(tally, name) == wanted
    for name in ["t.csv", "t.parquet", "parts"]:
        assert digest(tally, bucket.upload(tally.folder / name)) == wanted

    def prices(table):
        return [row["prediction"] for row in tally.predict("csv", table)]

    assert prices("t.parquet") == prices("parts") == prices("t.csv")
    scores = [tally.run("eval", "csv", name, "--json") for name in ["t.csv", "parts"]]
    assert scores[0][scores[0].index("{") :] == scores[1][scores[1].index("{") :]


def test_a_named_index_partitions_and_lists_read_as_in_a_csv_file(tally, frame):
    write_job(tally)
    indexed = frame.set_index("ratio")
    indexed.to_csv(tally.folder / "t.csv")
    indexed.to_parquet(tally.folder / "t.parquet")
    assert digest(tally, "t.parquet") == digest(tally, "t.csv")

    frame["side"] = np.where(frame["lift"], "north/east", "south")
    frame.to_parquet(tally.folder / "hive", partition_cols=["side"])
    frame.sort_values("side", kind="stable").to_csv(tally.folder / "t.csv", index=False)
    assert digest(tally, "hive") == digest(tally, "t.csv")

    frame["tags"] = [list(range(row % 4)) for row in range(len(frame))]
    frame.to_parquet(tally.folder / "t.parquet")
    frame["tags"] = ["|".join(map(str, tags)) for tags in frame["tags"]]
    frame.to_csv(tally.folder / "t.csv", index=False)
    write_job(tally, ids="tags")
    pooled = ["--set", "model.embeddings={features: 2, columns: [{name: tags, pooling: mean}]}"]
    lists = tally.train("lists", *pooled, "--set", "data.train.table=t.parquet")
    assert lists["digest"] == tally.train("text", *pooled)["digest"]


def test_what_is_no_table_is_refused_with_its_cause(tally, frame):
    write_job(tally)
    frame.to_parquet(whole := tally.folder / "t.parquet")
    (tally.folder / "cut.parquet").write_bytes(whole.read_bytes()[:-100])
    assert "cut.parquet: it cannot be read as Parquet" in refusal(tally, "cut.parquet")
    (tally.folder / "t.parquet.gz").write_bytes(gzip.compress(whole.read_bytes()))
    assert digest(tally, "t.parquet.gz") == digest(tally, "t.parquet")

    (folder := tally.folder / "mixed").mkdir()
    assert "without Parquet files" in refusal(tally, "mixed")
    frame.to_parquet(folder / "a.parquet")
    frame.drop(columns="area").to_parquet(folder / "b.parquet")
    assert "b.parquet: it has the columns" in refusal(tally, "mixed")
    (folder / "_delta_log").mkdir()
    assert "Delta" in refusal(tally, "mixed")

    table = pa.Table.from_pandas(frame).append_column("photo", pa.array([b"\xff"] * len(frame)))
    parquet.write_table(table, tally.folder / "photos.parquet")
    assert "'photo' has the type binary" in refusal(tally, "photos.parquet")
    wanted = digest(tally, "t.parquet")
    write_job(tally, ignore="photo")
    assert digest(tally, "photos.parquet") == wanted

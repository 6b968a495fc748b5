"""Job files with columns of ids."""

import csv
import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load
from tally import RowWiseAdagrad
from torch import nn, optim
from torch.nn import functional as F

ROWS, BATCH, STEPS = 96, 24, 8
LAYERS = {"layers": [{"linear": {"features": 6}}, "tanh", {"linear": {"features": 3}}]}
CLUSTER = ["--servers", 3, "--workers", 2]


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_job(tally, model=LAYERS, embeddings=(), ids=("user", "tags"), **changes):
    """Returns the table's rows. `x` is standardised already."""
    random = np.random.default_rng(1)
    rows = [
        {
            "user": random.integers(30),
            "tags": "|".join(f"t{tag}" for tag in random.integers(12, size=random.integers(4))),
            "x": number % 2 * 2 - 1,
            "y": "abc"[random.integers(3)],
        }
        for number in range(ROWS)
    ]
    write_table(tally.folder / "table.csv", rows)
    lists = {"columns": [{"name": "tags", "pooling": "mean"}]}
    job = {
        "model": model
        | {"embeddings": {"features": 4, "deviation": 0.5, **lists, **dict(embeddings)}},
        "data": {
            "train": {"table": "table.csv", "target": "y", "ids": list(ids)},
            "shuffle": False,
        },
        "batch": {"global": BATCH, "slice": 5},
        "optimizer": {"kind": "adagrad", "lr": 0.1},
        "epochs": None,
        "steps": STEPS,
    }
    tally.write_job(**job | changes)
    return rows


def key_of(text):
    return int.from_bytes(hashlib.sha256(str(text).encode()).digest()[:8], "big", signed=True)


def pooled(weights, column, rows, mode="mean"):
    places = {key: place for place, key in enumerate(weights[f"embeddings.{column}.keys"].tolist())}
    bags = [[places[key_of(id_)] for id_ in str(row[column]).split("|") if id_] for row in rows]
    starts = torch.tensor([0, *map(len, bags)]).cumsum(0)[:-1]
    flat = torch.tensor([place for bag in bags for place in bag])
    table = weights[f"embeddings.{column}.weight"]
    return F.embedding_bag(flat, table, starts, mode=mode, sparse=True)


def linear(weights, name, x):
    return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def layers(weights, user, tags, x):
    return linear(weights, "2", linear(weights, "0", torch.cat([user, tags, x], 1)).tanh())


def dlrm(weights, user, tags, x):
    dense = linear(weights, "bottom.2", linear(weights, "bottom.0", x).relu()).relu()
    dots = [
        (one * other).sum(1, True) for one, other in [(tags, user), (dense, user), (dense, tags)]
    ]
    return linear(weights, "top.2", linear(weights, "top.0", torch.cat([dense, *dots], 1)).relu())


def factorization(weights, user, tags, x):
    dot = (user[:, :-1] * tags[:, :-1]).sum(1, True)
    return dot + user[:, -1:] + tags[:, -1:] + linear(weights, "linear", x)


DLRM = {"preset": {"name": "dlrm", "bottom": [5], "top": [7], "classes": 3}}
FACTORIZATION = {"preset": {"name": "matrix_factorization"}}
DECAYING = {"lr_decay": 0.1, "initial_accumulator_value": 0.01}


@pytest.mark.parametrize(
    ("model", "twin", "mode", "settings", "for_rows", "for_others"),
    [
        (LAYERS, layers, "sum", {"kind": "sgd"}, optim.SGD, optim.SGD),
        (DLRM, dlrm, "mean", {"kind": "adagrad", **DECAYING}, optim.Adagrad, optim.Adagrad),
        (
            LAYERS,
            layers,
            "mean",
            {"kind": "sparse_adam", "eps": 1e-4},
            optim.SparseAdam,
            optim.Adam,
        ),
        (
            FACTORIZATION,
            factorization,
            "sum",
            {"kind": "rowwise_adagrad", **DECAYING},
            RowWiseAdagrad,
            optim.Adagrad,
        ),
    ],
    ids=["sgd", "adagrad", "sparse_adam", "rowwise_adagrad"],
)
def test_each_optimizer_agrees_with_pytorch_and_resumes_on_other_servers(
    tally, cache, model, twin, mode, settings, for_rows, for_others
):
    columns = {"columns": [{"name": "tags", "pooling": mode}]}
    is_binary = model is FACTORIZATION
    loss = "binary_cross_entropy" if is_binary else "cross_entropy"
    rows = write_job(tally, model, columns, optimizer=settings | {"lr": 0.05}, loss=loss)
    rows = [row | {"y": max(row["y"], "b")} if is_binary else row for row in rows]
    write_table(tally.folder / "table.csv", rows)
    tally.train("start", "--set", "optimizer.lr=0")
    tally.train("one", "--lanes", 1)
    tally.train("moved", "--set", "steps=3", "--servers", 2)
    tally.train("moved", *CLUSTER)
    assert tally.model("moved") == tally.model("one")

    start = load(tally.model("start"))
    weights = {
        name: each.clone() if "keys" in name else nn.Parameter(each.clone())
        for name, each in start.items()
    }
    options = {key: value for key, value in settings.items() if key != "kind"}
    optimizers = [
        kind(
            [
                each
                for name, each in weights.items()
                if each.requires_grad and ("embeddings" in name) == is_rows
            ],
            0.05,
            **options,
        )
        for kind, is_rows in [(for_rows, True), (for_others, False)]
    ]
    for step in range(STEPS):
        batch = rows[step * BATCH % ROWS :][:BATCH]
        x = torch.tensor([[float(row["x"])] for row in batch])
        y = torch.tensor(["abc".index(row["y"]) for row in batch])
        logits = twin(
            weights, pooled(weights, "user", batch), pooled(weights, "tags", batch, mode), x
        )
        if is_binary:
            F.binary_cross_entropy_with_logits(logits[:, 0], y - 1.0).backward()
        else:
            F.cross_entropy(logits, y).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for name, ours in load(tally.model("one")).items():
        if "keys" not in name:
            assert (ours - weights[name]).norm() <= 1e-4 * (weights[name] - start[name]).norm(), (
                name
            )


def test_predictions_take_new_ids_as_zeros_from_a_model_or_a_checkpoint(tally, cache):
    rows = write_job(tally)[:4]
    tally.train("run", "--servers", 2)
    weights = load(tally.model("run"))
    write_table(tally.folder / "new.csv", [row | {"user": "newcomer"} for row in rows])
    x = torch.tensor([[float(row["x"])] for row in rows])
    wanted = layers(weights, torch.zeros(4, 4), pooled(weights, "tags", rows), x)
    assert tally.logits("run", "new.csv") == pytest.approx(wanted.numpy(), abs=1e-5)
    assert "column 'user' has 4 ids without a row" in tally.run("predict", "run", "new.csv")
    assert tally.export("run") == (STEPS, tally.model("run"))
    assert "ONNX" in tally.run("export", "run", "model.onnx", code=2)


def test_the_example_learns_more_than_the_mean(tally, cache):
    tally.run("train", tally.examples / "ratings.yaml", "--out", "run")
    assert tally.result("run")["eval"]["loss"] < 0.5


def test_admission_and_expiry_count_examples_and_steps(tally, cache):
    rows = write_job(tally, embeddings={"min_count": 2, "expire_after_steps": 2}, steps=4)
    tally.train("one")
    tally.train("three", *CLUSTER)
    assert tally.model("one") == tally.model("three")
    counts, last = {}, {}
    for number, row in enumerate(rows):
        user, step = row["user"], number // BATCH
        counts[user] = 1 + (counts[user] if step - last.get(user, -9) <= 2 else 0)
        last[user] = step
    wanted = sorted(key_of(user) for user in counts if counts[user] >= 2 and last[user] >= 2)
    assert 0 < len(wanted) < len(counts)
    assert load(tally.model("one"))["embeddings.user.keys"].tolist() == wanted


def write_many_users(tally, count, **changes):
    write_job(tally, embeddings={"features": 32}, batch={"global": 100, "slice": 50}, **changes)
    rows = [{"user": i, "tags": "t", "x": i % 2, "y": "abc"[i % 3]} for i in range(count)]
    write_table(tally.folder / "table.csv", rows)


def test_a_checkpoint_writes_the_changed_rows_and_compacts_now_and_then(tally, cache):
    def sizes():
        return [
            each.stat().st_size for each in sorted(tally.folder.glob("run/checkpoints/*.rows*"))
        ]

    write_many_users(tally, 5000)
    record = 16 + 2 * 4 * 32
    tally.train("run", "--set", "steps=50", "--keep-checkpoints", 1)
    tally.train("run", "--set", "steps=51", "--keep-checkpoints", 1)
    assert sizes() == [5001 * record, 101 * record]
    for steps in (99, 148):
        tally.train("run", "--set", f"steps={steps}", "--keep-checkpoints", 1)
    assert len(sizes()) == 4
    tally.train("run", "--set", "steps=150", "--keep-checkpoints", 1)
    assert sizes() == [5001 * record]
    assert tally.export("run") == (150, tally.model("run"))

    shutil.copytree(tally.folder / "run", tally.folder / "damaged")
    with min(tally.folder.glob("damaged/checkpoints/*.rows*")).open("r+b") as file:
        file.seek(20)
        file.write(b"oops")
    assert "is damaged" in tally.run(
        "train", "job.yaml", "--out", "damaged", "--set", "steps=201", code=1
    )


def test_a_full_server_checkpoints_and_stops_with_the_remedy(tally, cache):
    write_many_users(tally, 6000, steps=60)
    output = tally.run("train", "job.yaml", "--out", "run", "--embedding-memory", 1, code=1)
    assert "--embedding-memory" in output
    assert "add servers" in output
    assert 30 < tally.export("run")[0] < 60
    tally.train("run", "--embedding-memory", 1, "--servers", 2)
    tally.train("roomy")
    assert tally.model("run") == tally.model("roomy")


def test_status_shows_each_tables_rows_bytes_and_touched_rows(tally, cache):
    write_many_users(tally, 300, steps=3)
    tally.train("run", "--servers", 2)
    users, tags = tally.status("run")["embeddings"]
    assert (users["rows"], users["touched_rows"], tags["rows"]) == (300, 100, 1)
    assert 300 * 8 * 32 < users["bytes"] <= 300 * (8 * 32 + 32)
    assert "embeddings.user.weight" in tally.run("status", "run")
    assert "embeddings.user.weight" in (tally.folder / "run/report.html").read_text()


def test_a_new_run_goes_on_from_the_rows_of_another(tally, cache):
    write_job(tally)
    tally.train("whole")
    tally.train("half", "--set", "steps=4", "--servers", 2)
    tally.train("child", "--from", "half")
    assert tally.model("child") == tally.model("whole")


def test_a_table_as_other_programs_save_it_gives_the_same_model(tally, cache):
    rows = write_job(tally)
    tally.train("clean")
    lists = [row["tags"].split("|") if row["tags"] else [] for row in rows]
    for name, spell in {"python": repr, "json": json.dumps, "spaces": " ".join}.items():
        saved = [
            row | {"user": f" {row['user']}.0", "tags": spell(tags)}
            for row, tags in zip(rows, lists, strict=True)
        ]
        write_table(tally.folder / "table.csv", saved)
        tally.train(name)
        assert tally.model(name) == tally.model("clean"), name


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("staleness=1", "staleness: does not go with embedding tables"),
        ("ema={}", "ema: does not go with embedding tables"),
        ("sweep={grid: {seed: [1, 2]}}", "sweep: does not go with embedding tables"),
        ("optimizer={kind: adamw}", "adamw would change every row"),
        ("optimizer={kind: sgd, momentum: 0.9}", "momentum would change every row"),
        ("model.embeddings.columns=[{name: usr}]", "'usr' is not under 'data.train.ids'"),
        ("data.train.ids=[usr, tags]", "usr"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tally, cache, assignment, message):
    write_job(tally)
    assert message in tally.run("check", "job.yaml", "--set", assignment, code=2)


def test_lists_without_pooling_get_a_warning(tally, cache):
    write_job(tally, embeddings={"columns": []})
    assert "some cells look like lists" in tally.run("check", "job.yaml")


def test_the_limit_on_categories_points_to_ids(tally, cache):
    write_many_users(tally, 10_001)
    flags = ["--set", "data.train.ids=[tags]", "--set", "data.train.categorical=[user]"]
    assert "'ids'" in tally.run("check", "job.yaml", *flags, code=2)

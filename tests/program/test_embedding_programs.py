"""Sparse embeddings in PyTorch programs, in loops and captured."""

import copy
import json
from functools import partial
from pathlib import Path

import pytest
import tally as client
import torch
from captures import Case, assert_moved_alike, train_captured, train_in_pytorch
from safetensors.torch import load
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

SCRIPT = Path(__file__).parent / "programs/recommender.py"
ENGINES = ["torch", "tally"]


class Net(nn.Module):
    """It has only tables, and looks one up twice."""

    def __init__(self, **options):
        super().__init__()
        self.items = nn.Embedding(50, 3, sparse=True, padding_idx=1, **options)
        self.tags = nn.EmbeddingBag(200, 3, mode="mean", sparse=True, padding_idx=0)

    def forward(self, ids):
        return self.items(ids[:, 0]) * self.items(ids[:, 1] + 1) + self.tags(ids[:, 2:])


def classify(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def case_of(model, loss=classify):
    return Case(model, TensorDataset(torch.randint(30, (36, 5)), torch.randint(3, (36,))), loss)


def using(kind, *numbers, **options):
    return lambda model: kind(list(model.parameters()), *numbers, **options)


def assert_agrees(case, optimizer, engine="torch", **options):
    """Returns the names of the tables."""
    wanted, losses = train_in_pytorch(case, optimizer, 5, 12)
    options = {"slice_size": 5, "out": "run"} | options
    got, own_losses, _ = train_captured(case, optimizer, 5, 12, engine, **options)
    assert own_losses == pytest.approx(losses, rel=1e-4)
    assert_moved_alike(case.model, got, wanted, 1e-4)
    status = json.loads(Path("run/status.json").read_text())
    return [each["name"] for each in status.get("embeddings", [])]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "optimizer",
    [
        using(optim.SGD, 0.5),
        using(optim.Adagrad, 0.1, lr_decay=0.1, initial_accumulator_value=0.001),
        using(optim.SparseAdam, 0.05, betas=(0.8, 0.9), eps=1e-5, maximize=True),
        using(client.RowWiseAdagrad, 0.1, eps=1e-5),
    ],
    ids=["sgd", "adagrad", "sparse_adam", "rowwise_adagrad"],
)
def test_each_optimizer_agrees_with_pytorch(notebook, optimizer, engine):
    assert assert_agrees(case_of(Net()), optimizer, engine) == ["items.weight", "tags.weight"]


def test_row_wise_adagrad_divides_by_the_mean_of_a_rows_squares():
    table = nn.Embedding.from_pretrained(torch.zeros(2, 2), freeze=False, sparse=True)
    (table(torch.tensor([1, 1])) * torch.tensor([0.5, 3.5])).sum().backward()
    client.RowWiseAdagrad(table.parameters(), 1).step()
    assert table.weight.flatten().tolist() == pytest.approx([0, 0, -0.2, -1.4])


def with_offsets(model, batch):
    ids, y = batch
    lengths = ids[:, 0] % 4
    flat = torch.cat([row[1 : 1 + length] for row, length in zip(ids, lengths, strict=True)])
    return F.cross_entropy(model.tags(flat, lengths.cumsum(0) - lengths), y)


def with_a_penalty(model, batch):
    return classify(model, batch) + 0.01 * model.items.weight.square().sum()


@pytest.mark.parametrize("loss", [with_offsets, with_a_penalty])
def test_what_cannot_be_captured_agrees_in_pytorch(notebook, loss):
    assert assert_agrees(case_of(Net(), loss), using(optim.SGD, 0.5), "auto")


def in_odd_ways(model, batch):
    ids, y = batch[0].clone(), batch[1]
    rows = model.items(ids[:, 0].int()).mul_(2) + model.items(ids[:1, 0] * 0 + 7)
    with torch.no_grad():
        factor = model.items(ids[:, 1]).sigmoid()
        ids[:, 2] += 5  # After its rows may have been fetched ahead.
    with torch.inference_mode():
        assert model.items(ids[:0]).shape == (0, 5, 3)
    rows = rows * factor + checkpoint(model.items, ids[:, 2], use_reentrant=False)
    rows = rows + F.embedding(ids[:, 3], model.items.weight, sparse=True, padding_idx=-48)
    return F.cross_entropy(rows + model.tags(ids, None), y)


def test_lookups_of_any_form_agree_with_pytorch(notebook):
    assert assert_agrees(case_of(Net(), in_odd_ways), using(optim.SparseAdam, 0.05, eps=1e-5))


def test_a_narrow_wire_leaves_rows_exact(notebook):
    assert assert_agrees(case_of(Net()), using(optim.SGD, 0.5), wire="bf16")


def test_an_id_out_of_range_gets_pytorchs_error(notebook):
    case = case_of(Net(), lambda model, batch: classify(model, (batch[0] + 30, batch[1])))
    with pytest.raises(IndexError, match="out of range"):
        train_captured(case, using(optim.SGD, 1), 2, 12, "torch")


def test_a_hook_sees_the_rows_of_its_step(notebook):
    case, optimizer, seen = case_of(Net()), using(optim.SGD, 0.5), []
    wanted = train_in_pytorch(case, optimizer, 2, 12)[0]
    model = case.model
    job = client.Job(model, optimizer(model), case.data, global_batch=12, steps=3, shuffle=False)
    job.every(steps=2)(lambda: seen.append(copy.deepcopy(model.state_dict())))
    for batch in job:
        job.backward(classify(model, batch))
    torch.testing.assert_close(seen, [wanted.state_dict()])


def test_under_momentum_or_with_an_average_they_stay_dense(notebook, capsys):
    assert not assert_agrees(case_of(Net()), using(optim.SGD, 0.5, momentum=0.5))
    assert "its momentum changes every row" in capsys.readouterr().err
    Path("run").rename("first")
    assert not assert_agrees(case_of(Net()), using(optim.SGD, 0.5), ema=0.9)


def test_clipping_counts_the_rows(notebook):
    case = case_of(nn.Sequential(Net(), nn.Linear(3, 3)))
    train = partial(train_captured, case, using(optim.SGD, 1), 3, 12, "torch", clip_grad_norm=0.05)
    assert_moved_alike(case.model, train()[0], train(sparse_embeddings=False)[0], 1e-4)


def test_what_would_differ_from_pytorch_is_refused(notebook):
    def write(model, batch):
        model.items.weight.data[3] = 0
        return classify(model, batch)

    adam = using(optim.SparseAdam)
    for case, options, message in [
        (case_of(Net(), write), {}, "changes, moves or freezes the weight 'items.weight'"),
        (case_of(Net(max_norm=1)), {}, "it has a max_norm"),
        (case_of(Net()), {"staleness": 1}, "the job has staleness="),
        (case_of(nn.Sequential(Net(), nn.Linear(3, 3))), {}, "does not support dense gradients"),
    ]:
        with pytest.raises(client.UsageError, match=message):
            train_captured(case, adam, 2, 12, "torch", **options)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_table_without_bounds_trains_as_pytorchs_and_stays_usable(notebook, engine):
    def loss(model, batch):
        return F.cross_entropy(model(batch[0] * spread).sum(1), batch[1])

    spread, optimizer = -(10**17), using(optim.Adagrad, 0.1, eps=1e-4)
    case = case_of(client.Embedding(3, deviation=0), loss)
    got = train_captured(case, optimizer, 5, 12, engine, out="run")[0]
    ids = torch.arange(31)
    rows = got(ids * spread)
    spread = 1
    case.model = nn.Embedding.from_pretrained(torch.zeros(31, 3), freeze=False, sparse=True)
    wanted = train_in_pytorch(case, optimizer, 5, 12)[0](ids)
    assert (rows - wanted).norm() < 1e-4 * wanted.norm()

    again = client.Embedding(3)
    again.load_state_dict(load(Path("run/model.safetensors").read_bytes()))
    for each in (again, copy.deepcopy(got)):
        assert torch.equal(each(ids * -(10**17)), rows)
    with pytest.raises(client.UsageError, match="has rows already"):
        train_captured(case_of(got, loss), optimizer, 1, 12, engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_bytes_are_the_same_on_a_cluster_through_kills(tally, python, engine):
    program = [*python, SCRIPT, engine]
    tally.run("train", "--out", "one", "--lanes", 1, "--", *program)
    final = float((tally.folder / "final_loss").read_text())
    assert final == pytest.approx(tally.result("one")["eval"]["loss"], rel=1e-5)
    tally.train_through_kills("killed", program, {5: "worker", 15: 1, 25: 0})
    assert tally.model("killed") == tally.model("one")

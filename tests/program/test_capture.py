"""job.run: what it takes, and that it trains as PyTorch does."""

import copy
from dataclasses import dataclass

import captures
import pytest
import tally as client
import torch
from bits import bits
from captures import (
    Case,
    assert_agrees,
    assert_moved_alike,
    classify,
    sgd,
    small,
    train_captured,
    train_in_pytorch,
)
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

pytestmark = pytest.mark.usefixtures("notebook")


@pytest.mark.parametrize("engine", ["tally", "torch"])
def test_slices_weigh_as_their_class_weights_and_ignored_labels_say(engine):
    weights = torch.tensor([0.2, 3.0, 1.0])
    case = small(loss=lambda model, b: F.cross_entropy(model(b[0]), b[1], weights, ignore_index=2))
    case.data.tensors[1][:3] = 2  # A whole slice.
    assert_agrees(case, engine=engine, slice_size=3)


def test_a_dict_gives_the_weight_and_metrics():
    def loss(model, batch):
        x, y = batch
        logits, counts = model(x), y > 0
        losses = F.cross_entropy(logits, y, reduction="none") * counts
        right = ((logits.argmax(1) == y) & counts).sum() / counts.sum()
        return {"loss": losses.sum() / counts.sum(), "weight": counts.sum(), "right": right}

    case = small(loss=loss)
    jobs = [train_captured(case, sgd(0.1), 3, 12, e, slice_size=6)[2] for e in ("tally", "torch")]
    for ours, theirs in zip(*(job.history for job in jobs), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-5)
        assert ours["metrics"] == pytest.approx(theirs["metrics"])
    with pytest.raises(client.UsageError, match="'logits' is not one"):
        train_captured(
            small(loss=lambda m, b: {"loss": classify(m, b), "logits": m(b[0])}), sgd(1), 1, 4
        )


@dataclass
class Pictures:
    bytes_: torch.Tensor
    more: dict


def test_a_batch_may_have_any_structure_and_types():
    def collate(rows):
        x, y = torch.utils.data.default_collate(rows)
        more = {"y": y.int(), "x": x.double(), "keep": x > 0, "same": y, "also": y, "none": None}
        return Pictures((x * 30 + 128).byte(), more | {"scale": 2})

    def loss(model, batch):
        more = batch.more
        x = batch.bytes_ / 255 + more.pop("x").float() * more["keep"] * more["scale"]
        return F.cross_entropy(model(x), more["y"].long()) + (more["same"] - more["also"]).sum()

    case = small(loss=loss)
    case.collate = collate
    assert_agrees(case, slice_size=5)


def test_tied_frozen_and_unused_tensors_are_as_in_pytorch():
    case = small(nn.Linear(8, 8), nn.Linear(8, 8))
    case.model[3].weight = case.model[2].weight
    case.model[0].weight.requires_grad_(False)
    case.model[1].unused = nn.Linear(2, 2)  # Weight decay must leave it alone.
    assert_agrees(case, slice_size=4)
    assert_agrees(case, store_frozen=False)


class Centers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("center", torch.zeros(8))
        self.register_buffer("calls", torch.tensor(5))
        self.register_buffer("order", torch.randperm(8))
        self.register_buffer("scale", torch.rand(8), persistent=False)

    def forward(self, x):
        y = (x - self.center)[:, self.order] * self.scale
        self.center = self.center.lerp(x.detach().mean(0), 0.3)
        self.calls += 2
        return y


def test_buffers_are_read_and_moved():
    assert_agrees(small(Centers()), slice_size=4)
    assert_agrees(small(nn.BatchNorm1d(8, momentum=0.3)))


def test_a_slice_of_one_example_takes_batch_norms_statistics_as_a_loop_does():
    case = small(nn.BatchNorm1d(8))
    ours, theirs = (
        train_captured(case, sgd(0.1), 3, 5, e, slice_size=2)[0] for e in ("tally", "torch")
    )
    assert_moved_alike(case.model, ours, theirs, 1e-3)


def test_a_graph_holds_the_buffers_of_the_run_that_it_starts_from():
    case = small(Centers())
    first, _, _ = train_captured(case, sgd(0.1), 2, 12, out="first")
    wanted, _, _ = train_captured(case, sgd(0.1), 4, 12, out="whole")
    case.model[2].order = case.model[2].order.flip(0)
    got, _, _ = train_captured(case, sgd(0.1), 4, 12, out="second", start_from="first")
    assert bits(got.state_dict()) == bits(wanted.state_dict()) != bits(first.state_dict())


@pytest.mark.parametrize(
    ("draw", "mean", "square"),
    [
        (lambda x: F.dropout(x, 0.25), 1, 4 / 3),
        (lambda x: F.dropout1d(x[..., None], 0.5), 1, 2),
        (torch.rand_like, 0.5, 1 / 3),
        (torch.randn_like, 0, 1),
        (lambda x: torch.empty_like(x).uniform_(-1, 3), 1, 7 / 3),
        (lambda x: torch.bernoulli(x / 5), 0.2, 0.2),
        (lambda x: torch.randint(1, 4, x.shape).float(), 2, 14 / 3),
    ],
)
def test_random_numbers_have_their_distribution_and_differ_by_step(draw, mean, square):
    def loss(model, batch):
        one, other = (draw(torch.ones(4, 10_000)) for _ in range(2))
        figures = {"mean": one.mean(), "square": one.square().mean()}
        return figures | {"loss": classify(model, batch), "product": (one * other).mean()}

    lines = [
        each["metrics"] for each in train_captured(small(loss=loss), sgd(0.1), 2, 4)[2].history
    ]
    assert lines[0] != lines[1]
    assert lines[0] == pytest.approx({"mean": mean, "square": square, "product": mean**2}, abs=0.05)


def test_autocast_rounds_the_factors_of_products_to_bf16():
    def mixed(model, batch):
        with torch.autocast("cpu", torch.bfloat16):
            return classify(model, batch)

    case = small(loss=mixed)
    assert_agrees(case, tolerance=3e-2)
    exact = Case(case.model, case.data, classify)
    losses = [train_captured(each, sgd(0.1), 1, 12)[1][0] for each in (case, exact)]
    assert 1e-6 < abs(losses[0] - losses[1]) < 1e-2


def test_checkpointing_changes_no_bit():
    def checkpointed(model, batch):
        x = batch[0]
        for layer in model:
            x = checkpoint(layer, x, use_reentrant=False)
        return F.cross_entropy(x, batch[1])

    case = small(*(each for _ in range(4) for each in (nn.Linear(8, 8), nn.Dropout(), nn.GELU())))
    plain = train_captured(case, sgd(0.1), 2, 12)[0]
    case.loss = checkpointed
    assert bits(train_captured(case, sgd(0.1), 2, 12)[0].state_dict()) == bits(plain.state_dict())


def test_hooks_evaluations_averages_samplers_and_a_second_job_are_as_on_pytorch():
    case = small(nn.BatchNorm1d(8))

    def train(engine):
        model = copy.deepcopy(case.model)
        for stage in range(2):
            client.seed(stage)
            optimizer = torch.optim.Adam(model.parameters(), 0.02, eps=1e-3)
            job = client.Job(
                model,
                optimizer,
                case.data,
                global_batch=8,
                slice_size=4,
                epochs=4,
                sampler=torch.utils.data.WeightedRandomSampler(torch.arange(24.0), 16),
                evaluate=(case.data, lambda batch: classify(model, batch)),
                ema=0.5,
                clip_grad_norm=0.5,
                num_workers=stage,
                out=f"{engine}{stage}",
            )

            @job.every(steps=3)
            def cut(job=job, optimizer=optimizer):
                optimizer.param_groups[0]["lr"] /= 2
                if job.step == 6:
                    job.stop()

            job.run(lambda batch: classify(model, batch), engine)
            assert (job.result["steps"], optimizer.param_groups[0]["lr"]) == (6, 0.005)
        return model, job

    (ours, job), (theirs, other) = train("tally"), train("torch")
    assert_moved_alike(case.model, ours, theirs, 1e-3)
    torch.testing.assert_close(job.ema, other.ema, atol=1e-4, rtol=0)
    assert job.result["eval"]["loss"] == pytest.approx(other.result["eval"]["loss"], rel=1e-4)


def test_the_functions_own_errors_are_pytorchs():
    with pytest.raises(RuntimeError, match="mat1 and mat2 shapes cannot be multiplied"):
        train_captured(small(nn.Linear(7, 8)), sgd(0.1), 1, 4)
    case = small()
    case.data.tensors[1][17] = 3
    with pytest.raises(IndexError, match="Target 3 is out of bounds"):
        train_captured(case, sgd(0.1), 3, 8)
    case = captures.encoder()
    case.data[17][0] = 37
    with pytest.raises(IndexError, match="index out of range"):
        train_captured(case, sgd(0.1), 5, 4, out="tokens")


@pytest.mark.parametrize(
    ("loss", "error"),
    [
        (lambda p, y: F.binary_cross_entropy(p, y), "target should be between 0 and 1"),
        (lambda p, y: -torch.distributions.Normal(p, 2 - y).log_prob(y).mean(), "parameter scale"),
    ],
)
def test_values_that_pytorch_checks_are_checked_in_every_batch(loss, error):
    case = small(loss=lambda model, batch: loss(model(batch[0])[:, 0].sigmoid(), batch[1]))
    case.data = TensorDataset(torch.randn(24, 5), torch.rand(24))
    assert_agrees(case)
    case.data.tensors[1][17] = 255
    with pytest.raises((RuntimeError, ValueError), match=error):
        train_captured(case, sgd(0.1), 3, 8, out="wrong")


def test_a_run_keeps_its_engine(capsys):
    case = small()
    train_captured(case, sgd(0.1), 2, 8, "tally", out="ours")
    with pytest.raises(client.UsageError, match=r'another engine.*engine="tally"'):
        train_captured(case, sgd(0.1), 4, 8, "torch", out="ours")
    train_captured(case, sgd(0.1), 2, 8, "torch", out="theirs")
    resumed = [train_captured(case, sgd(0.1), 4, 8, "auto", out=e)[0] for e in ("ours", "theirs")]
    whole = [train_captured(case, sgd(0.1), 4, 8, e, out=e)[0] for e in ("tally", "torch")]
    assert [bits(e.state_dict()) for e in resumed] == [bits(e.state_dict()) for e in whole]


@pytest.mark.long
def test_more_lengths_than_the_worker_keeps_graphs_for():
    rows = [torch.randn(1 + place % 600, 5) for place in range(700)]
    case = Case(small().model, rows, lambda model, batch: model(batch).square().mean())
    wanted, _ = train_in_pytorch(case, sgd(0.01), 700, 1)
    assert_moved_alike(case.model, train_captured(case, sgd(0.01), 700, 1)[0], wanted, 1e-4)

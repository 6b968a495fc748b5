"""The Python client as a notebook uses it: in this process, with a tally of its own."""

import copy
from pathlib import Path

import pytest
import tally as client
import torch
from bits import bits
from safetensors.torch import load_file, load_model, save_model
from tally import _tensors
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.usefixtures("notebook")


class Words(nn.Module):
    """Tied and unused tensors lie between others, and only token 1 takes the branch."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.unused = nn.Linear(8, 8)
        self.branch = nn.Linear(8, 8)
        self.head = nn.Linear(8, 11)
        self.head.weight = self.embed.weight
        self.mix = nn.Linear(8, 8)

    def forward(self, tokens):
        x = self.embed(tokens)
        if (tokens == 1).any():
            x = x + (tokens == 1)[..., None] * self.branch(x)
        return self.head(self.mix(x).tanh())


def sentences():
    """Of 0 to 6 tokens; a slice of the first four has none. Few have a 1."""
    tokens = torch.randint(2, 11, (50, 7))
    tokens[[5, 40], 0] = 1
    lengths = torch.cat([torch.zeros(4), torch.randint(1, 7, (46,))])
    labels = tokens[:, 1:].masked_fill(torch.arange(6) >= lengths[:, None], -100)
    return TensorDataset(tokens[:, :-1], labels)


def token_loss(model, tokens, labels):
    return functional.cross_entropy(model(tokens).flatten(0, 1), labels.flatten())


def in_groups(model, **second):
    biases = [each for each in model.parameters() if each.dim() == 1]
    return [
        {"params": [p for p in model.parameters() if p.dim() > 1]},
        {"params": biases, **second},
    ]


RECIPES = {
    "adamw": (
        lambda m: optim.AdamW(
            in_groups(m, weight_decay=0, betas=(0.8, 0.9)), 0.01, weight_decay=0.1
        ),
        lambda o: lr_scheduler.LambdaLR(o, lambda step: min(1, step / 10)),
    ),
    "adam": (
        lambda m: optim.Adam(m.parameters(), weight_decay=0.01),
        lambda o: lr_scheduler.OneCycleLR(o, 0.02, total_steps=50),
    ),
    "sgd": (
        lambda m: optim.SGD(
            in_groups(m, momentum=0, nesterov=False), 0.1, 0.9, weight_decay=0.01, nesterov=True
        ),
        lambda o: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o, 0.1), lr_scheduler.CosineAnnealingLR(o, 45)], [5]
        ),
    ),
    "rmsprop": (
        lambda m: optim.RMSprop(in_groups(m, alpha=0.9, eps=1e-3), 0.003, momentum=0.5),
        lambda o: lr_scheduler.StepLR(o, 7, 0.5),
    ),
    "adagrad": (
        lambda m: optim.Adagrad(m.parameters(), 0.05, eps=1e-4),
        lambda o: lr_scheduler.ConstantLR(o),
    ),
}


def test_the_fields_for_slow_links_reach_the_servers():
    start, models = Words(), set()
    for fields in [{}, {"wire": "bf16"}, {"staleness": 1}, {"staleness": 1, "catch_up": True}]:
        model, out = copy.deepcopy(start), Path(f"run{len(models)}")
        optimizer = optim.Adam(model.parameters())
        job = client.Job(model, optimizer, sentences(), global_batch=16, steps=4, out=out, **fields)
        for batch in job:
            job.backward(token_loss(model, *batch))
        models.add((out / "model.safetensors").read_bytes())
    assert len(models) == 4


@pytest.mark.parametrize("recipe", RECIPES)
def test_fifty_steps_match_a_plain_loop(recipe):
    make_optimizer, make_scheduler = RECIPES[recipe]
    data, model = sentences(), Words()
    start, plain = copy.deepcopy(model), copy.deepcopy(model)

    optimizer = make_optimizer(plain)
    scheduler = make_scheduler(optimizer)
    clipped = 0
    for batch in (list(DataLoader(data, 16)) * 13)[:50]:
        optimizer.zero_grad()
        token_loss(plain, *batch).backward()
        clipped += nn.utils.clip_grad_norm_(plain.parameters(), 0.8) > 0.8
        optimizer.step()
        scheduler.step()
    assert 0 < clipped < 50

    optimizer = make_optimizer(model)
    job = client.Job(
        model,
        optimizer,
        data,
        global_batch=16,
        slice_size=4,
        steps=50,
        shuffle=False,
        scheduler=make_scheduler(optimizer),
        clip_grad_norm=0.8,
        out="run",
    )
    for tokens, labels in job:
        job.backward(token_loss(model, tokens, labels), weight=(labels >= 0).sum())

    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=2e-5)
    assert bits(model.unused.weight) == bits(start.unused.weight)
    assert (model.branch.weight - start.branch.weight).abs().max() > 1e-3
    assert model.head.weight is model.embed.weight
    assert job.is_main
    assert job.result["reproducible"]

    # The export has a tied tensor once, and every tensor has memory of its own again.
    load_model(start, "run/model.safetensors")
    assert bits(start.state_dict()) == bits(model.state_dict())
    save_model(model, "saved.safetensors")
    assert model.mix.bias.untyped_storage().nbytes() == 4 * 8


def points(count=12):
    return TensorDataset(torch.randn(count, 3), torch.randn(count, 2))


def make_job(model=None, optimizer=None, data=None, **options):
    model = nn.Linear(3, 2) if model is None else model
    optimizer = optimizer or optim.SGD(model.parameters(), 0.1)
    options = {"global_batch": 6, "slice_size": 3, "epochs": 2, "out": "run"} | options
    return client.Job(model, optimizer, points() if data is None else data, **options)


def fit(job, model):
    for x, y in job:
        job.backward(functional.mse_loss(model(x), y))
    return job.result


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.held = nn.BatchNorm1d(3).eval()
        self.linear = nn.Linear(3, 2)
        self.half_weight = nn.Parameter(torch.randn(3).bfloat16(), requires_grad=False)
        self.register_buffer("mask", torch.full((5,), torch.finfo(torch.float32).min))
        self.register_buffer("flags", torch.tensor([True, False, True]))
        self.register_buffer("average", torch.zeros(3))
        self.register_buffer("scratch", torch.zeros(()), persistent=False)

    def forward(self, x):
        self.average = 0.5 * self.average + 0.5 * x.mean(0)
        self.scratch += 1
        return self.linear(self.held(self.norm(x)) * self.half_weight * self.scratch)


def test_buffers_are_averaged_counted_or_left_exactly_as_they_are():
    model, data = Buffered(), points(7)
    start = copy.deepcopy(model.state_dict())
    job = make_job(model, data=data, shuffle=False, epochs=1)
    assert fit(job, model)["reproducible"]

    x = data.tensors[0]
    torch.testing.assert_close(model.average, 0.25 * x[:6].mean(0) + 0.5 * x[6])
    # The last step has one example, from which batch norm learns nothing.
    torch.testing.assert_close(model.norm.running_mean, 0.1 * x[:6].mean(0))
    assert model.norm.num_batches_tracked == 1
    exported = load_file("run/model.safetensors")
    assert bits(exported) == bits(model.state_dict())
    for name in ["mask", "flags", "half_weight", "held.running_var", "held.num_batches_tracked"]:
        assert bits(exported[name]) == bits(start[name])
    assert (model.norm.training, model.held.training) == (True, False)


def run_with_dropout(out, *, meddle=False, **options):
    client.seed(2)
    model = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 2))
    job = make_job(model, out=out, **options)
    for x, y in job:
        job.backward(functional.mse_loss(model(x), y))
        if meddle:
            model.eval()
            torch.rand(3)
            torch.set_num_threads(3)
    return job.result["digest"]


def test_what_a_slice_leaves_behind_does_not_reach_the_next():
    threads = torch.get_num_threads()
    assert run_with_dropout("meddled", meddle=True) == run_with_dropout("clean")
    assert torch.get_num_threads() == threads
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_device_that_cannot_share_memory_gives_the_same_bytes(monkeypatch):
    wanted = run_with_dropout("shared")
    monkeypatch.setattr(_tensors, "shares_memory", lambda _: False)
    assert run_with_dropout("copied") == wanted


def test_a_longer_job_resumes_and_another_is_refused():
    run_with_dropout("run", epochs=1)
    assert run_with_dropout("run") == run_with_dropout("whole") == run_with_dropout("run")
    with pytest.raises(client.UsageError, match=r"batch\.global: 6 -> 4.*another out="):
        run_with_dropout("run", global_batch=4)


def test_autocast_around_the_whole_loop_sees_each_steps_weights():
    digests = []
    for around_all in (True, False):
        client.seed(3)
        model = nn.Linear(3, 2)
        job = make_job(model, out=str(around_all))
        with torch.autocast("cpu", enabled=around_all):
            for x, y in job:
                with torch.autocast("cpu"):
                    job.backward(functional.mse_loss(model(x), y))
        digests.append(job.result["digest"])
    assert digests[0] == digests[1]


def test_weights_lie_in_shared_memory_in_their_own_format():
    model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Flatten()).to(memory_format=torch.channels_last)
    job = make_job(model, data=TensorDataset(torch.randn(6, 3, 2, 2), torch.randn(6, 4)))
    for x, y in job:
        assert model[0].weight.is_contiguous(memory_format=torch.channels_last)
        assert not model[0].weight.untyped_storage().resizable()
        job.backward(functional.mse_loss(model(x), y))
    assert bits(load_file("run/model.safetensors")["0.weight"]) == bits(model[0].weight)


def test_metrics_are_means_and_patience_ends_with_the_best_weights():
    model, seen = nn.Linear(3, 2), []

    def measure(batch):
        seen.append(model.bias.clone())
        assert not model.training
        return {"loss": 1.0, "fit": [1, 3, 2, 2, 9][len(seen) - 1], "size": len(batch[0])}

    job = make_job(model, epochs=9, evaluate=(points(2), measure), keep_best="max:fit", patience=2)
    for x, y in job:
        job.backward(functional.mse_loss(model(x), y), metrics={"step": job.step})
    assert [line["metrics"]["step"] for line in job.history] == [0.5, 2.5, 4.5, 6.5]
    assert job.result["eval"]["metrics"] == {"fit": 3, "size": 2}
    assert bits(model.bias) == bits(seen[1])


def test_a_scheduler_may_follow_the_epochs_and_is_left_as_it_was():
    model = nn.Linear(3, 2)
    optimizer = optim.SGD(model.parameters(), 0.5)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    job = make_job(model, optimizer, scheduler=scheduler, schedule_by="epoch", epochs=3)
    assert (scheduler.last_epoch, optimizer.param_groups[0]["lr"]) == (0, 0.5)
    rates = set()
    for x, y in job:
        rates.add((job.epoch, optimizer.param_groups[0]["lr"]))
        job.backward(functional.mse_loss(model(x), y))
    assert rates == {(0, 0.5), (1, 0.25), (2, 0.125)}


def test_a_private_generator_is_found_out():
    class Private(TensorDataset):
        generator = torch.Generator()

        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + torch.rand(3, generator=self.generator), y

    model, data = nn.Linear(3, 2), Private(*points().tensors)
    assert not fit(make_job(model, data=data), model)["reproducible"]
    with pytest.raises(client.Error, match="computed twice gives two results"):
        fit(make_job(model, data=data, reproducible="require", out="strict"), model)


def test_a_loss_that_is_not_finite_stops_the_job_or_skips_the_step():
    model, data = nn.Linear(3, 2), points()
    data.tensors[0][7] = torch.nan
    with pytest.raises(client.Error, match="diverged in step 2: slice 0"):
        fit(make_job(model, data=data, shuffle=False), model)
    assert (
        fit(make_job(model, data=data, on_nonfinite="skip", out="on"), model)["skipped_steps"] == 2
    )


def stepped(parameters):
    optimizer = optim.SGD(parameters, momentum=0.9)
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    return optimizer


class Subclass(optim.Adam):
    pass


@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        (optim.LBFGS, "no optimizer LBFGS"),
        (optim.SparseAdam, "SparseAdam does not support dense gradients"),
        (Subclass, "no optimizer Subclass"),
        (stepped, "has taken steps"),
        (lambda own: optim.SGD([*own, nn.Parameter(torch.ones(1))]), "that the model lacks"),
    ],
)
def test_an_optimizer_that_the_servers_lack_is_refused_by_name(make, refusal):
    model = nn.Linear(3, 2)
    with pytest.raises(client.UsageError, match=refusal):
        fit(make_job(model, make(model.parameters())), model)


def test_a_job_that_cannot_be_is_refused():
    model = nn.Linear(3, 2)
    optimizer = optim.SGD(model.parameters())
    refusals = {
        "ends before step": {
            "scheduler": lr_scheduler.OneCycleLR(optimizer, 1, total_steps=20),
            "epochs": 50,
        },
        "from a DataLoader": {"data": DataLoader(points())},
        "either epochs= or steps=": {"steps": 3},
        "global_batch must be": {"global_batch": 0},
        "larger than the global batch": {"slice_size": 7},
        "need evaluation": {"patience": 2},
        "which way is better": {"evaluate": (points(), len), "keep_best": "f1"},
        "returns no 'accuracy'": {"evaluate": (points(), len), "keep_best": "accuracy"},
    }
    for refusal, options in refusals.items():
        with pytest.raises(client.UsageError, match=refusal):
            fit(make_job(model, optimizer, **options), model)
    with pytest.raises(client.UsageError, match=r"'weight' is torch\.float64"):
        fit(make_job(model.double()), model)


MISTAKES = {
    "steps of SGD": lambda job, model, optimizer, loss: optimizer.step(),
    "no job.backward": lambda job, model, optimizer, loss: loss().backward(),
    "called twice": lambda job, model, optimizer, loss: [job.backward(loss()) for _ in range(2)],
    "has run already": lambda job, model, optimizer, loss: (
        loss().backward(),
        job.backward(loss()),
    ),
    "clip_grad_norm=": lambda job, model, optimizer, loss: (
        job.backward(loss()),
        nn.utils.clip_grad_norm_(model.parameters(), 1e-3),
    ),
    "moved or converted": lambda job, model, optimizer, loss: (
        job.backward(loss()),
        model.double(),
    ),
    "'bias' in place": lambda job, model, optimizer, loss: (
        job.backward(loss()),
        model.bias.detach().add_(1),
    ),
    "'weight' in place": lambda job, model, optimizer, loss: (
        job.backward(loss()),
        model.weight.data.add_(1),
    ),
    "frozen or thawed": lambda job, model, optimizer, loss: (
        job.backward(loss()),
        model.requires_grad_(False),
    ),
    "weight is -1": lambda job, model, optimizer, loss: job.backward(loss(), weight=-1),
}


@pytest.mark.parametrize("refusal", MISTAKES)
def test_a_mistake_in_the_loop_is_refused(refusal):
    model = nn.Linear(3, 2)
    optimizer = optim.SGD(model.parameters())
    job = make_job(model, optimizer)

    def loop():
        for x, _ in job:
            MISTAKES[refusal](job, model, optimizer, lambda x=x: model(x).square().mean())

    with pytest.raises(client.UsageError, match=refusal):
        loop()
    optimizer.step()  # It is the user's again.


def test_an_embedding_with_max_norm_is_refused():
    model = nn.Embedding(5, 2, max_norm=0.1)
    data = TensorDataset(torch.arange(5), torch.randn(5, 2))
    with pytest.raises(client.UsageError, match="max_norm"):
        fit(make_job(model, data=data), model)


def test_break_and_a_second_loop_are_refused():
    job = make_job()
    for _ in job:
        break
    with pytest.raises(client.UsageError, match="in place of break"):
        _ = job.is_main
    with pytest.raises(client.UsageError, match="remove the loop around it"):
        iter(job)

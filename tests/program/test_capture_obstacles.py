"""job.run: what it falls back for or refuses, so that nothing is frozen in silence."""

import copy
import itertools
import random

import captures
import numpy as np
import pytest
import tally as client
import torch
from bits import bits
from captures import (
    assert_agrees,
    classify,
    sgd,
    small,
    train_captured,
)
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.usefixtures("notebook")


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Obstacles:
    """Each takes a loss. The job's loop can do them all."""

    def __init__(self):
        self.job = self.optimizer = self.scheduler = None
        self.losses, self.total = [], torch.zeros(())

    def branch(self, loss):
        return loss * 2 if loss > 1 else loss

    def caught_branch(self, loss):
        try:
            return loss * loss.item()
        except Exception:
            return loss

    def through_numpy(self, loss):
        return loss * float(np.abs(loss.detach().numpy()))

    def through_a_list(self, loss):
        return loss * torch.tensor([loss, loss]).mean()

    def unknown_op(self, loss):
        return loss.lgamma()

    def mask(self, loss):
        return loss[None][loss[None] > 0].sum()

    def double(self, loss):
        return loss.double().exp()

    def own_backward(self, loss):
        return Reversed.apply(loss)

    def step(self, loss):
        return loss * (2 if self.job.step > 100 else 1)

    def state(self, loss):
        return loss * self.job.state.get("beta", 1)

    def rate(self, loss):
        return loss * self.optimizer.param_groups[0]["lr"]

    def schedule(self, loss):
        return loss * (1 + self.scheduler.last_epoch)

    def python_draw(self, loss):
        return loss * (2 if random.random() < 1e-9 else 1)

    def numpy_draw(self, loss):
        return loss * np.random.beta(1, 1)

    def list_of_losses(self, loss):
        self.losses.append(loss.detach())
        return loss

    def running_total(self, loss):
        self.total += loss.detach()
        return loss

    def guarded_hook(self, loss):
        if loss.requires_grad:
            loss.register_hook(lambda gradient: gradient.clamp(max=1e9))
        return loss

    def penalty(self, loss):
        return loss + torch.autograd.grad(loss * loss, loss, create_graph=True)[0]

    def other_data(self, loss):
        loss = loss * 2
        loss.data = loss.data.round()
        return loss

    def seed(self, loss):
        torch.manual_seed(0)
        return loss * torch.rand(())

    def fork(self, loss):
        with torch.random.fork_rng():
            return loss * torch.rand(())

    def log(self, loss):
        self.job.log(twice=2 * loss)
        return loss


HERE = r".*test_capture_obstacles.py:\d+"
OBSTACLES = {
    "branch": rf"reads a tensor's values.*\(Tensor.__bool__ at {HERE}\)",
    "caught_branch": r"reads a tensor's values.*Tensor.item at",
    "through_numpy": r"Tensor.numpy at",
    "through_a_list": r"reads a tensor's values",
    "unknown_op": rf"has no op for .*\(aten.lgamma at {HERE}\)",
    "mask": r"shape then depends on the data \(aten.index at",
    "double": r"computes in torch.float64",
    "own_backward": r"Reversed has a backward pass of its own",
    "step": rf"reads job.step, which changes between steps \({HERE}\)",
    "state": r"reads job.state",
    "rate": r"a value from Python that changes",
    "schedule": r"a value from Python that changes",
    "python_draw": r"draws random numbers from Python's or NumPy's",
    "numpy_draw": r"draws random numbers from Python's or NumPy's",
    "list_of_losses": r"changes the Python variable 'obstacles.losses'",
    "running_total": r"tensor that lasts beyond the batch \(aten.add_ at",
    "guarded_hook": rf"a hook on a gradient \(Tensor.register_hook at {HERE}\)",
    "penalty": rf"computes gradients itself \(torch.autograd.grad at {HERE}\)",
    "other_data": r"assigns to a tensor's .data",
    "seed": rf"seeds or restores PyTorch's generator \({HERE}\)",
    "fork": r"seeds or restores PyTorch's generator",
    "log": r"calls job.log",
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_what_cannot_be_captured_falls_back_with_its_cause_or_is_refused(name, capsys):
    case = small()

    def train(engine):
        model, obstacles = copy.deepcopy(case.model), Obstacles()
        obstacles.optimizer = torch.optim.SGD(model.parameters(), 0.1)
        obstacles.scheduler = torch.optim.lr_scheduler.ExponentialLR(obstacles.optimizer, 0.9)
        options = {"global_batch": 8, "steps": 3, "out": engine}
        options["scheduler"] = obstacles.scheduler if name == "rate" else None
        job = obstacles.job = client.Job(model, obstacles.optimizer, case.data, **options)
        job.run(lambda batch: getattr(obstacles, name)(classify(model, batch)), engine)
        return bits(model.state_dict())

    with pytest.raises(client.UsageError, match=OBSTACLES[name]):
        train("tally")
    assert train("auto") == train("torch")
    assert capsys.readouterr().err.count("warning: PyTorch computes this job") == 1


def test_python_values_that_differ_by_batch_are_not_frozen():
    case = small(loss=lambda model, batch: classify(model, batch) * batch[2])
    case.collate = lambda rows: [*torch.utils.data.default_collate(rows), float(rows[0][0][0])]
    with pytest.raises(client.UsageError, match=r"batch\[2\] is a Python value that changes"):
        train_captured(case, sgd(0.1), 2, 4)


class Counts:
    """Ways to count calls, which show in the loss only after a while."""

    def __init__(self):
        self.calls, self.values = torch.tensor(0), itertools.cycle([1] * 50 + [2])

    def in_a_tensor(self):
        self.calls = self.calls + 1
        return self.calls

    def in_an_iterator(self):
        return next(self.values)

    def in_a_function(self):
        classify.calls += 1
        return classify.calls

    def in_a_default(self, calls=[0]):  # noqa: B006
        calls[0] += 1
        return calls[0]

    def in_another_module(self):
        captures.calls += 1
        return captures.calls


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ("in_a_tensor", r"changes the Python variable 'function.counts.calls'"),
        ("in_an_iterator", r"takes the next value of 'function.counts.values' \(.*py:\d+\)"),
        ("in_a_function", r"variable 'classify.calls'"),
        ("in_a_default", r"variable 'Counts.in_a_default.__defaults__\[0\]\[0\]'"),
        ("in_another_module", r"variable 'captures.calls'"),
    ],
)
def test_a_count_of_calls_is_not_frozen(way, cause, monkeypatch):
    class Loss:
        def __init__(self):
            self.counts = Counts()

        def __call__(self, batch):
            is_late = getattr(self.counts, way)() > 1000
            return classify(case.model, batch) * (1 + is_late)

    for owner in (classify, captures):
        monkeypatch.setattr(owner, "calls", 0, raising=False)
    case = small()
    job = client.Job(case.model, sgd(0.1)(case.model), case.data, global_batch=8, steps=9)
    with pytest.raises(client.UsageError, match=cause):
        job.run(Loss(), "tally")


def test_integers_are_not_made_from_a_rounded_float64():
    case = small(loss=lambda model, batch: classify(model, (batch[0], batch[1].long() % 3)))
    case.data.tensors = (case.data.tensors[0], case.data.tensors[1].double())
    with pytest.raises(client.UsageError, match=r"makes torch.int64 from torch.float64"):
        train_captured(case, sgd(0.1), 2, 4)


def test_a_tensor_that_is_kept_for_the_next_batch_is_not_frozen():
    def loss(model, batch):
        before, model.last = model.last, model(batch[0]).detach()
        return classify(model, batch) * (1 + before.mean())

    case = small(loss=loss)
    case.model.last = torch.zeros(4, 3)
    with pytest.raises(client.UsageError, match="keeps a tensor from one batch"):
        train_captured(case, sgd(0.1), 2, 4)


def test_a_weight_or_a_mode_that_the_function_changes_is_not_ignored():
    def decays(model, batch):
        model[0].bias.data = model[0].bias.data * 0.9
        return classify(model, batch)

    def leaves_eval_mode(model, batch):
        loss = classify(model, batch)
        model.eval()
        return loss

    for loss, cause in [
        (decays, "changes the weight '0.bias'"),
        (leaves_eval_mode, "between calls"),
    ]:
        with pytest.raises(client.UsageError, match=cause):
            train_captured(small(nn.Dropout(), loss=loss), sgd(0.1), 2, 4)


def test_a_cache_that_the_first_call_fills_is_no_obstacle():
    def loss(model, batch):
        if model.table is None:
            model.table = torch.arange(5).sin()
        return classify(model, (batch[0] + model.table, batch[1]))

    case = small(loss=loss)
    case.model.table = None
    assert_agrees(case, slice_size=5)


@pytest.mark.parametrize("every", [1, 5], ids=["for a step", "for good"])
def test_a_variable_that_a_hook_changes_is_not_frozen(every):
    case, factor = small(), [1.0]
    job = client.Job(case.model, sgd(0.1)(case.model), case.data, global_batch=8, steps=9)
    job.every(steps=every)(lambda: factor.__setitem__(0, 0.5 if job.step == 5 else 1.0))
    with pytest.raises(
        client.UsageError, match=r"no longer computes what was captured.*factor\[0\]"
    ):
        job.run(lambda batch: classify(case.model, batch) * factor[0], "tally")


def test_a_graph_that_misses_pytorchs_gradient_is_not_used():
    def loss(model, batch):
        logits = model(batch[0])
        if not torch.compiler.is_compiling():
            logits.register_hook(lambda gradient: gradient * 1.01)
        return F.cross_entropy(logits, batch[1])

    with pytest.raises(
        client.UsageError, match=r"its graph misses the gradient of '0.weight' by 0.99%"
    ):
        train_captured(small(loss=loss), sgd(0.1), 1, 4)

"""What a script's loop changes is honoured as PyTorch would, or refused by name."""

import copy
import io
import re
from pathlib import Path

import numpy as np
import pytest
import tally as client
import torch
from tally._vectors import pages
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.data import TensorDataset

pytestmark = pytest.mark.usefixtures("notebook")


def points():
    x = torch.randn(32, 4, generator=torch.Generator().manual_seed(1))
    return TensorDataset(x, 3 * x[:, :1])


def make_job(model, optimizer=None, data=None, **options):
    optimizer = optimizer or optim.SGD(model.parameters(), 0.05)
    usual = {"global_batch": 16, "slice_size": 4, "steps": 10, "shuffle": False, "out": "run"}
    return client.Job(model, optimizer, data or points(), **usual | options)


def fit(model, optimizer=None, *, before=None, after=None, loss=functional.mse_loss, **options):
    job = make_job(model, optimizer, **options)
    for x, y in job:
        if before:
            before(job)
        job.backward(loss(model(x), y))
        if after:
            after(job)
    return job.result


def refused(pattern):
    return pytest.raises(client.UsageError, match=pattern)


@pytest.mark.parametrize("has_pagemap", [True, False])
def test_a_clamp_through_data_is_refused_naming_the_tensor(monkeypatch, has_pagemap):
    if not has_pagemap:
        monkeypatch.setattr(pages, "PAGEMAP", "/nowhere")
    model = nn.Linear(4, 1)
    with refused("the weight 'weight' in place"):
        fit(model, after=lambda _: [p.data.clamp_(-0.5, 0.5) for p in model.parameters()])


def test_a_write_that_changes_nothing_yet_is_refused_too():
    model = nn.Sequential(nn.Linear(4, 2000), nn.Linear(2000, 1))
    with refused(r"'1\.weight' in place"):
        fit(model, after=lambda _: model[1].weight.data[:, 1200:1210].clamp_(-9, 9))


def test_a_view_from_before_the_loop_shows_the_final_weights():
    model = nn.Linear(4, 1)
    state = model.state_dict()
    fit(model)
    assert state["weight"][0, 0] == model.weight[0, 0] > 1


GRADIENTS = {
    "through data": lambda model: model.bias.grad.data.clamp_(-1e-3, 1e-3),
    "through NumPy": lambda model: np.negative(view := model.bias.grad.numpy(), out=view),
    "replaced": lambda model: setattr(model.bias, "grad", 2 * model.bias.grad),
    "cancelled": lambda model: setattr(model.bias, "grad", None),
}


@pytest.mark.parametrize("road", GRADIENTS)
def test_a_gradient_that_is_changed_after_backward_is_refused(road):
    model = nn.Linear(4, 1)
    with refused("the gradient of 'bias' is changed"):
        fit(model, after=lambda _: GRADIENTS[road](model))
    assert "grad" not in vars(nn.Parameter)


def test_a_teacher_that_follows_the_model_is_refused_by_name():
    model = nn.Linear(4, 1)
    teacher = copy.deepcopy(model).requires_grad_(False)
    with refused(r"the loop changes 'teacher\.weight'"):
        fit(
            model,
            loss=lambda output, y: functional.mse_loss(output, y + teacher.weight.sum()),
            after=lambda _: teacher.weight.lerp_(model.weight.detach(), 0.1),
        )


def test_averaged_weights_are_refused_in_a_model_or_in_a_list():
    model = nn.Linear(4, 1)
    average = optim.swa_utils.AveragedModel(model)
    with refused(r"'average\.module\.weight'.* ema="):
        fit(model, after=lambda _: average.update_parameters(model))
    shadows = [each.detach().clone() for each in model.parameters()]
    weights = list(model.parameters())
    with refused(r"'shadows\[0\]'.* ema="):
        fit(model, after=lambda _: torch._foreach_lerp_(shadows, [w.data for w in weights], 0.1))


def test_a_critic_with_its_own_optimizer_is_refused_with_what_works():
    critic = nn.Linear(4, 1)
    second = optim.SGD(critic.parameters(), 0.1)
    with refused(r"'critic\.weight' with an optimizer of its own, 'second'.* What works"):
        fit(nn.Linear(4, 1), after=lambda _: (critic(torch.ones(4)).backward(), second.step()))


@pytest.mark.parametrize("period", [2, 3, 4])
def test_a_target_network_is_refused_though_the_last_step_renews_it(period):
    model, target = nn.Linear(4, 1), nn.Linear(4, 1).requires_grad_(False)
    with refused("'target.weight'|state outside the model"):
        fit(
            model,
            before=lambda job: job.step % period or target.load_state_dict(model.state_dict()),
            loss=lambda output, y: functional.mse_loss(output, y + target.weight.sum()),
            steps=13,
        )


def test_a_model_that_each_slice_fills_anew_is_no_state():
    model, scratch = nn.Linear(4, 1), nn.Linear(4, 1)
    result = fit(model, before=lambda _: scratch.load_state_dict(model.state_dict()))
    assert result["reproducible"]


def test_a_value_that_feeds_the_loss_is_named_however_late_it_changes():
    factors = {"loss": 1.0}
    with refused(r"again in step 10 .*factors\['loss'\]"):
        fit(
            nn.Linear(4, 1),
            before=lambda job: job.step == 9 and factors.update(loss=factors["loss"] / 2),
            loss=lambda output, y: factors["loss"] * functional.mse_loss(output, y),
        )


def test_a_generator_that_the_loop_draws_from_late_makes_the_run_unrepeatable(capsys):
    noise, late = torch.Generator(), []
    result = fit(
        nn.Linear(4, 1),
        before=lambda job: job.step == 5 and not late and late.append(1),
        loss=lambda output, y: (output - y - len(late) * torch.rand((), generator=noise)).mean(),
    )
    assert not result["reproducible"]
    assert "a random generator of its own, 'noise'" in capsys.readouterr().out


def test_a_count_of_batches_gets_a_warning(capsys):
    model = nn.Linear(4, 1)
    job = make_job(model)
    for number, (x, y) in enumerate(job):
        job.backward(functional.mse_loss(model(x), y), metrics={"number": number})
    assert capsys.readouterr().err.count("counts batches in 'number'") == 1
    assert (job.step, job.epoch) == (9, 4)


class Ring(nn.Linear):
    def __init__(self, shape):
        super().__init__(4, 1)
        self.register_buffer("place", torch.zeros(shape, dtype=torch.long))

    def forward(self, x):
        self.place.copy_((self.place + len(x)) % 64)
        return super().forward(x)


@pytest.mark.parametrize("shape", [(), (1,), (40_000,)])
def test_a_place_in_a_ring_moves_by_the_batch_or_is_refused_among_slices(shape):
    model = Ring(shape)
    fit(model, steps=6, slice_size=16)
    assert (model.place == 32).all()
    with refused("the buffer 'place' follows the batch, its size"):
        fit(Ring(shape), out="sliced")


def test_a_norm_that_runs_twice_counts_twice_among_slices_too():
    norm = nn.BatchNorm1d(4)
    fit(nn.Sequential(norm, nn.Linear(4, 4), norm, nn.Linear(4, 1)))
    assert norm.num_batches_tracked == 20


def test_slices_that_come_to_disagree_end_the_job():
    model, slices = nn.Linear(4, 1), iter(range(1000))
    model.register_buffer("stage", torch.zeros(2, dtype=torch.long))
    optimizer = optim.SGD(model.parameters(), 0.05)

    def late(job):
        return next(slices) if job.step == 5 else 1

    with refused("step 6 leave different values in the buffer 'stage'"):
        fit(model, after=lambda job: model.stage.fill_(late(job)))
    with refused(r"step 6 leave different values in param_groups\[0\]\.lr"):
        fit(model, optimizer, after=lambda job: set_all(optimizer, lr=0.01 / late(job)), out="lr")


def set_all(optimizer, **settings):
    for group in optimizer.param_groups:
        group.update(settings)


SETTINGS = {
    "lr cannot be -1": ({"lr": -1}, {}),
    r"\['nesterov'\], which is fixed": ({"nesterov": True}, {}),
    "turns momentum on": ({"momentum": 0.9}, {}),
    "which groups or parameters": ({"params": []}, {}),
    "with staleness": ({"lr": 0.01}, {"staleness": 1}),
}


@pytest.mark.parametrize("refusal", SETTINGS)
def test_a_setting_that_the_servers_cannot_follow_is_refused(refusal):
    model = nn.Linear(4, 1)
    optimizer = optim.SGD(model.parameters(), 0.05)
    settings, options = SETTINGS[refusal]
    with refused(refusal):
        fit(model, optimizer, before=lambda _: set_all(optimizer, **settings), **options)


def test_an_evaluation_may_not_set_the_rate():
    model = nn.Linear(4, 1)
    optimizer = optim.SGD(model.parameters(), 0.05)
    with refused("evaluate= function changes the optimizer"):
        fit(model, optimizer, evaluate=(points(), lambda _: set_all(optimizer, lr=0.01) or 1.0))


def test_a_rate_that_the_loop_has_cut_outlasts_a_stop_and_a_skipped_step():
    def run(out, steps):
        client.seed(1)
        model, data = nn.Linear(4, 1), points()
        data.tensors[0][20] = torch.nan
        optimizer = optim.SGD(model.parameters(), 0.5)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
        options = {"out": out, "steps": steps, "data": data, "on_nonfinite": "skip"}
        result = fit(model, optimizer, after=lambda _: scheduler.step(), **options)
        assert (optimizer.param_groups[0]["lr"], scheduler.last_epoch) == (
            0.5 ** (1 + steps),
            steps,
        )
        return result["digest"]

    run("run", 4)
    assert run("run", 7) == run("whole", 7) == run("run", 7)


def test_the_jobs_scheduler_can_be_saved_in_the_loop_and_after_it():
    model = nn.Linear(4, 1)
    optimizer = optim.SGD(model.parameters(), 0.05)
    scheduler = lr_scheduler.StepLR(optimizer, 4, 0.5)

    def save(job):
        assert scheduler.get_last_lr() == [0.05 / 2 ** (job.step // 4)]
        torch.save([scheduler.state_dict(), optimizer.state_dict()], file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=True)[0]

    job = make_job(model, optimizer, scheduler=scheduler)
    for x, y in job:
        job.backward(functional.mse_loss(model(x), y))
        save(job)
    loaded = lr_scheduler.StepLR(optim.SGD(model.parameters(), 0.05), 1)
    loaded.load_state_dict(save(job))
    assert (loaded.last_epoch, loaded.get_last_lr()) == (10, [0.0125])


@pytest.mark.parametrize("make", [optim.Adam, lambda own: optim.SGD(own, weight_decay=0.1)])
def test_a_sparse_gradient_that_pytorch_refuses_is_refused(make):
    def train(job):
        for x, y in job:
            job.backward(functional.mse_loss(model(x), y))

    model = nn.Embedding(32, 1, sparse=True)
    data = TensorDataset(torch.arange(32), torch.ones(32, 1))
    with refused(r"sparse gradients, and 'weight' has one"):
        train(make_job(model, make(model.parameters()), data))
    train(make_job(model, data=data))


@pytest.mark.filterwarnings("ignore:torch.ao.quantization is deprecated", "ignore:Please use quant")
def test_quantization_aware_training_has_pytorchs_weights_once_its_observers_have_shapes():
    def prepared():
        client.seed(1)
        quantization = torch.ao.quantization
        model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 3), nn.Linear(3, 1))
        model.qconfig = quantization.get_default_qat_qconfig("x86")
        return quantization.prepare_qat(model)

    with refused("run the model on one before the job"):
        fit(prepared(), slice_size=16)
    model, plain, data = prepared(), prepared(), points()
    for each in (model, plain):
        each(data[:16][0])
    optimizer = optim.SGD(plain.parameters(), 0.05)
    for x, y in [data[:16], data[16:]] * 5:
        optimizer.zero_grad()
        functional.mse_loss(plain(x), y).backward()
        optimizer.step()
    fit(model, slice_size=16)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_a_model_in_eval_mode_gets_a_warning_that_names_the_modules(capsys):
    def warnings(out, model, **options):
        fit(model, out=out, **options)
        return re.findall("trains with (.*) in eval mode", capsys.readouterr().err)

    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Dropout(0), nn.Linear(4, 1))
    assert warnings("whole", model.eval()) == ["'0', '1'"]
    assert warnings("mended", model, before=lambda _: model.train()) == []
    model.train()[0].eval()
    assert warnings("held", model) == []


def test_a_mode_that_a_slice_leaves_behind_gets_a_warning(capsys):
    model = nn.Sequential(nn.Dropout(), nn.Linear(4, 1))
    fit(model, after=lambda _: model.eval(), before=lambda _: model.train())
    assert "warning" not in capsys.readouterr().err
    fit(model, after=lambda _: model.eval(), out="left")
    assert "the loop leaves '0' in another mode" in capsys.readouterr().err


class Merging(nn.Linear):
    """Like a layer of loralib, it adds its adapter to a frozen weight for evaluation."""

    def __init__(self):
        super().__init__(4, 1)
        self.weight.requires_grad_(False)
        self.adapter = nn.Parameter(torch.zeros(1, 4))
        self.is_merged = False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += -self.adapter.data if mode else self.adapter.data
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.is_merged else x @ self.adapter.T)


def test_a_module_may_merge_weights_in_eval_if_train_takes_them_out_again():
    first = Merging()
    model, data = copy.deepcopy(first), points()

    def measure(batch):
        assert model.is_merged
        return functional.mse_loss(model(batch[0]), batch[1])

    result = fit(model, evaluate=(data, measure))
    assert result["digest"] == fit(first, out="unevaluated")["digest"]
    assert not model.is_merged
    assert result["eval"]["loss"] == pytest.approx(measure_plainly(model, data), rel=1e-5)


def measure_plainly(model, data):
    return functional.mse_loss(model(data[:][0]), data[:][1]).item()


def test_a_metric_that_is_no_mean_gets_a_warning(capsys):
    figures = {"loss": 1.0, "accuracy": 1.0, "val_f1": 0.5, "AUC": 0.5, "mae": 1.0}
    fit(nn.Linear(4, 1), evaluate=(points(), lambda _: figures))
    assert set(re.findall("metric '(.*)' is averaged", capsys.readouterr().err)) == {
        "val_f1",
        "AUC",
    }


class Rows(torch.utils.data.Dataset):
    def __init__(self, edit=None):
        self.rows = [(torch.ones(4) * i / 40, np.float32([i / 40])) for i in range(40)]
        if edit:
            self.rows[edit][1][0] += 0.001

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def edited_points():
    data = points()
    data.tensors[1][31] += 0.001
    return data


EDITS = {
    "activation": ({}, {"activation": nn.Tanh}, "another model or loss"),
    "loss": ({}, {"loss": functional.smooth_l1_loss}, "another model or loss"),
    "dropout": ({}, {"rate": 0.5}, "another model or loss"),
    "first weights": ({}, {"scale": 0.5}, "other first weights"),
    "rate by hand": ({"lr": 0.01}, {"lr": 0.02}, "gives the optimizer other settings"),
    "one target": ({}, {"data": edited_points()}, "other data"),
    "one example": ({"data": Rows()}, {"data": Rows(edit=17)}, "other data"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_finished_run_is_handed_back_only_to_the_script_that_made_it(edit):
    def run(activation=nn.ReLU, rate=0.1, scale=1, lr=0.05, **options):
        client.seed(1)
        model = nn.Sequential(nn.Linear(4, 8), activation(), nn.Dropout(rate), nn.Linear(8, 1))
        model[0].weight.data *= scale
        optimizer = optim.SGD(model.parameters(), 0.05)
        return fit(model, optimizer, before=lambda _: set_all(optimizer, lr=lr), **options)[
            "digest"
        ]

    first, edited, refusal = EDITS[edit]
    digest, model = run(**first), Path("run/model.safetensors").read_bytes()
    with refused(f"holds a run of another program.*{refusal}.*another out=, or delete the folder"):
        run(**edited)
    assert Path("run/model.safetensors").read_bytes() == model
    assert run(**first) == digest

"""tally.save_model, and its files as the models of job files."""

import copy
import shutil
from pathlib import Path

import captures
import numpy as np
import onnxruntime
import pytest
import tally as client
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

SAMPLE = Path(__file__).parent / "released/model_format1.tally"


class Net(nn.Module):
    """It computes something else in training, and has each kind of tensor."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 6, 3, bias=False), nn.BatchNorm2d(6)
        self.grow = nn.ConvTranspose2d(6, 4, 3, 2)
        self.gain, self.unused = nn.Parameter(torch.rand(4, 1, 1)), nn.Linear(2, 2)
        self.register_buffer("order", torch.tensor([2, 0, 3, 1]))
        self.drop, self.head = nn.Dropout(0.2), nn.Linear(4, 4)

    def forward(self, x):
        x = self.grow(F.hardswish(self.norm(self.conv(x)))) * self.gain
        x = x.mean((2, 3))[:, self.order]
        return self.head(self.drop(x if self.training else x / 2))


def write(tally, model, example=None, **changes):
    client.save_model(
        model, torch.zeros(3, 2, 8, 8) if example is None else example, tally.folder / "net.tally"
    )
    tally.write_job(**{"model": {"file": "net.tally"}} | changes)


def images_job(tally, case):
    x, y = case.data.tensors
    write(tally, case.model, x[:2], data={"train": {"inputs": "a.npy", "targets": "b.npy"}})
    tally.save(a=x.numpy(), b=y.numpy())


def in_onnx(tally, out, inputs):
    tally.run("export", out, "model.onnx")
    session = onnxruntime.InferenceSession(tally.folder / "model.onnx")
    return session.run(["logits"], {session.get_inputs()[0].name: inputs})[0]


def net():
    data = torch.utils.data.TensorDataset(torch.randn(20, 2, 8, 8), torch.randint(4, (20,)))
    return captures.Case(Net(), data, captures.classify)


@pytest.mark.parametrize("make", [net, captures.mobilenet, captures.convnext, captures.vit])
def test_it_trains_predicts_and_exports_as_in_pytorch(tally, make):
    client.seed(1)
    case = make()
    captures.without_chance(case.model)
    images_job(tally, case)
    recipe = "optimizer={kind: sgd, lr: 0.0001, weight_decay: 1}"
    settings = [recipe, "batch={global: 4, slice: 4}", "steps=3", "data.shuffle=false"]
    tally.train("run", *(each for setting in settings for each in ("--set", setting)))
    wanted, _ = captures.train_in_pytorch(case, captures.sgd(1e-4, weight_decay=1), 3, 4)
    got = copy.deepcopy(case.model)
    got.load_state_dict(load_file(tally.folder / "run/model.safetensors"))
    captures.assert_moved_alike(case.model, got, wanted, 1e-2)

    (tally.folder / "net.tally").unlink()  # The run has all that it needs.
    x = case.data.tensors[0]
    logits = got.eval()(x).detach().numpy()
    np.testing.assert_allclose(tally.logits("run", "a.npy"), logits, atol=1e-4)
    np.testing.assert_allclose(in_onnx(tally, "run", x.numpy()), logits, atol=1e-4)


@pytest.mark.parametrize("make", [captures.gpt2, captures.llama])
def test_a_language_model_trains_on_tokens_generates_and_exports(tally, make):
    client.seed(1)
    model = captures.without_chance(make().model)
    tokens = torch.randint(37, (33,))
    recipe = {"batch": {"global": 4}, "optimizer": {"kind": "sgd", "lr": 0.5}, "epochs": 1}
    write(tally, model, tokens[None, :8], loss=None, data={"train": {"tokens": "t.npy"}}, **recipe)
    tally.save(t=tokens.numpy())
    x, y = tokens[:-1].view(4, 8), tokens[1:].view(4, 8)
    data = torch.utils.data.TensorDataset(x, y)
    case = captures.Case(model, data, lambda m, b: F.cross_entropy(m(b[0]).logits.mT, b[1]))
    wanted, losses = captures.train_in_pytorch(case, captures.sgd(0.5), 1, 4)
    assert tally.train("run")["train_loss"] == pytest.approx(losses[0], rel=1e-5)
    logits = wanted.eval()(x).logits.detach()
    np.testing.assert_allclose(in_onnx(tally, "run", x.numpy()), logits, atol=1e-4)
    prompt = ",".join(map(str, x[0, :5].tolist()))
    text = tally.run("generate", "run", "--tokens", prompt, "--length", 1, "--temperature", 0)
    assert f"{prompt},{logits[0, 4].argmax()}\n" in text


def test_workers_without_python_or_the_file_give_one_processs_bytes_through_a_kill(tally):
    write(tally, Net(), epochs=None, steps=10**6)
    server, address = tally.start_server("--checkpoint-every", "0.05")
    (tally.folder / "net.tally").rename(tally.folder / "away")
    bare = {"env": {"PATH": "/nonexistent"}}
    workers = [tally.start("worker", "--join", address, "--lanes", 1, **bare) for _ in range(2)]
    tally.advances(address)
    maps = Path(f"/proc/{workers[1].process.pid}/maps").read_text()
    assert "libpython" not in maps
    workers[0].process.kill()
    tally.advances(address)
    tally.run("stop", address)
    assert server.wait() == 0
    (tally.folder / "away").rename(tally.folder / "net.tally")
    tally.assert_ends_as_one_process("run")


def test_a_sweep_may_vary_the_seed_and_the_file(tally):
    client.save_model(
        nn.Sequential(nn.Flatten(), nn.Linear(128, 4)),
        torch.zeros(1, 2, 8, 8),
        tally.folder / "b.tally",
    )
    write(tally, Net(), epochs=1)
    tally.train("a", "--set", "seed=2", "--set", "data.seed=1")
    tally.train("b", "--set", "model.file=b.tally")
    variants = [{"name": "a", "set": {"seed": 2}}, {"name": "b", "set": {"model.file": "b.tally"}}]
    tally.write_job(model={"file": "net.tally"}, epochs=1, sweep={"variants": variants})
    tally.train("sweep")
    assert [tally.model(f"sweep/variants/{each}") for each in "ab"] == [
        tally.model(each) for each in "ab"
    ]


def test_freezing_a_new_head_and_other_first_weights_work_as_for_any_model(tally):
    model = Net()
    write(tally, model, epochs=1)
    tally.train("run", "--set", "model.freeze=[conv, norm]", "--set", "model.new_head=true")
    trained = load_file(tally.folder / "run/model.safetensors")
    assert torch.equal(trained["conv.weight"], model.conv.weight)
    assert not trained["norm.running_mean"].any()
    assert (trained["head.weight"] - model.head.weight).abs().max() > 0.2
    tally.train("next", "--set", "model.init_from=run/model.safetensors", "--set", "steps=0")
    assert tally.model("next") == tally.model("run")
    assert "conv" in tally.run("check", "job.yaml")


def test_a_run_is_not_resumed_with_another_model(tally):
    model = Net()
    write(tally, model, epochs=1)
    tally.train("run")
    model.drop.p = 0.5
    write(tally, model, epochs=2)
    assert "model.file: another model" in tally.run("train", "job.yaml", "--out", "run", code=2)


def test_a_damaged_newer_or_foreign_file_is_refused(tally):
    write(tally, Net())
    path = tally.folder / "net.tally"
    whole = path.read_bytes()
    assert load_file(path).keys() == Net().state_dict().keys()
    for file, cause in [
        (whole[:-1] + bytes([whole[-1] ^ 1]), "is damaged"),
        (whole.replace(b"hardswish", b"hardtanh "), "is damaged"),
        (whole[:-5], "is damaged"),
        (whole[:300], "is damaged"),
        (whole.replace(b'"tally_model":"1"', b'"tally_model":"2"'), "has format '2'"),
        (b"", "not a saved model"),
        (b"PK\3\4" + bytes(100), "not a saved model"),
    ]:
        path.write_bytes(file)
        assert cause in tally.run("check", "job.yaml", code=2)
    path.unlink()
    assert "model.file: cannot read" in tally.run("check", "job.yaml", code=2)
    path.write_bytes(whole)
    assert "the saved model takes [2, 8, 8]" in tally.run(
        "check", "job.yaml", "--set", "model.input=[5]", code=2
    )


def test_data_that_does_not_fit_the_model_names_the_remedy(tally):
    write(tally, Net(), torch.zeros(1, 2, 9, 9))
    assert "save it with an example of that shape" in tally.run("check", "job.yaml", code=2)
    (tally.folder / "t.csv").write_text("x,y\n1,a\n2,b\n3,c\n")
    data = {"train": {"table": "t.csv", "target": "y"}}
    write(tally, nn.Linear(1, 5), torch.zeros(1, 1), data=data)
    assert "3 features, and save it again" in tally.run("check", "job.yaml", code=2)


def test_a_file_of_format_1_keeps_opening(tally):
    shutil.copy(SAMPLE, tally.folder / "net.tally")
    tally.write_job(model={"file": "net.tally"})
    tally.train("run", "--set", "steps=0")
    model = Net().eval()
    model.load_state_dict(load_file(SAMPLE))
    x = torch.from_numpy(np.load(tally.folder / "x.npy")) / 255
    x = (x - torch.tensor([[[0.5]], [[0.4]]])) / torch.tensor([[[0.3]], [[0.2]]])
    np.testing.assert_allclose(tally.logits("run", "x.npy"), model(x).detach(), atol=1e-5)


class Does(nn.Linear):
    def __init__(self, function):
        super().__init__(3, 2)
        self.function = function
        self.register_buffer("seen", torch.zeros(2))
        self.gate, self.calls = nn.Parameter(torch.zeros(())), []

    def forward(self, x):
        return self.function(self, super().forward(x))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda _, y: y - y.mean(0), "depends on the others in the batch"),
        (lambda own, y: y - y.mean(0) if own.training else y, "depends on the others"),
        (lambda own, y: y + own.gate * y.mean(0), "depends on the others"),
        (lambda _, y: F.batch_norm(y, None, None, training=True), "depends on the others"),
        (lambda own, y: own.calls.append(1) or y, "changes the Python variable 'model.calls'"),
        (lambda _, y: (y.requires_grad and y.register_hook(torch.neg), y)[1], "a hook on a grad"),
        (lambda _, y: setattr(y, "data", y.data.sign()) or y, r"assigns to a tensor's \.data"),
        (lambda _, y: y.squeeze(), r"returns \[2\].*give squeeze\(\) its dimension"),
        (lambda _, y: y.lgamma(), r"aten.lgamma at .*test_saved_models.py:\d+"),
        (lambda _, y: (y, y), "does not return one tensor"),
        (lambda _, y: y + torch.randn_like(y), "draws random numbers in eval mode"),
        (lambda own, y: y + 0 * own.seen.add_(y[0].detach()), "changes the buffer 'seen'"),
    ],
)
def test_what_a_job_file_cannot_do_is_not_saved(tmp_path, function, cause):
    with pytest.raises(client.UsageError, match=cause):
        client.save_model(Does(function), torch.randn(4, 3), tmp_path / "net.tally")
    assert not list(tmp_path.iterdir())

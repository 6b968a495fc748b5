"""The large networks, and weights that come from torchvision and timm."""

import numpy as np
import pytest
import torch
import torchvision
import yaml
from bits import bits
from safetensors.torch import load, save_file

from tools import torch_twin

pytestmark = pytest.mark.usefixtures("cache")


def write_example(tally, name):
    """Gives the example a small batch, on 24 made-up images in CIFAR-10's format."""
    records = np.random.default_rng(1).integers(0, 256, (24, 3073), np.uint8)
    records[:, 0] %= 10
    records.tofile(tally.folder / "batch.bin")
    job = yaml.safe_load((tally.examples / f"{name}.yaml").read_text())
    del job["data"]["dataset"], job["epochs"]
    job["data"]["train"] = {"cifar10": "batch.bin"}
    return job | {"batch": {"global": 24, "slice": 8}, "steps": 2}, torch.from_numpy(records)


def train(tally, job, out, *flags):
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job))
    return tally.train(out, *flags)


def gradient_error(tally, name, seed, parameters):
    """Returns the greatest relative distance of a tensor's gradient from PyTorch's."""
    job, records = write_example(tally, name)
    job["seed"] = seed
    job["data"] |= {"augment": [], "shuffle": False}
    if "layers" in job["model"]:
        job["model"]["layers"] = [
            {"dropout": {"rate": 0}} if x == "dropout" else x for x in job["model"]["layers"]
        ]
    rate = 1024  # So that the step shows the gradient with all its digits.
    job["optimizer"] = {"kind": "sgd", "lr": rate}
    train(tally, job, f"start{seed}", "--set", "steps=0")
    result = train(tally, job, f"end{seed}", "--set", "steps=1")

    job = torch_twin.read_job(tally.folder / f"start{seed}")
    before, after = load(tally.model(f"start{seed}")), load(tally.model(f"end{seed}"))
    model = torch_twin.build_model(job)
    model.load_state_dict(before, strict=True)
    assert sum(each.numel() for each in model.parameters()) == parameters
    loss = 0
    for part in records.split(8):
        outputs = model(torch_twin.prepare_inputs(job, part[:, 1:]))
        loss += torch_twin.loss_function(job)(outputs, part[:, 0].long()) / 3
    loss.backward()
    assert result["train_loss"] == pytest.approx(loss.item(), rel=1e-5)
    # A bias before batch norm has no gradient but rounding.
    floor = 1e-4 * max(each.grad.norm() for each in model.parameters())
    errors = [
        ((before[key] - after[key]) / rate - theirs.grad).norm() / (theirs.grad.norm() + floor)
        for key, theirs in model.named_parameters()
    ]
    assert errors[-2] < 1e-4  # The last layer's, which no ReLU comes after.
    return max(errors)


@pytest.mark.parametrize(("name", "parameters"), [("vgg", 15_253_578), ("resnet", 11_181_642)])
def test_loss_and_gradients_are_pytorchs(tally, name, parameters):
    # If rounding flips one ReLU of the classifier, every gradient before it moves by 1.4%. A real
    # fault shows with every seed.
    assert any(gradient_error(tally, name, seed, parameters) < 2e-2 for seed in (1, 2, 3))


@pytest.mark.parametrize("name", ["vgg", "resnet"])
def test_one_lane_and_a_cluster_give_the_same_bytes(tally, name):
    job, _ = write_example(tally, name)
    alone = train(tally, job, "alone", "--lanes", 1)
    cluster = train(tally, job, "cluster", "--servers", 2, "--workers", 3)
    assert cluster["digest"] == alone["digest"]
    assert all(worker["slices"] > 0 for worker in cluster["workers"])


def write_preset(tally, name, classes=4, **model):
    random = np.random.default_rng(3)
    tally.save(x=random.normal(size=(6, 3, 32, 40)).astype("f4"), y=random.integers(0, 4, 6))
    job = {
        "model": {"input": [3, 32, 40], "preset": {"name": name, "classes": classes}} | model,
        "loss": "cross_entropy",
        "data": {"train": {"inputs": "x.npy", "targets": "y.npy"}},
        "batch": {"global": 6},
        "optimizer": {"kind": "sgd"},
        "steps": 0,
    }
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job))
    return torch.from_numpy(np.load(tally.folder / "x.npy"))


def assert_gives_the_logits_of(tally, model, inputs):
    want = model.eval()(inputs).detach().numpy()
    np.testing.assert_allclose(tally.logits("run", "x.npy"), want, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("name", ["resnet34", "resnet50", "vgg16_bn"])
def test_a_preset_is_torchvisions_model_with_its_first_weights(tally, name):
    inputs = write_preset(tally, name)
    tally.train("run")
    ours = load(tally.model("run"))
    torch.manual_seed(1)
    model = torchvision.models.get_model(name, num_classes=4)
    levels = torch.linspace(0.01, 0.99, 9)
    for key, theirs in model.state_dict().items():
        if theirs.numel() > 4:
            want, got = (each.flatten()[:50_000].quantile(levels) for each in (theirs, ours[key]))
            torch.testing.assert_close(got, want, rtol=0, atol=0.1 * float(want[-1] - want[0]))
    model.load_state_dict(ours, strict=True)
    assert_gives_the_logits_of(tally, model, inputs)


def save_resnet(tally, dtype=torch.float32):
    torch.manual_seed(1)
    model = torchvision.models.resnet18(num_classes=7)
    model(torch.randn(4, 3, 32, 32))  # Moves the running statistics.
    save_file(model.to(dtype).state_dict(), tally.folder / "first.safetensors")
    return model.float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_init_from_gives_pytorchs_logits(tally, dtype):
    model = save_resnet(tally, dtype)
    inputs = write_preset(tally, "resnet18", 7, init_from="first.safetensors")
    assert "took 122 tensors" in tally.run("train", "job.yaml", "--out", "run")
    assert_gives_the_logits_of(tally, model, inputs)


def test_a_new_head_trains_on_a_frozen_body_alike_on_any_cluster(tally):
    first = save_resnet(tally).state_dict()
    write_preset(tally, "resnet18", init_from="first.safetensors", freeze=["*", "!fc"])
    assert "new_head: true" in tally.run("train", "job.yaml", code=2)
    flags = ["--set", "model.new_head=true", "--set", "steps=3", "--set", "batch.slice=3"]
    output = tally.run("train", "job.yaml", "--out", "run", *flags)
    assert "drew a new head: fc.weight, fc.bias" in output
    assert "(11,176,512 frozen)" in output
    ours = load(tally.model("run"))
    assert [key for key in first if bits(ours[key]) != bits(first[key])] == [
        "fc.weight",
        "fc.bias",
    ]
    tally.train("cluster", *flags, "--servers", 2, "--workers", 2)
    assert tally.model("cluster") == tally.model("run")

    save_resnet(tally, torch.float16)
    refusal = tally.run("train", "job.yaml", "--out", "run", *flags, "--set", "steps=4", code=2)
    assert "other first weights" in refusal

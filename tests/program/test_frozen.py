"""Frozen tensors are stored once, or with store_frozen=False not at all."""

import copy
import shutil
from pathlib import Path

import pytest
import tally as client
import torch
from bits import bits
from safetensors.torch import load
from tally import _tensors
from torch import nn, optim
from torch.nn import functional
from torch.utils.data import TensorDataset

WIDE = [{"linear": {"features": 500}}, "tanh", {"linear": {"features": 4}}]
MODEL = {"input": [2, 8, 8], "layers": ["flatten", *WIDE], "freeze": ["1"]}
TRAIN = ["train", "job.yaml", "--out", "run"]


def frozen_files(tally, out="run"):
    paths = (tally.folder / out / "checkpoints").glob("frozen-*")
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


def change_a_byte(path):
    data = bytearray(path.read_bytes())
    data[100] = (data[100] + 1) % 256
    path.write_bytes(data)


def test_frozen_chunks_are_written_once_on_any_number_of_servers(tally):
    tally.write_job(model=MODEL, keep_best="loss", staleness=1)
    tally.train("run", "--set", "steps=4", "--servers", 2)
    written = frozen_files(tally)
    # Three of the model's four chunks.
    assert sum(size for size, _ in written.values()) == pytest.approx(3 * 66_504, rel=0.01)
    for steps, servers in [(7, 3), (9, 1), (13, 2)]:
        tally.train("run", "--set", f"steps={steps}", "--servers", servers)
    tally.run("verify", "run")
    tally.assert_ends_as_one_process("run")
    assert frozen_files(tally) == written


def test_servers_keep_their_frozen_chunks_on_disks_of_their_own(tally):
    tally.write_job(model=MODEL)
    for steps in [4, 9]:
        cluster = ",".join(tally.free_addresses(2))
        flags = ["job.yaml", "--cluster", cluster, "--set", f"steps={steps}"]
        daemons = [
            tally.start("server", *flags, "--shard", shard, "--out", out)
            for shard, out in enumerate(["run", "other"])
        ]
        daemons.append(tally.start("worker", "--join", cluster.split(",")[0]))
        assert [each.wait() for each in daemons] == [0, 0, 0]
        assert len(frozen_files(tally)) == len(frozen_files(tally, "other")) == 1
    folders = [tally.folder / out / "checkpoints" for out in ["other", "run"]]
    shutil.copytree(*folders, dirs_exist_ok=True)
    tally.assert_ends_as_one_process("run")
    assert len(frozen_files(tally)) == 2


@pytest.mark.parametrize(
    "damage", [change_a_byte, lambda path: path.unlink()], ids=["change", "lose"]
)
def test_a_damaged_frozen_file_is_noticed_and_mended(tally, damage):
    tally.write_job(model=MODEL, epochs=1_000_000)
    job = tally.start(*TRAIN)
    tally.advances("run", steps=1)
    damage(*frozen_files(tally))
    tally.run("stop", "run")  # Its checkpoint takes them from the server's memory.
    assert job.wait() == 0
    tally.run("verify", "run")

    step = tally.export("run")[0]
    for path in frozen_files(tally):
        damage(path)
    assert "checkpoints/frozen-" in tally.run("export", "run", "model.safetensors", code=1)
    assert "written anew from the first weights" in tally.run(*TRAIN, "--set", f"steps={step + 1}")
    tally.assert_ends_as_one_process("run")


def test_a_variant_trains_on_without_its_sweep(tally):
    tally.write_job(model=MODEL, epochs=1, sweep={"grid": {"optimizer.lr": [0.1, 0.01]}})
    tally.train("sweep", "--servers", 2)
    shutil.move(tally.folder / "sweep/variants/lr-0.01", tally.folder / "run")
    tally.write_job(model=MODEL)
    assert "once that is done" in tally.run(*TRAIN[:3], "other", "--from", "sweep", code=2)
    shutil.rmtree(tally.folder / "sweep")
    assert frozen_files(tally)
    tally.train("child", "--from", "run")
    assert "resuming from the checkpoint of step 6" in tally.run(*TRAIN)
    tally.train("alone")
    assert tally.model("run") == tally.model("child") == tally.model("alone")


class Lora(nn.Linear):
    """As in loralib, eval() adds the adapter to the frozen weight, and train() takes it out."""

    def __init__(self):
        super().__init__(300, 300)
        self.requires_grad_(False)
        self.lora_a = nn.Parameter(torch.randn(2, 300) / 10)
        self.lora_b = nn.Parameter(torch.zeros(300, 2))
        self.is_merged = False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += (-1 if mode else 1) * self.lora_b.data @ self.lora_a.data
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.is_merged else x @ self.lora_a.T @ self.lora_b.T)


def fit(model, after=lambda job: None, *, evaluates=False, **options):
    """Returns the tensors of its model.safetensors."""
    x = torch.randn(16, 300, generator=torch.Generator().manual_seed(1))
    data = TensorDataset(x, x.flip(1))

    def loss(batch):
        return functional.mse_loss(model(batch[0]), batch[1])

    options = {"steps": 5, "out": "run", "evaluate": (data, loss) if evaluates else None} | options
    optimizer = optim.Adam(model.parameters(), 0.01)
    job = client.Job(model, optimizer, data, global_batch=8, slice_size=4, **options)
    for batch in job:
        job.backward(loss(batch))
        after(job)
    return load(Path(options["out"], "model.safetensors").read_bytes())


@pytest.mark.usefixtures("notebook")
@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
def test_an_adapter_costs_only_itself_and_trains_as_it_would_with_its_base(
    tally, monkeypatch, capsys, on_device
):
    monkeypatch.setattr(_tensors, "shares_memory", lambda _: not on_device)
    whole = Lora()
    model = copy.deepcopy(whole)
    assert len(fit(whole, store_frozen=True, out="whole")) == 4
    assert "note" not in capsys.readouterr().err
    saved = fit(model, evaluates=True)
    assert "leaves out its 90,300 frozen parameters" in capsys.readouterr().err
    assert saved.keys() == {"lora_a", "lora_b"}
    assert saved["lora_b"].any()
    assert bits(model.state_dict()) == bits(whole.state_dict())
    stored = sum(path.stat().st_size for path in (tally.folder / "run/checkpoints").iterdir())
    assert stored < 5 * 4 * 1200 + 10_000  # The first weights, and the last with two moments.

    with pytest.raises(client.UsageError, match="the weight 'weight' in place"):
        fit(model, lambda job: job.step == 2 and model.weight.data[5].mul_(2), out="data")
    with pytest.raises(client.UsageError, match="the weight 'bias' in place"):
        fit(model, lambda job: job.step == 2 and model.bias.neg_(), out="plainly")


@pytest.mark.usefixtures("notebook")
def test_only_an_adapters_frozen_weights_are_left_out_unasked():
    def model():
        return nn.Sequential(nn.Linear(300, 2).requires_grad_(False), nn.Linear(2, 300))

    assert len(fit(model(), out="backbone", steps=1)) == 4
    assert fit(model(), out="asked", steps=1, store_frozen=False).keys() == {"1.weight", "1.bias"}
    marked = model()
    marked.peft_config = {"default": "prompt tuning"}
    assert len(fit(marked, out="peft", steps=1)) == 2
    with pytest.raises(client.UsageError, match="store_frozen must be"):
        fit(model(), store_frozen="no")


@pytest.mark.usefixtures("notebook")
def test_a_run_goes_on_only_with_the_frozen_weights_that_it_had():
    first = Lora()

    def go(*, edited=False, **options):
        model = copy.deepcopy(first)
        if edited:
            model.weight[7, 7] = model.weight[7, 7].nextafter(torch.tensor(9.0))
        return fit(model, **options)

    go(steps=2)
    with pytest.raises(client.Error, match="other frozen weights"):
        go(edited=True)
    with pytest.raises(client.Error, match="other frozen weights"):
        go(edited=True, out="child", start_from="run")
    with pytest.raises(client.Error, match="store_frozen=False"):
        go(store_frozen=True)
    assert bits(go(out="child", start_from="run")) == bits(go()) == bits(go(out="unbroken"))

    go(steps=2, out="whole", store_frozen=True)
    with pytest.raises(client.Error, match="store_frozen=True"):
        go(out="whole", store_frozen=False)
    assert bits(go(out="whole")) == bits(go(out="unbroken_whole", store_frozen=True))


SCRIPT = """
import sys, tally, torch
if sys.argv[1] == "seeded":
    tally.seed(1)
else:
    torch.seed()
model = torch.nn.Sequential(torch.nn.Linear(4, 300).requires_grad_(False), torch.nn.Linear(300, 4))
data = torch.arange(64.0).view(16, 4) / 64
optimizer = torch.optim.Adam(model.parameters())
job = tally.Job(model, optimizer, data, global_batch=8, slice_size=2, steps=6, store_frozen=False)
for x in job:
    job.backward((model(x) - x).square().mean())
"""


def test_lanes_with_the_same_frozen_weights_give_the_same_bytes_and_others_are_refused(
    tally, python
):
    (tally.folder / "script.py").write_text(SCRIPT)

    def run(out, start, *flags, code=0):
        return tally.run(
            "train", "--out", out, *flags, "--", *python, "script.py", start, code=code
        )

    run("one", "seeded", "--lanes", 1)
    run("many", "seeded", "--servers", 2, "--workers", 2, "--lanes", 2)
    assert tally.model("one") == tally.model("many")
    assert "call tally.seed" in run("random", "unseeded", "--lanes", 2, code=2)

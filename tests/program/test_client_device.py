"""The Python client's path for a model on a GPU, run on CPU tensors."""

import copy
import itertools
import mmap
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import tally as client
import torch
from bits import bits
from tally import _tensors
from tally._vectors import cuda
from tally._vectors.device import DeviceVectors
from tally._vectors.layout import Layout, SharedVectors
from torch import nn, optim
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import TensorDataset

pytestmark = pytest.mark.usefixtures("notebook")
aten = torch.ops.aten


class Model(nn.Module):
    """It has every kind of tensor: frozen, sometimes absent, constant, averaged and counted."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(3, 4)
        self.frozen = nn.Linear(4, 5000).requires_grad_(False)
        self.rare = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("flags", torch.tensor([True, False, True, True]))
        self.register_buffer("constant", torch.full((4,), 0.1))
        self.register_buffer("average", torch.zeros(4))

    def forward(self, x):
        x = self.first(x)
        self.average = 0.5 * self.average + 0.5 * x.mean(0)
        if x[0, 0] > 0:
            x = self.rare(x)
        return self.norm(x) * self.flags + self.frozen(x)[:, :4] * self.constant


def train(model, out, *, each_slice=lambda job: None, spoil=False, **options):
    """Five steps of 11 slices. In the second, three slices have a weight of 0."""
    client.seed(2)
    data = TensorDataset(torch.randn(160, 3), torch.randn(160, 4), torch.arange(160))
    if spoil:
        data.tensors[0][80] = torch.nan
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    batch = {"global_batch": 32, "slice_size": 3, "shuffle": False}
    job = client.Job(model, optimizer, data, epochs=1, out=out, **batch, **options)
    for x, y, index in job:
        each_slice(job)
        weight = 0 if 32 <= index.numpy()[0] < 41 else None
        job.backward(functional.mse_loss(model(x), y), weight)
    assert job.result["reproducible"]
    return Path(out, "model.safetensors").read_bytes(), job.history


def move_to_device(monkeypatch):
    monkeypatch.setattr(_tensors, "shares_memory", lambda _: False)


@pytest.mark.parametrize(
    "options",
    [{}, {"wire": "bf16"}, {"staleness": 2}, {"spoil": True, "on_nonfinite": "skip"}],
    ids=str,
)
def test_sums_on_the_device_give_the_bytes_of_sums_on_the_host(monkeypatch, options):
    on_host = Model()
    on_device = copy.deepcopy(on_host)
    wanted = train(on_host, "host", **options)
    move_to_device(monkeypatch)
    assert train(on_device, "device", **options) == wanted
    assert bits(on_device.state_dict()) == bits(on_host.state_dict())


def test_a_stale_step_leaves_the_device_before_the_next_begins(monkeypatch):
    move_to_device(monkeypatch)
    write, events = DeviceVectors.write, []
    monkeypatch.setattr(DeviceVectors, "write", lambda *args: events.append("out") or write(*args))
    train(Model(), "run", each_slice=lambda job: events.append(job.step), staleness=1)
    wanted = [[*[step] * 11, "out"] for step in range(5)]
    # After a step's first slice, an audit computes an earlier one again. Since `events` has grown,
    # it goes on to a new slice, and then repeats the latest.
    wanted[1][1:1], wanted[4][1:1] = [0, 1, 1], [1, 4, 4]
    assert events == [0, 0, *itertools.chain(*wanted)]


def test_a_slice_that_diverges_on_the_device_is_named(monkeypatch):
    move_to_device(monkeypatch)
    with pytest.raises(client.Error, match=r"step 3: slice 5 .* the loss and the gradient of"):
        train(Model(), "run", spoil=True)


def test_a_frozen_buffer_that_changes_on_the_device_is_refused(monkeypatch):
    move_to_device(monkeypatch)
    model = Model()
    with pytest.raises(client.UsageError, match="'flags' changes"):
        train(model, "run", each_slice=lambda _: model.flags[3:].logical_not_(), staleness=1)


def test_integers_and_settings_that_change_on_the_device_give_the_hosts_bytes(monkeypatch):
    def run(model, out):
        def each_slice(job):
            model.flags[job.step % 4].logical_not_()
            job._optimizers.param_groups[0]["lr"] *= 0.5

        return train(model, out, each_slice=each_slice, wire="bf16")

    on_host = Model()
    on_device = copy.deepcopy(on_host)
    wanted = run(on_host, "host")
    move_to_device(monkeypatch)
    assert run(on_device, "device") == wanted
    assert on_device.flags.tolist() == [True, True, False, False]


@pytest.mark.parametrize("name", ["first.bias", "frozen.weight"])
def test_a_write_through_data_on_the_device_is_refused(monkeypatch, name):
    move_to_device(monkeypatch)
    model = Model()
    weight = model.get_parameter(name)
    with pytest.raises(client.UsageError, match=f"'{name}' in place"):
        train(model, "run", each_slice=lambda job: job.step == 3 and weight.data.clamp_(-0.1, 0.1))


def test_a_kept_slice_is_what_the_worker_would_make_of_it():
    model = nn.BatchNorm1d(2)
    layout = Layout(model, optim.SGD(model.parameters()))
    memory = mmap.mmap(-1, mmap.PAGESIZE)
    shared = SharedVectors(layout.entries, [0, 256, 512, 768, 1024], lambda _: memory)
    vectors = DeviceVectors(layout, shared, torch.device("cpu"))
    values = torch.tensor([1.5, 1e-42])
    vectors.keep({0: values, 2: values, 4: torch.tensor(7)}, number=1, examples=3)
    vectors.write(1, 0)

    wanted = torch.zeros(5, 64)
    absent = torch.full((2,), -0.0)
    wanted[:4, :2] = torch.stack([values, absent, 3 * values, absent])
    assert memory[: 5 * 256] == wanted.numpy().tobytes()


class Bus(TorchDispatchMode):
    """Stands for CUDA: it keeps the page locks, and counts what would cross PCIe or wait."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.locks, self.counts, self.under_way = set(), Counter(), False
        move_to_device(monkeypatch)
        for name in ("pin", "unpin", "synchronize"):
            monkeypatch.setattr(cuda, name, getattr(self, name))
        send = client._link.Link.send

        def send_once_all_has_arrived(link, message):
            assert not self.under_way
            send(link, message)

        monkeypatch.setattr(client._link.Link, "send", send_once_all_has_arrived)

    def pin(self, memory, _):
        start, end = bounds(memory)
        assert start % mmap.PAGESIZE == 0
        assert all(end <= low or high <= start for low, high in self.locks)
        self.locks.add((start, end))
        return True

    def unpin(self, memory):
        self.locks.remove(bounds(memory))

    def synchronize(self, _):
        self.under_way = False
        self.counts["waits"] += 1

    def __torch_dispatch__(self, op, _, arguments=(), options=None):
        if op in {aten._local_scalar_dense.default, aten.equal.default}:
            self.counts["waits"] += 1
        if op is aten.copy_.default:
            for direction, tensor in zip(("out", "in"), arguments, strict=False):
                if not tensor.untyped_storage().resizable():  # It is mapped.
                    self.count_copy(direction, tensor, non_blocking=any(arguments[2:]))
        return op(*arguments, **(options or {}))

    def count_copy(self, direction, tensor, *, non_blocking):
        start, end = bounds(tensor)
        is_locked = any(low <= start and end <= high for low, high in self.locks)
        self.counts[direction if is_locked and non_blocking else "slow copies"] += 1
        self.counts["bytes"] += tensor.nbytes
        self.under_way |= non_blocking


def bounds(tensor):
    return tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes


class Plain(nn.Module):
    """A large frozen layer, and a small frozen buffer, cut its layout into three spans."""

    def __init__(self, depth):
        super().__init__()
        self.first = nn.Linear(3, 4)
        self.frozen = nn.Linear(4, 5000).requires_grad_(False)
        self.body = nn.Sequential(*(nn.BatchNorm1d(4) for _ in range(depth)))
        self.register_buffer("flags", torch.ones(4, dtype=torch.float16))

    def forward(self, x):
        return self.body(self.frozen(self.first(x))[:, :4]) * self.flags


def test_a_step_is_one_copy_each_way_for_each_span_whatever_the_number_of_tensors(monkeypatch):
    bus, steps = Bus(monkeypatch), []
    for depth in (1, 12):
        model, before = Plain(depth), {}
        with bus:
            train(
                model, str(depth), each_slice=lambda j, b=before: b.setdefault(j.step, +bus.counts)
            )
        assert not bus.locks
        for number in (2, 3):  # The others have audits.
            step = before[number + 1] - before[number]
            assert step.pop("bytes") < model.frozen.weight.nbytes
            steps.append(step)
    # A slice waits for its loss, and before its answer; so does the step's one `write`.
    assert steps == [{"in": 3, "out": 3, "waits": 2 * 11 + 1}] * 4


def test_memory_that_cuda_will_not_lock_is_used_as_it_is(monkeypatch, capsys):
    memory, gpu, calls = torch.zeros(8), torch.device("cuda"), []
    errors = iter([0, 2, 2])
    runtime = SimpleNamespace(cudaHostRegister=lambda *given: calls.append(given) or next(errors))
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: None)
    assert [cuda.pin(memory, gpu) for _ in range(3)] == [True, False, False]
    assert calls[0] == (memory.data_ptr(), 32, cuda.PORTABLE)
    assert capsys.readouterr().err.count("cannot page-lock") == 1

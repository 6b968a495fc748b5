"""Samplers and iterable data sets, in the Python client."""

import copy
import itertools
import random
from pathlib import Path

import numpy as np
import pytest
import tally as client
import torch
from tally._data import Data, Slice
from torch import nn, optim
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

pytestmark = pytest.mark.usefixtures("notebook")

SAMPLED = Path(__file__).parent / "programs/sampled.py"


class Generated(IterableDataset):
    """Yields what a function of the epoch does, and counts how much that has been."""

    def __init__(self, make):
        self.make, self.epoch, self.read = make, None, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        for example in self.make(self.epoch):
            self.read += 1
            yield example


class Sized(Generated):
    def __init__(self, make, length):
        super().__init__(make)
        self.length = length

    def __len__(self):
        return self.length


def data_of(train, collate=None, **options):
    data = Data(train, None, collate, **({"steps": 1, "global_batch": 4} | options))
    data.fingerprint()
    return data


def take(data, *positions):
    return data.take(Slice("train", 0, positions)).tolist()


def steps_seen(data, **options):
    """The examples of each step, which are numbers, and the job."""
    model, seen = nn.Linear(1, 1), {}
    job = client.Job(model, optim.SGD(model.parameters(), 0), data, **({"out": "run"} | options))
    for batch in job:
        seen.setdefault(job.step, batch.tolist())
        job.backward(model(batch[:, None].float()).mean())
    return [seen[step] for step in range(job.steps)], job


def test_about_half_of_the_examples_that_a_weighted_sampler_gives_are_rare():
    labels = (torch.arange(32) < 4).long()
    sampler = WeightedRandomSampler(1 / torch.bincount(labels)[labels], 32)
    steps, _ = steps_seen(range(32), sampler=sampler, global_batch=32, epochs=20)
    assert np.mean(np.array(steps) < 4) == pytest.approx(0.5, abs=0.06)
    assert len(set(map(tuple, steps))) == 20


def test_a_sampler_that_seeds_itself_gives_the_batches_of_a_data_loader():
    sampler = DistributedSampler(range(11), num_replicas=1, rank=0, seed=5)
    wanted = []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        loader = DataLoader(range(20), 4, sampler=sampler, drop_last=True)
        wanted += [batch.tolist() for batch in loader]
    options = {"global_batch": 4, "epochs": 3, "drop_last": True, "num_workers": 2}
    assert steps_seen(range(20), sampler=sampler, **options)[0] == wanted


def test_drop_last_leaves_out_other_examples_in_each_epoch():
    steps, _ = steps_seen(range(11), global_batch=8, epochs=3, drop_last=True)
    assert [len(set(step)) for step in steps] == [8, 8, 8]
    assert len(set(map(frozenset, steps))) == 3


def test_a_stream_trains_and_evaluates_as_in_a_plain_loop():
    rows = list(zip(torch.randn(22, 3), torch.randn(22, 1), strict=True))
    train = Sized(lambda epoch: rows[epoch:] + rows[:epoch], 22)
    model = nn.Linear(3, 1)
    plain = copy.deepcopy(model)
    optimizer = optim.SGD(plain.parameters(), 0.1)
    for epoch in range(3):
        train.set_epoch(epoch)
        for x, y in DataLoader(train, 8):
            optimizer.zero_grad()
            nn.functional.mse_loss(plain(x), y).backward()
            optimizer.step()

    def loss_of(batch):
        return nn.functional.mse_loss(model(batch[0]), batch[1])

    options = {"global_batch": 8, "slice_size": 3, "epochs": 3, "out": "run"}
    evaluate = Generated(lambda _: rows[:7]), loss_of
    job = client.Job(model, optim.SGD(model.parameters(), 0.1), train, evaluate=evaluate, **options)
    for batch in job:
        job.backward(loss_of(batch))
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    assert job.result["eval"]["examples"] == 7
    wanted = loss_of(next(iter(DataLoader(rows, 7)))).item()
    assert job.result["eval"]["loss"] == pytest.approx(wanted, rel=1e-5)


def test_audits_do_not_make_a_lane_read_a_stream_again():
    stream = Generated(lambda _: itertools.count())
    steps, job = steps_seen(stream, global_batch=4, steps=100)
    assert steps == np.arange(400).reshape(100, 4).tolist()
    assert job.epoch == 0
    assert stream.read == 400 + 2 * 16  # Its first examples are compared at the start.

    stream = Generated(lambda _: itertools.count())
    data = data_of(stream)
    take(data, 200, 201)
    data.keep_latest()
    take(data, 900)
    before = stream.read
    assert take(data, 201, 201, 200) == [201, 201, 200]
    assert stream.read == before


def noise(_):
    for _ in range(random.randint(20, 40)):
        yield random.random() + np.random.rand() + torch.rand(()).item()


@pytest.mark.parametrize("loaders", [0, 2])
def test_a_position_has_one_example_in_whatever_order_slices_come(loaders):
    def spoil(examples):
        return torch.tensor([example.pop() for example in examples])

    sources = [
        lambda: data_of(Generated(noise)),
        lambda: data_of(Sized(lambda epoch: itertools.islice(noise(epoch), 19), 19)),
        lambda: data_of(Generated(lambda epoch: ([each] for each in noise(epoch))), spoil),
        lambda: data_of(range(999), sampler=RandomSampler(range(999), num_samples=17)),
    ]
    dice = random.Random(1)
    for make in sources:
        in_order, shuffled = make(), make()
        wanted = [take(in_order, position)[0] for position in range(200)]
        assert len(set(wanted)) > 160
        shuffled.start_loaders(loaders)
        start = 100
        for _ in range(60):
            start = (start + dice.choice([-70, -14, -3, 0, 2, 4, 9, 50])) % 197
            shuffled.expect(Slice("train", 0, (start + 3,)))
            positions = [start + dice.randrange(4) for _ in range(3)]
            assert take(shuffled, *positions) == [wanted[each] for each in positions]
        shuffled.stop_loaders()


def test_a_late_lane_reads_from_the_start_of_the_epoch_or_else_of_the_job():
    for stream, cost in [
        (Sized(lambda _: range(50), 50), 8),
        (Generated(lambda _: range(50)), 508),
    ]:
        data = data_of(stream)
        stream.read = 0
        assert take(data, 507) == [7]
        assert cost <= stream.read <= cost + 16


def test_an_order_follows_both_seeds_and_leaves_the_generators_as_they_were():
    def fingerprint(job_seed, own_seed):
        client.seed(job_seed)
        own = torch.Generator().manual_seed(own_seed)
        data = data_of(range(50), sampler=RandomSampler(range(50), generator=own))
        assert take(data, *range(150, 200)) != take(data, *range(200, 250))
        assert torch.equal(own.get_state(), torch.Generator().manual_seed(own_seed).get_state())
        return data.fingerprint()

    assert fingerprint(1, 1) == fingerprint(1, 1)
    assert len({fingerprint(1, 1), fingerprint(1, 2), fingerprint(2, 1)}) == 3

    client.seed(1)
    Data(range(3), Generated(noise), None)  # It counts them.
    drawn = next(noise(0))
    client.seed(1)
    assert drawn == next(noise(0))


def test_what_lanes_could_not_agree_on_is_refused_with_the_remedy():
    examples, once, own = TensorDataset(torch.zeros(8)), iter(range(99)), random.Random(1)

    def counts_its_passes(_, passes=[]):  # noqa: B006
        yield from range(len(passes), 20 + len(passes))
        passes.append(None)

    cases = {
        "the one inside a BatchSampler": (examples, BatchSampler(range(8), 2, drop_last=False)),
        "yields a list": (examples, [[0, 1], [2, 3]]),
        "num_replicas=1": (examples, DistributedSampler(examples, num_replicas=2, rank=0)),
        "does not say how many": (examples, iter(range(8))),
        "the index 8, but the data set has 8": (examples, range(9)),
        "yields 3 indices in epoch 1": (examples, Sized(lambda epoch: range(4 - epoch), 4)),
        "two orders for one epoch": (examples, Sized(lambda _: own.sample(range(8), 8), 8)),
        "remove sampler=": (Generated(range), range(8)),
        "is empty": (Generated(lambda _: []), None),
        "other examples when it is read again": (Generated(lambda _: once), None),
        "start afresh": (Generated(counts_its_passes), None),
        "yields 30 examples in epoch 0": (Sized(lambda _: range(30), 31), None),
        "yields more examples": (Sized(lambda _: range(30), 29), None),
        "nothing in pass 1": (Generated(lambda epoch: range(20 * (1 - epoch))), None),
    }
    for refusal, (train, sampler) in cases.items():
        with pytest.raises(client.UsageError, match=refusal):
            read_on(data_of(train, sampler=sampler))
    for train, options, refusal in [
        (examples, {"sampler": range(8), "shuffle": True, "epochs": 1}, "remove shuffle=True"),
        (Generated(noise), {"shuffle": True, "steps": 1}, "shuffle in __iter__"),
        (Generated(noise), {"epochs": 1}, "give the job steps="),
        (Generated(noise), {"steps": 1, "schedule_by": "epoch"}, "no epochs"),
    ]:
        with pytest.raises(client.UsageError, match=refusal):
            steps_seen(train, global_batch=4, **options)

    sampler = WeightedRandomSampler(torch.ones(8), 8)
    data = data_of(range(8), sampler=sampler)
    sampler.weights[0] = 50
    with pytest.raises(client.UsageError, match="has been changed"):
        read_on(data)


def read_on(data):
    for position in range(40):
        data.take(Slice("train", 0, (position,)))


@pytest.mark.parametrize("source", ["sampler", "stream"])
def test_the_same_bytes_on_any_lanes_through_a_crash_and_in_an_extended_run(tally, python, source):
    def train(out, *flags, settings=(), code=0):
        program = [*python, SAMPLED, f"from={source}", *settings]
        return tally.run("train", "--out", out, *flags, "--", *program, code=code)

    assert ("a stream of training" in train("one", "--lanes", 1)) == (source == "stream")
    train("many", "--lanes", 2, settings=["steps=9"])
    if source == "sampler":
        assert "other data" in train("many", "--lanes", 1, settings=["floor=9"], code=2)
    output = train("many", "--servers", 2, "--workers", 2, settings=["loaders=2", "crash=20"])
    assert (tally.folder / "crashed").exists()
    assert tally.model("many") == tally.model("one")
    assert tally.result("many")["eval"] == tally.result("one")["eval"]
    assert tally.result("many")["reproducible"], output

"""The promise: the result depends on the job, never on the cluster."""

import hashlib
import os

import numpy as np
import pytest
from safetensors.numpy import load


def cluster(servers, workers):
    return ["--servers", servers, "--workers", workers, "--lanes", 1]


@pytest.mark.parametrize(("servers", "workers"), [(1, 2), (2, 3), (3, 5)])
def test_daemons_give_the_bytes_of_one_lane(tally, servers, workers):
    alone = tally.train("alone", "--lanes", 1)
    result = tally.train("cluster", *cluster(servers, workers))

    assert tally.model("cluster") == tally.model("alone")
    assert result["digest"] == hashlib.sha256(tally.model("cluster")).hexdigest()
    assert result["reproducible"]
    for figure in ["steps", "examples", "train_loss", "eval"]:
        assert result[figure] == alone[figure]
    metrics = [(tally.folder / out / "metrics.jsonl").read_text() for out in ["alone", "cluster"]]
    assert metrics[0] == metrics[1]

    assert [server["chunks"] > 0 for server in result["servers"]] == [True] * servers
    assert [worker["slices"] > 0 for worker in result["workers"]] == [True] * workers
    assert sum(worker["slices"] for worker in result["workers"]) == 3 * (5 * 5 + 1)


def test_lanes_and_thread_settings_change_no_byte_but_the_seed_does(tally):
    tally.train("one", "--lanes", 1)
    tally.train("two", "--lanes", 2)
    tally.run("train", "job.yaml", "--out", "omp", env=os.environ | {"OMP_NUM_THREADS": "3"})
    tally.train("reseeded", "--set", "seed=2")
    assert tally.model("one") == tally.model("two") == tally.model("omp")
    assert tally.model("reseeded") != tally.model("one")


def test_a_seed_gives_the_same_first_weights_on_every_host_and_in_every_release(tally):
    tally.run("train", tally.examples / "mlp.yaml", "--set", "steps=0")
    digest = "b821b1b4c89de3e26bfeff677669b5b993b37f3082041d696292fe10afaeffc7"
    assert tally.result("runs/mlp")["digest"] == digest


def test_one_two_three_and_five_workers_agree(tally):
    assert len({tally.train(f"w{n}", *cluster(1, n))["digest"] for n in [1, 2, 3, 5]}) == 1


def test_103_examples_count_once_per_epoch_and_the_short_batch_weighs_by_its_size(tally):
    # Example i has only feature i, so weight i moves only in the step that holds example i: by
    # lr * 2 * (target - weight) / (the size of that step's batch).
    tally.write_job(
        model={"input": [103], "layers": [{"linear": {"features": 1, "bias": False}}]},
        loss="mse",
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}},
        batch={"global": 16, "slice": 3},
        optimizer={"kind": "sgd", "lr": 0.5},
        epochs=1,
    )
    tally.save(x=np.eye(103, dtype=np.float32), y=np.ones(103, np.float32))
    tally.train("start", "--set", "steps=0")
    result = tally.train("end", *cluster(1, 3))

    before, after = (load(tally.model(out))["0.weight"][0] for out in ["start", "end"])
    batch_sizes = np.sort((1 - before) / (after - before))
    np.testing.assert_allclose(batch_sizes, [7] * 7 + [16] * 96, rtol=1e-4)
    assert (result["steps"], result["examples"]) == (7, 103)


def test_1001_examples_are_evaluated_once_each_on_three_workers(tally):
    tally.write_job(
        model={"input": [128], "layers": [{"linear": {"features": 4}}]},
        data={
            "train": {"inputs": "x.npy", "targets": "y.npy"},
            "eval": {"inputs": "eval_x.npy", "targets": "eval_y.npy"},
        },
    )
    evaluation = tally.train("run", *cluster(1, 3))["eval"]

    weights = load(tally.model("run"))
    inputs = np.load(tally.folder / "eval_x.npy").reshape(1001, -1) / 255
    labels = np.load(tally.folder / "eval_y.npy")
    logits = inputs @ weights["0.weight"].T + weights["0.bias"]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(1001), labels]
    assert evaluation["examples"] == 1001
    assert evaluation["loss"] == pytest.approx(losses.mean(), rel=1e-6)
    assert evaluation["accuracy"] == (logits.argmax(1) == labels).mean()


def test_a_tensor_of_20_mb_trains_over_grpc(tally):
    layers = [{"linear": {"features": 40_000}}, "relu", {"linear": {"features": 4}}]
    tally.write_job(
        model={"input": [128], "layers": layers},
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}},
        epochs=None,
        steps=3,
    )
    tally.train("alone")
    tally.train("cluster", *cluster(2, 2))
    assert load(tally.model("cluster"))["0.weight"].nbytes > 20e6
    assert tally.model("cluster") == tally.model("alone")


def test_a_server_without_spare_memory_gives_the_same_bytes(tally):
    tally.train("alone")
    server, address = tally.start_server("--spare-memory", 0, "--min-workers", 3, "--linger", 0)
    for _ in range(3):
        tally.start("worker", "--join", address, "--lanes", 1)
    assert server.wait() == 0
    assert tally.model("run") == tally.model("alone")


def test_workers_that_come_and_go_and_exports_meanwhile_change_no_byte(tally):
    # The job is endless, so nothing here races with its end.
    tally.write_job(epochs=1_000_000)
    _, address = tally.start_server()

    def slices_used():
        return [worker["slices"] for worker in tally.status(address)["workers"]]

    first = tally.start("worker", "--join", address, "--lanes", 1)
    tally.eventually(lambda: sum(slices_used()) > 0, "the first worker's slices")
    tally.start("worker", "--join", "run", "--lanes", 1)
    tally.eventually(lambda: np.count_nonzero(slices_used()) == 2, "the late worker's slices")
    first.process.kill()
    killed_at = tally.status(address)["step"]
    tally.eventually(lambda: tally.status(address)["step"] > killed_at + 10, "more steps")

    step, exported = tally.export(address)
    for daemon in tally.daemons:
        daemon.process.kill()
    assert step > killed_at
    tally.train("alone", "--set", f"steps={step}")
    assert exported == tally.model("alone")

    # Batch norm has one set of statistics, which every step of every worker has advanced.
    assert load(exported)["1.num_batches_tracked"] == step

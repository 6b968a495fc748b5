"""The program on the CUDA back end: over the stand-in, and on this host's GPUs if it has any."""

import re

import numpy as np
import pytest
from safetensors.numpy import load

from bench import gpu
from bench.workloads import ROOT, WORKLOADS

STAND_IN = ROOT / "bazel-bin/tests/gpu/tally_on_stand_in"


def gpus_found(tally):
    """Skips the test if there are none, and fails it if there are some that cannot be used."""
    choice = tally.run("train", "job.yaml", "--out", "look", "--set", "steps=0").splitlines()[0]
    if re.search("no NVIDIA driver was found|no GPU is visible|built without CUDA", choice):
        pytest.skip(choice)
    assert "CPU" not in choice
    return choice.count("GPU ")


@pytest.fixture
def stand_in(tally):
    if "built without CUDA" in tally.run("train", "job.yaml", "--device", "cuda", code=2):
        pytest.skip("tally was built without CUDA")
    tally.program = STAND_IN
    return tally


@pytest.fixture(params=["stand_in", "real"])
def cuda(request, tally, monkeypatch):
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
    else:
        monkeypatch.undo()  # Of the hiding of GPUs.
    tally.gpus = gpus_found(tally)
    return tally


def test_lanes_on_one_gpu_change_no_byte(cuda):
    cuda.train("one", "--gpus", 0)
    cuda.train("three", "--gpus", 0, "--lanes", 3)
    assert cuda.model("one") == cuda.model("three")


def test_two_gpus_give_the_bytes_of_one(cuda):
    if cuda.gpus < 2:
        pytest.skip("this host has one GPU")
    alone = cuda.train("one", "--gpus", 0)
    for out, flags in {"two": ["--gpus", "0,1"], "five": ["--gpus", "1,0", "--lanes", 5]}.items():
        assert cuda.train(out, *flags)["eval"] == alone["eval"]
        assert cuda.model(out) == cuda.model("one")


def test_two_gpu_workers_and_two_servers_give_the_bytes_of_one_process(cuda):
    cuda.train("alone", "--gpus", 0)
    result = cuda.train("cluster", "--device", "cuda", "--servers", 2, "--workers", 2)
    assert cuda.model("cluster") == cuda.model("alone")
    assert result["reproducible"]
    assert [worker["slices"] > 0 for worker in result["workers"]] == [True, True]
    for log in ["worker-1.log", "worker-2.log"]:
        assert "computing on GPU" in (cuda.folder / "cluster/logs" / log).read_text()


def test_embedding_tables_stay_on_the_servers_and_train_as_on_a_cpu(cuda, cache):
    rows = "".join(f"{i % 17},{i * i % 23},{i % 5},{'ab'[i % 3 % 2]}\n" for i in range(90))
    (cuda.folder / "table.csv").write_text("user,item,x,y\n" + rows)
    cuda.write_job(
        model={
            "preset": {"name": "dlrm", "bottom": [5], "top": [7], "classes": 2},
            "embeddings": {"features": 4, "deviation": 0.5},
        },
        data={"train": {"table": "table.csv", "target": "y", "ids": ["user", "item"]}},
        optimizer={"kind": "sgd", "lr": 0.3},
    )
    cuda.train("cpu", "--device", "cpu")
    cuda.train("alone", "--gpus", 0)
    cuda.train("cluster", "--device", "cuda", "--servers", 2, "--workers", 2)
    assert cuda.model("cluster") == cuda.model("alone")
    wanted = load(cuda.model("cpu"))
    for name, got in load(cuda.model("alone")).items():
        np.testing.assert_allclose(got, wanted[name], atol=1e-5, rtol=0, err_msg=name)


def test_a_large_gradient_leaves_the_gpu_in_pieces(cuda):
    layers = ["flatten", {"linear": {"features": 10_000}}, {"linear": {"features": 4}}]
    cuda.write_job(
        model={"input": [2, 8, 8], "layers": layers},
        optimizer={"kind": "sgd", "lr": 0.01},
        batch={"global": 8},
    )
    cuda.train("cpu", "--device", "cpu", "--set", "steps=2")
    cuda.train("gpu", "--device", "cuda", "--set", "steps=2", "--servers", 2, "--trace", "trace")
    assert (cuda.folder / "trace").read_text().count("read gradient") >= 2 * 2
    on_gpu = load(cuda.model("gpu"))
    for name, want in load(cuda.model("cpu")).items():
        np.testing.assert_allclose(on_gpu[name], want, rtol=0, atol=1e-5)


def test_rounded_sums_on_gpus_are_those_of_the_servers(cuda):
    narrow = ["--set", "wire=bf16", "--set", "staleness=1", "--device", "cuda"]
    cuda.train("alone", "--lanes", 3, *narrow)
    cuda.train("cluster", "--workers", 5, "--lanes", 1, *narrow)
    assert cuda.model("cluster") == cuda.model("alone")


def test_a_sweep_on_gpus_gives_each_variant_its_solo_bytes(cuda):
    cuda.train("sweep", "--device", "cuda", "--set", "sweep.grid={seed: [1, 2, 3]}")
    cuda.run("train", "sweep/variants/seed-2/job.yaml", "--gpus", 0, "--out", "solo")
    assert cuda.model("sweep/variants/seed-2") == cuda.model("solo")


def test_a_gpu_trains_to_the_cpus_weights_within_rounding(cuda):
    short = ["--set", "optimizer={kind: sgd, lr: 0.1}", "--set", "epochs=1"]
    on_cpu = cuda.train("cpu", "--device", "cpu", *short)
    on_gpu = cuda.train("gpu", "--device", "cuda", *short)
    assert on_gpu["eval"]["loss"] == pytest.approx(on_cpu["eval"]["loss"], rel=1e-5)
    got = load(cuda.model("gpu"))
    for name, want in load(cuda.model("cpu")).items():
        np.testing.assert_allclose(got[name], want, atol=1e-4, equal_nan=False, err_msg=name)


def test_residual_blocks_and_frozen_layers_keep_the_bytes_and_predict_as_on_the_cpu(cuda):
    block = [
        {"conv": {"channels": 2, "kernel": 3, "padding": 1, "groups": 2}},
        "batch_norm",
        "gelu",
    ]
    layers = ["layer_norm", {"residual": {"layers": block}}, {"avg_pool": {"kernel": 4}}, "flatten"]
    cuda.write_job(model={"input": [2, 8, 8], "layers": layers, "freeze": "batch_norm"}, epochs=1)
    cuda.train("alone", "--gpus", 0)
    cuda.train("cluster", "--device", "cuda", "--servers", 2, "--workers", 2)
    assert cuda.model("cluster") == cuda.model("alone")
    on_gpu = cuda.logits("alone", "x.npy", "--device", "cuda")
    np.testing.assert_allclose(on_gpu, cuda.logits("alone", "x.npy", "--device", "cpu"), atol=1e-5)


def test_tf32_is_off_unless_the_job_asks(stand_in):
    digests = [
        stand_in.train(f"run{i}", "--set", "steps=2", "--set", f"tf32={value}")["digest"]
        for i, value in enumerate(["", "false", "true"])
    ]
    assert digests[0] == digests[1] != digests[2]


def test_auto_takes_every_gpu_and_says_so(stand_in):
    output = stand_in.run("train", "job.yaml", "--set", "steps=1")
    assert "computing on GPU 0 (stand-in), GPU 1 (stand-in), since" in output
    assert "2 of 2 lanes" in output


@pytest.mark.parametrize(
    ("workers", "shares"), [(1, [["0", "1"]]), (2, [["0"], ["1"]]), (3, [["0"], ["1"], ["0"]])]
)
def test_a_local_cluster_deals_out_the_gpus(stand_in, workers, shares):
    stand_in.train("run", "--workers", workers, "--set", "steps=1")
    logs = sorted((stand_in.folder / "run/logs").glob("worker-*.log"))
    assert [re.findall(r"GPU (\d) \(", log.read_text()) for log in logs] == shares


def test_a_gpu_that_is_not_there_is_refused(stand_in):
    assert "no GPU 2 among the 2" in stand_in.run("train", "job.yaml", "--gpus", "0,2", code=2)


def test_too_little_gpu_memory_names_a_slice_that_fits(stand_in, monkeypatch):
    monkeypatch.setenv("TALLY_STAND_IN_MIB", "64")
    layers = [{"conv": {"channels": 4000, "kernel": 1}}, {"max_pool": {"kernel": 8}}, "flatten"]
    data = {"train": {"inputs": "x.npy", "targets": "y.npy"}}
    stand_in.write_job(
        model={"input": [2, 8, 8], "layers": layers}, data=data, epochs=None, steps=2
    )

    def train(examples, code):
        batch = f"batch={{global: 96, slice: {examples}}}"
        flags = ["--gpus", 0, "--out", f"slice{examples}", "--set", batch]
        return stand_in.run("train", "job.yaml", *flags, code=code)

    output = train(96, code=1)
    assert re.search(r"GPU 0 has too little memory: .* of 64.* MiB is free", output)
    fits = int(re.search(r"a 'batch.slice' of (\d+) would fit", output)[1])
    train(fits, code=0)
    train(2 * fits, code=1)


def test_a_model_whose_shard_does_not_fit_ends_the_run(stand_in, monkeypatch):
    monkeypatch.setenv("TALLY_STAND_IN_MIB", "4")
    layers = ["flatten", {"linear": {"features": 10_000}}, {"linear": {"features": 4}}]
    stand_in.write_job(model={"input": [2, 8, 8], "layers": layers})
    assert "GPU 0 has too little memory" in stand_in.run("train", "job.yaml", code=1)


# A server in a process of its own keeps its shard on the host.
ON_HOST = ["--device", "cuda", "--servers", 1, "--workers", 1, "--gpus", 0]


def on_gpus(cuda):
    return [["--gpus", 0], *[["--gpus", "0,1"]] * (cuda.gpus > 1)]


def outputs(cuda, out):
    return cuda.model(out), (cuda.folder / out / "metrics.jsonl").read_text()


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": {"kind": "sgd", "lr": 0.1}},
        {"optimizer": {"kind": "sgd", "lr": 0.1, "momentum": 0.9, "nesterov": True}},
        {"optimizer": {"kind": "adam", "weight_decay": 0.1, "clip_grad_norm": 0.1}},
        {"optimizer": {"kind": "adamw", "lr": 0.03}, "keep_best": "loss", "precision": "bf16"},
        {"optimizer": {"kind": "rmsprop", "momentum": 0.5, "catch_up": True}, "staleness": 2},
        {"optimizer": {"kind": "adagrad"}, "wire": "bf16", "on_nonfinite": "skip"},
    ],
    ids=lambda changes: changes["optimizer"]["kind"],
)
def test_a_shard_on_gpus_gives_the_bytes_of_one_on_the_host_even_if_it_is_killed(cuda, changes):
    data = {"train": {"inputs": "x.npy", "targets": "y.npy"}, "eval": {"fraction": 0.1}}
    cuda.write_job(**changes, data=data, epochs=None, steps=10**9)
    for gpus in on_gpus(cuda):
        out = f"killed{gpus[1]}"
        victim = cuda.start("train", "job.yaml", "--out", out, *gpus, "--checkpoint-every", "10ms")
        cuda.advances(out, steps=12)
        cuda.eventually(lambda out=out: cuda.status(out)["checkpoint"] > 10, "a checkpoint")
        victim.process.kill()
        victim.wait()

    killed = [f"killed{gpus[1]}" for gpus in on_gpus(cuda)]
    length = ["--set", f"steps={max(cuda.export(out)[0] for out in killed) + 7}"]
    cuda.train("host", *ON_HOST, *length)
    # Each resumes on the other number of GPUs.
    for out, gpus in zip(killed, reversed(on_gpus(cuda)), strict=True):
        assert "the checkpoint of step" in cuda.run(
            "train", "job.yaml", "--out", out, *gpus, *length
        )
        assert outputs(cuda, out) == outputs(cuda, "host")


def test_averaged_weights_on_gpus_are_those_of_the_host(cuda):
    data = {"train": {"inputs": "x.npy", "targets": "y.npy"}, "eval": {"fraction": 0.5}}
    cuda.write_job(ema={"decay": 0.9}, data=data)
    wanted = cuda.train("host", *ON_HOST)
    for gpus in on_gpus(cuda):
        out = f"on{gpus[1]}"
        assert cuda.train(out, *gpus)["ema_digest"] == wanted["ema_digest"]
        assert outputs(cuda, out) == outputs(cuda, "host")


@pytest.mark.parametrize("gpus", [3, 5])
def test_more_gpus_than_the_root_has_children_keep_the_bytes(stand_in, monkeypatch, gpus):
    """The model has four chunks, so one of five GPUs owns none."""
    stand_in.write_job(optimizer={"kind": "adam", "clip_grad_norm": 0.1})
    stand_in.train("host", *ON_HOST)
    monkeypatch.setenv("TALLY_STAND_IN_GPUS", str(gpus))
    assert f"{gpus} of {gpus} lanes" in stand_in.run("train", "job.yaml", "--out", "gpus")
    stand_in.train("sweep", "--set", "sweep.grid={seed: [1, 2]}")
    assert outputs(stand_in, "gpus") == outputs(stand_in, "host")
    assert stand_in.model("sweep/variants/seed-1") == stand_in.model("host")


def test_frozen_chunks_on_gpus_keep_the_bytes(cuda):
    layers = ["flatten", *[{"linear": {"features": n}} for n in (8, 300, 8, 4)]]
    cuda.write_job(model={"input": [2, 8, 8], "layers": layers, "freeze": "2"}, staleness=1)
    cuda.train("host", *ON_HOST)
    for gpus in on_gpus(cuda):
        cuda.run("train", "job.yaml", "--out", f"on{gpus[1]}", *gpus, "--set", "stop_at_step=4")
        cuda.train(f"on{gpus[1]}", *gpus)
        assert outputs(cuda, f"on{gpus[1]}") == outputs(cuda, "host")


def test_a_sweep_that_stops_variants_on_gpus_keeps_the_bytes(cuda):
    sweep = {"grid": {"optimizer.lr": [1e-5, 0.003, 0.01, 0.03]}, "halving": {}}
    data = {"train": {"inputs": "x.npy", "targets": "y.npy"}, "eval": {"fraction": 0.1}}
    cuda.write_job(sweep=sweep, keep_best="loss", staleness=1, data=data)
    cuda.train("host", *ON_HOST)
    names = sorted(path.name for path in (cuda.folder / "host/variants").iterdir())
    assert len({cuda.result(f"host/variants/{name}")["steps"] for name in names}) > 1
    for gpus in on_gpus(cuda):
        cuda.train(f"on{gpus[1]}", *gpus)
        for name in names:
            got = outputs(cuda, f"on{gpus[1]}/variants/{name}")
            assert got == outputs(cuda, f"host/variants/{name}")


def test_waiting_for_a_shard_on_the_gpu_counts_as_compute(stand_in):
    output = stand_in.run("train", "job.yaml", "--gpus", 0, "--set", "epochs=20")
    assert "push 0%, wait 0%, apply 0%" in output


def test_divergence_on_a_gpu_is_reported_as_on_the_host(cuda):
    cuda.write_job(optimizer={"kind": "sgd", "lr": 1e38})
    messages = [
        re.search(
            "training diverged.*", cuda.run("train", "job.yaml", "--out", out, *flags, code=1)
        )[0]
        for out, flags in {"host": ON_HOST, "gpu": ["--gpus", 0]}.items()
    ]
    assert messages[0] == messages[1]


def test_bf16_keeps_the_bytes_on_any_cluster_and_stays_near_fp32(cuda):
    short = ["--set", "optimizer={kind: sgd, lr: 0.1}", "--set", "epochs=1"]
    exact = cuda.train("fp32", "--gpus", 0, *short)
    rounded = cuda.train("alone", "--gpus", 0, *short, "--set", "precision=bf16")
    cuda.train("cluster", "--servers", 2, "--workers", 2, *short, "--set", "precision=bf16")
    assert cuda.model("cluster") == cuda.model("alone") != cuda.model("fp32")
    assert rounded["eval"]["loss"] == pytest.approx(exact["eval"]["loss"], rel=2**-8)
    on_gpu = cuda.logits("alone", "x.npy", "--device", "cuda")
    np.testing.assert_allclose(on_gpu, cuda.logits("alone", "x.npy", "--device", "cpu"), atol=0.02)


def test_a_resnet_step_is_a_few_launches_and_no_weight_crosses_pcie(stand_in):
    job = WORKLOADS["resnet"].write(stand_in.folder)
    slices = 3
    counts = gpu.counts_per_step(job, slices, "--gpus 0")
    assert slices <= counts["launches"] <= 3 * slices + 5
    assert counts["graph_nodes"] > 100 * slices
    # The model has 45 MB. Beside the batch, only the optimizer's settings go up.
    batch = slices * gpu.SLICE * 4 * (3 * 32 * 32 + 1)
    assert batch <= counts["to_gpus"] < batch + 32_000
    assert counts["to_host"] == slices * gpu.SLICE * 32  # A Score for each example.


@pytest.mark.usefixtures("stand_in")
def test_ptxas_reports_every_kernel():
    kernels = {name for name, registers, _ in gpu.kernel_resources("sm_90") if registers > 0}
    lists = "".join(path.read_text() for path in (ROOT / "cuda/kernels").glob("*.h"))
    listed = " ".join(re.findall(r"std::variant<(\w+,.*?)>[(;]", lists, re.DOTALL))
    assert kernels == set(re.findall(r"(?<![<\w])\w+", listed))

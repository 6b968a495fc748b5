"""Runs and data in a real S3 server, for the commands other than `tally node`."""

import contextlib
import http.server
import threading

import numpy as np
import pytest
from PIL import Image

from tools import local_s3


def test_every_command_takes_a_run_in_a_bucket(tally, bucket):
    out = bucket / "a run+1"
    flags = ["--set", "ema={}", "--set", "checkpoint_every={steps: 6}"]
    tally.run("train", "job.yaml", "--out", out, *flags)
    local = tally.train("local", *flags)
    assert bucket.read("a run+1/model.safetensors") == tally.model("local")
    assert "already holds" in tally.run("train", "job.yaml", "--out", out + "/", *flags)

    assert tally.status(out)["digest"] == local["digest"]
    assert "the job is done" in tally.run("stop", out)
    assert tally.export(out) == tally.export("local")
    tally.run("export", out, "model.onnx")
    assert tally.predict(out, "eval_x.npy", "--ema") == tally.predict(
        "local", "eval_x.npy", "--ema"
    )
    assert tally.run("eval", out, "--json") == tally.run("eval", "local", "--json")
    assert "verified: steps 12 to 18" in tally.run("verify", out)

    further = [*flags, "--set", "epochs=4"]
    tally.run("train", "job.yaml", "--out", bucket / "child", "--from", f"{out}@12", *further)
    tally.train("local", *further)
    assert bucket.read("child/model.safetensors") == tally.model("local")
    assert "own folder" in tally.run("train", "job.yaml", "--out", out, "--from", out, code=2)

    # A copy of it is a run's folder like any other.
    for name, data in bucket.contents("a run+1").items():
        (tally.folder / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tally.folder / "copy" / name).write_bytes(data)
    (tally.folder / "copy/.leases/token").chmod(0o644)
    tally.train("copy", *further)
    assert tally.model("copy") == tally.model("local")
    assert (tally.folder / "copy/.leases/token").stat().st_mode & 0o077 == 0
    assert not list(tally.folder.glob("s3:*"))


def test_a_local_cluster_is_stopped_and_resumed_there_with_files_of_several_parts(tally, bucket):
    layers = ["flatten", {"linear": {"features": 20_000}}, {"linear": {"features": 4}}]
    tally.write_job(epochs=1_000_000, model={"input": [2, 8, 8], "layers": layers})
    out = bucket / "run"
    cluster = tally.start("train", "job.yaml", "--out", out, "--servers", 2, "--lanes", 1)
    tally.advances(out, steps=1)
    assert "another tally is running" in tally.run("train", "job.yaml", "--out", out, code=2)
    tally.run("stop", out)
    assert cluster.wait() == 0
    length = ["--set", f"steps={tally.status(out)['step'] + 2}"]
    resumed = tally.run("train", "job.yaml", "--out", out, *length)
    assert "resuming from" in resumed
    tally.train("alone", *length)
    assert len(tally.model("alone")) > 8 << 20
    files = bucket.contents("run")
    assert files["model.safetensors"] == tally.model("alone")
    secret = local_s3.SECRET.encode()
    assert not any(secret in each for each in [*files.values(), cluster.output.encode()])
    assert not list(tally.folder.glob("s3:*"))


def test_a_killed_run_still_exports_and_says_that_nobody_answers(tally, bucket):
    tally.write_job(epochs=1_000_000)
    out = bucket / "run"
    train = tally.start("train", "job.yaml", "--out", out, "--checkpoint-every", "0.1s")
    tally.advances(out)
    train.process.kill()
    train.wait()
    assert "no process answers" in tally.run("status", out, code=1)
    steps, model = tally.export(out)
    tally.train("alone", "--set", f"steps={steps}")
    assert model == tally.model("alone")


def test_a_script_names_buckets_as_the_commands_do(tally, bucket, python):
    script = """
        import sys, tally, torch
        def train(steps, **place):
            tally.seed(1)
            model = torch.nn.Linear(3, 1)
            data = torch.utils.data.TensorDataset(torch.randn(16, 3))
            optimizer = torch.optim.Adam(model.parameters())
            job = tally.Job(model, optimizer, data, global_batch=4, steps=steps, **place)
            job.run(lambda batch: model(batch[0]).square().mean())
        train(4, out=sys.argv[1])
        train(8, out=sys.argv[2], start_from=sys.argv[1] + "@4")
        train(8, out="alone")"""
    (tally.folder / "script.py").write_text(f"if True:{script}")
    command = ["env", f"TALLY_PROGRAM={tally.program}", *python, "script.py"]
    tally.output(*command, bucket / "first", bucket / "second")
    assert bucket.read("second/model.safetensors") == tally.model("alone")


def test_arrays_and_images_in_a_bucket_give_the_same_model_and_follow_changes(tally, bucket, cache):
    random = np.random.default_rng(1)
    for number in range(12):
        (folder := tally.folder / "photos" / ["cats", "dogs"][number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        pixels = random.integers(0, 256, (4, 4), np.uint8)
        Image.fromarray(pixels).save(folder / f"no. {number}.png")
    model = {"input": [1, 4, 4], "layers": ["flatten", {"linear": {"features": 2}}]}
    tally.write_job(model=model, data={"train": {"images": "photos"}}, batch={"global": 4})
    remote = ["--set", f"data.train.images={bucket.upload(tally.folder / 'photos')}/"]
    assert tally.train("remote", *remote)["digest"] == tally.train("local")["digest"]

    tally.write_job()
    remote = ["--set", f"data.train.inputs={bucket.upload(tally.folder / 'x.npy')}"]
    digest = tally.train("arrays")["digest"]
    assert tally.train("first", *remote)["digest"] == digest
    assert tally.predict("first", bucket / "x.npy") == tally.predict("first", "x.npy")
    (copy,) = cache.glob("buckets/*/x.npy")
    copy.write_bytes(copy.read_bytes()[:-50] + bytes(50))
    assert tally.train("damaged", *remote)["digest"] == digest

    tally.save(x=np.load(tally.folder / "x.npy")[::-1])
    bucket.upload(tally.folder / "x.npy")
    assert tally.train("changed", *remote)["digest"] == tally.train("now")["digest"] != digest
    absent = ["--set", f"data.train.inputs={bucket / 'absent.npy'}"]
    assert "absent.npy: there is no such file" in tally.run("check", "job.yaml", *absent, code=2)


def test_a_wrong_bucket_or_secret_is_refused_by_name(tally, bucket, monkeypatch):
    assert "no such bucket" in tally.run("train", "job.yaml", "--out", "s3://absent/run", code=2)
    assert "names no bucket" in tally.run("status", "s3://", code=2)
    assert "is not a run's folder" in tally.run("status", bucket / "absent", code=2)
    bucket.write("theirs/model.safetensors", b"precious")
    assert "not from a run" in tally.run("train", "job.yaml", "--out", bucket / "theirs", code=2)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    refusal = tally.run("node", "job.yaml", "--out", bucket / "run", code=2)
    assert "AWS_SECRET_ACCESS_KEY" in refusal
    assert "a-wrong-secret" not in refusal


@contextlib.contextmanager
def poor_store(monkeypatch, answer):
    """Serves what `answer` gives for each request's handler: a code, and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, body = answer(self)
            self.send_response(code)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = do_HEAD = do_DELETE = respond

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        for name, value in local_s3.environment(f"127.0.0.1:{server.server_port}").items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize("command", ["train", "node"])
def test_a_store_that_ignores_conditions_is_refused(tally, monkeypatch, command):
    def answer(request):
        if request.command == "PUT":
            return 200, ""
        return (200, "<ListBucketResult/>") if "list-type" in request.path else (404, "")

    with poor_store(monkeypatch, answer):
        refusal = tally.run(command, "job.yaml", "--out", "s3://any/run", code=2)
    assert "does not honour conditional writes" in refusal


def test_what_a_store_says_of_the_credentials_reaches_no_log(tally, monkeypatch):
    def answer(request):
        said = f"{request.headers['Authorization']} {request.headers['X-Amz-Security-Token']}"
        return 403, f"<Error><Code>InvalidToken</Code><Message>{said}</Message></Error>"

    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-token-of-the-session")
    with poor_store(monkeypatch, answer):
        refusal = tally.run("status", "s3://any/run", code=2)
    assert "InvalidToken" in refusal
    assert local_s3.KEY_ID not in refusal
    assert "a-token-of" not in refusal


def test_a_store_that_is_down_fails_a_command_and_is_awaited_by_a_node(tally, monkeypatch):
    for name, value in local_s3.environment(tally.free_addresses(1)[0]).items():
        monkeypatch.setenv(name, value)
    node = tally.start("node", "job.yaml", "--out", "s3://any/run")
    assert "AWS_ENDPOINT_URL" in tally.run("status", "s3://any/run", code=1)
    node.says("waiting for the store")


def test_a_job_on_local_files_loads_neither_arrow_nor_the_sdk(tally, bucket):
    def loaded(out):
        return tally.output(
            "env", "LD_DEBUG=files", tally.program, "train", "job.yaml", "--out", out
        )

    local, remote = loaded("run"), loaded(bucket / "run")
    assert "libaws" in remote
    assert "libaws" not in local
    assert "libarrow" not in local + remote

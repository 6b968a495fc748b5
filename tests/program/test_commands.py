"""What a user sees: help, progress, the run's folder, and errors."""

import contextlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

MODES = pytest.mark.parametrize("mode", [[], ["--servers", 2, "--workers", 2]], ids=["one", "2x2"])


@pytest.mark.parametrize(
    "command",
    ["train", "server", "worker", "status", "export", "stop", "verify", "predict", "eval"],
)
def test_help_has_an_example(tally, command):
    assert re.search(rf"Example.*\n.*tally {command} ", tally.run(command, "--help"))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "tally train"),
        (["trian"], "did you mean 'train'?"),
        (["train"], "give a JOB file"),
        (["train", "missing.yaml"], "missing.yaml"),
        (["train", "job.yaml", "--lanes", "0"], "--lanes"),
        (["train", "job.yaml", "--device", "cuda"], "--device cpu"),
        (["train", "job.yaml", "--device", "cpu", "--gpus", "0"], "remove one"),
        (["worker", "--join", "run", "--gpus", "1,0,1"], "GPU 1 twice"),
        (["train", "job.yaml", "--out", "x.npy"], "--out"),
        (["train", "job.yaml", "--out", "."], "would be written over"),
        (["server", "--shard", "1", "--cluster", "127.0.0.1:0"], "count from 0"),
        (["worker", "--join", "run", "--patience", "soon"], "30s"),
        (["status", "nowhere"], "not a run's folder"),
        (["stop", "nowhere"], "not a run's folder"),
        (["eval", "nowhere"], "give the --out"),
        (["verify", "nowhere"], "give the --out"),
    ],
)
def test_a_wrong_command_line_exits_2_with_advice(tally, arguments, advice):
    assert advice in tally.run(*arguments, code=2)


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_the_reference_workloads_have_their_sizes_and_learn(tally, name):
    job = tally.examples / f"{name}.yaml"
    output = tally.run("train", job, "--out", "start", "--set", "steps=0")
    assert {"mlp": "263,681 parameters", "cnn": "55,050 parameters"}[name] in output
    tally.run("train", job, "--out", "end", "--set", "steps=60")
    assert tally.result("end")["eval"]["loss"] < tally.result("start")["eval"]["loss"] / 2


@MODES
def test_a_log_has_plain_lines_from_one_process(tally, mode):
    output = tally.run("train", "job.yaml", *mode)
    assert not re.search("[\r\x1b]", output)
    assert re.findall(r"^epoch (\d)/3: .*accuracy", output, re.MULTILINE) == ["1", "2", "3"]
    assert output.count("done") == 1
    lines = (tally.folder / "runs/job/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["eval"]["step"] for line in lines] == [6, 12, 18]


@MODES
def test_the_choice_of_device_is_explained(tally, mode):
    output = tally.run("train", "job.yaml", "--set", "steps=0", *mode)
    assert re.search(r"^computing on the CPU, since \w", output, re.MULTILINE)


def test_a_terminal_gets_a_bar_with_loss_rate_and_time_left(tally):
    tally.write_job(epochs=1_000_000, data={"train": {"inputs": "x.npy", "targets": "y.npy"}})
    screen, terminal = pty.openpty()
    command = ["timeout", "60", tally.program, "train", "job.yaml"]
    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(command, stdout=terminal, cwd=tally.folder, env=environment)
    os.close(terminal)
    bar = re.compile(r"\r\x1b\[K\[[#-]+\] +\d+% .*loss \S+  [\d,]+ examples/s  [\d:]+ left")
    shown = ""
    with contextlib.suppress(OSError):
        while not bar.search(shown):
            shown += os.read(screen, 4096).decode()
    process.terminate()
    process.wait()
    os.close(screen)
    assert bar.search(shown), shown


def test_a_finished_folder_is_kept_from_other_jobs(tally):
    tally.train("run")
    model = tally.model("run")
    assert "already holds" in tally.run("train", "job.yaml", "--out", "run")
    other = ["--set", "optimizer.lr=0.5", "--set", "seed=2"]
    output = tally.run("train", "job.yaml", "--out", "run", *other, code=2)
    assert "seed: 1 -> 2; optimizer.lr: 0.01 -> 0.5" in output
    tally.run("train", "job.yaml", "--out", "run", "--set", "epochs=2", code=2)
    assert tally.model("run") == model

    longer = ["--set", "epochs=4"]
    assert tally.train("run", *longer)["digest"] == tally.train("fresh", *longer)["digest"]
    for name in ["job.yaml", "metrics.jsonl"]:
        assert (tally.folder / "run" / name).read_text() == (
            tally.folder / "fresh" / name
        ).read_text()


def test_a_longer_run_that_is_killed_leaves_the_earlier_result_whole(tally):
    before = tally.train("run"), tally.model("run")
    longer = tally.start("train", "job.yaml", "--out", "run", "--set", "epochs=1000000")
    longer.says("resuming from the checkpoint of step 18")
    longer.process.kill()
    longer.wait()
    assert (tally.result("run"), tally.model("run")) == before
    assert tally.export("run") == (18, before[1])


def test_the_resolved_job_repeats_the_run(tally):
    tally.train("first", "--set", "optimizer.lr=1e-5")
    tally.run("train", "first/job.yaml", "--out", "second")
    assert tally.model("first") == tally.model("second")


def test_export_refuses_a_model_that_has_changed(tally):
    tally.train("run")
    (tally.folder / "run/model.safetensors").write_bytes(tally.model("run")[:-1])
    assert "has changed" in tally.run("export", "run", "copy.safetensors", code=1)
    assert not list(tally.folder.glob("copy*"))


def line_of(tally, text):
    lines = (tally.folder / "job.yaml").read_text().splitlines()
    return next(f"job.yaml:{number}:" for number, line in enumerate(lines, 1) if text in line)


def refusal(tally, mode):
    output = tally.run("train", "job.yaml", *mode, code=2)
    assert output.count("tally:") == 1
    assert not (tally.folder / "runs").exists()
    return output


@MODES
def test_a_misspelt_key_is_refused_before_any_work(tally, mode):
    tally.write_job(epochs=None, epocs=3)
    assert re.search(f"{line_of(tally, 'epocs')} .*did you mean 'epochs'", refusal(tally, mode))


@MODES
def test_a_shape_mismatch_is_refused_before_any_work(tally, mode):
    tally.write_job(model={"input": [2, 8, 8], "layers": ["relu", {"linear": {"features": 4}}]})
    cause = r" model.layers\[1\]: linear .*\[128\].*\[2, 8, 8\]"
    assert re.search(line_of(tally, "linear") + cause, refusal(tally, mode))


@MODES
def test_a_label_out_of_range_is_refused_before_any_work(tally, mode):
    tally.save(eval_y=np.where(np.arange(1001) == 777, 4, 0))
    assert re.search(f"{line_of(tally, 'eval_y')} .*example 777 .*label 4", refusal(tally, mode))


@MODES
def test_a_truncated_file_is_refused_before_any_work(tally, mode):
    os.truncate(tally.folder / "x.npy", 5000)
    assert "x.npy: the file is truncated" in refusal(tally, mode)


def test_a_model_beyond_the_hosts_memory_is_refused_before_any_work(tally):
    layers = [{"linear": {"features": 250_000}}] * 2
    data = {"train": {"inputs": "x.npy", "targets": "y.npy"}}
    tally.write_job(model={"input": [128], "layers": layers}, data=data)
    assert "GiB" in refusal(tally, [])


@MODES
def test_an_input_that_is_not_finite_names_its_example(tally, mode):
    inputs = np.zeros((203, 2, 8, 8), np.float32)
    inputs[150, 1, 2, 3] = np.nan
    tally.save(x=inputs)
    assert "example 150 " in tally.run("train", "job.yaml", *mode, code=2)
    assert not (tally.folder / "runs/job/model.safetensors").exists()


@MODES
@pytest.mark.parametrize("length", ["epochs=3", "steps=1"])
def test_divergence_stops_the_job_and_writes_no_model(tally, mode, length):
    blow_up = ["--set", "optimizer={kind: sgd, lr: 1e38, weight_decay: 1}", "--set", length]
    output = tally.run("train", "job.yaml", *blow_up, *mode, code=1)
    assert len(re.findall(r"diverged in step \d+: .*optimizer.lr", output)) == 1
    assert not (tally.folder / "runs/job/model.safetensors").exists()
    assert tally.status("runs/job")["state"] == "failed"
    tally.run("train", "job.yaml")  # The mended job may use the folder.


@pytest.mark.parametrize(("steps", "epoch"), [(1, 1), (6, 1), (7, 2), (12, 2)])
def test_a_job_that_is_done_is_in_the_epoch_of_its_last_step(tally, steps, epoch):
    output = tally.run("train", "job.yaml", "--set", f"steps={steps}")
    assert f"done: step {steps}/{steps}, epoch {epoch}/{epoch}," in output


@pytest.mark.parametrize("words", [["train.py"], ["python", "train.py"]])
def test_a_script_without_the_dashes_gets_a_hint(tally, words):
    assert "tally train -- python train.py" in tally.run("train", *words, code=2)


def test_init_writes_a_job_that_trains_and_never_writes_over_one(tally):
    assert "tally train 'my job/job.yaml'" in tally.run("init", "my job/")
    tally.run("train", "my job/job.yaml", "--set", "steps=2")
    before = (tally.folder / "job.yaml").read_text()
    assert "already there" in tally.run("init", code=2)
    assert (tally.folder / "job.yaml").read_text() == before


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("st", ["status", "stop"]),
        ("--v", ["--version"]),
        ("worker --t", ["--threads", "--trace", "--tls", "--token-file"]),
        ("server --address", []),
        ("train job.yaml --device c", ["cpu", "cuda"]),
        ("completion z", ["zsh"]),
        ("train jo", []),
        ("train -- python --he", []),
    ],
)
def test_bash_completes_commands_flags_and_their_words(tally, typed, offered):
    script = f"""PATH={Path(tally.program).parent}:$PATH
        source <(tally completion bash)
        COMP_WORDS=(tally {typed}) COMP_CWORD={len(typed.split())}
        $(complete -p tally | grep -o '_[a-z]*')
        echo "${{COMPREPLY[@]}}"
    """
    assert tally.output("bash", "-c", script).split() == offered

"""Measures the recipes that take too long for a test. Run it as ./dev bench recipes."""

import csv
import json
import os
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image

from bench.parts import Rows, run_parts
from bench.workloads import ROOT

TALLY = str(ROOT / "bazel-bin/cli/tally")
PRETRAINED = "timm/resnet18.a1_in1k"
IMAGES = 1000


def train(job: Path, out: Path, *assignments: str) -> tuple[Any, float]:
    """Returns the result, and the most private memory that was seen, in MiB."""
    command = [TALLY, "train", str(job), "--out", str(out), *(f"--set={a}" for a in assignments)]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return json.loads((out / "result.json").read_text()), peak / 1024


def fashion_mnist() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    # tally leaves the files in its cache, unpacked. Their IDX headers are skipped.
    subprocess.run([TALLY, "check", ROOT / "examples/cnn.yaml"], check=True, capture_output=True)
    folder = Path(os.environ["TALLY_CACHE"], "datasets/fashion-mnist")
    images = np.fromfile(folder / "train-images-idx3-ubyte", np.uint8, offset=16)
    return images.reshape(-1, 28, 28), np.fromfile(
        folder / "train-labels-idx1-ubyte", np.uint8, offset=8
    )


def accuracy(folder: Path) -> Rows:
    start = time.monotonic()
    result, _ = train(ROOT / "examples/fashion.yaml", folder / "run")
    yield [
        "fashion.yaml",
        f"accuracy {result['eval']['accuracy']:.4f} in {time.monotonic() - start:.0f} s",
    ]


def logit_error(job: Path, folder: Path) -> float:
    inputs = torch.randn(8, 3, 224, 224, generator=torch.Generator().manual_seed(1))
    np.save(folder / "x.npy", inputs.numpy())
    np.save(folder / "y.npy", np.zeros(8))
    whole = ["model.input=[3, 224, 224]", "model.preset.classes=1000", "model.new_head="]
    train(job, folder / "whole", *whole, "data={train: {inputs: x.npy, targets: y.npy}}", "steps=0")
    command = [TALLY, "predict", "--logits", str(folder / "whole"), str(folder / "x.npy")]
    lines = subprocess.check_output(command, text=True).splitlines()
    ours = np.array([row[3:] for row in csv.reader(lines[1:])], float)
    theirs = timm.create_model(f"hf_hub:{PRETRAINED}", pretrained=True).eval()(inputs)
    return float(abs(ours - theirs.detach().numpy()).max())


def finetune(folder: Path) -> Rows:
    job = Path(shutil.copy(ROOT / "examples/finetune.yaml", folder))
    shutil.copy(hf_hub_download(PRETRAINED, "model.safetensors"), folder / "resnet18.safetensors")
    yield [PRETRAINED, f"logits within {logit_error(job, folder):.1e} of timm's"]

    images, labels = fashion_mnist()
    for i in range(IMAGES):
        path = folder / f"images/{labels[i]}/{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[i]).save(path)
    few = "data.eval.fraction=0.7"  # 300 images to learn from, and 700 to tell the runs apart.
    scratch = ["model.init_from=", "model.new_head=", "model.freeze="]
    for start, changes in {"it": [few], "scratch": [few, *scratch]}.items():
        scores = [
            train(job, folder / f"{start}{seed}", f"seed={seed}", *changes)[0]["eval"]["accuracy"]
            for seed in (1, 2, 3)
        ]
        yield [f"finetune.yaml, from {start}", "accuracy " + ", ".join(f"{s:.3f}" for s in scores)]


def size(folder: Path) -> Rows:
    images, labels = fashion_mnist()
    runs: dict[int, list[tuple[Any, float]]] = {1: [], 10: []}
    for times in runs:
        np.save(folder / f"x{times}.npy", np.tile(images, (times, 1, 1)))
        np.save(folder / f"y{times}.npy", np.tile(labels, times))
    # A small model, so that loading is much of a step, and for long enough to read every example.
    model = "model.layers=[flatten, linear: {features: 32}, relu, linear: {features: 10}]"
    for round_ in range(5):
        for times, results in runs.items():
            files = f"{{inputs: {folder}/x{times}.npy, targets: {folder}/y{times}.npy}}"
            data = f"data={{train: {files}, augment: random_flip}}"
            out = folder / f"run{times}-{round_}"
            results.append(train(ROOT / "examples/cnn.yaml", out, model, data, "steps=5000"))
    for times, results in runs.items():
        rate = statistics.median(result["examples_per_second"] for result, _ in results)
        memory = max(peak for _, peak in results)
        yield [
            f"{times * len(images):,} examples",
            f"{128e3 / rate:.2f} ms a step; {memory:.0f} MiB private",
        ]


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "finetune": finetune, "size": size}
    run_parts("recipes", __doc__, parts, ["what", "measured"])

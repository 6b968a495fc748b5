"""Runs each example with a pretrained model beside its plain form, on three seeds.

Run it as ./dev bench examples.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.compare import print_table, use_two_cores
from bench.workloads import ROOT

SEEDS = (1, 2, 3)
EXAMPLES = {"hf_classifier": "kjv.txt", "hf_lora": "kjv.txt", "timm_mixup": "fashion-mnist"}
IMPORT = "from tally.hf import Trainer\n"


def data_of(example: str) -> Path:
    """Where ./dev has put it, unless the system has it."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(os.environ.get("TALLY_CACHE") or Path(caches, "tally"))
    installed = Path("/usr/share/datasets", EXAMPLES[example])
    return installed if installed.exists() else cache / "datasets" / EXAMPLES[example]


def script_of(example: str) -> Path:
    return ROOT / f"examples/attached/{example}.py"


def plain_form(example: str, folder: Path) -> Path:
    if example == "timm_mixup":
        return ROOT / "bench/plain_mixup.py"
    before, after = script_of(example).read_text().split(IMPORT)
    (folder / "plain.py").write_text(f"{before}from transformers import Trainer\n{after}")
    return folder / "plain.py"


def figures_in(output: str) -> dict[str, float]:
    (text,) = re.findall(r"held out: (\{.*\})", output)
    return dict(json.loads(text))


def run(command: list[str | Path], folder: Path) -> dict[str, float]:
    start = time.monotonic()
    # The script's own folder would put this module in the place of the folder examples/.
    environment = os.environ | {"PYTHONSAFEPATH": "1"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    figures = figures_in(done.stdout)
    print(f"  {figures} in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return figures


def compare(example: str, flags: list[str], folder: Path) -> list[list[str]]:
    print(f"measuring: {example}", file=sys.stderr)

    def command(script: Path, seed: int) -> list[str | Path]:
        return [sys.executable, script, data_of(example), f"--seed={seed}", *flags]

    def train(seed: int) -> list[str | Path]:
        return [ROOT / "bazel-bin/cli/tally", "train", f"--out=run-{seed}", "--"]

    on_tally = [run(train(seed) + command(script_of(example), seed), folder) for seed in SEEDS]
    plain = [run(command(plain_form(example, folder), seed), folder) for seed in SEEDS]
    rows = []
    for name in plain[0]:
        ours, theirs = ([figures[name] for figures in runs] for runs in (on_tally, plain))
        within = sum(min(theirs) <= value <= max(theirs) for value in ours)
        by_seed = [", ".join(f"{value:.4f}" for value in values) for values in (ours, theirs)]
        rows.append([f"{example}.py", name, *by_seed, f"{within} of {len(SEEDS)}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench examples", description=__doc__)
    parser.add_argument("examples", nargs="*", help=f"of {', '.join(EXAMPLES)} (default: all)")
    parser.add_argument("--steps", type=int, help="default: each example's own")
    parser.add_argument("--held-out", type=int, help="the examples to evaluate on; likewise")
    arguments = parser.parse_args()
    if not set(arguments.examples) <= EXAMPLES.keys():
        parser.error(f"choose from {', '.join(EXAMPLES)}")
    sizes = {"steps": arguments.steps, "held-out": arguments.held_out}
    flags = [f"--{name}={value}" for name, value in sizes.items() if value is not None]
    machine = use_two_cores(parser)

    rows = []
    for example in arguments.examples or EXAMPLES:
        with tempfile.TemporaryDirectory() as scratch:
            rows += compare(example, flags, Path(scratch))
    print(f"\n{machine}\n")
    print_table(["example", "held out", "tally", "plain", "within plain's range"], rows)


if __name__ == "__main__":
    main()

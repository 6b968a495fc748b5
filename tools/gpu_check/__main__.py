"""Tries tally on this host's GPUs. It is the `check` of the archive that ./dev gpu-bundle makes.

Exits with 0 if every check that could run has passed, 1 if one has failed, and 2 without a GPU.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tools.gpu_check import correctness, jobs, speed
from tools.gpu_check.host import Failed, Host, NotRun, offer_pips_libraries

Check = Callable[[Host], str]

EAGER = ("deterministic", "fastest")
NO_GPU = "no NVIDIA driver was found|no GPU is visible"
# Of the whole time, in the default set: so one check that hangs leaves some for the rest.
SHARE_OF_ONE = 1 / 3

# The most telling first.
DEFAULT: dict[str, Check] = {
    **{f"quickstart-{p}": partial(correctness.quickstart, precision=p) for p in jobs.PRECISIONS},
    "shards": partial(correctness.suite, tests="*GpuShard*:*Nccl*"),
    "conformance": partial(correctness.suite, tests="OneGpu/*Reference*"),
    "same-bytes": correctness.same_bytes,
    "speed-resnet": partial(speed.compare, workload="resnet", modes=EAGER),
    "profile-resnet": partial(speed.profile, workload="resnet", precision="bf16"),
    "attached": correctness.attached,
    "captured": partial(correctness.attached, captured=True),
    "sweep": correctness.sweep,
    "loading": speed.loading,
    **{
        f"speed-{name}": partial(speed.compare, workload=name, modes=EAGER)
        for name in ("cnn", "mlp", "vgg")
    },
    "attached-nondeterministic": correctness.attached_nondeterministic,
    "speed-resnet50": partial(speed.compare, workload="resnet50", modes=EAGER),
    "speed-gpt2": partial(speed.compare, workload="gpt2", modes=EAGER),
}
CHECKS: dict[str, Check] = DEFAULT | {
    **{
        f"resnet-{p}": partial(correctness.repeats, workload="resnet", precision=p)
        for p in jobs.PRECISIONS
    },
    "suite": partial(correctness.suite, tests="*"),
    "gpt2-bf16": partial(correctness.repeats, workload="gpt2", precision="bf16"),
    "profile-gpt2": partial(speed.profile, workload="gpt2", precision="bf16"),
    **{tool: partial(correctness.sanitizer, tool=tool) for tool in ("memcheck", "racecheck")},
    "profile-resnet-fp32": partial(speed.profile, workload="resnet", precision="fp32"),
    "profile-resnet50": partial(speed.profile, workload="resnet50", precision="bf16"),
    **{
        f"compiled-{name}": partial(speed.compare, workload=name, modes=["compiled"])
        for name in jobs.WORKLOADS
    },
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="check",
        description=__doc__,
        epilog=f"By default: {', '.join(DEFAULT)}. "
        f"Also: {', '.join(name for name in CHECKS if name not in DEFAULT)}.",
    )
    parser.add_argument("names", nargs="*", metavar="CHECK")
    parser.add_argument("--out", type=Path, default="gpu-check", help="for results and the log")
    parser.add_argument("--minutes", type=float, default=7.9, help="for all checks together")
    parser.add_argument("--repeats", type=int, default=1, help="of each timed run")
    parser.add_argument("--small", action="store_true", help="tiny sizes, whose times say nothing")
    parser.add_argument("--torch-device", default="cuda:0")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in CHECKS]:
        parser.error(f"there is no check '{unknown[0]}'; see --help")
    if arguments.repeats < 1 or not arguments.minutes > 0:
        parser.error("--repeats and --minutes must be above 0")
    return arguments


def attempt(check: Check, host: Host) -> tuple[str, str]:
    """Returns the outcome, and what there is to say."""
    if time.monotonic() >= host.deadline:
        return "NOT RUN", "the time ran out; name this check to run it alone"
    try:
        return "ok", check(host)
    except NotRun as lack:
        return "NOT RUN", str(lack)
    except Failed as failure:
        return "FAILED", str(failure)
    except Exception:  # A fault in one check must not hide the others.
        return "FAILED", traceback.format_exc()


def describe_gpus(host: Host) -> str:
    result = host.train(*jobs.workload(host, "mlp", steps=1)) / "result.json"
    return str(json.loads(result.read_text())["workers"][0]["class"])


def main() -> int:
    arguments = parse_arguments()
    out: Path = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    for name in ("summary.txt", "log.txt", "profile.txt"):
        (out / name).unlink(missing_ok=True)
    offer_pips_libraries()

    seconds = 60 * arguments.minutes
    checks = {"start": describe_gpus} | {name: CHECKS[name] for name in arguments.names or DEFAULT}
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TEST_TMPDIR"] = os.environ["TALLY_CACHE"] = scratch
        settings = arguments.small, arguments.repeats, arguments.torch_device
        host = Host(Path(scratch), out, time.monotonic() + seconds, *settings)
        for name, check in checks.items():
            start, host.figures = time.monotonic(), {}
            if not arguments.names:
                host.check_deadline = start + SHARE_OF_ONE * seconds
            outcome, text = attempt(check, host)
            took = round(time.monotonic() - start, 1)
            results[name] = {"outcome": outcome, "text": text, "seconds": took} | host.figures
            (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
            with (out / "summary.txt").open("a") as summary:
                for file in (summary, sys.stdout):
                    print(f"{name} ({took} s): {outcome}: {text}", file=file, flush=True)
            if name == "start" and re.search(NO_GPU, text):
                print("found no GPU to use, so nothing was checked")
                return 2
    outcomes = [result["outcome"] for result in results.values()]
    return int("FAILED" in outcomes or "ok" not in outcomes)


if __name__ == "__main__":
    sys.exit(main())

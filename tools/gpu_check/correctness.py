"""Checks that the results are right, and repeat. Each returns what it saw."""

import os
import shutil
import sys
from pathlib import Path

from tools.gpu_check import jobs
from tools.gpu_check.host import BUNDLE, Failed, Host, NotRun, read_json, require_modules

LEAST_ACCURACY = 0.7  # Of the quickstart after its 100 steps. Chance is 0.1.


def one_digest(runs: dict[str, Path]) -> str:
    digests = {name: read_json(out / "result.json")["digest"] for name, out in runs.items()}
    if len(set(digests.values())) > 1:
        raise Failed(f"the models differ: {digests}")
    return f"sha256 {next(iter(digests.values()))[:16]} from {', '.join(digests)}"


def quickstart(host: Host, precision: str) -> str:
    job = jobs.quickstart(host, **jobs.PRECISIONS[precision])
    runs = {name: host.train(*job, "--gpus", 0) for name in ("one run", "a second")}
    accuracy = read_json(runs["one run"] / "result.json")["eval"]["accuracy"]
    host.figures["accuracy"] = accuracy
    if accuracy < LEAST_ACCURACY and not host.small:
        raise Failed(f"the accuracy is only {accuracy}")
    return f"accuracy {accuracy:.3f}; {one_digest(runs)}"


def repeats(host: Host, workload: str, precision: str) -> str:
    job = jobs.workload(host, workload, **jobs.PRECISIONS[precision])
    return one_digest({name: host.train(*job, "--gpus", 0) for name in ("one run", "a second")})


def same_bytes(host: Host) -> str:
    """A server of its own keeps its shard on the host."""
    job = jobs.quickstart(host, **{"optimizer.clip_grad_norm": 1})
    setups = ["--gpus 0", "--lanes 4", "--servers 2 --workers 2"]
    runs = {flags: host.train(*job, *flags.split()) for flags in setups}
    runs["a resumed run"] = host.train(*job, "--set", "stop_at_step=5")
    host.train(*job, out=runs["a resumed run"])
    return one_digest(runs)


def sweep(host: Host) -> str:
    job = jobs.quickstart(host, **{"sweep.grid": {"optimizer.lr": [0.001, 0.002, 0.004]}})
    variant = max((host.train(*job) / "variants").iterdir())
    return one_digest({"a sweep": variant, "a solo run": host.train(variant / "job.yaml")})


def program_of(host: Host, *flags: str) -> list[str]:
    require_modules("torch", "numpy")
    return ["--", sys.executable, "-m", "tools.gpu_check.program", host.torch_device, *flags]


def attached(host: Host, *, captured: bool = False) -> str:
    program = program_of(host, *["--captured"] * captured)
    setups = ["--lanes 1", "--servers 2 --workers 2"]
    runs = {flags: host.train(*flags.split(), *program) for flags in setups}
    if not all(read_json(out / "result.json")["reproducible"] for out in runs.values()):
        raise Failed("the program's result says that it may not repeat")
    return one_digest(runs)


def attached_nondeterministic(host: Host) -> str:
    out = host.train("--lanes", 1, *program_of(host, "--nondeterministic"))
    if read_json(out / "result.json")["reproducible"]:
        raise Failed("a backward pass with no deterministic form was called reproducible")
    return "it trains, and says reproducible: false"


def suite(host: Host, tests: str, *wrapper: str) -> str:
    report = host.scratch / "report.json"
    flags = ["--gtest_brief=1", f"--gtest_filter={tests}", f"--gtest_output=json:{report}"]
    host.run(*wrapper, BUNDLE / "bin/real_gpu_test", *flags)
    cases = [case for each in read_json(report)["testsuites"] for case in each["testsuite"]]
    skipped = [case["skipped"][0]["message"] for case in cases if case["result"] == "SKIPPED"]
    reason = " ".join(skipped[0].split("\n")[1:]).strip() if skipped else ""
    if len(skipped) == len(cases):
        raise NotRun(reason)
    passed = f"{len(cases) - len(skipped)} tests"
    return f"{passed}; {len(skipped)} skipped ({reason})" if skipped else passed


def sanitizer(host: Host, tool: str) -> str:
    path = f"{os.environ['PATH']}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    program = shutil.which("compute-sanitizer", path=path)
    if not program:
        raise NotRun("compute-sanitizer is not on PATH")
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    ours = ["--kernel-name", "kns=RunBlock"] if tool == "racecheck" else []
    return suite(host, "OneGpu/*Gradients*:*GpuShard*/4", program, *options, *ours)

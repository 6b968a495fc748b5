"""Checks that measure: examples per second beside PyTorch's, a profile, and the rate of loading."""

import os
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence

from tools.gpu_check import jobs
from tools.gpu_check.host import Host, read_json, require_modules

# PyTorch's ops by the layers of ours that do their work; the first that matches counts. Our batch
# norm also does the additions and the ReLUs after it.
COUNTERPARTS = {
    "conv.*backward": "conv backward",
    "conv": "conv forward",
    "batch_norm.*backward|threshold_backward": "batch_norm backward",
    "batch_norm|relu|clamp_min": "batch_norm forward",
    "max_pool.*backward": "max_pool backward",
    "max_pool": "max_pool forward",
}


def require_peer(workload: str) -> None:
    require_modules("torch", "numpy", "yaml", *["torchvision"] * workload.startswith("resnet"))


def compare(host: Host, workload: str, modes: Sequence[str]) -> str:
    """Interleaves the contestants on GPU 0. Ratios are of medians, with the least and the most."""
    require_peer(workload)
    is_tiny = workload in ("cnn", "mlp")
    precisions = ["fp32"] if is_tiny else ["bf16"] if workload == "gpt2" else list(jobs.PRECISIONS)
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    host.figures["examples_per_second"] = rates
    for _ in range(host.repeats):
        runs = {}
        for precision in precisions:
            job = jobs.workload(host, workload, **jobs.PRECISIONS[precision])
            for lanes in [1, 4] if is_tiny else [1]:
                runs[precision] = host.train(*job, "--gpus", 0, "--lanes", lanes)
                result = read_json(runs[precision] / "result.json")
                rates[precision][f"--lanes {lanes}"].append(result["examples_per_second"])
        flags = ["--device", host.torch_device, "--modes", *modes]
        for precision, theirs in zip(
            runs, host.python("bench.eager", *runs.values(), *flags), strict=True
        ):
            for mode in modes:
                rates[precision][mode].append(theirs[mode])

    def ratios(ours: list[float], by_mode: dict[str, list[float]]) -> str:
        return ", ".join(
            f"{statistics.median(ours) / peer:.2f}x {mode} ({peer:,.0f}; "
            f"{min(ours) / peer:.2f} to {max(ours) / peer:.2f})"
            for mode in modes
            if (peer := statistics.median(by_mode[mode]))
        )

    return "".join(
        f"\n  {precision}, {name}: {statistics.median(ours):,.0f} examples/s = {ratios(ours, row)}"
        for precision, row in rates.items()
        for name, ours in row.items()
        if name not in modes
    )


def profile(host: Host, workload: str, precision: str) -> str:
    """Appends to profile.txt. Ours is of one slice, and PyTorch's of a step with its optimizer."""
    require_peer(workload)
    run = host.train(*jobs.workload(host, workload, steps=0, **jobs.PRECISIONS[precision]))
    pieces = re.findall(r"(?m)^([\d.e+-]+) (.*)$", host.program("layers", run / "job.yaml"))
    ours: dict[str, float] = defaultdict(float)
    for time, name in pieces:
        ours[re.sub(r"layer \S+ \((.*)\)", r"\1", name)] += float(time)
    theirs: dict[str, float] = defaultdict(float)
    (ops,) = host.python("bench.eager", run, "--profile", "--device", host.torch_device)
    for op, time in ops.items():
        kinds = (kind for pattern, kind in COUNTERPARTS.items() if re.search(pattern, op))
        theirs[next(kinds, op)] += time

    def cell(times: dict[str, float], kind: str) -> str:
        return f"{times[kind]:10.3f}" if kind in times else " " * 10

    kinds_by_time = sorted(ours | theirs, key=lambda kind: -ours.get(kind, theirs.get(kind, 0)))
    lines = [f"{workload} in {precision}, milliseconds", f"{'tally':>10}{'PyTorch':>10}"]
    lines += [f"{cell(ours, kind)}{cell(theirs, kind)}  {kind}" for kind in kinds_by_time]
    lines += ["", *(f"{float(time):10.3f}  {name}" for time, name in pieces), "", ""]
    with (host.out / "profile.txt").open("a") as file:
        file.write("\n".join(lines))
    host.figures |= {"tally": ours, "pytorch": theirs}
    return f"{sum(ours.values()):.2f} ms, and PyTorch {sum(theirs.values()):.2f}; see profile.txt"


def loading(host: Host) -> str:
    cores = len(os.sched_getaffinity(0))
    seen = []
    for workload in ("resnet", "resnet50"):
        example, *assignments = jobs.workload(host, workload)
        for threads in sorted({1, cores}):
            rate = float(host.program("loading", threads, example, *assignments[1::2]))
            host.figures[f"{workload} on {threads}"] = rate
            seen.append(f"{workload}, {threads} of {cores} cores: {rate:,.0f} examples/s")
    return "; ".join(seen)

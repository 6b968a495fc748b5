"""Runs clang-tidy on C++ files, but not again on one that passed with the very same inputs."""

import argparse
import functools
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SEARCH_PATH = (Path(), Path("bazel-bin"))


@functools.cache
def includes(source: Path) -> list[Path]:
    """The project's own files that `source` names, generated ones too."""
    names = re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE)
    return [folder / name for name in names for folder in SEARCH_PATH if (folder / name).exists()]


def with_headers(source: Path) -> list[Path]:
    inputs = [source]
    for path in inputs:
        inputs += [header for header in includes(path) if header not in inputs]
    return inputs


def cuda_flags(source: Path, cuda: Path) -> list[str]:
    """`cuda` is the repository that tools/bazel/cuda.bzl makes."""
    include = (cuda / "include").resolve()
    flags = ["-isystem", str(include)]
    for header in ["cudnn.h", "nccl.h"]:
        flags += ["-idirafter", str((cuda / "more" / header).resolve().parent)]
    if source.suffix == ".cu":
        flags += ["-xcuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={include.parent}"]
        flags += ["-Wno-unknown-cuda-version"]
    return flags


def fingerprint(source: Path, command: list[str]) -> str:
    """Libraries' headers need no hashing: the command names their prefix, which names its pins."""
    digest = hashlib.sha256(" ".join(command).encode())
    for path in [Path(".clang-tidy"), *with_headers(source)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def check(source: Path, tidy: str, prefix: Path, cache: Path, cuda: Path | None) -> bool:
    command = [tidy, "--quiet", str(source), "--", "-std=c++20", "-DNDEBUG", "-iquote."]
    command += ["-isystem", "bazel-bin", "-isystem", str(prefix / "include")]
    command += ["--target=x86_64-conda-linux-gnu", f"--gcc-toolchain={prefix}"]
    command += [f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot"]
    # Highway would otherwise have each of its files parsed once for every instruction set.
    command += ["-DHWY_COMPILE_ONLY_STATIC"]
    if any("#include <cuda_runtime_api.h>" in path.read_text() for path in with_headers(source)):
        if cuda is None:
            return True
        command += cuda_flags(source, cuda)
    passed = cache / fingerprint(source, command)
    if passed.exists():
        return True
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    passed.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tidy", required=True, help="the clang-tidy program")
    parser.add_argument("--prefix", type=Path, required=True, help="the build environment")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--cuda", type=Path, help="without it, files that need CUDA are left out")
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    run = functools.partial(
        check, tidy=options.tidy, prefix=options.prefix, cache=options.cache, cuda=options.cuda
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(run, options.sources))) else 1


if __name__ == "__main__":
    sys.exit(main())

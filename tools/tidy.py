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


def fingerprint(source: Path, command: list[str]) -> str:
    """Libraries' headers need no hashing: the command names their prefix, which names its pins."""
    inputs = [Path(".clang-tidy"), source]
    for path in inputs:
        inputs += [header for header in includes(path) if header not in inputs]
    digest = hashlib.sha256(" ".join(command).encode())
    for path in inputs:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def check(source: Path, tidy: str, prefix: Path, cache: Path) -> bool:
    command = [tidy, "--quiet", str(source), "--", "-std=c++20", "-DNDEBUG", "-iquote."]
    command += ["-isystem", "bazel-bin", "-isystem", str(prefix / "include")]
    command += ["--target=x86_64-conda-linux-gnu", f"--gcc-toolchain={prefix}"]
    command += [f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot"]
    # Highway would otherwise have each of its files parsed once for every instruction set.
    command += ["-DHWY_COMPILE_ONLY_STATIC"]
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
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    run = functools.partial(check, tidy=options.tidy, prefix=options.prefix, cache=options.cache)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(run, options.sources))) else 1


if __name__ == "__main__":
    sys.exit(main())

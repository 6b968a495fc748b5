"""Runs clang-tidy on C++ files, but not again on one that passed with the very same inputs."""

import argparse
import functools
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SEARCH_PATH = (Path(), Path("bazel-bin"))
LIBRARIES = Path("tools/bazel/libraries.cc")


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


def common_flags(prefix: Path) -> list[str]:
    flags = ["-std=c++20", "-DNDEBUG", "-iquote.", "-isystem", "bazel-bin"]
    flags += ["-isystem", str(prefix / "include")]
    flags += ["--target=x86_64-conda-linux-gnu", f"--gcc-toolchain={prefix}"]
    flags += [f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot"]
    # Highway would otherwise have each of its files parsed once for every instruction set.
    return [*flags, "-DHWY_COMPILE_ONLY_STATIC"]


def fingerprint(source: Path, command: list[str]) -> str:
    """Libraries' headers need no hashing: the command names their prefix, which names its pins."""
    digest = hashlib.sha256(" ".join(command).encode())
    for path in [Path(".clang-tidy"), LIBRARIES, *with_headers(source)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


class PrecompiledHeaders:
    """Compiles LIBRARIES when it is first needed. That halves the time of most files' checks."""

    def __init__(self, clang: Path, flags: list[str], folder: Path) -> None:
        self._command = [str(clang), "--no-default-config", *flags, "-fpch-instantiate-templates"]
        self._folder = folder
        self._lock = threading.Lock()

    def flags(self, *, for_test: bool) -> list[str]:
        defines = ["-DTALLY_TEST_LIBRARIES"] if for_test else []
        header = self._folder / ("test_libraries.pch" if for_test else "libraries.pch")
        with self._lock:
            if not header.exists():
                source = ["-xc++-header", str(LIBRARIES)]
                subprocess.run([*self._command, *defines, *source, "-o", header], check=True)
        return [*defines, "-include-pch", str(header)]


def check(source: Path, options: argparse.Namespace, precompiled: PrecompiledHeaders) -> bool:
    command = [str(options.tidy), "--quiet", str(source), "--", *common_flags(options.prefix)]
    text = "".join(path.read_text() for path in with_headers(source))
    if "#include <cuda_runtime_api.h>" in text:
        if options.cuda is None:
            return True
        command += cuda_flags(source, options.cuda)
    passed = options.cache / fingerprint(source, command)
    if not passed.exists():
        # Checks walk all of a precompiled header, which would slow a file that reads few libraries.
        for_test = '#include "gtest/gtest.h"' in text
        if source.suffix == ".cc" and (for_test or re.search('#include "(absl|proto)/', text)):
            command += precompiled.flags(for_test=for_test)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
    passed.touch()  # ./dev deletes the verdicts that have gone unused the longest.
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tidy", type=Path, required=True, help="clang-tidy, with clang beside it")
    parser.add_argument("--prefix", type=Path, required=True, help="the build environment")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--cuda", type=Path, help="without it, files that need CUDA are left out")
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    clang, cores = options.tidy.with_name("clang"), len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores) as pool:
        precompiled = PrecompiledHeaders(clang, common_flags(options.prefix), Path(scratch))
        run = functools.partial(check, options=options, precompiled=precompiled)
        return 0 if all(list(pool.map(run, options.sources))) else 1


if __name__ == "__main__":
    sys.exit(main())

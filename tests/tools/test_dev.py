"""The parts of ./dev that would fail unnoticed."""

import hashlib
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def call(*command, **options):
    """Runs a shell function of tools/, under the options that ./dev sets."""
    script = 'set -euo pipefail; source "$0/setup.sh"; source "$0/lint.sh"; "$@"'
    arguments = ["bash", "-c", script, ROOT / "tools", *map(str, command)]
    return subprocess.run(arguments, capture_output=True, text=True, check=False, **options)


def write_oldest_first(folder, names, size=0):
    for time, name in enumerate(names, 999_999_998):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(size))
        os.utime(folder / name, (time, time))


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_trimming_keeps_the_files_that_were_used_last(tmp_path):
    folder = tmp_path / "a  cache"
    write_oldest_first(folder, ["cas/used again", "cas/b", "ac/a", "cas/c", "ac/d"], 10 << 10)
    (folder / "cas/used again").touch()
    assert call("trim", folder, "50K").returncode == 0
    assert len(files_in(folder)) == 5
    assert call("trim", folder, "35K").returncode == 0
    assert files_in(folder) == {"cas/used again", "cas/c", "ac/d"}


def test_empty_files_have_a_bound_too(tmp_path):
    write_oldest_first(tmp_path, "abcd")
    call("trim", tmp_path, "8K")
    assert files_in(tmp_path) == {"c", "d"}


def test_a_cache_that_is_not_there_yet_needs_no_trimming(tmp_path):
    result = call("trim", tmp_path / "absent", "1G")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_build_trims_the_cache_and_keeps_bazels_exit_status(tmp_path, monkeypatch):
    monkeypatch.setenv("TALLY_CACHE", str(tmp_path))
    monkeypatch.setenv("TALLY_BUILD_CACHE_SIZE", "8K")
    pins = (ROOT / "tools/env/build.yml").read_text().splitlines(keepends=True)
    digest = hashlib.sha256("".join(line for line in pins if line[0] != "#").encode())
    prefix = tmp_path / f"env/build-{digest.hexdigest()[:8]}"
    write_oldest_first(prefix, [".installed", "bin/bazel-real"])
    (prefix / "bin/bazel-real").write_text("#!/bin/sh\nexit 7\n")
    (prefix / "bin/bazel-real").chmod(0o755)

    write_oldest_first(tmp_path / "bazel", "abcd")
    assert subprocess.run([ROOT / "dev", "build"], check=False).returncode == 7
    assert files_in(tmp_path / "bazel") == {"c", "d"}

    monkeypatch.setenv("TALLY_BUILD_CACHE_SIZE", "8")
    refused = subprocess.run([ROOT / "dev", "build"], capture_output=True, text=True, check=False)
    assert (refused.returncode, "TALLY_BUILD_CACHE_SIZE" in refused.stderr) == (2, True)


def test_a_header_with_its_source_and_test_is_one_unit_of_a_folder(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write_oldest_first(tmp_path, ["a/x.h", "a/x.cc", "a/x_test.cc", "a/y.cu", "a/b/z.h"])
    assert call("check_folder_sizes", 2, cwd=tmp_path).returncode == 0
    crowded = call("check_folder_sizes", 1, cwd=tmp_path)
    assert crowded.returncode == 1
    assert crowded.stderr.splitlines()[1:] == ["a/ has 2"]

"""What is installed must train where neither the checkout nor the toolchain can be seen."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import yaml
from containers import sandbox

ROOT = Path(__file__).resolve().parents[2]
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
AWKWARD = Path(__file__).parent / "programs/awkward.py"


def run(*command, **options):
    """For what may take longer than a daemon is given."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(list(map(str, command)), check=True, env=environment, **options)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    if b"__asan_init" in (ROOT / "bazel-bin/cli/tally").read_bytes():
        pytest.skip("packing would replace the sanitized program under the other tests")
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "dev", "package", folder)
    return folder


def apart(tally, path, *command, **environment):
    """Runs it with only the system, this Python and the test's folder in sight."""
    flags = ["--tmpfs", "/tmp", "--bind", tally.folder, tally.folder, "--chdir", tally.folder]
    environment |= {"PATH": f"{path}:/usr/bin:/bin", "HOME": tally.folder, "USER": "someone"}
    for name, value in environment.items():
        flags += ["--setenv", name, value]
    return tally.output(*sandbox(sys.base_prefix), *flags, *command)


def assert_trains(tally, path, **environment):
    assert not apart(
        tally, path, "sh", "-c", f"ls -d {ROOT}/dev {sys.prefix}/../build-* 2>&- || true"
    )
    apart(tally, path, "tally", "train", "job.yaml", "--out", "run", "--servers", 2, **environment)
    tally.train("alone")
    assert tally.model("run") == tally.model("alone")


def assert_trains_a_program(tally, path, python, **environment):
    """Both as a lane, and by itself, when the client must find tally without PATH."""
    shutil.copy(AWKWARD, tally.folder)
    attached = ["tally", "train", "--out", "lanes", "--lanes", 2, "--", python, "awkward.py"]
    apart(tally, path, *attached, **environment)
    apart(tally, "/nowhere", python, "awkward.py", "save=again", **environment)
    assert tally.model("lanes") == tally.model("runs/awkward")


def new_venv(tally, *flags):
    run(sys.executable, "-m", "venv", *flags, tally.folder / "venv")
    return tally.folder / "venv/bin"


def test_the_archive_runs_wherever_it_is_unpacked(tally, operator, dist, bucket):
    with tarfile.open(dist / f"tally-{VERSION}-linux-x86_64.tar.gz") as archive:
        archive.extractall(tally.folder / "a place", filter="data")
    tree = tally.folder / "a place" / f"tally-{VERSION}"
    (tally.folder / "libstdc++.so.6").write_text("a cluster's own version")
    assert_trains(tally, tree / "bin", LD_LIBRARY_PATH=tally.folder)
    assert_trains_a_program(tally, tree / "bin", sys.executable, PYTHONPATH=tree / "python")
    pd.read_csv(tally.examples / "data/flats.csv", sep=None, engine="python").to_parquet(
        tally.folder / "t.parquet"
    )
    table = ["--set", f"data.train.table={bucket.upload(tally.folder / 't.parquet')}"]
    shutil.copy(tally.examples / "table.yaml", tally.folder)
    check = ["tally", "check", "table.yaml", *table]
    assert "Parquet" in apart(tally, tree / "bin", *check, **bucket.store.environment)

    for name in [
        "libarrow",
        "aws-sdk-cpp",
        "libgrpc",
        "libhwy",
        "openssl",
        "libstdcxx",
        "cpp-httplib",
        "nlohmann_json",
    ]:
        assert any((tree / "licenses" / name).iterdir())
    for file in [tree / "bin/tally", *(tree / "lib").iterdir()]:
        needs = re.findall(rb"GLIBC_2\.(\d+)", file.read_bytes())
        assert max(map(int, needs), default=0) <= 28, file


def test_the_wheel_holds_the_program_and_the_client(tally, operator, dist):
    (wheel,) = dist.glob("*.whl")
    assert "tally_program/licenses/README.md" in zipfile.ZipFile(wheel).namelist()
    programs = new_venv(tally, "--system-site-packages")
    run(programs / "pip", "install", "--quiet", "--no-index", wheel)
    assert_trains(tally, programs)
    assert_trains_a_program(tally, programs, programs / "python")


def test_every_version_is_the_same(tally):
    chart = yaml.safe_load((ROOT / "deploy/helm/tally/Chart.yaml").read_text())
    julia = tomllib.loads((ROOT / "clients/julia/Project.toml").read_text())
    assert tally.run("--version") == f"tally {VERSION}\n"
    assert chart["version"] == chart["appVersion"] == julia["version"] == VERSION


@pytest.mark.installs
def test_the_wheel_works_beside_pypis_pytorch(tally, operator, dist):
    programs = new_venv(tally)
    run(programs / "pip", "install", "--quiet", "numpy", f"{next(dist.glob('*.whl'))}[torch]")
    assert_trains(tally, programs)
    assert_trains_a_program(tally, programs, programs / "python")
    shutil.rmtree(tally.folder / "venv")  # It has gigabytes.


@pytest.mark.installs
def test_pip_installs_the_last_commit_from_a_git_url(tally, operator):
    programs = new_venv(tally)
    run(programs / "pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    assert_trains(tally, programs)


@pytest.mark.installs
def test_the_cpu_image_builds_and_trains_as_its_own_user(tally, operator):
    """It needs Debian's buildah, umoci and debootstrap, which makes the base image."""
    store = ["buildah", "--storage-driver=vfs", f"--root={tally.folder}/images"]
    run("debootstrap", "--variant=minbase", "bookworm", tally.folder / "debian")
    run(*store, "from", "--name=base", "scratch")
    run(*store, "add", "base", tally.folder / "debian", "/")
    run(*store, "commit", "--rm", "base", "localhost/base")
    cache = os.environ["TALLY_CACHE"]
    flags = ["--isolation=chroot", "--pull=never", f"--volume={cache}:{cache}"]
    flags += ["--build-arg=BASE=localhost/base", f"--build-arg=TALLY_CACHE={cache}"]
    run(*store, "bud", *flags, "-f", "deploy/Dockerfile", "-t", "tally", ".", cwd=ROOT)
    run(*store, "push", "tally", f"oci:{tally.folder}/oci:cpu")
    run("umoci", "unpack", f"--image={tally.folder}/oci:cpu", tally.folder / "bundle")

    process = json.loads((tally.folder / "bundle/config.json").read_text())["process"]
    assert (process["user"]["uid"], process["user"]["gid"]) == (65532, 65532)
    (tally.folder / "job").mkdir(0o755)
    for file in [tally.folder / "job.yaml", *tally.folder.glob("*.npy")]:
        shutil.copy(file, tally.folder / "job")
    container = ["bwrap", "--bind", "bundle/rootfs", "/", "--proc", "/proc", "--dev", "/dev"]
    container += ["--ro-bind", "job", "/job", "--chdir", process["cwd"], "--clearenv"]
    container += ["/usr/bin/setpriv", "--reuid=65532", "--regid=65532", "--clear-groups"]
    program = ["/usr/bin/env", *process["env"], process["args"][0]]
    tally.output(*container, *program, "train", "/job/job.yaml", "--servers", 2)
    run_folder = "bundle/rootfs/state/runs/job"
    assert (tally.folder / run_folder).stat().st_uid == 65532
    tally.train("alone")
    assert tally.model(run_folder) == tally.model("alone")

"""Lays out the built program, with its libraries and their licences, so that it runs anywhere."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "bazel-bin/cli/tally"
LOADED_ON_DEMAND = [PROGRAM.with_name(f"libtally_{name}.so") for name in ["parquet", "s3"]]

# These are compiled into the program, so no library shows them.
HEADER_ONLY = {"cli11", "cpp-httplib", "nlohmann_json"}
CUDA_RUNTIME = "CUDA runtime | 13 | NVIDIA's EULA | https://docs.nvidia.com/cuda/eula/"

SHARED = {
    "clients/python/tally": "python/tally",
    "clients/julia": "julia",
    "deploy": "deploy",
    "docs": "docs",
    "examples": "examples",
}

Package = dict[str, Any]


def libraries(prefix: Path) -> list[Path]:
    """Those from the toolchain. The rest are the C library's, which every host has."""
    command = ["ldd", PROGRAM, *LOADED_ON_DEMAND]
    listing = subprocess.check_output(list(map(str, command)), text=True)
    paths = [Path(line.partition(" => ")[2].rpartition(" (")[0]) for line in listing.splitlines()]
    own = {path.name: path for path in paths if path.resolve().is_relative_to(prefix)}
    return list(own.values())


def install(source: Path, folder: Path, search_path: str, prefix: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    copy = Path(shutil.copyfile(source, folder / source.name))
    copy.chmod(0o755)
    if source in [PROGRAM, *LOADED_ON_DEMAND] or b".debug_info" in copy.read_bytes():
        subprocess.run([prefix / "bin/x86_64-conda-linux-gnu-strip", copy], check=True)
    # As an RPATH, it comes before LD_LIBRARY_PATH, which clusters fill with other versions.
    patchelf = Path(sys.executable).with_name("patchelf")
    subprocess.run([patchelf, "--force-rpath", "--set-rpath", search_path, copy], check=True)


def packages_of(files: list[Path], prefix: Path) -> list[Package]:
    names = {str(path.resolve().relative_to(prefix)) for path in files}
    installed = [json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json"))]
    return [each for each in installed if each["name"] in HEADER_ONLY or names & set(each["files"])]


def copy_licences(package: Package, prefix: Path, folder: Path) -> str:
    """Returns the package's row of the index."""
    info = Path(package["link"]["source"]) / "info"
    if not info.is_dir():
        sys.exit(f"{info} is gone, and the licences with it; delete {prefix}, and try again")
    if (info / "licenses").is_dir():
        shutil.copytree(info / "licenses", folder)
    else:
        folder.mkdir(parents=True)
        for name in package["files"]:
            if name.startswith("share/licenses/"):
                shutil.copy(prefix / name, folder)
    if not any(folder.iterdir()):
        sys.exit(f"{package['name']} comes without a licence, so it cannot be packed")
    home = json.loads((info / "about.json").read_text()).get("home", "")
    return " | ".join([package["name"], package["version"], package["license"], home])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True, help="the build environment")
    parser.add_argument("--cuda", action="store_true", help="the program has the CUDA runtime")
    parser.add_argument("tree", type=Path)
    options = parser.parse_args()
    prefix, tree = options.prefix.resolve(), options.tree

    install(PROGRAM, tree / "bin", "$ORIGIN/../lib", prefix)
    needed = libraries(prefix)
    for library in [*needed, *LOADED_ON_DEMAND]:
        install(library, tree / "lib", "$ORIGIN", prefix)

    rows = ["library | version | licence | source", "---|---|---|---"]
    for package in packages_of(needed, prefix):
        rows.append(copy_licences(package, prefix, tree / "licenses" / package["name"]))
    rows += [CUDA_RUNTIME] if options.cuda else []
    (tree / "licenses/README.md").write_text("\n".join(rows) + "\n")

    for name in ["LICENSE", "README.md"]:
        shutil.copy(ROOT / name, tree)
    for source, target in SHARED.items():
        shutil.copytree(ROOT / source, tree / target, ignore=shutil.ignore_patterns("__pycache__"))


if __name__ == "__main__":
    main()

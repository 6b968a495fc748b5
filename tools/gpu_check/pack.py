"""Puts all of the bundle but its programs into a folder: python -m tools.gpu_check.pack FOLDER."""

import gzip
import os
import shutil
import sys
from pathlib import Path

from tools.gpu_check.host import BUNDLE as CHECKOUT
from tools.gpu_check.jobs import write_npy

FILES = [
    "LICENSE",
    "docs/gpu.md",
    "examples/*.yaml",
    "examples/data/squares_*.npy",
    "bench/eager.py",
    "bench/peer.py",
    "clients/python/tally/**/*.py",
    "tools/torch_gpt2.py",
    "tools/torch_twin.py",
    "tools/gpu_check/*.py",
]
CREDIT = "The first images of Fashion-MNIST, by Zalando Research, under the MIT licence.\n"


def read_fashion_mnist(name: str) -> bytes:
    """From where ./dev has put it."""
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    cache = Path(os.environ.get("TALLY_CACHE", caches / "tally"))
    folders = [Path("/usr/share/datasets"), cache / "datasets"]
    for path in (folder / "fashion-mnist" / f"{name}.gz" for folder in folders):
        if path.exists():
            return gzip.decompress(path.read_bytes())
    sys.exit("Fashion-MNIST is missing; run './dev tally check examples/quickstart.yaml' first")


def pack(bundle: Path, train_examples: int = 4096, eval_examples: int = 1024) -> None:
    for path in (path for pattern in FILES for path in CHECKOUT.glob(pattern)):
        copy = bundle / path.relative_to(CHECKOUT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    shutil.copy(CHECKOUT / "tools/gpu_check/check", bundle)

    data = bundle / "data"
    data.mkdir()
    (data / "README").write_text(CREDIT)
    for split, stem, count in [("train", "train", train_examples), ("eval", "t10k", eval_examples)]:
        images = read_fashion_mnist(f"{stem}-images-idx3-ubyte")[16:]  # After the header.
        labels = read_fashion_mnist(f"{stem}-labels-idx1-ubyte")[8:]
        write_npy(data / f"{split}_x.npy", (count, 28, 28), images[: count * 28 * 28])
        write_npy(data / f"{split}_y.npy", (count,), labels[:count])


if __name__ == "__main__":
    pack(Path(sys.argv[1]))

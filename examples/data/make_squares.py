"""Writes the data of examples/mlp.yaml beside this file."""

from pathlib import Path

import numpy as np

for split, count in [("train", 4096), ("eval", 250)]:
    x = ((np.arange(count, dtype=np.float32) + 0.5) / count).reshape(count, 1)
    np.save(Path(__file__).with_name(f"squares_{split}_x.npy"), x)
    np.save(Path(__file__).with_name(f"squares_{split}_y.npy"), x * x)

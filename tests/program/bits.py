"""For tests that claim the same bits. Comparing floats passes -0 against 0, and fails on NaN."""

from collections.abc import Mapping

import numpy as np


def bits(value):
    """The type, shape and bytes of an array or a tensor; or of each in a mapping."""
    if isinstance(value, Mapping):
        return {name: bits(each) for name, each in value.items()}
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    import torch  # That takes seconds, and tests of arrays do without.

    # NumPy has no bfloat16.
    flat = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return value.dtype, value.shape, flat.view(torch.uint8).numpy().tobytes()

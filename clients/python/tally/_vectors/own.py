"""A vector that is one lane's alone, for the frozen weights that the servers do not hold."""

import ctypes
import mmap
import os
from collections.abc import Callable
from itertools import accumulate

from tally._vectors.layout import Entry
from tally._vectors.transfers import ALIGNMENT, round_up

MFD_CLOEXEC = 1


def own_vector(entries: list[Entry]) -> tuple[Callable[..., mmap.mmap], list[int]]:
    """Returns how to map it, and the entries' offsets.

    It is a file like the worker's, so that a write to a weight shows, and can be undone exactly.
    """
    *offsets, size = accumulate((round_up(entry.size, ALIGNMENT) for entry in entries), initial=0)
    # Some builds of Python, such as conda's, lack os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"tally-frozen", MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot make room for the frozen weights")
    try:
        os.ftruncate(descriptor, size)
        shared = mmap.mmap(descriptor, size, access=mmap.ACCESS_WRITE)
        copied = mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY)
    finally:
        os.close(descriptor)
    return lambda _, private=False: copied if private else shared, offsets

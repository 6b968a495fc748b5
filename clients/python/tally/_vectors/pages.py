"""Asks Linux which pages of a private mapping have been written, at no cost while none has."""

import bisect
import ctypes
import mmap
import os
import re
import resource

PAGEMAP = "/proc/self/pagemap"
ENTRY = 8  # Bytes for each page. The last one has the flags.
# Present or swapped, and no longer the file's.
COPIED = re.compile(rb"[\x40-\x5f\x80-\x9f]")


class CopiedPages:
    def __init__(self) -> None:
        self._is_known = os.access(PAGEMAP, os.R_OK)  # Sandboxes such as gVisor lack it.
        self._faults = -1

    def within(self, memory: mmap.mmap) -> list[int] | None:
        """Their numbers, in order. None if the system does not tell."""
        if not self._is_known:
            return None
        usage = resource.getrusage(resource.RUSAGE_SELF)
        faults = usage.ru_minflt + usage.ru_majflt
        if faults == self._faults:  # The first write to a page is a fault.
            return []
        first = ctypes.addressof(ctypes.c_char.from_buffer(memory)) // mmap.PAGESIZE
        count = -(-len(memory) // mmap.PAGESIZE)
        descriptor = os.open(PAGEMAP, os.O_RDONLY)
        try:
            flags = os.pread(descriptor, ENTRY * count, ENTRY * first)[ENTRY - 1 :: ENTRY]
        finally:
            os.close(descriptor)
        pages = [found.start() for found in COPIED.finditer(flags)]
        if not pages:
            self._faults = faults
        return pages

    @staticmethod
    def overlap(pages: list[int], offset: int, size: int) -> bool:
        place = bisect.bisect_left(pages, offset // mmap.PAGESIZE)
        return place < len(pages) and pages[place] * mmap.PAGESIZE < offset + size

    @staticmethod
    def discard(memory: mmap.mmap) -> None:
        """It then shows the file again."""
        memory.madvise(mmap.MADV_DONTNEED)

"""Bounds far above real use, which stop a small file from claiming the whole machine."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from binsparse.errors import LimitError

DESCRIPTOR_BYTES = 64 << 20
RANK = 32
NESTING = 64
LINE_BYTES = 1 << 20
EXTENT = 2**63 - 1


def check_rank(rank: int) -> None:
    if rank > RANK:
        raise LimitError(f"{rank} axes are more than the limit of {RANK}")


def check_nesting(depth: int) -> None:
    if depth > NESTING:
        raise LimitError(f"nesting is deeper than the limit of {NESTING}")


def check_descriptor_size(size: int) -> None:
    if size > DESCRIPTOR_BYTES:
        raise LimitError(
            f"a descriptor of {size:,} bytes is over the limit of {DESCRIPTOR_BYTES >> 20} MiB"
        )


@functools.cache
def machine_memory() -> int:
    if sys.platform == "win32":
        # MEMORYSTATUSEX is eight 64-bit words; the first holds its size, the second the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

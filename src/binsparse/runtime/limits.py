"""Bounds far above real use, which stop a small file from claiming the whole machine."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from binsparse.errors import LimitError

DESCRIPTOR_BYTES = 64 << 20
RANK = 32
NESTING = 64
LINE_BYTES = 1 << 20
EXTENT = 2**63 - 1
CGROUP_LIST, CGROUP_ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"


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


def _control_group_limits() -> Iterator[int]:
    """Of this process's group and those above it, in either version of Linux's cgroups."""
    with suppress(OSError), open(CGROUP_LIST) as lines:
        for _, controllers, group in (line.strip().split(":", 2) for line in lines):
            if controllers and "memory" not in controllers.split(","):
                continue
            name, steps = "memory.limit_in_bytes" if controllers else "memory.max", group.split("/")
            for depth in range(len(steps)):
                path = os.path.join(CGROUP_ROOT, controllers, *steps[: depth + 1], name)
                with suppress(OSError, ValueError), open(path) as limit:  # "max" means none.
                    yield int(limit.read())


@functools.cache
def machine_memory() -> int:
    """The most that this process may use."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX is eight 64-bit words; the first holds its size, the second the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_control_group_limits()])

"""Memory limits, page-aligned allocation, and reusable scratch arrays."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from binsparse.errors import TABLE_IDS_HINT, LimitError, OptionError
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES, machine_memory

Array: TypeAlias = NDArray[Any]

PAGE = 4096
HUGE_PAGE = 2 << 20
# Working memory defaults to 1/4 of the total; the rest is for user data and the page cache.
WORKING_SHARE = 4


def allowance() -> int:
    """Return the size of the largest allocation that `reserve` would allow."""
    call = current()
    return (call.max_bytes or machine_memory()) - call.held_bytes


def reserve(size: int, what: str, is_by_shape: bool = False) -> None:
    """Raise if `size` exceeds the allowance. `is_by_shape`: the size is due to shape, not nnz."""
    if size > allowance():
        call = current()
        limit = call.max_bytes or machine_memory()
        raise LimitError(
            f"{what} would take {size + call.held_bytes:,} bytes, over max_bytes ({limit:,}); "
            f"read slices with binsparse.open{', use mmap=True' * call.can_map}, or raise max_bytes"
            + f"; {TABLE_IDS_HINT}"
            * is_by_shape
        )


def parse_bytes(size: object) -> int:
    """Return a byte count, given a number or text such as "256MB" or "1.5 GiB"."""
    count = float(size) if isinstance(size, Real) and not isinstance(size, bool) else 0
    spelling = r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*"
    if isinstance(size, str) and (found := re.fullmatch(spelling, size.lower())):
        count = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    if not 1 <= count < 2**63:
        raise OptionError(f"memory must be a size such as '256MB', or in bytes, not {size!r}")
    return int(count)


def working_memory() -> int:
    return max(current().memory or machine_memory() // WORKING_SHARE, SIZES.least_memory)


def aligned_empty(size: int, dtype: np.dtype[Any]) -> Array:
    """Return an empty array aligned to a page (a huge page if it spans several), unless small.

    `malloc` starts large blocks 16 bytes into a page, and some AMD processors read a page-aligned
    range of a file into such a block at a third of their speed.
    """
    width = dtype.itemsize
    if size * width < SIZES.small_bytes:
        return np.empty(size, dtype)
    boundary = HUGE_PAGE if size * width >= 2 * HUGE_PAGE else PAGE
    # The base has the same type, since SciPy copies an array with far fewer items than its base.
    padded = np.empty(size + boundary // width, dtype)
    skip = -padded.ctypes.data % boundary // width
    return padded[skip : skip + size]


def reuse_freed_blocks() -> None:
    """Make glibc reuse freed blocks, for a loop that frees and reallocates a few megabytes.

    Until glibc has seen a larger block freed, it returns each one to the system, and every page
    faults again.
    """
    np.empty(4 * SIZES.read_bytes, np.uint8)


class _Scratch(threading.local):
    buffers: dict[str, Array] | None = None


_scratch = _Scratch()


@contextmanager
def keeping_scratch() -> Iterator[None]:
    """Make this thread reuse its `scratch` arrays within the `with` block."""
    outer = _scratch.buffers
    _scratch.buffers = {} if outer is None else outer
    try:
        yield
    finally:
        _scratch.buffers = outer


def scratch(purpose: str, size: int, dtype: DTypeLike) -> Array:
    """Return a temporary array, valid until this thread next asks for one with this `purpose`.

    `malloc` often hands large blocks back to the system, and then every page faults again.
    """
    buffers, nbytes = _scratch.buffers, size * np.dtype(dtype).itemsize
    if buffers is None or nbytes < SIZES.small_bytes:
        return np.empty(size, dtype)
    if purpose not in buffers or buffers[purpose].size < nbytes:
        # Room to grow, since pages cost nothing until they are used.
        buffers[purpose] = np.empty(nbytes + nbytes // 4, np.uint8)
    return buffers[purpose][:nbytes].view(dtype)

"""The limits that protect the machine from a file, and every block size and threshold."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from binsparse.errors import LimitError

# These lie far above real use. They stop a small file from claiming the whole machine.
DESCRIPTOR_BYTES = 64 << 20
RANK = 32
NESTING = 64
LINE_BYTES = 1 << 20
EXTENT = 2**63 - 1
CGROUP_LIST, CGROUP_ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"

KB, MB = 1 << 10, 1 << 20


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
    """Yield the memory limits of this process's cgroup and its ancestors, for cgroups v1 or v2."""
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
    """Return the bytes of physical memory, or the cgroup limit if that is lower."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX is eight 64-bit words; the first holds its size, the second the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_control_group_limits()])


@dataclass
class Sizes:
    """Block sizes and thresholds. Tests shrink them, so that small tensors cross every boundary."""

    # Stored arrays.
    #: One checksum covers this much of an uncompressed array, so that a row is cheap to verify.
    checksum_bytes: int = 16 * KB
    #: An array of up to this size has just one checksum, and is read whole.
    one_checksum_bytes: int = 256 * KB
    #: The same count for every type, so that a tensor's arrays are read in step. At most 1 MiB,
    #: which is the chunk cache of other HDF5 readers.
    hdf5_chunk_items: int = 1 << 17
    zarr_chunk_items: int = 1 << 18

    # Reading.
    #: Smaller blocks fit the cache better, but lose more to handing the GIL between threads.
    read_bytes: int = 4 * MB
    #: As `read_bytes`, for a GPU, where each block hands the GIL over several times.
    transfer_bytes: int = 8 * MB
    #: Values this large are unpacked and checked on the GPU, which must compile kernels once.
    device_check_bytes: int = 32 * MB
    #: As `read_bytes`, for a server, where each request adds latency.
    request_bytes: int = 16 * MB
    #: Copying less than this takes too little time to pay for starting a thread.
    threaded_bytes: int = 16 * MB
    #: The longest read from a disk, which Ctrl-C has to wait for.
    cold_read_bytes: int = 64 * MB
    #: A slice is read this much at a time, so that scattered rows need little memory.
    gather_bytes: int = 4 * MB
    #: One pointer or leading index in this many stays in memory, to guide a search.
    fence_items: int = 1024
    #: Arrays smaller than this are not worth aligning or reusing.
    small_bytes: int = 64 * KB

    # Writing.
    #: A thread compresses this much at a time.
    compress_bytes: int = 4 * MB
    #: From this size, an array is preallocated, and checksummed by another thread.
    large_bytes: int = 4 * MB
    #: The longest write, which Ctrl-C and the progress bar have to wait for.
    write_bytes: int = 128 * MB
    #: Pointers whose type is not yet known spill to disk beyond this size.
    spool_bytes: int = 8 * MB

    # Lazy tensors.
    block_entries: int = 1 << 20
    #: A tensor in a file or on a GPU is copied through memory whole, up to this size.
    stream_bytes: int = 64 * MB
    #: A shuffle reads at least this many neighbouring entries at a time, and from a server more.
    run_entries: int = 1 << 16
    remote_run_entries: int = 1 << 18
    #: A shuffle mixes about this many entries at a time.
    shuffle_entries: int = 1 << 24
    #: How many implicitly opened files stay open. A folder counts once for each array.
    open_files: int = 32
    #: Of the files parsed into more memory than this, only the most recent stays open.
    parsed_bytes: int = MB
    least_memory: int = MB

    # Sorting.
    sort_items: int = 1 << 18
    #: The fewest entries that justify a counting sort, and (below) each of its threads.
    counting_sort_entries: int = 4096
    entries_for_a_thread: int = 1 << 16
    #: A sort on disk splits its entries into buckets by this many bits.
    bucket_bits: int = 9

    # Text.
    #: Strings may always be padded to equal length if the result is no larger than this.
    padded_bytes: int = 16 * MB
    parse_bytes: int = 512 * KB
    print_entries: int = 1 << 15
    #: `open` parses a smaller text file eagerly, which finds its errors and true entry count.
    large_text_bytes: int = 32 * MB


SIZES = Sizes()

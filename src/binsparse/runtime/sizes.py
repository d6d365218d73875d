"""Every block size and threshold. Tests shrink them, so that small tensors cross every boundary."""

from __future__ import annotations

from dataclasses import dataclass

KB, MB = 1 << 10, 1 << 20


@dataclass
class Sizes:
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
    #: The same for a GPU, whose blocks hand the GIL over several times each.
    transfer_bytes: int = 8 * MB
    #: From this size of values, the GPU unpacks and checks them, which needs kernels compiled once.
    device_check_bytes: int = 32 * MB
    #: As `read_bytes`, for a server, which makes each request wait.
    request_bytes: int = 16 * MB
    #: Copying less than this takes too little time to pay for starting a thread.
    threaded_bytes: int = 16 * MB
    #: The longest read from a disk, which Ctrl-C has to wait for.
    cold_read_bytes: int = 64 * MB
    #: A slice is read this much at a time, so that scattered rows need little memory.
    gather_bytes: int = 4 * MB
    #: One pointer or leading index in this many stays in memory, to guide a search.
    fence_items: int = 1024
    #: Below this, neither aligning nor reusing an array saves what it costs.
    small_bytes: int = 64 * KB

    # Writing.
    #: A thread compresses this much at a time.
    compress_bytes: int = 4 * MB
    #: From this size, an array is preallocated, and checksummed by another thread.
    large_bytes: int = 4 * MB
    #: The longest write, which Ctrl-C and the progress bar have to wait for.
    write_bytes: int = 128 * MB
    #: Pointers whose type is not yet known go to disk beyond this.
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
    #: How many files that we opened unasked stay open. A folder counts once for each array.
    open_files: int = 32
    #: Of the files that hold more than this because they were parsed, only the latest stays open.
    parsed_bytes: int = MB
    least_memory: int = MB

    # Sorting.
    sort_items: int = 1 << 18
    #: A counting sort needs this many entries to pay for its setting up, and for each thread.
    counting_sort_entries: int = 4096
    entries_for_a_thread: int = 1 << 16
    #: A sort on disk splits its entries into buckets by this many bits.
    bucket_bits: int = 9

    # Text.
    #: Strings are padded to the longest while that takes no more than this.
    padded_bytes: int = 16 * MB
    parse_bytes: int = 512 * KB
    print_entries: int = 1 << 15
    #: `open` parses a smaller text at once, which finds its faults and its true count.
    large_text_bytes: int = 32 * MB


SIZES = Sizes()

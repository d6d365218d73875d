import os

import pytest
from hypothesis import HealthCheck, settings

from binsparse import kernels
from binsparse.runtime.limits import SIZES

# BINSPARSE_EXAMPLES=5000 makes a long run of every property test, with fresh randomness.
EXAMPLES = os.environ.get("BINSPARSE_EXAMPLES")
settings.register_profile(
    "binsparse",
    max_examples=int(EXAMPLES or 50),
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("binsparse")


TINY = {
    "checksum_bytes": 16,
    "one_checksum_bytes": 32,
    "hdf5_chunk_items": 5,
    "zarr_chunk_items": 50,
    "read_bytes": 24,
    "threaded_bytes": 0,
    "gather_bytes": 64,
    "fence_items": 3,
    "small_bytes": 16,
    "compress_bytes": 64,
    "large_bytes": 64,
    "write_bytes": 64,
    "spool_bytes": 64,
    "block_entries": 7,
    "stream_bytes": 0,
    "shuffle_entries": 60,
    "open_files": 2,
    "parsed_bytes": 100,
    "least_memory": 1,
    "sort_items": 9,
    "counting_sort_entries": 1,
    "entries_for_a_thread": 2,
    "bucket_bits": 2,
    "padded_bytes": 0,
}


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Small tensors then cross every seam, and take the paths meant for large ones."""
    for name, size in TINY.items():
        monkeypatch.setattr(SIZES, name, size)


@pytest.fixture(params=[".bsp.h5", ".bsp.npz", ".bspnpy", ".zarr"])
def path(request):
    """A name in each container."""
    if request.param == ".zarr":
        pytest.importorskip("zarr")
    return f"a{request.param}"


@pytest.fixture(params=["compiled", "python"])
def either_kernels(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(kernels, "native", None)
        monkeypatch.setenv("BINSPARSE_KERNELS", "python")
    elif not kernels.native:
        pytest.skip("the extension is not built")

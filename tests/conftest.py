import os

import pytest
from hypothesis import HealthCheck, settings

from binsparse import kernels
from binsparse.blocks import checks, reader, sources, writer
from binsparse.containers.hdf5 import writing
from binsparse.containers.zarr import groups as zarr_container
from binsparse.kernels import counting_sort
from binsparse.ops import batching, joining, scanning, sorting
from binsparse.runtime import memory
from binsparse.tree import appending, disk_sort, stored_view, streaming, tensor_writing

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


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Small tensors then cross every seam, and take the paths meant for large ones."""
    monkeypatch.setattr(reader, "BLOCK_BYTES", 24)
    monkeypatch.setattr(reader, "SHARED_FROM_BYTES", 0)
    monkeypatch.setattr(sources, "GATHER_BYTES", 64)
    monkeypatch.setattr(writing, "CHUNK_ITEMS", 5)
    monkeypatch.setattr(writing, "WRITE_BYTES", 64)
    monkeypatch.setattr(writing, "BATCH_BYTES", 64)
    monkeypatch.setattr(memory, "SMALL_BYTES", 16)
    monkeypatch.setattr(counting_sort, "FEWEST_FOR_A_THREAD", 2)
    monkeypatch.setattr(zarr_container, "CHUNK_ITEMS", 50)
    monkeypatch.setattr(scanning, "BLOCK_ENTRIES", 7)
    monkeypatch.setattr(scanning, "FENCE_SPACING", 3)
    monkeypatch.setattr(checks, "SPACING", 2)
    monkeypatch.setattr(joining, "BLOCK_ENTRIES", 6)
    monkeypatch.setattr(writer, "COPY_BYTES", 40)
    monkeypatch.setattr(streaming, "STREAM_FROM_BYTES", 0)
    monkeypatch.setattr(memory, "LEAST_WORKING_BYTES", 1)
    monkeypatch.setattr(disk_sort, "BUCKET_BITS", 2)
    monkeypatch.setattr(appending, "SPOOL_BYTES", 64)
    monkeypatch.setattr(batching, "BUFFER_ENTRIES", 60)
    monkeypatch.setattr(stored_view, "MOST_OPEN_FILES", 2)
    monkeypatch.setattr(stored_view, "PARSED_BYTES", 100)
    monkeypatch.setattr(sorting, "BLOCK", 9)
    monkeypatch.setattr(tensor_writing, "OVERLAP_FROM_BYTES", 0)
    monkeypatch.setattr(writing, "LARGE_BYTES", 64)
    monkeypatch.setattr(counting_sort, "FEWEST_ENTRIES", 1)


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

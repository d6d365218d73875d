"""Loading into CuPy and saving from it, on a real device or over the stub of `gpu_rig`."""

import gc
import sys
import tracemalloc

import gpu_rig
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from support import (
    MATRIX_FORMATS,
    PROJECT,
    RAW_MATRIX,
    assert_same,
    random_case,
    random_csr,
    rngs,
    write_raw,
)

import binsparse as bsp
from binsparse.runtime.limits import SIZES

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy")]


@pytest.fixture
def sparse(cupy):
    return sys.modules["cupyx.scipy.sparse"]


@pytest.fixture
def pool(cupy):
    """A pool of the test's own, which it may limit."""
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


def assert_same_parts(got, expected):
    """The same entries in the same order, with the same types."""
    assert (got.format, got.shape) == (expected.format, expected.shape)
    for part in ("data", "row", "col") if got.format == "coo" else ("data", "indices", "indptr"):
        assert_same(getattr(got, part), getattr(expected, part))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_real_matrix_comes_back_unchanged(sparse, monkeypatch, format, compression):
    monkeypatch.setattr(SIZES, "read_bytes", 4096)
    A = scipy.io.mmread(PROJECT / "docs/examples/mesh.mtx", spmatrix=False).tocsr().asformat(format)
    bsp.save("a.h5", A, compression=compression)
    on_device = bsp.load("a.h5", to="cupy")
    assert type(on_device) is getattr(sparse, f"{format}_array")
    bsp.save("b.h5", on_device, compression=compression)
    assert_same_parts(bsp.load("b.h5"), A)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("index_dtype", ["int32", "int64", "smallest"])
@pytest.mark.parametrize("format", MATRIX_FORMATS)
def test_every_format_arrives(tiny_blocks, format, index_dtype, threads):
    A = random_csr(density=0.5)
    bsp.save(
        "a.h5", A, format=format, index_dtype=index_dtype, compression=[None, "gzip"][threads > 1]
    )
    loaded = bsp.load("a.h5", to="cupy", threads=threads)
    assert_same(loaded.get(), A)
    if "DMAT" not in format:
        assert loaded.format == {"CSR": "csr", "CSC": "csc"}.get(format, "coo")
        assert loaded.has_canonical_format == (format not in ("COOC", "DCSC"))


@given(rng=rngs)
def test_any_stack_of_levels_arrives(tiny_blocks, rng):
    case = random_case(
        rng, int(rng.integers(1, 3)), dtype=rng.choice(["f8", "?", "c16"]), zero_fill=True
    )
    bsp.save("a.h5", case.tensor())
    np.testing.assert_array_equal(
        scipy.sparse.coo_array(bsp.load("a.h5", to="cupy", threads=2).get()).toarray(), case.dense
    )


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO"])
@pytest.mark.parametrize("options", [{"iso": True}, {"structure": "symmetric"}, {}])
def test_iso_structure_and_another_format(tiny_blocks, format, options):
    A = random_csr(20, 20)
    A = (A + A.T).astype(bool).astype("int8")
    bsp.save("a.h5", A, **options)
    with pytest.raises(bsp.ConversionError, match="dtype='float32'"):
        bsp.load("a.h5", to="cupy")
    loaded = bsp.load("a.h5", to="cupy", dtype="float32", format=format, index_dtype="int64")
    assert loaded.format == format.lower()
    assert_same(loaded.get(), A.astype("float32"))


@pytest.mark.parametrize("format", [None, "CSR", "CSC", "COO", "COOC", "DCSR", "DCSC"])
@pytest.mark.parametrize("structure", [None, "symmetric"])
@pytest.mark.parametrize("stored", ["CSR", "CSC", "COO", "COOC", "DCSR", "DCSC"])
def test_the_order_is_the_same_as_for_scipy(stored, structure, format):
    A = random_csr(9, 9) + random_csr(9, 9).T if structure else random_csr(9, 7)
    bsp.save("a.h5", A, format=stored, structure=structure)
    loaded, expected = (bsp.load("a.h5", to=to, format=format) for to in ("cupy", "scipy"))
    assert_same_parts(loaded.get(), expected)
    if loaded.format == "coo":
        assert loaded.has_canonical_format == expected.has_canonical_format


def test_a_dense_level_that_is_asked_for_stores_its_zeros():
    rows = {"level_desc": "dense", "rank": 1, "level": {"level_desc": "element"}}
    format = {"level": {"level_desc": "sparse", "rank": 1, "level": rows}}
    loaded = bsp.load(write_raw(), to="cupy", format=format, index_dtype="int32")
    assert_same_parts(loaded.get(), bsp.load("raw.h5", format=format, index_dtype="int32"))


@pytest.mark.parametrize("stored", ["CSR", "COO", "COOC", "DCSR"])
def test_a_stored_false_stays_in_place_on_the_way_to_csc(stored):
    A = random_csr()
    A.data = A.data > 50
    bsp.save("a.h5", A, format=stored)
    assert_same_parts(bsp.load("a.h5", to="cupy", format="CSC").get(), A.tocsc())


def test_unsorted_files_and_slices_arrive(tiny_blocks):
    write_raw(arrays={"indices_1": [3, 0, 0, 1, 2], "values": [2.0, 1, 3, 4, 5]})
    assert bsp.load("raw.h5", to="cupy").get().has_sorted_indices
    with bsp.open("raw.h5", to="cupy") as file:
        assert_same(file["/"][1:].get(), RAW_MATRIX[1:])
    arrays = {"pointers_to_1": None, "indices_0": [2, 0, 2, 0, 2], "indices_1": [2, 3, 0, 0, 1]}
    write_raw(format="COO", arrays=arrays | {"values": [5.0, 2, 3, 1, 4]})
    assert_same(bsp.load("raw.h5", to="cupy").get(), RAW_MATRIX)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_save_leaves_the_matrix_unchanged(cupy, sparse, tiny_blocks, format):
    A = random_csr().asformat(format)
    if format == "coo":
        A = scipy.sparse.coo_array((np.tile(A.data, 2), np.tile(A.coords, 2)), shape=A.shape)
    on_device, array = getattr(sparse, f"{format}_array")(A), np.arange(6).reshape(2, 3)
    bsp.save("a.h5", {"A": on_device, "dense": cupy.asarray(array).transpose((1, 0))})
    assert_same(bsp.load("a.h5")["A"], A)
    assert_same(bsp.load("a.h5")["dense"], array.T)
    assert_same(on_device.data.get(), A.data)


@pytest.mark.parametrize(
    "arrays",
    [
        {"indices_1": [0, 3, 0, 1, 2**32]},
        {"pointers_to_1": [0, 3, 2, 5]},
        {"indices_1": [0, 0, 0, 1, 2]},
    ],
)
def test_a_bad_file_reaches_no_kernel(tiny_blocks, arrays):
    with pytest.raises(bsp.FormatError, match=next(iter(arrays))):
        bsp.load(write_raw(arrays=arrays), to="cupy", check=False)


@pytest.mark.parametrize("format", ["CSR", "DCSR"])
def test_running_out_of_device_memory_leaks_nothing(pool, format):
    bsp.save("a.h5", A := random_csr(300, 20), format=format)
    pool.set_limit(A.data.nbytes)
    gc.disable()
    try:
        with pytest.raises(bsp.LimitError, match=r"a\.h5: the GPU is out of memory") as caught:
            bsp.load("a.h5", to="cupy", threads=1)
        assert caught.value.__traceback__
        assert pool.used_bytes() == 0
    finally:
        gc.enable()


def test_running_out_of_device_memory_in_a_save(cupy, pool):
    strided = cupy.asarray(np.arange(1000.0))[::2]
    pool.set_limit(pool.total_bytes())
    with pytest.raises(bsp.LimitError, match=r"the GPU is out of memory.*\.get\(\)"):
        bsp.save("a.h5", strided)


def test_narrow_indices_and_iso_values_cross_as_stored(stub):
    A = random_csr(10, 20).astype(bool).astype(float)
    bsp.save("a.h5", A, iso=True, index_dtype="uint8")
    loaded = bsp.load("a.h5", to="cupy", device="cuda:1")
    assert stub.uploaded_bytes == A.nnz + 11 + 8
    assert (loaded.indices.dtype, loaded.data.device.id) == (np.int32, 1)
    assert_same(loaded.get(), A)


def test_the_host_holds_only_reused_buffers(monkeypatch):
    monkeypatch.setattr(SIZES, "read_bytes", 8192)
    monkeypatch.setattr(SIZES, "transfer_bytes", 8192)
    bsp.save("a.h5", A := random_csr(2000, 500, 0.9))
    bsp.load("a.h5", to="cupy", threads=2)
    cupyx, pinned = sys.modules["cupyx"], []
    pin = cupyx.empty_pinned
    monkeypatch.setattr(cupyx, "empty_pinned", lambda n, dtype: pinned.append(n) or pin(n, dtype))
    tracemalloc.start()
    loaded = bsp.load("a.h5", to="cupy", threads=2)
    host_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < sum(pinned) <= 3 * 8192
    assert host_peak < A.data.nbytes / 10
    assert_same(loaded.get(), A)


def test_a_missing_device_is_named(stub):
    with pytest.raises(bsp.BinsparseError, match="no CUDA device 5; this machine has 2"):
        bsp.load(write_raw(), to="cupy", device=5)
    stub.has_devices = False
    with pytest.raises(bsp.BinsparseError, match="CuPy is installed, but there is no CUDA device"):
        bsp.load("raw.h5", to="cupy")


@pytest.mark.skipif(gpu_rig.is_active(), reason="the stub cannot multiply")
def test_cusparse_takes_a_large_matrix(cupy):
    A = random_csr(5000, 4000, 0.5)
    for options in ({}, {"compression": "gzip", "index_dtype": "smallest"}):
        bsp.save("a.h5", A, **options)
        with cupy.cuda.Stream(non_blocking=True):
            assert_same((bsp.load("a.h5", to="cupy") @ cupy.ones(4000)).get(), A @ np.ones(4000))


def test_batches_of_a_concat(sparse):
    bsp.save("a.h5", A := random_csr())
    seen = []
    for rows, block in bsp.concat(["a.h5", A]).batches(16, shuffle=True, to="cupy"):
        assert type(block) is sparse.csr_array
        assert_same_parts(block.get(), A[rows % 30])
        seen += rows.tolist()
    assert sorted(seen) == [*range(60)]


@pytest.mark.parametrize("transfer_bytes", [48, 1 << 20])
def test_integer_counts_arrive_as_floats(monkeypatch, transfer_bytes):
    monkeypatch.setattr(SIZES, "transfer_bytes", transfer_bytes)
    bsp.save("a.h5", A := random_csr(dtype="int32"))
    with bsp.open("a.h5", to="cupy") as file:
        for rows, block in file["/"].batches(7, shuffle=True, dtype="float32"):
            assert_same_parts(block.get(), A[rows].astype("float32"))
        blocks = [block.get() for block in file["/"].blocks(7, dtype="float32")]
    assert_same(scipy.sparse.vstack(blocks), A.astype("float32"))


def test_a_batch_does_not_wait_for_the_callers_work(cupy, stub, monkeypatch):
    monkeypatch.setattr(SIZES, "transfer_bytes", 1 << 20)
    bsp.save("a.h5", A := random_csr())
    cupy.asarray(A.data).copy()
    training = cupy.cuda.get_current_stream().record()
    batches = list(bsp.concat(["a.h5"]).batches(7, to="cupy"))
    assert not training.done
    assert_same(scipy.sparse.vstack([block.get() for _, block in batches]), A)


def test_a_stream_that_was_chosen_by_use_stays_current(cupy):
    bsp.save("a.h5", random_csr(), index_dtype="uint8")
    stream = cupy.cuda.Stream().use()
    try:
        bsp.load("a.h5", to="cupy", dtype="float32", threads=1)
        assert cupy.cuda.get_current_stream() == stream
    finally:
        cupy.cuda.Stream.null.use()


def test_a_matrix_class_shares_the_loaded_arrays(sparse):
    bsp.save("a.h5", A := random_csr())
    loaded = bsp.load("a.h5", to="cupy")
    wrapped = sparse.csr_matrix(loaded)
    assert wrapped.data.data.ptr == loaded.data.data.ptr
    assert_same(wrapped.get(), A)

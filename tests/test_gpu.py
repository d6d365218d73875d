"""The GPU path. Tests that take `gpu` run on the stand-in, and again on a real device if marked."""

import gc
import sys
import tracemalloc
import types

import fake_cupy
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from support import (
    MATRIX_FORMATS,
    RAW_MATRIX,
    assert_same,
    random_case,
    random_csr,
    rngs,
    write_raw,
)

import binsparse as bsp
from binsparse.adapters import gpu as seam
from binsparse.model import reader


@pytest.fixture
def machine(monkeypatch):
    machine = fake_cupy.Machine()
    fake_cupy.install(monkeypatch, machine)
    monkeypatch.setattr(seam, "TRANSFER_BYTES", 48)
    return machine


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """Puts SciPy and NumPy arrays on the device."""
    if request.param == "stand-in":
        machine = request.getfixturevalue("machine")
        return types.SimpleNamespace(
            dense=machine.asarray, sparse=lambda host: fake_cupy.SparseArray.of(machine, host)
        )
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("no CUDA device")
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    return types.SimpleNamespace(
        dense=cupy.asarray, sparse=lambda host: getattr(sparse, f"{host.format}_array")(host)
    )


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("index_dtype", ["int32", "int64", "smallest"])
@pytest.mark.parametrize("format", MATRIX_FORMATS)
def test_every_format_arrives(gpu, tiny_blocks, format, index_dtype, threads):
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
def test_any_stack_of_levels_arrives(gpu, tiny_blocks, rng):
    case = random_case(
        rng, int(rng.integers(1, 3)), dtype=rng.choice(["f8", "?", "c16"]), zero_fill=True
    )
    bsp.save("a.h5", case.tensor())
    np.testing.assert_array_equal(
        scipy.sparse.coo_array(bsp.load("a.h5", to="cupy", threads=2).get()).toarray(), case.dense
    )


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO"])
@pytest.mark.parametrize("options", [{"iso": True}, {"structure": "symmetric"}, {}])
def test_iso_structure_and_another_format(gpu, tiny_blocks, format, options):
    A = random_csr(20, 20)
    A = (A + A.T).astype(bool).astype("int8")
    bsp.save("a.h5", A, **options)
    with pytest.raises(bsp.ConversionError, match="dtype='float32'"):
        bsp.load("a.h5", to="cupy")
    loaded = bsp.load("a.h5", to="cupy", dtype="float32", format=format, index_dtype="int64")
    assert loaded.format == format.lower()
    assert_same(loaded.get(), A.astype("float32"))


def test_unsorted_files_and_slices_arrive(gpu, tiny_blocks):
    write_raw(arrays={"indices_1": [3, 0, 0, 1, 2], "values": [2.0, 1, 3, 4, 5]})
    assert bsp.load("raw.h5", to="cupy").get().has_sorted_indices
    with bsp.open("raw.h5", to="cupy") as file:
        assert_same(file["/"][1:].get(), RAW_MATRIX[1:])
    arrays = {"pointers_to_1": None, "indices_0": [2, 0, 2, 0, 2], "indices_1": [2, 3, 0, 0, 1]}
    write_raw(format="COO", arrays=arrays | {"values": [5.0, 2, 3, 1, 4]})
    assert_same(bsp.load("raw.h5", to="cupy").get(), RAW_MATRIX)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_save_leaves_the_matrix_unchanged(gpu, tiny_blocks, format):
    A = random_csr().asformat(format)
    if format == "coo":
        A = scipy.sparse.coo_array((np.tile(A.data, 2), np.tile(A.coords, 2)), shape=A.shape)
    on_device, array = gpu.sparse(A), np.arange(6).reshape(2, 3)
    bsp.save("a.h5", {"A": on_device, "dense": gpu.dense(array).transpose((1, 0))})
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
def test_a_bad_file_reaches_no_kernel(gpu, tiny_blocks, arrays):
    with pytest.raises(bsp.FormatError, match=next(iter(arrays))):
        bsp.load(write_raw(arrays=arrays), to="cupy", check=False)


@pytest.mark.parametrize("format", ["CSR", "DCSR"])
def test_running_out_of_device_memory_leaks_nothing(machine, format):
    bsp.save("a.h5", A := random_csr(), format=format)
    machine.capacity = A.data.nbytes + 8
    gc.disable()
    try:
        with pytest.raises(bsp.LimitError, match=r"a\.h5: the GPU is out of memory") as caught:
            bsp.load("a.h5", to="cupy")
        assert caught.value.__traceback__
        assert machine.used_bytes == 0
    finally:
        gc.enable()


def test_narrow_indices_and_iso_values_cross_as_stored(machine):
    A = random_csr(10, 20).astype(bool).astype(float)
    bsp.save("a.h5", A, iso=True, index_dtype="uint8")
    loaded = bsp.load("a.h5", to="cupy", device="cuda:1")
    assert machine.uploaded_bytes == A.nnz + 11 + 8
    assert (loaded.indices.dtype, loaded.data.device.id) == (np.int32, 1)
    assert_same(loaded.get(), A)


def test_the_host_holds_only_reused_buffers(machine, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 8192)
    bsp.save("a.h5", A := random_csr(2000, 500, 0.9))
    bsp.load("a.h5", to="cupy", threads=2)
    machine.pinned_bytes = 0
    tracemalloc.start()
    loaded = bsp.load("a.h5", to="cupy", threads=2)
    host_peak = tracemalloc.get_traced_memory()[1] - machine.used_bytes
    tracemalloc.stop()
    assert machine.pinned_bytes <= 5 * 8192
    assert host_peak < A.data.nbytes / 10
    assert_same(loaded.get(), A)


@pytest.mark.parametrize("missing", ["before reuse", "for the caller"])
def test_the_stand_in_notices_a_missing_wait(machine, tiny_blocks, monkeypatch, missing):
    bsp.save("a.h5", array := np.arange(200.0))
    if missing == "before reuse":
        monkeypatch.setattr(seam._Channel, "sent", lambda self: None)
    else:
        monkeypatch.setattr(fake_cupy.Stream, "wait_event", lambda self, event: None)
    assert not np.array_equal(bsp.load("a.h5", to="cupy").get(), array)


def test_what_is_missing_is_named(machine, monkeypatch):
    with pytest.raises(bsp.BinsparseError, match="no CUDA device 5"):
        bsp.load(write_raw(), to="cupy", device=5)
    machine.devices = 0
    with pytest.raises(bsp.BinsparseError, match="CuPy is installed, but there is no CUDA device"):
        bsp.load("raw.h5", to="cupy")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install 'cupy-cuda12x"):
        bsp.load("raw.h5", to="cupy")


@pytest.mark.gpu
def test_a_large_matrix_on_a_real_device():
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("no CUDA device")
    A = random_csr(5000, 4000, 0.5)
    for options in ({}, {"compression": "gzip", "index_dtype": "smallest"}):
        bsp.save("a.h5", A, **options)
        with cupy.cuda.Stream(non_blocking=True):
            assert_same((bsp.load("a.h5", to="cupy") @ cupy.ones(4000)).get(), A @ np.ones(4000))


@pytest.mark.gpu
def test_repeated_loads_do_not_grow_the_real_pool():
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("no CUDA device")
    bsp.save("a.h5", random_csr(), index_dtype="smallest")
    totals = set()
    for _ in range(20):
        bsp.load("a.h5", to="cupy", threads=1)
        totals.add(cupy.get_default_memory_pool().total_bytes())
    assert len(totals) <= 2

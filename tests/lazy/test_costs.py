"""The bytes that a job reads, and the memory that it takes, follow the entries that it touches."""

import io
import os
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
from support import assert_same, needs_posix, random_csr

import binsparse as bsp
from binsparse.runtime import call
from binsparse.runtime.limits import SIZES
from binsparse.storage.file_bytes import ScratchFile


class Counted(io.FileIO):
    count = 0

    def readinto(self, buffer):
        self.count += (size := super().readinto(buffer))
        return size


@pytest.fixture
def large(monkeypatch):
    """A file of 12 MB, which is copied in ten blocks."""
    monkeypatch.setattr(SIZES, "stream_bytes", 0)
    monkeypatch.setattr(SIZES, "block_entries", 100_000)
    bsp.save("a.h5", A := random_csr(2000, 1000, 0.5))
    return A


def peak_of(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_checksums_add_little_and_a_slice_reads_little(large):
    arrays = large.data.nbytes + large.indices.nbytes + large.indptr.nbytes
    assert os.path.getsize("a.h5") < 1.002 * arrays
    with Counted("a.h5") as file, bsp.open(file) as opened:
        X = opened["/"]
        assert file.count < 50_000
        assert_same(X[1000:1002], large[1000:1002])
        assert file.count < 200_000


@pytest.mark.parametrize("memory", [None, "4MB"])
@pytest.mark.parametrize("format", [None, "CSC", "COO"])
@pytest.mark.parametrize("target", ["b.h5", "b.h5ad", "b.tns", "b.mtx"])
def test_a_conversion_reads_its_source_once(large, target, format, memory):
    with Counted("a.h5") as file:
        bsp.convert(file, target, format=format, memory=memory)
        assert 0.99 < file.count / os.path.getsize("a.h5") < 1.1
    assert_same(bsp.load(target), large)


def test_a_wide_matrix_that_fits_does_not_spill(monkeypatch):
    monkeypatch.setattr(SIZES, "stream_bytes", 0)
    monkeypatch.setattr(ScratchFile, "append", None)
    A = scipy.sparse.random_array((10, 6_000_000), density=1e-4, format="csr", rng=0)
    bsp.save("a.h5", A)
    bsp.convert("a.h5", "b.h5", format="CSC", memory="128MB")
    assert (bsp.load("b.h5") != A).nnz == 0


def test_every_combination_of_two_lists_takes_no_dense_memory():
    bsp.save(
        "a.h5", A := scipy.sparse.random_array((2000, 4000), density=1e-3, format="csr", rng=0)
    )
    key, X = np.ix_(np.arange(2000)[::-2], np.arange(4000) // 2), bsp.concat(["a.h5"])
    assert peak_of(lambda: X[key]) < 5e6
    assert_same(X[key], A.toarray()[key])


def test_a_tall_matrix_is_read_in_bounded_batches():
    bsp.save("a.h5", scipy.sparse.coo_array(([1.0, 2.0], ([5, 10**9], [0, 1]))))
    batches = bsp.concat(["a.h5"]).batches(8)
    assert peak_of(lambda: next(batches)) < 1e8
    batches.close()


@pytest.mark.parametrize("target", ["b.libsvm", "b.csv", "b.tns", "b.h5"])
def test_one_long_row_is_written_in_parts(monkeypatch, target):
    for name in ("block_entries", "print_entries", "hdf5_chunk_items"):
        monkeypatch.setattr(SIZES, name, 5000)
    monkeypatch.setattr(SIZES, "read_bytes", 100_000)
    bsp.save("a.h5", A := scipy.sparse.csr_array(np.arange(1.0, 1_000_001)[np.newaxis]))
    bsp.save(target, A[:, :9])  # What it imports is no part of the peak.
    assert peak_of(lambda: bsp.convert("a.h5", target, memory="1MB", threads=1)) < 11e6
    assert_same(bsp.load(target), A)


@pytest.mark.parametrize("format", ["CSR", "CSC"])
def test_a_product_with_a_sparse_matrix_is_sparse(tiny_blocks, format):
    bsp.save("a.h5", A := random_csr(), format=format)
    product = bsp.concat(["a.h5"]) @ (P := random_csr(20, 4))
    assert scipy.sparse.issparse(product)
    assert_same(product, A @ P)


@needs_posix
def test_a_source_that_is_copied_over_in_place_is_refused():
    bsp.save("a.h5", A := random_csr())
    os.utime("a.h5", (0, 0))
    bsp.save("new.h5", 10 * A)
    assert_same((X := bsp.concat(["a.h5"]))[:1], A[:1])
    shutil.copyfile("new.h5", "a.h5")
    with pytest.raises(OSError, match="Replaced"):
        X[1:2]


def test_dense_sources_with_gaps_must_agree_on_the_fill():
    nan = bsp.Tensor(bsp.Dense(bsp.Element([1.0]), (1, 1)), fill_value=np.nan, labels=(None, ["a"]))
    zero = bsp.Tensor.from_array([[5.0]], labels=(None, ["b"]))
    with pytest.raises(bsp.ConversionError, match=r"its fill value is 0\.0, and that of"):
        bsp.concat([nan, zero], join="outer")


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_pointers_that_have_overflowed_are_refused(dtype):
    bsp.save("a.h5ad", scipy.sparse.csr_array(np.ones((100, 4))))
    with h5py.File("a.h5ad", "a") as file:
        file["X/indptr"] = file.pop("X/indptr")[()].astype(dtype)
    with pytest.raises(bsp.FormatError, match=r"^a\.h5ad.*'indptr': pointers decrease"):
        bsp.concat(["a.h5ad"])[70:72]


def test_dask_inside_a_visit_does_not_wait_for_ever(tiny_blocks, monkeypatch):
    pytest.importorskip("dask.array")
    monkeypatch.setattr(call, "H5PY_PATIENCE", 0.05)
    bsp.save("a.h5", A := random_csr())

    def visit(_):
        bsp.save("b.h5", array := bsp.load("a.h5", to="dask"))
        with pytest.raises(bsp.OptionError, match="compute after the visit"):
            array.compute()
        return True

    with h5py.File("other.h5", "w") as file:
        file["x"] = 1
        assert file.visit(visit)
    assert_same(bsp.load("b.h5"), A)

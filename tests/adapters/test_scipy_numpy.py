import copy
import os
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from support import DTYPES, assert_same, random_csr, read_raw, run_python

import binsparse as bsp


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_class(format, family):
    A = getattr(sp, f"{format}_{family}")(random_csr(12, 8))
    bsp.save("a.h5", A)
    loaded = bsp.load("a.h5")
    assert type(loaded) is {"csc": sp.csc_array, "coo": sp.coo_array}.get(format, sp.csr_array)
    assert loaded.has_canonical_format
    assert_same(loaded, A)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (sp.csr_array, (9,)),
        (sp.dok_array, (9,)),
        (sp.coo_array, (9,)),
        (sp.coo_array, (3, 2, 4, 2)),
    ],
)
def test_other_ranks(kind, shape):
    array = np.arange(np.prod(shape)).reshape(shape) % 3
    bsp.save("a.h5", kind(array))
    assert type(bsp.load("a.h5")) is sp.coo_array
    assert_same(bsp.load("a.h5"), array)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_types_and_explicit_zeros_come_back(dtype, index_dtype):
    A = random_csr(dtype=dtype)
    A.data[::3] = 0
    A.indices, A.indptr = A.indices.astype(index_dtype), A.indptr.astype(index_dtype)
    bsp.save("a.h5", A)
    loaded = bsp.load("a.h5")
    for part in ("data", "indices", "indptr"):
        assert_same(getattr(loaded, part), getattr(A, part))


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "bool", "int8"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_duplicates_are_summed_on_a_copy(request, format, dtype, kernels):
    if kernels:
        request.getfixturevalue("tiny_blocks")
    values, minor = np.array([1, 2, 3, -2, 5]).astype(dtype), [2, 0, 2, 0, 1]
    parts = (values, ([1, 0, 1, 0, 0], minor)) if format == "coo" else (values, minor, [0, 4, 5, 5])
    A = getattr(sp, f"{format}_array")(parts, shape=(3, 3))
    expected, before = A.copy(), copy.deepcopy(vars(A))
    expected.sum_duplicates()
    bsp.save("a.h5", A)
    np.testing.assert_equal(vars(A), before)
    assert_same(bsp.load("a.h5"), expected)
    assert bsp.load("a.h5").nnz == expected.nnz


def test_a_stale_canonical_flag_is_not_believed():
    A = random_csr(density=0.9)
    assert A.has_canonical_format
    A.indices[[0, 1]] = A.indices[[1, 0]]
    bsp.save("a.h5", A)
    assert bsp.validate("a.h5") == []
    assert_same(bsp.load("a.h5"), A)
    A.indices[0] = 20
    with pytest.raises(bsp.ConversionError, match=r"a\.h5: .*out of range"):
        bsp.save("a.h5", A)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_canonical_matrices_are_not_copied(format):
    A = random_csr(1000, 1000, 0.9).asformat(format)
    back = bsp.Tensor.from_array(A).to("scipy")
    for part in ("data", "indices", "indptr"):
        assert np.shares_memory(getattr(back, part), getattr(A, part))

    def peak(action):
        action()
        tracemalloc.start()
        action()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size / (A.data.nbytes + A.indices.nbytes)

    assert peak(lambda: bsp.save("a.h5", A, threads=2)) < 0.2
    assert peak(lambda: bsp.load("a.h5", threads=2)) < 1.2
    if hasattr(os, "preadv"):
        assert peak(lambda: bsp.load("a.h5", threads=2, mmap=True)) < 0.2


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(4, 6)[::2, ::-3],
        np.asfortranarray(np.arange(24).reshape(2, 3, 4)),
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.arange(6, dtype=">i4"),
        (np.arange(6) * 1j).astype(">c8")[::2],
        np.broadcast_to(3.0, (2, 2)),
        np.float32(2.5),
        np.zeros((0, 3)),
    ],
)
def test_dense_arrays_in_any_memory_order(array):
    bsp.save("a.h5", array)
    assert type(bsp.load("a.h5")) is np.ndarray
    assert_same(bsp.load("a.h5"), array.astype(array.dtype.newbyteorder("=")))


def test_big_endian_and_strided_sparse_parts():
    A = random_csr()
    odd = A.copy()
    odd.data, odd.indices = np.repeat(A.data, 2).astype(">f8")[::2], A.indices.astype(">i4")
    bsp.save("a.h5", odd)
    assert read_raw("a.h5")[1]["indices_1"].dtype == "<i4"
    assert_same(bsp.load("a.h5"), A)


def test_a_mask_is_not_dropped():
    with pytest.raises(bsp.ConversionError, match="mask"):
        bsp.save("a.h5", np.ma.array([1, 2], mask=[True, False]))


def test_column_ordered_coordinates_are_not_called_canonical():
    A = random_csr()
    bsp.save("a.h5", A, format="COOC")
    loaded = bsp.load("a.h5")
    assert not loaded.has_canonical_format
    assert_same(loaded.tocsr().indices, A.indices)


def test_heavy_imports_wait_until_they_are_needed():
    result = run_python(
        "import sys, binsparse, binsparse.cli\n"
        "def loaded(*names): return [name for name in names if name in sys.modules]\n"
        "binsparse.cli.main(['convert', '--help'], standalone_mode=False)\n"
        "assert not loaded('numpy', 'scipy', 'h5py'), 'help'\n"
        "import numpy; binsparse.save('a.h5', numpy.eye(2)); binsparse.load('a.h5')\n"
        "assert not loaded('scipy', 'torch', 'cupy', 'sparse', 'dask', 'zarr', 'fsspec')"
    )
    assert result.returncode == 0, result.stderr


def test_a_cast_to_the_float64_type_object_is_not_skipped(tiny_blocks):
    A = random_csr(dtype="float32")
    bsp.save("a.h5", A, dtype=np.dtype("float64"), threads=2)
    assert_same(bsp.load("a.h5"), A.astype("float64"))

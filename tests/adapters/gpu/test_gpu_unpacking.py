"""The kernels that unpack and check on the device. They need a real one."""

import gpu_rig
import h5py
import numpy as np
import pytest
import scipy.sparse
from support import assert_same

import binsparse as bsp
from binsparse.adapters import cupy as adapter
from binsparse.runtime.limits import SIZES

pytestmark = pytest.mark.gpu
CODECS = [None, "packed"]


@pytest.fixture
def verdicts(cupy, monkeypatch):
    """For each load, whether the device has done the checking."""
    if gpu_rig.is_active():
        pytest.skip("the stub runs no kernels")
    small = {"device_check_bytes": 0, "hdf5_chunk_items": 4096, "one_checksum_bytes": 4096}
    for name, size in (small | {"transfer_bytes": 1 << 16}).items():
        monkeypatch.setattr(SIZES, name, size)
    found, upload = [], adapter.upload_stored

    def spy(*arguments):
        found.append(bool(parts := upload(*arguments)))
        return parts

    monkeypatch.setattr(adapter, "upload_stored", spy)
    return found


def matrix(dtype="f4", width=3000, count=30_001):
    """Its rows are empty, short and long, and its values need every mode of the codec."""
    rng = np.random.default_rng(0)
    rows, columns = (rng.random(count) ** 4 * 500).astype(int), rng.integers(0, width, count)
    A = scipy.sparse.csr_array((np.ones(count, dtype), (rows, columns)), (520, width))
    A.data[:9000] = np.minimum(rng.zipf(1.7, 9000), 2**29) - 3
    A.data[9000:12_000] = rng.standard_normal(3000)
    A.data[12_000:15_000] = 1 + rng.integers(0, 9, 3000) * np.finfo(dtype).eps
    A.data[15_000:15_003] = -0.0, np.nan, np.inf
    return A


@pytest.mark.parametrize("compression", CODECS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [3000, 2**31 - 1, 2**33])
def test_every_bit_arrives(verdicts, compression, dtype, width):
    A, index_dtype = matrix(dtype, width), "i4" if width < 2**31 else "i8"
    for array in A, A.T:
        bsp.save("a.h5", array, compression=compression, index_dtype=index_dtype)
        loaded = bsp.load("a.h5", to="cupy")
        assert (loaded.format, loaded.shape) == (array.format, array.shape)
        assert loaded.data.get().tobytes() == A.data.tobytes()
        assert (loaded.indices.get() == A.indices).all() and (loaded.indptr.get() == A.indptr).all()
    assert verdicts == [True, True]


@pytest.mark.parametrize("compression", CODECS)
@pytest.mark.parametrize("name", ["indices_1", "values"])
def test_a_flipped_bit_is_never_delivered(verdicts, compression, name):
    bsp.save("a.h5", A := matrix(), compression=compression, index_dtype="i4")
    with h5py.File("a.h5") as file:
        dataset = file[name].id
        first = dataset.get_chunk_info(0).byte_offset if compression else dataset.get_offset()
        size = dataset.get_chunk_info(0).size if compression else dataset.get_storage_size()
    with open("a.h5", "rb") as file:
        good, refusals = file.read(), 0
    for offset in {*range(30), size - 1, *np.random.default_rng(0).integers(0, size, 90).tolist()}:
        data = bytearray(good)
        data[first + offset] ^= 1 << offset % 8
        with open("b.h5", "wb") as file:
            file.write(data)
        try:
            loaded = bsp.load("b.h5", to="cupy")
        except bsp.FormatError:
            refusals += 1
        else:
            assert loaded.data.get().tobytes() == A.data.tobytes()
            assert (loaded.indices.get() == A.indices).all()
    assert refusals > 100


@pytest.mark.parametrize("position", [0, 1, 2048, -1])
def test_a_bad_index_gets_the_hosts_verdict(verdicts, position):
    bsp.save("a.h5", A := matrix(), index_dtype="i4")
    for index in -1, A.shape[1]:
        with h5py.File("a.h5", "a") as file:
            file["indices_1"][position] = index
        with pytest.raises(bsp.FormatError, match=f"index {index} at position"):
            bsp.load("a.h5", to="cupy", check=False)
    assert verdicts == [False, False]


def test_unsorted_rows_are_left_to_the_host(verdicts):
    A = matrix()
    A.data[:] = np.arange(A.nnz)
    bsp.save("a.h5", A, index_dtype="i4")
    with h5py.File("a.h5", "a") as file:
        for name in "indices_1", "values":
            file[name][4:6] = file[name][4:6][::-1]
    assert_same(bsp.load("a.h5", to="cupy", check="structure").get(), A)
    assert verdicts == [False]

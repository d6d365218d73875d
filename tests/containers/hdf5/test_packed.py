import io
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.sparse
from support import assert_same

import binsparse as bsp
from binsparse import kernels
from binsparse.blocks.types import TYPES
from binsparse.runtime.limits import SIZES

needs_plugin = pytest.mark.skipif(not kernels.native, reason="the plugin is not compiled")


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(SIZES, "hdf5_chunk_items", 4096)
    monkeypatch.setattr(SIZES, "one_checksum_bytes", 4096)


def counts(dtype="f4"):
    rng = np.random.default_rng(0)
    dense = rng.geometric(0.5, (60, 2000)) * (rng.random((60, 2000)) < 0.15)
    return scipy.sparse.csr_array(dense.astype(dtype))


@pytest.mark.parametrize("dtype", sorted({str(dtype) for dtype in TYPES.values()} | {"c8", "c16"}))
def test_every_value_type_is_exact(dtype):
    bsp.save("a.h5", A := counts(dtype), compression="packed")
    assert_same(bsp.load("a.h5"), A)
    assert bsp.info("a.h5").arrays["values"].compression == "packed"
    assert bsp.validate("a.h5") == []


@pytest.mark.parametrize("format", ["CSR", "CSC", "DCSR", "COOR", "DMATR", "DMATC"])
@pytest.mark.parametrize("check", [True, "structure"])
def test_parts_of_every_layout(format, check):
    bsp.save("a.h5", A := counts(), format=format, compression="packed")
    with bsp.open("a.h5", check=check, to="numpy") as file:
        X, dense = file["/"], A.toarray()
        for key in 59, np.s_[13:15], [40, 3, 4, 59], np.s_[::7], np.s_[:, [5, 1999]], np.s_[20, 9]:
            assert np.array_equal(X[key], dense[key])
        for rows, block in X.batches(16, shuffle=True, seed=0):
            assert np.array_equal(block, dense[rows])


def test_every_way_to_write():
    A = counts()
    with bsp.writer("a.h5", shape=(None, 2000), dtype="f4", compression="packed") as out:
        for start in range(0, 60, 7):
            out.append(A[start : start + 7])
    bsp.convert("a.h5", "b.h5", format="CSC", compression="packed")
    bsp.save(buffer := io.BytesIO(), A, compression="packed")
    with bsp.open("c.h5", "w", compression="packed") as file:
        file["/"] = A
        assert_same(file["/"][10:30], A[10:30])
    for source in "a.h5", "b.h5", buffer, "c.h5":
        assert_same(bsp.load(source).tocsr(), A)


def test_counts_shrink_and_noise_hardly_grows():
    for values, most in (counts().data, 0.2), (np.random.default_rng(0).random(18_000), 1.02):
        bsp.save("a.h5", values, compression="packed")
        assert bsp.info("a.h5").arrays["values"].stored_bytes < most * values.nbytes


@pytest.mark.parametrize("name", ["a.zarr", "a.bsp.npz", "a.bspnpy", "a.h5ad", "a.mtx", "a.npz"])
def test_other_targets_refuse_it(name):
    if name == "a.zarr":
        pytest.importorskip("zarr")
    with pytest.raises(bsp.ConversionError, match=r"no packed compression; \.bsp\.h5 has"):
        bsp.save(name, counts(), compression="packed")
    assert not os.listdir()


def test_a_damaged_chunk_is_never_read_wrongly():
    bsp.save("a.h5", A := counts(), compression="packed")
    with h5py.File("a.h5") as file:
        chunk = file["indices_1"].id.get_chunk_info(1)
    with open("a.h5", "rb") as file:
        good, refusals = file.read(), []
    for offset in [*range(40), *range(40, chunk.size, 37)]:
        data = bytearray(good)
        data[chunk.byte_offset + offset] ^= 1 << offset % 8
        for key in np.s_[:], np.s_[14:26:2], np.s_[16:22]:
            try:
                with bsp.open(io.BytesIO(data)) as file:
                    assert_same(file["/"][key], A[key])
            except bsp.FormatError as error:
                refusals.append(str(error))
    assert len(refusals) > 250 and all("indices_1" in message for message in refusals)


def with_plugin(script):
    environment = os.environ | {"HDF5_PLUGIN_PATH": bsp.hdf5_plugin_path()}
    command = [sys.executable, "-c", f"import h5py, numpy as np\n{script}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@needs_plugin
def test_plain_h5py_reads_and_writes_it_with_the_plugin():
    bsp.save("a.h5", A := counts(), compression="packed")
    done = with_plugin("""
with h5py.File("a.h5") as old, h5py.File("b.h5", "w") as new:
    np.savez("arrays.npz", **{name: array[...] for name, array in old.items()})
    for name, rows in ("even", 4096), ("uneven", 3000):
        packed = {"compression": 47031, "compression_opts": (4, 1, rows)}
        new.create_dataset(name, data=old["values"], chunks=(rows,), **packed)
""")
    assert done.returncode == 0, done.stderr
    with np.load("arrays.npz") as arrays:
        parts = arrays["values"], arrays["indices_1"], arrays["pointers_to_1"]
    assert_same(scipy.sparse.csr_array(parts, A.shape), A)
    with bsp.open("b.h5") as file:
        for name in "even", "uneven":
            assert bsp.info("b.h5", group=name).dtype == A.dtype
            assert np.array_equal(file[name][2990:9000], A.data[2990:9000])
    assert os.path.getsize("b.h5") < A.data.nbytes


@needs_plugin
def test_the_plugin_refuses_a_chunk_of_the_wrong_size():
    bsp.save("a.h5", counts(), compression="packed")
    with h5py.File("a.h5", "a") as file:
        _, short = file["pointers_to_1"].id.read_direct_chunk((0,))
        file["values"].id.write_direct_chunk((0,), short)
    assert "OSError" in with_plugin("h5py.File('a.h5')['values'][:10]").stderr

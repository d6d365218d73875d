"""Zstandard, with and without HDF5's plugin for it."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import zstandard
from click.testing import CliRunner
from support import assert_same, random_csr, read_raw, run_python

import binsparse as bsp
from binsparse.cli import main
from binsparse.containers.hdf5 import zstd


def test_no_plugin_is_needed_for_any_way_in_or_out():
    result = run_python("""
import os, sys; sys.modules["hdf5plugin"], os.environ["HDF5_PLUGIN_PATH"] = None, "nowhere"
import io, h5py, scipy.sparse, binsparse as bsp
A = scipy.sparse.random_array((900, 700), density=0.5, format="csr", rng=0)
def same(got): assert (got != A).nnz == 0
bsp.save("a.h5", A, compression="zstd"); same(bsp.load("a.h5"))
bsp.save(buffer := io.BytesIO(), A, compression="zstd"); same(bsp.load(buffer))
with bsp.open("a.h5", "a", compression="zstd") as file:
    file["B"] = file["/"]; same(file["B"][:])
with h5py.File("b.h5", "w", userblock_size=512) as file:
    with bsp.writer(file, shape=(None, 700), dtype="f8", compression="zstd") as out:
        out.append(A[:9]); out.append(A[9:])
    same(bsp.load(file))
same(bsp.load("b.h5"))
values = bsp.info("b.h5").arrays["values"]
print(h5py.h5z.filter_avail(32015), bsp.validate("a.h5"), values.compression)
""")
    assert result.stdout == "False [] zstd\n", result.stderr


@pytest.mark.parametrize("shuffle", [False, True])
def test_h5py_reads_ours_and_we_read_its_on_the_fast_path(tiny_blocks, monkeypatch, shuffle):
    plugin = pytest.importorskip("hdf5plugin")
    bsp.save("a.h5", A := random_csr(), compression="zstd")
    assert_same(read_raw("a.h5")[1]["values"], A.data)
    with h5py.File("b.h5", "w") as file:
        file.create_dataset("x", data=A.data, chunks=(17,), shuffle=shuffle, **plugin.Zstd())
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    assert_same(bsp.load("b.h5", group="x"), A.data)


FRAME = zstandard.ZstdCompressor(write_checksum=True).compress(bytes(range(100)))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (zstandard.compress(bytes(99)), "fewer than 100"),
        (zstandard.compress(bytes(10**7)), "more than 100"),
        (FRAME[:50], "fewer than 100"),
        (FRAME[:50] + b"!" + FRAME[51:], "damaged.*checksum"),
        (b"", "fewer than 100"),
    ],
)
def test_a_bad_frame_is_explained(frame, message):
    with pytest.raises(bsp.FormatError, match=message):
        zstd.decode(np.frombuffer(frame, np.uint8), 100)


def test_zarr_has_its_own_codec_and_the_others_refuse():
    pytest.importorskip("zarr")
    bsp.save("a.mtx", A := random_csr())
    assert CliRunner().invoke(main, "convert a.mtx a.zarr --compression zstd").exit_code == 0
    assert bsp.info("a.zarr").arrays["values"].compression == "zstd"
    assert_same(bsp.load("a.zarr"), A)
    for name in ("b.bsp.npz", "b.bspnpy", "b.npz", "b.mat", "b.mtx.gz"):
        with pytest.raises(bsp.ConversionError, match=f"^{name}: .*compression"):
            bsp.save(name, A, compression="zstd")
        assert not Path(name).exists()

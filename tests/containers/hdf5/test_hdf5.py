"""The threaded HDF5 paths, with plain h5py as the oracle."""

import io
import json
import os
import re
import tracemalloc
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support import (
    RAW_MATRIX,
    assert_same,
    needs_posix,
    random_csr,
    read_raw,
    rngs,
    run_python,
    write_raw,
)

import binsparse as bsp
from binsparse.blocks.checksums import crc32
from binsparse.containers.hdf5 import gzip, zstd
from binsparse.kernels.arrays import unshuffle
from binsparse.runtime.limits import SIZES
from binsparse.storage import file_bytes
from binsparse.storage.file_bytes import DescriptorBytes

needs_preadv = pytest.mark.skipif(not hasattr(os, "preadv"), reason="no positional reads")
LAYOUTS = [
    {},
    {"chunks": (7,)},
    {"chunks": (7,), "shuffle": True},
    {"chunks": (7,), "compression": "gzip"},
    {"chunks": (16,), "compression": "gzip", "shuffle": True},
    {"chunks": (999,), "maxshape": (None,), "compression": 9, "shuffle": True},
    {"chunks": (7,), "compression": "gzip", "fletcher32": True},
    {"chunks": (7,), "compression": "lzf"},
]


def write_with_h5py(A, order="<", file_options=None, **layout):
    arrays = {"pointers_to_1": A.indptr, "indices_1": A.indices, "values": A.data}
    with h5py.File("a.h5", "w", **(file_options or {})) as file:
        file.attrs["binsparse"] = json.dumps({"binsparse": bsp.Tensor.from_array(A).descriptor})
        for name, array in arrays.items():
            file.create_dataset(name, data=array.astype(array.dtype.newbyteorder(order)), **layout)


@pytest.mark.parametrize("file_options", [{}, {"userblock_size": 512}, {"libver": "latest"}])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_every_storage_layout(tiny_blocks, layout, order, file_options):
    A = random_csr()
    write_with_h5py(A, order, file_options, **layout)
    for options in ({"threads": 1}, {"threads": 3}, {"mmap": True}, {"check": False}):
        assert_same(bsp.load("a.h5", **options), A)
    assert_same(bsp.load(io.BytesIO(Path("a.h5").read_bytes())), A)
    with bsp.open("a.h5") as file:
        assert_same(file["/"][[1, 2, 17, 29]], A[[1, 2, 17, 29]])


@needs_preadv
@pytest.mark.parametrize("layout", [LAYOUTS[n] for n in (0, 1, 3, 4, 5)], ids=str)
def test_usual_layouts_do_not_go_through_h5py(monkeypatch, layout):
    A = random_csr()
    write_with_h5py(A, **layout)
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    assert_same(bsp.load("a.h5"), A)


def test_without_positional_reads(monkeypatch, path):
    monkeypatch.delattr(os, "preadv", raising=False)
    monkeypatch.delattr(os, "pread", raising=False)
    A = random_csr()
    bsp.save(path, A)
    assert_same(bsp.load(path, mmap=True), A)
    with bsp.open(path) as file:
        assert_same(file["/"][::3], A[::3])


@needs_preadv
def test_short_reads_are_continued(monkeypatch):
    preadv = os.preadv
    monkeypatch.setattr(os, "preadv", lambda fd, out, at: preadv(fd, [out[0][:11]], at))
    monkeypatch.setattr(file_bytes, "LONGEST_READ", 13)
    bsp.save("a.h5", random_csr())
    assert_same(bsp.load("a.h5"), random_csr())


@pytest.mark.parametrize("file_options", [{}, {"userblock_size": 512}])
def test_unwritten_storage_and_skipped_filters(file_options):
    with h5py.File("a.h5", "w", **file_options) as file:
        file.create_dataset("never", (5,), "f8", fillvalue=3)
        options = {"chunks": (4,), "compression": "gzip", "shuffle": True, "fillvalue": 9}
        dataset = file.create_dataset("partly", (18,), "<i4", **options)
        items = np.arange(4, dtype="<i4")
        dataset.id.write_direct_chunk((0,), zlib.compress(items), filter_mask=1)
        dataset.id.write_direct_chunk((4,), items.view("u1").reshape(4, 4).T.copy(), filter_mask=2)
        dataset.id.write_direct_chunk((12,), items, filter_mask=3)
    assert bsp.load("a.h5", group="never").tolist() == [3] * 5
    expected = [0, 1, 2, 3] * 2 + [9] * 4 + [0, 1, 2, 3, 9, 9]
    assert bsp.load("a.h5", group="partly").tolist() == expected


def test_filters_in_another_order_and_integers_of_odd_precision():
    items = np.arange(-50, 50, dtype="<i4")
    with h5py.File("a.h5", "w") as file:
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((32,))
        properties.set_deflate(1)
        properties.set_shuffle()
        file.create_dataset("reversed", data=items, dcpl=properties)
        padded = h5py.h5t.STD_I32LE.copy()
        padded.set_precision(12)
        padded.set_offset(4)
        space = h5py.h5s.create_simple(items.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"padded", padded, space))[:] = items
    for loaded in bsp.load("a.h5").values():
        assert_same(loaded, items)


@given(
    rng=rngs,
    dtype=st.sampled_from(["u1", "u2", "u4", "u8", "f4", "f8"]),
    chunk=st.sampled_from([1, 5, 9000, 70_000]),
)
def test_codec_equals_plain_shuffle_and_zlib(either_kernels, rng, dtype, chunk):
    width, count = np.dtype(dtype).itemsize, int(rng.integers(1, 4))
    tops = rng.choice([1, 1, 4, 256], width)  # Planes of one value, of few, and of noise.
    raw = rng.integers(0, tops, (count * chunk + 1, width), np.uint8)
    raw |= rng.choice([0, 7, 255], width).astype(np.uint8) * (tops == 1)
    raw[rng.integers(len(raw)), rng.integers(width)] ^= 1  # Where no sample looks.
    items = raw[:-1].ravel().view(dtype).reshape(count, chunk)
    expected = raw[:-1].reshape(count, chunk, width).transpose(0, 2, 1)
    for codec, plainly in ((gzip, zlib.decompress), (zstd, zstandard.decompress)):
        for number, stream in enumerate(codec.encode(items, 1)):
            assert plainly(stream) == expected[number].tobytes()
            planes = codec.decode(np.frombuffer(stream, np.uint8), chunk * width)
            unshuffle(planes, out := np.full(chunk, 77, dtype))
            assert out.tobytes() == items[number].tobytes()


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (zlib.compress(bytes(99)), "holds 99 bytes, not 100"),
        (zlib.compress(bytes(101)), "inflates past its size"),
        (zlib.compress(bytes(100))[:-3], "ends early"),
        (zlib.compress(bytes(100))[:-1] + b"!", "incorrect data check"),
        (b"", "ends early"),
    ],
)
def test_a_bad_chunk_is_explained(stream, message):
    with pytest.raises(bsp.BinsparseError, match=message):
        gzip.decode(np.frombuffer(stream, np.uint8), 100)


@pytest.mark.parametrize("size", [0, 7, 100_001])
def test_crc_equals_zlibs(either_kernels, size):
    items = np.arange(2 * size, dtype=">i4")[::2]
    assert crc32(items, 2**32 - 5) == zlib.crc32(items.astype("<i4"), 2**32 - 5)


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_chunks_and_their_order_do_not_depend_on_the_threads(monkeypatch, compression):
    def chunks(threads):
        bsp.save("a.h5", A, compression=compression, threads=threads)
        assert_same(bsp.load("a.h5"), A)
        with h5py.File("a.h5") as file:
            for dataset in (member.id for member in file.values() if member.chunks):
                places = [dataset.get_chunk_info(n) for n in range(dataset.get_num_chunks())]
                for place in sorted(places, key=lambda place: place.byte_offset):
                    data = dataset.read_direct_chunk(place.chunk_offset)[1]
                    # ISA-L's choice of matches now and then depends on its compressor's address.
                    yield (
                        place.chunk_offset,
                        zlib.decompress(data) if compression == "gzip" else data,
                    )

    monkeypatch.setattr(SIZES, "hdf5_chunk_items", 9000)
    monkeypatch.setattr(SIZES, "compress_bytes", 80_000)
    A = random_csr(900, 700, 0.5)
    assert list(chunks(1)) == list(chunks(5))


@pytest.mark.parametrize("format", ["CSR", "COO", "CSF"])
@pytest.mark.parametrize("dtype", ["float32", "bool", "complex64"])
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_a_file_on_a_cold_disk_is_read_and_checked_alike(
    tiny_blocks, monkeypatch, format, dtype, index_dtype
):
    monkeypatch.setattr(DescriptorBytes, "waits_for_disk", lambda *_: True)
    monkeypatch.setattr(SIZES, "cold_read_bytes", 100)
    bsp.save("a.h5", A := random_csr(30, 40, 0.3).astype(dtype), format=format, index_dtype="int32")
    assert_same(bsp.load("a.h5", index_dtype=index_dtype), A)
    with h5py.File("a.h5", "r+") as file:
        file["values"][50] = 0
    with pytest.raises(bsp.FormatError, match="'values' fails its checksum"):
        bsp.load("a.h5")
    with h5py.File("a.h5", "r+") as file:
        file["indices_1"][50] = 40
    with pytest.raises(bsp.FormatError, match="index 40 at position 50 is out of range"):
        bsp.load("a.h5", check="structure")


def test_large_arrays_are_read_in_place_on_a_page():
    bsp.save("a.h5", A := random_csr(900, 700, 0.5))
    loaded = bsp.load("a.h5")
    assert loaded.data.ctypes.data % 4096 == loaded.indices.ctypes.data % 4096 == 0
    assert_same(loaded, A)


def test_the_default_form():
    A = random_csr(300, 300, 0.5)
    bsp.save("a.h5", A)
    assert read_raw("a.h5")[0]["binsparse"] == {
        "version": "0.1.0",
        "format": "CSR",
        "shape": [300, 300],
        "number_of_stored_values": A.nnz,
        "data_types": {"pointers_to_1": "int32", "indices_1": "int32", "values": "float64"},
    }
    with h5py.File("a.h5") as file:
        attribute = file.attrs.get_id("binsparse")
        assert (attribute.shape, attribute.get_type().is_variable_str()) == ((), False)
        assert (
            file["values"].id.get_offset() % 4096 == file["indices_1"].id.get_offset() % 4096 == 0
        )
    bsp.save("a.h5", A, compression="gzip")
    with h5py.File("a.h5") as file:
        assert (file["values"].compression, file["values"].shuffle) == ("gzip", True)
        assert_same(file["values"][()], A.data)


def test_the_same_tensor_gives_the_same_bytes(tiny_blocks):
    for threads in (1, 4):
        bsp.save(f"{threads}.h5", random_csr(), compression="gzip", threads=threads)
    assert Path("1.h5").read_bytes() == Path("4.h5").read_bytes()


@needs_preadv
def test_a_mapping_is_copy_on_write_and_outlives_its_file():
    A = random_csr(300, 300, 0.5)
    bsp.save("a.h5", A)
    mapped = bsp.load("a.h5", mmap=True, max_bytes=10_000)
    mapped.data[0] = -1
    assert_same(bsp.load("a.h5"), A)
    bsp.save("a.h5", mapped)
    bsp.save("b.h5", bsp.load("a.h5", mmap=True))
    bsp.save("a.h5", np.zeros(1))
    A.data[0] = -1
    assert_same(mapped, A)
    assert_same(bsp.load("b.h5"), A)


def test_groups_are_added_and_replaced(path):
    A, B = random_csr(), random_csr(seed=1)
    bsp.save(path, A)
    bsp.save(path, A, group="x/y")
    bsp.save(path, B, group="/x/y/", format="COO")
    bsp.save(path, A, group="x/z")
    assert_same(bsp.load(path), A)
    bsp.save(path, B, group="/", format="DCSC")
    assert_same(bsp.load(path), B)
    assert_same(bsp.load(path, group="x/y"), B)
    assert list(bsp.load(path, group="x")) == ["y", "z"]
    assert bsp.validate(path) == []
    with pytest.raises(bsp.BinsparseError, match=r"group 'x': there is no 'q'; there is 'y', 'z'"):
        bsp.load(path, group="x/q")
    for name in ("values", "indices_7/a"):
        with pytest.raises(bsp.ConversionError, match="collides"):
            bsp.save(path, A, group=name)


def test_a_tensor_lives_inside_the_callers_file():
    A = random_csr()
    with h5py.File("a.h5", "w") as file:
        file["theirs/values"] = [1, 2]
        bsp.save(file, A, group="m")
        bsp.save(file["m"], A.tocoo())
        assert sorted(file["m"]) == ["indices_0", "indices_1", "values"]
        assert_same(bsp.load(file["m"]), A)
        with pytest.raises(bsp.ConversionError, match="'values' collides"):
            bsp.save(file["theirs"], A)
        with pytest.raises(RuntimeError, match="stop"):  # noqa: PT012
            with bsp.writer(file, group="m", shape=(None, 20), dtype=float) as out:
                out.append(A[:3])
                raise RuntimeError("stop")
        assert list(file) == ["m", "theirs"]
    with h5py.File("a.h5") as file:
        assert_same(bsp.load(file, group="m"), A)
        assert file["theirs/values"][1] == 2
        with pytest.raises(bsp.BinsparseError, match="reading only"):
            bsp.save(file, A)


@pytest.mark.parametrize("driver", ["core", "stdio"])
def test_the_callers_file_under_another_driver(driver):
    with h5py.File(write_raw(), driver=driver) as file:
        assert_same(bsp.load(file), RAW_MATRIX)


def test_file_objects():
    A, buffer = random_csr(), io.BytesIO()
    bsp.save(buffer, A)
    assert_same(bsp.load(buffer), A)
    bsp.save(buffer, A.T, group="t")
    buffer.seek(0)
    assert_same(bsp.load(buffer, group="t"), A.T)
    with open(write_raw(), "rb") as file:
        assert_same(bsp.load(file), RAW_MATRIX)
        assert not file.closed


def test_a_group_inside_netcdf():
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset("a.nc", "w") as file:
        file.createDimension("time", 2)
        file.createVariable("time", "f8", ("time",))[:] = [1, 2]
        theirs = file.createGroup("theirs")
        header, arrays = read_raw(write_raw())
        theirs.binsparse = json.dumps(header)
        for name, array in arrays.items():
            theirs.createDimension(f"{name}_size", array.size)
            theirs.createVariable(name, array.dtype, (f"{name}_size",), zlib=True)[:] = array
    assert_same(bsp.load("a.nc", group="theirs"), RAW_MATRIX)
    A = random_csr()
    for name in ("a.nc", "new.nc"):
        bsp.save(name, A, group="ours", compression="gzip")
        with netcdf.Dataset(name, "a") as file:
            file.title = "still writable"
            assert json.loads(file["ours"].binsparse)["binsparse"]["format"] == "CSR"
            np.testing.assert_array_equal(file["ours/values"][:], A.data)
        assert_same(bsp.load(name, group="ours"), A)


def test_a_tensor_lives_inside_the_callers_zarr_group():
    zarr = pytest.importorskip("zarr")
    for zarr_format in (2, 3):
        group = zarr.open_group(f"{zarr_format}.zarr", mode="w", zarr_format=zarr_format)
        bsp.save(group, random_csr(), group="m", compression="gzip")
        assert group["m"].attrs["binsparse"]["binsparse"]["format"] == "CSR"
        assert_same(bsp.load(group["m"]), random_csr())
        assert_same(bsp.load(f"{zarr_format}.zarr", group="m"), random_csr())


def test_a_save_to_a_file_object_is_never_lost():
    buffer = io.BytesIO()
    bsp.save(buffer, random_csr())
    with pytest.raises(bsp.BinsparseError, match="rewind"):
        bsp.save(buffer, np.ones(1))
    bsp.load(buffer)
    bsp.save(buffer, np.ones(1))
    bsp.save("a.h5", np.ones(1))
    assert buffer.getvalue() == Path("a.h5").read_bytes()
    for mode in ("rb", "a+b"):
        with open("a.h5", mode) as file, pytest.raises(bsp.BinsparseError, match="file object"):
            bsp.save(file, np.ones(1), group="x")


@needs_posix
@pytest.mark.parametrize("error", [BlockingIOError(), OSError(95, "Operation not supported")])
def test_an_uncached_file_is_read_straight_through(tiny_blocks, monkeypatch, error):
    bsp.save("a.h5", array := np.arange(500.0))
    offsets, preadv = [], os.preadv

    def uncached(descriptor, buffers, offset, *flags):
        if flags:
            raise error
        offsets.append(offset)
        return preadv(descriptor, buffers, offset)

    monkeypatch.setattr(os, "preadv", uncached)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert_same(bsp.load("a.h5"), array)
    assert (offsets == sorted(offsets)) == isinstance(error, BlockingIOError)


def test_a_chunk_far_larger_than_its_array_is_held_once():
    packing = {"chunks": (1 << 20,), "maxshape": (None,), "compression": 1, "shuffle": True}
    bsp.load(write_raw(dataset_options=packing))
    tracemalloc.start()
    assert_same(bsp.load("raw.h5"), RAW_MATRIX)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * (8 << 20)


def test_long_attrs_in_a_file_that_h5py_made():
    A, attrs = random_csr(), {"note": "x" * 70_000}
    with h5py.File("a.h5", "w") as file:
        bsp.save(file, A)
        bsp.save(file, A, group="inner/most", attrs=attrs)
        for value in (A * 2, {"text": attrs["note"]}):
            with pytest.raises(bsp.ConversionError, match=r"64 kB.*group="):
                bsp.save(file, value, attrs=attrs)
    with pytest.raises(bsp.ConversionError, match=r"^a\.h5.*64 kB.*group="):
        bsp.save("a.h5", A * 2, group="/", attrs=attrs)
    assert_same(bsp.load("a.h5"), A)
    assert bsp.info("a.h5", group="inner/most").attrs == attrs
    assert bsp.validate("a.h5") == []


@pytest.mark.parametrize("swmr", [True, False])
def test_a_file_under_another_programs_writer_is_said_to_be_in_use(swmr):
    with h5py.File("a.h5", "w", libver="latest") as file:
        bsp.save(file, random_csr())
    with h5py.File("a.h5", "r+", libver="latest") as file:
        if swmr:
            file.swmr_mode = True
        result = run_python("import binsparse; binsparse.load('a.h5')")
    assert re.search(r"Error: \[Errno \d+\] In use.*'a.h5'\n$", result.stderr), result.stderr


def test_a_file_that_is_open_here_without_locking_is_said_to_be_in_use():
    bsp.save("a.h5", A := random_csr())
    with h5py.File("a.h5", locking=False) as file:
        with pytest.raises(OSError, match=r"In use.*pass the open h5py file.*a\.h5"):
            bsp.load("a.h5")
        assert_same(bsp.load(file), A)


def test_a_file_under_a_swmr_writer_is_not_replaced():
    with h5py.File("a.h5", "w", libver="latest") as file:
        file["x"], file.swmr_mode = [1], True
        with pytest.raises(OSError, match=r"SWMR writer|Open for writing"):
            bsp.save("a.h5", random_csr())
    bsp.save("a.h5", random_csr())


def test_bytes_that_are_not_text_do_not_stop_a_load():
    bsp.save("a.h5", {"x": 1})
    with h5py.File("a.h5", "r+") as file:
        file["odd"] = np.array(["é".encode(), b"\xff"])
    assert bsp.load("a.h5")["odd"].tolist() == ["é".encode(), b"\xff"]


def test_plain_chunks_that_adjoin_are_apart_or_are_absent():
    expected = np.arange(100.0)
    expected[40:60] = expected[90:] = 0
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", (100,), "f8", chunks=(5,))
        for span in (slice(60, 90), slice(10, 40), slice(0, 10)):
            dataset[span] = expected[span]
            file.flush()
    with bsp.open("a.h5") as file:
        for start, stop in ((0, 100), (7, 33), (38, 61), (42, 43), (88, 99)):
            assert_same(file["x"][start:stop], expected[start:stop])

"""Every stored byte is under a checksum, which is verified before the byte is believed."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from support import assert_same, flip_in, random_csr, read_raw

import binsparse as bsp
from binsparse.cli import main
from binsparse.containers.hdf5 import writing

ODD_BYTES = np.array([0, 255, 1, 2], "u1")
TRUTH = np.array([False, True, True, True])


def test_booleans_of_any_byte_are_stored_as_0_and_1(tiny_blocks, path):
    odd = ODD_BYTES.copy()
    bsp.save(path, odd.view(bool))
    assert_same(bsp.load(path), TRUTH)
    assert bsp.validate(path) == []
    assert_same(odd, ODD_BYTES)
    A = scipy.sparse.csr_array((odd[1:].view(bool), [0, 1, 2], [0, 3]))
    for options in ({"threads": 2}, {"iso": True}):
        bsp.save(path, A, **options)
        assert_same(bsp.load(path).data, TRUTH[1:])
        assert bsp.validate(path) == []


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "?"])
def test_another_programs_booleans_are_summed_as_stored(dtype, mmap):
    bsp.save("a.h5", TRUTH)
    header = read_raw("a.h5")[0]
    header["binsparse"] |= {"fill": True, "data_types": {"values": "bint8", "fill_value": "bint8"}}
    arrays = {"values": ODD_BYTES.view(dtype), "fill_value": ODD_BYTES[1:2].view(dtype)}
    np.savez("a.bsp.npz", binsparse=json.dumps(header), **arrays)
    tensor = bsp.load("a.bsp.npz", to="tensor", mmap=mmap)
    assert_same(tensor, TRUTH)
    assert tensor.fill_value.tobytes() == b"\1"


def test_big_endian_arrays_are_summed_as_stored():
    np.savez("a.npz", x=np.array([1.5, 1234.5], ">f8"))
    assert bsp.load("a.npz")["x"].tolist() == [1.5, 1234.5]
    flip_in("a.npz", np.array(1234.5, ">f8").tobytes())
    with pytest.raises(bsp.FormatError, match="'x' fails its checksum"):
        bsp.load("a.npz")
    assert bsp.load("a.npz", check="structure")["x"][1] != 1234.5


def test_spare_room_does_not_switch_the_checksum_off():
    parts = {"data": [1.5, 2.5, 9], "indices": [0, 1, 0], "indptr": [0, 2], "shape": [1, 2]}
    np.savez("a.npz", format="csr", **parts)
    assert_same(bsp.load("a.npz"), [[1.5, 2.5]])
    flip_in("a.npz", np.float64(2.5).tobytes())
    with pytest.raises(bsp.FormatError, match="'data'"):
        bsp.load("a.npz")


READS_OF_EVERYTHING = {
    "all rows": lambda X: X[:],
    "blocks": lambda X: list(X.blocks()),
    "row by row": lambda X: [X[row] for row in range(len(X))],
    "a column": lambda X: X[:, 3],
}


@pytest.mark.parametrize("read", READS_OF_EVERYTHING.values(), ids=READS_OF_EVERYTHING)
@pytest.mark.parametrize("format", ["CSR", "COO", "DMAT"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_slices_that_add_up_to_the_whole_verify_it(tiny_blocks, read, format, dtype):
    A = random_csr(dtype=dtype)
    A.data[5] = 1234.5
    bsp.save("a.h5", A, format=format)
    with bsp.open("a.h5") as file:
        read(file["/"])
    flip_in("a.h5", np.float64(1234.5).tobytes())
    with bsp.open("a.h5") as file:
        for _ in range(2):
            with pytest.raises(bsp.FormatError, match="'values' fails its checksum"):
                read(file["/"])


def test_every_call_that_the_message_names_can_skip_the_checksums(tiny_blocks):
    bsp.save("a.h5", np.array([1.0, 1234.5]))
    flip_in("a.h5", np.float64(1234.5).tobytes())
    with pytest.raises(bsp.FormatError, match='load, open and convert read it with check="struc'):
        bsp.convert("a.h5", "b.h5")
    edited = bsp.load("a.h5", check="structure")
    assert edited[1] != 1234.5
    bsp.convert("a.h5", "b.h5", check="structure")
    assert CliRunner().invoke(main, "convert a.h5 c.h5 --check structure").exit_code == 0
    with bsp.open("a.h5", check="structure") as file:
        lazy = pickle.loads(pickle.dumps(file["/"]))
        for array in (bsp.load("b.h5"), bsp.load("c.h5"), file["/"].read(), lazy[:]):
            assert_same(array, edited)


def test_the_advice_over_max_bytes_suits_every_call():
    bsp.save("a.h5", random_csr())
    with bsp.open("a.h5", max_bytes=100) as file:
        for call in (file["/"].read, lambda: bsp.convert("a.h5", "b.h5", max_bytes=100)):
            with pytest.raises(bsp.LimitError, match="read slices") as caught:
                call()
            assert "mmap" not in str(caught.value)


NAMES = np.array(["BRCA1", "é", ""])


@pytest.mark.filterwarnings("ignore:The data type .* does not have a Zarr V3 specification")
@pytest.mark.parametrize("dtype", ["U", "O", "T", "S"])
def test_a_flipped_bit_in_a_string(path, dtype):
    names = NAMES[:1].astype(dtype)
    bsp.save(path, {"names": names})
    if path.endswith(".zarr"):  # Its chunks are compressed, and a lost one reads as empty.
        shutil.rmtree(f"{path}/names/c")
    else:
        flip_in(
            path, "BRCA1".encode("utf-32-le" if "np" in path and dtype != "S" else "ascii")[:5], 2
        )
    with pytest.raises(bsp.FormatError, match=r"'names'.*(checksum|CRC)"):
        bsp.load(path)
    assert "'names'" in bsp.validate(path)[0]


def test_strings_keep_out_of_hdf5s_heap(monkeypatch):
    bsp.save("a.h5", {"names": NAMES})
    assert b"GCOL" not in Path("a.h5").read_bytes()
    with h5py.File("a.h5") as file:
        assert file["names"].asstr()[()].tolist() == NAMES.tolist()
    monkeypatch.setattr(writing, "ALWAYS_PADDED_BYTES", 0)
    uneven = np.array(["x" * 100_000, *["y"] * 100], object)
    bsp.save("a.h5", {"names": uneven})
    assert Path("a.h5").stat().st_size < 200_000
    assert bsp.load("a.h5")["names"].tolist() == uneven.tolist()
    flip_in("a.h5", b"xxxx")
    with pytest.raises(bsp.FormatError, match="'names' fails its checksum"):
        bsp.load("a.h5")


def test_a_flipped_bit_does_not_turn_a_triangle_into_the_matrix(path):
    A = random_csr(9, 9) + random_csr(9, 9).T
    bsp.save(path, A, structure="symmetric")
    flip_in(path, "structure".encode("utf-32-le")[:-3] if "npz" in path else b"structure")
    for call in (bsp.load, bsp.info):
        with pytest.raises(bsp.FormatError, match=f"^{path}"):
            call(path)


@pytest.mark.parametrize("where", ["a long header", "the caller's file", "h5py's root"])
def test_headers_that_hdf5s_own_checksums_miss(where):
    attrs = {"note": "BRCA1", "padding": "x" * 70_000 * (where == "a long header")}
    if where == "a long header":
        bsp.save("a.h5", TRUTH, attrs=attrs)
    else:
        with h5py.File("a.h5", "w") as file:
            if where == "the caller's file":
                bsp.save(file, TRUTH, attrs=attrs)
        if where == "h5py's root":
            bsp.save("a.h5", TRUTH, attrs=attrs, group="/")
    Path("a.h5").write_bytes(Path("a.h5").read_bytes().replace(b"BRCA1", b"BRCA3"))
    with pytest.raises(bsp.FormatError, match="the descriptor fails its checksum"):
        bsp.load("a.h5")
    assert bsp.load("a.h5", to="tensor", check="structure").attrs["note"] == "BRCA3"


def test_numpy_reads_the_arrays_of_a_bspnpy():
    bsp.save("a.bspnpy", A := random_csr())
    for mode in (None, "r"):
        assert_same(np.load("a.bspnpy/values.npy", mode), A.data)
    np.save("a.bspnpy/values.npy", A.data * 2)
    assert_same(bsp.load("a.bspnpy"), A * 2)


def test_another_tool_may_add_to_an_npz():
    bsp.save("a.bsp.npz", {"x": 1})
    with zipfile.ZipFile("a.bsp.npz", "a") as archive, archive.open("y.npy", "w") as member:
        np.save(member, TRUTH)
    assert_same(bsp.load("a.bsp.npz")["y"], TRUTH)

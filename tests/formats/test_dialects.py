"""Each writer's quirks, rebuilt here in a small file; and what we write for Finch."""

import itertools
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from support import RAW_MATRIX, assert_same, random_csr, read_raw, write_raw
from support.dialects import (
    CSR,
    FILL,
    FINCH,
    POINTERS,
    V01,
    VALUES,
    WRITERS,
    write,
)

import binsparse as bsp
from binsparse.cli import main


@pytest.mark.parametrize(("dialect", "writer"), WRITERS)
def test_each_writer_is_recognised_and_leaves_no_trace(dialect, writer):
    writer()
    assert bsp.info("a.h5").dialect == dialect
    assert_same(bsp.load("a.h5"), RAW_MATRIX)
    assert bool(bsp.validate("a.h5")) == (dialect not in ("c-2026", "c-2024", "pypi"))
    bsp.convert("a.h5", "b.h5")
    found = bsp.info("b.h5")
    assert (found.dialect, found.version, bsp.validate("b.h5")) == ("standard", "0.1.0", [])
    assert found.attrs == (FINCH["attrs"] if "finch" in dialect else {})
    assert_same(bsp.load("b.h5"), RAW_MATRIX)


def test_c_vectors_and_missing_empty_arrays():
    empty = {"version": "0.1", "format": "CVEC", "shape": [5, 1], "number_of_stored_values": 0}
    write(empty, {"values": np.zeros(0)}, types={"indices_0": "uint8"})
    assert_same(bsp.load("a.h5"), np.zeros(5))


def finch_axes(listed):
    """The stored axis of each logical one, as Finch means its list."""
    return [len(listed) - 1 - axis for axis in reversed(listed)]


@pytest.mark.parametrize("listed", list(itertools.permutations(range(4))), ids=str)
def test_finch_means_another_thing_by_transpose(listed):
    stored = np.arange(16.0).reshape(2, 2, 2, 2)
    level = {"level_desc": "dense", "rank": 4, "level": {"level_desc": "element"}}
    header = {"version": "0.1", "shape": [2] * 4, "number_of_stored_values": 16}
    write(
        header | FINCH | {"custom": {"level": level, "transpose": listed}},
        {"values": stored.ravel()} | FILL,
    )
    assert_same(bsp.load("a.h5"), stored.transpose(finch_axes(listed)))
    assert_same(bsp.load("a.h5", dialect="standard"), stored.transpose(np.argsort(listed)))

    bsp.save("b.h5", stored, format={"level": level, "transpose": listed}, compat="finch")
    header, arrays = read_raw("b.h5")
    written = header["binsparse"]["custom"].get("transpose", range(4))
    assert_same(arrays["values"].reshape(stored.shape).transpose(finch_axes(written)), stored)
    assert_same(bsp.load("b.h5"), stored)


def test_files_for_finch():
    A = random_csr(256, 256, 0.001)
    A = (A + A.T).astype(bool)
    bsp.save("a.h5", A, structure="symmetric", iso=True, index_dtype="smallest")
    assert read_raw("a.h5")[1]["indices_1"].dtype == np.uint8
    bsp.convert("a.h5", "b.h5", compat="finch")
    descriptor = read_raw("b.h5")[0]["binsparse"]
    assert descriptor["version"] == "0.1"
    assert "structure" not in descriptor
    assert descriptor["data_types"]["values"] == "bint8"
    assert np.iinfo(descriptor["data_types"]["indices_1"]).max >= 256
    assert_same(bsp.load("b.h5"), A)
    assert bsp.info("b.h5").dialect == "standard"

    bsp.save("c.h5", random_csr(1, 255, 1), index_dtype="smallest", compat="finch")
    arrays = read_raw("c.h5")[1]
    assert (arrays["pointers_to_1"].dtype, arrays["indices_1"].dtype) == (np.uint16, np.uint8)


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        ("a.h5", {"iso": True}, "iso"),
        ("a.h5", {"structure": "symmetric"}, "structure"),
        ("a.h5", {"group": "x"}, "root group"),
        ("a.bsp.npz", {}, "reads only"),
        ("a.bsp", {}, "reads only"),
    ],
)
def test_what_finch_cannot_read_is_refused(target, options, reason):
    with pytest.raises(bsp.ConversionError, match=f"compat='finch': .*{reason}"):
        bsp.save(target, random_csr(), compat="finch", **options)


def test_narrow_and_unsigned_indices_do_not_overflow():
    arrays = {"pointers_to_1": np.uint8(POINTERS), "indices_1": np.uint32([0, 2**32 - 1, 0, 1, 2])}
    loaded = bsp.load(write_raw(shape=[3, 2**32], arrays=arrays))
    assert loaded.indices.tolist() == [0, 2**32 - 1, 0, 1, 2]
    A = random_csr(255, 255, 0.003)
    bsp.save("a.h5", A + A.T, structure="symmetric", index_dtype="uint8")
    assert_same(bsp.load("a.h5"), A + A.T)


def test_the_c_converters_unsigned_skew_matrices():
    header = V01 | {"format": "COO", "shape": [2, 2], "number_of_stored_values": 1}
    arrays = {"indices_0": np.uint8([1]), "indices_1": np.uint8([0]), "values": np.uint8([200])}
    write(header | {"structure": "skew_symmetric_lower"}, arrays)
    assert_same(bsp.load("a.h5"), np.int16([[0, -200], [200, 0]]))


@pytest.mark.parametrize("spare", [3, -1])
def test_spare_room_at_two_of_finchs_levels(spare):
    arrays = {"indices_0": [0, 1, 2], "pointers_to_1": [0, 1, 2, spare], "indices_1": [1, 2, 0]}
    arrays = {name: np.array(array) for name, array in arrays.items()} | {"values": VALUES[:3]}
    write(V01 | FINCH | {"format": "DCSR", "number_of_stored_values": 2}, arrays | FILL)
    assert_same(bsp.load("a.h5"), [[0, 1.0, 0, 0], [0, 0, 2, 0], [0, 0, 0, 0]])


def test_finchs_attrs_alone_are_a_note():
    write(V01 | FINCH | {"format": "CSR", "number_of_stored_values": 5}, CSR | FILL)
    result = CliRunner().invoke(main, "check a.h5")
    assert (result.exit_code, result.stdout) == (0, "a.h5: ok\n")
    assert result.stderr.startswith("note: a.h5: users' data is inside")


def test_an_order_for_finch_keeps_the_leading_axis(caplog):
    entries = [1.0, 2.0], ([0, 10**7 - 1], [0, 1], [2, 0])
    A = scipy.sparse.coo_array(entries, shape=(10**7, 2, 3))
    bsp.save("a.h5", A, format="dense,sparse2:1,0,2", compat="finch")
    assert bsp.info("a.h5").transpose == (1, 2, 0)
    assert Path("a.h5").stat().st_size < 10_000
    assert "[1, 0, 2], so they are stored in the order [1, 2, 0]" in caplog.text


def test_a_custom_format_always_states_its_order():
    bsp.save("a.h5", np.ones((2, 1, 2)), format="COO")
    assert read_raw("a.h5")[0]["binsparse"]["custom"]["transpose"] == [0, 1, 2]


@pytest.mark.parametrize("version", ["0.1", "0.1.0"])
def test_a_suitesparse_problem_of_the_c_library(version):
    arrays = {"indices_0": [1, 2], "indices_1": [0, 0], "values": [5, 200]}
    descriptor = {"version": version, "format": "COO", "shape": [3, 3]}
    descriptor |= {"number_of_stored_values": 2, "structure": "skew_symmetric_lower"}
    descriptor["data_types"] = dict.fromkeys(arrays, "uint8")
    header = {"binsparse": descriptor, "metadata": {"role": "A", "name": "Pajek/GD", "id": 7}}
    with h5py.File("a.h5", "w") as file:
        file.attrs["binsparse"] = json.dumps(header, indent="\t")
        file.update({name: np.uint8(items) for name, items in arrays.items()})
        file["nodename"], file["colname"] = np.array([b"a  ", b"bb ", b"ccc"]), list("xyz")
    bsp.convert("a.h5", "b.h5", transpose=True)
    assert bsp.info("a.h5").dialect == "c-2026"
    tensor, transposed = (bsp.load(name, to="tensor") for name in ("a.h5", "b.h5"))
    assert tensor.to("numpy").tolist() == [[0, -5, -200], [5, 0, 0], [200, 0, 0]]
    assert (tensor.attrs["name"], transposed.attrs["id"]) == ("Pajek/GD", 7)
    for labels in (tensor.labels, transposed.labels[::-1]):
        assert [names.tolist() for names in labels] == [["a", "bb", "ccc"], ["x", "y", "z"]]

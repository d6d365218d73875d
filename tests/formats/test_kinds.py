"""The kind of a file is told by strong signs, and never guessed against them."""

import os
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_same, random_csr

import binsparse as bsp
from binsparse.cli import main

A = random_csr()
PARTS = {"data": A.data, "indices": A.indices, "indptr": A.indptr, "shape": np.array(A.shape)}
LOOKALIKES = {
    "10x": {"matrix": PARTS | {"barcodes": np.array(["a"])}},
    "SciPy": PARTS | {"format": np.array("csr")},
    "pydata": PARTS | {"fill_value": np.array(1.0), "compressed_axes": np.array([0])},
    "torch": {"x": {"data.pkl": np.ones(1)}},
    "early Finch": {"values": np.ones(1), "metadata": np.array('{"data_types": {}}')},
}


@pytest.mark.parametrize("by", ["open", "group"])
@pytest.mark.parametrize("members", LOOKALIKES.values(), ids=LOOKALIKES)
def test_our_headers_win_over_key_names(path, members, by):
    if by == "open":
        with bsp.open(path, "w") as file:
            file.update(members)
    for key, value in (members if by == "group" else {}).items():
        bsp.save(path, value, group=key)
    bsp.save(path, A, group="more")
    loaded = bsp.load(path)
    assert_same(loaded.pop("more"), A)
    np.testing.assert_equal(loaded, members)


def test_zip_archives_of_other_things_are_not_empty_dicts():
    with zipfile.ZipFile("b.zip", "w") as archive:
        archive.writestr("sample/a.pdf", "a")
        archive.writestr("sample/b.pdf", "b")
    for call in (bsp.load, bsp.open, lambda name: bsp.info(name, recursive=True)):
        with pytest.raises(bsp.FormatError, match=r"^b\.zip: .*'sample/a\.pdf'.*unpack"):
            call("b.zip")


@pytest.mark.parametrize("name", ["a.txt", "a.XLSX", "a.feather", "a.h5.gz", "a.zarr.zip"])
def test_a_suffix_of_another_kind_never_gets_hdf5(name):
    for call in (lambda: bsp.save(name, A), lambda: bsp.open(name, "w")):
        with pytest.raises(bsp.ConversionError, match=rf"^{name}: .* not written; use \.bsp\.h5"):
            call()
    assert os.listdir() == []


def test_a_dash_is_not_a_file_name():
    bsp.save("a.mtx", A)
    result = CliRunner().invoke(main, "convert a.mtx -")
    assert (result.exit_code, os.listdir()) == (2, ["a.mtx"])
    assert "standard input and output" in result.output


def test_triplets_are_not_three_dense_rows():
    rows, columns, values = [0, 1], [1, 0], [5.0, 6.0]
    with bsp.writer("a.h5", shape=(None, 2), dtype="float64") as out:
        for block in ((rows, columns, values), (values, (rows, columns))):
            with pytest.raises(bsp.ConversionError, match=r"coo_array|not a dense array"):
                out.append(block)
        out.append((np.array(rows, float), columns, values))
    assert_same(bsp.load("a.h5"), np.array([rows, columns, values]))

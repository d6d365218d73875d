"""`.h5ad` files that we write, as AnnData reads them."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from support import assert_same, random_csr
from support.tenx import CELLS, GENES, write_10x

import binsparse as bsp
from binsparse.foreign import anndata_writer
from binsparse.foreign.base import Output
from binsparse.ops.reshaping import from_dense_array

anndata = pytest.importorskip("anndata")


def write_labelled(*labels):
    output = Output(Path("a.h5ad"), "a.h5ad", None, False, labels=labels)
    anndata_writer.write(from_dense_array(np.eye(3)), output)
    return anndata.read_h5ad("a.h5ad")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool", "complex128"])
@pytest.mark.parametrize("format", ["CSR", "CSC", "dense"])
def test_the_layout_and_type_stay(tiny_blocks, format, dtype, compression):
    A = random_csr(7, 2, 0.7, dtype)
    bsp.save("a.h5ad", A, format=format, compression=compression)
    X = anndata.read_h5ad("a.h5ad").X
    assert getattr(X, "format", "dense") == format.lower()
    assert_same(X, A)
    assert_same(bsp.load("a.h5ad"), A)
    with h5py.File("a.h5ad") as file:
        assert file["X" if format == "dense" else "X/data"].compression == compression


@pytest.mark.parametrize(
    "options",
    [
        {"format": "COO"},
        {"format": "DCSC"},
        {"format": "DMATC"},
        {"iso": True, "structure": "auto"},
    ],
)
def test_other_layouts_are_spelled_out(options):
    A = scipy.sparse.csr_array(np.array([[0, 2.0, 2], [2, 0, 0], [2, 0, 2]]))
    bsp.save("a.h5ad", A, **options)
    assert_same(anndata.read_h5ad("a.h5ad").X, A)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (2, 3)])
@pytest.mark.parametrize("format", ["CSR", "dense"])
def test_nothing_stored(shape, format):
    bsp.save("a.h5ad", np.zeros(shape), format=format, compression="gzip")
    assert_same(anndata.read_h5ad("a.h5ad").X, np.zeros(shape))


def test_10x_names_reach_anndata(caplog):
    A = random_csr(dtype="int32").tocsc()
    write_10x("10x.h5", A)
    with h5py.File("10x.h5", "r+") as file:
        file["matrix/features/name"] = np.array([gene.upper() for gene in GENES], "S")
    bsp.convert("10x.h5", "a.h5ad", transpose=True)
    data = anndata.read_h5ad("a.h5ad", backed="r")
    assert (list(data.obs_names), list(data.var_names)) == (CELLS, GENES)
    assert list(data.var["symbols"]) == [gene.upper() for gene in GENES]
    assert_same(data.X[3:9], A.T[3:9])
    data.file.close()
    assert not caplog.text
    bsp.convert("10x.h5", "a.h5ad")
    assert "expect cells by genes" in caplog.text


def test_any_text_survives_and_other_kinds_find_their_place(caplog):
    names = np.array(['tab\t"quote"', "line\r\nend ", "=é🧬"])
    kinds = {"size": np.arange(3), "place": np.eye(3, 2), "a/b": names, "day": np.zeros(3, "M8[D]")}
    data = write_labelled({"names": names} | kinds, {"names": np.array([7, 8, 9])})
    assert (list(data.obs_names), list(data.var_names)) == (list(names), ["7", "8", "9"])
    assert data.obs.to_dict("list") == {"size": [0, 1, 2]}
    assert_same(data.obsm["place"], np.eye(3, 2))
    assert "obs has no place for 'a/b', 'day'" in caplog.text


def test_what_anndata_cannot_hold_is_refused():
    with pytest.raises(bsp.ConversionError, match=r"^a\.h5ad: .*not 3 axes"):
        bsp.save("a.h5ad", np.ones((1, 1, 1)))
    filled = bsp.Tensor(bsp.SparseCOO(bsp.Element([1.0]), (2, 2), [[0], [0]]), fill_value=7.0)
    with pytest.raises(bsp.ConversionError, match="fill value 7"):
        bsp.save("a.h5ad", filled)
    assert not Path("a.h5ad").exists()
    with pytest.raises(bsp.ConversionError, match="NUL"):
        write_labelled({"names": np.array(["a\0b", "c", "d"])})

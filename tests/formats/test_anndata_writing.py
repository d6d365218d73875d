"""`.h5ad` files that we write, as AnnData reads them."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from support import assert_same, random_csr
from support.tenx import CELLS, GENES, write_10x

import binsparse as bsp
from binsparse.adapters.arrays import lazy_of
from binsparse.blocks import types
from binsparse.formats import anndata_writer
from binsparse.tree import saving
from binsparse.tree.options import SaveOptions
from binsparse.tree.targets import Target

anndata = pytest.importorskip("anndata")


def write_labelled(*labels):
    target = Target.of("a.h5ad", None)
    saving.write_foreign(target, lazy_of(np.eye(3)), labels, None, SaveOptions())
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


def large_sources(A):
    """Each takes another way into the file."""
    bsp.save("narrow.h5", A, index_dtype="smallest")
    bsp.save("a.h5", A)
    bsp.save("a.mtx", A)
    halves = scipy.sparse.csr_array((np.repeat(A.data, 2), np.repeat(A.indices, 2), 2 * A.indptr))
    halves.data[::2] = 0
    scipy.sparse.save_npz("repeats.npz", halves)
    yield bsp.concat([A[:9], A[9:]])
    yield bsp.concat([A[:, :2], A[:, 2:]], axis=1)
    yield bsp.concat([A.toarray()])
    yield from (bsp.concat([name]) for name in ("a.mtx", "repeats.npz"))
    for name in ("a.h5", "narrow.h5"):
        with bsp.open(name) as file:
            yield file["/"]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("dtype", ["float32", "bool", "complex128"])
@pytest.mark.parametrize("format", ["CSR", "CSC", "dense"])
def test_a_large_matrix_needs_no_copy_on_disk(tiny_blocks, monkeypatch, format, dtype, compression):
    A = random_csr(20, 6, 0.7, dtype)
    for source in large_sources(A):
        options = {"format": format, "dtype": dtype, "compression": compression}
        bsp.save("b.h5ad", source, memory=600, **options)
        assert_same(anndata.read_h5ad("b.h5ad").X, A)
        assert_same(bsp.load("b.h5ad"), A)
        with h5py.File("b.h5ad") as file:
            assert set(file) == {"X", "obs", "var", *anndata_writer.GROUPS}
            assert set(file.attrs) == {"encoding-type", "encoding-version"}
            if format != "dense":
                found = {k: array.dtype for k, array in file["X"].items() if "crc32" not in k}
                assert found == {"indptr": "int32", "indices": "int32", "data": dtype}


def test_pointers_and_indices_widen_together(tiny_blocks, monkeypatch):
    monkeypatch.setattr(types, "INT32_MAX", 50)
    bsp.save("a.h5ad", bsp.concat([A := random_csr(10, 6, 0.7)] * 2))
    with h5py.File("a.h5ad") as file:
        assert file["X/indptr"].dtype == file["X/indices"].dtype == "int64"
    assert_same(anndata.read_h5ad("a.h5ad").X, scipy.sparse.vstack([A, A]))


@pytest.mark.parametrize("format", ["CSR", "dense"])
def test_a_stated_fill_leaves_no_trace(format):
    level = bsp.SparseCOO(bsp.Element([1.0]), (2, 2), [[0], [0]])
    fill = 7.0 * (format == "dense")
    bsp.save("a.h5ad", bsp.Tensor(level, fill_value=fill), format=format)
    assert_same(anndata.read_h5ad("a.h5ad").X, np.array([[1, fill], [fill, fill]]))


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


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("dtype", ["float32", "bool"])
@pytest.mark.parametrize("density", [0, 0.5])
def test_anndata_appends_to_ours_and_we_read_the_result(compression, dtype, density):
    io = pytest.importorskip("anndata").io
    A, B = random_csr(density=density, dtype=dtype), random_csr(dtype=dtype, seed=1)
    bsp.save("a.h5ad", A, compression=compression)
    with h5py.File("a.h5ad", "r+") as file:
        io.sparse_dataset(file["X"]).append(B)
    assert_same(bsp.load("a.h5ad"), scipy.sparse.vstack([A, B]))

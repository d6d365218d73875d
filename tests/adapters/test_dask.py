import os
import pickle
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from support import assert_same, flip_in, random_csr

import binsparse as bsp
from binsparse.runtime.limits import SIZES

dask_array = pytest.importorskip("dask.array")


@pytest.mark.parametrize("structure", [None, "symmetric"])
@pytest.mark.parametrize("format", ["CSR", "CSC", "COO", "DCSR"])
def test_blocks_are_scipy_arrays(tiny_blocks, format, structure):
    A = random_csr(30, 30) + random_csr(30, 30).T
    bsp.save("a.h5", A, format=format, structure=structure)
    array = bsp.load("a.h5", to="dask")
    assert array.numblocks[format == "CSC"] > 3
    assert scipy.sparse.issparse(array.blocks[0, 0].compute())
    assert_same(array.compute(), A)
    bsp.save("b.h5", array * 2)
    assert_same(bsp.load("b.h5"), A * 2)


def test_blocks_are_balanced_by_entries_and_hold_no_data(tiny_blocks):
    A = scipy.sparse.vstack([random_csr(10, 14, 1), random_csr(140, 14, 0.07)]).tocsr()
    bsp.save("a.h5", A)
    array = bsp.load("a.h5", to="dask")
    counts = [block.compute().nnz for block in array.blocks.ravel()]
    assert 14 < min(counts[:-1]) <= max(counts) <= 28
    assert A.data[:4].tobytes() not in pickle.dumps(array)


@pytest.mark.parametrize("chunks", [(7, 20), (7, 6)])
def test_dense_and_sparse_arrays_are_saved_in_any_chunks(chunks):
    A = random_csr()
    dense = dask_array.from_array(A.toarray(), chunks)
    for array, format in [
        (dense, None),
        (dense, "CSC"),
        (dense.map_blocks(scipy.sparse.csr_array), None),
    ]:
        bsp.save("a.h5", {"x": array} if format is None else array, format=format)
        assert_same(bsp.load("a.h5", group=None if format else "x", to="dask").compute(), A)
        assert_same(bsp.Tensor.from_array(array), A)


def test_other_ranks_and_text_files(tiny_blocks):
    pytest.importorskip("sparse")
    array = random_csr().toarray().reshape(30, 4, 5)
    for name in ("a.h5", "a.tns"):
        bsp.save(name, array, format="CSF")
        assert_same(bsp.load(name, to="dask").compute().todense(), array)


def test_a_save_holds_only_a_few_blocks_at_once(monkeypatch):
    monkeypatch.setattr(SIZES, "stream_bytes", 0)
    sizes = []

    def make(block):
        sizes.append(sum(entry.stat().st_size for entry in Path().glob(".*/new*")))
        return block

    array = dask_array.ones((40, 10_000), chunks=(2, -1)).map_blocks(make, meta=np.ones((0, 0)))
    bsp.save("a.h5", array, threads=2)
    assert sizes[-1] > 0.8 * os.path.getsize("a.h5")


@pytest.mark.filterwarnings("ignore")
def test_on_a_distributed_cluster(tiny_blocks):
    distributed = pytest.importorskip("distributed")
    A, names = random_csr(), [f"g{n}" for n in range(20)]
    bsp.save("a.h5", A, compression="gzip", labels=(None, names))
    bsp.save("c.h5ad", A.astype("i2"), labels=(None, names[::-1]))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster):
        array = bsp.load("a.h5", to="dask")
        assert_same(array.compute(), A)
        bsp.save("b.h5", array * 3)
        joined = bsp.concat(["a.h5", "c.h5ad"], join="inner").read(to="dask")
        assert joined.npartitions > 2
        assert_same(joined.compute(), np.vstack([A.toarray(), A.toarray()[:, ::-1]]))
    assert_same(bsp.load("b.h5"), A * 3)


@pytest.mark.parametrize("name", ["a.h5", "a.bsp.npz", "a.bspnpy"])
def test_a_flipped_bit_stops_its_block(tiny_blocks, name):
    A = random_csr()
    A.data[-1] = 1234.5
    bsp.save(name, A)
    flip_in(name, np.float64(1234.5).tobytes())
    for array in (whole := bsp.load(name, to="dask"), whole.blocks[-1, 0]):
        with pytest.raises(bsp.FormatError, match=f"^{name}: array 'values' fails its checksum"):
            array.compute()
    assert bsp.load(name, to="dask", check="structure").compute().data[-1] != 1234.5


@pytest.mark.parametrize(
    "expression",
    [
        lambda X: X / X.max(),
        lambda X: (Y := X - X.mean(0)) / Y.max(),
        lambda X: X.cumsum(0),
        np.transpose,
    ],
)
def test_a_save_computes_each_block_a_few_times_at_most(expression):
    runs, array = Counter(), np.arange(64 * 64.0).reshape(64, 64)

    def count(block):
        runs[block[0, 0]] += 1
        return block

    X = dask_array.from_array(array, (2, -1)).map_blocks(count, meta=np.ones((0, 0)))
    bsp.save("a.h5", expression(X).rechunk((2, -1)), threads=2)
    assert len(runs) == 32
    assert max(runs.values()) <= 4
    np.testing.assert_allclose(bsp.load("a.h5"), expression(array))


def test_a_concat_is_verified_and_transposed(tiny_blocks):
    A = random_csr()
    A.data[-1] = 1234.5
    bsp.save("a.h5", A)
    bsp.save("a.mtx", A)
    X = bsp.concat(["a.h5", A[:0], "a.mtx", A])
    assert_same(X.T.read(to="dask").compute(), np.vstack([A.toarray()] * 3).T)
    with bsp.open("a.h5") as file:
        assert_same(file["/"].T.read(to="dask").compute(), A.T)
    flip_in("a.h5", np.float64(1234.5).tobytes())
    with pytest.raises(bsp.FormatError, match=r"^a\.h5: array 'values' fails its checksum"):
        bsp.concat([A, "a.h5"]).read(to="dask").blocks[-1, 0].compute()


def test_no_task_leaves_its_file_open():
    bsp.save("a.h5", A := random_csr(), compression="gzip")
    array = bsp.load("a.h5", to="dask")
    assert_same(array.compute(), A)
    h5py.File("a.h5", "r+").close()

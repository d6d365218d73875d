"""What every lazy tensor, sink and container must do. A new one is a row in a table here."""

from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from support import assert_same, flip_in, random_csr

import binsparse as bsp
from binsparse import containers
from binsparse.adapters.arrays import lazy_of
from binsparse.ops.loading import scan_is_ordered
from binsparse.ops.reshaping import dense_array
from binsparse.runtime.limits import SIZES
from binsparse.storage.places import LocalPlace

MATRIX = random_csr(12, 12, 0.25) + random_csr(12, 12, 0.25).T
DENSE = MATRIX.toarray()


def saved(name, array=MATRIX, **options):
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    bsp.save(name, array, **options)
    return bsp.open(name)["/"]


def unsorted():
    entries = MATRIX.tocoo()
    rows, columns, halves = (np.tile(a[::-1], 2) for a in (*entries.coords, entries.data / 2))
    return scipy.sparse.coo_array((halves, (rows, columns)), MATRIX.shape)


def by_names():
    names = np.array([f"g{n}" for n in range(12)])
    top = bsp.Tensor.from_array(MATRIX[:5], labels=(None, names))
    bottom = bsp.Tensor.from_array(MATRIX[5:, ::-1], labels=(None, names[::-1]))
    return bsp.concat([top, bottom], join="outer")


#: Each gives `MATRIX`.
LAZY_TENSORS = {
    "array": lambda: MATRIX,
    "unsorted array": unsorted,
    "CSR": lambda: saved("a.h5"),
    "CSC, gzip": lambda: saved("a.h5", format="CSC", compression="gzip"),
    "COO": lambda: saved("a.bspnpy", format="COO"),
    "DCSR": lambda: saved("a.bsp.npz", format="DCSR"),
    "dense": lambda: saved("a.h5", DENSE),
    "one triangle": lambda: saved("a.h5", structure="symmetric"),
    "AnnData": lambda: saved("a.h5ad"),
    "text": lambda: saved("a.tns"),
    "text, one triangle": lambda: saved("a.mtx", structure="symmetric"),
    "dense text": lambda: saved("a.mtx", DENSE),
    "transposed": lambda: saved("a.h5").T,
    "joined rows": lambda: bsp.concat([saved("a.h5", MATRIX[:5]), DENSE[5:5], DENSE[5:]]),
    "joined columns": lambda: bsp.concat([saved("a.h5", MATRIX[:, :5]), MATRIX[:, 5:]], axis=1),
    "joined by name": by_names,
    "selected": lambda: saved("a.h5", scipy.sparse.vstack([MATRIX] * 2)).select(range(12, 24)),
    "reordered": lambda: saved("a.h5", MATRIX[::-1, ::-1]).select(*[np.arange(12)[::-1]] * 2),
    "Dask": lambda: pytest.importorskip("dask.array").from_array(MATRIX, (5, 7), asarray=False),
}


@pytest.fixture(params=LAZY_TENSORS)
def source(request, tiny_blocks, monkeypatch):
    monkeypatch.setattr(SIZES, "large_text_bytes", 0)
    return LAZY_TENSORS[request.param]()


def test_a_lazy_tensor_describes_and_loads_itself(source):
    lazy = lazy_of(source)
    assert (lazy.header.shape, lazy.header.dtype) == (MATRIX.shape, MATRIX.dtype)
    assert lazy.header.most_entries >= MATRIX.nnz
    assert len(lazy.labels()) == 2
    for tensor in (lazy, lazy.detached()):
        assert_same(dense_array(loaded := tensor.load()), DENSE)
        loaded.element.values[:] = 0  # What it gives belongs to the caller.


def test_a_lazy_tensor_selects(source):
    lazy = lazy_of(source)
    picks = [range(12), range(0), range(3, 9), range(1, 12, 4), np.array([0, 4, 5, 11])]
    for rows, columns in product(picks, picks):
        part = lazy.select([rows, columns])
        assert_same(dense_array(part), DENSE[np.ix_(list(rows), list(columns))])
        assert part.structure is None
        assert scan_is_ordered(part)
        part.element.values[:] = 0


@pytest.mark.parametrize("axis", [0, 1])
def test_the_blocks_of_a_lazy_tensor_cover_it(source, axis):
    lazy = lazy_of(source)
    cuts = lazy.any_cuts(axis, 10)
    assert cuts.positions[[0, -1]].tolist() == [0, 12]
    assert (np.diff(cuts.positions) > 0).all()
    blocks = [dense_array(block) for block in lazy.blocks(axis, cuts.bounds(5))]
    assert_same(np.concatenate(blocks, axis), DENSE)


def test_the_entries_of_a_lazy_tensor_add_up_to_it(source):
    total = np.zeros(MATRIX.shape)
    for entries in lazy_of(source).entries():
        np.add.at(total, tuple(entries.coordinates), entries.values)
    assert_same(total, DENSE)


#: Every target that is written a block at a time.
SINKS = ["b.h5", "b.h5ad", "b.mtx", "b.tns", "b.libsvm", "b.csv", "b.parquet", "b.10x"]


@pytest.mark.parametrize("memory", [None, 300])
@pytest.mark.parametrize("target", SINKS)
def test_a_sink_takes_any_lazy_tensor(source, target, memory):
    if target.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    if getattr(source, "labels", (None, None))[1] is not None and target.endswith(".csv"):
        pytest.skip("a table has no place for the order of names")
    bsp.save(target, source, format="CSR" if memory else "CSC", memory=memory)
    assert_same(bsp.load(target, dtype="float64"), DENSE)


@pytest.fixture(params=containers.MODULES)
def container(request):
    if "zarr" in request.param:
        pytest.importorskip("zarr")
    return containers._named(request.param)


@pytest.mark.parametrize("is_sized", [False, True])
@pytest.mark.parametrize("size", [0, 3, 101])
def test_a_container_keeps_and_verifies_arrays(tiny_blocks, container, size, is_sized):
    items, path = np.arange(size) + 0.5, Path("a" + container.suffixes[0])
    with container.edit(path, str(path)) as root:
        root.set_header("binsparse", '{"a": 1}')
        sink = root.create_group("g").create_array(
            "x", items.dtype, size if is_sized else None, None
        )
        for piece in np.array_split(items, 4):
            sink.append(piece)
        sink.close()

    def read(start, stop):
        with ExitStack() as closing:
            closing.callback((opened := LocalPlace(path).open()).close)
            assert container.recognises(opened)
            root = container.open(opened, closing)
            assert (root.names(), root.header("binsparse").data[:5]) == (["g"], b'{"a":')
            return root.dataset("g/x").source().gather(range(start, stop))

    assert_same(read(0, size), items)
    if size:
        flip_in(path, items[-1].tobytes())
        with pytest.raises(bsp.FormatError):
            read(size - 1, size)
    if size > 100:
        assert_same(read(5, 20), items[5:20])


@pytest.mark.parametrize("target", SINKS)
def test_a_sink_takes_unsigned_indices_and_verifies_iso(tiny_blocks, target):
    if target.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    X = saved("a.h5", format="COO", index_dtype="smallest")
    bsp.save(target, X)
    with pytest.raises(bsp.ConversionError, match="iso needs one value"):
        bsp.save(target, X, iso=True)
    assert_same(bsp.load(target, dtype="float64"), DENSE)


def test_boolean_duplicates_add_up_before_they_are_widened(tiny_blocks):
    coordinates = np.random.default_rng(0).integers(0, 5, (2, 60))
    scipy.sparse.save_npz("a.npz", A := scipy.sparse.coo_array((np.ones(60, bool), coordinates)))
    assert bsp.concat(["a.npz"]).sum() == A.toarray().sum() < 60

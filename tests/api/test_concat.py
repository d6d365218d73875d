import gc
import os
import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from support import (
    assert_same,
    dense,
    needs_posix,
    random_case,
    random_csr,
    rngs,
    run_python,
    slow_property,
)

import binsparse as bsp
from binsparse.blocks import types
from binsparse.blocks.sources import Source
from binsparse.containers.arrays import ContiguousSource
from binsparse.formats.text import matrix_market
from binsparse.runtime.limits import SIZES

KINDS = [".bsp.h5", ".bsp.npz", ".bspnpy", ".npz", ".mtx", ".tns", ".mat", ".h5ad", ".npy"]


def random_pick(rng, size):
    step = int(rng.choice([1, 1, 2, -1, -3]))
    picks = [slice(None), slice(*rng.integers(-size - 1, size + 2, 2).tolist(), step)]
    if size:
        picks += [int(rng.integers(size)), rng.integers(-size, size, 4), rng.random(size) < 0.5]
    return picks[rng.integers(len(picks))]


@slow_property(40)
@given(rng=rngs)
def test_it_is_what_numpy_joins(tiny_blocks, rng):
    ndim, sources, parts = int(rng.integers(1, 4)), [], []
    axis, shape = int(rng.integers(ndim)), rng.integers(1, 6, ndim)
    for number in range(rng.integers(1, 5)):
        shape[axis] = rng.integers(0, 6)
        values = rng.integers(1, 9, shape) * (rng.random(shape) < 0.5)
        parts.append(values.astype(rng.choice(["u1", "i2", "f4", "f8"])))
        tensor = bsp.Tensor.from_array(parts[-1]).asformat(random_case(rng, ndim).custom)
        bsp.save(name := f"{number}.h5", tensor, index_dtype=rng.choice(["smallest", "int64"]))
        sources.append(name if rng.random() < 0.8 else tensor)
    X, expected = bsp.concat(sources, axis - ndim * rng.integers(2)), np.concatenate(parts, axis)
    if rng.random() < 0.3:
        X, expected = pickle.loads(pickle.dumps(X.T)), expected.T
    assert (X.shape, X.dtype) == (expected.shape, expected.dtype)
    assert_same(X.read(to="numpy"), expected)
    key = [slice(None)] * ndim
    for number in rng.permutation(ndim)[:2]:
        pick = random_pick(rng, X.shape[number])
        key[number] = pick if sum(map(np.ndim, key)) == 0 else slice(1, None)
    assert_same(X.read(tuple(key), to="numpy"), expected[tuple(key)])
    np.testing.assert_array_equal(X.sum(0), expected.sum(0))
    format = random_case(rng, ndim).custom if rng.random() < 0.5 else None
    bsp.save("all.h5", X, format=format, memory=int(rng.choice([200, 10**6])))
    assert_same(bsp.load("all.h5", to="numpy"), expected)
    assert bsp.validate("all.h5") == []


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("memory", [None, 2000])
def test_sources_of_every_kind(tiny_blocks, axis, memory):
    parts = [random_csr(12, 12, seed=seed) for seed in range(len(KINDS) + 3)]
    parts[-1] = parts[-1] + parts[-1].T
    for kind, part in zip(KINDS, parts, strict=False):
        bsp.save("a" + kind, part)
    bsp.save("b.h5", {"x": parts[-2], "y": bsp.Tensor.from_array(parts[-1])}, structure="auto")
    with bsp.open("b.h5") as file:
        X = bsp.concat([*("a" + kind for kind in KINDS), parts[-3], file["x"], file["y"]], axis)
    expected = np.concatenate([dense(part) for part in parts], axis)
    bsp.save("all.h5", X, memory=memory)
    assert_same(bsp.load("all.h5"), expected)
    assert_same(X[5:100:7], expected[5:100:7])
    assert_same(X @ np.ones(X.shape[1]), expected.sum(1))
    blocks = [dense(block) for block in X.blocks()]
    assert_same(np.concatenate(blocks, int(X.format == "CSC")), expected)


def test_no_array_is_read_until_it_is_needed(monkeypatch):
    bsp.save("a.h5", A := random_csr())
    bsp.save("a.mtx", A)
    with monkeypatch.context() as patch:
        for owner, name in ((ContiguousSource, "read_into"), (Source, "gather")):
            patch.setattr(owner, name, None)
        patch.setattr(matrix_market, "read", lambda *_: pytest.fail("parsed"))
        X = bsp.concat(["a.h5", "a.mtx"])
        assert "shape=(20, 60)" in repr(X.T)
    os.remove("a.mtx")
    assert_same(pickle.loads(pickle.dumps(X))[:30], A)


@slow_property(30)
@given(rng=rngs)
def test_lining_up_by_name(tiny_blocks, rng):
    join, tables, sources = rng.choice(["inner", "outer"]), [], []
    for number in range(rng.integers(1, 4)):
        names = ["all", *rng.permutation([f"g{n}" for n in range(30)])[: rng.integers(30)]]
        A = random_csr(int(rng.integers(9)), len(names), 0.5, seed=number)
        rng.shuffle(names)
        cells = [f"{number}-{row}" for row in range(A.shape[0])]
        sources.append(f"{number}.h5")
        format = rng.choice(["CSR", "CSR", "CSC", "COO", "dense"])
        bsp.save(sources[-1], A, format=format, labels=(cells, names))
        tables += [(cell, dict(zip(names, row))) for cell, row in zip(cells, dense(A))]  # noqa: B905
        if not number:
            genes = names
        elif join == "inner":
            genes = [gene for gene in genes if gene in names]
        else:
            genes = [*dict.fromkeys(genes + names)]
    expected = np.array([[row.get(gene, 0.0) for gene in genes] for _, row in tables])
    expected = expected.reshape(len(tables), len(genes))
    X = bsp.concat(sources, join=join)
    bsp.save("t.h5", X.T, format=rng.choice([None, "CSR"]), memory=int(rng.choice([500, 10**6])))
    saved = bsp.load("t.h5", to="tensor")
    assert [names.tolist() for names in saved.labels] == [genes, [cell for cell, _ in tables]]
    assert_same(saved, expected.T)
    assert_same(X[:, [genes[-1], "all"]], expected[:, [-1, genes.index("all")]])
    assert_same(X[1::2], expected[1::2])


def named(*names, **options):
    return bsp.Tensor(
        bsp.Dense(bsp.Element([1.0] * len(names)), (1, len(names))), labels=(None, names), **options
    )


@pytest.mark.parametrize(
    ("other", "join", "message"),
    [
        (named("y", "x"), "exact", "its column 0 is named 'y', and that of a.h5 'x'; join="),
        (named("x"), "exact", "it has 1 column names, and a.h5 has 2"),
        (np.ones((1, 3)), "exact", "it has no column names to align it by"),
        (np.ones(2), "exact", "it has 1 axes"),
        (np.ones((1, 2)), "inner", "it has no column names"),
        (named("x", "x"), "outer", "duplicate column names cannot be aligned: 'x'"),
        (named("z"), "inner", "it has no column name in common"),
        (named(1, 2), "outer", "column names cannot mix"),
        (named("x", "y", fill_value=2).asformat("CSR"), "exact", "its fill value is 2.0"),
    ],
)
def test_what_disagrees_is_refused_by_name(other, join, message):
    bsp.save("a.h5", named("x", "y"), format="CSR")
    bsp.save("b.h5", other)
    with pytest.raises(bsp.ConversionError, match=f"^b.h5: {message}"):
        bsp.concat(["a.h5", "a.h5", "b.h5"], join=join)


def test_a_promotion_that_would_round():
    bsp.save("a.h5", np.array([[2**53], [2**53 + 1]]))
    X = bsp.concat([np.array([[0.5]]), "a.h5"])
    assert_same(X[:2], np.array([[0.5], [2.0**53]]))
    for use in (X.read, lambda: bsp.save("b.h5", X), X.sum):
        with pytest.raises(bsp.ConversionError, match=r"a\.h5: .*would round 9007199254740993"):
            use()


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ("a.h5", {}, "must be a list"),
        ([], {}, "at least one"),
        (["a.h5"], {"join": "left"}, "join must be"),
        (["a.h5"], {"axis": 2, "group": "x"}, "none is number 2"),
        (["a.h5"], {}, "a.h5: it holds 'x', 'y'; choose one with group="),
        (["a.h5"], {"group": "z"}, "a.h5: there is no 'z'"),
    ],
)
def test_bad_arguments(sources, options, message):
    bsp.save("a.h5", {"x": random_csr(), "y": random_csr()})
    with pytest.raises(bsp.BinsparseError, match=message):
        bsp.concat(sources, **options)


def test_pointers_widen(tiny_blocks, monkeypatch):
    bsp.save("a.h5", A := random_csr())
    monkeypatch.setattr(types, "INT32_MAX", 2 * A.nnz)
    bsp.save("b.h5", X := bsp.concat(["a.h5"] * 3))
    assert [array.dtype for array in bsp.info("b.h5").arrays.values()] == ["i8", "i4", "f8"]
    assert X.read().indptr.dtype == np.int64
    assert_same(bsp.load("b.h5"), scipy.sparse.vstack([A] * 3))


def test_a_collection_grows_in_place_of_itself(tiny_blocks):
    bsp.save("a.h5", A := random_csr())
    bsp.save("a.h5", X := bsp.concat(["a.h5", A]), group="/")
    with pytest.raises(OSError, match="Replaced"):
        pickle.loads(pickle.dumps(X)).read()
    bsp.save("b.h5", {"X": A})
    with bsp.open("b.h5", "a") as file:
        file["X"] = bsp.concat([file["X"], bsp.concat(["a.h5"])])
    assert_same(bsp.load("b.h5")["X"], scipy.sparse.vstack([A] * 3))


def test_results_share_no_memory_with_the_sources():
    X = bsp.concat([A := random_csr()])
    X.read().data[:] = X[2:9].data[:] = 0
    assert_same(A, random_csr())


@needs_posix
def test_more_files_than_may_be_open():
    for number in range(100):
        bsp.save(f"{number}{KINDS[number % 3]}", np.full((1, 2), number), format="CSR")
    done = run_python(
        "import resource, os, binsparse as bsp\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))\n"
        "X = bsp.concat(sorted(os.listdir(), key=lambda name: int(name.split('.')[0])) * 3)\n"
        "bsp.save('all.h5', X)\n"
        "print(sum(block.sum() for _, block in X.batches(7, shuffle=True)))"
    )
    assert (done.stdout, done.stderr) == (f"{6 * sum(range(100))}\n", "")
    assert bsp.load("all.h5").toarray()[:, 0].tolist() == [*range(100)] * 3


def test_parsed_text_is_let_go_without_a_collection(monkeypatch):
    monkeypatch.setattr(SIZES, "parsed_bytes", 0)
    bsp.save("a.mtx", A := random_csr(300, 100, 0.9))
    X = bsp.concat(["a.mtx"] * 20)
    X[0]
    gc.disable()
    tracemalloc.start()
    for start in range(0, len(X), 300):
        X[start]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()
    assert held < 6 * A.data.nbytes


@pytest.mark.parametrize("large", [2**60 + 1, 2**63 + 1])
def test_signed_and_unsigned_names_stay_exact(large):
    one = bsp.Tensor.from_array([[1, 2]], labels=([large], [2, large]))
    one = bsp.Tensor.from_array(one, labels=[names.astype("u8") for names in one.labels])
    other = bsp.Tensor.from_array([[3, 4]], labels=([7], [2**60, 2]))
    X = bsp.concat(
        [one, other, bsp.Tensor.from_array(np.ones((0, 1), int), labels=([], [2]))], join="outer"
    )
    assert [names.tolist() for names in X.labels] == [[large, 7], [2, large, 2**60]]
    assert X.read(to="numpy").tolist() == [[1, 2, 0], [4, 0, 3]]


@pytest.mark.parametrize("join", ["exact", "outer"])
def test_other_labels_that_differ_get_a_note(caplog, join):
    for name, weights in (("a.h5", [1.0, np.nan]), ("b.h5", [2.0, np.nan])):
        bsp.save(name, named("x", "y"))
        bsp.save(name, np.array(weights), group="labels/column_weights")
    assert bsp.concat(["a.h5", "a.h5"], join=join).annotations[1]["weights"][0] == 1
    assert not caplog.text
    assert bsp.concat(["b.h5", "a.h5"], join=join).annotations[1]["weights"][0] == 2
    assert "differ in the labels 'column_weights'" in caplog.text


def test_files_are_not_held_before_they_are_read():
    bsp.save("a.h5ad", random_csr())
    bsp.save("a.10x", random_csr())
    X = bsp.concat(["a.h5ad"])
    h5py.File("a.h5ad", "r+").close()
    X = bsp.concat(["a.10x"])
    bsp.save("other.mtx.gz", random_csr(40, 40))
    Path("a.10x/matrix.mtx.gz").write_bytes(Path("other.mtx.gz").read_bytes())
    with pytest.raises(OSError, match="Replaced"):
        X[0]


@pytest.mark.parametrize("index_dtype", ["uint8", "int16", "uint64"])
def test_any_index_type(index_dtype):
    A, names = random_csr(20, 12, 0.9), list("abcdefghijkl")
    bsp.save("a.h5", A, index_dtype=index_dtype, labels=(None, names))
    bsp.save("b.h5", A, index_dtype=index_dtype, labels=(None, names[::-1]))
    X, expected = (
        bsp.concat(["a.h5", "b.h5"], join="inner"),
        np.vstack([dense(A), dense(A)[:, ::-1]]),
    )
    assert_same(X.read(), expected)
    assert_same(bsp.concat(["a.h5"])[:, ["c", "a"]], A[:, [2, 0]])
    with bsp.open("a.h5") as file:
        for rows, block in file["/"].batches(7, shuffle=True):
            assert_same(block, A[rows])


@given(rng=rngs)
def test_a_few_columns_that_move_are_merged_into_their_rows(either_kernels, rng):
    A, names = random_csr(30, 80, rng.choice([0.05, 0.9]), seed=rng.integers(99)), np.arange(80)
    order = names.tolist()
    for moved in rng.choice(80, rng.integers(1, 5), replace=False):
        order.remove(moved)
        order.insert(rng.integers(moved, 81), moved)
    first = bsp.Tensor.from_array(A[:0], labels=(None, order))
    joined = bsp.concat([first, bsp.Tensor.from_array(A, labels=(None, names))], join="outer")[...]
    expected = A[:, order].sorted_indices()
    np.testing.assert_equal((joined.indices, joined.data), (expected.indices, expected.data))

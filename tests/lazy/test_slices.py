import multiprocessing
import os
import pickle
from unittest import mock

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from support import (
    RAW_MATRIX,
    assert_same,
    dense,
    needs_posix,
    random_case,
    random_csr,
    rngs,
    write_raw,
)

import binsparse as bsp
from binsparse import kernels
from binsparse.lazy import stored
from binsparse.storage import file_bytes


def random_key(rng, shape):
    key, size = [], rng.integers(0, 5)
    for extent in shape:
        kind = rng.choice(["all", "all", "slice", "slice", "int", "list", "mask", "column"])
        if kind == "slice" or not extent:
            ends = [None, *range(-extent - 1, extent + 2)]
            key.append(slice(rng.choice(ends), rng.choice(ends), rng.choice([None, 1, 2, -1, -3])))
        elif kind == "int":
            key.append(int(rng.integers(-extent, extent)))
        elif kind == "mask":
            key.append(rng.random(extent) < 0.5)
        elif kind == "column":
            key.append(rng.integers(0, extent, (2, 1)))
        else:
            key.append(
                slice(None) if kind == "all" else rng.integers(-extent, extent, size).tolist()
            )
    if rng.random() < 0.3:
        start = rng.integers(0, len(key) + 1)
        key[start : start + rng.integers(0, 3)] = [...]
    if rng.random() < 0.1:
        key.insert(rng.integers(0, len(key) + 1), None)
    return tuple(key[: 1 if rng.random() < 0.3 else None])


@settings(max_examples=max(settings().max_examples, 200))
@given(rngs)
def test_any_key_gives_what_numpy_does(tiny_blocks, rng):
    case = random_case(rng)
    bsp.save("a.h5", case.tensor(), compression=rng.choice([None, "gzip"]))
    with bsp.open("a.h5", to="numpy") as file:
        for key in (random_key(rng, case.dense.shape) for _ in range(6)):
            try:
                expected = case.dense[key]
            except IndexError:
                with pytest.raises(IndexError):
                    file["/"][key]
            else:
                assert_same(file["/"][key], expected)


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO", "DCSR"])
@given(rng=rngs)
def test_slices_under_a_structure(tiny_blocks, format, rng):
    A = random_csr(9, 9, 0.3, seed=rng.integers(99))
    bsp.save(
        "a.h5", A - A.T, format=format, structure=f"skew_symmetric_{rng.choice(['lower', 'upper'])}"
    )
    key = random_key(rng, (9, 9))
    with bsp.open("a.h5") as file:
        try:
            expected = (A - A.T).toarray()[key]
        except IndexError:
            return
        np.testing.assert_array_equal(dense(file["/"][key]), expected)


@pytest.mark.parametrize(
    "key",
    [
        3,
        np.s_[2:9],
        np.s_[:, 4],
        np.s_[[5, 1, 5]],
        np.s_[1, 2],
        np.s_[[1, 2], [3, 4]],
        np.s_[::-2, 1:],
    ]
    + [np.ix_([1, 2], [3, 4]), np.arange(30) % 2 == 0, np.s_[4, [1, 2]], np.s_[3:3]],
    ids=str,
)
def test_results_have_scipys_types(path, key):
    A = random_csr(density=0.7)
    bsp.save(path, A, compression="gzip" if path.endswith("npz") else None)
    with bsp.open(path) as file:
        got = file["/"][key]
    assert type(got) is type(A[key])
    assert_same(got, A[key])


def test_unsorted_sources_are_not_searched(tiny_blocks):
    arrays = {"pointers_to_1": None, "indices_0": [2, 0, 2, 0, 2], "indices_1": [2, 3, 0, 0, 1]}
    write_raw(format="COO", arrays=arrays | {"values": [5.0, 2, 3, 1, 4]})
    with bsp.open("raw.h5") as file:
        for key in (0, 2, np.s_[1:], [2, 0]):
            assert_same(file["/"][key], RAW_MATRIX[key])
        assert_same(scipy.sparse.vstack(list(file["/"].blocks())), RAW_MATRIX)


def test_a_repeat_is_found_across_blocks(tiny_blocks):
    rows = np.r_[5, np.arange(20)]
    arrays = {"pointers_to_1": None, "indices_0": rows, "indices_1": rows * 0, "values": rows * 1.0}
    write_raw(format="COO", shape=[20, 1], number_of_stored_values=21, arrays=arrays)
    with bsp.open("raw.h5") as file:
        with pytest.raises(bsp.FormatError, match="duplicate"):
            file["/"][5, 0]


@pytest.fixture
def bytes_read(monkeypatch):
    if not hasattr(os, "preadv"):
        pytest.skip("no positional reads")
    sizes, preadv, read_runs = [], os.preadv, file_bytes.read_runs
    monkeypatch.setattr(
        file_bytes.os, "preadv", lambda *a: sizes.append(a[1][0].nbytes) or preadv(*a)
    )
    if kernels.native:  # Whose reads do not go through `os`.
        monkeypatch.setattr(file_bytes, "read_runs", lambda *a: sizes.extend(a[2]) or read_runs(*a))
    return sizes


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("format", ["CSR", "CSC", "DCSR", "COO", "CSF"])
def test_the_leading_axis_reads_only_what_it_needs(bytes_read, format, compression):
    A = random_csr(1600, 1600, 0.6)
    A = scipy.sparse.coo_array(A.toarray().reshape(1600, 40, 40)) if format == "CSF" else A
    bsp.save("a.h5", A, format=format, compression=compression)
    before = (slice(None),) * (format == "CSC")
    with bsp.open("a.h5") as file:
        file["/"][*before, 0]  # A sparse root's order is checked once.
        bytes_read.clear()
        got = file["/"][*before, [700, 3, 5]]
    assert_same(got, A.toarray()[*before, [700, 3, 5]])
    assert 0 < sum(bytes_read) < os.path.getsize("a.h5") / (3 if compression else 50)


def test_huge_axes_can_be_sliced():
    side = 2**40
    A = scipy.sparse.coo_array(([1.0, 2.0], ([6, side - 1], [4, 9])), shape=(side, side))
    bsp.save("a.h5", A)
    with bsp.open("a.h5") as file:
        assert file["/"][-1, 9] == 2
        halves = file["/"][::2, ::2]
    assert (halves.shape, halves.row.tolist(), halves.col.tolist()) == ((side // 2,) * 2, [3], [2])


def test_bad_keys():
    with bsp.open(write_raw()) as file:
        for key in (3, -4, (0, 0, 0), 1.5, "x", [True], (..., ...), ([0, 1], [0, 1, 2])):
            with pytest.raises(IndexError):
                file["/"][key]


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO", "DMAT"])
@pytest.mark.parametrize("size", [None, 4])
def test_blocks(tiny_blocks, format, size):
    A, axis = random_csr(), int(format == "CSC")
    bsp.save("a.h5", A, format=format)
    with bsp.open("a.h5") as file:
        blocks = list(file["/"].blocks(size, to="numpy"))
    assert len(blocks) > 4
    assert size is None or {block.shape[axis] for block in blocks[:-1]} == {4}
    assert_same(np.concatenate(blocks, axis), A)


def test_reading_into_the_callers_buffer(tiny_blocks):
    array = np.arange(24.0).reshape(4, 6)
    bsp.save("a.h5", {"dense": array, "sparse": random_csr()})
    with bsp.open("a.h5") as file:
        for out in (np.empty((4, 6)), np.empty((6, 4)).T, np.empty((4, 12))[:, ::2]):
            assert file["dense"].read(out=out) is out
            assert_same(out, array)
        assert_same(file["dense"].read(np.s_[1:3], out=np.empty((2, 6))), array[1:3])
        for out in (np.ones((6, 4)), np.ones((4, 6), "f4")):
            with pytest.raises(bsp.ConversionError, match=r"needs \(4, 6\) and float64"):
                file["dense"].read(out=out)
            assert out.all()
        with pytest.raises(bsp.ConversionError, match="dense"):
            file["sparse"].read(out=np.empty((30, 20)))


def test_a_lazy_tensor_pickles(path):
    A = random_csr()
    bsp.save(path, {"a/b": A})
    with bsp.open(path) as file:
        lazy = file["a/b"]
    with pytest.raises(bsp.BinsparseError, match="closed"):
        lazy[0]
    data = pickle.dumps(lazy)
    assert len(data) < 2000
    assert_same(pickle.loads(data)[2:5], A[2:5])
    bsp.save(path, {"a/b": 2 * A})
    with pytest.raises(OSError, match="Replaced"):
        pickle.loads(data)[2:5]


def test_results_from_a_text_file_share_no_memory():
    bsp.save("a.mtx", random_csr())
    with bsp.open("a.mtx") as file:
        file["/"][2:9].data[:] = file["/"].read().data[:] = 0
        assert_same(file["/"].read(), random_csr())


def check_rows(lazy):
    assert_same(lazy[2:9], random_csr()[2:9])


@needs_posix
def test_reading_after_a_fork(tiny_blocks, path):
    bsp.save(path, random_csr())
    with bsp.open(path) as file:
        check_rows(file["/"])
        child = multiprocessing.get_context("fork").Process(
            target=lambda: (check_rows(file["/"]), check_rows(bsp.load(path))), daemon=True
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0
        check_rows(file["/"])


@given(rngs)
def test_sums_and_products_equal_numpys(tiny_blocks, rng):
    case = random_case(rng, int(rng.choice([1, 2, 2, 3])), dtype=rng.choice(["i2", "u1", "?"]))
    bsp.save("a.h5", case.tensor(), dtype=rng.choice([None, "f8", "c16"]))
    with bsp.open("a.h5") as file:
        lazy = file["/"]
        array = case.dense.astype(lazy.dtype)
        for axis in (None, 0, -1, tuple(range(1, array.ndim))):
            for options in ({}, {"keepdims": True, "dtype": "c16"}):
                got, expected = np.sum(lazy, axis, **options), array.sum(axis, **options)
                np.testing.assert_array_equal(got, expected, strict=True)
        for width in [(), (1,), (3,)] if array.ndim < 3 else [()]:
            right = rng.integers(-3, 4, (array.shape[-1], *width))
            left = rng.integers(-3, 4, (*width, array.shape[-min(array.ndim, 2)]))
            np.testing.assert_array_equal(lazy @ right, array @ right, strict=True)
            np.testing.assert_array_equal(left @ lazy, left @ array, strict=True)
        np.testing.assert_array_equal(np.ones(1) + lazy, 1 + array.astype(complex))


@pytest.mark.parametrize("structure", [None, "symmetric"])
def test_sums_and_products_do_not_densify(structure):
    A = scipy.sparse.diags_array([1.0, 2, 1], offsets=[-1, 0, 1], shape=(4000, 4000))
    bsp.save("a.h5", A, structure=structure)
    vector = np.arange(4000.0)
    with bsp.open("a.h5", max_bytes=1_000_000) as file:
        lazy = file["/"]
        assert np.sum(lazy) == A.sum()
        for got in (lazy @ vector, vector @ lazy, np.matmul(lazy, vector)):
            assert_same(got, A @ vector)
        with pytest.raises(ValueError, match="do not fit"):
            lazy @ vector[1:]


@pytest.mark.parametrize("key", [..., slice(1, None)])
def test_out_obeys_or_refuses_the_other_options(key):
    bsp.save("a.h5", array := np.arange(6.0).reshape(3, 2))
    narrow = np.empty_like(array[key], "float32")
    with bsp.open("a.h5") as file:
        read = file["/"].read
        assert read(key, out=narrow, dtype="float32") is narrow
        assert_same(narrow, array[key].astype("float32"))
        for options in ({"dtype": "float32"}, {"to": "torch"}, {"format": "CSR"}, {"device": 0}):
            with pytest.raises(bsp.BinsparseError, match="out"):
                read(key, out=array[key].copy(), **options)


@given(rngs)
def test_picking_columns_equals_scanning(tiny_blocks, either_kernels, rng):
    A, format = (
        random_csr(seed=rng.integers(99), dtype=rng.choice(["f4", "c16", "?"])),
        rng.choice(["CSR", "CSC"]),
    )
    bsp.save("a.h5", A, format=format, index_dtype=rng.choice(["smallest", "int64"]))
    few = [rng.integers(-20, 20, 4), slice(9, 2, -2), 3][rng.integers(3)]
    key = (slice(1, None), few) if format == "CSR" else (few, slice(None))
    with (
        bsp.open("a.h5") as file,
        mock.patch.object(stored, "pick_columns", wraps=stored.pick_columns) as pick,
    ):
        assert_same(file["/"][key], A.toarray()[key])
    assert pick.call_count == 1


@pytest.mark.parametrize("key", [np.s_[:, :2], np.s_[:, :], ...])
@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csc_array])
def test_a_slice_of_what_was_parsed_is_a_copy(kind, key):
    scipy.io.savemat("a.mat", {"A": kind(np.full((3, 4), 1 + 1j))})
    with bsp.open("a.mat") as file:
        part = (X := file["A"])[key]
        (part if kind is np.array else part.data)[:] = 0
        assert X.sum() == 12 + 12j


def test_a_slice_of_a_mapped_array_is_a_copy():
    A = scipy.sparse.csr_array(np.eye(3))
    np.save("indices.npy", A.indices)
    A.indices = np.load("indices.npy", mmap_mode="r")
    bsp.concat([A], keys=["a"])[...].data[:] = 0
    assert A.sum() == 3


def test_slicing_a_file_names_its_tensor():
    bsp.save("a.h5", np.eye(3))
    with bsp.open("a.h5") as file, pytest.raises(bsp.ConversionError, match=r"f\['/'\]"):
        file[:2]


@pytest.mark.parametrize("pointers", [[0, 1, 2, 99], [1, 1, 2, 3]])
def test_even_an_unchecked_load_keeps_its_pointers_within_the_entries(pointers):
    bsp.save("a.h5", scipy.sparse.csr_array(np.eye(3)))
    with h5py.File("a.h5", "r+") as file:
        file["pointers_to_1"][:] = pointers
    with pytest.raises(bsp.FormatError, match="pointers_to_1"):
        bsp.load("a.h5", check=False)

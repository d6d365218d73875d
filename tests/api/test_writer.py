import os
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from support import assert_same, random_case, random_csr, read_raw, rngs

import binsparse as bsp
from binsparse.blocks import types
from binsparse.containers.arrays import ContiguousSource
from binsparse.runtime.limits import SIZES


@given(rngs)
def test_blocks_give_the_file_that_a_save_does(tiny_blocks, rng):
    case = random_case(rng, ndim=int(rng.integers(1, 4)))
    axis = case.transpose[0] if case.transpose else 0
    shape = list(case.dense.shape)
    cuts = [0, *sorted(rng.integers(0, shape[axis] + 1, 3)), shape[axis]]
    shape[axis] = shape[axis] if rng.random() < 0.5 else None
    options = {
        "format": case.custom,
        "index_dtype": "int16",
        "compression": rng.choice([None, "gzip"]),
    }
    bsp.save("whole.h5", case.tensor(), iso=False, **options)
    with (
        bsp.open("whole.h5", to="tensor") as file,
        bsp.writer(
            "a.h5", shape=shape, dtype=case.dense.dtype, fill_value=case.fill, **options
        ) as out,
    ):
        for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            out.append(file["/"][*[slice(None)] * axis, start:stop])
    (header, arrays), (whole_header, whole_arrays) = read_raw("a.h5"), read_raw("whole.h5")
    assert header == whole_header
    for name, array in whole_arrays.items():
        assert_same(arrays[name], array)
    assert bsp.validate("a.h5") == []


def test_any_container_and_any_kind_of_block(tiny_blocks, path):
    A = random_csr()
    bsp.save(path, {"seed": 7})
    with bsp.writer(path, group="X", shape=(None, 20), dtype="float32", attrs={"a": 1}) as out:
        for block in (A[:5], A[5:5], A[5:9].tocoo(), A[9:20].toarray(), A[20:].tocsc().astype(int)):
            out.append(block)
    loaded = bsp.load(path)
    assert_same(loaded["X"], A.astype("float32"))
    assert (loaded["seed"], loaded["X"].nnz, bsp.info(path, group="X").attrs) == (
        7,
        A.nnz,
        {"a": 1},
    )


@pytest.mark.parametrize(("threshold", "expected"), [(1000, "int32"), (100, "int64")])
def test_pointers_widen_when_they_must(monkeypatch, threshold, expected):
    monkeypatch.setattr(types, "INT32_MAX", threshold)
    A = random_csr()
    with bsp.writer("a.h5", shape=(None, 20), dtype=float) as out:
        for _ in range(3):
            out.append(A)
    arrays = read_raw("a.h5")[1]
    assert (arrays["pointers_to_1"].dtype, arrays["indices_1"].dtype) == (expected, "int32")
    assert bsp.load("a.h5").indices.dtype == expected
    assert_same(bsp.load("a.h5"), scipy.sparse.vstack([A] * 3))


def test_a_refused_block_leaves_the_writer_as_it_was():
    A = random_csr(dtype="int16")
    with bsp.writer("a.h5", shape=(90, 20), dtype="int16", index_dtype="int16") as out:
        out.append(A)
        for block, message in [
            (A.T, "does not fit"),
            (A / 7, "cannot hold"),
            (random_csr(61), "overruns"),
            (np.ones(20), "1 axes"),
        ]:
            with pytest.raises(bsp.ConversionError, match=rf"^a\.h5: .*{message}"):
                out.append(block)
        out.append(scipy.sparse.vstack([A, A]))
    assert_same(bsp.load("a.h5"), scipy.sparse.vstack([A] * 3))
    with pytest.raises(bsp.BinsparseError, match="closed"):
        out.append(A)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (99, 20)}, "leading size is 99, but 60"),
        ({"shape": (30, None)}, "None only for axis 0"),
        ({"shape": (None, 20), "index_dtype": "int8"}, "int8 cannot hold"),
    ],
)
def test_nothing_is_committed_after_an_error(options, message):
    with pytest.raises(bsp.BinsparseError, match=message):  # noqa: PT012
        with bsp.writer("a.h5", dtype=float, **options) as out:
            out.append(random_csr())
            out.append(random_csr())
    assert os.listdir() == []


@pytest.mark.parametrize("source", ["a.h5", "a.npz"])
def test_convert_streams_in_little_memory(monkeypatch, source):
    monkeypatch.setattr(SIZES, "stream_bytes", 0)
    monkeypatch.setattr(SIZES, "block_entries", 20_000)
    monkeypatch.setattr(SIZES, "read_bytes", 1 << 20)
    monkeypatch.setattr(SIZES, "gather_bytes", 1 << 20)
    A = random_csr(2000, 1000, 0.9)
    bsp.save(source, A)
    bsp.convert(source, "b.h5")
    tracemalloc.start()
    bsp.convert(source, "b.h5", dtype="float32", threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.data.nbytes / 4
    assert_same(bsp.load("b.h5"), A.astype("float32"))


@given(rng=rngs)
def test_a_streamed_copy_equals_a_whole_one(tiny_blocks, monkeypatch, rng):
    case = random_case(rng, ndim=int(rng.integers(1, 4)))
    bsp.save("a.h5", case.tensor(), compression=rng.choice([None, "gzip"]), attrs={"seed": 7})
    options = {"compression": rng.choice([None, "gzip"]), "transpose": case.dense.ndim == 2}
    for name, threshold in (("streamed.h5", 0), ("whole.h5", 2**40)):
        monkeypatch.setattr(SIZES, "stream_bytes", threshold)
        bsp.convert("a.h5", name, **options)
    (header, arrays), (whole_header, whole_arrays) = read_raw("streamed.h5"), read_raw("whole.h5")
    assert (header, arrays.keys()) == (whole_header, whole_arrays.keys())
    for name, array in whole_arrays.items():
        assert_same(arrays[name], array)
    assert bsp.validate("streamed.h5") == []


def test_a_scan_reads_few_pointers_again(monkeypatch):
    monkeypatch.setattr(SIZES, "read_bytes", 400_000)
    bsp.save("a.h5", A := scipy.sparse.csr_array(np.ones((50_000, 20), np.int8)))
    counts, read_into = [], ContiguousSource.read_into

    def counting(source, start, out):
        counts.append(out.size * source.name.startswith("pointers"))
        read_into(source, start, out)

    monkeypatch.setattr(ContiguousSource, "read_into", counting)
    assert bsp.validate("a.h5") == []
    assert A.indptr.size <= sum(counts) < 3 * A.indptr.size

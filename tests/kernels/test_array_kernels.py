"""Each compiled kernel gives what its twin gives, and trusts none of its input."""

import os
from collections import Counter
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from support import INTEGERS, rngs

from binsparse import kernels
from binsparse.errors import FormatError
from binsparse.kernels import arrays, counting_sort
from binsparse.runtime.call import Call, within
from binsparse.storage.file_bytes import ScratchFile

pytestmark = pytest.mark.skipif(not kernels.native, reason="the extension is not built")


def both(call):
    compiled = call()
    with mock.patch.object(kernels, "native", None):
        np.testing.assert_equal(compiled, call())
    return compiled


@given(rngs)
def test_inspecting_indices(rng):
    count, start = int(rng.choice([1, 2, 100, 4096, 4097, 9000])), int(rng.integers(3) * 50)
    pointers = np.sort(rng.integers(0, count, rng.choice([0, 3, count]))) + start
    # Rising tuples that start afresh at each pointer, with perhaps a fault.
    fresh = np.zeros(count, int)
    fresh[pointers - start] = pointers - start
    flat = np.arange(count) - np.maximum.accumulate(fresh)
    axes = np.unravel_index(flat, [(9000,), (90, 100), (9, 10, 100)][rng.integers(3)])
    columns = [axis.astype(rng.choice(INTEGERS)) for axis in axes]
    for _ in range(rng.integers(3)):
        place = rng.choice([0, count - 1, 4096 % count, rng.integers(count)])
        columns[rng.integers(len(columns))][place] = rng.choice([0, 1, 99])
    if rng.random() < 0.2:
        columns[0].view(np.uint8)[-1] = 255
    pointers = pointers.astype(rng.choice(["u2", "i4", "i8"]))
    largest, disorder = both(lambda: tuple(arrays.inspect_indices(columns, pointers, start)))
    assert list(largest) == [column.view(f"u{column.itemsize}").max() for column in columns]
    assert 0 <= disorder < count


@given(rngs)
def test_shuffling(rng):
    width, count = int(rng.choice([1, 2, 4, 8])), int(rng.choice([1, 31, 2048, 2049, 5000]))
    raw = rng.integers(0, rng.choice([1, 256], width), (count, width), np.uint8)
    items, wanted = raw.ravel().view(f"u{width}"), rng.integers(count) + 1

    def there_and_back():
        planes, out = np.empty((width, count), np.uint8), np.empty(wanted, items.dtype)
        constants = arrays.shuffle(items, planes)
        arrays.unshuffle(planes.ravel(), out)
        return constants, planes, out

    _, planes, out = both(there_and_back)
    np.testing.assert_equal((planes, out), (raw.T, items[:wanted]))


@given(rngs)
def test_counting_sorts(tiny_blocks, rng):
    shape, count = rng.integers(1, 30, 2).tolist(), int(rng.integers(1, 300))
    rows, columns = (
        rng.integers(0, size, count).astype(rng.choice(["i4", "i8"])) for size in shape
    )
    values = rng.integers(1, 9, count).astype(rng.choice(["?", "i2", "f4", "f8", "c16"]))
    A = scipy.sparse.coo_array((values, (rows, columns)), shape=shape).tocsr()
    is_iso = rng.random() < 0.3
    values, data = (None, None) if is_iso else (values, A.data)
    with within(Call(threads=int(rng.integers(1, 5)))):
        both(lambda: counting_sort.coo_to_csc(shape, rows, columns, values))
        compressed = both(lambda: counting_sort.coo_to_csr(shape, rows, columns, values))
        flipped = both(lambda: counting_sort.csr_to_csc(shape, A.indptr, A.indices, data))
    for got, expected in ((compressed, A), (flipped, A.tocsc())):
        arrays = expected.indptr, expected.indices, None if is_iso else expected.data
        np.testing.assert_equal(got, arrays)


@given(rngs)
def test_picking(rng):
    extent = int(rng.integers(1, rng.choice([120, 400_000])))
    indices = rng.integers(0, extent, rng.integers(200))
    indices = indices.astype(rng.choice(INTEGERS if extent < 120 else ["i4", "i8", "u4"]))
    # Some share their low bits with an index, and so pass the sieve.
    columns = (
        np.append(
            rng.integers(0, extent, 9),
            indices[:9].astype("i8") + np.arange(9)[: indices.size] * 2**15,
        )
        % extent
    )
    found = both(lambda: arrays.ColumnPicker(columns, extent).positions(indices))
    np.testing.assert_equal(found, np.flatnonzero(np.isin(indices, columns)))


@given(rngs)
def test_runs_of_a_scratch_file(rng):
    items = rng.integers(0, 9, 50).astype(rng.choice(["?", "i2", "f8", "c16"]))
    starts = rng.integers(0, 50, rng.integers(1, 9))
    counts = rng.integers(0, 51 - starts)
    with closing(ScratchFile()) as file:
        file.append(np.zeros(3, "u1"))
        offsets = file.append(items) + starts * items.itemsize

        def gather(offsets, counts):
            file.gather_into(offsets, counts, out := np.empty(counts.sum(), items.dtype))
            return out

        expected = np.concatenate([items[n : n + k] for n, k in zip(starts, counts, strict=True)])
        np.testing.assert_equal(both(lambda: gather(offsets, counts)), expected)
        with pytest.raises(OSError, match="scratch files"):
            gather(offsets, counts + 51)


@pytest.mark.parametrize(
    ("offset", "size", "is_whole"),
    [(1, 4, os.name != "nt"), (-1, 4, False), (7, 4, False), (0, 3, False), (0, 5, False),
     (0, -1, False)],
)  # fmt: skip
def test_only_whole_reads_that_fit_count(tmp_path, offset, size, is_whole):
    (path := tmp_path / "a").write_bytes(bytes(9))
    with path.open("rb") as file:
        out = np.empty(4, "u1")
        assert arrays.read_runs(file.fileno(), [offset], [size], out) == (
            is_whole and bool(kernels.native)
        )


@given(rngs)
def test_wild_indices_stay_within_the_buffers(rng):
    """The sanitizers are what would notice."""

    def wild(size):
        return rng.choice([-1, 0, 1, 2, 3, 50, 2**31 - 1], size).astype("i4")

    native, keys, out = kernels.native, wild(60), np.zeros(5, "i4")
    in_range = bool(((keys >= 0) & (keys < 4)).all())
    assert native.count_keys(keys, np.zeros(4, "i4")) == in_range
    for some in (keys, keys & 3):
        assert not native.scatter(some, wild(4), wild(9), 0, np.ones(60), out, np.zeros(5))
    sieve = np.ones(native.SIEVE_BYTES, bool)
    assert native.pick(keys, np.uint8([2]), sieve, np.empty(60, "i8")) == (keys == 1).sum()
    assert native.inspect_indices([keys], wild(20), 1)[0] == [keys.view("u4").max()]


@pytest.mark.parametrize(
    "call",
    [
        lambda native, few, many: native.inspect_indices([few, many], few, 0),
        lambda native, few, many: native.shuffle(many, few),
        lambda native, few, many: native.unshuffle(few, many),
        lambda native, few, many: native.pick(many, few, np.ones(native.SIEVE_BYTES, bool), few),
        lambda native, few, many: native.count_keys(few, many.astype("i8")),
        lambda native, few, many: native.scatter(many, few, few, -1, many, many, many),
    ],
)
def test_buffers_that_do_not_fit_are_refused(call):
    with pytest.raises(ValueError, match=r"differ|fit|short|room|sum"):
        call(kernels.native, np.zeros(2, "i4"), np.zeros(9, "i4"))


@given(rngs)
def test_partitioning(rng):
    low, shift = int(rng.integers(50)), int(rng.integers(4))
    dtype = rng.choice(["i1", "i2", "f4", "f8", "c16"])
    batches = [
        [rng.integers(100, size=n).astype(dtype), rng.integers(low, low + (8 << shift), n, index)]
        for n, index in zip(rng.integers(0, 60, 3), rng.choice(["i4", "i8"], 3), strict=True)
    ]
    bounds, (values, keys) = both(lambda: arrays.partition(batches, 1, low, shift, 8))
    assert np.array_equal((keys - low) >> shift, np.repeat(range(8), np.diff(bounds)))
    given_pairs = (pair for batch in batches for pair in zip(*batch, strict=True))
    assert Counter(zip(values, keys, strict=True)) == Counter(given_pairs)


@pytest.mark.parametrize("key", [-1, 2, 11, 2**40])
def test_a_key_outside_the_buckets(key):
    with pytest.raises(FormatError, match="out of range"):
        arrays.partition([[np.array([3, key])]], 0, 3, 1, 4)


@given(rngs)
def test_copying_runs(rng):
    source = rng.integers(100, size=40).astype(rng.choice(["i1", "f4", "c16"]))
    starts, stops = np.sort(rng.integers(0, 41, (2, rng.integers(8))), axis=0)

    def copy():
        arrays.copy_runs(
            source, starts, stops, out := np.empty((stops - starts).sum(), source.dtype)
        )
        return out

    assert both(copy).tolist() == [
        x for a, b in zip(starts, stops, strict=True) for x in source[a:b]
    ]


@pytest.mark.parametrize(("start", "stop", "room"), [(-1, 2, 3), (8, 11, 3), (5, 4, 1), (0, 4, 3)])
def test_runs_that_do_not_fit(start, stop, room):
    with pytest.raises(FormatError, match="out of range"):
        arrays.copy_runs(np.ones(10), np.array([start]), np.array([stop]), np.empty(room))


@given(rngs)
def test_finding_rows(rng):
    lengths = rng.integers(0, 4, 30)
    pointers = np.cumsum([0, *lengths]).astype(rng.choice(INTEGERS))
    positions = np.flatnonzero(rng.random(lengths.sum()) < rng.choice([0, 0.2, 1]))
    found = both(lambda: arrays.rows_of(pointers, positions))
    np.testing.assert_equal(found, np.repeat(np.arange(30), lengths)[positions])

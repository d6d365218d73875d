import os
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from binsparse import kernels
from binsparse.kernels.packing import BLOCK, CHUNK_HEADER, header_bytes, unpack
from binsparse.kernels.packing import pack as pack_chunks

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]
needs_native = pytest.mark.skipif(not kernels.native, reason="the kernels are not compiled")


def pack(items):
    first, second = pack_chunks(np.stack([items, items]))
    assert first == second
    return first


def twin(function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "native", None)
        patch.setenv("BINSPARSE_KERNELS", "python")
        return function(*arguments)


def runs_of(chunk, count):
    return np.frombuffer(chunk, np.uint8)[header_bytes(count) :].copy()


def samples(dtype, size, rng):
    width = np.dtype(dtype).itemsize
    rows = np.sort(rng.integers(0, 100 if width == 1 else 30_000, (-(-size // 90), 90)))
    yield rows.ravel()[:size].astype(dtype)
    yield np.minimum(rng.zipf(2, size), 120).astype(dtype)
    yield rng.integers(-3, 4, size).astype(dtype)
    yield np.full(size, 0.5 if "f" in dtype else 7, dtype)
    yield np.arange(size).astype(dtype)
    for bits in 8 * width, *rng.integers(1, min(8 * width, 34), 4).tolist():
        noise = rng.integers(0, 2**bits, size, f"u{width}")
        yield noise.view(dtype)
        yield (noise * (rng.random(size) < 0.1)).view(dtype)


def check_round_trip(items):
    chunk = pack(items)
    assert chunk == twin(pack, items)
    assert len(chunk) <= 16 + 1.02 * items.nbytes
    for decode in unpack, lambda *arguments: twin(unpack, *arguments):
        for kept in items.size, items.size // 3:
            assert decode(
                runs_of(chunk, items.size), items.size, out := np.empty_like(items[:kept])
            )
            assert out.tobytes() == items[:kept].tobytes()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("size", [1, 40, 256, 257, BLOCK + 300])
def test_every_kind_of_run_is_exact_and_the_twins_agree(dtype, size):
    for items in samples(dtype, size, np.random.default_rng(size)):
        check_round_trip(items)


@given(st.sampled_from(TYPES).flatmap(lambda dtype: arrays(dtype, st.integers(1, 600))))
def test_any_items_are_exact(items):
    check_round_trip(items)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("odd", [-0.0, np.nan, np.inf, 0.5, 2**30, 2**31, -(2**30) + 64, 1e-45])
def test_one_odd_float_among_counts_is_kept(dtype, odd):
    items = (np.arange(256) % 4).astype(dtype)
    items[77] = odd
    check_round_trip(items)


def test_sorted_indices_and_counts_take_few_bits():
    indices = np.tile(np.arange(0, 3000, 3, dtype="i4"), 20)
    assert len(pack(indices)) < indices.size * 0.3
    assert len(pack((indices % 4).astype("f8"))) < indices.size * 0.31


def test_a_block_is_found_by_the_ends_in_the_header():
    items = np.arange(3 * BLOCK, dtype="i4") ** 2
    chunk = pack(items)
    ends = np.frombuffer(chunk, "<u4", 3, CHUNK_HEADER.size)
    assert ends[-1] == len(chunk)
    assert unpack(
        np.frombuffer(chunk[ends[0] : ends[1]], "u1"), BLOCK, out := np.empty(BLOCK, "i4")
    )
    assert (out == items[BLOCK : 2 * BLOCK]).all()


@needs_native
def test_damaged_runs_are_refused_or_read_alike_by_both_twins():
    """`BINSPARSE_FUZZ_SECONDS` makes it a long run, for the sanitizers."""
    seconds = float(os.environ.get("BINSPARSE_FUZZ_SECONDS", 0))
    rng, end, outcomes = np.random.default_rng(None if seconds else 0), time.time() + seconds, []
    while len(outcomes) < 2000 or time.time() < end:
        dtype, size = rng.choice(TYPES), int(rng.integers(1, 700))
        for items in samples(dtype, size, rng):
            runs = runs_of(pack(items), size)
            places = rng.integers(0, runs.size if rng.random() < 0.5 else 4, rng.integers(1, 3))
            runs[places] = rng.integers(0, rng.choice([4, 34, 256]), places.size)
            if rng.random() < 0.3:
                runs = np.resize(runs, rng.integers(0, runs.size + 40))
            ours, theirs = np.zeros((2, rng.integers(0, size + 1)), dtype)
            outcomes.append(is_valid := unpack(runs, size, ours := ours.copy()))
            assert twin(unpack, runs, size, theirs) == is_valid
            assert not is_valid or ours.tobytes() == theirs.tobytes()
    assert set(outcomes) == {True, False}
    print(f"{len(outcomes):,} damaged inputs")

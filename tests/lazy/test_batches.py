import os
import signal
import threading

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from support import (
    assert_same,
    needs_posix,
    random_case,
    random_csr,
    rngs,
    run_python,
    slow_property,
)

import binsparse as bsp
from binsparse.runtime.limits import SIZES


def numbers(lazy, size=4, **options):
    return np.concatenate([rows for rows, _ in lazy.batches(size, **options)]).tolist()


@slow_property(30)
@given(rng=rngs)
def test_every_row_comes_once(tiny_blocks, rng):
    case = random_case(rng, ndim=int(rng.integers(1, 4)))
    bsp.save("a.h5", case.tensor(), compression=rng.choice([None, "gzip"]))
    copies, size, shards = rng.integers(1, [8, 6, 4]).tolist()
    X, expected = bsp.concat(["a.h5"] * copies), np.concatenate([case.dense] * copies)
    options = {"shuffle": rng.random() < 0.7, "seed": 3, "drop_last": rng.random() < 0.3}
    seen, counts = [], set()
    for shard in range(shards):
        batches = list(X.batches(size, shard=(shard, shards), to="numpy", **options))
        assert all(len(rows) == size for rows, _ in batches[: None if options["drop_last"] else -1])
        for rows, block in batches:
            assert_same(block, expected[rows])
            seen += rows.tolist()
        counts.add(len(batches))
    if options["drop_last"]:
        assert (len(set(seen)), counts) == (len(seen), {len(X) // shards // size})
    else:
        assert (sorted(seen) if options["shuffle"] else seen) == [*range(len(X))]


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO"])
def test_a_seed_repeats_a_pass(tiny_blocks, path, format):
    bsp.save(path, A := random_csr(), format=format)
    with bsp.open(path) as file:
        X = file["/"]
        first, again, other = (numbers(X, shuffle=True, seed=seed) for seed in (0, 0, 1))
        assert first == again != other
        assert numbers(X, shuffle=True) != numbers(X, shuffle=True)
        for rows, block in X.T.batches(8, shuffle=True, seed=0):
            assert block.format == "csr"
            assert_same(block, A.T.toarray()[rows])


def test_a_file_sorted_by_class_is_mixed(monkeypatch):
    monkeypatch.setattr(SIZES, "shuffle_entries", 4000)
    bsp.save("a.h5", scipy.sparse.csr_array(np.ones((20_000, 1))))
    batches = bsp.concat(["a.h5"]).batches(200, shuffle=True, seed=0)
    assert min(len(set(rows // 2000)) for rows, _ in batches) >= 9


def test_a_batch_carries_its_labels():
    names = np.array([f"cell{n}" for n in range(30)])
    bsp.save("a.h5", random_csr(), labels=(names, None))
    for rows, block in bsp.concat(["a.h5"]).batches(8, shuffle=True, to="tensor"):
        assert block.labels[0].tolist() == names[rows].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size of 1 or more"),
        ({"shard": (2, 2)}, "shard must be"),
        ({"shard": 1}, "shard must be"),
        ({"shard": (0, 2), "shuffle": True}, "need one seed"),
        ({"seed": -1}, "seed must be"),
        ({"to": "pandas"}, "to must be"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(bsp.BinsparseError, match=message):
        bsp.concat([random_csr()]).batches(**{"size": 4} | options)


def test_a_pass_that_is_left_stops_reading(tiny_blocks):
    bsp.save("a.h5", random_csr())
    before, batches = threading.active_count(), bsp.concat(["a.h5"]).batches(2)
    next(batches)
    assert threading.active_count() > before
    del batches
    assert threading.active_count() == before


def test_python_may_end_in_the_middle_of_a_pass():
    bsp.save("a.h5", random_csr(3000, 1000, 0.5), compression="gzip")
    done = run_python(
        "import binsparse as bsp\nbatches = bsp.concat(['a.h5'] * 20).batches(64)\nnext(batches)"
    )
    assert (done.returncode, done.stderr) == (0, "")


@needs_posix
def test_a_pass_that_has_begun_goes_on_after_a_fork(tiny_blocks):
    bsp.save("a.h5", A := random_csr(60, 20, 0.5))
    batches = bsp.concat(["a.h5"]).batches(4, shuffle=True, seed=0)
    first, _ = next(batches)
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            rows = [rows for rows, block in batches if (block != A[rows]).nnz == 0]
            os._exit(sorted(np.concatenate([first, *rows])) != [*range(60)])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0

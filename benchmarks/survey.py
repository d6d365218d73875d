"""Every verb and command against what a careful user would write by hand, worst ratio first."""

import argparse
import compileall
import cProfile
import itertools
import json
import os
import pstats
import re
import statistics
import subprocess
import sys
import time
from functools import cache, partial

import h5py
import numpy as np
import scipy.io
import scipy.sparse as sp
from harness import (
    ARRAYS,
    duration,
    evict,
    h5py_copy,
    h5py_load,
    h5py_save,
    machine,
    publish,
    remove,
    scratch_folder,
    table,
    warm_memory,
)

import binsparse as bsp

#: Rows, columns and entries. None is one of the workloads that the headline figures use.
SHAPES = {
    "small": (300, 500, 3_000),
    "large": (70_000, 20_000, 12_000_000),
    "tall": (6_000_000, 40, 4_000_000),
    "wide": (2_000, 8_000_000, 4_000_000),
}
SECTIONS = []


def section(function):
    """It yields a name, our way and the way by hand. Each is timed before the next is made."""
    SECTIONS.append(function)
    return function


@cache
def matrix(size):
    rows, columns, count = SHAPES[size]
    rng = np.random.default_rng(count)
    coordinates = rng.integers(0, rows, count, "i4"), rng.integers(0, columns, count, "i4")
    return sp.csr_array((rng.geometric(0.4, count).astype("f4"), coordinates), (rows, columns))


def chosen(extent, count):
    return np.sort(np.random.default_rng(0).choice(extent, count, replace=False))


def in_turn(function, arguments):
    """Each call takes the next argument, so that no cache holds the answer."""
    arguments = itertools.cycle(arguments)
    return lambda: function(next(arguments))


def written(path, write):
    """A new file each time. The result is read only to verify it."""

    def run():
        remove(path)
        write(path)
        return path

    return run


class ByHand:
    """Rows of an open file."""

    def __init__(self, file, shape):
        self.values, self.indices, self.pointers = (file[name] for name in ARRAYS)
        self.shape = shape

    def rows(self, start, stop):
        pointers = self.pointers[start : stop + 1]
        part = slice(pointers[0], pointers[-1])
        arrays = self.values[part], self.indices[part], pointers - pointers[0]
        return sp.csr_array(arrays, shape=(stop - start, self.shape[1]))

    def element(self, row, column):
        start, stop = self.pointers[row : row + 2]
        indices = self.indices[start:stop]
        place = indices.searchsorted(column)
        is_stored = place < indices.size and indices[place] == column
        return self.values[start + place] if is_stored else np.float32(0)

    def batches(self, size):
        rows = self.shape[0]
        return [self.rows(n, min(n + size, rows)) for n in range(0, rows, size)]


@section
def slices():
    for size, codec in ("small", None), ("large", None), ("large", "gzip"), ("tall", None):
        A, label = matrix(size), f"{size}{', gzip' * bool(codec)}"
        bsp.save("a.h5", A, compression=codec)
        with bsp.open("a.h5") as file, h5py.File("a.h5") as theirs:
            X, hand = file["/"], ByHand(theirs, A.shape)
            starts = np.random.default_rng(0).integers(0, A.shape[0] - 100, 500).tolist()
            for job, ours, peer in [
                ("one row", lambda n: X[n], lambda n: hand.rows(n, n + 1)),
                ("100 rows in a range", lambda n: X[n : n + 100], lambda n: hand.rows(n, n + 100)),
                ("one element", lambda n: X[n, n % 40], lambda n: hand.element(n, n % 40)),
            ]:
                yield f"{job}, {label}", in_turn(ours, starts), in_turn(peer, starts)
            rows = chosen(A.shape[0], 100).tolist()
            yield (
                f"100 scattered rows, {label}",
                lambda: X[rows],
                lambda: sp.vstack([hand.rows(n, n + 1) for n in rows]),
            )
            if size == "tall":
                continue
            yield (
                f"batches of 32 rows, {label}",
                lambda: [block for _, block in X.batches(32)],
                partial(hand.batches, 32),
            )
            yield (
                f"blocks of 500 rows, {label}",
                lambda: [*X.blocks(500)],
                partial(hand.batches, 500),
            )
    bsp.save("a.h5", dense := np.random.default_rng(0).random((20_000, 500), "f4"))
    h5py_save("b.h5", A)
    with bsp.open("a.h5") as file, h5py.File("b.h5", "w") as theirs:
        theirs["X"] = dense
        X, hand, starts = file["/"], theirs["X"], chosen(20_000, 500)[::-1].tolist()
        yield (
            "one row of a dense matrix",
            in_turn(X.__getitem__, starts),
            in_turn(hand.__getitem__, starts),
        )


@section
def arithmetic():
    for size in "small", "large", "tall":
        bsp.save("a.h5", A := matrix(size))
        h5py_save("b.h5", A)
        X, vector, left = bsp.concat(["a.h5"]), np.ones(A.shape[1], "f4"), np.ones(A.shape[0], "f4")
        columns = chosen(A.shape[1], 10)
        for job, apply in {
            "lazy `sum`": lambda M: M.sum(dtype="f8"),
            "lazy `sum` of each column": lambda M: M.sum(0),
            "lazy `sum` of each row": lambda M: M.sum(1),
            "lazy `@`": lambda M: M @ vector,
            "lazy `@` from the left": lambda M: left @ M,
            "ten columns": lambda M: M[:, columns],
        }.items():
            yield f"{job}, {size}", partial(apply, X), lambda f=apply: f(h5py_load("b.h5", A.shape))


def _rows(pointers, above):
    return np.repeat(above, np.diff(pointers))


@section
def loads():
    def compressed(pointers_to_1, indices_1, values, kind=sp.csr_array):
        values = np.full(indices_1.size, values[0]) if values.size == 1 else values
        indices = (array.astype("i4", copy=False) for array in (indices_1, pointers_to_1))
        return kind((values, *indices), shape=A.shape)

    def coordinates(indices_0, indices_1, values):
        return sp.coo_array((values, (indices_0, indices_1)), shape=A.shape)

    def doubly(indices_0, pointers_to_1, indices_1, values):
        return coordinates(_rows(pointers_to_1, indices_0), indices_1, values)

    def fibers(indices_0, pointers_to_1, indices_1, pointers_to_2, indices_2, values):
        axes = [_rows(pointers_to_2, axis) for axis in (_rows(pointers_to_1, indices_0), indices_1)]
        return sp.coo_array((values, (*axes, indices_2)), shape=cube.shape)

    def to_torch(values, **indices):
        import torch

        stacked = torch.from_numpy(np.stack([*indices.values()], dtype="i8"))
        return torch.sparse_coo_tensor(
            stacked, torch.from_numpy(values), cube.shape, is_coalesced=True, check_invariants=False
        )

    def mirrored(**arrays):
        return (lower := compressed(**arrays)) + sp.tril(lower, -1).T

    def case(job, array, finish, saving=(), **loading):
        def by_hand():
            with h5py.File("b.h5") as file:
                return finish(**{name: file[name][()] for name in names})

        bsp.save("a.h5", array, **dict(saving))
        names = bsp.info("a.h5").arrays
        h5py_copy("a.h5", "b.h5")
        return f"load {job}, {size}", partial(bsp.load, "a.h5", **loading), by_hand

    for size in SHAPES:
        A = matrix(size)
        yield case("CSR", A, compressed)
        yield case("CSR as CSC", A, lambda **a: compressed(**a).tocsc(), format="CSC")
        yield case("DCSR", A, doubly, {"format": "DCSR"})
        if size in ("tall", "wide"):
            continue
        yield case("COO", A, coordinates, {"format": "COO"})
        yield case("narrow indices", A, compressed, {"index_dtype": "smallest"})
        yield case("iso values", A.sign(), compressed, {"iso": True})
        cube = A.tocoo().reshape((100, -1, A.shape[1]))
        yield case("CSF", cube, fibers, {"format": "CSF", "index_dtype": "int32"})
        yield case("three axes to torch", cube, to_torch, {"index_dtype": "int32"}, to="torch")
        A = (square := A[: (side := min(A.shape)), :side]) + square.T
        yield case("a symmetric matrix", A, mirrored, {"structure": "symmetric"})
        scipy.io.savemat("a.mat", {"A": (A := matrix(size)).astype("f8")})
        yield (
            f"load .mat, {size}",
            partial(bsp.load, "a.mat"),
            lambda: scipy.io.loadmat("a.mat")["A"],
        )
        sp.save_npz("a.npz", A, compressed=False)
        yield f"load .npz, {size}", partial(bsp.load, "a.npz"), partial(sp.load_npz, "a.npz")
        scipy.io.mmwrite("a.mtx", A)
        yield f"load .mtx, {size}", partial(bsp.load, "a.mtx"), partial(scipy.io.mmread, "a.mtx")
    A = matrix("large")
    bsp.save("a.h5", A)
    h5py_save("b.h5", A)
    if hasattr(os, "posix_fadvise"):
        yield (
            "load from a cold cache, large",
            lambda: evict("a.h5") or bsp.load("a.h5"),
            lambda: evict("b.h5") or h5py_load("b.h5", A.shape),
        )
    yield (
        "sum through Dask, large",
        lambda: _row_sums(bsp.load("a.h5", to="dask").to_delayed().ravel()),
        lambda: _row_sums(_blocks_by_hand(A.shape)),
    )


def _row_sums(blocks):
    import dask

    return np.concatenate(dask.compute(*(block.sum(1) for block in blocks)))


def _blocks_by_hand(shape):
    import dask

    def read(start):
        with h5py.File("b.h5") as file:
            return ByHand(file, shape).rows(start, min(start + 20_000, shape[0]))

    return map(dask.delayed(read), range(0, shape[0], 20_000))


def described_save(path, A):
    """With the least that makes it Binsparse."""
    h5py_save(path, A)
    types = dict(zip(ARRAYS, (a.dtype.name for a in (A.data, A.indices, A.indptr)), strict=True))
    sizes = {"shape": A.shape, "number_of_stored_values": A.nnz, "data_types": types}
    with h5py.File(path, "a") as file:
        file.attrs["binsparse"] = json.dumps(
            {"binsparse": {"version": "0.1", "format": A.format.upper(), **sizes}}
        )


@section
def saves():
    def case(job, ours, by_hand):
        return job, written("a.h5", ours), written("b.h5", lambda p: described_save(p, by_hand()))

    def through_writer(method, parts):
        def write(path):
            with bsp.writer(path, shape=A.shape, dtype=A.dtype) as out:
                for part in parts:
                    getattr(out, method)(*part)

        return write

    def collected(parts):
        coordinates, values = zip(*parts, strict=True)
        return sp.csr_array((np.concatenate(values), np.concatenate(coordinates, 1)), A.shape)

    for size in SHAPES:
        A = matrix(size)
        yield case(f"save CSR, {size}", partial(bsp.save, obj=A), lambda: A)
        yield case(f"save CSR as CSC, {size}", partial(bsp.save, obj=A, format="CSC"), A.tocsc)
        mixed = A[:, np.random.default_rng(0).permutation(A.shape[1])]
        yield case(f"save unsorted CSR, {size}", partial(bsp.save, obj=mixed), mixed.sorted_indices)
        h5py_save("old.h5", A)
        bsp.save("ours.h5", A)
        convert = partial(bsp.convert, "ours.h5", format="CSC")
        yield case(
            f"`convert` to CSC, {size}", convert, lambda: h5py_load("old.h5", A.shape).tocsc()
        )
    A = matrix("large")[:10_000]
    for rows in 5, 1000:
        blocks = [A[n : n + rows] for n in range(0, A.shape[0], rows)]
        append = through_writer("append", [*zip(blocks)])
        yield case(f"`writer.append` of {rows} rows", append, partial(sp.vstack, blocks))
    for count in 10, 100_000:
        listed, order = A.tocoo(), np.random.default_rng(0).permutation(A.nnz)[: 5000 * count]
        groups = np.split(order, range(count, order.size, count))
        parts = [(np.stack([axis[own] for axis in listed.coords]), A.data[own]) for own in groups]
        yield case(
            f"`writer.add` of {count:,}", through_writer("add", parts), partial(collected, parts)
        )


@section
def joins():
    A = matrix("large")
    for rows, count in (5, 1000), (7000, 10):
        blocks = [A[n * rows : (n + 1) * rows] for n in range(count)]
        yield (
            f"`concat` of {count:,} arrays",
            lambda b=blocks: bsp.concat(b)[...],
            partial(sp.vstack, blocks),
        )
    rng, names = np.random.default_rng(0), np.array([f"gene{n}" for n in range(25_000)])
    paths = [f"part{n}.h5" for n in range(10)]
    for path, block in zip(paths, blocks, strict=True):
        bsp.save(path, block, labels=(None, names[np.sort(rng.permutation(25_000)[:20_000])]))

    def by_hand():
        places, parts = {}, []
        for path in paths:
            with h5py.File(path) as file:
                own = file["labels/column_names"][()].tolist()
                table = np.array([places.setdefault(name, len(places)) for name in own], "i4")
                values, indices, pointers = (file[name][()] for name in ARRAYS)
            parts.append((values, table[indices], pointers))
        joined = sp.vstack([sp.csr_array(part, shape=(7000, len(places))) for part in parts])
        joined.sort_indices()
        return joined

    yield "join by name", lambda: bsp.concat(paths, join="outer")[...], by_hand


@section
def collections():
    bsp.save("a.h5", {f"m{n}": (A := matrix("small")[:9]) for n in range(3000)})

    def listed():
        with h5py.File("a.h5") as file:
            return len([json.loads(group.attrs["binsparse"]) for group in file.values()])

    def names(opener):
        with opener("a.h5") as file:
            return len(list(file))

    def one(name):
        with h5py.File("a.h5") as file:
            group = file[name]
            shape = json.loads(group.attrs["binsparse"])["binsparse"]["shape"]
            return sp.csr_array(tuple(group[array][()] for array in ARRAYS), shape=shape)

    def member(name):
        with bsp.open("a.h5") as file:
            return file[name][...]

    keys = [f"m{n}" for n in chosen(3000, 100)]
    yield "name 3,000 tensors", partial(names, bsp.open), partial(names, h5py.File)
    yield "describe 3,000 tensors", lambda: len(bsp.info("a.h5").members), listed
    yield (
        "load one of 3,000",
        in_turn(lambda k: bsp.load("a.h5", group=k), keys),
        in_turn(one, keys),
    )
    yield "open one of 3,000", in_turn(member, keys), in_turn(one, keys)
    for size in "small", "large":
        bsp.save("b.h5", A := matrix(size))

        def check(A=A):
            h5py_load("b.h5", A.shape).check_format()
            return 0

        yield f"`validate`, {size}", lambda: len(bsp.validate("b.h5")), check


@section
def conversions():
    for size in "small", "large":
        for first, second in ("CSR", "CSC"), ("CSR", "COO"), ("COO", "CSR"), ("COO", "CSC"):
            A = matrix(size).asformat(first.lower())
            ours = partial(bsp.Tensor.from_array(A).asformat, second)
            yield (
                f"`asformat`, {first} to {second}, {size}",
                ours,
                partial(A.asformat, second.lower()),
            )


@section
def commands():
    def run(*command):
        return lambda: subprocess.run([sys.executable, *command], capture_output=True).returncode

    compileall.compile_dir(os.path.dirname(bsp.__file__), quiet=1)  # As installing does.
    start = f"""
import h5py, numpy as np, scipy.sparse as sp, scipy.io
def read(path):
    with h5py.File(path) as f: return sp.csr_array(tuple(f[name][()] for name in {ARRAYS}))
def write(A):
    with h5py.File("out.h5", "w") as f: f["v"], f["i"], f["p"] = A.data, A.indices, A.indptr
"""
    for size in "small", "large":
        bsp.save("a.h5", A := matrix(size))
        scipy.io.mmwrite("a.mtx", A)
        for command, script in {
            "info a.h5": "import h5py; print(h5py.File('a.h5').attrs['binsparse'])",
            "ls a.h5": "import h5py; h5py.File('a.h5').visititems(print)",
            "check a.h5": f"{start}read('a.h5').check_format()",
            "convert a.mtx c.h5 --force": f"{start}write(scipy.io.mmread('a.mtx').tocsr())",
            "concat a.h5 a.h5 d.h5 --force": f"{start}write(sp.vstack([*map(read, ['a.h5'] * 2)]))",
            "diff a.h5 a.mtx": f"{start}assert not (read('a.h5') != scipy.io.mmread('a.mtx')).nnz",
            "spy a.h5": f"{start}print(np.histogram2d(*read('a.h5').tocoo().coords, 40))",
        }.items():
            ours = run("-m", "binsparse", *command.split())
            yield f"`binsparse {command.split()[0]}`, {size}", ours, run("-c", script)


def comparable(result):
    if isinstance(result, list):
        return sp.vstack(result)
    if isinstance(result, str):
        return bsp.load(result)
    if np.ndim(result) and not sp.issparse(result) and not isinstance(result, np.ndarray):
        return bsp.Tensor.from_array(result).to("scipy")
    return result


def verify(job, ours, theirs):
    ours, theirs = comparable(ours), comparable(theirs)
    if sp.issparse(ours):
        ours, theirs = (sp.csr_array(A.reshape((-1, A.shape[-1]))) for A in (ours, theirs))
        assert ours.shape == theirs.shape and not (ours != theirs).nnz, job
    else:
        assert np.allclose(ours, theirs), job


def median_seconds(job, runs):
    """A quick job is repeated, so that each timing lasts some milliseconds."""
    verify(job, *(run() for run in runs))
    times, calls, end = ([], []), [1, 1], time.perf_counter() + 0.7
    while len(times[0]) < 4 or (time.perf_counter() < end and len(times[0]) < 16):
        for side, run in enumerate(runs):
            if calls[side] == 1:
                warm_memory(400 << 20)
            start = time.perf_counter()
            for _ in range(calls[side]):
                run()
            times[side].append((time.perf_counter() - start) / calls[side])
            calls[side] = max(int(0.01 / times[side][-1]), 1)
    return [statistics.median(own[1:]) for own in times]


def profile(run, seconds, order):
    with cProfile.Profile() as profiler:
        for _ in range(calls := max(int(0.3 / seconds), 1)):
            run()
    print(f"{calls:,} calls")
    pstats.Stats(profiler).strip_dirs().sort_stats(order).print_stats(32)


def main():
    names = [function.__name__ for function in SECTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--only", default="", help="a pattern for the jobs' names")
    parser.add_argument(
        "--profile", choices=["cumtime", "tottime"], help="show where our time goes"
    )
    parser.add_argument("--publish", action="store_true", help="rewrite the manual's table")
    arguments, found = parser.parse_args(), []
    for name in arguments.sections:
        with scratch_folder():
            for job, *runs in SECTIONS[names.index(name)]():
                if re.search(arguments.only, job):
                    ours, theirs = median_seconds(job, runs)
                    found.append((theirs / ours, job, duration(ours), duration(theirs)))
                    if arguments.profile:
                        profile(runs[0], ours, arguments.profile)
    rows = [[*cells, f"{ratio:.2f}×"] for ratio, *cells in sorted(found)]
    print(text := f"{table(['job', 'ours', 'by hand', 'speed-up'], rows)}\n\nOn {machine()}.")
    if arguments.publish:
        publish("survey", text)


if __name__ == "__main__":
    main()

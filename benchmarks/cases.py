"""The cases beside the headline: python benchmarks/cases.py [SECTION ...]"""

import argparse
import compileall
import json
import os
import subprocess
import sys
from functools import cache, partial

import h5py
import numpy as np
import scipy.sparse
import workloads
from harness import (
    ARRAYS,
    Entry,
    duration,
    equals,
    h5py_copy,
    h5py_load,
    h5py_save,
    race,
    remove,
    scratch_folder,
    table,
)

import binsparse as bsp

counts = cache(workloads.counts)


def versus(label, ours, peer_name, peer, verify, rounds=9, before=lambda: None, **options):
    entries = {"ours": Entry(ours, verify, before), "peer": Entry(peer, verify, before)}
    times = race(entries, rounds, **options)
    return [
        label,
        duration(times["ours"]),
        peer_name,
        duration(times["peer"]),
        f"{times['peer'] / times['ours']:.2f}×",
    ]


def layouts():
    A = counts()
    ones = scipy.sparse.csr_array((np.ones_like(A.data), A.indices, A.indptr), shape=A.shape)

    def by_hand(finish):
        with h5py.File("peer.h5") as file:
            return finish(**{name: dataset[()] for name, dataset in file.items()})

    def compressed(pointers_to_1, indices_1, values, kind=scipy.sparse.csr_array, shape=A.shape):
        values = np.full(indices_1.size, values[0]) if values.size == 1 else values
        return kind(
            (values, indices_1.astype("i4", copy=False), pointers_to_1.astype("i4", copy=False)),
            shape=shape,
        )

    def coordinates(indices_0, indices_1, values):
        return scipy.sparse.coo_array((values, (indices_0, indices_1)), shape=A.shape)

    def case(label, finish, verify):
        h5py_copy("a.h5", "peer.h5")
        peer = partial(by_hand, finish)
        return versus(label, partial(bsp.load, "a.h5"), "h5py and SciPy, unchecked", peer, verify)

    for label, matrix, options, finish in [
        ("COO", A, {"format": "COO"}, coordinates),
        ("CSC", A, {"format": "CSC"}, partial(compressed, kind=scipy.sparse.csc_array)),
        ("narrow indices", A, {"index_dtype": "smallest"}, compressed),
        ("iso values", ones, {"iso": True}, compressed),
    ]:
        bsp.save("a.h5", matrix, **options)
        yield case(label, finish, equals(matrix))

    def fibers(indices_0, pointers_to_1, indices_1, pointers_to_2, indices_2, values):
        outer = np.repeat(indices_0, np.diff(pointers_to_1))
        axes = [np.repeat(axis, np.diff(pointers_to_2)) for axis in (outer, indices_1)]
        return scipy.sparse.coo_array((values, (*axes, indices_2)), shape=cube.shape)

    cube = A.tocoo().reshape((1000, 100, A.shape[1]))
    bsp.save("a.h5", cube, format="CSF", index_dtype="int32")
    yield case("3-D CSF", fibers, lambda got: equals(A)(got.reshape(A.shape)))

    def mirrored(**arrays):
        lower = compressed(**arrays, shape=S.shape)
        return lower + scipy.sparse.tril(lower, -1).T

    S = workloads.stencil()
    S = S + S.T
    bsp.save("a.h5", S, structure="symmetric")
    yield case("expanding a symmetric matrix", mirrored, equals(S))

    with h5py.File("a.h5", "w") as file:
        file.attrs["binsparse"] = json.dumps({"binsparse": bsp.Tensor.from_array(A).descriptor})
        for name, array in zip(ARRAYS, (A.data, A.indices, A.indptr), strict=True):
            chunk = min(2**20 // array.itemsize, array.size)
            file.create_dataset(name, data=array, chunks=(chunk,), compression=1)
    yield case("gzip in the C library's chunks", compressed, equals(A))


def threads():
    A, load = counts(), partial(bsp.load, "a.h5")
    for compression in (None, "gzip", "zstd"):
        bsp.save("a.h5", A, compression=compression)
        label = f"all threads, {compression or 'plain'}"
        yield versus(label, load, "one thread", partial(load, threads=1), equals(A))


def formats():
    A = counts()
    sources = {"CSR": A, "CSC": A.tocsc(), "COO": A.tocoo()}
    for first, matrix in sources.items():
        for second in sorted(sources.keys() - {first}):
            ours = partial(bsp.Tensor.from_array(matrix).asformat, second)
            peer = partial(matrix.asformat, second.lower())
            label = f"`asformat`, {first} to {second}"
            if (first, second) == ("CSC", "COO"):  # Left alone, SciPy's would be in column order.
                label, peer = (
                    f"{label} in row order",
                    lambda: sources["CSC"].tocsr().tocoo(copy=False),
                )
            verify = lambda got: equals(A)(got.to("scipy") if isinstance(got, bsp.Tensor) else got)  # noqa: E731
            yield versus(label, ours, "SciPy", peer, verify)


def small():
    A = scipy.sparse.random_array((20, 20), density=0.25, format="csr", rng=0)
    bsp.save("a.h5", A)
    saves = partial(bsp.save, "b.h5", A), "plain h5py", partial(h5py_save, "b.h5", A)
    yield versus(
        "save 100 entries",
        *saves,
        lambda _: equals(A)(h5py_load("b.h5", A.shape)),
        99,
        partial(remove, "b.h5"),
        memory=0,
    )

    compileall.compile_dir(os.path.dirname(bsp.__file__), quiet=1)  # As installing does.

    def python(code):
        return partial(subprocess.run, [sys.executable, "-c", code])

    for label, ours, peer in [
        ("`import binsparse`", "import binsparse", "pass"),
        (
            "import and first load",
            "import binsparse; binsparse.load('a.h5')",
            "import h5py, scipy.sparse",
        ),
    ]:
        yield versus(
            label,
            python(ours),
            f"`python -c '{peer}'`",
            python(peer),
            subprocess.CompletedProcess.check_returncode,
        )


def slices():
    import anndata

    A = counts()
    rows = np.sort(np.random.default_rng(0).choice(A.shape[0], 1000, replace=False))
    for compression in (None, "gzip"):
        bsp.save("a.h5", A, compression=compression)
        with h5py.File("anndata.h5", "w") as file:
            anndata.io.write_elem(file, "X", A, dataset_kwargs={"compression": compression})
        with bsp.open("a.h5") as ours, h5py.File("anndata.h5") as file:
            lazy, backed = ours["/"], anndata.io.sparse_dataset(file["X"])
            label = f"1,000 scattered rows{', gzip' if compression else ''}"
            yield versus(
                label,
                partial(lazy.__getitem__, rows),
                "AnnData's `sparse_dataset`",
                partial(backed.__getitem__, rows),
                equals(A[rows]),
                21,
                memory=1 << 26,
            )


SECTIONS = {f.__name__: f for f in (layouts, threads, formats, small, slices)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    arguments = parser.parse_args()
    with scratch_folder():
        rows = [row for name in arguments.sections or SECTIONS for row in SECTIONS[name]()]
    print(table(["case", "ours", "against", "its time", "our speed"], rows))


if __name__ == "__main__":
    main()

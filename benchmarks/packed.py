"""`compression="packed"` against its peers, on rows drawn from a real count matrix."""

import argparse
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from harness import (
    Entry,
    duration,
    equals,
    h5py_load,
    h5py_save,
    machine,
    publish,
    race,
    remove,
    scratch_folder,
    table,
)

import binsparse as bsp

ENTRIES, BATCH = 20_000_000, 1024


def drawn(path):
    A = bsp.load(path, format="CSR")
    return A[np.random.default_rng(0).integers(0, A.shape[0], A.shape[0] * ENTRIES // A.nnz)]


def loads(A, peers):
    for name in "packed", "zstd":
        bsp.save(f"{name}.h5", A, compression=name)
    peers = {"ours": partial(bsp.load, "packed.h5"), **peers}
    peers["our zstd"] = partial(bsp.load, "zstd.h5")
    os.sync()
    return race({name: Entry(run, equals(A)) for name, run in peers.items()}, 15)


def saves(A):
    def entry(name):
        path = f"new-{name}.h5"
        run = partial(bsp.save, path, A, compression=name)
        return Entry(run, lambda _: equals(A)(bsp.load(path)), partial(remove, path))

    return race({"ours": entry("packed"), "our zstd": entry("zstd")}, 7)


def scattered(A):
    from bpcells.experimental import DirMatrix

    rng, theirs = np.random.default_rng(1), DirMatrix.from_scipy_sparse(A.astype("u4"), "bpcells")
    picks = [np.sort(rng.choice(A.shape[0], 128, replace=False)) for _ in range(20)]

    def entry(X):
        return Entry(
            lambda: [X[rows, :] for rows in picks], lambda got: equals(A[picks[-1]])(got[-1])
        )

    with bsp.open("packed.h5") as file:
        times = race({"ours": entry(file["/"]), "BPCells": entry(theirs)}, memory=0)
    return {name: seconds / len(picks) for name, seconds in times.items()}


def shuffled(A, python):
    def one_pass():
        return sum(block.nnz for _, block in X.batches(BATCH, shuffle=True))

    def is_whole(count):
        assert count == A.nnz

    bsp.save("a.h5ad", A)
    command = [python, Path(__file__).resolve().with_name("annbatch_peer.py"), "a.h5ad", str(BATCH)]
    theirs = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    X = bsp.concat(["packed.h5"])
    return race({"ours": Entry(one_pass, is_whole)}) | {"annbatch": theirs}


def rows_of(job, times):
    ours = times.pop("ours")
    return [
        [job, duration(ours), peer, duration(t), f"{t / ours:.2f}×"] for peer, t in times.items()
    ]


def sizes_of(name, A):
    sizes = (os.path.getsize(f"{codec}.h5") / A.nnz for codec in ("packed", "zstd"))
    return [name, A.data.itemsize + A.indices.itemsize, *(f"{size:.2f}" for size in sizes)]


def measure(A, annbatch):
    h5py_save("plain.h5", A)
    h5py_save("gzip.h5", A, compression=1, shuffle=True)
    peers = {"plain h5py, unchecked": "plain.h5", "h5py, gzip": "gzip.h5"}
    rows = rows_of("load", loads(A, {k: partial(h5py_load, v, A.shape) for k, v in peers.items()}))
    sizes = [sizes_of("real counts", A)]
    rows += rows_of("save", saves(A)) + rows_of("128 scattered rows", scattered(A))
    if annbatch:
        rows += rows_of("a shuffled pass", shuffled(A, annbatch))
    for name in "graph", "stencil":
        rows += rows_of(f"load `{name}`", loads(A := workloads.WORKLOADS[name](), {}))
        sizes.append(sizes_of(f"`{name}`", A))
    times = table(["packed", "ours", "against", "theirs", "speed-up"], rows)
    return f"{times}\n\n{table(['bytes an entry', 'plain', 'packed', 'zstd'], sizes)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", help="a matrix of cells by genes; needs `pip install bpcells`")
    parser.add_argument("--annbatch-python", type=os.path.abspath, help="one that has annbatch")
    parser.add_argument("--publish", action="store_true", help="rewrite the manual's table")
    arguments = parser.parse_args()
    A = drawn(arguments.counts)
    with scratch_folder():
        print(text := f"{measure(A, arguments.annbatch_python)}\n\nOn {machine()}.")
    if arguments.publish:
        publish("packed", text)


if __name__ == "__main__":
    main()

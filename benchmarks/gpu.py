"""From a file of over 2 GB to the GPU, against the usual routes and the bus itself."""

import argparse
from functools import partial

import cupy
import cupyx
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse
import workloads
from harness import (
    Entry,
    duration,
    equals,
    h5py_arrays,
    h5py_copy,
    in_fresh_process,
    machine,
    nbytes,
    race,
    scratch_folder,
    table,
)

import binsparse as bsp

#: Ours, the peer, and the target for the ratio of their speeds.
RATIOS = [
    ("binsparse", "load_npz", None),
    ("binsparse", "h5py", 3),
    ("binsparse, gzip", "h5py, gzip", 8),
    ("binsparse", "a bare pinned copy", 0.5),
]


def finished(load):
    def run():
        result = load()
        cupy.cuda.Device().synchronize()
        return result

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=14, help="of the 155 MB counts workload")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    A = scipy.sparse.vstack([workloads.counts()] * arguments.copies, format="csr")
    pinned, target = cupyx.empty_pinned(nbytes(A), np.uint8), cupy.empty(nbytes(A), np.uint8)
    pinned[:] = 1

    def through_h5py(path):
        return cupyx.scipy.sparse.csr_array(
            tuple(map(cupy.asarray, h5py_arrays(path))), shape=A.shape
        )

    def copied(_):
        assert target.all()

    ours = partial(bsp.load, to="cupy", threads=arguments.threads)
    loads = {
        "binsparse": partial(ours, "a.h5"),
        "binsparse, gzip": partial(ours, "gzip.h5"),
        "h5py": partial(through_h5py, "peer.h5"),
        "h5py, gzip": partial(through_h5py, "gzip.h5"),
        "load_npz": lambda: cupyx.scipy.sparse.csr_array(scipy.sparse.load_npz("a.npz")),
    }
    entries = {
        name: Entry(finished(load), lambda got: equals(A)(got.get()))
        for name, load in loads.items()
    }
    entries["a bare pinned copy"] = Entry(finished(partial(target.set, pinned)), copied)
    with scratch_folder():
        bsp.save("a.h5", A)
        h5py_copy("a.h5", "peer.h5")
        bsp.save("gzip.h5", A, compression="gzip")
        scipy.sparse.save_npz("a.npz", A, compressed=False)
        times = race(entries, rounds=5, memory=3 * nbytes(A))
        bsp.save("small.h5", A[:9])
        warm_up = "bsp.load('small.h5', to='cupy')"
        host_bytes = in_fresh_process(warm_up, "G = bsp.load('a.h5', to='cupy')")[1]
    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"{nbytes(A) / 1e9:.2f} GB on {device}; {machine()}\n")
    rates = [
        [name, duration(time), f"{nbytes(A) / time / 1e9:.1f}"] for name, time in times.items()
    ]
    print(table(["route", "time", "GB/s"], rates), end="\n\n")
    ratios = [
        [one, peer, f"{times[peer] / times[one]:.2f}×", goal or ""] for one, peer, goal in RATIOS
    ]
    print(table(["ours", "against", "our speed", "target"], ratios))
    print(f"\nHost memory of a load: {host_bytes / 1e6:.0f} MB (target: under 512)")


if __name__ == "__main__":
    main()

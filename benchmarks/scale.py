"""Memory stays flat, and time linear, as a matrix grows tenfold. Linux only."""

import os
from statistics import median

import scipy.sparse
import workloads
from harness import duration, in_fresh_process, remove, scratch_folder, table

BLOCK = "block = scipy.sparse.load_npz('block.npz')"
WRITE = """
with bsp.writer("out.h5", shape=(None, 30_000), dtype="f4", compression={compression!r}) as out:
    for _ in range({blocks}): out.append(block)
"""
SCAN = "with bsp.open('a.h5') as f: assert sum(b.nnz for b in f['/'].blocks()) == {entries}"
DASK = """
with dask.config.set(num_workers=2): bsp.save("out.h5", bsp.load("a.h5", to="dask") * 2)
"""
WRITTEN = "assert bsp.info('out.h5').count == {entries}"
STEPS = {
    "`writer`": (BLOCK, WRITE.replace("{compression!r}", "None") + WRITTEN),
    "`writer`, gzip": (BLOCK, WRITE.replace("{compression!r}", "'gzip'") + WRITTEN),
    "`convert`, to float64": ("", "bsp.convert('a.h5', 'out.h5', dtype='f8')\n" + WRITTEN),
    "iterating in blocks": ("", SCAN),
    "a slice of columns": ("", "with bsp.open('a.h5') as f: assert f['/'][:, :9].nnz"),
    "Dask, load and save": ("import dask.array", DASK + WRITTEN),
    "a whole load": ("", "assert bsp.load('a.h5').nnz == {entries}"),
    "a whole load, as CSC": ("", "assert bsp.load('a.h5', format='CSC').nnz == {entries}"),
    "a whole save": ("A = bsp.load('a.h5')", "bsp.save('out.h5', A)\n" + WRITTEN),
}
MANY = """
with bsp.open("out.h5", "w") as f:
    for n in range({count}): f[n] = small
assert len(bsp.load("out.h5")) == {count}
"""


def measure(setup, action, memory=0):
    runs = []
    for _ in range(3):
        remove("out.h5")
        os.sync()
        runs.append(in_fresh_process(setup, action, memory))
    return median(run[0] for run in runs), max(run[2] for run in runs)


def row(label, small, large):
    times = [duration(run[0]) for run in (small, large)]
    peaks = [f"{run[1] / 1e6:.0f} MB" for run in (small, large)]
    return [label, *times, f"{large[0] / small[0] / 10:.2f}×", *peaks]


def main():
    block, results = workloads.counts(0.05), {label: [] for label in STEPS}
    with scratch_folder():
        scipy.sparse.save_npz("block.npz", block, compressed=False)
        for blocks in (20, 200):
            sizes = {"blocks": blocks, "entries": blocks * block.nnz}
            in_fresh_process(BLOCK, WRITE.format(compression=None, **sizes))
            os.replace("out.h5", "a.h5")
            memory = 2 * os.path.getsize("a.h5")  # The page cache needs its share too.
            for label, (setup, action) in STEPS.items():
                results[label].append(measure(setup, action.format(**sizes), memory))
        results["1,000 and 10,000 small tensors, saved and loaded"] = [
            measure("small = scipy.sparse.eye_array(9, format='csr')", MANY.format(count=count))
            for count in (1000, 10_000)
        ]
    header = ["", "160 MB", "1.6 GB", "time per entry", "peak at 160 MB", "peak at 1.6 GB"]
    print(table(header, [row(label, *runs) for label, runs in results.items()]))


if __name__ == "__main__":
    main()

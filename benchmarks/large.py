"""Joining, transposing, building and shuffling beyond memory. Needs Linux, and 10 GB of disk."""

import argparse
import os
import subprocess
import warnings
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas
import scipy.sparse
import workloads
from harness import (
    Entry,
    duration,
    equals,
    h5py_load,
    h5py_save,
    in_fresh_process,
    machine,
    publish,
    race,
    remove,
    scratch_folder,
    table,
)

import binsparse as bsp

MEMORY, INTERPRETER = 256_000_000, 200_000_000
BATCH, CLASSES = 1024, 10


def fresh(*paths):
    """Writing back what the last run left must not slow the next."""
    for path in paths:
        remove(path)
    os.sync()


def write_tall(path, copies, **options):
    """Each copy adds 100,000 rows and 160 MB."""
    block = workloads.counts(min(copies, 1))
    bsp.save(path, bsp.concat([block] * max(round(copies), 1)), **options)
    return bsp.concat([path])


def row(job, peer, entries):
    # Enough runs that the median is not one which waited for the disk.
    ours, theirs = race(entries, 7, memory=4 << 30, seconds_each=60).values()
    return [job, duration(ours), peer, duration(theirs), f"{theirs / ours:.1f}×"]


def joining(scale, join, target):
    A, rng = workloads.counts(0.25 * scale), np.random.default_rng(0)
    sources, genes = [f"{number}.h5ad" for number in range(20)], np.arange(A.shape[1])
    for source in sources:
        # For an outer join, each sample has a hundred genes of its own.
        names = np.char.add("gene", genes.astype(str)).astype(object)
        names[rng.choice(genes, 100 * (join == "outer"), replace=False)] += source
        cells = np.char.add(source, np.arange(A.shape[0]).astype(str))
        frames = (pandas.DataFrame(index=index) for index in (cells, names))
        anndata.AnnData(A, *frames).write_h5ad(source)

    def holds_all(path):
        def verify(_):
            X = bsp.concat([path])
            assert X.sum(dtype="f8") == 20 * A.sum(dtype="f8")
            equals(A)(X[-A.shape[0] :, list(names)])

        return verify

    def theirs():
        anndata.experimental.concat_on_disk(sources, "theirs.h5ad", join=join)

    entries = {
        "ours": Entry(
            lambda: bsp.save(target, bsp.concat(sources, join=join), memory=MEMORY),
            holds_all(target),
            lambda: fresh(target, "theirs.h5ad"),
        ),
        "peer": Entry(theirs, holds_all("theirs.h5ad"), lambda: fresh(target, "theirs.h5ad")),
    }
    job = (
        f"join 20 `.h5ad` files of {A.nnz:,} entries, {join}, as `{''.join(Path(target).suffixes)}`"
    )
    return row(job, "`concat_on_disk`", entries)


def transposing(scale):
    X = write_tall("a.h5", 10 * scale)
    expected = X[:, :300].T.tocsr()

    def theirs():
        h5py_save("theirs.h5", h5py_load("a.h5", X.shape).tocsc())

    entries = {
        "ours": Entry(
            lambda: bsp.convert("a.h5", "ours.h5", format="CSC", memory=MEMORY),
            lambda _: equals(expected)(bsp.concat(["ours.h5"]).T[:300]),
            lambda: fresh("ours.h5", "theirs.h5"),
        ),
        "peer": Entry(
            theirs,
            lambda _: equals(expected)(h5py_load("theirs.h5", X.shape[::-1])[:300]),
            lambda: fresh("ours.h5", "theirs.h5"),
        ),
    }
    job = f"transpose {os.path.getsize('a.h5') / 1e9:.1f} GB"
    return row(job, "h5py, `tocsc` and h5py", entries)


def building(scale):
    count, rng, step = int(100_000_000 * scale), np.random.default_rng(0), 1_000_000
    shape = count // 100, 1_000_000
    coords = np.stack([rng.integers(0, size, count, np.int32) for size in shape])
    values = rng.integers(1, 9, count).astype("f4")
    first = coords[0] < 1000
    expected = scipy.sparse.csr_array((values[first], coords[:, first]), (1000, shape[1]))

    def ours():
        with bsp.writer("ours.h5", shape=shape, dtype="f4", memory=MEMORY) as out:
            for start in range(0, count, step):
                out.add(coords[:, start : start + step], values[start : start + step])

    def theirs():
        h5py_save("theirs.h5", scipy.sparse.coo_array((values, tuple(coords)), shape).tocsr())

    entries = {
        "ours": Entry(
            ours,
            lambda _: equals(expected)(bsp.concat(["ours.h5"])[:1000]),
            lambda: fresh("ours.h5", "theirs.h5"),
        ),
        "peer": Entry(
            theirs,
            lambda _: equals(expected)(h5py_load("theirs.h5", shape)[:1000]),
            lambda: fresh("ours.h5", "theirs.h5"),
        ),
    }
    return row(f"write {count:,} unordered entries", "`tocsr` and h5py", entries)


def work(scale, arguments):
    rows = []
    for case, *options in [
        (joining, "inner", "ours.bsp.h5"),
        (joining, "inner", "ours.h5ad"),
        (joining, "outer", "ours.bsp.h5"),
        (transposing,),
        (building,),
    ]:
        if case.__name__ in arguments.jobs:
            with scratch_folder():
                rows.append(case(scale, *options))
    return table(['with `memory="256MB"`', "ours", "against", "theirs", "speed-up"], rows)


def classes_in(batches, rows):
    """How many classes a batch in effect draws on, were the file sorted into equal classes."""
    shares = [np.bincount(batch * CLASSES // rows) / batch.size for batch in batches]
    entropies = [-np.sum(share[share > 0] * np.log(share[share > 0])) for share in shares]
    return f"{np.exp(entropies).mean():.1f}"


def annbatch_pass(python, source):
    script = Path(__file__).resolve().with_name("annbatch_peer.py")
    command = [python, script, source, str(BATCH)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def batching(compression, scale, annbatch):
    X = write_tall("a.h5", 10 * scale, compression=compression)
    bsp.save("a.h5ad", X, compression=compression and "gzip")
    count, rng, passes = bsp.info("a.h5").count, np.random.default_rng(0), []

    def ours(shuffle):
        def run():
            return [(rows, part.nnz) for rows, part in X.batches(BATCH, shuffle=shuffle, seed=0)]

        def verify(batches):
            passes.append([rows for rows, _ in batches])
            assert np.array_equal(np.sort(np.concatenate(passes[-1])), np.arange(len(X)))
            assert sum(entries for _, entries in batches) == count

        return Entry(run, verify)

    with h5py.File("a.h5ad") as file:
        backed = anndata.io.sparse_dataset(file["X"])
        picks = np.sort(rng.permutation(len(X))[: 2 * BATCH].reshape(2, -1))
        peer = Entry(lambda: [backed[rows] for rows in picks][0], equals(X[picks[0]]))  # noqa: RUF015
        times = race({"in order": ours(False), "shuffled": ours(True), "peer": peer}, 3)
    in_order, shuffled = len(X) / times["in order"], len(X) / times["shuffled"]
    cells = [
        compression or "none",
        f"{in_order:,.0f}",
        f"{shuffled:,.0f}",
        f"{shuffled / in_order:.2f}×",
    ]
    cells.append(f"{shuffled * times['peer'] / picks.size:,.0f}×")
    if annbatch and not compression:
        annbatch["rate"] = len(X) / annbatch_pass(annbatch["python"], "a.h5ad")
    cells.append(f"{shuffled / annbatch['rate']:.1f}×" if annbatch else "")
    return [*cells, classes_in(passes[1], len(X))]


def batches(scale, arguments):
    rows, annbatch = [], arguments.annbatch_python and {"python": arguments.annbatch_python}
    for compression in (None, "gzip", "zstd", "packed"):
        with scratch_folder():
            rows.append(batching(compression, scale, annbatch))
    header = ["compression", "rows/s in order", "shuffled", "over in order", "over AnnData"]
    return table([*header, "over annbatch", f"classes in a batch, of {CLASSES}"], rows)


CAP = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, [{MEMORY + INTERPRETER}] * 2)"
ADD = """
rng = np.random.default_rng(0)
with bsp.writer("out.h5", shape=(10**6, 10**6), dtype="f4", memory={memory}) as out:
    for _ in range({millions}): out.add(rng.integers(0, 10**6, (2, 10**6)), 1)
"""
CAPPED = {
    "transpose": "bsp.convert('a.h5', 'out.h5', format='CSC', memory={memory})",
    "join two, by columns, zstd": (
        "bsp.save('out.h5', bsp.concat(['a.h5'] * 2), format='CSC', compression='zstd', "
        "memory={memory})"
    ),
    "Matrix Market to CSC": "bsp.convert('a.mtx', 'out.h5', format='CSC', memory={memory})",
    "join twenty Matrix Market files": (
        "bsp.save('out.h5', bsp.concat(['part.mtx'] * 20), memory={memory})"
    ),
    "transpose to `.h5ad`": (
        "bsp.convert('a.h5', 'out.h5ad', format='CSR', transpose=True, memory={memory})"
    ),
    "unordered entries": ADD,
    "a shuffled pass": "for _ in bsp.concat(['a.h5']).batches(1024, shuffle=True): pass",
}


def capped(scale, arguments):
    results = {label: [] for label in CAPPED}
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads reserves 32 MB, unused.
    for copies in (scale, 10 * scale):
        with scratch_folder():
            bsp.save("a.mtx", write_tall("a.h5", copies))
            bsp.save("part.mtx", workloads.counts(copies / 20))
            for label, action in CAPPED.items():
                fresh("out.h5", "out.h5ad")
                action = action.format(memory=MEMORY, millions=max(int(20 * copies), 1))
                seconds, _, peak = in_fresh_process(CAP, action)
                results[label] += [duration(seconds), f"{peak / 1e6:.0f} MB"]
    header = ['with `memory="256MB"`', f"{20 * scale:g} million entries", "peak"]
    header += [f"{200 * scale:g} million", "peak"]
    return table(header, [[label, *cells] for label, cells in results.items()])


SECTIONS = {"work": work, "batches": batches, "capped": capped}
JOBS = ["joining", "transposing", "building"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    parser.add_argument("--jobs", choices=JOBS, nargs="+", default=JOBS, help="of the section work")
    parser.add_argument("--annbatch-python", type=os.path.abspath, help="one that has annbatch")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine())
    for section in arguments.only:
        print(text := SECTIONS[section](arguments.scale, arguments), flush=True)
        if arguments.publish:
            publish(f"large {section}", text)


if __name__ == "__main__":
    main()

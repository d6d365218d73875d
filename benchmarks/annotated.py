"""Joining, selecting and reading with ten annotations, against AnnData.

python benchmarks/annotated.py [--scale 0.01] [--publish]
"""

import argparse

import anndata
import numpy as np
import pandas
import workloads
from harness import Entry, duration, equals, machine, publish, race, scratch_folder, table
from large import BATCH, MEMORY, fresh

import binsparse as bsp


def cells(size, prefix):
    rng = np.random.default_rng(0)
    columns = {f"number{n}": rng.random(size, "f4") for n in range(3)}
    columns |= {f"count{n}": rng.integers(0, 5000, size) for n in range(2)}
    for n, kinds in enumerate((2, 12, 40, 300)):
        names = [f"kind{kind}" for kind in range(kinds)]
        columns[f"class{n}"] = pandas.Categorical.from_codes(rng.integers(0, kinds, size), names)
    columns["flag"] = rng.random(size) < 0.5
    return pandas.DataFrame(columns, np.char.add(prefix, np.arange(size).astype(str)))


def row(job, peer, entries):
    ours, theirs = race(entries, 5, memory=2 << 30, seconds_each=20).values()
    return [job, duration(ours), peer, duration(theirs), f"{theirs / ours:.2f}×"]


def joining(scale):
    A, rng = workloads.counts(0.25 * scale), np.random.default_rng(0)
    sources, obs = [f"{n}.h5ad" for n in range(20)], cells(A.shape[0], "cell")
    for source in sources:
        names = np.char.add("gene", np.arange(A.shape[1]).astype(str)).astype(object)
        names[rng.choice(A.shape[1], 100, replace=False)] += source
        var = pandas.DataFrame(index=names)
        anndata.AnnData(A, obs.set_axis(obs.index + source), var).write_h5ad(source)

    def entry(run, path):
        def verify(_):
            X = bsp.concat([path])
            equals(A)(X[-A.shape[0] :, list(names)])
            assert X.annotations[0]["class2"].tolist() == obs["class2"].tolist() * 20

        return Entry(run, verify, lambda: fresh("ours.h5", "theirs.h5ad"))

    def ours():
        bsp.save("ours.h5", bsp.concat(sources, join="outer"), memory=MEMORY)

    def theirs():
        anndata.experimental.concat_on_disk(sources, "theirs.h5ad", join="outer")

    entries = {"ours": entry(ours, "ours.h5"), "peer": entry(theirs, "theirs.h5ad")}
    found = row("join 20 `.h5ad` files with their `obs`, outer", "`concat_on_disk`", entries)
    fresh(*sources, "ours.h5", "theirs.h5ad")
    return found


def selecting(X, obs, rows):
    columns = np.sort(np.random.default_rng(0).permutation(X.shape[1])[: X.shape[1] // 10])
    expected = X[:2000][rows[:2000]][:, columns]

    def entry(run, path):
        def verify(_):
            part = bsp.concat([path])
            equals(expected)(part[: expected.shape[0]])
            assert part.annotations[0]["class1"].tolist() == obs["class1"][rows].tolist()

        return Entry(run, verify, lambda: fresh("ours.h5", "theirs.h5ad"))

    def ours():
        bsp.save("ours.h5", bsp.concat(["a.h5"]).select(rows, columns), memory=MEMORY)

    def theirs():
        backed = anndata.read_h5ad("a.h5ad", backed="r")
        backed[rows, columns].to_memory().write_h5ad("theirs.h5ad")
        backed.file.close()

    entries = {"ours": entry(ours, "ours.h5"), "peer": entry(theirs, "theirs.h5ad")}
    return row("keep half the rows and a tenth of the columns, and save", "backed AnnData", entries)


def one_annotation(obs):
    def ours():
        with bsp.open("a.h5") as file:
            return file["/"].annotations[0]["class2"]

    def theirs():
        backed = anndata.read_h5ad("a.h5ad", backed="r")
        backed.file.close()
        return backed.obs["class2"]

    def verify(column):
        assert column.tolist() == obs["class2"].tolist()

    entries = {"ours": Entry(ours, verify), "peer": Entry(theirs, verify)}
    return row(f"open {len(obs):,} rows, and read one annotation", "backed AnnData", entries)


def shuffling(X, rows):
    def entry(tensor):
        def verify(count):
            assert count == len(tensor)

        batches = lambda: tensor.batches(BATCH, shuffle=True, seed=0)  # noqa: E731
        return Entry(lambda: sum(block.shape[0] for _, block in batches()), verify)

    part, whole = race({"part": entry(X.select(rows)), "whole": entry(X)}, 5).values()
    ratio = rows.mean() * whole / part
    job = "a shuffled pass over half the rows; the ratio is of rows a second"
    return [job, duration(part), "our pass over all", duration(whole), f"{ratio:.2f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()
    print(machine())
    with scratch_folder():
        rows = [joining(arguments.scale)]
        X = bsp.concat([workloads.counts(arguments.scale)] * 10)
        obs = cells(len(X), "cell")
        bsp.save("a.h5", X, annotations=(obs, None))
        anndata.AnnData(X[...], obs).write_h5ad("a.h5ad")
        X, half = bsp.concat(["a.h5"]), obs["flag"].to_numpy()
        rows += [selecting(X, obs, half), one_annotation(obs), shuffling(X, half)]
    text = table(["with ten annotations", "ours", "against", "theirs", "speed-up"], rows)
    print(text)
    if arguments.publish:
        publish("annotated", text)


if __name__ == "__main__":
    main()

"""Reading LIBSVM text and edge lists, against the usual tools. Needs pandas and scikit-learn."""

import argparse

import numpy as np
import pandas
import pyarrow
import pyarrow.csv
import scipy.sparse
import sklearn.datasets
from harness import Entry, duration, equals, machine, publish, race, scratch_folder, table

import binsparse as bsp

EDGES, NODES = 20_000_000, 2_000_000
ROWS, FEATURES, PER_ROW = 100_000, 50_000, 75


def libsvm(scale, rng):
    shape = int(ROWS * scale), FEATURES
    A = scipy.sparse.random_array(shape, density=PER_ROW / FEATURES, format="csr", rng=rng)
    A.data = (A.data + 1e-6).round(6)
    A = A[:, : A.indices.max() + 1]
    bsp.save("a.libsvm", A)
    entries = {
        "ours": Entry(lambda: bsp.load("a.libsvm", format="CSR"), equals(A)),
        "peer": Entry(lambda: sklearn.datasets.load_svmlight_file("a.libsvm")[0], equals(A)),
    }
    return f"LIBSVM, {A.nnz:,} pairs", "`load_svmlight_file`", entries


def edge_list(scale, rng, is_sorted, has_weights):
    """Each edge is drawn at random, so a few are repeated."""
    count, nodes = int(EDGES * scale), int(NODES * scale)
    keys = rng.integers(0, nodes * nodes, count)
    keys[0] = nodes * nodes - 1
    columns = [*np.divmod(np.sort(keys) if is_sorted else keys, nodes)]
    weights = rng.integers(1, 4096, count) / 8 if has_weights else np.ones(count)
    A = scipy.sparse.csr_array((weights, columns), shape=(nodes, nodes))
    columns += [weights] * has_weights
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    pyarrow.csv.write_csv(pyarrow.table(columns, [*"uvw"][: len(columns)]), "a.txt", options)

    def by_pandas():
        frame = pandas.read_csv("a.txt", sep="\t", header=None)
        ids = frame[0].to_numpy(), frame[1].to_numpy()
        values = frame[2].to_numpy() if has_weights else np.ones(len(frame))
        size = max(ids[0].max(), ids[1].max()) + 1
        return scipy.sparse.csr_array((values, ids), shape=(size, size))

    entries = {
        "ours": Entry(lambda: bsp.load("a.txt", format="CSR"), equals(A)),
        "peer": Entry(by_pandas, equals(A)),
    }
    kind = f"{'sorted' if is_sorted else 'shuffled'}{', weighted' * has_weights}"
    return f"edge list, {count:,} lines, {kind}", "`pandas.read_csv` and SciPy", entries


CASES = {
    "libsvm": libsvm,
    "sorted": lambda *given: edge_list(*given, is_sorted=True, has_weights=False),
    "shuffled": lambda *given: edge_list(*given, is_sorted=False, has_weights=False),
    "weighted": lambda *given: edge_list(*given, is_sorted=False, has_weights=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    parser.add_argument("--only", choices=CASES, nargs="+", default=CASES)
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    arguments, rows = parser.parse_args(), []
    with scratch_folder():
        for case in arguments.only:
            label, peer, entries = CASES[case](arguments.scale, np.random.default_rng(0))
            ours, theirs = race(entries, rounds=3).values()
            rows.append([label, duration(ours), peer, duration(theirs), f"{theirs / ours:.1f}×"])
    text = table(["to a CSR array", "ours", "against", "theirs", "speed-up"], rows)
    text += (
        f"\n\n`python benchmarks/text_formats.py`, on {machine()}, "
        f"pandas {pandas.__version__}, scikit-learn {sklearn.__version__}."
    )
    print(text)
    if arguments.publish:
        publish("text formats", text)


if __name__ == "__main__":
    main()

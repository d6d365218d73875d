"""Reading LIBSVM text and tables, against the usual tools. Needs pandas and scikit-learn."""

import argparse

import numpy as np
import pandas
import pyarrow
import pyarrow.csv
import pyarrow.parquet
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


def named(scale, rng, path, users, is_graph=False):
    """Ten million rows whose ids are names."""
    count, users = int(EDGES * scale / 2), max(int(users * scale), 1)
    names = pyarrow.array([f"user{n * 7919 % 10**7}" for n in range(users)])
    items = names if is_graph else pyarrow.array([f"item-{n:x}" for n in range(20_000)])
    columns = [own.take(rng.integers(0, len(own), count)) for own in (names, items)]
    headings = ["source", "target", "weight"] if is_graph else ["user", "item", "rating"]
    rows, is_text = (
        pyarrow.table([*columns, rng.integers(1, 11, count) / 2], headings),
        path == "a.csv",
    )
    if is_text:
        pyarrow.csv.write_csv(rows, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    else:
        pyarrow.parquet.write_table(rows, path)

    def by_pyarrow():
        *ids, values = (pyarrow.csv.read_csv if is_text else pyarrow.parquet.read_table)(
            path
        ).columns
        ids = [pyarrow.chunked_array(ids[0].chunks + ids[1].chunks)] if is_graph else ids
        coded = [own.dictionary_encode().combine_chunks() for own in ids]
        indices = [own.indices.to_numpy() for own in coded]
        shape = len(coded[0].dictionary), len(coded[-1].dictionary)
        indices = np.split(indices[0], 2) if is_graph else indices
        return scipy.sparse.csr_array((values.to_numpy(), indices), shape=shape)

    def is_right(A):
        """The two number the nodes of a graph in different orders."""
        assert A.shape == expected.shape
        assert np.array_equal(np.sort(A.sum(1)), np.sort(expected.sum(1)))

    expected = by_pyarrow()
    verify = is_right if is_graph else equals(expected)
    entries = {
        "ours": Entry(lambda: bsp.load(path, format="CSR"), verify),
        "peer": Entry(by_pyarrow, verify),
    }
    kind = f"{'CSV' if is_text else 'Parquet'}, {count:,} rows, {users:,} named"
    return f"{kind} {'nodes' if is_graph else 'users'}", "pyarrow and SciPy", entries


CASES = {
    "libsvm": libsvm,
    "sorted": lambda *given: edge_list(*given, is_sorted=True, has_weights=False),
    "shuffled": lambda *given: edge_list(*given, is_sorted=False, has_weights=False),
    "weighted": lambda *given: edge_list(*given, is_sorted=False, has_weights=True),
    "csv": lambda *given: named(*given, "a.csv", 200_000),
    "parquet": lambda *given: named(*given, "a.parquet", 200_000),
    "csv-graph": lambda *given: named(*given, "a.csv", 1_000_000, is_graph=True),
    "parquet-graph": lambda *given: named(*given, "a.parquet", 1_000_000, is_graph=True),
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

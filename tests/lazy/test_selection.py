"""`select`, annotations and the loader, against SciPy and pandas doing the same in memory."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from hypothesis import given
from support import assert_same, dense, random_csr, rngs

import binsparse as bsp
from binsparse.cli import main
from binsparse.runtime.limits import SIZES

pandas = pytest.importorskip("pandas")


def table(rng, size, prefix):
    gaps = rng.random(size) < 0.3
    columns = {
        "count": rng.integers(0, 9, size),
        "share": np.where(gaps, np.nan, rng.random(size)),
        "flag": pandas.arrays.BooleanArray(rng.random(size) < 0.5, gaps),
        "age": pandas.arrays.IntegerArray(rng.integers(0, 9, size), gaps),
        "names": np.where(gaps, None, rng.choice(["", "é", "x" * 40], size)),
        "type": pandas.Categorical(rng.choice(rng.permutation(["B", "T", "NK"])[:2], size)),
        "grade": pandas.Categorical.from_codes(rng.integers(-1, 2, size), ["low", "high"], True),
    }
    kept = {name: column for name, column in columns.items() if rng.random() < 0.8}
    return pandas.DataFrame(kept, [f"{prefix}{n}" for n in range(size)])


def plain(frame):
    """Its names and values, whatever the types, with None for what is missing."""
    values = {name: [None if pandas.isna(x) else x for x in frame[name]] for name in frame}
    return list(frame.index), values


def random_pick(rng, names):
    size = len(names)
    positions = rng.integers(-size, size, rng.integers(1, 2 * size))
    mask = (rng.random(size) < 0.6) | (np.arange(size) == 0)
    picks = [
        (None, slice(None)),
        (positions, positions),
        (mask, mask),
        (np.sort(positions % size),) * 2,
    ]
    picks += [(part, part) for part in (slice(None, None, -1), slice(0, None, 2))]
    picks += [(list(names[positions]), positions)] * names.is_unique
    return picks[rng.integers(len(picks))]


@given(rng=rngs)
def test_any_chain_gives_what_scipy_and_pandas_do(tiny_blocks, rng):
    genes, paths, parts, tables = table(rng, 6, "g"), [], [], []
    for n in range(rng.integers(1, 4)):
        parts.append(random_csr(int(rng.integers(1, 9)), 6, 0.5, seed=rng.integers(99)))
        tables.append(table(rng, parts[-1].shape[0], f"c{n}-"))
        paths.append(f"{n}{rng.choice(['.h5', '.h5ad', '.bsp.npz', '.bspnpy'])}")
        format = rng.choice(["CSR", "CSC", "COO", "dense"])
        bsp.save(paths[-1], parts[-1], format=format, annotations=(tables[-1], genes))
    X, A = bsp.concat(paths, join="outer"), scipy.sparse.vstack(parts).toarray()
    frames = [pandas.concat([one.astype(object) for one in tables]), genes]
    for step, action in enumerate(rng.choice(["select", "select", "T", "save", "pickle"], 4)):
        if action == "select":
            (rows, left), (columns, right) = (random_pick(rng, frame.index) for frame in frames)
            X, A = X.select(rows, columns), A[left][:, right]
            frames = [frames[0].iloc[left], frames[1].iloc[right]]
        elif action == "T":
            X, A, frames = X.T, A.T, frames[::-1]
        elif action == "save":
            name = f"step{step}{rng.choice(['.h5', '.h5ad'])}"
            bsp.save(
                name, X, format=rng.choice(["CSR", "CSC"]), memory=int(rng.choice([300, 10**6]))
            )
            X = bsp.concat([name])
        else:
            X = pickle.loads(pickle.dumps(X))
    assert_same(X[...], A)
    assert X.nnz == (A.size if X.format.startswith("DMAT") else np.count_nonzero(A))
    assert [plain(axis.to_pandas()) for axis in X.annotations] == list(map(plain, frames))
    for rows, batch in X.batches(5, shuffle=True, seed=0, to="tensor"):
        assert_same(batch, A[rows])
        assert plain(batch.annotations[0].to_pandas()) == plain(frames[0].iloc[rows])


def test_every_kind_of_column_comes_back(path):
    columns = {
        "type": pandas.Categorical(["T", None, "B"], ["T", "B", "NK"], ordered=True),
        "note": ["é", None, ""],
        "age": np.ma.MaskedArray([1, 2, 3], [False, True, False]),
        "share": [0.5, None, 1],
        "pca": np.eye(3, 2, dtype="float32"),
    }
    bsp.save(path, random_csr(3, 2), annotations=(columns, None))
    cells, genes = bsp.concat([path]).annotations
    assert (list(cells), dict(genes), bsp.validate(path)) == (list(columns), {}, [])
    assert (cells["type"].tolist(), cells["note"].tolist()) == (["T", None, "B"], ["é", None, ""])
    assert cells["age"].tolist() == [1, None, 3]
    np.testing.assert_array_equal(cells["share"], [0.5, np.nan, 1])
    assert_same(cells["pca"], columns["pca"])
    assert not cells["pca"].flags.writeable
    frame = cells.to_pandas()
    assert (frame["type"].dtype, frame["age"].dtype) == (columns["type"].dtype, "Int64")
    assert "pca" not in frame


def test_a_column_is_read_and_verified_only_when_it_is_asked_for():
    bsp.save("a.h5", random_csr(2, 2), annotations=({"a": [1.25, 2.5], "b": [3.75, 5.0]}, None))
    data = Path("a.h5").read_bytes()
    Path("a.h5").write_bytes(data.replace(np.float64(3.75).tobytes(), np.float64(3.5).tobytes()))
    cells = bsp.concat(["a.h5"]).select([1]).annotations[0]
    assert cells["a"].tolist() == [2.5]
    with pytest.raises(bsp.FormatError, match="checksum"):
        cells["b"]


def test_one_long_name_does_not_pad_the_others(path, monkeypatch):
    monkeypatch.setattr(SIZES, "padded_bytes", 1000)
    names = ["é" * 2000, *map(str, range(999))]
    bsp.save(path, scipy.sparse.eye_array(1000, format="csr"), labels=(names, None))
    assert sum(file.stat().st_size for file in Path().rglob("*") if file.is_file()) < 100_000
    X = bsp.concat([path])
    assert (X.labels[0].tolist(), X.labels[0].nbytes) == (names, 16_000)
    assert X[names[0], 0] == X["7", 8] == 1


@pytest.mark.parametrize(
    ("pick", "message"),
    [
        ([3], "out of bounds"),
        ([True, False], "does not match axis 0"),
        (["z"], "no row named 'z'"),
        (1, "must be None, a slice, or a list"),
        ([0.5], "only integers"),
    ],
)
def test_a_bad_pick_is_refused_at_once(pick, message):
    bsp.save("a.h5", random_csr(3, 2), labels=(list("abc"), None))
    with pytest.raises(IndexError, match=message):
        bsp.concat(["a.h5"]).select(pick)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"n": [1, 2]}, "there are 2 row items of 'n' for shape"),
        ({"n": [1, "a", 2]}, "annotation 'n': it mixes strings"),
        ({"n": np.zeros(3, "M8[s]")}, "annotation 'n': it holds datetime"),
        ({0: [1, 2, 3]}, "strings as names"),
    ],
)
def test_bad_annotations_are_refused_before_anything_is_written(columns, message):
    with pytest.raises(bsp.ConversionError, match=message):
        bsp.save("a.h5", random_csr(3, 2), annotations=(columns, None))
    assert os.listdir() == []


def test_keys_say_where_each_row_came_from():
    for name in ("day1.h5", "day2.h5ad"):
        bsp.save(name, random_csr(2, 3), labels=(["AA", "CC"], list("xyz")))
    Path("genes.txt").write_bytes(b"\xef\xbb\xbf# markers\r\n z \r\n\r\nx")
    command = "concat day1.h5 day2.h5ad all.h5 --name-separator _ --keep-columns genes.txt"
    assert CliRunner().invoke(main, command).exit_code == 0
    X = bsp.load("all.h5", to="tensor")
    assert X.labels[0].tolist() == ["AA_day1", "CC_day1", "AA_day2", "CC_day2"]
    assert X.annotations[0]["source"].tolist() == ["day1", "day1", "day2", "day2"]
    assert_same(X, np.tile(random_csr(2, 3).toarray()[:, [2, 0]], (2, 1)))
    result = CliRunner().invoke(main, "convert day1.h5 some.h5 --keep-rows genes.txt")
    assert "genes.txt: line 2: no row is named 'z'" in result.output
    assert (
        CliRunner().invoke(main, "convert day1.h5 some.h5 -t --keep-columns genes.txt").exit_code
        == 0
    )
    assert bsp.load("some.h5", to="tensor").labels[0].tolist() == ["z", "x"]
    with pytest.raises(bsp.OptionError, match="1 keys for 2 sources"):
        bsp.concat(["day1.h5"] * 2, keys=["a"])


@given(rng=rngs)
def test_a_resumed_pass_gives_the_rest_of_an_unbroken_one(tiny_blocks, rng):
    bsp.save("a.h5", random_csr(60, 8, 0.4))
    X, size = bsp.concat(["a.h5"]), int(rng.integers(1, 9))
    options = {"shuffle": rng.random() < 0.7, "drop_last": rng.random() < 0.5, "seed": 3}
    options["shard"] = (1, 2) if rng.random() < 0.5 else (0, 1)
    unbroken = [
        (rows.tolist(), dense(block).tolist()) for rows, block in X.batches(size, **options)
    ]
    start = int(rng.integers(len(unbroken) + 2))
    resumed = X.batches(size, start=start, **options)
    assert len(resumed) == len(unbroken[start:])
    assert [(rows.tolist(), dense(block).tolist()) for rows, block in resumed] == unbroken[start:]


def test_a_writer_keeps_labels_and_lines_blocks_up():
    def block(values, row, columns, **cells):
        return bsp.Tensor.from_array([values], labels=([row], columns), annotations=(cells, None))

    with bsp.writer("a.h5", shape=(None, 3), dtype="int64") as out:
        out.append(block([1, 2, 3], "a", list("xyz"), n=[7]))
        with pytest.raises(bsp.ConversionError, match="cannot be aligned by name"):
            out.append(block([1, 2, 3], "b", list("xyw")))
        out.append(block([6, 4], "c", list("zx")))
    X = bsp.load("a.h5", to="tensor")
    assert_same(X, np.array([[1, 2, 3], [4, 0, 6]]))
    assert [names.tolist() for names in X.labels] == [["a", "c"], list("xyz")]
    assert X.annotations[0]["n"].tolist() == [7, None]


def test_a_whole_anndata_file_goes_there_and_back(caplog):
    anndata, rng = pytest.importorskip("anndata"), np.random.default_rng(1)
    cells = table(rng, 5, "c").drop(columns="names", errors="ignore")
    data = anndata.AnnData(scipy.sparse.csr_matrix(random_csr(5, 4)), cells, table(rng, 4, "g")[[]])
    data.var["mean"] = np.arange(4.0)
    data.raw = data.copy()
    data = data[:, :3].copy()
    data.layers["counts"], data.layers["dense"] = 2 * data.X, np.ones((5, 3))
    data.obsm["X_pca"], data.varm["PCs"] = rng.random((5, 2)), rng.random((3, 2))
    data.obsp["graph"], data.varp["near"] = scipy.sparse.csr_matrix(np.eye(5)), np.eye(3)
    data.uns = {"title": "é", "pca": {"k": 2, "ratio": np.ones(2)}, "table": cells[[]]}
    data.write_h5ad("a.h5ad")
    bsp.convert("a.h5ad", "a.h5")
    bsp.convert("a.h5", "b.h5ad")
    assert caplog.messages == ["a.h5ad: not carried over to a.h5: 'uns/table'"]
    bsp.convert("a.h5ad", "x.h5", group="X")
    assert list(bsp.open("x.h5")) == ["labels"]
    back = anndata.read_h5ad("b.h5ad")
    for name in ("layers", "obsm", "varm", "obsp", "varp"):
        assert set(getattr(back, name)) == set(getattr(data, name))
        for key, matrix in getattr(data, name).items():
            assert_same(getattr(back, name)[key], matrix)
    assert_same(back.raw.X, data.raw.X)
    for ours, theirs in ((back.obs, data.obs), (back.var, data.var), (back.raw.var, data.raw.var)):
        pandas.testing.assert_frame_equal(ours, theirs)
    np.testing.assert_equal(dict(back.uns), {"title": "é", "pca": data.uns["pca"]})


def test_a_pandas_index_is_lined_up_with_the_names():
    bsp.save("a.h5", random_csr(2, 3), labels=(["a", "b"], None))
    X, frame = bsp.concat(["a.h5"]), pandas.DataFrame({"v": ["B", "A"]}, ["b", "a"])
    for given_columns in (frame, {"v": frame["v"]}):
        T = bsp.Tensor.from_array(X, annotations=(given_columns, None))
        assert (T.labels[0].tolist(), T.annotations[0]["v"].tolist()) == (["a", "b"], ["A", "B"])
    with pytest.raises(bsp.ConversionError, match="lacks the names 'b'"):
        bsp.save("b.h5", X, annotations=(frame.set_axis(["c", "a"]), None))
    assert X.select(frame["v"] == "B").labels[0].tolist() == ["b"]
    assert X.select(pandas.Series([1, None], dtype="Int64") > 0).labels[0].tolist() == ["a"]


def test_diff_compares_annotations_and_an_empty_column_joins_any():
    for name, column in (("a.h5", [1, None]), ("b.h5", [1, 2]), ("c.h5", [None, None])):
        bsp.save(name, random_csr(2, 3), annotations=({"n": column}, None))
    assert CliRunner().invoke(main, "diff a.h5 a.h5").exit_code == 0
    assert "the row annotation 'n' differs" in CliRunner().invoke(main, "diff a.h5 b.h5").output
    assert bsp.concat(["c.h5", "b.h5"]).annotations[0]["n"].tolist() == [None, None, 1, 2]


def test_the_command_says_when_10_comes_before_2():
    for name in ("rank2.h5", "rank10.h5"):
        bsp.save(name, random_csr(2, 3))
    assert (
        "rank10.h5 comes before rank2.h5"
        in CliRunner().invoke(main, "concat rank10.h5 rank2.h5 a.h5").output
    )
    assert "before" not in CliRunner().invoke(main, "concat rank2.h5 rank10.h5 b.h5").output

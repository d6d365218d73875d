import pickle

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_same, random_csr

import binsparse as bsp
from binsparse.cli import main

ROWS, COLUMNS = ["ä", "", "=1+1"], ["x", "y\t", "a long name", "x"]
LABELS = [ROWS, COLUMNS]


def matrix():
    return random_csr(3, 4, 0.8)


def listed(tensor):
    return [names if names is None else names.tolist() for names in tensor.labels]


def labels_in(path, **options):
    return listed(bsp.load(path, to="tensor", **options))


@pytest.mark.parametrize("group", [None, "/", "g/x"])
def test_they_come_back(path, group):
    bsp.save(path, matrix(), labels=LABELS, group=group, attrs={"a": 1})
    tensor = bsp.load(path, to="tensor", group=group)
    assert (listed(tensor), tensor.attrs) == (LABELS, {"a": 1})
    assert_same(bsp.load(path, group=group), matrix())
    with bsp.open(path) as file:
        lazy = file[group or "/"]
        assert listed(lazy) == listed(lazy.T)[::-1] == listed(lazy.read(to="tensor")) == LABELS
    assert listed(pickle.loads(pickle.dumps(lazy))) == LABELS
    assert bsp.validate(path) == []


@pytest.mark.parametrize("group", [None, "/", "g/x"])
def test_a_writer_takes_names_that_grow(path, group):
    cells = []
    with bsp.writer(path, shape=(None, 4), dtype="f8", group=group, labels=(cells, COLUMNS)) as out:
        out.append(matrix())
        cells += ROWS
    assert labels_in(path, group=group) == LABELS


def test_they_lie_where_the_first_release_put_them():
    bsp.save("a.h5", matrix(), labels=(ROWS, np.arange(4) * 10))
    with h5py.File("a.h5") as file:
        assert file["labels/row_names"].asstr()[:].tolist() == ROWS
    assert bsp.load("a.h5", group="labels")["column_names"].tolist() == [0, 10, 20, 30]
    assert labels_in("a.h5") == [ROWS, [0, 10, 20, 30]]


def test_they_follow_a_tensor():
    tensor = bsp.Tensor.from_array(matrix(), labels=LABELS)
    for same in (tensor.asformat("COOC"), tensor.to("tensor"), pickle.loads(pickle.dumps(tensor))):
        assert listed(bsp.Tensor.from_array(same, dtype="f4")) == LABELS
    bsp.save("a.h5", {"x": [tensor], "n": 1})
    assert listed(bsp.load("a.h5", to="tensor")["x"][0]) == LABELS
    with bsp.open("a.h5", "a") as file:
        file["y"] = file["x/0"].T
    assert labels_in("a.h5", group="y") == LABELS[::-1]
    bsp.save("b.h5", tensor, labels=(None, list("abcd")))
    assert labels_in("b.h5") == [None, list("abcd")]
    with pytest.raises(ValueError, match="read-only"):
        tensor.labels[0][0] = "b"


@pytest.mark.parametrize("target", ["b.h5", "b.bsp.npz", "b.h5ad", "b.mat"])
def test_conversion_and_transposition(target):
    bsp.save("a.h5", matrix(), labels=LABELS)
    bsp.convert("a.h5", target, transpose=True)
    assert labels_in(target) == LABELS[::-1]
    bsp.convert(target, "c.h5", transpose=True)
    assert labels_in("c.h5") == LABELS


@pytest.mark.parametrize("shape", [(2,), (2, 1, 3)])
def test_any_rank(shape):
    labels = [None if size == 1 else [f"n{n}" for n in range(size)] for size in shape]
    bsp.save("a.h5", array := np.arange(np.prod(shape)).reshape(shape), labels=labels, format="COO")
    bsp.convert("a.h5", "b.h5", transpose=True)
    assert (labels_in("a.h5"), labels_in("b.h5")) == (labels, labels[::-1])
    assert_same(bsp.load("b.h5", to="numpy"), array.T)


def test_other_arrays_follow_their_axis():
    bsp.save("a.h5", matrix(), labels=LABELS)
    bsp.save("a.h5", np.array([1.5, 2.5, 3.5]), group="labels/row_weights")
    bsp.save("b.h5", bsp.concat(["a.h5", "a.h5"]).T)
    assert bsp.load("b.h5", group="labels/column_weights").tolist() == [1.5, 2.5, 3.5] * 2
    with bsp.open("a.h5") as file:
        bsp.save("c.h5", file["/"].read([2, 0], to="tensor"))
    assert bsp.load("c.h5", group="labels/row_weights").tolist() == [3.5, 1.5]


def test_names_as_indices():
    bsp.save("a.h5", matrix(), labels=LABELS)
    A = matrix().toarray()
    with bsp.open("a.h5", to="numpy") as file:
        X = file["/"]
        assert X["ä", "y\t"] == A[0, 1]
        assert_same(X[["=1+1", "", "=1+1"]], A[[2, 1, 2]])
        assert_same(X.T[np.array(["a long name"], object), 1:], A.T[[2], 1:])
        part = X.read((slice(None, None, -2), ["y\t"]), to="tensor")
        assert listed(part) == [["=1+1", "ä"], ["y\t"]]
        assert listed(X.read("ä", to="tensor")) == [COLUMNS]
        with pytest.raises(KeyError, match=r"a\.h5: there is no row named 'b', 'c'"):
            X[["b", "ä", "c"]]
        with pytest.raises(IndexError, match="more than one column is named 'x'"):
            X[:, "x"]
        with pytest.raises(IndexError, match="only integers, names"):
            X[["ä", 1]]
    with pytest.raises(IndexError, match="it has no row names"):
        bsp.concat([A])["ä"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ((ROWS, ROWS), r"there are 3 column names for shape \(3, 4\)"),
        ((ROWS,), "an item for each of the 2 axes"),
        (ROWS, "an item for each of the 2 axes"),
        (("abc", None), "a sequence of names"),
        ((set(ROWS), None), "a sequence of names"),
        ((["a", None, "c"], None), "all strings"),
        ((["a", "b\0", "c"], None), "without NUL"),
        (([0.5, 1, 2], None), "all integers"),
        ((5, None), "a sequence of names"),
        ((iter(ROWS), None), "a sequence of names"),
        (([-1, 2**63, 0], None), "all integers"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(bsp.BinsparseError, match=rf"a\.h5: .*{message}"):
        bsp.save("a.h5", matrix(), labels=labels)
    with pytest.raises(bsp.BinsparseError, match=rf"a\.h5: .*{message}"):
        with bsp.writer("a.h5", shape=(3, 4), dtype="f8", labels=labels):
            pytest.fail("they are checked before the work begins")


def test_stale_labels_are_an_error_only_for_those_who_use_them(caplog):
    bsp.save("a.h5", matrix())
    bsp.save("a.h5", np.array(["a", "b"]), group="labels/row_names")
    message = r"a.h5: there are 2 row names for shape (3, 4)"
    tensor = bsp.load("a.h5", to="tensor")
    for use in (lambda: tensor.labels, lambda: bsp.concat(["a.h5"]).labels):
        with pytest.raises(bsp.FormatError) as caught:
            use()
        assert str(caught.value) == message
    assert bsp.validate("a.h5") == [bsp.info("a.h5").note] == [message]
    bsp.save("b.h5", tensor)
    assert (labels_in("b.h5"), message in caplog.text) == ([None, None], True)


def test_names_of_a_10x_file_reach_anndata_through_the_command():
    anndata = pytest.importorskip("anndata")
    bsp.save("one.10x", np.array([[1, 0], [2, 3], [0, 4]]), labels=(list("abc"), ["A-1", "C-1"]))
    bsp.save("two.10x", np.array([[5], [6]]), labels=(list("ca"), ["G-2"]))
    for line in (
        "convert one.10x one.bsp.h5",
        "concat one.bsp.h5 two.10x both.bsp.h5 --axis 1 --join outer",
        "convert both.bsp.h5 both.h5ad --transpose",
    ):
        assert CliRunner().invoke(main, line.split()).exit_code == 0
    both = anndata.read_h5ad("both.h5ad")
    assert (list(both.obs_names), list(both.var_names)) == (["A-1", "C-1", "G-2"], list("abc"))
    assert both.X.toarray().tolist() == [[1, 2, 0], [0, 3, 4], [6, 0, 5]]


def test_a_format_without_names_says_so(caplog):
    bsp.save("a.mtx", matrix(), labels=LABELS)
    assert "a.mtx: Matrix Market has no place for the labels" in caplog.text


def test_info_gives_the_first_few():
    bsp.save("a.h5", random_csr(), labels=(range(30), None))
    assert bsp.info("a.h5").labels == {"row_names": (0, 1, 2, 3)}


def test_a_column_of_a_data_frame():
    pandas = pytest.importorskip("pandas")
    bsp.save(
        "a.h5", matrix(), labels=(pandas.Series(ROWS), pandas.Series(COLUMNS, dtype="category"))
    )
    assert labels_in("a.h5") == LABELS


def test_names_give_an_open_axis_its_size():
    with bsp.writer("a.h5", shape=(None, 4), dtype="f8", labels=LABELS) as out:
        out.add([[0], [1]], 5)
    assert labels_in("a.h5") == LABELS


def test_replacing_a_labelled_tensor_keeps_what_is_the_users_own(caplog):
    bsp.save("a.h5", matrix(), labels=LABELS)
    bsp.save("a.h5", np.arange(9), group="labels/classes")
    bsp.save("a.h5", np.arange(9), group="labels/row_sums")
    assert labels_in("a.h5") == LABELS
    bsp.save("a.h5", matrix().T, group="/", labels=(COLUMNS, None))
    assert labels_in("a.h5") == [COLUMNS, None]
    assert list(bsp.load("a.h5", group="labels")) == ["row_names", "classes"]
    assert "'column_names', 'row_sums' were deleted with" in caplog.text
    bsp.save("a.h5", np.arange(9), group="labels")
    bsp.save("a.h5", matrix(), group="/", labels=LABELS)
    assert_same(bsp.load("a.h5", group="labels"), np.arange(9))
    assert "a member is named 'labels'" in caplog.text

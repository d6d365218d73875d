"""LIBSVM and svmlight text."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from support import assert_same, random_csr
from support.text import assert_streams_as_it_opens, labels_of, load_text, save_with_labels

import binsparse as bsp
from binsparse.runtime import limits

pytestmark = pytest.mark.usefixtures("either_kernels", "tiny_pieces")


@pytest.mark.parametrize("name", ["a.libsvm", "a9a", "train.txt"])
def test_rows_in_any_form(name):
    content = "\ufeff# made up\r\n+1\t3:.5  1:2 3:1 # 9:9\r\n\r\n-1 \r\n2.5 2:-1E1\r\n0"
    assert_same(load_text(content, name), [[2, 0, 1.5], [0, 0, 0], [0, -10, 0], [0, 0, 0]])
    assert labels_of(name) == [{"targets": [1, -1, 2.5, 0]}, {}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 0:1", "index 0.*--index-base 0"),
        ("1 1:x", "'x' is not a number"),
        ("1 1:2,5", "'2,5' is not a number"),
        ("1 1: 2", "'1:' is not a pair"),
        ("1 -1:2", "'-1:2' is not a pair"),
        (f"1 {2**64}:2", "past"),
        ("cat 1:2", "the target 'cat'"),
        ("1,x 1:2", "the target '1,x'"),
        ("1:2 2:2", "no target with a blank"),
        ("1 qid:1 1:2", "every row has a qid or none"),
    ],
)
def test_refusals(content, message):
    with pytest.raises(bsp.FormatError, match=f"^a.svm: line 10: .*{message}"):
        load_text("1 1:1 2:2\n" * 9 + content, "a.svm")


def test_long_lines_and_large_indices(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 10)
    A = load_text(f"1 1:1\n1 2:2 3:3 4:4 5:5 6:6 7:7 8:8 {2**40}:9\n", "a.svm")
    assert (A.shape, A.indices[-1]) == ((2, 2**40), 2**40 - 1)


def test_scikit_learn_reads_and_writes_the_same(tiny_blocks, caplog):
    datasets = pytest.importorskip("sklearn.datasets")
    A, targets, queries = random_csr(12, 9, 0.3), np.arange(12) / 2, np.arange(12) // 5
    A = scipy.sparse.csr_array(np.pad(A.toarray().round(3), [(0, 0), (0, 2)]))
    save_with_labels("a.svm", A, [{"targets": targets, "queries": queries, "names": targets}, {}])
    assert "no place for the labels 'row names'" in caplog.text
    theirs = datasets.load_svmlight_file("a.svm", query_id=True, zero_based=False)
    np.testing.assert_equal([theirs[0].toarray(), *theirs[1:]], [A.toarray(), targets, queries])
    assert assert_streams_as_it_opens("a.svm")[0].shape == A.shape
    for comment, options in (("says that it counts from 0", {}), (None, {"index_base": 0})):
        datasets.dump_svmlight_file(A, targets, "b.svm", query_id=queries, comment=comment)
        assert_same(bsp.load("b.svm", **options), A[:, :9])
        assert labels_of("b.svm", **options) == labels_of("a.svm")


def test_rows_without_targets_are_given_zero():
    bsp.save("a.libsvm", np.array([[0, 2, 3], [0, 0, 0], [0, 0, 0]], order="F"))
    assert Path("a.libsvm").read_text() == "0 2:2 3:3\n0\n0\n"


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("2,5 1:0.5 3:2\n4 2:7\n", {"targets": ["2,5", "4"]}),
        ("4 1:0.5 3:2\n 2:7\n", {"targets": ["4", ""]}),
        ("2 3 9\n2,5 0:0.5 2:2\n4 1:7\n", {"targets": ["2,5", "4"]}),
        ("1:0.5 3:2\n2:7\n", {}),
        (" 1:0.5 3:2\n 2:7\n", {}),
        ("1:0.25 1:0.5 3:2\n-1:4 2:7\n", {"targets": [1, -1], "weights": [0.25, 4]}),
    ],
)
def test_any_number_of_targets(tiny_pieces, content, labels):
    assert_same(load_text(content, "a.svm"), [[0.5, 0, 2], [0, 7, 0]])
    assert labels_of("a.svm") == [labels, {}]
    assert_streams_as_it_opens("a.svm")


def test_a_weighted_target_that_could_be_a_pair_is_refused():
    with pytest.raises(bsp.FormatError, match="could be a target with its weight"):
        load_text("1:0.5 3:2\n0:7 2:1\n", "a.svm", index_base=0)


def test_scikit_learn_reads_and_writes_several_labels():
    datasets = pytest.importorskip("sklearn.datasets")
    dense, classes = (
        np.array([[1.0, 2], [0, 0], [0, 3], [4, 0]]),
        [[1, 0, 1], [0] * 3, [0] * 3, [0, 1, 0]],
    )
    datasets.dump_svmlight_file(dense, classes, "a.svm", multilabel=True, zero_based=False)
    assert_same(bsp.load("a.svm"), dense)
    assert labels_of("a.svm")[0] == {"targets": ["0,2", "", "", "1"]}
    bsp.convert("a.svm", "b.svm")
    assert Path("b.svm").read_text() == Path("a.svm").read_text()


def test_an_outer_join_takes_the_largest_width():
    Path("a.svm").write_text("1 1:2 3:4\n")
    Path("b.svm").write_text("0 2:3\n")
    joined = bsp.concat(["b.svm", "a.svm"], join="outer")
    assert_same(joined[...], [[0.0, 3, 0], [2, 0, 4]])
    with pytest.raises(bsp.ConversionError, match="join='outer'"):
        bsp.concat(["a.svm", "b.svm"])


def test_a_target_has_one_spelling_in_every_piece():
    Path("a.libsvm").write_text("0.1 1:1\n+1 1:1\n" * 90_000 + " 1:1\n")
    targets = bsp.load("a.libsvm", to="tensor").annotations[0]["targets"]
    assert {*targets.tolist()} == {"0.1", "1", ""}


def test_a_line_of_blanks_before_the_first_list_of_labels():
    Path("a.libsvm").write_text("1 1:1\n" * 300 + " \n1,2 1:1\n")
    with pytest.raises(bsp.FormatError, match="line 301 could be a row"):
        bsp.load("a.libsvm")


def test_a_shard_of_single_labels_joins_one_with_lists():
    Path("a.libsvm").write_text("1,2 1:1\n")
    Path("b.libsvm").write_text("1 1:1\n0.5 1:1\n")
    targets = bsp.concat(["a.libsvm", "b.libsvm"]).annotations[0]["targets"]
    assert targets.tolist() == ["1,2", "1", "0.5"]

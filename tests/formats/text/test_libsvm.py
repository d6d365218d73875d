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
        ("1,3 1:2", "several targets"),
        (" 1:2", "no target"),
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

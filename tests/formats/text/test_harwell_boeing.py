"""Harwell-Boeing and Rutherford-Boeing text."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import assert_same, random_csr
from support.text import load_text

import binsparse as bsp
from binsparse.formats.text import fortran, harwell_boeing


def text(kind="RUA", format="(2E7.1)", values=" .1E+01-.2E+01\n .3E+01\n", sides="", body=""):
    """A 2 x 2 matrix with three entries in its lower triangle."""
    counts = f"4 1 1 2 {int(bool(sides))}"
    header = f"A title\n{counts}\n{kind}  2 2 3 0\n(3I1) (3I1) {format} (2F4.1)\n{sides}"
    return header + (body or "134\n122\n") + values


@pytest.mark.parametrize(
    ("kind", "format", "values", "expected"),
    [
        ("RUA", "(2E7.1)", " .1E+01-.2E+01\n .3E+01\n", [[1.0, 0], [-2, 3]]),
        ("rua", "(1P,2D7.1)", "1.0D 00-2.-100   CARD 1\n   30.0\n", [[1, 0], [-2e-100, 3]]),
        ("RSA", "(3(1X,F3.0))", "  1. -2.   3\n", [[1.0, -2], [-2, 3]]),
        ("RZA", "(3F3.0)", " 0.-2. 0.\n", [[0.0, 2], [-2, 0]]),
        ("isa", "(3I2)", " 1-2 3\n", [[1, -2], [-2, 3]]),
        ("CHA", "(3F3.0)", " 1. 0.-2.\n 5. 3. 0.\n", [[1, -2 - 5j], [-2 + 5j, 3]]),
        ("RSA", "(2X,3(1X,F4.1))", "   1.0 -2.0  3.0\n", [[1.0, -2], [-2, 3]]),
        ("RSA", "(1X,2(F3.0))", "*1.0-2.\n3.0\n", [[1.0, -2], [-2, 3]]),
        ("RSA", "(2(2(F3.0),1X))", "1.0-2.|3.0\n", [[1.0, -2], [-2, 3]]),
        ("RSA", "(F3.0/T3,2F3.0)", "1.0\n##-2.3.0\n", [[1.0, -2], [-2, 3]]),
        ("RSA", "(F4.0,1P,2F4.0)", "1.00-20.30.0\n", [[1.0, -2], [-2, 3]]),
        ("RSA", "(SP,BN,*(F3.0,:))", "+1.-2.+3.\n", [[1.0, -2], [-2, 3]]),
        ("PSA", "", "", [[1.0, 1], [1, 1]]),
    ],
)
def test_types_and_formats(monkeypatch, either_kernels, kind, format, values, expected):
    monkeypatch.setattr(fortran, "LINES_AT_ONCE", 1)
    content = text(kind, format, values)
    for form in (content, "\ufeff\n" + content.replace("\n", "\r\n\r\n")):
        assert_same(load_text(form, "a.dat", to="numpy"), expected)
    found = bsp.info("a.dat")
    assert (found.count, found.dtype) == (3, np.array(expected).dtype)
    assert found.attrs == {"comment": "%A title"}


@pytest.mark.parametrize("kind", ["RUA", "RSA", "RZA"])
@pytest.mark.parametrize("triangle", [scipy.sparse.tril, scipy.sparse.triu])
def test_what_scipy_writes_is_read_whole_and_in_batches(monkeypatch, tiny_blocks, kind, triangle):
    monkeypatch.setattr(fortran, "LINES_AT_ONCE", 1)
    A = triangle(random_csr(30, 30, 0.6) * -1).tocsr()
    A.setdiag(0)
    A.eliminate_zeros()
    scipy.io.hb_write("a.hb", scipy.sparse.csc_matrix(A))
    A = {"RUA": A, "RSA": A + A.T, "RZA": A - A.T}[kind]
    assert_same(load_text(Path("a.hb").read_text().replace("RUA", kind), "a.hb"), A)
    monkeypatch.delattr(harwell_boeing._Reader, "matrix")
    bsp.convert("a.hb", "a.h5", memory=2000)
    assert_same(bsp.load("a.h5"), A)


@pytest.mark.parametrize(
    ("sides", "more", "expected"),
    [
        ("F   2  0\n", " 1.0 2.0\n 3.0 4.0\n", {"b": [[1.0, 3], [2, 4]]}),
        ("F X 1\n", " 1.0 2.0\n 3.0 4.0\n", {"b": [[1.0], [2]], "x": [[3.0], [4]]}),
        ("MGN 1  1\n", "12\n2\n 5.0\n 3.0 4.0\n", {"b": [[0.0], [5]], "guess": [[3.0], [4]]}),
    ],
)
def test_right_hand_sides_are_kept_beside_the_matrix(sides, more, expected):
    load_text(text(sides=sides) + more, "a.rua")
    bsp.convert("a.rua", "a.h5")
    for name, array in expected.items():
        assert_same(bsp.load("a.h5", group=name, to="numpy"), array)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(kind="RUE"), "line 3: .*finite elements"),
        (text(format="(2A7)"), "line 4: the Fortran format"),
        (text(body="143\n122\n"), "line 5: the pointers must be non-decreasing, from 1 to 4"),
        (text(body="134\n123\n"), "line 6: the row '3' is not a whole number from 1 to 2"),
        (text(body="134\n12\n"), "line 6: a row is missing"),
        (text(kind="RSA", body="134\n121\n"), "a symmetric matrix lists one triangle"),
        (text(values="1. 2.\n"), "line 7: the file ends early"),
        (text(values="1. 2.\nx\n"), "line 8: the value 'x' is not a number"),
        (text(values="1. 2.\n3\n"), "line 8: .*no decimal point"),
        (text() + "4.\n", "line 9: there is more"),
        ("puts 'hello'\n", "line 1: .*Harwell-Boeing header"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(content, message):
    with pytest.raises(bsp.FormatError, match=f"^a.rb: {message}"):
        load_text(content, "a.rb")

"""One stored triangle in and out, and an order of axes in a named format."""

import numpy as np
import pytest
import scipy.sparse
from support import assert_same

import binsparse as bsp

UPPER = np.array([[1.0, 2, 0], [0, 3, 4], [0, 0, 5]])
WHOLE = UPPER + np.triu(UPPER, 1).T


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csc_array])
def test_a_triangle_goes_in_and_comes_out(kind):
    bsp.save("a.h5", bsp.Tensor.from_array(kind(UPPER), structure="symmetric_upper"))
    assert_same(bsp.load("a.h5"), WHOLE)
    for to in "scipy", "numpy":
        assert_same(bsp.load("a.h5", structure="keep", to=to), UPPER)
    assert bsp.load("a.h5", to="tensor", structure="keep").structure == "symmetric_upper"
    assert bsp.load("a.h5", to="tensor", structure="general").structure is None


def test_the_other_triangle_is_refused():
    with pytest.raises(bsp.ConversionError, match=r"entry \(0, 1\) is in the wrong triangle"):
        bsp.Tensor.from_array(UPPER, structure="symmetric")


@pytest.mark.parametrize("format", ["CSR", "COO"])
@pytest.mark.parametrize("by_rows", [False, True])
def test_a_writer_takes_a_triangle(format, by_rows):
    options = {"shape": (None, 3), "dtype": "f8", "format": format}
    with bsp.writer("a.h5", structure="symmetric_upper", **options) as out:
        for number, row in enumerate(UPPER):
            (columns,) = row.nonzero()
            if by_rows:
                out.append(row[None])
            else:
                out.add([[number] * columns.size, columns], row[columns])
            if not number:
                with pytest.raises(bsp.ConversionError, match=r"\(1, 0\) is in the wrong"):
                    out.append(np.eye(1, 3)) if by_rows else out.add([[1], [0]], 1)
    assert_same(bsp.load("a.h5"), WHOLE)
    assert bsp.validate("a.h5") == []


@pytest.mark.parametrize(
    ("format", "levels"),
    [
        ("CSF:2,0,1", "sparse,sparse,sparse"),
        ("coo: 2, 0, 1", "sparse3"),
        ("dense:2,0,1", "dense,dense,dense"),
    ],
)
def test_a_named_format_takes_an_order(format, levels):
    T = bsp.Tensor.from_array(np.arange(24.0).reshape(2, 3, 4))
    assert T.asformat(format).descriptor == T.asformat(f"{levels}:2,0,1").descriptor
    assert_same(T.asformat(format), T.to("numpy"))


@pytest.mark.parametrize("format", ["CSR:1,0", "CSF:0,0", "CSF:", "CSF:0,1,2"])
def test_an_order_that_does_not_fit(format):
    with pytest.raises(bsp.OptionError):
        bsp.Tensor.from_array(np.eye(2)).asformat(format)


@pytest.mark.parametrize("structure", ["skew_symmetric_upper", "hermitian_upper"])
def test_a_diagonal_must_suit_the_structure(structure):
    with pytest.raises(bsp.ConversionError, match="cannot have 1j on its diagonal"):
        bsp.Tensor.from_array(UPPER * 1j, structure=structure)
    assert bsp.Tensor.from_array(np.triu(UPPER * 1j, 1), structure=structure).nnz == 4
    assert bsp.Tensor.from_array(UPPER, structure="general").structure is None

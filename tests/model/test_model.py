import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from support import MATRIX_FORMATS, assert_same, dense, random_csr, read_raw, rngs

import binsparse as bsp
from binsparse import Dense, Element, SparseCOO, SparseList, Tensor
from binsparse.kernels import counting_sort
from binsparse.model.layouts import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops import building
from binsparse.ops.structure import expand
from binsparse.runtime.limits import SIZES

STRUCTURES = [
    f"{symmetry}_{half}"
    for symmetry in ("symmetric", "hermitian", "skew_symmetric")
    for half in ("lower", "upper")
]


@pytest.mark.parametrize("first", MATRIX_FORMATS)
def test_any_named_format_becomes_any_other(first):
    A = random_csr()
    for second in MATRIX_FORMATS:
        tensor = Tensor.from_array(A).asformat(first).asformat(second.lower())
        assert tensor.format == second
        assert_same(tensor, A)


@pytest.mark.parametrize(
    ("ndim", "format", "name"),
    [
        (1, "COO", "CVEC"),
        (1, "CSF", "CVEC"),
        (1, "dense", "DVEC"),
        (2, "CSF", "DCSR"),
        (2, " Dense, Sparse : 1,0", "CSC"),
        (3, "COO", "custom"),
        (4, "CSF", "custom"),
        (3, "dense,sparse2:1,2,0", "custom"),
        (0, "COO", "custom"),
    ],
)
def test_formats_of_any_rank(ndim, format, name):
    array = np.arange(3**ndim).reshape((3,) * ndim) % 4
    tensor = Tensor.from_array(array).asformat(format)
    assert tensor.format == name
    assert_same(tensor, array)


@pytest.mark.parametrize(
    ("format", "message"),
    [("CSX", "unknown format"), ("CVEC", "has 1 axes"), ("dense,sparse:0,0", "not an order")],
)
def test_bad_format(format, message):
    with pytest.raises(bsp.BinsparseError, match=message):
        Tensor.from_array(random_csr()).asformat(format)


@pytest.mark.parametrize("format", ["COO", "COOC", "DCSR", "DCSC"])
def test_huge_axes_need_no_dense_level(format):
    side = 2**40
    A = scipy.sparse.coo_array(([1.0, 2.0], ([side - 1, 5], [0, side - 2])), shape=(side, side))
    bsp.save("a.h5", A, format=format)
    tensor = bsp.load("a.h5", to="tensor")
    assert tensor.asformat("COOC").entries()[0].tolist() == [[5, side - 1], [side - 2, 0]]
    assert bsp.load("a.h5").shape == (side, side)
    for impossible in ("CSR", "DMAT"):
        with pytest.raises(bsp.LimitError, match="max_bytes"):
            tensor.asformat(impossible)


def structured(structure):
    A = random_csr(12, 12, 0.3).astype(complex) + 1j * random_csr(12, 12, 0.2, seed=1)
    mirrored = {"sy": A.T, "he": A.T.conj(), "sk": -A.T}[structure[:2]]
    return (A + mirrored).tocsr()


@pytest.mark.parametrize("format", ["CSR", "CSC", "COOR", "COOC", "DCSR"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_structure_stores_one_triangle(tiny_blocks, structure, format):
    A = structured(structure)
    bsp.save("a.h5", A, structure=structure, format=format)
    triangle = scipy.sparse.tril(A) if structure.endswith("lower") else scipy.sparse.triu(A)
    assert read_raw("a.h5")[0]["binsparse"]["number_of_stored_values"] == triangle.nnz
    tensor = bsp.load("a.h5", to="tensor")
    assert tensor.structure == tensor.asformat("DCSC").structure == structure
    for whole in (bsp.load("a.h5"), tensor.asformat("DMAT"), tensor.asformat("DCSC")):
        np.testing.assert_array_equal(dense(whole), A.toarray())
    np.testing.assert_array_equal(tensor.entries()[1], A.data)
    bsp.convert("a.h5", "t.h5", transpose=True, structure="keep")
    np.testing.assert_array_equal(dense(bsp.load("t.h5")), A.T.toarray())


def test_structure_is_verified_and_never_assumed():
    for structure in STRUCTURES[::2]:
        bsp.save("a.h5", structured(structure), structure="auto")
        assert bsp.info("a.h5").structure == structure
    A = structured("symmetric")
    bsp.save("a.h5", A)
    assert bsp.info("a.h5").structure is None
    A.data[1] += 1e-9
    bsp.save("a.h5", A, structure="auto")
    assert bsp.info("a.h5").structure is None
    with pytest.raises(bsp.ConversionError, match="not exactly symmetric"):
        bsp.save("a.h5", A, structure="symmetric")


@pytest.mark.parametrize(
    ("array", "structure", "message"),
    [
        (random_csr(3, 4), "symmetric", "square"),
        (random_csr(3, 3), "hermitian", "complex"),
        (random_csr(3, 3, dtype="uint8"), "skew_symmetric", "signed"),
        (scipy.sparse.csr_array(np.int8([[0, -128], [-128, 0]])), "skew_symmetric", "not exactly"),
        (np.eye(3), "symmetric", "sparse format"),
    ],
)
def test_impossible_structure(array, structure, message):
    with pytest.raises(bsp.ConversionError, match=message):
        bsp.save("a.h5", array, structure=structure)


def test_cast_of_a_skew_matrix_must_fit_the_implied_triangle():
    bsp.save("a.h5", scipy.sparse.csr_array([[0, -3], [3, 0]]), structure="skew_symmetric")
    with pytest.raises(bsp.ConversionError, match="cannot hold the value -3"):
        bsp.load("a.h5", to="tensor", dtype="uint8")


def test_iso_is_verified_bit_for_bit():
    A = random_csr()
    A.data[:] = 0.0
    bsp.save("a.h5", A, iso=True)
    assert read_raw("a.h5")[1]["values"].tolist() == [0.0]
    loaded = bsp.load("a.h5")
    assert loaded.nnz == A.nnz
    assert loaded.data.flags.c_contiguous
    A.data[3] = -0.0
    with pytest.raises(bsp.ConversionError, match="iso needs one value"):
        bsp.save("a.h5", A, iso=True)


@pytest.mark.parametrize("dtype", ["float16", "longdouble", "clongdouble", "object", "m8[s]"])
def test_a_type_that_the_format_lacks_names_a_cast(dtype):
    array = np.arange(3).astype(dtype)
    if array.dtype in (np.float64, np.complex128):
        pytest.skip("a long double is a double here")
    with pytest.raises(bsp.ConversionError, match=r"a\.h5: .*dtype='(float|complex)"):
        bsp.save("a.h5", array)
    bsp.save("a.h5", array, dtype="float32")
    assert_same(bsp.load("a.h5"), np.float32([0, 1, 2]))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([300], "uint8"), ([-1], "uint64"), ([np.nan], "int32"), ([1e300], "float32"), ([1j], "f8")]
    + [([2.0**63], "int64")],
)
def test_a_cast_never_wraps(values, dtype):
    bsp.save("a.h5", np.array(values))
    with pytest.raises(bsp.ConversionError, match="dtype"):
        bsp.load("a.h5", dtype=dtype)
    with pytest.raises(bsp.ConversionError, match="dtype"):
        bsp.save("b.h5", np.array(values), dtype=dtype)


def test_index_types():
    A = random_csr(3, 300, 0.9)
    bsp.save("a.h5", A, index_dtype="smallest")
    assert {array.dtype.name for array in read_raw("a.h5")[1].values()} == {"uint16", "float64"}
    assert bsp.load("a.h5").indices.dtype == np.int32
    assert bsp.load("a.h5", index_dtype="int64").indptr.dtype == np.int64
    with pytest.raises(bsp.ConversionError, match="uint8 cannot hold"):
        bsp.save("a.h5", A, index_dtype="uint8")
    with pytest.raises(bsp.ConversionError, match="to='tensor'"):
        bsp.load("a.h5", index_dtype="uint16")


def test_fill_value():
    tensor = Tensor(SparseList(Element([1.0]), 3, [1]), fill_value=7)
    bsp.save("a.h5", tensor)
    assert bsp.load("a.h5", to="numpy").tolist() == [7, 1, 7]
    assert bsp.load("a.h5", format="DVEC").tolist() == [7, 1, 7]
    with pytest.raises(bsp.ConversionError, match=r"fill value 7\.0; to='sparse'"):
        bsp.load("a.h5")
    with pytest.raises(bsp.ConversionError, match=r"cannot hold the value 0\.5"):
        Tensor(SparseList(Element([1]), 3, [1]), fill_value=0.5)


def test_attrs_stand_beside_the_descriptor():
    attrs = {"note": 'a "quoted"\n\0 ☃', "n": np.int64(3), "long": "x" * 100_000}
    bsp.save("a.h5", random_csr(), attrs=attrs)
    header = read_raw("a.h5")[0]
    assert header.pop("binsparse").keys().isdisjoint(attrs)
    assert header == attrs == bsp.load("a.h5", to="tensor").attrs


@pytest.mark.parametrize("attrs", [{"binsparse": 1}, {"x": np.nan}, {"x": {1: 2}}, {"x": {1}}])
def test_attrs_that_json_would_change_are_refused(attrs):
    with pytest.raises(bsp.ConversionError, match="attrs"):
        bsp.save("a.h5", random_csr(), attrs=attrs)


def test_hand_built_levels_are_sorted_and_checked():
    rows = np.array([1, 0])
    tensor = Tensor(SparseCOO(Element([5, 6]), (2, 3), [rows, [0, 2]]))
    assert tensor.level.indices[0].tolist() == [0, 1]
    assert rows.tolist() == [1, 0]
    assert_same(pickle.loads(pickle.dumps(tensor)), [[0, 0, 6], [5, 0, 0]])
    for level, message in [
        (SparseList(Element([1]), 2, [2]), "out of range"),
        (SparseList(Element([1, 2]), 2, [1, 1]), "duplicate"),
        (SparseList(Element([1]), 2, [0.5]), "integers"),
        (Dense(Element([1]), 2), "layout has 2"),
        (Dense(SparseList(Element([1]), 2, [0]), 1), "pointers"),
    ]:
        with pytest.raises(bsp.ConversionError, match=message):
            Tensor(level)


def test_a_tensor_changed_after_it_was_built_is_checked_again(tiny_blocks):
    tensor = Tensor.from_array(random_csr())
    tensor.level.level.indices[0] = 999
    for use in (lambda: bsp.save("a.h5", tensor), lambda: tensor.to("scipy")):
        with pytest.raises(bsp.BinsparseError, match="out of range"):
            use()
    with pytest.raises(bsp.BinsparseError, match="out of range"):
        tensor.asformat("CSC")


@given(rngs)
def test_every_way_of_sorting_agrees(rng):
    columns, values = list(rng.integers(0, 6, (2, 40))), rng.integers(-9, 9, 40)
    for extent in (6, 2**30, 2**60):
        order = building.sort_order(columns, (extent, extent))
        np.testing.assert_array_equal(order, np.lexsort(columns[::-1]))
    (rows, minor), sums = building.sort_with_numpy(columns, values, (6, 6))
    pointers, quick_minor, quick_sums = counting_sort.coo_to_csr((6, 6), *columns, values)
    np.testing.assert_array_equal(pointers, rows.searchsorted(np.arange(7)))
    np.testing.assert_array_equal([quick_minor, quick_sums], [minor, sums])


@pytest.mark.parametrize("dtype", ["float64", "int32", "complex64"])
def test_the_fill_is_cast_with_the_values(dtype):
    bsp.save("a.h5", Tensor(Dense(Element(np.float32([1, 2, 2**30])), 3), fill_value=2))
    tensor = bsp.load("a.h5", to="tensor", format="CVEC", dtype=dtype)
    assert_same(tensor.entries()[1], np.array([1, 2**30], dtype))


@given(rng=rngs)
def test_joining_triangles_equals_sorting_their_entries(tiny_blocks, monkeypatch, rng):
    structure, size = rng.choice(STRUCTURES), int(rng.integers(1, 12))
    values = rng.integers(0, 3, (size, size)) + 1j * rng.integers(1, 3, (size, size))
    stored = values * (rng.random((size, size)) < rng.random())
    stored = np.tril(stored) if structure.endswith("lower") else np.triu(stored)
    format = rng.choice(["CSR", "CSC"])
    matrix = scipy.sparse.coo_array(stored).asformat(format.lower())
    iso = bool(matrix.nnz and rng.integers(2))
    element = Element(matrix.data[:1], count=matrix.nnz) if iso else Element(matrix.data)
    indices = [
        array.astype(rng.choice(["u1", "i4", "u8"])) for array in (matrix.indptr, matrix.indices)
    ]
    raw = RawTensor.of(NAMED[format], matrix.shape, indices, element, structure=structure)
    monkeypatch.setattr(SIZES, "counting_sort_entries", 1)
    joined = expand(raw)
    monkeypatch.setattr(SIZES, "counting_sort_entries", 10**9)
    plain = expand(raw)
    assert (joined.element.iso, joined.count) == (plain.element.iso, plain.count)
    for name, array in plain.arrays.items():
        np.testing.assert_array_equal(joined.arrays[name], array)


def test_levels_take_any_array_and_refuse_the_rest():
    pandas = pytest.importorskip("pandas")
    values, indices = bsp.Element(pandas.Series([1.0, 2.0])), pandas.Series([2, 0])
    assert bsp.Tensor(bsp.SparseList(values, 3, indices)).to("numpy").tolist() == [2, 0, 1]
    iso = bsp.Tensor(
        bsp.SparseCOO(bsp.Element(np.float64(2), count=1), np.array([1, 2]), [[0], [1]])
    )
    assert iso.to("numpy").tolist() == [[0, 2]] and "iso float64 [2.0]" in repr(iso)
    with pytest.raises(bsp.LimitError, match="over the limit"):
        bsp.SparseList(bsp.Element([1.0]), 2**63, [0])
    for level in (bsp.Element(None), bsp.SparseList(bsp.Element([1.0]), 3, None)):
        with pytest.raises(bsp.ConversionError):
            bsp.Tensor(level)

"""Matrix Market and FROSTT text, as people really write it."""

import bz2
import gzip
import io
import lzma
import tarfile
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st
from support import DTYPES, assert_same, needs_linux, random_csr, random_values, rngs, run_python
from support.text import load_text

import binsparse as bsp
from binsparse.formats.text import matrix_market, printing
from binsparse.runtime.call import Call, within
from binsparse.tree.options import ReadOptions

REAL = "%%MatrixMarket matrix coordinate real general\n"
INTEGER = REAL.replace("real", "integer")
SYMMETRIC = REAL.replace("general", "symmetric")


@pytest.fixture(autouse=True)
def _with_either_kernels(either_kernels):
    pass


def spell(rng, number, oddness):
    if rng.random() > oddness:
        return repr(number)
    if isinstance(number, int):
        return rng.choice([f"{number:+d}", f"{number}.0", f"{number}0e-1", f"{number:05d}"])
    return rng.choice([f"{number:+.17e}", f"{number:.17E}".replace("E", "D"), f"{number:.17G}"])


def mess_up(rng, lines, oddness, mark):
    """The same lines, and the line number that each has got."""
    result, listed = [], []
    for fields in lines:
        while rng.random() < oddness and result:
            result.append(rng.choice(["", " \t", f"{mark} 1 2 3", f"  {mark}é"]))
        blank = [rng.choice([" ", "\t", "   "]) if rng.random() < oddness else "" for _ in range(3)]
        result.append(blank[0] + (blank[1] or " ").join(fields) + blank[2])
        listed.append(len(result))
    ending = rng.choice(["\n", "\r\n", "\r"])
    return rng.choice(["", "\ufeff"]) + ending.join(result) + rng.choice(["", ending]), listed


@given(
    rngs, st.sampled_from([0, 0.03, 0.5]), st.sampled_from(["real", "integer", "complex", "tns"])
)
def test_any_mixture_of_spellings(tiny_pieces, rng, oddness, field):
    shape = rng.integers(1, 6, rng.integers(1, 5) if field == "tns" else 2).tolist()
    dtype = {"integer": "int64", "complex": "complex128"}.get(field, "float64")
    pattern = rng.random(shape) < 0.6
    pattern.flat[-1] = True
    array = np.where(pattern, random_values(rng, shape, dtype), 0).astype(dtype)
    # A vector's two entries "2 0" and another are refused, since they could be a size header.
    assume(not (pattern.ndim == 1 and pattern.sum() == 2 and pattern[1] and array[1] == 0))
    lines = []
    for index in rng.permutation(np.argwhere(pattern)).tolist():
        value = array[tuple(index)].item()
        listed = [i + 1 for i in index] + (
            [value.real, value.imag] if field == "complex" else [value]
        )
        lines.append([spell(rng, number, oddness) for number in listed])
    name, mark, header = "a.tns", "#", []
    if field != "tns":
        banner = REAL.replace("real", field)
        banner = banner.upper() if rng.random() < oddness else banner
        name, mark, header = "a.mtx", "%", [banner.split(), [*map(str, shape), str(len(lines))]]
    tensor = load_text(mess_up(rng, header + lines, oddness, mark)[0], name, to="tensor")
    assert_same(tensor, array)
    assert tensor.entries()[1].size == pattern.sum()

    victim = rng.integers(len(lines))
    lines[victim][rng.integers(len(lines[victim]))] += rng.choice(
        ["x", ",5", "-1", "e", "..", "_0"]
    )
    content, listed = mess_up(rng, header + lines, oddness, mark)
    with pytest.raises(bsp.FormatError, match=f"^{name}: line {listed[len(header) + victim]}: "):
        load_text(content, name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (REAL + "2 2 1\n0 1 5\n", r"line 3: index 0.*--index-base 0"),
        (REAL + "2 2 1\n-1 1 5\n", "line 3: index -1"),
        (REAL + "2 2 1\n1 3 5\n", "line 3: column 3 is past the 2 columns"),
        (REAL + "2 2 1\n1 1.5 5\n", "line 3: column '1.5' is not a whole number"),
        (REAL + "2 2 1\n1  2.5\n", "line 3: no value"),
        (REAL + "2 2 1\n1 1 5 6\n", "line 3: it has 4 fields where 3"),
        (REAL + "2 2 1\n1 1 2,750\n", "line 3: '2,750' is not a number"),
        (REAL + "2 2 1\n1 1 5\n\n2 2 6\n", "line 5: more entries than the 1 declared"),
        (REAL + f"2 2 {2**60}\n1 1 5\n", "line 3: the file ends early.*1 were found"),
        (REAL + "2 2\n1 1 5\n", "line 2: the size line needs rows, columns, entry count"),
        (REAL + "2 -2 0\n", "line 2: sizes"),
        (REAL.replace("real", "quaternion"), "line 1: unknown field 'quaternion'"),
        ("2 2 1\n1 1 5\n", "line 1: no Matrix Market banner"),
        ((REAL + "1 1 0\n").encode("utf-16"), "line 1: .*UTF-16"),
        (INTEGER + "2 2 1\n1 1 0.5\n", r"line 3: .*fractional.*--field real"),
        (INTEGER + f"2 2 1\n1 1 {2**63}\n", "line 3: .*does not fit in int64"),
        (INTEGER + "2 2 1\n1 1 1e999999999\n", "line 3: .*does not fit in int64"),
        (INTEGER + "2 2 2\n" + f"1 2 {2**62}\n" * 2, r"the duplicate entries at \(1, 2\)"),
        (SYMMETRIC + "2 3 0\n", "line 2: .*square"),
        (SYMMETRIC + "2 2 2\n2 1 5\n%\n1 2 5\n", r"line 5: .*mirror on line 3.*--symmetry general"),
        (SYMMETRIC.replace("sym", "skew-sym") + "2 2 1\n1 1 5\n", "line 3: .*diagonal"),
        (gzip.compress(f"{REAL}1 1 1\n1 1 5\n".encode())[:-6], "cannot be"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_refusals_name_the_line_and_the_cause(content, message):
    with pytest.raises(bsp.FormatError, match=rf"^a\.mtx: {message}"):
        load_text(content)


def test_options_settle_what_is_ambiguous():
    assert_same(load_text(REAL + "2 2 1\n0 1 5\n", index_base=0), [[0.0, 5], [0, 0]])
    assert_same(load_text("0 1 5\n", "a.tns", index_base=0), [[0.0, 5]])
    assert_same(load_text(INTEGER + "1 1 1\n1 1 0.5\n", field="real"), [[0.5]])
    both = SYMMETRIC + "2 2 2\n2 1 5\n1 2 5\n"
    assert_same(load_text(both, symmetry="general"), [[0.0, 5], [5, 0]])


def test_either_triangle_and_repeats():
    content = (
        "%%MatrixMarket matrix coordinate complex hermitian\n3 3 3\n1 2 0 1\n3 1 0 2\n3 1 1 0\n"
    )
    expected = [[0, 1j, 1 - 2j], [-1j, 0, 0], [1 + 2j, 0, 0]]
    np.testing.assert_array_equal(load_text(content, to="numpy"), expected)
    pattern = REAL.replace("real", "pattern")
    assert_same(load_text(pattern + "1 2 3\n1 2\n1 1\n1 2\n"), [[1.0, 2.0]])
    assert load_text(pattern + "1 2 2\n1 2\n1 1\n", to="tensor").level.level.iso


def test_exact_beyond_floats():
    tensor = load_text(f"{2**53 + 1} 1 1 -0.0\n", "a.tns", to="tensor")
    assert tensor.shape == (2**53 + 1, 1, 1)
    assert_same(tensor.entries()[1], [-0.0])
    assert load_text(INTEGER + f"1 1 1\n1 1 {2**53 + 1}.0\n").data[0] == 2**53 + 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("format", ["COO", "DMAT", "CVEC", "DVEC"])
def test_written_values_come_back_exactly(tiny_pieces, dtype, format):
    shape = (20,) if "VEC" in format else (5, 4)
    array = random_values(np.random.default_rng(0), shape, dtype)
    if array.dtype.kind == "f":
        array.flat[:3] = np.inf, -np.inf, np.nan
    bsp.save("a.mtx", array, format=format)
    loaded = bsp.load("a.mtx", to="numpy")
    assert_same(loaded, array.astype(loaded.dtype))
    assert_same(loaded.astype(dtype), array)


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("structure", ["symmetric_upper", "hermitian_upper", "skew_symmetric"])
def test_symmetry_is_kept_in_text_and_expanded_for_binsparse(structure, as_array):
    A = random_csr(6, 6, 0.4) * (1 + 2j)
    A = A + {"sy": A.T, "he": A.T.conj(), "sk": -A.T}[structure[:2]]
    bsp.save("a.mtx", A.toarray() if as_array else A, structure=structure)
    bsp.convert("a.mtx", "b.mtx")
    assert scipy.io.mminfo("b.mtx")[5] == structure.removesuffix("_upper").replace("_", "-")
    np.testing.assert_array_equal(
        scipy.sparse.coo_array(scipy.io.mmread("b.mtx", spmatrix=False)).toarray(), A.toarray()
    )
    for option, kept in ((None, False), ("keep", not as_array)):
        bsp.convert("a.mtx", "a.h5", structure=option)
        assert bool(bsp.info("a.h5").structure) == kept
        np.testing.assert_array_equal(bsp.load("a.h5", to="numpy"), A.toarray())


@pytest.mark.parametrize("name", ["a.mtx", "a.tns"])
def test_a_comment_cannot_break_the_header(name):
    comment = "one\n2 2 1\r1 1 9\x0c3\u2028é\n" + "x" * (2 << 20)
    bsp.save(name, random_csr(), attrs={"comment": comment})
    assert_same(bsp.load(name), random_csr())
    bsp.convert(name, "a.h5")
    bsp.convert("a.h5", f"b{name}")
    assert Path(f"b{name}").read_bytes() == Path(name).read_bytes()
    assert "é" in bsp.info("a.h5").attrs["comment"]


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
@pytest.mark.parametrize("name", ["a.mtx", "a.tns"])
def test_compressed_text(name, suffix, module):
    bsp.save(name, random_csr())
    bsp.save(name + suffix, random_csr())
    assert module.decompress(Path(name + suffix).read_bytes()) == Path(name).read_bytes()
    assert_same(bsp.load(name + suffix), random_csr())
    Path(name + suffix).replace(name)
    assert_same(bsp.load(name), random_csr())


@pytest.mark.parametrize("shape", [(4,), (4, 5), (4, 5, 6)])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_frostt_keeps_a_shape_that_its_entries_do_not_show(shape, count):
    for corner in (0, -1):
        array = np.zeros(shape)
        array.flat[[corner, 1][:count]] = 1
        bsp.save("a.tns", scipy.sparse.coo_array(array))
        assert_same(bsp.load("a.tns"), array)


def test_what_text_cannot_hold():
    for name, array, message in [
        ("a.mtx", np.ones((1, 1, 1)), "3 axes"),
        ("a.tns", np.array([1j]), "complex"),
        ("a.tns", np.array([2**53 + 1]), "would round"),
        ("a.mtx", bsp.Tensor(bsp.SparseList(bsp.Element([]), 2, []), fill_value=1), "fill value"),
        ("a.mtx", {"x": 1}, "Binsparse container"),
    ]:
        with pytest.raises(bsp.ConversionError, match=message):
            bsp.save(name, array)
        assert not Path(name).exists()


def test_a_collection_archive(tmp_path):
    members = {"m/m_b.mtx": 7, "m/m.mtx": 5, "../outside.mtx": 9}
    with tarfile.open("m.tar.gz", "w:gz") as archive:
        for name, value in members.items():
            member, data = tarfile.TarInfo(name), f"{REAL}1 1 1\n1 1 {value}\n".encode()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    values = [bsp.load("m.tar.gz", group=group).data[0] for group in (None, "m_b", "outside")]
    assert values == [5, 7, 9]
    assert [entry.name for entry in tmp_path.iterdir()] == ["m.tar.gz"]
    assert not (tmp_path.parent / "outside.mtx").exists()


def test_a_converted_matrix_is_csr_unless_its_pointers_would_dwarf_it():
    for shape, format in [("5 5", "CSR"), ("3000000000 5", "CSC"), ("3000000000 9999999", "COOR")]:
        load_text(f"{REAL}{shape} 1\n1 1 5\n")
        bsp.convert("a.mtx", "a.h5")
        assert bsp.info("a.h5").format == format


def test_frostt_integers_are_not_rounded_unasked():
    content = f"1 {2**60}\n#\n2 {2**53 + 1} # odd\n3 1\n"
    with pytest.raises(bsp.FormatError, match=r"line 3: .*--field integer"):
        load_text(content, "a.tns")
    assert load_text(content, "a.tns", field="integer").data[1] == 2**53 + 1
    assert load_text(content, "a.tns", field="real").data[1] == 2**53


@needs_linux
@pytest.mark.parametrize("name", ["a.mtx", "a.tns"])
def test_one_thread_means_no_more_threads(name):
    script = f"""
import os, threading, scipy.io, scipy.sparse, binsparse as bsp
A, most, done = scipy.sparse.eye_array(150_000, format="csr"), set(), threading.Event()
def count(): return len(os.listdir("/proc/self/task"))
def watch():
    while not done.wait(0.001): most.add(count())
threading.Thread(target=watch).start()
before = count()
bsp.save({name!r}, A, threads=1); bsp.load({name!r}, threads=1); done.set()
print(max(most) - before)
"""
    result = run_python(script)
    assert result.stdout == "0\n", result.stderr


@pytest.mark.parametrize("name", ["a.mtx", "a.tns", "a.tns.gz"])
def test_threads_keep_the_order_of_the_lines(tiny_pieces, name):
    A = random_csr(40, 40, 0.3)
    bsp.save(name, A, threads=1)
    bsp.save(f"b{name}", A, threads=5)
    assert Path(f"b{name}").read_bytes() == Path(name).read_bytes()
    assert_same(bsp.load(name, threads=5), A)


def test_the_first_of_many_faults_is_named(tiny_pieces):
    content = REAL + "9 9 150\n" + "1 1 5\n" * 100 + "1 1 x\n" * 100
    with pytest.raises(bsp.FormatError, match="line 103: 'x' is not a number"):
        load_text(content, threads=5)


@pytest.mark.parametrize("index", [2**31 - 1, 2**31, 2**63 - 1])
def test_a_late_large_index_widens_the_earlier_ones(tiny_pieces, index):
    content = "".join(f"{row} 1 1 5\n" for row in [*range(1, 30), index])
    coordinates, _ = load_text(content, "a.tns", to="tensor").entries()
    assert coordinates[0].tolist() == [*range(29), index - 1]


@pytest.mark.parametrize(
    ("name", "header"), [("a.mtx", REAL + "9 9 50000000\n"), ("a.tns", "2 50000000\n9 9\n")]
)
def test_a_false_count_takes_no_more_than_max_bytes(name, header):
    tracemalloc.start()
    try:
        with pytest.raises(bsp.FormatError, match="ends early"):
            load_text(header + "1 1 5\n", name, max_bytes=10**6)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_max_bytes_counts_entries_and_not_comments():
    assert_same(load_text("1 1 5\n" + "# padding\n" * 9999, "a.tns", max_bytes=9999), [[5.0]])
    with pytest.raises(bsp.LimitError, match="the entries"):
        load_text("1 1 5\n" * 9999, "a.tns", max_bytes=9999)


def test_progress_reaches_the_count_from_any_thread(tiny_pieces):
    content, progress = (REAL + "9 9 99\n" + "1 1 5\n" * 99).encode(), Mock()
    with within(Call(threads=3, progress=progress)):
        matrix_market.read(lambda: io.BytesIO(content), ReadOptions())
        printing.write_blocks(io.BytesIO(), [([], np.ones(50))], 50)
    assert sum(call.args[0] for call in progress.advance.call_args_list) == 99 + 50


@pytest.mark.parametrize(
    ("field", "c_type", "value", "dtype"),
    [
        ("integer", "type uint64_t", 2**64 - 1, "uint64"),
        ("integer", "GrB_INT8", -128, "int8"),
        ("integer", "type bool", 1, "bool"),
        ("real", "type float", 0.5, "float32"),
        ("real", "type int8_t", 0.5, "float64"),
    ],
)
def test_a_graphblas_comment_gives_the_type(field, c_type, value, dtype):
    header = f"{REAL.replace('real', field)}%%GraphBLAS {c_type}\n1 1 1\n"
    tensor = load_text(f"{header}1 1 {value}\n", to="tensor")
    assert_same(tensor, np.array([[value]], dtype))
    assert not tensor.attrs
    if dtype != "float64":
        with pytest.raises(bsp.FormatError, match=f"line 4: .*does not fit in {dtype}"):
            load_text(f"{header}1 1 {'1e39' if field == 'real' else abs(value) + 1}\n")


@pytest.mark.parametrize("name", ["a.tns", "a.txt"])
def test_tensor_toolbox(name):
    header = "SPTENSOR\r\n3\r\n2 1 2\r\n\r\n"
    assert_same(load_text(header + "1\r\n1 1 2 5e-01\r\n", name), [[[0, 0.5]], [[0, 0]]])
    assert load_text(header + "0\n", name).shape == (2, 1, 2)
    for content, message in [
        (header + "2\n1 1 1 5\n", "line 6: the file ends early"),
        ("sptensor\n3\n2 2\n", "line 3: expected the sizes of 3 axes"),
        ("ktensor\n2\n2 2\n1\n", "a Tensor Toolbox ktensor"),
    ]:
        with pytest.raises(bsp.FormatError, match=message):
            load_text(content, name)


@pytest.mark.parametrize(
    ("name", "text", "options", "where"),
    [
        (
            "a.mtx",
            "%%MatrixMarket matrix coordinate real general\n3 3 2\n0 2 N\n0 2 N",
            {"index_base": 0},
            "0, 2",
        ),
        ("a.tns", "0 2 N\n0 2 N\n", {"index_base": 0}, "0, 2"),
        ("a.csv", "row,col,value\n1,2,N\n1,2,N\n", {"index_base": 1}, "1, 2"),
        ("a.txt", "row col value\nx y N\nx y N\n", {}, "'x', 'y'"),
    ],
)
def test_duplicates_that_overflow_are_named_as_the_file_has_them(name, text, options, where):
    with pytest.raises(bsp.FormatError, match=rf"entries at \({where}\) add up to more than int64"):
        load_text(text.replace("N", str(2**62)), name, field="integer", **options)

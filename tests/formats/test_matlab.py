"""MATLAB's version 4, labels in cell arrays, and whole problems of the SuiteSparse collection."""

import shutil
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import assert_same, random_csr
from support.tenx import CELLS, GENES, write_10x

import binsparse as bsp
from binsparse.formats.base import Output
from binsparse.formats.matlab import version5
from binsparse.lazy.stream import Stream
from binsparse.ops.reshaping import from_dense_array

A = random_csr()


def test_version_4():
    dense = np.arange(6).reshape(2, 3)
    matrices = {"S": A, "Z": A * (1 + 2j), "D": dense / 2, "C": dense * 1j, "E": np.ones((0, 2))}
    matrices |= {"O": scipy.sparse.csr_array((3, 4))}
    scipy.io.savemat("a.mat", matrices | {"I": dense.astype("i2"), "t": "text"}, format="4")
    for name, expected in (matrices | {"I": dense.astype(float)}).items():
        assert_same(bsp.load("a.mat", group=name), expected)
    with pytest.raises(bsp.FormatError, match="it holds 'S', 'Z', 'D', 'C', 'E', 'O', 'I'; choose"):
        bsp.load("a.mat")


def write_big_endian_4(table):
    header = struct.pack(">5i", 1002, *np.shape(table), 0, 2) + b"A\0"
    Path("a.mat").write_bytes(header + np.array(table, ">f8").tobytes("F"))


def test_version_4_of_the_other_byte_order():
    write_big_endian_4([[2, 1, 0.5], [1, 3, 7], [2, 3, 0]])
    assert_same(bsp.load("a.mat"), np.array([[0, 0, 7], [0.5, 0, 0]]))
    Path("a.mat").write_bytes(Path("a.mat").read_bytes()[:-1])
    with pytest.raises(bsp.FormatError, match="'A' is truncated"):
        bsp.load("a.mat")


@pytest.mark.parametrize("entry", [[1.5, 1, 1], [np.nan, 1, 1], [0, 1, 1], [3, 1, 1]])
def test_version_4_with_a_bad_index(entry):
    write_big_endian_4([entry, [2, 3, 0]])
    with pytest.raises(bsp.FormatError, match=r"^a\.mat, group 'A': .*ind"):
        bsp.load("a.mat")


def names_in(source, **options):
    bsp.convert(source, "out.h5", **options)
    return {key: names.tolist() for key, names in bsp.load("out.h5", group="labels").items()}


@pytest.mark.parametrize(("name", "compression"), [("A", None), ("S.counts", "gzip")])
def test_labels_are_cell_arrays_beside_the_matrix(name, compression, caplog):
    write_10x("10x.h5", A.tocsc())
    bsp.convert("10x.h5", "a.mat", target_group=name, transpose=True, compression=compression)
    found = scipy.io.loadmat("a.mat", simplify_cells=True)
    assert_same(found["S"]["counts"] if "S" in found else found["A"], A.T)
    assert list(found[f"{name.replace('.', '_')}_row_names"]) == CELLS
    assert names_in("a.mat") == {"row_names": CELLS, "column_names": GENES}
    assert not caplog.text


def test_any_text_survives_and_numbers_are_noted(caplog):
    names = ['tab\t"quote"', "line\r\nend ", "=é🧬", ""]
    labels = [{"names": np.array(names), "size": np.arange(4)}]
    output = Output(Path("a.mat"), "a.mat", None, False, labels=labels)
    version5.write(Stream.of(from_dense_array(np.eye(4))), output)
    assert names_in("a.mat") == {"row_names": names}
    assert ["".join(text) for text in scipy.io.loadmat("a.mat")["A_row_names"].flat] == names
    assert caplog.messages == ["a.mat: MATLAB has no place for the labels 'row_size'"]


def test_a_text_of_another_length_is_no_label(caplog):
    texts = {"A_row_names": np.array(["a", "bc"]), "A_column_names": np.array(["x"], object)}
    scipy.io.savemat("a.mat", {"A": np.eye(2)} | texts)
    assert names_in("a.mat") == {"row_names": ["a", "bc"]}
    assert "A_column_names has 1 items" in caplog.text


def test_labels_that_scipy_wrote():
    names = ["a", "", "longer é"]
    scipy.io.savemat("a.mat", {"A": np.eye(3), "A_row_names": np.array(names, object)})
    assert names_in("a.mat") == {"row_names": names}
    scipy.io.savemat("a.mat", {"A": np.eye(2), "A_row_names": np.array(["a", 2.0], object)})
    with pytest.raises(bsp.FormatError, match="item 2 is not one line of text"):
        names_in("a.mat")


GRAPH = scipy.sparse.csc_array(np.array([[0, 2.0], [3, 0]]))
ABOUT = {"name": "Made/up", "title": "Two towns", "id": 12, "kind": "graph", "notes": "One\n  two"}
NODES, B, COORD = ["Ayr", "St Ives"], np.array([[1.0], [2]]), np.array([[0.5, 1], [2, 3]])
RULE = "%" + "-" * 79
COMMENT = f"""{RULE}
% name: Made/up
% [Two towns]
% id: 12
% fields: name title A id kind notes b aux
% kind: graph
{RULE}
% notes:
% One
%   two
{RULE}"""


def write_problem_archive():
    Path("up").mkdir()
    bsp.save("up/up.mtx", GRAPH, attrs={"comment": COMMENT})
    for name, array in {"b": B, "coord": COORD, "G_1": GRAPH * 2}.items():
        bsp.save(f"up/up_{name}.mtx", array)
    Path("up/up_nodename.txt").write_text("Ayr    \nSt Ives\n")
    return shutil.make_archive("up", "gztar", base_dir="up")


def problem_struct():
    cell = np.empty((1, 1), object)
    cell[0, 0] = GRAPH * 2
    aux = {"coord": COORD, "nodename": np.array(NODES), "G": cell}
    return ABOUT | {"A": GRAPH, "b": B, "id": 12.0, "notes": np.array(["One", "  two"]), "aux": aux}


def write_problem_5():
    scipy.io.savemat("up.mat", {"Problem": problem_struct()})
    return "up.mat"


def put_73(file, path, value):
    kind = "double"
    if isinstance(value, dict):
        node, kind = file.create_group(path), "struct"
        for key, member in value.items():
            put_73(file, f"{path}/{key}", member)
    elif scipy.sparse.issparse(value):
        node = file.create_group(path)
        node.update(jc=value.indptr, ir=value.indices, data=value.data)
        node.attrs["MATLAB_sparse"] = value.shape[0]
    elif (value := np.atleast_1d(value)).dtype.kind == "U":
        rows = np.strings.ljust(value, np.strings.str_len(value).max())
        codes = np.array([list(map(ord, row)) for row in rows], "u2")
        node, kind = file.create_dataset(path, data=codes.T), "char"
    elif value.dtype.kind == "O":
        items = [put_73(file, f"#refs#/{path}{n}", item).ref for n, item in enumerate(value.flat)]
        node, kind = file.create_dataset(path, data=np.array([items], h5py.ref_dtype)), "cell"
    else:
        node = file.create_dataset(path, data=np.atleast_2d(value).T)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def write_problem_73():
    problem = problem_struct()
    problem["aux"]["nodename"] = np.array(NODES, object)
    with h5py.File("up.mat", "w", userblock_size=512) as file:
        put_73(file, "Problem", problem)
    with open("up.mat", "r+b") as file:
        file.write(b"MATLAB".ljust(124) + b"\x00\x02IM")
    return "up.mat"


@pytest.mark.parametrize("write", [write_problem_archive, write_problem_5, write_problem_73])
def test_a_whole_problem_is_carried_over(write, caplog):
    source = write()
    assert names_in(source) == {"row_names": NODES, "column_names": NODES}
    assert not caplog.text
    for group, expected in {None: GRAPH, "b": B, "coord": COORD, "G_1": GRAPH * 2}.items():
        assert_same(bsp.load("out.h5", group=group), expected)
    assert bsp.load("out.h5", group="nodename").tolist() == NODES
    for file in (source, "out.h5"):
        assert {k: v for k, v in bsp.info(file).attrs.items() if k != "comment"} == ABOUT
    assert bsp.validate("out.h5") == []


def test_a_right_hand_side_does_not_pass_for_a_rutherford_boeing_matrix():
    Path("up").mkdir()
    Path("up/up.rb").write_bytes(bytes(range(32)))
    bsp.save("up/up_b.mtx", B)
    with pytest.raises(bsp.FormatError, match=r"^up\.tar"):
        bsp.load(shutil.make_archive("up", "tar", base_dir="up"))


def test_options_for_the_matrix_spare_the_rest_of_its_problem():
    other = scipy.sparse.csc_array(np.array([[0.5, 0, 1.5]]))
    scipy.io.savemat("a.mat", {"Problem": {"A": GRAPH + GRAPH.T, "b": other, "x": B / 4}})
    bsp.convert("a.mat", "a.h5", structure="symmetric", iso=True, dtype="int8")
    assert bsp.info("a.h5").structure == "symmetric_lower"
    assert_same(bsp.load("a.h5", group="b"), other)
    assert_same(bsp.load("a.h5", group="x"), B / 4)


def test_a_field_of_a_problem_gives_way_to_the_tensors_own_names():
    scipy.io.savemat("a.mat", {"Problem": {"A": np.eye(2), "aux": {"values": np.ones((2, 1))}}})
    bsp.convert("a.mat", "a.h5")
    assert bsp.load("a.h5", group="aux_values").tolist() == [[1], [1]]
